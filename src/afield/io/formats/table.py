"""Rows and columns from any format, before the columns have a meaning."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import polars as pl

SAMPLE_ROWS = 1000

T = TypeVar("T")


@dataclass(frozen=True)
class Table:
    """A table that can be read in pieces, any number of times."""

    name: str  # as messages call it
    frames: Callable[[int], Iterator[pl.DataFrame]]  # at most so many rows each, one schema
    folder: Path = Path()  # where relative image paths start
    has_header: bool = True
    keeps_values: bool = False  # labels are Python values, and not text
    is_split: bool = False  # the wanted split has been chosen already
    hidden: tuple[str, ...] = ()  # columns that we derived, left out of the output
    default_split: str | None = None  # the split to read when the user names none
    note: str | None = None  # as in `Dataset`

    @classmethod
    def of(cls, name: str, frame: pl.DataFrame) -> "Table":
        """Wrap a frame that is already in memory."""
        return cls(name, frame.iter_slices)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` items, the last perhaps shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
