"""What an encoder asks of the code that runs its layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from afield.encoders.pixels import ImageReader
from afield.encoders.readout import Floats, Readout, Tap
from afield.encoders.tokens import Tokens
from afield.io.images import BrokenImage


@dataclass(eq=False)
class Row:
    """One distinct input on its way through an encoder."""

    key: bytes
    content: Any  # its tokens, or an image that is yet to be decoded
    features: dict[Tap, Floats] = field(default_factory=dict)
    states: Floats | None = None  # after `depth` layers, where the runtime can go on from there
    depth: int = 0
    copies: list[Any] = field(default_factory=list)  # the content of equal inputs
    problems: list[str] = field(default_factory=list)  # why it and each copy cannot be read

    @property
    def length(self) -> int:
        """How many tokens it has; images all count alike."""
        return len(self.content.ids) if isinstance(self.content, Tokens) else 256

    @property
    def mask_at(self) -> int:
        """Where its prompt's mask stands."""
        return self.content.mask_at if isinstance(self.content, Tokens) else 0

    def pixels(self, read: ImageReader) -> Floats | None:
        """Decode its image, or note why that fails."""
        problems = []
        for source in (self.content, *self.copies):
            try:
                return read(source)
            except BrokenImage as error:
                problems.append(str(error))
        self.problems = problems
        return None


class Runtime(Protocol):
    """Runs an encoder's layers."""

    name: str  # all that sets its numbers apart from another runtime's
    rounds: bool  # whether it computes in less than float32
    layers: int
    rows_at_once: int

    def advance(self, rows: Sequence[Row], taps: Readout, depth: int) -> None:
        """Fill in each row's features, at least for the taps up to this depth."""


def batches(rows: Sequence[Row], tokens: int) -> list[list[Row]]:
    """Rows of like length, longest first, in batches that hold about this many tokens."""
    grouped: list[list[Row]] = []
    for row in sorted(rows, key=lambda row: -row.length):
        if not grouped or (len(grouped[-1]) + 1) * grouped[-1][0].length > tokens:
            grouped.append([])
        grouped[-1].append(row)
    return grouped
