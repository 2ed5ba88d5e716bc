"""Every other architecture, tuned encoders and GPUs."""
