"""An encoder: inputs in, features out, depth by depth and through the cache."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from afield.data.images import BrokenImage
from afield.data.inputs import KIND_NAMES, Inputs, Kind
from afield.encoders.checkpoint import Checkpoint, Tuned, find_checkpoint
from afield.encoders.delegate import Traits, current_delegate
from afield.encoders.devices import choose_device, open_runtime
from afield.encoders.pixels import image_key
from afield.encoders.problems import Problems, gathered_problems
from afield.encoders.reading import EncodedReading, GivenReading, Reading
from afield.encoders.readout import Features, Readout, Tap
from afield.encoders.runtime import Row, Runtime
from afield.encoders.threads import in_parallel
from afield.encoders.tokens import TextReader
from afield.errors import AfieldError
from afield.progress import progress_bar

PRECOMPUTED = "precomputed"
GIVEN: Readout = (Tap(1, "first"),)
"""The one readout of precomputed features."""
_GIVEN_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class EncoderSpec:
    """All that decides an input's features. A saved model holds it."""

    name: str
    kind: Kind
    revision: str | None = None
    digest: str | None = None
    max_length: int = 0
    keep_ends: bool = False
    prompt: bool = False
    exact: bool = False
    image_size: int | None = None


class Encoder:
    """Encodes one kind of input. A row that has none, or a broken image, comes out as NaN.

    `folder` holds a model's own copy of the files that the spec names.
    """

    def __init__(
        self,
        spec: EncoderSpec,
        device: str = "auto",
        tuned: Tuned | None = None,
        folder: Path | None = None,
    ) -> None:
        self.spec, self.device, self.tuned, self.folder = spec, device, tuned, folder

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.spec, self.device, self.tuned, self.folder)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The files, which must still be those that the spec describes."""
        checkpoint = (
            Checkpoint(self.spec.name, self.spec.revision, self.folder)
            if self.folder
            else find_checkpoint(self.spec.name, self.spec.revision)
        )
        if self.spec.digest not in (None, checkpoint.digest):
            raise AfieldError(
                f"The encoder {self.spec.name} has changed since this model was fitted, so its "
                "predictions would be wrong. Restore the encoder's files, or fit the model again."
            )
        if checkpoint.takes_images != (self.spec.kind == "image"):
            takes = "images" if checkpoint.takes_images else "text"
            raise AfieldError(
                f"The encoder {self.spec.name} reads {takes}, but the inputs are "
                f"{KIND_NAMES[self.spec.kind]}. Choose another --encoder, or leave it at auto."
            )
        return replace(checkpoint, image_size=self.spec.image_size, tuned=self.tuned)

    @cached_property
    def runtime(self) -> Runtime:
        """The fastest code that runs it on the device."""
        checkpoint, spec = self.checkpoint, self.spec
        device = choose_device(self.device)
        return open_runtime(checkpoint, checkpoint.digest, device, spec.exact)

    @cached_property
    def tokenise(self) -> TextReader:
        """Turns its texts into tokens."""
        return TextReader(
            self.checkpoint,
            pairs=self.spec.kind == "pair",
            max_length=self.spec.max_length,
            keep_ends=self.spec.keep_ends,
            prompt=self.spec.prompt,
        )

    @property
    def traits(self) -> Traits:
        """Those of the runtime that `encode` uses."""
        if (delegate := current_delegate.get()) is not None:
            return delegate.traits(self)
        return Traits(self.runtime.layers, self.runtime.rounds)

    @property
    def layers(self) -> int:
        """How many layers can be read."""
        return self.traits.layers

    @property
    def rounds(self) -> bool:
        """Whether it computes in less than float32."""
        return self.spec.kind != "features" and self.traits.rounds

    def encode(self, inputs: Inputs, taps: Readout, *, quiet: bool = False) -> Features:
        """The features of every input; no columns if none can be read."""
        if self.spec.kind == "features":
            return dict.fromkeys(taps, inputs.items)
        features: Features = {}
        with gathered_problems() as problems:
            for place, piece in self._pieces(inputs, taps):
                for tap, part in piece.items():
                    if not part.size:  # no row of this piece could be read, so its width is unknown
                        continue
                    if tap not in features:
                        features[tap] = np.full((len(inputs), part.shape[1]), np.nan, np.float32)
                    features[tap][place] = part
        if not quiet:
            problems.report()
        return features or dict.fromkeys(taps, np.empty((len(inputs), 0), np.float32))

    def _pieces(self, inputs: Inputs, taps: Readout) -> Iterator[tuple[slice, Features]]:
        if (delegate := current_delegate.get()) is not None:
            return delegate.pieces(self, inputs, taps)
        return (
            (place, reading.read(taps, np.arange(len(reading))))
            for place, reading in self.readings(inputs, taps)
        )

    def readings(
        self, inputs: Inputs, taps: Readout, *, quiet: bool = False
    ) -> Iterator[tuple[slice, Reading]]:
        """The inputs a few at a time, each lot ready to be read at any of these taps.

        Broken images are named in a warning, unless `quiet`.
        """
        given = self.spec.kind == "features"
        step = _GIVEN_ROWS_AT_ONCE if given else self.runtime.rows_at_once
        problems = Problems(len(inputs))
        with progress_bar("Encoding", len(inputs)) as bar:
            for start in range(0, len(inputs), step):
                place = slice(start, start + step)
                items = inputs.items[place]
                if given:
                    yield place, GivenReading(items)
                else:
                    rows = self._rows(items)
                    identity = f"{self.checkpoint.digest} {self.runtime.name}"
                    yield place, EncodedReading(rows, taps, self.runtime, identity)
                    reasons = [
                        _problem(row, item)
                        for row, item in zip(rows, items, strict=True)
                        if row and row.problem
                    ]
                    problems.add(Problems.of(0, reasons))
                bar.update(len(items))
        if not quiet:
            problems.report()

    def _rows(self, items: Any) -> list[Row | None]:
        """A row for each item. Equal items share one."""
        present = [item for item in items if item is not None]
        if self.spec.kind == "image":
            rows = in_parallel(_image_row, present)
        else:
            rows = [Row(tokens.key, tokens) for tokens in self.tokenise(present)]
        distinct: dict[bytes, Row] = {}
        shared = iter([row if row.problem else distinct.setdefault(row.key, row) for row in rows])
        return [None if item is None else next(shared) for item in items]


def _problem(row: Row, item: Any) -> str:
    """Copies of a file share a row, but each is named."""
    named = isinstance(item, str | os.PathLike)
    return str(row.problem).replace(str(row.content), str(item)) if named else str(row.problem)


def _image_row(source: Any) -> Row:
    try:
        return Row(image_key(source), source)
    except BrokenImage as error:
        return Row(b"", source, problem=str(error))
