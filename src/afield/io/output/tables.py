"""Write a table chunk by chunk, in the format that its name says."""

import gzip
import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from afield.errors import AfieldError
from afield.io.atomic import AnyPath
from afield.io.formats.table import TEMPORAL, Style, is_formula, nested_as_text
from afield.io.names import unused_name
from afield.io.output.overwrite import check_replaceable, replacing_output

logger = logging.getLogger(__name__)

Write = Callable[[pl.DataFrame], object]
Emit = Callable[[str], object]

_EXACT_INTEGERS = 10**15  # Excel rounds longer numbers, such as ids.
_DATE_FORMATS: dict[type, str] = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}


@dataclass(frozen=True)
class Writer:
    """An open output. Every frame that it is given must have the same columns."""

    write: Write


def with_columns(table: pl.DataFrame, columns: Mapping[str, Any]) -> pl.DataFrame:
    """Add our columns; one whose name the table has, in any case, takes the prefix `afield_`."""
    return table.with_columns(
        pl.Series(unused_name(name, table.columns), values) for name, values in columns.items()
    )


def check_output(path: AnyPath, inputs: Iterable[AnyPath] = (), *, force: bool = False) -> None:
    """Refuse a name that says no format, an input, and a file that may not be replaced."""
    check_replaceable(path, inputs, force=force)
    _format_of(path)


@contextmanager
def open_output(
    path: AnyPath | None, *, force: bool = False, style: Style | None = None, record: bool = True
) -> Iterator[Writer]:
    """Open a table; None is CSV on standard output.

    `style` is that of the source whose rows are written. For the rest, see `replacing_output`.
    """
    style = style or Style()
    if path is None:
        with _delimited(partial(write_stdout, stream=sys.stdout), style) as write:
            yield Writer(write)
        return
    open_format = _format_of(path)
    try:
        with (
            replacing_output(path, force=force, record=record) as new,
            open_format(new, style) as write,
        ):
            yield Writer(write)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier version is untouched. Check the free "
            "space, or give another name."
        ) from error


def csv_text(frame: pl.DataFrame) -> str:
    """A small table as CSV."""
    parts: list[str] = []
    with _delimited(parts.append, Style()) as write:
        write(frame)
    return "".join(parts)


def write_stdout(text: str, stream: TextIO | None = None) -> None:
    """Write all of a text to standard output, as UTF-8 whatever the locale, or fail.

    `stream` is an earlier `sys.stdout`, for a caller that has redirected it since.
    """
    stream = stream or sys.stdout
    if not hasattr(stream, "buffer"):  # as in a notebook
        stream.write(text)
        return
    remaining = memoryview(text.encode())
    stream.flush()
    while remaining:  # An unbuffered stream may take only a part.
        remaining = remaining[stream.buffer.write(remaining) or 0 :]
    stream.flush()


def _format_of(path: AnyPath) -> Callable[[Path, Style], AbstractContextManager[Write]]:
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv", ".json", ".jsonl", ".ndjson"):
        return partial(_text_file, suffix=suffix, gzipped=name.endswith(".gz"))
    if name.endswith((".parquet", ".xlsx")):
        return _parquet if suffix == ".parquet" else _workbook
    raise AfieldError(
        f"The name {path} does not say its format. End it in .csv, .tsv, .json or .jsonl (each "
        "with .gz if you like), .parquet or .xlsx."
    )


@contextmanager
def _text_file(path: Path, style: Style, suffix: str, gzipped: bool) -> Iterator[Write]:
    with gzip.open(path, "wb", compresslevel=6) if gzipped else path.open("wb") as file:

        def emit(text: str) -> None:
            file.write(text.encode())

        if suffix in (".jsonl", ".ndjson"):
            yield lambda frame: emit(_records(frame))
        elif suffix == ".json":
            yield from _json_list(emit)
        else:
            with _delimited(emit, style, "\t" if suffix == ".tsv" else ",") as write:
                yield write


@contextmanager
def _delimited(emit: Emit, style: Style, separator: str = ",") -> Iterator[Write]:
    """One header, and an apostrophe before each cell that a spreadsheet would run."""
    formulas, started = 0, False

    def escaped(column: pl.Series) -> pl.Series:
        nonlocal formulas
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return column
        text = column.cast(pl.String)
        runs = is_formula(text)
        formulas += int(runs.sum())
        return ("'" + text).zip_with(runs, text).alias(column.name)

    def write(frame: pl.DataFrame) -> None:
        nonlocal started
        if not started:
            header = escaped(pl.Series(style.header(frame.columns))).to_frame().transpose()
            emit(header.write_csv(separator=separator, include_header=False, include_bom=style.bom))
            started = True
        # Numbered, because Polars takes a name such as ^a$ for a pattern.
        cells = [escaped(nested_as_text(c.alias(str(i)))) for i, c in enumerate(frame)]
        emit(pl.DataFrame(cells).write_csv(separator=separator, include_header=False))

    yield write
    if formulas:
        logger.warning(
            "Put an apostrophe before %s that a spreadsheet would run as a formula.",
            "1 cell" if formulas == 1 else f"{formulas:,} cells",
        )


def _json_list(emit: Emit) -> Iterator[Write]:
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
    plain = [
        nested_as_text(column) if "Binary" in str(column.dtype) else column for column in frame
    ]
    return pl.DataFrame(plain).write_ndjson()


@contextmanager
def _parquet(path: Path, _: Style) -> Iterator[Write]:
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


@contextmanager
def _workbook(path: Path, style: Style) -> Iterator[Write]:
    """One sheet, written row by row in flat memory."""
    import xlsxwriter

    settings = {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}
    try:
        with xlsxwriter.Workbook(str(path), settings) as book:
            yield _Sheet(book, style).write
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(str(error)) from error


class _Sheet:
    def __init__(self, book: Any, style: Style) -> None:
        self._sheet, self._style, self._row = book.add_worksheet(), style, 0
        self._format = cache(lambda code: book.add_format({"num_format": code}) if code else None)

    def write(self, frame: pl.DataFrame) -> None:
        frame = pl.DataFrame([nested_as_text(column) for column in frame])
        # Through text, so that 0.9 is not widened to 0.899999976.
        frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
        originals = [self._style.sheet_cells.get(name, {}) for name in frame.columns]
        header = [] if self._row else [tuple(self._style.header(frame.columns))]
        for row in header + frame.rows():
            for column, value in enumerate(row):
                cell = originals[column].get(value) or (value, _DATE_FORMATS.get(type(value)))
                if value is not None and self._write_cell(column, *cell):
                    raise AfieldError(
                        f"Row {self._row:,} does not fit a workbook, which holds 1,048,576 rows "
                        "and 32,767 characters a cell. Write .csv or .parquet instead."
                    )
            self._row += 1

    def _write_cell(self, column: int, value: object, number_format: str | None) -> object:
        """Return xlsxwriter's status, which is not zero if the value was cut or dropped."""
        sheet, place, cell_format = self._sheet, (self._row, column), self._format(number_format)
        if isinstance(value, bool):
            return sheet.write_boolean(*place, value)
        if isinstance(value, int | Decimal) and -_EXACT_INTEGERS < value < _EXACT_INTEGERS:
            return sheet.write_number(*place, value, cell_format)
        if isinstance(value, float) and math.isfinite(value):
            return sheet.write_number(*place, value, cell_format)
        if number_format and isinstance(value, TEMPORAL) and not getattr(value, "tzinfo", None):
            return sheet.write_datetime(*place, value, cell_format)
        text = str(value)
        if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it as XML
            return sheet.write_rich_string(*place, text[0], text[1], text[2:])
        return sheet.write_string(*place, text)
