"""Rows on their way through an encoder, and what it asks of the code that runs its layers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from afield.encoders import cache
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Features, Floats, Readout, Tap, depth_of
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
    def marker(self) -> int:
        """See `Tokens`."""
        return self.content.marker if isinstance(self.content, Tokens) else 0

    def pixels(self, read: ImagePreprocessor) -> Floats | None:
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
    is_quantized: bool  # whether it computes in less than float32
    layers: int
    batch_rows: int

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


class GivenReading:
    """Precomputed features."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix = matrix

    def __len__(self) -> int:
        return len(self._matrix)

    def __getitem__(self, rows: NDArray[np.intp]) -> "GivenReading":
        return GivenReading(self._matrix[rows])

    def read(self, readout: Readout, rows: NDArray[np.intp]) -> Features:
        """These rows, as they were given."""
        return dict.fromkeys(readout, self._matrix[rows])


class EncodedReading:
    """A batch that is read depth by depth. Ask for shallow taps first, and no layer runs twice."""

    def __init__(self, rows: Sequence[Row | None], taps: Readout, runtime: Runtime) -> None:
        self._rows, self._taps, self._runtime = rows, taps, runtime

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: NDArray[np.intp]) -> "EncodedReading":
        """These rows, which keep what has been computed of them."""
        return EncodedReading([self._rows[row] for row in rows], self._taps, self._runtime)

    def read(self, readout: Readout, rows: NDArray[np.intp]) -> Features:
        """Rows that cannot be read are NaN; if none can, the matrices have no columns."""
        chosen, wanted = [self._rows[row] for row in rows], set(readout)
        distinct = (row for row in dict.fromkeys(chosen) if row and not row.problems)
        if lacking := [row for row in distinct if not row.features.keys() >= wanted]:
            self._runtime.advance(lacking, self._taps, depth_of(readout))
        return {tap: _stacked([row and row.features.get(tap) for row in chosen]) for tap in readout}


Reading = GivenReading | EncodedReading


@contextmanager
def through_cache(rows: Iterable[Row], taps: Readout, identity: str) -> Iterator[None]:
    """Give rows the features that are cached, and store those that they gain in the block."""
    suffixes = {tap: cache.content_key(identity, str(tuple(tap)))[:12] for tap in taps}
    places = {row.key + suffixes[tap]: (row, tap) for row in rows for tap in taps}
    for key, value in cache.fetch(list(places)).items():
        row, tap = places.pop(key)
        row.features[tap] = np.frombuffer(value, dtype=np.float32)
    yield
    gained = ((key, row.features.get(tap)) for key, (row, tap) in places.items())
    if entries := {key: vector.tobytes() for key, vector in gained if vector is not None}:
        cache.store(entries)


def _stacked(vectors: list[Floats | None]) -> Floats:
    width = next((len(vector) for vector in vectors if vector is not None), 0)
    blank = np.full(width, np.nan, dtype=np.float32)
    filled = [blank if vector is None else vector for vector in vectors]
    return np.array(filled, dtype=np.float32).reshape(len(vectors), width)
