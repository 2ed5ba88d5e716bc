"""Encode, on the workers, inputs that are in this process's memory."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from afield.deploy.cluster.capacity import capacity_for
from afield.deploy.cluster.tasks import as_tasks
from afield.deploy.cluster.worker import Assignment
from afield.encoders.encoder import Encoder, EncoderSpec, RuntimeInfo
from afield.encoders.readout import Features, Readout
from afield.io.inputs import Inputs
from afield.progress import progress_bar

Result = TypeVar("Result")

_MOST_ROWS_A_GPU_TASK = 2**16
_IMAGES_TRIED = 100


class ClusterEncoding:
    """The delegate that runs encoders on Ray."""

    def __init__(self) -> None:
        self._traits: dict[tuple[EncoderSpec, str], RuntimeInfo] = {}

    def traits(self, encoder: Encoder) -> RuntimeInfo:
        """Ask a worker, once."""
        key = (encoder.spec, encoder.device)
        if key not in self._traits:
            asking = Assignment(partial(getattr, encoder), encoder_paths(encoder))
            ((_, outcome),) = as_tasks(asking, ["traits"], encoder.device)
            self._traits[key] = outcome.deliver()
        return self._traits[key]

    def pieces(
        self, encoder: Encoder, inputs: Inputs, taps: Readout
    ) -> Iterator[tuple[slice, Features]]:
        """Each slice's features, as they arrive."""
        return in_slices(partial(encoder.encode, taps=taps), inputs, encoder)


def encoder_paths(encoder: Encoder) -> list[Path]:
    """Its folder, unless that is the hub's."""
    spec = encoder.spec
    is_local = spec.kind != "features" and spec.revision is None
    folders = [encoder.folder] if encoder.folder else [Path(spec.name)] * is_local
    return list(filter(os.path.isdir, folders))


def image_paths(inputs: Inputs) -> list[Path]:
    """One of their files. A worker that could not see them would take them all for broken."""
    items = inputs.items if inputs.kind == "image" else ()
    named = (Path(item) for item in items if isinstance(item, str | os.PathLike))
    return list(islice(filter(os.path.isfile, islice(named, _IMAGES_TRIED)), 1))


def in_slices(
    work: Callable[[Inputs], Result], inputs: Inputs, encoder: Encoder
) -> Iterator[tuple[slice, Result]]:
    """What `work` gives for each of some slices that cover the inputs, in any order."""
    capacity = capacity_for(encoder.device)
    size = capacity.rows_to_encode(len(inputs), inputs.kind)
    if capacity.gpus:  # each task loads the encoder anew
        size = max(size, min(math.ceil(len(inputs) / capacity.slots), _MOST_ROWS_A_GPU_TASK))
    pieces = ((start, inputs[start : start + size]) for start in range(0, len(inputs), size))
    assignment = Assignment(partial(_on_rows, work), encoder_paths(encoder) + image_paths(inputs))
    with progress_bar("Encoding", len(inputs)) as bar:
        for (start, piece), outcome in as_tasks(assignment, pieces, encoder.device):
            yield slice(start, start + size), outcome.deliver()
            bar.update(len(piece))


def _on_rows(work: Callable[[Inputs], Result], piece: tuple[int, Inputs]) -> Result:
    return work(piece[1])
