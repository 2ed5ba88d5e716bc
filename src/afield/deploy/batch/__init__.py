"""A model on files: `predict` and `embed` on a source of any length, and `adapt`."""
