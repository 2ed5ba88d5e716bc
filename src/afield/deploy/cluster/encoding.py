"""Encode or predict, on the workers, inputs that are in this process's memory."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from afield.data.inputs import Inputs, as_inputs
from afield.deploy.cluster.capacity import capacity_for
from afield.deploy.cluster.tasks import on_ray, spread
from afield.encoders.delegate import Traits
from afield.encoders.encoder import Encoder, EncoderSpec
from afield.encoders.problems import gathered_problems
from afield.encoders.readout import Features, Readout
from afield.progress import progress_bar

if TYPE_CHECKING:
    from afield.classifier import Classifier

Result = TypeVar("Result")

_MOST_ROWS_A_GPU_TASK = 2**16
_IMAGES_TRIED = 100


class ClusterEncoding:
    """The delegate that runs encoders on Ray."""

    def __init__(self) -> None:
        self._traits: dict[tuple[EncoderSpec, str], Traits] = {}

    def traits(self, encoder: Encoder) -> Traits:
        """Ask a worker, once."""
        key = (encoder.spec, encoder.device)
        if key not in self._traits:
            paths = paths_needed(encoder)
            ((_, traits),) = spread(getattr, ["traits"], encoder, device=key[1], paths=paths)
            self._traits[key] = _unless_failed(traits)
        return self._traits[key]

    def pieces(
        self, encoder: Encoder, inputs: Inputs, taps: Readout
    ) -> Iterator[tuple[slice, Features]]:
        """Each slice's features, as they arrive."""
        return _in_slices(partial(encoder.encode, taps=taps), inputs, encoder)


def predict_proba(model: "Classifier", X: Any) -> NDArray[np.float64]:
    """`model.predict_proba(X)`, which inside `connected` runs on the workers."""
    if not on_ray():
        return model.predict_proba(X)
    encoder = model.predictor_.encoder
    inputs = as_inputs(X, encoder.spec.kind)
    probabilities = np.empty((len(inputs), len(model.classes_)))
    with gathered_problems() as problems:
        for place, piece in _in_slices(model.predict_proba, inputs, encoder):
            probabilities[place] = piece
    problems.report()
    return probabilities


def paths_needed(encoder: Encoder, inputs: Iterable[Any] = ()) -> list[Path]:
    """The encoder's folder, unless it is the hub's, and one of the images' files.

    A worker that could not see the images would take them all for broken.
    """
    spec = encoder.spec
    folders = [encoder.folder] if encoder.folder else []
    if not folders and spec.kind != "features" and spec.revision is None:
        folders = [Path(spec.name)]
    named = (item for item in inputs if isinstance(item, str | os.PathLike))
    images = map(Path, islice(named, _IMAGES_TRIED)) if spec.kind == "image" else iter(())
    return [*filter(os.path.isdir, folders), *islice(filter(os.path.isfile, images), 1)]


def _in_slices(
    work: Callable[[Inputs], Result], inputs: Inputs, encoder: Encoder
) -> Iterator[tuple[slice, Result]]:
    capacity = capacity_for(encoder.device)
    size = capacity.rows_to_encode(len(inputs), inputs.kind)
    if capacity.gpus:  # each task loads the encoder anew
        size = max(size, min(math.ceil(len(inputs) / capacity.slots), _MOST_ROWS_A_GPU_TASK))
    pieces = ((start, inputs[start : start + size]) for start in range(0, len(inputs), size))
    paths = paths_needed(encoder, inputs.items)
    with progress_bar("Encoding", len(inputs)) as bar:
        for (start, piece), result in spread(
            _on_rows, pieces, work, device=encoder.device, paths=paths
        ):
            yield slice(start, start + size), _unless_failed(result)
            bar.update(len(piece))


def _on_rows(work: Callable[[Inputs], Result], piece: tuple[int, Inputs]) -> Result:
    return work(piece[1])


def _unless_failed(result: Result | Exception) -> Result:
    if isinstance(result, Exception):
        raise result
    return result
