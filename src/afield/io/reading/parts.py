"""One table of a source, with its columns understood and its rows checked."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from afield.errors import AfieldError, listing
from afield.io.formats.table import SAMPLE_ROWS, T, Table
from afield.io.label_format import Cell
from afield.io.labels import label_key
from afield.io.limits import check_columns
from afield.io.names import ALL_SPLITS, FEATURES_BY
from afield.io.options import ReadOptions
from afield.io.reading import cells
from afield.io.reading.columns import find_roles

ROW_NUMBER = "\0row"  # a column of a part's frames, by a name that no file has
_SURVEY_ROWS = 4096
_MAX_VALUES = 50_000  # A column of ids or scores must not fill the memory.


@dataclass
class Counts:
    """What some rows of a table hold."""

    rows: int = 0
    widths: set[int] = field(default_factory=set)  # of the features
    labels: Counter[Cell] = field(default_factory=Counter)
    # The values of the columns that group the rows, such as the domain.
    values: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # Those of the columns that rows are chosen by, in the rows that are left out too.
    filtered: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # For each column of verdicts or likely domains, how often a value goes with a label.
    pairs: dict[str, Counter[tuple[str, Cell]]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    def add(self, other: "Counts") -> None:
        """Count further rows of the same table."""
        self.rows += other.rows
        self.widths |= other.widths
        _add_bounded(self.labels, other.labels)
        for column, values in other.values.items():
            _add_bounded(self.values[column], values)
        for column, values in other.filtered.items():
            _add_bounded(self.filtered[column], values)
        for column, pairs in other.pairs.items():
            _add_bounded(self.pairs[column], pairs)


class Part:
    """A table and the roles of its columns, which its first rows settle."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table = table
        sample = next(filter(len, map(self._drop_blank_rows, table.frames(SAMPLE_ROWS))), None)
        if sample is None:
            raise AfieldError(f"{table.name} has no rows. Give a table with at least one.")
        check_columns(sample.width, table.name)
        self.roles = find_roles(table, sample, options)
        self.schema = sample.drop(table.hidden, strict=False).schema
        self.split = (None if table.is_split else options.split) or table.default_split
        self._filters = dict(self.roles.where)
        if self.split not in (None, ALL_SPLITS):
            if self.roles.split is None:
                raise AfieldError(
                    f"{table.name} has no column 'split'; its columns are "
                    f"{listing(sample.columns)}. Leave out `split=`."
                )
            self._filters[self.roles.split] = {label_key(self.split)}
        self.counts = Counts()  # of all its rows, once they have been surveyed

    def over(self, table: Table) -> "Part":
        """Return a part that reads a slice of this table, with the same roles."""
        part = copy.copy(self)
        part.table = table
        return part

    def survey(self) -> Counts:
        """Check and count every row, so that mistakes show before any slow work."""
        counts = Counts()
        for frame in self._numbered(_SURVEY_ROWS):
            counts.add(Counts(filtered=_value_counts(frame, *self._filters)))
            counts.add(self._checked(self._wanted(frame)))
        return counts

    def frames(self, size: int) -> Iterator[pl.DataFrame]:
        """Yield the wanted rows, with their `ROW_NUMBER`."""
        return filter(len, map(self._wanted, self._numbered(size)))

    def _numbered(self, size: int) -> Iterator[pl.DataFrame]:
        number = self.table.rows_before + 1
        for frame in self.table.frames(size):
            rows = self._drop_blank_rows(frame.with_row_index(ROW_NUMBER, number))
            yield cells.with_paths(rows, self.roles.paths)
            number += frame.height

    def _drop_blank_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Drop a file's wholly empty rows. In one column, or in memory, they hold a place."""
        columns = [column for column in frame if column.name != ROW_NUMBER]
        if len(columns) <= 1 or self.table.keeps_values:
            return frame
        filled = pl.repeat(False, frame.height, eager=True)
        for column in columns:
            text = column.dtype == pl.String
            filled |= column.str.contains(r"\S").fill_null(False) if text else column.is_not_null()
            if filled.all():
                return frame
        return frame.filter(filled)

    def _wanted(self, frame: pl.DataFrame) -> pl.DataFrame:
        for column, keys in self._filters.items():
            texts = cells.label_texts(frame[column])
            wanted = [text for text in set(texts) if label_key(text) in keys]
            frame = frame.filter(pl.Series(texts, dtype=pl.String).is_in(wanted))
        return frame

    def _checked(self, frame: pl.DataFrame) -> Counts:
        roles = self.roles
        values = _value_counts(frame, roles.domain, roles.split, FEATURES_BY)
        counts = Counts(frame.height, values=values)
        if roles.kind == "features":
            counts.widths = self._feature_widths(frame)
        elif roles.images is not None:
            if roles.images.searches:  # An id may fit several files.
                cells.images_of(frame[roles.inputs[0]], roles.images, self.table.name)
        else:
            for column in roles.inputs:
                cells.check_texts(frame[column], self.table.name, frame[ROW_NUMBER])
        labels = cells.label_cells(frame, roles.labels)
        counts.labels.update(labels)
        del counts.labels[""]
        for column in (*roles.likely_domains, *roles.verdicts):
            counts.pairs[column].update(zip(cells.label_texts(frame[column]), labels, strict=True))
        return counts

    def _feature_widths(self, frame: pl.DataFrame) -> set[int]:
        vectors = cells.vectors_of(frame[self.roles.inputs[0]], self.table.name)
        lengths = vectors.arr.len() if vectors.dtype == pl.Array else vectors.list.len()
        widths = set(lengths.drop_nulls().unique())
        if len(widths) == 1 and 0 not in widths:  # `Source` refuses any others.
            finite = np.isfinite(cells.features_of(vectors, *widths)).all(axis=1)
            broken = frame[ROW_NUMBER].to_numpy()[~finite & vectors.is_not_null().to_numpy()]
            if broken.size:
                raise AfieldError(
                    f"{self.table.name}, row {broken[0]}: the features hold NaN or infinity. "
                    "Remove the row, or compute it again."
                )
        return widths


def _value_counts(frame: pl.DataFrame, *columns: str | None) -> dict[str, Counter[str]]:
    present = [column for column in frame.columns if column in columns]
    return {column: Counter(filter(None, cells.label_texts(frame[column]))) for column in present}


def _add_bounded(counts: Counter[T], more: Counter[T]) -> None:
    if len(counts) < _MAX_VALUES:
        counts.update(more)
