"""Run a model or an encoder over sources of any length."""
