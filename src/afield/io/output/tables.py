"""Write a table chunk by chunk, in the format that its name says."""

import gzip
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from afield.errors import AfieldError
from afield.io.names import name_key
from afield.io.output.atomic import check_writable, replacing
from afield.io.output.text import Emit, Write, delimited, json_lines, json_list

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
        from afield.io.output.workbook import workbook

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
