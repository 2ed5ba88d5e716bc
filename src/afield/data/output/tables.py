"""Write a table chunk by chunk, whole or not at all."""

import gzip
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from afield.data.names import name_key
from afield.data.output.atomic import check_writable, replacing
from afield.data.reading.cells import flat
from afield.errors import AfieldError

logger = logging.getLogger(__name__)

Write = Callable[[pl.DataFrame], object]
Emit = Callable[[str], object]

_CALL = r"(?:\w\(|\w\|.*!)"  # a function, or a program as in cmd|'/c calc'!A0
# After @, a space ends the formula unless an operator joins it: that is a mention and a message.
_FORMULA = rf"""(?s)^\s*(?:=|[-+].*{_CALL}|@\s*(?:\S|"[^"]*"|\s*[-+*/&^=<>]\s*)*{_CALL})"""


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


@contextmanager
def open_output(path: str | os.PathLike[str] | None) -> Iterator[Writer]:
    """Open a table in the format of its extension; None is CSV on standard output."""
    if path is None:
        with _delimited(_to_standard_output, ",") as write:
            yield Writer(write)
        return
    open_format = _format_of(Path(path))
    check_writable(path)
    try:
        with replacing(path) as temporary, open_format(temporary) as write:
            yield Writer(write)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier version is untouched. Check the free "
            "space, or give another place with -o."
        ) from error


def csv_text(frame: pl.DataFrame) -> str:
    """A small table as CSV."""
    parts: list[str] = []
    with _delimited(parts.append, ",") as write:
        write(frame)
    return "".join(parts)


def _format_of(path: Path) -> Callable[[Path], AbstractContextManager[Write]]:
    name = path.name.lower()
    text_formats: dict[str, Callable[[Emit], AbstractContextManager[Write]]] = {
        ".csv": partial(_delimited, separator=","),
        ".tsv": partial(_delimited, separator="\t"),
        ".json": _json,
        ".jsonl": _json_lines,
        ".ndjson": _json_lines,
    }
    if text_format := text_formats.get(Path(name.removesuffix(".gz")).suffix):
        return partial(_text_file, text_format=text_format, packed=name.endswith(".gz"))
    if name.endswith(".parquet"):
        return _parquet
    if name.endswith(".xlsx"):
        return _workbook
    raise AfieldError(
        f"The name {path} does not say its format. End -o in .csv, .tsv, .json or .jsonl (each "
        "with .gz if you like), .parquet or .xlsx."
    )


def _to_standard_output(text: str) -> None:
    if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


@contextmanager
def _text_file(
    path: Path, text_format: Callable[[Emit], AbstractContextManager[Write]], packed: bool
) -> Iterator[Write]:
    with (
        gzip.open(path, "wb", compresslevel=6) if packed else path.open("wb") as file,
        text_format(lambda text: file.write(text.encode())) as write,
    ):
        yield write


@contextmanager
def _delimited(emit: Emit, separator: str) -> Iterator[Write]:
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
def _json_lines(emit: Emit) -> Iterator[Write]:
    yield lambda frame: emit(_records(frame))


@contextmanager
def _json(emit: Emit) -> Iterator[Write]:
    before = "\n"

    def write(frame: pl.DataFrame) -> None:
        nonlocal before
        if frame.height:
            emit(before + _records(frame).rstrip("\n").replace("\n", ",\n"))
            before = ",\n"

    emit("[")
    yield write
    emit("\n]\n")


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


@contextmanager
def _workbook(path: Path) -> Iterator[Write]:
    from afield.data.output.workbook import SheetWriter

    with SheetWriter(path) as sheet:
        yield lambda frame: sheet.write(pl.DataFrame([flat(column) for column in frame]))


def _records(frame: pl.DataFrame) -> str:
    plain = [flat(column) if "Binary" in str(column.dtype) else column for column in frame]
    return pl.DataFrame(plain).write_ndjson()
