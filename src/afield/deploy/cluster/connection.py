"""The way in from Python: a block of code that runs on Ray. Joining uses its public API alone."""

from __future__ import annotations

import logging
import os
import re
import signal
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from afield.deploy.cluster import local
from afield.deploy.cluster.encoding import ClusterEncoding, image_paths, map_slices
from afield.deploy.cluster.tasks import RemoteFunction
from afield.encoders.encoder import RunOptions, current_delegate
from afield.encoders.problems import Problems
from afield.errors import AfieldError, require_extra
from afield.io.inputs import Inputs

if TYPE_CHECKING:
    from afield.classifier import Classifier
    from afield.heads.head import Probabilities
    from afield.research.evaluation.experiment import Experiment, Fit
    from afield.research.evaluation.sweeps import Work

_HOST_AND_PORT = re.compile(r"\[?([\w.:%-]+?)\]?:(\d{1,5})")
_SECONDS_TO_ANSWER = 10


@contextmanager
def connected(address: str | None = "local") -> Iterator[None]:
    """Run all frozen encoding by `fit`, `adapt` and `evaluate` on Ray.

    Args:
        address: "HOST:PORT" or "auto" joins a cluster. "local" starts a Ray on this machine, which
            ends with the block. None keeps the work in this process. If `ray.init` has been
            called, its Ray is used instead, and left running.

    """
    with ExitStack() as cleanup:
        if address is not None:
            require_extra("ray", "Running on Ray")
            cleanup.enter_context(local.environment(local.OFFLINE))
            _connect(address, cleanup)
            cleanup.callback(current_delegate.reset, current_delegate.set(ClusterEncoding()))
        yield


def _connect(address: str, cleanup: ExitStack) -> None:
    import ray

    if ray.is_initialized():
        return
    cleanup.enter_context(local.signal_handler(signal.SIGTERM, _exit))
    if address == "local":
        local.start_local_ray(cleanup)
        return
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        _check_answers(address)
    cleanup.callback(ray.shutdown)
    try:
        with local.signal_handler(signal.SIGTERM, _exit):  # on leaving, it displaces Ray's own
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise AfieldError(
            f"The Ray at {address!r} cannot be joined ({cause}). Run afield on one of its nodes, "
            "with their Python and Ray, and any RAY_AUTH_MODE and RAY_AUTH_TOKEN that they have."
        ) from error


def _check_answers(address: str) -> None:
    """Ray would try an address that does not answer for many minutes."""
    if not (place := _HOST_AND_PORT.fullmatch(address)):
        raise AfieldError(
            f"{address!r} is no address that afield can join. Run it on a machine of the cluster, "
            "and give the head's HOST:PORT, such as 10.0.0.1:6379."
        )
    try:
        socket.create_connection((place[1], int(place[2])), _SECONDS_TO_ANSWER).close()
    except OSError as error:
        raise AfieldError(
            f"No Ray answers at {address} ({error.strerror or error}). Give the address that ray "
            "start printed on the head, or none for a Ray on this machine."
        ) from None


def _exit(number: int, _: object) -> None:
    """By way of the cleanups, which the signal's default action would skip."""
    sys.exit(128 + number)


def predict_proba(model: Classifier, X: Any) -> Probabilities:
    """`model.predict_proba(X)`, which inside `connected` runs on the workers."""
    if current_delegate.get() is None:
        return model.predict_proba(X)
    fitted, problems = model.model_, Problems()
    inputs, encoder = fitted.inputs(X), fitted.encoder.using(problems=problems)
    probabilities = np.empty((len(inputs), len(fitted.classes)))

    def predict(options: RunOptions, rows: Inputs) -> Probabilities:
        return fitted.using(**options).predict(rows).probabilities

    for rows, found in map_slices(predict, inputs, encoder):
        probabilities[rows] = found
    problems.report()
    return probabilities


def spread(work: Work, fits: Iterable[Fit], shared: Experiment) -> Iterator[tuple[Fit, Any]]:
    """A sweep's runs, which inside `connected` are Ray tasks. One that fails gives its exception.

    Unless the runs' own device is "cpu", each gets a GPU where there are any.
    """
    fits = list(fits)
    if current_delegate.get() is None:
        yield from ((fit, work(shared, fit)) for fit in fits)
        return
    paths = image_paths(shared.training.inputs) + image_paths(shared.testing.inputs)
    devices = {fit.entry.options.get("device", "auto") for fit in fits}
    device = devices.pop() if len(devices) == 1 else "auto"
    remote = RemoteFunction(lambda _, fit: work(shared, fit), device, paths)
    for fit, result in remote.run(fits, ordered=False):
        try:
            value = result.get()
        except Exception as error:
            value = error
        yield fit, value
