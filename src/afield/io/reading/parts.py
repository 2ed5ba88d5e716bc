"""One table of a source, with its columns understood and its rows checked."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from afield.errors import AfieldError, listing
from afield.io.formats.table import SAMPLE_ROWS, Table
from afield.io.labels import label_key
from afield.io.limits import check_columns
from afield.io.names import FEATURES_BY
from afield.io.options import ReadOptions
from afield.io.reading import cells
from afield.io.reading.columns import find_roles

_SURVEY_ROWS = 4096
MAX_SPELLINGS = 50_000  # A column of ids or scores must not fill the memory.


class Part:
    """Reads a table through once, so that its mistakes show before any slow work."""

    def __init__(self, table: Table, options: ReadOptions, *, hold: bool) -> None:
        """With `hold`, keep the rows and do not parse them again."""
        self.table = table
        sample = next(filter(len, map(self.drop_blank_rows, table.frames(SAMPLE_ROWS))), None)
        if sample is None:
            raise AfieldError(f"{table.name} has no rows. Give a table with at least one.")
        check_columns(sample.width, table.name)
        self.roles = find_roles(table, sample, options)
        self.schema = sample.drop(table.hidden, strict=False).schema
        self.rows = 0
        self.widths: set[int] = set()  # of the features
        self.features_by: set[str] = set()
        self.labels: Counter[str] = Counter()
        self.domains: Counter[str] = Counter()
        # Values of the columns that may group the rows. The sample of a sorted file has but one.
        watched = (*self.roles.likely_domains, *filter(None, [self.roles.split]))
        self.groups: dict[str, set[str]] = {column: set() for column in watched}
        self._split = None if table.is_split else options.split
        if self._split is None:
            self._split = table.default_split
        if self._split is None:
            self._note_groups(sample)  # which is all that a cluster's driver reads
        elif self.roles.split is None:
            raise AfieldError(
                f"{table.name} has no column 'split'; its columns are {listing(sample.columns)}. "
                "Leave out --split."
            )
        self._held: list[pl.DataFrame] = []
        for frame in self.parse(_SURVEY_ROWS):
            self.count_in(frame)
            if hold and self.roles.kind in ("text", "pair"):  # The others are too large to copy.
                self._held.append(frame)

    def frames(self, size: int) -> Iterator[pl.DataFrame]:
        """Yield the rows of the wanted split."""
        if not self._held:
            return self.parse(size)
        return (piece for frame in self._held for piece in frame.iter_slices(size))

    def parse(self, size: int) -> Iterator[pl.DataFrame]:
        """Read its rows from the table."""
        splits: set[str] = set()
        for frame in map(self.drop_blank_rows, self.table.frames(size)):
            if self._split is not None and self.roles.split is not None:
                values = frame[self.roles.split].to_list()
                keys = {value: label_key(value) for value in set(values)}
                splits.update(keys.values())
                wanted = label_key(self._split)
                frame = frame.filter(
                    pl.Series([keys[v] == wanted for v in values], dtype=pl.Boolean)
                )
            if frame.height:
                yield frame
        if self._split is not None and label_key(self._split) not in splits:
            raise AfieldError(
                f"{self.table.name} has no split {self._split!r}; it has "
                f"{listing(sorted(splits))}. Name one with --split."
            )

    def drop_blank_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Drop a file's wholly empty rows. In one column, or in memory, they hold a place."""
        if frame.width <= 1 or self.table.keeps_values:
            return frame
        filled = pl.repeat(False, frame.height, eager=True)
        for column in frame:
            text = column.dtype == pl.String
            filled |= column.str.contains(r"\S").fill_null(False) if text else column.is_not_null()
            if filled.all():
                return frame
        return frame.filter(filled)

    def count_in(self, frame: pl.DataFrame) -> None:
        """Check some more rows, and count them with their labels and domains."""
        if self.roles.kind == "features":
            self._check_features(cells.vectors_of(frame[self.roles.inputs[0]], self.table.name))
        elif self.roles.kind != "image":
            for column in self.roles.inputs:
                cells.check_texts(frame[column], self.table.name, self.rows)
        for name, counts in ((self.roles.label, self.labels), (self.roles.domain, self.domains)):
            if name is not None and len(counts) < MAX_SPELLINGS:
                counts.update(filter(None, cells.label_texts(frame[name])))
        self._note_groups(frame)
        self.rows += frame.height

    def _note_groups(self, frame: pl.DataFrame) -> None:
        if FEATURES_BY in frame.columns and len(self.features_by) < 2:
            self.features_by.update(filter(None, cells.label_texts(frame[FEATURES_BY].unique())))
        for column, seen in self.groups.items():
            if len(seen) < 2:
                seen.update(filter(None, map(label_key, set(cells.label_texts(frame[column])))))

    def _check_features(self, vectors: pl.Series) -> None:
        lengths = vectors.arr.len() if vectors.dtype == pl.Array else vectors.list.len()
        self.widths.update(lengths.drop_nulls().unique())
        if len(self.widths) > 1 or 0 in self.widths:
            raise AfieldError(
                f"The features of {self.table.name} have the lengths {sorted(self.widths)[:5]}. "
                "Give every row the same number, from one encoder."
            )
        if self.widths:
            finite = np.isfinite(cells.features_of(vectors, *self.widths)).all(axis=1)
            if (broken := np.flatnonzero(~finite & vectors.is_not_null().to_numpy())).size:
                raise AfieldError(
                    f"{self.table.name}, row {self.rows + broken[0] + 1}: the features hold NaN "
                    "or infinity. Remove the row, or compute it again."
                )
