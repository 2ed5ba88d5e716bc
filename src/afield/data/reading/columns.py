"""Decide which columns hold the inputs, the label and the domain."""

import logging
import os
import re
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import polars as pl

from afield.data import names
from afield.data.formats.table import Table
from afield.data.images import IMAGE_SUFFIXES
from afield.data.inputs import Kind
from afield.data.labels import is_number, label_text
from afield.data.options import ReadOptions
from afield.errors import AfieldError, listing

logger = logging.getLogger(__name__)


_WRITTEN_VECTOR = re.compile(r"\[[-+\d.e,\sNaInfity]+\]")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S+")  # Some scripts have no spaces.
_MOST_WORDS_IN_CLASS = 5
_IDENTIFIER = re.compile(r".*_id|unnamed:_\d+")


@dataclass(frozen=True)
class Roles:
    """What a table's columns are for."""

    kind: Kind
    inputs: tuple[str, ...]  # of a pair, the last is its second text
    label: str | None
    domain: str | None
    split: str | None


def find_roles(table: Table, sample: pl.DataFrame, options: ReadOptions) -> Roles:
    """Take the columns that the user named, then the standard names, then what is unambiguous."""
    finder = _Finder(table, sample, options)
    label = finder.take("label", options.label)
    domain = finder.take("domain", options.domain)
    split = finder.take("split", None)
    kind, inputs = finder.inputs()
    label = label or finder.guess_label()
    if label is None and options.purpose == "fit":
        if table.hidden:
            raise AfieldError(f"{table.name} has no classes. Put its images in a folder for each.")
        remedy = "" if sample.width > 1 else ", or give the character before it with --delimiter"
        raise finder.mistake("has no label column", f"Name it with --label{remedy}")
    return Roles(kind, tuple(inputs), label, domain, split)


class _Finder:
    def __init__(self, table: Table, sample: pl.DataFrame, options: ReadOptions) -> None:
        self.table, self.sample, self.options = table, sample, options
        named = {column for name in options.named_columns for column in self._matches(name)}
        self.free = [column for column in sample.columns if column not in named]

    def mistake(self, cause: str, remedy: str) -> AfieldError:
        columns = listing(self.sample.columns)
        return AfieldError(f"{self.table.name} {cause}; its columns are {columns}. {remedy}.")

    def take(self, role: str, asked: str | None) -> str | None:
        """Return the column that the user named, or else the free one that is called `role`."""
        option = "--" + role.replace("_", "-")
        if asked is None:
            found = [column for column in self.free if names.name_key(column) == role]
        elif not (found := self._matches(asked)):
            if role == "label" and self.options.purpose == "predict":
                logger.warning("%s has no column %r, so no labels.", self.table.name, asked)
                return None
            raise self.mistake(f"has no column {asked!r}", f"Name one of them with {option}")
        if len(found) > 1:
            raise self.mistake(f"has several {role} columns", f"Name one exactly with {option}")
        self.free = [column for column in self.free if column not in found]
        return found[0] if found else None

    def inputs(self) -> tuple[Kind, list[str]]:
        options = self.options
        wants_text = bool(options.text_columns or options.text_pair)
        if wants_text and options.image:
            raise AfieldError("A model reads texts or images. Give --text or --image, not both.")
        if options.image:
            return "image", [str(self.take("image", options.image))]
        if not wants_text:
            features = self.take("afield_features", None) or self.take("features", None)
            if features and _holds_vectors(self.sample[features]):
                return "features", [features]
        texts = [str(self.take("text", name)) for name in options.text_columns]
        if not texts and (text := self.take("text", None)):
            texts = [text]
        if not wants_text and (image := self.take("image", None)):
            if texts:
                raise self.mistake("has texts and images", "Choose with --text or --image")
            return "image", [image]
        pair = self.take("text_pair", options.text_pair)
        kind: Kind = "text"
        if not texts:
            kind, texts = self._guess_inputs()
        self.free = [column for column in self.free if column not in texts]
        return ("pair", [*texts, pair]) if pair else (kind, texts)

    def guess_label(self) -> str | None:
        candidates = self._candidates()
        found = [column for column in candidates if names.name_key(column) in names.LABEL]
        if not found:
            found = [column for column in candidates if _holds_classes(self.sample[column])]
            if not self.table.has_header and self.sample.height < 10:  # too few to repeat
                found = found or candidates
            # A file to predict may have lost its label column, and what is left is not it.
            if self.options.purpose == "predict" and self.table.has_header:
                found = [column for column in found if names.name_key(column) == "category"]
        return self._announce(found[0], "label", "--label") if len(found) == 1 else None

    def _guess_inputs(self) -> tuple[Kind, list[str]]:
        by_key = {names.name_key(column): column for column in self.free}
        for first, second in names.PAIRS:
            if first in by_key and second in by_key and not self.options.text_pair:
                return "pair", [by_key[first], by_key[second]]
        cells = {column: _cells(self.sample[column]) for column in self._candidates()}
        images = [c for c in cells if cells[c] and all(map(_is_image, cells[c]))]
        words = {
            column: fmean(len(_WORD.findall(cell[:200])) for cell in values)
            for column, values in cells.items()
            if column not in images and _holds_words(values)
        }
        varied = [column for column in words if not _repeats(cells[column])]
        prose = [c for c in words if words[c] >= 3 or names.name_key(c) in names.TEXT]
        # A class may have a long name, and a text may be one word.
        texts = [c for c in prose if c in varied or words[c] > _MOST_WORDS_IN_CLASS] or prose
        if not texts and not images:
            texts = varied or [c for c in words if names.name_key(c) not in names.LABEL]
        if len(images) == 1 and not texts:
            return "image", [self._announce(images[0], "image", "--image")]
        if len(texts) == 1 and not images:
            return "text", [self._announce(texts[0], "text", "--text")]
        raise self.mistake(
            "has several columns that could be the input" if texts or images else "has no text",
            "Name the input with --text (repeat it to join columns) or --image",
        )

    def _matches(self, name: str) -> list[str]:
        columns = self.sample.columns
        if name in columns:
            return [name]
        found = [column for column in columns if names.name_key(column) == names.name_key(name)]
        return found or [column for place, column in enumerate(columns, 1) if str(place) == name]

    def _candidates(self) -> list[str]:
        keys = {column: names.name_key(column) for column in self.free}
        return [
            column
            for column, key in keys.items()
            if key not in names.BOOKKEEPING and not _IDENTIFIER.fullmatch(key)
        ]

    def _announce(self, column: str, role: str, option: str) -> str:
        if self.sample.width > 1 and not self.table.hidden:
            logger.warning(
                "%s: taking %r as the %s; %s names another.", self.table.name, column, role, option
            )
        return column


def _cells(column: pl.Series) -> list[Any]:
    return [cell for cell in column.to_list() if cell is not None and cell != ""]


def _holds_words(cells: list[Any]) -> bool:
    return all(isinstance(cell, str) for cell in cells) and any(
        character.isalpha() for cell in cells for character in cell[:200]
    )


def _holds_classes(column: pl.Series) -> bool:
    """Whether the values are short and come again; a few rows cannot show the latter."""
    if column.dtype.is_temporal() or column.dtype.is_nested():
        return False
    texts = [label_text(cell) for cell in _cells(column)]
    if not texts or fmean(len(text.split()) for text in texts) > _MOST_WORDS_IN_CLASS:
        return False
    return _repeats(texts) or (len(texts) < 10 and not all(map(is_number, texts)))


def _repeats(texts: list[str]) -> bool:
    return len(set(texts)) <= 0.7 * len(texts)


def _holds_vectors(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List | pl.Array):
        return column.dtype.inner.is_numeric()
    cells = _cells(column.head(20))
    return bool(cells) and all(isinstance(c, str) and _WRITTEN_VECTOR.fullmatch(c) for c in cells)


def _is_image(cell: object) -> bool:
    if isinstance(cell, str | os.PathLike):
        return "." + str(cell).strip().lower().rpartition(".")[2] in IMAGE_SUFFIXES
    stored = isinstance(cell, dict) and cell.keys() == {"bytes", "path"}
    return stored or isinstance(cell, bytes) or hasattr(cell, "getpixel")
