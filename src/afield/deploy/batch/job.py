"""The passes of `predict` and `embed` over a source, in one process, and where its rows go."""

import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from afield.encoders.encoder import Encoder, RunOptions
from afield.encoders.problems import Problems
from afield.errors import AfieldError
from afield.io.atomic import check_writable, replacing
from afield.io.output.tables import Writer, check_output, open_output
from afield.io.reading import Chunk, Source
from afield.progress import progress_bar

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Rows = TypeVar("Rows", bound=Sized)
Transform = Callable[[RunOptions, Chunk], tuple[pl.DataFrame, Any]]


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


def check_destination(
    output: str | None, inputs: Iterable[str | os.PathLike[str]], *, force: bool
) -> None:
    """Refuse a place that cannot be written, or whose file is to be spared."""
    if output is None:
        return
    if not _is_folder(output):
        check_output(output, inputs, force=force)
    elif os.path.lexists(Path(output)):
        raise AfieldError(f"{output} exists already. Remove it, or give another name.")
    else:
        check_writable(output)


def _is_folder(output: str) -> bool:
    return output.endswith(("/", os.sep))


@contextmanager
def open_destination(
    output: str | None, source: Source, *, force: bool
) -> Iterator[Writer | PartFolder]:
    """A name that ends in a slash is a folder. None is CSV on standard output."""
    if output is None or not _is_folder(output):
        with open_output(output, force=force, style=source.style) as writer:
            yield writer
        return
    try:
        with replacing(output) as folder:
            folder.mkdir()
            yield PartFolder(folder)
    except OSError as error:
        raise _not_written(output, error) from error


def _not_written(name: str, error: Exception) -> AfieldError:
    return AfieldError(
        f"{name} was not written ({error}). Check the free space, or give another place."
    )


@dataclass(frozen=True)
class Job:
    """A source and where its rows go. `RayJob` runs the same functions on a cluster."""

    source: Source
    output: Writer | PartFolder

    def scan(self, work: Callable[[Iterable[Chunk]], Result]) -> Iterator[Result]:
        """Light work on runs of chunks, which together are the source, in order."""
        yield work(self.source.chunks())

    def each(
        self,
        description: str,
        work: Callable[[RunOptions, Rows], Result],
        samples: Sequence[Rows],
        encoder: Encoder,
    ) -> list[Result]:
        """Work on each sample. It is given the options to run this encoder with."""
        with progress_bar(description, sum(map(len, samples))) as bar:
            return [work(self.run_options() | {"progress": bar.update}, each) for each in samples]

    def run_options(self) -> RunOptions:
        """How encoders run in this process."""
        return {}

    def write(self, description: str, work: Transform, total: Result, encoder: Encoder) -> Result:
        """Write the table that `work` makes of each chunk, and add up what else it returns."""
        problems = Problems()
        with progress_bar(description, self.source.rows) as bar:
            options = RunOptions(progress=bar.update, problems=problems)
            for count in self._written(work, encoder, options):
                total += count
        problems.report()
        return total

    def check_usable(self, empty: int, output: str) -> None:
        """Note the rows that had no input. If none had, no earlier output is replaced by blanks."""
        if empty == self.source.rows:
            raise AfieldError(
                "No row has a readable input. Check the column, and the paths of any images."
            )
        if empty:
            log.warning(
                "%d of %d rows have no input, and so no %s.", empty, self.source.rows, output
            )

    def _written(self, work: Transform, encoder: Encoder, options: RunOptions) -> Iterator[Any]:
        for number, chunk in enumerate(self.source.chunks()):
            frame, count = work(options, chunk)
            if isinstance(self.output, PartFolder):
                self.output.write_part(number, frame)
            else:
                self.output.write(frame)
            yield count
