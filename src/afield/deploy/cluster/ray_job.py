"""The passes of `predict` and `embed` over a source, on Ray Data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from afield.deploy.batch.job import Job, PartFolder, Result, Transform
from afield.deploy.batch.sampling import inputs_of
from afield.deploy.cluster.capacity import capacity_for
from afield.deploy.cluster.encoding import encoder_paths, image_paths
from afield.deploy.cluster.pipeline import in_order
from afield.deploy.cluster.shard_source import Piece, ShardSource
from afield.deploy.cluster.worker import Assignment
from afield.encoders.encoder import Encoder
from afield.encoders.runtime import features_uncached
from afield.io.inputs import Inputs
from afield.io.output.tables import Writer
from afield.io.reading import Chunk
from afield.progress import progress_bar


class RayJob(Job):
    """The workers read a `ShardSource` themselves. Any other is read here, and sent in chunks."""

    def scan(self, work: Callable[[Iterable[Chunk]], Result]) -> Iterator[Result]:
        """Where the rows are read: sending them would cost more than the work."""
        if not isinstance(source := self.source, ShardSource):
            return super().scan(work)
        assignment = Assignment(partial(_scan, work, source), source.paths)
        return in_order(assignment, source.pieces_to_scan(), capacity_for("cpu"))

    def each(
        self,
        description: str,
        work: Callable[[Inputs], Result],
        samples: Sequence[Inputs],
        encoder: Encoder,
    ) -> list[Result]:
        """A task for each sample. If that would leave slots idle, only their encoding is spread."""
        capacity = capacity_for(encoder.device)
        if len(samples) < capacity.slots:
            return super().each(description, work, samples, encoder)
        assignment, results = Assignment(work, self._paths(encoder)), []
        with progress_bar(description, sum(map(len, samples))) as bar:
            for result, sample in zip(
                in_order(assignment, samples, capacity), samples, strict=True
            ):
                results.append(result)
                bar.update(len(sample))
        return results

    def _written(self, work: Transform, encoder: Encoder) -> Iterator[Any]:
        source, output, paths = self.source, self.output, self._paths(encoder)
        capacity = capacity_for(encoder.device)
        size = capacity.rows_to_encode(source.rows, source.kind)
        read: Callable[[Any], Iterable[Chunk]] = iter
        pieces: Iterable[Any] = ([chunk] for chunk in source.chunks(size))
        if isinstance(source, ShardSource):
            read, pieces, paths = source.chunks_of, source.pieces(size), paths + source.paths
        folder = output if isinstance(output, PartFolder) else None
        paths += [folder.path] if folder else []
        assignment = Assignment(partial(_transform, work, read, folder), paths)
        with progress_bar("Writing", source.rows) as bar:  # which is the one that `write` shows
            for rows, frames, counts in in_order(assignment, enumerate(pieces), capacity):
                if isinstance(output, Writer):
                    for frame in frames:
                        output.write(frame)
                bar.update(rows)
                yield from counts

    def _paths(self, encoder: Encoder) -> list[Path]:
        chunks = islice(self.source.chunks(), 1) if self.source.kind == "image" else ()
        first = (inputs_of(chunk.dataset, "image") for chunk in chunks)
        return encoder_paths(encoder) + [path for inputs in first for path in image_paths(inputs)]


def _scan(work: Callable[[Iterable[Chunk]], Result], source: ShardSource, piece: Piece) -> Result:
    return work(source.chunks_of(piece))


def _transform(
    work: Transform,
    read: Callable[[Any], Iterable[Chunk]],
    folder: PartFolder | None,
    item: tuple[int, Any],
) -> tuple[int, list[pl.DataFrame], list[Any]]:
    """A piece's number of rows, its tables unless they went into the folder, and its counts."""
    number, piece = item
    with features_uncached():  # or all the workers of a node would queue for its one cache file
        done = [work(chunk) for chunk in read(piece)]
    frames, counts = [frame for frame, _ in done], [count for _, count in done]
    if folder and frames:
        folder.write_part(number, pl.concat(frames, how="vertical_relaxed"))
    return sum(map(len, frames)), [] if folder else frames, counts
