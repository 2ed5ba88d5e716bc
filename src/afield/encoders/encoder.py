"""An encoder: inputs in, features out, depth by depth and through the cache.

Each input of a lot becomes a `Row` with a key. The cache fills in what it knows, a `Reading` has
the `Runtime` advance the rows that lack what is asked for, and the cache takes what is new.
"""

import logging
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from afield.encoders.checkpoint import Checkpoint, TunedWeights, find_checkpoint
from afield.encoders.compiled.architectures import NotCompilableError
from afield.encoders.pixels import image_key
from afield.encoders.problems import Problems, gathered_problems
from afield.encoders.readout import Features, Readout, Tap
from afield.encoders.runtime import (
    EncodedReading,
    GivenReading,
    Reading,
    Row,
    Runtime,
    through_cache,
)
from afield.encoders.threads import in_parallel
from afield.encoders.tokens import TextPreprocessor
from afield.errors import AfieldError
from afield.io.images import BrokenImage
from afield.io.inputs import KIND_NAMES, Inputs, Kind
from afield.progress import progress_bar

current_delegate: ContextVar["Delegate | None"] = ContextVar("delegate", default=None)


class RuntimeInfo(NamedTuple):
    """What only an opened runtime can tell of an encoder."""

    layers: int
    is_quantized: bool


class Delegate(Protocol):
    """Runs encoders in other processes, which may have devices that this one lacks."""

    def traits(self, encoder: "Encoder") -> RuntimeInfo:
        """As they are where it runs."""

    def pieces(
        self, encoder: "Encoder", inputs: Inputs, taps: Readout
    ) -> Iterator[tuple[slice, Features]]:
        """What `encode` gives for each of some slices that cover the inputs, in any order."""


@contextmanager
def delegating(delegate: Delegate) -> Iterator[None]:
    """Hand every `Encoder.encode` in the block to a delegate."""
    token = current_delegate.set(delegate)
    try:
        yield
    finally:
        current_delegate.reset(token)


log = logging.getLogger(__name__)


def choose_device(device: str) -> str:
    """Importing PyTorch takes seconds, so it is asked only where an accelerator may be."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if device == "cpu" or (device == "auto" and not apple and not shutil.which("nvidia-smi")):
        return "cpu"
    from afield.encoders.pytorch.runtime import usable_device

    return usable_device(device)


@lru_cache(maxsize=2)
def open_runtime(checkpoint: Checkpoint, digest: str, device: str, exact: bool) -> Runtime:
    """Models on one encoder share its runtime; `digest` keeps a changed folder apart."""
    if device == "cpu":
        from afield.encoders.compiled.runtime import CompiledRuntime

        try:
            return CompiledRuntime(checkpoint, int8=not exact)
        except NotCompilableError:
            log.debug("%s runs on PyTorch.", checkpoint.name)
    from afield.encoders.pytorch.runtime import TorchRuntime

    return TorchRuntime(checkpoint, device, exact=exact)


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
        tuned: TunedWeights | None = None,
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
    def tokenize(self) -> TextPreprocessor:
        """Turns its texts into tokens."""
        return TextPreprocessor(
            self.checkpoint,
            pairs=self.spec.kind == "pair",
            max_length=self.spec.max_length,
            keep_ends=self.spec.keep_ends,
            prompt=self.spec.prompt,
        )

    @property
    def traits(self) -> RuntimeInfo:
        """Those of the runtime that `encode` uses."""
        if (delegate := current_delegate.get()) is not None:
            return delegate.traits(self)
        return RuntimeInfo(self.runtime.layers, self.runtime.is_quantized)

    @property
    def layers(self) -> int:
        """How many layers can be read."""
        return self.traits.layers

    @property
    def is_quantized(self) -> bool:
        """Whether it computes in less than float32."""
        return self.spec.kind != "features" and self.traits.is_quantized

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

    def readings(self, inputs: Inputs, taps: Readout) -> Iterator[tuple[slice, Reading]]:
        """The inputs a few at a time, each lot ready to be read at any of these taps.

        Broken images are named in a warning at the end.
        """
        if self.spec.kind == "features":
            for place in _lots(len(inputs), _GIVEN_ROWS_AT_ONCE):
                yield place, GivenReading(inputs.items[place])
            return
        identity, problems = f"{self.checkpoint.digest} {self.runtime.name}", Problems(len(inputs))
        for place in _lots(len(inputs), self.runtime.rows_at_once):
            rows = self._rows(inputs.items[place])
            distinct = [row for row in dict.fromkeys(rows) if row]
            with through_cache(distinct, taps, identity):
                yield place, EncodedReading(rows, taps, self.runtime)
            problems.add(Problems.of(0, [reason for row in distinct for reason in row.problems]))
        problems.report()

    def _rows(self, items: Any) -> list[Row | None]:
        """A row for each item. Equal items share one."""
        present = [item for item in items if item is not None]
        if self.spec.kind == "image":
            rows = in_parallel(_image_row, present)
        else:
            rows = [Row(tokens.key, tokens) for tokens in self.tokenize(present)]
        shared = _shared(rows)
        return [None if item is None else next(shared) for item in items]


def _lots(count: int, size: int) -> Iterator[slice]:
    with progress_bar("Encoding", count) as bar:
        for start in range(0, count, size):
            yield slice(start, start + size)
            bar.update(min(size, count - start))


def _shared(rows: list[Row]) -> Iterator[Row]:
    """For each row, the first that has its key."""
    firsts: dict[bytes, Row] = {}
    for row in rows:
        first = row if row.problems else firsts.setdefault(row.key, row)
        if first is not row:
            first.copies.append(row.content)
        yield first


def _image_row(source: Any) -> Row:
    try:
        return Row(image_key(source), source)
    except BrokenImage as error:
        return Row(b"", source, problems=[str(error)])
