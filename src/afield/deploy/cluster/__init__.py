"""Many machines, through Ray. Ray itself is imported only once `connected` is entered."""

from afield.deploy.cluster.connection import connected, predict_proba, spread

__all__ = ["connected", "predict_proba", "spread"]
