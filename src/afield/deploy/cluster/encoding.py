"""Encode, on the workers, inputs that are in this process's memory."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from afield.deploy.cluster.tasks import RemoteFunction, capacity_for
from afield.encoders.encoder import Encoder, EncoderSpec, RunOptions, RuntimeInfo
from afield.encoders.readout import Features, Readout
from afield.io.inputs import Inputs
from afield.progress import progress_bar

_MAX_TEXTS, _MAX_IMAGES = 8192, 512  # of a task: the work that a worker's death can undo
_IMAGES_TRIED = 100


class ClusterEncoding:
    """The delegate that runs encoders on Ray."""

    def __init__(self) -> None:
        self._known: dict[tuple[EncoderSpec, str], RuntimeInfo] = {}

    def traits(self, encoder: Encoder) -> RuntimeInfo:
        """Ask a worker, once."""
        if (key := (encoder.spec, encoder.device)) not in self._known:
            (self._known[key],) = on_workers(lambda _, own: own.traits, encoder).map([encoder])
        return self._known[key]

    def pieces(
        self, encoder: Encoder, inputs: Inputs, taps: Readout
    ) -> Iterator[tuple[slice, Features]]:
        """The features of slices that cover the inputs."""
        return map_slices(
            lambda options, rows: encoder.using(**options).encode(rows, taps), inputs, encoder
        )


def on_workers(
    function: Callable[[RunOptions, Any], Any], encoder: Encoder, *paths: Path
) -> RemoteFunction:
    """A function that uses this encoder. The workers must see its folder, unless the hub has it."""
    spec = encoder.spec
    is_local = spec.kind != "features" and spec.revision is None
    folders = [encoder.folder] if encoder.folder else [Path(spec.name)] * is_local
    return RemoteFunction(function, encoder.device, [*filter(os.path.isdir, folders), *paths])


def image_paths(inputs: Inputs) -> list[Path]:
    """One of their files. A worker that could not see them would take them all for broken."""
    items = inputs.items if inputs.kind == "image" else ()
    named = (Path(item) for item in items if isinstance(item, str | os.PathLike))
    return list(islice(filter(os.path.isfile, islice(named, _IMAGES_TRIED)), 1))


def rows_per_task(rows: int, encoder: Encoder) -> int:
    """How many of these rows one task encodes."""
    limit = _MAX_IMAGES if encoder.spec.kind == "image" else _MAX_TEXTS
    return capacity_for(encoder.device).rows_per_task(rows, limit)


def map_slices(
    function: Callable[[RunOptions, Inputs], Any], inputs: Inputs, encoder: Encoder
) -> Iterator[tuple[slice, Any]]:
    """The function's value for each of some slices that cover the inputs, in order."""
    size = rows_per_task(len(inputs), encoder)
    slices = [slice(start, start + size) for start in range(0, len(inputs), size)]
    remote = on_workers(function, encoder, *image_paths(inputs))
    values = remote.map((inputs[rows] for rows in slices), encoder.options.get("problems"))
    with progress_bar("Encoding", len(inputs)) as bar:
        for rows, value in zip(slices, values, strict=True):
            yield rows, value
            bar.update(len(inputs[rows]))
