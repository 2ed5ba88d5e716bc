"""Train a classifier where you have labels; use it where you have none."""
