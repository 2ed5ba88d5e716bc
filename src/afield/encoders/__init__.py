"""Inputs to features: pretrained encoders, their runtimes and the feature cache."""
