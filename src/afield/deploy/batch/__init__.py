"""`predict`, `embed` and `adapt` on a source of any length."""
