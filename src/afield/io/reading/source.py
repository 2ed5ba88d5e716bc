"""Checked tables as one stream of rows, each with its input, label and domain."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from numpy.typing import NDArray

from afield.errors import AfieldError
from afield.io.classes import value_array
from afield.io.dataset import Dataset
from afield.io.formats.table import flat
from afield.io.inputs import KIND_NAMES, Kind
from afield.io.labels import canonical_spellings, why_not_classes
from afield.io.names import SPLITS, name_key
from afield.io.options import ReadOptions
from afield.io.reading import cells
from afield.io.reading.parts import Part

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chunk:
    """Some rows of a source: as a model takes them, and as they were."""

    dataset: Dataset
    table: pl.DataFrame


class Source:
    """An opened and checked source.

    Attributes:
        kind: "text", "pair", "image" or "features".
        rows: How many rows there are.
        features_by: As in `Dataset`.
        note: Likewise.
        role_columns: Likewise.
        columns: Those of a chunk's table.
        labelled_rows: How many rows have a label, by the key of each label column's name.
        standard_columns: Which of "label" and "domain" every row has from the column so called.

    """

    def __init__(self, parts: Sequence[Part], names: Sequence[str], options: ReadOptions) -> None:
        """`names` are the domains of parts that have no domain column."""
        _check_alike(parts)
        self._parts, self._names = parts, names
        self.kind: Kind = parts[0].roles.kind
        self.features_by = _features_by(parts) if self.kind == "features" else None
        self.note = "; ".join(filter(None, (part.table.note for part in parts))) or None
        self.rows = sum(part.rows for part in parts)
        self.columns = JoinedColumns(parts)
        self.labelled_rows = Counter[str]()
        for part in parts:
            if part.roles.label:
                self.labelled_rows[name_key(part.roles.label)] += part.labels.total()
        self.role_columns = parts[0].roles.guessed | options.columns
        found = {
            "label": {name_key(part.roles.label or "label") for part in parts},
            "domain": {name_key(part.roles.domain or "") for part in parts},
        }
        self.standard_columns = {role for role, keys in found.items() if keys == {role}}
        self._width = max((width for part in parts for width in part.widths), default=1)
        self._has_domains = len(parts) > 1 or parts[0].roles.domain is not None
        labelled = [part for part in parts if part.roles.label and _has_classes(part, options)]
        self._label_columns = {part: part.roles.label for part in labelled}
        self._labels = canonical_spellings(sum((part.labels for part in labelled), Counter()))
        self._domains = canonical_spellings(sum((part.domains for part in parts), Counter()))
        if not self._has_domains:
            _suggest_domain(parts[0])
        if options.purpose == "fit":
            for part in parts:
                _note_splits(part)

    def chunks(self, size: int = 4096) -> Iterator[Chunk]:
        """Yield the rows in order, at most `size` at a time. Each call starts afresh."""
        for part, name in zip(self._parts, self._names, strict=True):
            for frame in part.frames(size):
                labels = domains = None
                if self._label_columns:
                    labels = _spelt(frame, self._label_columns.get(part), self._labels, part)
                if part.roles.domain is not None:
                    domains = _spelt(frame, part.roles.domain, self._domains, part)
                elif self._has_domains:
                    domains = value_array([name] * frame.height)
                rows = Dataset(self._inputs(frame, part), labels, domains)
                yield Chunk(rows, self.columns.of(frame, part))

    def _inputs(self, frame: pl.DataFrame, part: Part) -> Any:
        if self.kind != "features":
            return cells.inputs_of(frame, part.roles, part.table)
        vectors = cells.vectors_of(frame[part.roles.inputs[0]], part.table.name)
        return cells.features_of(vectors, self._width)


def _features_by(parts: Sequence[Part]) -> str | None:
    ways = {way for part in parts for way in part.features_by}
    if len(ways) > 1:
        raise AfieldError(
            f"The files' features were made in different ways: {'; '.join(sorted(ways)[:3])}. "
            "Run embed with the same options on each."
        )
    return ways.pop() if ways else None


def _check_alike(parts: Sequence[Part]) -> None:
    first = parts[0]
    for part in parts:
        if part.roles.kind != first.roles.kind:
            raise AfieldError(
                f"{first.table.name} holds {KIND_NAMES[first.roles.kind]}, but {part.table.name} "
                f"holds {KIND_NAMES[part.roles.kind]}. Give one kind."
            )
        if part.widths != first.widths:
            raise AfieldError(
                f"The features of {first.table.name} and {part.table.name} differ in length. "
                "Compute both with one encoder."
            )


def _suggest_domain(part: Part) -> None:
    varied = [column for column in part.roles.likely_domains if len(part.groups[column]) > 1]
    if varied:
        logger.warning(
            "%s: all rows count as one domain. If %s says where a row comes from, name it with "
            "--domain.",
            part.table.name,
            " or ".join(map(repr, varied[:5])),
        )


def _note_splits(part: Part) -> None:
    if part.roles.split and len(part.groups[part.roles.split] & SPLITS) > 1:
        logger.warning("%s: reading every split; --split chooses one.", part.table.name)


def _has_classes(part: Part, options: ReadOptions) -> bool:
    problem = why_not_classes(part.labels)
    if problem is None:
        return True
    message = f"The column {part.roles.label!r} of {part.table.name} {problem}"
    if options.purpose != "predict":
        raise AfieldError(f"{message}, or name another column with --label.")
    logger.warning("%s. It is not used as labels.", message.rpartition(". ")[0])
    return False


def _spelt(
    frame: pl.DataFrame, column: str | None, spellings: dict[str, str], part: Part
) -> NDArray[Any]:
    """Return a label or domain column, with one spelling for each class of a file."""
    if column is None:
        return value_array([None] * frame.height)
    texts = cells.label_texts(frame[column])
    if part.table.keeps_values:
        values = zip(cells.label_values(frame[column]), texts, strict=True)
        return value_array([value if text else None for value, text in values])
    return value_array([spellings.get(text, text) or None for text in texts])


class JoinedColumns:
    """The columns of all parts; one whose type differs between them becomes text."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._names = _common_names(parts)
        self._schema: dict[str, pl.DataType] = {}
        for part, common in self._names.items():
            for column, dtype in part.schema.items():
                if self._schema.setdefault(common[column], dtype) != dtype:
                    self._schema[common[column]] = pl.String()

    @property
    def names(self) -> list[str]:
        """In order."""
        return list(self._schema)

    def of(self, frame: pl.DataFrame, part: Part) -> pl.DataFrame:
        """Return some rows of one part in the columns of all."""
        empty = pl.repeat(None, frame.height, eager=True)
        own = {name: frame.get_column(column) for column, name in self._names[part].items()}
        columns = {}
        for name, dtype in self._schema.items():
            column = own.get(name, empty)
            columns[name] = column if column.dtype == dtype else flat(column).cast(dtype)
        return pl.DataFrame(columns)


def _common_names(parts: Sequence[Part]) -> dict[Part, dict[str, str]]:
    """Give each part's columns their first spelling: `Text` in one file is `text` in another."""
    first: dict[str, str] = {}
    names = {}
    for part in parts:
        keys = Counter(map(name_key, part.schema))
        names[part] = {
            c: first.setdefault(name_key(c), c) if keys[name_key(c)] == 1 else c
            for c in part.schema
        }
    return names
