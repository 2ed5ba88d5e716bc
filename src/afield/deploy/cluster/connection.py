"""The way in: a block of code that runs on Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from afield.deploy.cluster.encoding import ClusterEncoding
from afield.deploy.cluster.session import LOCAL, ray_session
from afield.deploy.cluster.tasks import spreading
from afield.encoders.delegate import delegating


@contextmanager
def connected(address: str | None = LOCAL) -> Iterator[None]:
    """Run `spread`, and all frozen encoding by `fit`, `adapt` and `evaluate`, on Ray.

    Args:
        address: "HOST:PORT" or "auto" joins a cluster. "local" starts a Ray on this machine, which
            ends with the block. None keeps the work in this process. If `ray.init` has been
            called, its Ray is used instead, and left running.

    """
    if address is None:
        yield
        return
    with ray_session(address), spreading(), delegating(ClusterEncoding()):
        yield
