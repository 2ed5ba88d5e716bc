"""The seam through which a cluster takes over encoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol

from afield.encoders.readout import Features, Readout
from afield.io.inputs import Inputs

if TYPE_CHECKING:
    from afield.encoders.encoder import Encoder

current_delegate: ContextVar["Delegate | None"] = ContextVar("delegate", default=None)


class Traits(NamedTuple):
    """What only an opened runtime can tell of an encoder."""

    layers: int
    rounds: bool


class Delegate(Protocol):
    """Runs encoders in other processes, which may have devices that this one lacks."""

    def traits(self, encoder: "Encoder") -> Traits:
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
