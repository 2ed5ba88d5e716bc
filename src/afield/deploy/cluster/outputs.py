"""Where a job's rows go: one table, or a folder of Parquet parts, whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from afield.data.output.atomic import check_writable, replacing
from afield.data.output.tables import Writer, open_output
from afield.errors import AfieldError


@dataclass(frozen=True)
class PartFolder:
    """A folder in the making, which any number of processes may write to."""

    path: Path

    def write_part(self, number: int, frame: pl.DataFrame) -> None:
        """A part appears whole, under its number. So writing it again repeats no row."""
        unfinished = self.path.with_name(uuid.uuid4().hex)  # outside, in case we are killed
        try:
            frame.write_parquet(unfinished, row_group_size=8192)
            unfinished.replace(self.path / f"part-{number:08}.parquet")
        except (OSError, pl.exceptions.ComputeError) as error:
            raise _not_written(self.path.name, error) from error


@contextmanager
def open_destination(
    output: str | None, inputs: Iterable[str | os.PathLike[str]]
) -> Iterator[Writer | PartFolder]:
    """A name that ends in a slash is a folder. None is CSV on standard output."""
    if output is None or not output.endswith(("/", os.sep)):
        if output is not None:
            check_writable(output, inputs)
        with open_output(output) as writer:
            yield writer
        return
    if os.path.lexists(Path(output)):
        raise AfieldError(f"{output} exists already. Remove it, or give another name with -o.")
    check_writable(output)
    try:
        with replacing(output) as folder:
            folder.mkdir()
            yield PartFolder(folder)
    except OSError as error:
        raise _not_written(output, error) from error


def _not_written(name: str, error: Exception) -> AfieldError:
    return AfieldError(
        f"{name} was not written ({error}). Check the free space, or give another place with -o."
    )
