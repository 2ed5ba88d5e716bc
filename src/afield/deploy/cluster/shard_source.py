"""A source of Parquet files that the workers check and read, each its own spans."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from afield.deploy.cluster.capacity import capacity_for
from afield.deploy.cluster.pipeline import in_order
from afield.deploy.cluster.worker import Assignment
from afield.io.formats.parquet import Shards, Span, frames_of
from afield.io.options import ReadOptions
from afield.io.reading import Chunk, Source, domain_names
from afield.io.reading.parts import MAX_SPELLINGS, Part
from afield.progress import progress_bar

Piece = list[tuple[int, Span]]
"""Consecutive spans, each with the number of its table."""
_Survey = tuple[int, set[int], Counter[str], Counter[str]]

_MOST_ROWS_TO_SCAN = 2**20


class _SpanPart(Part):
    """A part that holds only the rows of its `spans`: at first none, so nothing is checked."""

    def __init__(self, table: Shards, options: ReadOptions) -> None:
        self.spans: Sequence[Span] = ()
        super().__init__(table, options, hold=False)

    def parse(self, size: int) -> Iterator[pl.DataFrame]:
        return filter(len, map(self.drop_blank_rows, frames_of(self.spans, size)))

    def survey(self, span: Span) -> _Survey:
        """Check a span's rows and count them. A mistake is named by its file and its row there."""
        part = copy.copy(self)
        part.table, part.spans = replace(self.table, name=span.name), [span]
        part.rows, part.widths, part.labels, part.domains = span.start, set(), Counter(), Counter()
        for frame in part.frames(span.rows):
            part.count_in(frame)
        return part.rows - span.start, part.widths, part.labels, part.domains

    def add(self, survey: _Survey) -> None:
        """Take in what a worker found."""
        rows, widths, labels, domains = survey
        self.rows += rows
        for counts, more in ((self.labels, labels), (self.domains, domains)):
            if len(counts) < MAX_SPELLINGS:
                counts.update(more)
        self.widths |= widths
        if len(self.widths) > 1:
            self.count_in(pl.DataFrame(schema=self.schema))  # which refuses them


class ShardSource(Source):
    """Of the rows themselves, the driver reads only the first few of each table."""

    def __init__(self, tables: Sequence[Shards], options: ReadOptions) -> None:
        self.paths = [table.files[0] for table in tables]
        self._spans = [(number, span) for number, t in enumerate(tables) for span in t.spans]
        self._span_parts = parts = [_SpanPart(table, options) for table in tables]
        check = Assignment(partial(_survey, parts), self.paths)
        with progress_bar("Checking", sum(span.rows for _, span in self._spans)) as bar:
            for surveys in in_order(check, self.pieces_to_scan(), capacity_for("cpu")):
                for number, survey in surveys:
                    parts[number].add(survey)
                    bar.update(survey[0])
        for part, table in zip(parts, tables, strict=True):
            part.spans = table.spans
        super().__init__(parts, domain_names(tables), options)

    def pieces(self, size: int) -> Iterator[Piece]:
        """All the rows in order, about `size` at a time."""
        spans = [(number, part) for number, span in self._spans for part in span.split(size)]
        return _grouped(spans, size)

    def pieces_to_scan(self) -> Iterator[Piece]:
        """Large pieces of whole spans, so that chunks end where they do in one process."""
        rows = sum(span.rows for _, span in self._spans)
        return _grouped(self._spans, min(capacity_for("cpu").share(rows), _MOST_ROWS_TO_SCAN))

    def chunks_of(self, piece: Piece) -> Iterator[Chunk]:
        """The rows of one piece. This narrows the source, so it is for a worker's own copy."""
        for number, part in enumerate(self._span_parts):
            part.spans = [span for table, span in piece if table == number]
        return self.chunks()


def _survey(parts: Sequence[_SpanPart], piece: Piece) -> list[tuple[int, _Survey]]:
    return [(number, parts[number].survey(span)) for number, span in piece]


def _grouped(spans: Piece, size: int) -> Iterator[Piece]:
    piece: Piece = []
    rows = 0
    for number, span in spans:
        if piece and rows + span.rows > size:
            yield piece
            piece, rows = [], 0
        piece.append((number, span))
        rows += span.rows
    if piece:
        yield piece
