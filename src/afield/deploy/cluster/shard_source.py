"""A source of Parquet files that the workers check and read, each its own spans."""

from collections.abc import Iterator, Sequence

from afield.deploy.cluster.tasks import RemoteFunction, capacity_for
from afield.io.formats.parquet import Shards, Span
from afield.io.options import ReadOptions
from afield.io.reading import Chunk, Source, domain_names
from afield.io.reading.parts import Counts, Part
from afield.progress import progress_bar

Spans = list[tuple[int, Span]]
"""Consecutive spans, each with the number of its table."""

_MAX_SCAN_ROWS = 2**20
_CHUNK_ROWS = 4096


class ShardSource(Source):
    """Of the rows themselves, the driver reads only the first few of each table."""

    def __init__(self, tables: Sequence[Shards], options: ReadOptions) -> None:
        self.paths = [table.files[0] for table in tables]
        self._spans = [(number, span) for number, t in enumerate(tables) for span in t.spans]
        self.rows = sum(span.rows for _, span in self._spans)
        parts = [Part(table, options) for table in tables]

        def survey(_: object, spans: Spans) -> list[tuple[int, Counts]]:
            return [(number, parts[number].over(span.table()).survey()) for number, span in spans]

        with progress_bar("Checking", self.rows) as bar:
            for surveys in RemoteFunction(survey, paths=self.paths).map(self.scan_groups()):
                for number, counts in surveys:
                    parts[number].counts.add(counts)
                    bar.update(counts.rows)
        super().__init__(parts, domain_names(tables), options)

    def groups(self, size: int) -> Iterator[Spans]:
        """All the rows in order, about `size` at a time."""
        return _grouped([(n, part) for n, span in self._spans for part in span.split(size)], size)

    def scan_groups(self) -> Iterator[Spans]:
        """Large groups of whole spans, so that chunks end where they do in one process."""
        return _grouped(self._spans, capacity_for("cpu").rows_per_task(self.rows, _MAX_SCAN_ROWS))

    def chunks_of(self, spans: Spans) -> Iterator[Chunk]:
        """The rows of one group."""
        for number, span in spans:
            frames = self.parts[number].over(span.table()).frames(_CHUNK_ROWS)
            yield from self.part_chunks(number, frames)


def _grouped(spans: Spans, size: int) -> Iterator[Spans]:
    group: Spans = []
    rows = 0
    for number, span in spans:
        if group and rows + span.rows > size:
            yield group
            group, rows = [], 0
        group.append((number, span))
        rows += span.rows
    yield group
