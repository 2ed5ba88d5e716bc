"""Checked tables as one stream of rows, each with its input, label and domain."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.errors import AfieldError, listing
from afield.io.classes import value_array
from afield.io.dataset import Dataset
from afield.io.formats.table import nested_as_text
from afield.io.inputs import KIND_NAMES, EmbeddedFeatures, Kind
from afield.io.label_format import Cell
from afield.io.labels import label_key, merged_spellings
from afield.io.names import FEATURES_BY, SOURCE_FILE, name_key, split_word, unused_name
from afield.io.options import ReadOptions, splits_error
from afield.io.reading import cells
from afield.io.reading.guessing import rejects
from afield.io.reading.label_columns import LabelReader
from afield.io.reading.parts import ROW_NUMBER, Part

logger = logging.getLogger(__name__)

_MAX_ASSOCIATION = 0.9  # with the label; above it, a column is the label by another name


@dataclass(frozen=True)
class Chunk:
    """Some rows of a source: as a model takes them, and as they were."""

    dataset: Dataset
    table: pl.DataFrame
    row_numbers: NDArray[np.intp]  # in their file: from 1 after any header, skipped rows counted


class Source:
    """An opened and checked source.

    Attributes:
        kind: "text", "pair", "image" or "features".
        rows: How many rows there are.
        features_by: As in `Dataset`.
        note: Likewise.
        role_columns: Likewise.
        label_format: Likewise.
        style: What `open_output` needs to write these rows as they looked.
        standard_columns: Which of "label" and "domain" every row has from the column so called.

    """

    def __init__(self, parts: Sequence[Part], names: Sequence[str], options: ReadOptions) -> None:
        """Join surveyed parts. `names` are the domains of those that have no domain column."""
        _check_rows(parts, options)
        for part in parts:
            _check_verdicts(part, options)
        self.parts, self._names = parts, names
        self.kind = _common_kind(parts)
        self._width = _feature_width(parts)
        self.features_by = _features_by(parts) if self.kind == "features" else None
        self.note = "; ".join(filter(None, (part.table.note for part in parts))) or None
        self.rows = sum(part.counts.rows for part in parts)
        self.role_columns = parts[0].roles.guessed | options.columns
        self.style = replace(parts[0].table.style, bom=any(part.table.style.bom for part in parts))
        self._renames, self._schema = _join_columns(parts)
        found = {
            "label": {name_key(",".join(part.roles.labels) or "label") for part in parts},
            "domain": {name_key(part.roles.domain or "") for part in parts},
        }
        self.standard_columns = {role for role, keys in found.items() if keys == {role}}
        self._has_domains = len(parts) > 1 or parts[0].roles.domain is not None
        self._labels = LabelReader(parts, options)
        self.label_format = self._labels.format
        if self.label_format is not None and self.label_format.separator:
            self.role_columns["label_separator"] = self.label_format.separator
        files = [part for part in parts if not part.table.keeps_values]
        domains = (part.counts.values[part.roles.domain or ""] for part in files)
        self._domains = merged_spellings(sum(domains, Counter()), "domains")
        if not self._has_domains:
            _suggest_domain(parts[0])
        for part in parts if options.purpose == "fit" else ():
            if ignored := listing(part.roles.ignored):
                logger.warning("%s: ignoring the columns %s.", part.table.name, ignored)

    def chunks(self, size: int = 4096) -> Iterator[Chunk]:
        """Yield the rows in order, at most `size` at a time. Each call starts afresh."""
        for number, part in enumerate(self.parts):
            yield from self.part_chunks(number, part.frames(size))

    def part_chunks(self, number: int, frames: Iterable[pl.DataFrame]) -> Iterator[Chunk]:
        """Yield a chunk for each of these frames of the part with this number."""
        part = self.parts[number]
        for frame in frames:
            labels = self._labels.read(frame, part, number)
            domains = self._domains_of(frame, number) if self._has_domains else None
            rows = Dataset(
                self._inputs(frame, part), labels, domains, label_format=self.label_format
            )
            row_numbers = frame[ROW_NUMBER].to_numpy().astype(np.intp)
            yield Chunk(rows, self._in_all_columns(frame, number), row_numbers)

    def _inputs(self, frame: pl.DataFrame, part: Part) -> Any:
        if part.roles.images is not None:
            return cells.images_of(frame[part.roles.inputs[0]], part.roles.images, part.table.name)
        if self.kind != "features":
            return cells.texts_of(frame, part.roles.inputs, pair=self.kind == "pair")
        vectors = cells.vectors_of(frame[part.roles.inputs[0]], part.table.name)
        return EmbeddedFeatures.of(cells.features_of(vectors, self._width), self.features_by)

    def _domains_of(self, frame: pl.DataFrame, number: int) -> NDArray[Any]:
        part = self.parts[number]
        if part.roles.domain is None:
            return value_array([self._names[number]] * frame.height)
        texts = cells.label_texts(frame[part.roles.domain])
        if part.table.keeps_values:
            values = zip(cells.label_values(frame[part.roles.domain]), texts, strict=True)
            return value_array([value if text else None for value, text in values])
        return value_array([self._domains.get(text, text) or None for text in texts])

    def _in_all_columns(self, frame: pl.DataFrame, number: int) -> pl.DataFrame:
        empty = pl.repeat(None, frame.height, eager=True)
        own = {name: frame.get_column(column) for column, name in self._renames[number].items()}
        columns = {}
        for name, dtype in self._schema.items():
            column = own.get(name, empty)
            columns[name] = column if column.dtype == dtype else nested_as_text(column).cast(dtype)
        if len(self.parts) > 1:
            file = self.parts[number].table.name.encode(errors="replace").decode()
            columns[unused_name(SOURCE_FILE, columns)] = pl.repeat(file, frame.height, eager=True)
        return pl.DataFrame(columns)


def _check_rows(parts: Sequence[Part], options: ReadOptions) -> None:
    """Refuse filters that leave no row, and splits that would be mixed unasked."""
    name = ", ".join(part.table.name for part in parts[:3])
    if not any(part.counts.rows for part in parts):
        values = parts[0].counts.filtered
        held = "; ".join(f"{column!r} holds {listing(values[column], 10)}" for column in values)
        option = "where" if options.where else "split"
        raise AfieldError(f"No row of {name} is left: {held}. Check `{option}=`.")
    for part in parts:
        if not part.counts.rows:
            logger.warning("No row of %s is left.", part.table.name)
    splits = {
        label_key(value)
        for part in parts
        if part.split is None and part.roles.split not in part.roles.where
        for value in part.counts.values[part.roles.split or ""]
    }
    if options.purpose != "predict" and len(list(filter(split_word, splits))) > 1:
        raise splits_error(name, splits)


def _check_verdicts(part: Part, options: ReadOptions) -> None:
    """Rejected labels are never learnt. To predict, their rows stay, as if unlabelled."""
    for column in part.roles.verdicts:
        pairs = part.counts.pairs[column]
        rejected = sum(n for (value, label), n in pairs.items() if label and rejects(column, value))
        cause = f"{part.table.name}: the column {column!r} rejects {rejected:,} of the labels"
        if rejected and options.purpose == "predict":
            logger.warning("%s, which are not used.", cause)
        elif rejected:
            others = (v for (v, _), _ in pairs.most_common() if v and not rejects(column, v))
            condition = shlex.quote(f"{column}={next(others, 'accept')}")
            remedy = (
                f"All rows have one label, so learn the verdicts with `label={column}`."
                if len(part.counts.labels) == 1
                else f"Keep the other rows with `where={condition}`, once for each value to keep."
            )
            raise AfieldError(f"{cause}. {remedy}")


def _common_kind(parts: Sequence[Part]) -> Kind:
    first = parts[0]
    for part in parts:
        if part.roles.kind != first.roles.kind:
            raise AfieldError(
                f"{first.table.name} holds {KIND_NAMES[first.roles.kind]}, but {part.table.name} "
                f"holds {KIND_NAMES[part.roles.kind]}. Give one kind."
            )
    return first.roles.kind


def _feature_width(parts: Sequence[Part]) -> int:
    widths = sorted({width for part in parts for width in part.counts.widths})
    if len(widths) > 1 or 0 in widths:
        raise AfieldError(
            f"The features of {listing(part.table.name for part in parts)} have the lengths "
            f"{widths[:5]}. Give every row the same number, from one encoder."
        )
    return max(widths, default=1)


def _features_by(parts: Sequence[Part]) -> str | None:
    written = (cell for part in parts for cell in part.counts.values[FEATURES_BY])
    origins = sorted({cell.removeprefix("'") for cell in written})  # CSV may guard it as a formula.
    if len(origins) > 1:
        raise AfieldError(
            f"The files' features were made in different ways: {'; '.join(origins[:3])}. "
            "Run embed with the same options on each."
        )
    return min(origins, default=None)


def _join_columns(parts: Sequence[Part]) -> tuple[list[dict[str, str]], dict[str, pl.DataType]]:
    """Return each part's columns by their common names, and one schema for all.

    `Text` in one file is `text` in another, and a column whose type differs becomes text.
    """
    first: dict[str, str] = {}
    renames = []
    schema: dict[str, pl.DataType] = {}
    for part in parts:
        keys = Counter(map(name_key, part.schema))
        common = {
            c: first.setdefault(name_key(c), c) if keys[name_key(c)] == 1 else c
            for c in part.schema
        }
        renames.append(common)
        for column, dtype in part.schema.items():
            if schema.setdefault(common[column], dtype) != dtype:
                schema[common[column]] = pl.String()
    return renames, schema


def _suggest_domain(part: Part) -> None:
    columns = [c for c in part.roles.likely_domains if _could_be_domain(part.counts.pairs[c])]
    if columns:
        logger.warning(
            "%s: all rows count as one domain. If %s says where a row comes from, name it with "
            "`domain=`.",
            part.table.name,
            " or ".join(map(repr, columns[:5])),
        )


def _could_be_domain(pairs: Counter[tuple[str, Cell]]) -> bool:
    """Whether a column varies, and neither gives the label away nor follows from it."""
    if len({label_key(value) for value, _ in pairs if value}) < 2:
        return False
    labelled = [(value, str(label), rows) for (value, label), rows in pairs.items() if label]
    swapped = [(label, value, rows) for value, label, rows in labelled]
    return max(_association(labelled), _association(swapped)) <= _MAX_ASSOCIATION


def _association(table: list[tuple[str, str, int]]) -> float:
    """Goodman and Kruskal's lambda: the share of wrong guesses at y that knowing x saves."""
    totals, best = Counter[str](), Counter[str]()
    for x, y, rows in table:
        totals[y] += rows
        best[x] = max(best[x], rows)
    majority = max(totals.values(), default=0)
    return (best.total() - majority) / max(1, totals.total() - majority)
