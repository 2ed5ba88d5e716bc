"""Write CSV, TSV, JSON and JSON Lines."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import polars as pl

from afield.io.flat import flat

logger = logging.getLogger(__name__)

Write = Callable[[pl.DataFrame], object]
Emit = Callable[[str], object]

_CALL = r"(?:\w\(|\w\|.*!)"  # a function, or a program as in cmd|'/c calc'!A0
# After @, a space ends the formula unless an operator joins it: that is a mention and a message.
_FORMULA = rf"""(?s)^\s*(?:=|[-+].*{_CALL}|@\s*(?:\S|"[^"]*"|\s*[-+*/&^=<>]\s*)*{_CALL})"""


@contextmanager
def delimited(emit: Emit, separator: str = ",") -> Iterator[Write]:
    """One header, and an apostrophe before each cell that a spreadsheet would run."""
    formulas, started = 0, False

    def defused(column: pl.Series) -> pl.Series:
        nonlocal formulas
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return column
        text = column.cast(pl.String)
        runs = text.str.contains(_FORMULA).fill_null(False)
        formulas += int(runs.sum())
        return ("'" + text).zip_with(runs, text).alias(column.name)

    def write(frame: pl.DataFrame) -> None:
        nonlocal started
        if not started:
            header = defused(pl.Series(frame.columns)).to_frame().transpose()
            emit(header.write_csv(separator=separator, include_header=False))
            started = True
        # Numbered, because Polars takes a name such as ^a$ for a pattern.
        cells = pl.DataFrame([defused(flat(c.alias(str(i)))) for i, c in enumerate(frame)])
        emit(cells.write_csv(separator=separator, include_header=False))

    yield write
    if formulas:
        logger.warning(
            "Put an apostrophe before %s that a spreadsheet would run as a formula.",
            "1 cell" if formulas == 1 else f"{formulas:,} cells",
        )


@contextmanager
def json_lines(emit: Emit) -> Iterator[Write]:
    """One object a line."""
    yield lambda frame: emit(_records(frame))


@contextmanager
def json_list(emit: Emit) -> Iterator[Write]:
    """One list of objects."""
    before = "\n"

    def write(frame: pl.DataFrame) -> None:
        nonlocal before
        if frame.height:
            emit(before + _records(frame).rstrip("\n").replace("\n", ",\n"))
            before = ",\n"

    emit("[")
    yield write
    emit("\n]\n")


def _records(frame: pl.DataFrame) -> str:
    plain = [flat(column) if "Binary" in str(column.dtype) else column for column in frame]
    return pl.DataFrame(plain).write_ndjson()
