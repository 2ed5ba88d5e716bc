"""The way in from Python: a block of code that runs on Ray."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from afield.deploy.cluster.encoding import ClusterEncoding, image_paths, in_slices
from afield.deploy.cluster.session import LOCAL, ray_session
from afield.deploy.cluster.tasks import as_tasks
from afield.deploy.cluster.worker import Assignment
from afield.encoders.encoder import delegating
from afield.encoders.problems import gathered_problems
from afield.io.inputs import as_inputs

if TYPE_CHECKING:
    from afield.classifier import Classifier
    from afield.research.evaluation.experiment import Experiment, Fit
    from afield.research.evaluation.sweeps import Work

_on_ray = ContextVar("on_ray", default=False)


@contextmanager
def connected(address: str | None = LOCAL) -> Iterator[None]:
    """Run all frozen encoding by `fit`, `adapt` and `evaluate` on Ray.

    Args:
        address: "HOST:PORT" or "auto" joins a cluster. "local" starts a Ray on this machine, which
            ends with the block. None keeps the work in this process. If `ray.init` has been
            called, its Ray is used instead, and left running.

    """
    if address is None:
        yield
        return
    with ray_session(address), delegating(ClusterEncoding()):
        token = _on_ray.set(True)
        try:
            yield
        finally:
            _on_ray.reset(token)


def predict_proba(model: Classifier, X: Any) -> NDArray[np.float64]:
    """`model.predict_proba(X)`, which inside `connected` runs on the workers."""
    if not _on_ray.get():
        return model.predict_proba(X)
    encoder = model.model_.encoder
    inputs = as_inputs(X, encoder.spec.kind)
    probabilities = np.empty((len(inputs), len(model.classes_)))
    with gathered_problems() as problems:
        for place, piece in in_slices(model.predict_proba, inputs, encoder):
            probabilities[place] = piece
    problems.report()
    return probabilities


def spread(work: Work, fits: Iterable[Fit], shared: Experiment) -> Iterator[tuple[Fit, Any]]:
    """A sweep's runs, which inside `connected` are Ray tasks. One that fails gives its exception.

    Unless the runs' own device is "cpu", each gets a GPU where there are any.
    """
    from afield.research.evaluation.sweeps import one_by_one

    if not _on_ray.get():
        yield from one_by_one(work, fits, shared)
        return
    fits, paths = (
        list(fits),
        image_paths(shared.training.inputs) + image_paths(shared.testing.inputs),
    )
    devices = {fit.entry.options.get("device", "auto") for fit in fits}
    device = devices.pop() if len(devices) == 1 else "auto"
    for fit, outcome in as_tasks(Assignment(partial(work, shared), paths), fits, device):
        try:
            result = outcome.deliver()
        except Exception as error:
            result = error
        yield fit, result
