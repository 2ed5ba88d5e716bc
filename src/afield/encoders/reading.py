"""A few inputs held part of the way through an encoder, to be read depth by depth."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from afield.encoders import cache
from afield.encoders.readout import Features, Floats, Readout, Tap, depth_of
from afield.encoders.runtime import Row, Runtime

_caching = ContextVar("caching", default=True)


@contextmanager
def features_uncached() -> Iterator[None]:
    """Neither look up nor store the features that this thread computes inside the block."""
    token = _caching.set(False)
    try:
        yield
    finally:
        _caching.reset(token)


class Reading(Protocol):
    """The caller decides which rows go deeper; the encoder knows nothing of why."""

    def __len__(self) -> int: ...

    def read(self, readout: Readout, rows: NDArray[np.intp]) -> Features:
        """The features of these rows. Ask for shallow taps first, and no layer runs twice."""


class GivenReading:
    """Precomputed features."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix = matrix

    def __len__(self) -> int:
        return len(self._matrix)

    def read(self, readout: Readout, rows: NDArray[np.intp]) -> Features:
        """These rows, as they were given."""
        return dict.fromkeys(readout, self._matrix[rows])


class EncodedReading:
    """Takes from the cache what is there, and has the runtime compute the rest."""

    def __init__(
        self, rows: Sequence[Row | None], taps: Readout, runtime: Runtime, identity: str
    ) -> None:
        self._rows, self._taps, self._runtime = rows, taps, runtime
        self._suffixes = {tap: cache.content_key(identity, str(tuple(tap)))[:12] for tap in taps}

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, readout: Readout, rows: NDArray[np.intp]) -> Features:
        """Rows that cannot be read are NaN; if none can, the matrices have no columns."""
        chosen = [self._rows[row] for row in rows]
        distinct = [row for row in dict.fromkeys(chosen) if row and not row.problem]
        wanted = self._lacking(distinct, readout)
        found = cache.fetch(list(wanted)) if _caching.get() else {}
        for key, value in found.items():
            row, tap = wanted.pop(key)
            row.features[tap] = np.frombuffer(value, dtype=np.float32)
        if wanted:
            self._compute(list(dict.fromkeys(row for row, _ in wanted.values())), depth_of(readout))
        return {tap: _stacked([row and row.features.get(tap) for row in chosen]) for tap in readout}

    def _lacking(self, rows: list[Row], taps: Readout) -> dict[bytes, tuple[Row, Tap]]:
        return {
            row.key + self._suffixes[tap]: (row, tap)
            for row in rows
            for tap in taps
            if tap not in row.features
        }

    def _compute(self, rows: list[Row], depth: int) -> None:
        to_store = self._lacking(rows, self._taps) if _caching.get() else {}
        self._runtime.advance(rows, self._taps, depth)
        if to_store:
            cache.store(
                {
                    key: row.features[tap].tobytes()
                    for key, (row, tap) in to_store.items()
                    if tap in row.features
                }
            )


def _stacked(vectors: list[Floats | None]) -> Floats:
    width = next((len(vector) for vector in vectors if vector is not None), 0)
    blank = np.full(width, np.nan, dtype=np.float32)
    filled = [blank if vector is None else vector for vector in vectors]
    return np.array(filled, dtype=np.float32).reshape(len(vectors), width)
