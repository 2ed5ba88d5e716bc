"""Many machines, through Ray. Ray itself is imported only once `connected` is entered."""

from afield.deploy.cluster.connection import connected
from afield.deploy.cluster.encoding import predict_proba
from afield.deploy.cluster.tasks import spread

__all__ = ["connected", "predict_proba", "spread"]
