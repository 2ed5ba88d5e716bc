"""The passes of `predict` and `embed` over a source, in one process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from afield.data.inputs import Inputs
from afield.data.output.tables import Writer
from afield.data.reading import Chunk, Source
from afield.deploy.cluster.outputs import PartFolder
from afield.encoders.encoder import Encoder
from afield.encoders.problems import gathered_problems
from afield.progress import one_bar

Result = TypeVar("Result")
Transform = Callable[[Chunk], tuple[pl.DataFrame, Any]]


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
        work: Callable[[Inputs], Result],
        samples: Sequence[Inputs],
        encoder: Encoder,
    ) -> list[Result]:
        """Work on each sample, with this encoder."""
        with one_bar(description, sum(map(len, samples))):
            return [work(sample) for sample in samples]

    def write(self, description: str, work: Transform, total: Result, encoder: Encoder) -> Result:
        """Write the table that `work` makes of each chunk, and add up what else it returns."""
        with gathered_problems() as problems, one_bar(description, self.source.rows):
            for count in self._written(work, encoder):
                total += count
        problems.report()
        return total

    def _written(self, work: Transform, encoder: Encoder) -> Iterator[Any]:
        for number, (frame, count) in enumerate(map(work, self.source.chunks())):
            if isinstance(self.output, PartFolder):
                self.output.write_part(number, frame)
            else:
                self.output.write(frame)
            yield count
