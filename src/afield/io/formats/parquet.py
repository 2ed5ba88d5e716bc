"""Parquet files, read a span at a time. A folder or a quoted pattern of them is one table."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl

from afield.errors import AfieldError
from afield.io.formats.folders import suffix_of, walk
from afield.io.formats.table import Table
from afield.io.images import IMAGE_SUFFIXES

_CHUNK_ROWS = 4096
_SPAN_BYTES = 2**25
_SPAN_ROWS = 2**15
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Partition = dict[str, str | None]  # columns that the folders above a file stand for


class Span(NamedTuple):
    """Some rows of one file, few enough to hold in memory."""

    path: Path
    name: str  # as messages call the file
    start: int
    rows: int
    partition: Partition

    def table(self) -> Table:
        """Its rows, as a slice of their file."""
        return Table(self.name, self.frames, rows_before=self.start)

    def frames(self, size: int) -> Iterator[pl.DataFrame]:
        """Its rows, at most `size` at a time."""
        with _scanning(self.path, self.name, self.partition) as scan:
            return scan.slice(self.start, self.rows).collect().iter_slices(size)

    def split(self, size: int) -> Iterator["Span"]:
        """Spans of at most `size` rows that cover it."""
        for skipped in range(0, self.rows, size):
            yield self._replace(start=self.start + skipped, rows=min(size, self.rows - skipped))


@dataclass(frozen=True)
class Shards(Table):
    """A table in Parquet files. As a path, it names its domain as any other argument does."""

    files: Sequence[Path] = ()
    spans: Sequence[Span] = ()

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name


def with_shards(data: Sequence[Any]) -> list[Any]:
    """The arguments, with a table in place of each folder or pattern of Parquet files."""
    return [open_shards(str(item), files) if (files := _files_of(item)) else item for item in data]


def open_shards(name: str, files: Sequence[Path]) -> Shards:
    """Read the files' footers, and check that they have the same columns."""
    named = Path(name).expanduser()
    folder = named if named.is_dir() else Path(os.path.commonpath([f.parent for f in files]))
    spans: list[Span] = []
    first = None
    partitions = [_partition(path.parent.relative_to(folder)) for path in files]
    shared = [column for column in partitions[0] if all(column in each for each in partitions)]
    for path, partition in zip(files, partitions, strict=True):
        schema, own = _schema_and_spans(
            path, str(path), {column: partition[column] for column in shared}
        )
        if (first := first or schema) != schema:
            raise AfieldError(
                f"{path} has other columns or types than {files[0]}, so they are not one table. "
                "Write them alike, or give them one by one, each as a domain."
            )
        spans += own
    return Shards(name, partial(frames_of, spans), folder, files=files, spans=spans)


def parquet_table(path: Path, name: str) -> Table:
    """Open one file."""
    return Table(name, partial(frames_of, _schema_and_spans(path, name, {})[1]))


def frames_of(spans: Sequence[Span], size: int) -> Iterator[pl.DataFrame]:
    """The spans' rows in order, at most `size` at a time."""
    return (frame for span in spans for frame in span.frames(size))


def is_parquet(path: Path) -> bool:
    """By its name."""
    return path.suffix.lower() == ".parquet"


def _partition(folders: Path) -> Partition:
    """Spark and others move a column into folder names, such as `domain=north`."""
    pairs = (map(unquote, part.split("=", 1)) for part in folders.parts if "=" in part)
    return {column: None if value == _NO_VALUE else value for column, value in pairs}


def _schema_and_spans(path: Path, name: str, partition: Partition) -> tuple[pl.Schema, list[Span]]:
    """Each read has a fixed cost, so a span holds many chunks' worth of narrow rows."""
    with _scanning(path, name, partition) as scan:
        schema, rows = scan.collect_schema(), scan.select(pl.len()).collect().item()
        fitting = min(rows * _SPAN_BYTES // path.stat().st_size, _SPAN_ROWS)
    size = _CHUNK_ROWS * max(1, fitting // _CHUNK_ROWS)
    return schema, list(Span(path, name, 0, rows, partition).split(size))


def _files_of(item: Any) -> list[Path]:
    if isinstance(item, Table) or not isinstance(item, str | os.PathLike):
        return []
    path = os.path.expanduser(item)  # noqa: PTH111 (leaves an unknown ~name alone)
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return _files_under(Path(path))
    if os.path.lexists(path) or not is_parquet(Path(path)):
        return []
    return sorted(map(Path, glob.glob(path, recursive=True)))  # noqa: PTH207 (may be absolute)


def _files_under(folder: Path) -> list[Path]:
    """None in a folder of images, where a Parquet file is only their metadata."""
    files = []
    with suppress(OSError):  # It is reported when the folder is listed.
        for parts in walk(folder):
            if suffix_of(parts) in IMAGE_SUFFIXES:
                return []
            # Spark and others keep their unfinished work under such names.
            if is_parquet(Path(parts[-1])) and not any(part.startswith("_") for part in parts):
                files.append(folder.joinpath(*parts))
        return sorted(files)
    return []


@contextmanager
def _scanning(path: Path, name: str, partition: Partition) -> Iterator[pl.LazyFrame]:
    try:
        # Polars would also take the folders above the table, and guess each file's types anew.
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        own = scan.collect_schema() if partition else {}
        yield scan.with_columns(
            pl.lit(value, pl.String).alias(c) for c, value in partition.items() if c not in own
        )
    except (pl.exceptions.PolarsError, OSError) as error:
        raise AfieldError(
            f"{name} cannot be read as Parquet ({str(error).splitlines()[0]}). Copy or export it "
            "again."
        ) from None
