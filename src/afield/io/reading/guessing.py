"""Judge by a column's name and first values what it may hold."""

import os
import re
from statistics import fmean
from typing import Any

import polars as pl

from afield.io import names
from afield.io.images import IMAGE_SUFFIXES
from afield.io.labels import is_number, label_text
from afield.io.names import name_key

_WRITTEN_VECTOR = re.compile(r"\[[-+\d.e,\sNaInfity]+\]")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S+")  # Some scripts have no spaces.
_MAX_WORDS_IN_CLASS = 5
_ROWS_TO_REPEAT = 10
_PARTS_OF_TEXT = names.TEXT | names.HEADING | {"text"}
_IDENTIFIER = re.compile(r".*_id|unnamed:_\d+")


def likely_inputs(columns: list[pl.Series]) -> tuple[list[str], list[str]]:
    """Return the columns that could be the text, and those that could be the image."""
    cells = {column.name: _cells(column) for column in _without_bookkeeping(columns)}
    images = [c for c in cells if cells[c] and all(map(_is_image, cells[c]))]
    words = {
        column: fmean(len(_WORD.findall(cell[:200])) for cell in values)
        for column, values in cells.items()
        if column not in images and _holds_words(values)
    }
    varied = [column for column in words if not _repeats(cells[column])]
    prose = [c for c in words if words[c] >= 3 or name_key(c) in names.TEXT]
    # A class may have a long name, and a text may be one word.
    texts = [c for c in prose if c in varied or words[c] > _MAX_WORDS_IN_CLASS] or prose
    if not texts and not images:
        texts = varied or [c for c in words if name_key(c) not in names.LABEL]
    named = [column for column in texts if _last_word(column) in _PARTS_OF_TEXT]
    # "Tweet" beside a time and a place; not a rare "Comment", nor "Evidence Text" beside a claim.
    rivals = [c for c in texts if c not in named and _holds_sentences(cells[c])]
    if (
        len(named) == 1
        and not rivals
        and max(texts, key=lambda c: words[c] * len(cells[c])) in named
    ):
        return named, images
    return texts, images


def likely_labels(columns: list[pl.Series], *, has_header: bool, maybe_none: bool) -> list[str]:
    """Return the columns that could be the label. With `maybe_none`, a name must say so."""
    columns = _without_bookkeeping(columns)
    if named := [column.name for column in columns if name_key(column.name) in names.LABEL]:
        return named
    found = [column.name for column in columns if _holds_classes(column)]
    others = [name for name in found if not _is_origin(name)]
    if not others or "category" in map(name_key, others):  # A source is then the domain.
        found = others
    if has_header:
        return [c for c in found if not maybe_none or name_key(c) == "category"]
    return found or [column.name for column in columns if len(column) < _ROWS_TO_REPEAT]


def likely_domains(columns: list[pl.Series]) -> list[str]:
    """Return the columns that could be the domain, by their names or else by their values."""
    return [c.name for c in columns if _is_origin(c.name) and _holds_classes(c)] or [
        column.name
        for column in _without_bookkeeping(columns)
        if _holds_words(cells := _cells(column)) and _repeats(cells) and _holds_classes(column)
    ]


def holds_vectors(column: pl.Series) -> bool:
    """Whether the cells are lists of numbers, perhaps written as text."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return column.dtype.inner.is_numeric()
    cells = _cells(column.head(20))
    return bool(cells) and all(isinstance(c, str) and _WRITTEN_VECTOR.fullmatch(c) for c in cells)


def _without_bookkeeping(columns: list[pl.Series]) -> list[pl.Series]:
    return [
        column
        for column in columns
        if (key := name_key(column.name)) not in names.BOOKKEEPING
        and not _IDENTIFIER.fullmatch(key)
    ]


def _is_origin(name: str) -> bool:
    return name_key(name).removesuffix("_id").removesuffix("_name") in names.ORIGIN


def _last_word(name: str) -> str:
    return name_key(name).rpartition("_")[2]


def _cells(column: pl.Series) -> list[Any]:
    return [cell for cell in column.to_list() if cell is not None and cell != ""]


def _holds_words(cells: list[Any]) -> bool:
    return all(isinstance(cell, str) for cell in cells) and any(
        character.isalpha() for cell in cells for character in cell[:200]
    )


def _holds_sentences(cells: list[str]) -> bool:
    """A date, a name or a place has fewer words of letters."""
    lettered = ([w for w in _WORD.findall(cell[:200]) if w[0].isalpha()] for cell in cells)
    return fmean(map(len, lettered)) > _MAX_WORDS_IN_CLASS


def _holds_classes(column: pl.Series) -> bool:
    """Whether the values are short and come again; a few rows cannot show the latter."""
    if column.dtype.is_temporal() or column.dtype.is_nested():
        return False
    texts = [label_text(cell) for cell in _cells(column)]
    if not texts or fmean(len(text.split()) for text in texts) > _MAX_WORDS_IN_CLASS:
        return False
    return _repeats(texts) or (len(texts) < _ROWS_TO_REPEAT and not all(map(is_number, texts)))


def _repeats(texts: list[str]) -> bool:
    return len(set(texts)) <= 0.7 * len(texts)


def _is_image(cell: object) -> bool:
    if isinstance(cell, str | os.PathLike):
        return "." + str(cell).strip().lower().rpartition(".")[2] in IMAGE_SUFFIXES
    stored = isinstance(cell, dict) and cell.keys() == {"bytes", "path"}
    return stored or isinstance(cell, bytes) or hasattr(cell, "getpixel")
