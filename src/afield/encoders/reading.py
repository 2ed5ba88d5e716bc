"""A few inputs held part of the way through an encoder, to be read depth by depth."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from afield.encoders import cache
from afield.encoders.readout import Features, Floats, Readout, depth_of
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
    """Has the runtime compute the features that rows lack."""

    def __init__(self, rows: Sequence[Row | None], taps: Readout, runtime: Runtime) -> None:
        self._rows, self._taps, self._runtime = rows, taps, runtime

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, readout: Readout, rows: NDArray[np.intp]) -> Features:
        """Rows that cannot be read are NaN; if none can, the matrices have no columns."""
        chosen, wanted = [self._rows[row] for row in rows], set(readout)
        distinct = (row for row in dict.fromkeys(chosen) if row and not row.problems)
        if lacking := [row for row in distinct if not row.features.keys() >= wanted]:
            self._runtime.advance(lacking, self._taps, depth_of(readout))
        return {tap: _stacked([row and row.features.get(tap) for row in chosen]) for tap in readout}


@contextmanager
def through_cache(rows: Iterable[Row], taps: Readout, identity: str) -> Iterator[None]:
    """Give rows the features that are cached, and store those that they gain in the block."""
    if not _caching.get():
        yield
        return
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
