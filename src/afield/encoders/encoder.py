"""An encoder: inputs in, features out, depth by depth and through the cache.

Each input of a batch becomes a `Row` with a key. The cache fills in what it knows, a `Reading` has
the `Runtime` advance the rows that lack what is asked for, and the cache takes what is new.
"""

import logging
import platform
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypedDict, Unpack

import numpy as np

from afield.encoders.checkpoint import Checkpoint, TunedWeights, find_checkpoint
from afield.encoders.compiled.architectures import NotCompilableError, require_torch
from afield.encoders.pixels import image_key
from afield.encoders.problems import Problems
from afield.encoders.readout import Features, Readout, Tap
from afield.encoders.runtime import (
    EncodedReading,
    GivenReading,
    Reading,
    Row,
    Runtime,
    through_cache,
)
from afield.encoders.threads import Result, in_parallel, two_at_a_time
from afield.encoders.tokens import TextPreprocessor
from afield.errors import AfieldError, has_extra, require_extra
from afield.io.images import BrokenImage
from afield.io.inputs import KIND_NAMES, Inputs, Kind
from afield.progress import progress_bar

log = logging.getLogger(__name__)

PRECOMPUTED = "precomputed"
GIVEN: Readout = (Tap(1, "first"),)
"""The one readout of precomputed features."""
_GIVEN_BATCH_ROWS = 8192
_opening = threading.Lock()  # transformers cannot load two models at once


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
    legacy: bool = False  # see `Checkpoint`
    clean_texts: bool = False  # see `TextPreprocessor`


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


current_delegate: ContextVar[Delegate | None] = ContextVar("delegate", default=None)
"""Set by `with connected():`. A public call reads it once, and passes it to `Encoder.using`."""


class RunOptions(TypedDict, total=False):
    """How an encoder runs. None of these changes a feature."""

    cache: bool  # False: features are neither looked up nor stored
    progress: Callable[[int], object] | None  # is told of rows done, in place of a bar
    problems: Problems | None  # collects broken images, in place of a warning
    delegate: Delegate | None  # takes over `encode`


class Encoder:
    """Encodes one kind of input. A row that has none, or a broken image, comes out as NaN.

    `folder` holds a model's own copy of the files that the spec names.
    """

    __slots__ = ("__dict__", "options")  # `using` shares all but the options

    def __init__(
        self,
        spec: EncoderSpec,
        device: str = "auto",
        tuned: TunedWeights | None = None,
        folder: Path | None = None,
    ) -> None:
        self.spec, self.device, self.tuned, self.folder = spec, device, tuned, folder
        self.options: RunOptions = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Of the options, only `cache` means anything in another process."""
        slots = {"options": {"cache": self.options.get("cache", True)}}
        return Encoder, (self.spec, self.device, self.tuned, self.folder), (None, slots)

    def using(self, **options: Unpack[RunOptions]) -> "Encoder":
        """A copy with these options changed, which shares the opened files and runtime."""
        other = Encoder(self.spec)
        other.__dict__, other.options = self.__dict__, self.options | options
        return other

    def variant(self, tuned: TunedWeights | None = None, **changes: Any) -> "Encoder":
        """The same files and options, with tuned weights or with other values in the spec."""
        spec = replace(self.spec, **changes)
        return Encoder(spec, self.device, tuned or self.tuned, self.folder).using(**self.options)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The files, which must still be those that the spec describes."""
        spec = self.spec
        checkpoint = (
            Checkpoint(spec.name, spec.revision, self.folder)
            if self.folder
            else find_checkpoint(spec.name, spec.revision, spec.digest, check=require_torch)
        )
        if spec.digest and not checkpoint.matches(spec.digest):
            raise AfieldError(
                f"The encoder {spec.name} has changed since this model was fitted, so its "
                "predictions would be wrong. Restore the encoder's files, or fit the model again."
            )
        if checkpoint.takes_images != (spec.kind == "image"):
            takes = "images" if checkpoint.takes_images else "text"
            raise AfieldError(
                f"The encoder {spec.name} reads {takes}, but the inputs are "
                f"{KIND_NAMES[spec.kind]}. Name another with `encoder=`, or leave that at auto."
            )
        return replace(checkpoint, image_size=spec.image_size, tuned=self.tuned, legacy=spec.legacy)

    @cached_property
    def runtime(self) -> Runtime:
        """The fastest code that runs it on the device."""
        checkpoint, device = self.checkpoint, choose_device(self.device)
        with _opening:
            return open_runtime(checkpoint, checkpoint.digest, device, self.spec.exact)

    @cached_property
    def tokenize(self) -> TextPreprocessor:
        """Turns its texts into tokens."""
        return TextPreprocessor(
            self.checkpoint,
            pairs=self.spec.kind == "pair",
            max_length=self.spec.max_length,
            keep_ends=self.spec.keep_ends,
            prompt=self.spec.prompt,
            clean=self.spec.clean_texts,
        )

    @property
    def traits(self) -> RuntimeInfo:
        """Those of the runtime that `encode` uses."""
        if delegate := self.options.get("delegate"):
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
        problems = Problems()
        for place, piece in self.using(problems=problems)._pieces(inputs, taps):
            for tap, part in piece.items():
                if not part.size:  # no row of this piece could be read, so its width is unknown
                    continue
                if tap not in features:
                    features[tap] = np.full((len(inputs), part.shape[1]), np.nan, np.float32)
                features[tap][place] = part
        if not quiet:
            problems.report(self.options.get("problems"))
        return features or dict.fromkeys(taps, np.empty((len(inputs), 0), np.float32))

    def _pieces(self, inputs: Inputs, taps: Readout) -> Iterator[tuple[slice, Features]]:
        if delegate := self.options.get("delegate"):
            return delegate.pieces(self, inputs, taps)
        return self.map_batches(
            inputs, taps, lambda place, batch: (place, batch.read(taps, np.arange(len(batch))))
        )

    def readings(self, inputs: Inputs, taps: Readout) -> Iterator[tuple[slice, Reading]]:
        """The inputs in batches, one after another, each ready to be read at any of these taps."""
        problems = Problems(len(inputs))
        for place in self._batch_slices(len(inputs)):
            with self._reading(inputs.items[place], taps, problems) as reading:
                yield place, reading
        problems.report(self.options.get("problems"))

    def map_batches(
        self, inputs: Inputs, taps: Readout, work: Callable[[slice, Reading], Result]
    ) -> Iterator[Result]:
        """What `work` makes of each batch. With two in flight, no core waits between layers."""
        problems = Problems(len(inputs))

        def run(place: slice) -> Result:
            with self._reading(inputs.items[place], taps, problems) as reading:
                return work(place, reading)

        yield from two_at_a_time(run, self._batch_slices(len(inputs)))
        problems.report(self.options.get("problems"))

    def _batch_slices(self, count: int) -> Iterator[slice]:
        size = _GIVEN_BATCH_ROWS if self.spec.kind == "features" else self.runtime.batch_rows
        with ExitStack() as stack:
            progress = self.options.get("progress")
            progress = progress or stack.enter_context(progress_bar("Encoding", count)).update
            for start in range(0, count, size):
                yield slice(start, start + size)
                progress(min(size, count - start))

    @contextmanager
    def _reading(self, items: Any, taps: Readout, problems: Problems) -> Iterator[Reading]:
        if self.spec.kind == "features":
            yield GivenReading(items)
            return
        rows, identity = self._rows(items), f"{self.checkpoint.digest} {self.runtime.name}"
        distinct = [row for row in dict.fromkeys(rows) if row]
        caching = self.options.get("cache", True)
        with through_cache(distinct, taps, identity) if caching else nullcontext():
            yield EncodedReading(rows, taps, self.runtime)
        problems.add(Problems.of(0, [reason for row in distinct for reason in row.problems]))

    def _rows(self, items: Any) -> list[Row | None]:
        """A row for each item. Equal items share one."""
        present = [item for item in items if item is not None]
        if self.spec.kind == "image":
            rows = in_parallel(_image_row, present)
        else:
            rows = [Row(tokens.key, tokens) for tokens in self.tokenize(present)]
        shared = _deduplicated(rows)
        return [None if item is None else next(shared) for item in items]


def choose_device(device: str) -> str:
    """Importing PyTorch takes seconds, so it is asked only where an accelerator may be."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    may_accelerate = (apple or shutil.which("nvidia-smi")) and has_extra("train")
    if device == "cpu" or (device == "auto" and not may_accelerate):
        return "cpu"
    require_extra("train", f"The device {device!r}")
    from afield.encoders.pytorch.runtime import usable_device

    return usable_device(device)


@lru_cache(maxsize=2)
def open_runtime(checkpoint: Checkpoint, digest: str, device: str, exact: bool) -> Runtime:
    """Models on one encoder share its runtime; `digest` keeps a changed folder apart."""
    if device == "cpu":
        from afield.encoders.compiled.runtime import CompiledRuntime

        try:
            return CompiledRuntime(checkpoint, int8=not exact)
        except NotCompilableError as reason:
            require_extra("train", f"The encoder {checkpoint.name} ({reason})")
            log.debug("%s runs on PyTorch: %s.", checkpoint.name, reason)
    from afield.encoders.pytorch.runtime import TorchRuntime

    return TorchRuntime(checkpoint, device, exact=exact)


def _deduplicated(rows: list[Row]) -> Iterator[Row]:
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
