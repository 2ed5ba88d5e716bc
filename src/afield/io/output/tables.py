"""Write a table chunk by chunk, in the format that its name says."""

import gzip
import logging
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from afield.errors import AfieldError
from afield.io.formats.table import flat
from afield.io.names import name_key
from afield.io.output.atomic import check_writable, replacing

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


_EXACT_INTEGERS = 10**15  # Excel rounds longer numbers, such as ids.


@contextmanager
def workbook(path: Path) -> Iterator[Write]:
    """One sheet, written row by row in flat memory."""
    settings = {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}
    try:
        with xlsxwriter.Workbook(str(path), settings) as book:
            yield _Sheet(book).write
    except FileCreateError as error:
        raise OSError(str(error)) from error


class _Sheet:
    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self._sheet = book.add_worksheet()
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._row = 0

    def write(self, frame: pl.DataFrame) -> None:
        frame = pl.DataFrame([flat(column) for column in frame])
        # Through text, so that 0.9 is not widened to 0.899999976.
        frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
        header = [] if self._row else [tuple(frame.columns)]
        for row in header + frame.rows():
            for column, value in enumerate(row):
                if value is not None and self._write_cell(column, value):
                    raise AfieldError(
                        f"Row {self._row:,} does not fit a workbook, which holds 1,048,576 rows "
                        "and 32,767 characters a cell. Write .csv or .parquet instead."
                    )
            self._row += 1

    def _write_cell(self, column: int, value: object) -> object:
        """Return xlsxwriter's status, which is not zero if the value was cut or dropped."""
        sheet, place = self._sheet, (self._row, column)
        if isinstance(value, bool):
            return sheet.write_boolean(*place, value)
        if isinstance(value, int | Decimal) and -_EXACT_INTEGERS < value < _EXACT_INTEGERS:
            return sheet.write_number(*place, value)
        if isinstance(value, float) and math.isfinite(value):
            return sheet.write_number(*place, value)
        if isinstance(value, date) and getattr(value, "tzinfo", None) is None:
            style = self._moment if isinstance(value, datetime) else self._day
            return sheet.write_datetime(*place, value, style)
        text = str(value)
        if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it as XML
            return sheet.write_rich_string(*place, text[0], text[1], text[2:])
        return sheet.write_string(*place, text)


_TextFormat = Callable[[Emit], AbstractContextManager[Write]]
_TEXT_FORMATS: dict[str, _TextFormat] = {
    ".csv": delimited,
    ".tsv": partial(delimited, separator="\t"),
    ".json": json_list,
    ".jsonl": json_lines,
    ".ndjson": json_lines,
}


@dataclass(frozen=True)
class Writer:
    """An open output."""

    _write: Write

    def write(self, frame: pl.DataFrame) -> None:
        """Add rows. Every frame must have the same columns."""
        self._write(frame)


def with_columns(table: pl.DataFrame, columns: Mapping[str, Any]) -> pl.DataFrame:
    """Add our columns; one whose name the table has, in any case, takes the prefix `afield_`."""
    taken = {name_key(name) for name in table.columns}
    added = []
    for name, values in columns.items():
        while name_key(name) in taken:
            name = f"afield_{name}"
        added.append(pl.Series(name, values))
    return table.with_columns(added)


def check_output(
    path: str | os.PathLike[str],
    inputs: Iterable[str | os.PathLike[str]] = (),
    *,
    option: str = "-o",
) -> None:
    """Refuse a name that says no format, and what `check_writable` refuses."""
    check_writable(path, inputs, option=option)
    _format_of(Path(path), option)


@contextmanager
def open_output(path: str | os.PathLike[str] | None, *, option: str = "-o") -> Iterator[Writer]:
    """Open a table; None is CSV on standard output. Remedies name the path's `option`."""
    if path is None:
        with delimited(_to_standard_output) as write:
            yield Writer(write)
        return
    open_format = _format_of(Path(path), option)
    check_writable(path, option=option)
    try:
        with replacing(path) as temporary, open_format(temporary) as write:
            yield Writer(write)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier version is untouched. Check the free "
            f"space, or give another place with {option}."
        ) from error


def csv_text(frame: pl.DataFrame) -> str:
    """A small table as CSV."""
    parts: list[str] = []
    with delimited(parts.append) as write:
        write(frame)
    return "".join(parts)


def _format_of(path: Path, option: str) -> Callable[[Path], AbstractContextManager[Write]]:
    name = path.name.lower()
    if text_format := _TEXT_FORMATS.get(Path(name.removesuffix(".gz")).suffix):
        return partial(_text_file, text_format=text_format, packed=name.endswith(".gz"))
    if name.endswith(".parquet"):
        return _parquet
    if name.endswith(".xlsx"):
        return workbook
    raise AfieldError(
        f"The name {path} does not say its format. End {option} in .csv, .tsv, .json or .jsonl "
        "(each with .gz if you like), .parquet or .xlsx."
    )


def _to_standard_output(text: str) -> None:
    if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


@contextmanager
def _text_file(path: Path, text_format: _TextFormat, packed: bool) -> Iterator[Write]:
    with (
        gzip.open(path, "wb", compresslevel=6) if packed else path.open("wb") as file,
        text_format(lambda text: file.write(text.encode())) as write,
    ):
        yield write


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    """Polars cannot append to a file, so the chunks wait beside it and stream in at the end."""
    pieces: list[Path] = []

    def write(frame: pl.DataFrame) -> None:
        pieces.append(path.with_name(f"{len(pieces)}.piece"))
        with pieces[-1].open("wb") as file:
            frame.write_parquet(file, compression="lz4", statistics=False)

    try:
        yield write
        scans = [pl.scan_parquet(piece, glob=False) for piece in pieces] or [pl.LazyFrame()]
        pl.concat(scans, how="vertical_relaxed").sink_parquet(path, row_group_size=8192)
    except pl.exceptions.ComputeError as error:  # which is how Polars reports a full disk
        raise OSError(str(error)) from error
