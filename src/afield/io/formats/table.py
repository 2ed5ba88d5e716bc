"""Rows and columns from any format, before the columns have a meaning."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

SAMPLE_ROWS = 1000
TEMPORAL = date | time | timedelta
_CALL = r"(?:\w\(|\w\|.*!)"  # a function, or a program as in cmd|'/c calc'!A0
_OPERATION = r"""[\w)"%']\s*[-+*/^&=<>!]+\s*[\w("$.]"""
_FORMULA = rf"""(?sx) ^\s* (?: =
    | [-+] .* (?: {_CALL} | {_OPERATION} )
    | [-+]+ \s* (?: \( | \$?[A-Za-z]{{1,3}}\$?\d+\b )  # a bracket or a cell reference
    # After @, a space ends the formula unless an operator joins it: that is a mention.
    | @ \s* (?: \S | "[^"]*" | \s*[-+*/&^=<>]\s* )* {_CALL} )"""
# A number such as -1e-10, and the options that `embed` writes beside its features.
_NO_FORMULA = r"^(?:[-+][\d.,]+[eE][-+]\d+|--encoder [-\w ,./:@~]+)$"

T = TypeVar("T")


@dataclass(frozen=True)
class Style:
    """What an output needs, beyond the values, to look as its input did."""

    bom: bool = False  # Excel takes CSV for UTF-8 only after a byte-order mark
    # By column and value, the workbook cell that it stands for: "25%" is (0.25, "0%").
    sheet_cells: dict[str, dict[Any, tuple[Any, str]]] = field(default_factory=dict)
    # By column, its name in the header, which may repeat a name.
    headings: dict[str, str] = field(default_factory=dict)

    def header(self, columns: list[str]) -> list[str]:
        """Return the names to write. One is repeated only after the column that had it first."""
        given = (self.headings.get(column, column) for column in columns)
        return [name if name in columns[:at] else columns[at] for at, name in enumerate(given)]


@dataclass(frozen=True)
class Table:
    """A table that can be read in pieces, any number of times. Its blank rows are rows too."""

    name: str  # as messages call it
    frames: Callable[[int], Iterator[pl.DataFrame]]  # at most so many rows each, one schema
    folder: Path = Path()  # where relative image paths start
    has_header: bool = True
    keeps_values: bool = False  # labels are Python values, and not text
    is_split: bool = False  # the wanted split has been chosen already
    hidden: tuple[str, ...] = ()  # columns that we derived, left out of the output
    default_split: str | None = None  # the split to read when the user names none
    note: str | None = None  # as in `Dataset`
    rows_before: int = 0  # if it is a slice of a longer table
    style: Style = field(default_factory=Style)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` items, the last perhaps shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def is_formula(texts: pl.Series) -> pl.Series:
    """Which of these a spreadsheet would run, so that CSV guards them with an apostrophe."""
    return (texts.str.contains(_FORMULA) & ~texts.str.contains(_NO_FORMULA)).fill_null(False)


def nested_as_text(column: pl.Series) -> pl.Series:
    """Spell what a cell cannot hold as text: lists and objects in JSON, bytes in Base64."""
    if column.dtype == pl.Binary:
        return column.bin.encode("base64")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if not column.dtype.is_nested():
        return column
    cells = [
        None if cell is None else json.dumps(cell, ensure_ascii=False, default=_json_text)
        for cell in column.to_list()
    ]
    return pl.Series(column.name, cells, dtype=pl.String)


def _json_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
