"""The passes of `predict` and `embed` over a source, as Ray tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from afield.deploy.batch.job import Job, PartFolder, Result, Rows, Transform
from afield.deploy.batch.sampling import inputs_of
from afield.deploy.cluster.encoding import image_paths, on_workers, rows_per_task
from afield.deploy.cluster.shard_source import ShardSource
from afield.deploy.cluster.tasks import RemoteFunction, capacity_for
from afield.encoders.encoder import Encoder, RunOptions, current_delegate
from afield.io.output.tables import Writer
from afield.io.reading import Chunk
from afield.progress import progress_bar


class RayJob(Job):
    """The workers read a `ShardSource` themselves. Any other is read here, and sent in chunks."""

    def run_options(self) -> RunOptions:
        """What is encoded from this process goes to the workers too."""
        return {"delegate": current_delegate.get()}

    def scan(self, work: Callable[[Iterable[Chunk]], Result]) -> Iterator[Result]:
        """Where the rows are read: sending them would cost more than the work."""
        if not isinstance(source := self.source, ShardSource):
            return super().scan(work)
        scan = RemoteFunction(lambda _, spans: work(source.chunks_of(spans)), paths=source.paths)
        return scan.map(source.scan_groups())

    def each(
        self,
        description: str,
        work: Callable[[RunOptions, Rows], Result],
        samples: Sequence[Rows],
        encoder: Encoder,
    ) -> list[Result]:
        """A task for each sample. If that would leave slots idle, only their encoding is spread."""
        if len(samples) < capacity_for(encoder.device).slots:
            return super().each(description, work, samples, encoder)
        results = []
        with progress_bar(description, len(samples), "domain") as bar:
            for result in on_workers(work, encoder, *self._image_paths()).map(samples):
                results.append(result)
                bar.update()
        return results

    def _written(self, work: Transform, encoder: Encoder, options: RunOptions) -> Iterator[Any]:
        source, output, paths = self.source, self.output, self._image_paths()
        size = rows_per_task(source.rows, encoder)
        read: Callable[[Any], Iterable[Chunk]] = iter
        groups: Iterable[Any] = ([chunk] for chunk in source.chunks(size))
        if isinstance(source, ShardSource):
            read, groups, paths = source.chunks_of, source.groups(size), paths + source.paths
        folder = output if isinstance(output, PartFolder) else None
        paths += [folder.path] if folder else []
        remote = on_workers(partial(_transform, work, read, folder), encoder, *paths)
        for rows, frames, counts in remote.map(enumerate(groups), options.get("problems")):
            if isinstance(output, Writer):
                for frame in frames:
                    output.write(frame)
            if progress := options.get("progress"):
                progress(rows)
            yield from counts

    def _image_paths(self) -> list[Path]:
        chunks = islice(self.source.chunks(), 1) if self.source.kind == "image" else ()
        return [path for chunk in chunks for path in image_paths(inputs_of(chunk.dataset, "image"))]


def _transform(
    work: Transform,
    read: Callable[[Any], Iterable[Chunk]],
    folder: PartFolder | None,
    options: RunOptions,
    item: tuple[int, Any],
) -> tuple[int, list[pl.DataFrame], list[Any]]:
    """A task's number of rows, its tables unless they went into the folder, and its counts."""
    number, group = item
    # With the cache, all the workers of a node would queue for its one file.
    done = [work(options | {"cache": False}, chunk) for chunk in read(group)]
    frames, counts = [frame for frame, _ in done], [count for _, count in done]
    if folder and frames:
        folder.write_part(number, pl.concat(frames, how="vertical_relaxed"))
    return sum(map(len, frames)), [] if folder else frames, counts
