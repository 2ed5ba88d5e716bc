"""Judge by a column's name and first values what it may hold."""

import os
import re
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import polars as pl

from afield.io import names
from afield.io.images import IMAGE_SUFFIXES
from afield.io.labels import is_date, is_number, label_key, label_text
from afield.io.names import leaf_key, name_key
from afield.io.reading.cells import label_texts
from afield.io.reading.image_files import ImageFiles

_WRITTEN_VECTOR = re.compile(r"\[[-+\d.e,\sNaInfity]+\]")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S+")  # Some scripts have no spaces.
_MAX_WORDS_IN_CLASS = 5
_ROWS_TO_REPEAT = 10
_PARTS_OF_TEXT = names.TEXT | names.HEADING | {"text"}
_BOOKKEEPING_NAME = re.compile(r"_.*|.*_(id|at|link_address)|unnamed:_\d+|(afield_)?prediction_.*")
_ADDRESS = r"https?://\S+|\S+@\S+\.\w+"
_ID_OR_ADDRESS = re.compile(rf"(?=.*\d)[-\w./:#]+|{_ADDRESS}", re.ASCII)
# A class may be a short code, but not a timestamp, a month or a hash.
_LONG_ID = re.compile(rf"\d{{8,}}|\d{{4}}-[01]\d|[-\da-f]{{16,}}|{_ADDRESS}")
_MIN_FILLED_SHARE = 0.2
_CAMEL_CASE_ID = re.compile(r".*[a-z]I[dD]")
_ACCEPTING = frozenset({"accept", "accepted", "approve", "approved"})
_REJECTING = frozenset(
    {"discarded", "ignore", "ignored", "reject", "rejected", "skip", "skipped", "was_cancelled"}
)
_PROGRESS = frozenset({"completed", "default", "edited", "pending", "submitted", "validated"})
_MAX_VERDICTS = 5
_TRUE, _FALSE = frozenset({"1", "true", "yes"}), frozenset({"0", "false", "no"})


def has_plain_input(columns: list[pl.Series]) -> bool:
    """Whether a column holds prose or images, so that there is no need to look further."""
    return any(_is_prose(name, cells) or _holds_images(cells) for name, cells in _inputs(columns))


def likely_inputs(
    columns: list[pl.Series], files: ImageFiles, *, wants_image: bool
) -> tuple[list[str], list[str]]:
    """Return the columns that could be the text, and those that could be the image."""
    cells = dict(_inputs(columns))
    images = [name for name in cells if _holds_images(cells[name])]
    worded = [name for name in cells if name not in images and not wants_image]
    varied = [name for name in worded if not _repeats(cells[name])]
    prose = [name for name in worded if _is_prose(name, cells[name])]
    if not prose and not images:
        ids = [c for c in columns if c.dtype in (pl.String, pl.Int64) and not _repeats(_cells(c))]
        images = [column.name for column in ids if files.finds_most(label_texts(column))]
        varied = [name for name in varied if name not in images]
        if varied or images:
            return [name for name in varied if leaf_key(name) not in names.LABEL], images
        return [name for name in worded if leaf_key(name) not in names.LABEL], []
    words = {name: _mean_words(cells[name]) for name in prose}
    # A class may have a long name, and a text may be one word.
    texts = [c for c in prose if c in varied or words[c] > _MAX_WORDS_IN_CLASS]
    texts = texts or prose
    if len(exact := [name for name in prose if leaf_key(name) == "text"]) == 1:
        return exact, images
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


def named_label_paths(paths: list[pl.Series]) -> list[str]:
    """Return the paths into nested values whose last step says that they hold labels."""
    known = {"label"} | names.LABEL | names.TAGS
    return [c.name for c in _without_bookkeeping(paths) if leaf_key(c.name) in known]


def likely_labels(columns: list[pl.Series], *, has_header: bool, maybe_none: bool) -> list[str]:
    """Return the columns that could be the label. With `maybe_none`, a name must say so."""
    columns = _without_bookkeeping(columns)
    named = [column for column in columns if leaf_key(column.name) in names.LABEL | {"label"}]
    if filled := [column.name for column in named if _is_filled(column)]:
        return filled
    found = [column.name for column in columns if _is_filled(column) and _holds_classes(column)]
    others = [name for name in found if not _is_origin(name)]
    if not others or "category" in map(name_key, others):  # A source is then the domain.
        found = others
    if not has_header:
        short = [
            c.name for c in columns if len(c) < _ROWS_TO_REPEAT and not _holds_dates(_cells(c))
        ]
        return found or short
    sparse = [column.name for column in named]  # as in a file that is only partly labelled
    if maybe_none:
        return [name for name in found if name_key(name) == "category"] or sparse
    verdicts = [column.name for column in columns if holds_verdicts(column)]
    classes = [name for name in found if name not in verdicts]
    tags = [c.name for c in columns if name_key(c.name) in names.TAGS and c.name not in verdicts]
    # A labelling tool's answers rival any column of classes, but free-form "tags" do not.
    rivals = [name for name in tags if classes and name not in classes and name_key(name) != "tags"]
    return classes + rivals or sparse or tags or found


def are_one_hot(columns: list[pl.Series]) -> bool:
    """Whether several columns hold 0 or 1, with a single 1 in each row."""
    rows = list(zip(*(map(label_key, label_texts(column)) for column in columns), strict=True))
    return len(columns) > 1 and all(row.count("1") == 1 and set(row) <= {"0", "1"} for row in rows)


def holds_verdicts(column: pl.Series) -> bool:
    """Whether a column accepts or rejects each row: in words, or as "accepted" with yes or no."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return False
    keys = set(map(label_key, label_texts(column.unique()))) - {""}
    if _flag_word(column.name):
        return bool(keys) and keys <= _TRUE | _FALSE | _PROGRESS
    has_both = bool(keys & _ACCEPTING and keys & _REJECTING) and len(keys) <= _MAX_VERDICTS
    return has_both or (bool(keys) and keys <= _ACCEPTING | _REJECTING | _PROGRESS)


def rejects(name: str, cell: str) -> bool:
    """Whether a cell of a column that `holds_verdicts` rejects its row's label."""
    if word := _flag_word(name):
        return label_key(cell) in (_FALSE if word in _ACCEPTING else _TRUE)
    return label_key(cell) in _REJECTING


def holds_splits(column: pl.Series) -> bool:
    """Whether every value is the name of a split, such as "train"."""
    keys = set(map(label_key, _cells(column))) if column.dtype == pl.String else set()
    return bool(keys) and keys <= names.SPLITS and name_key(column.name) not in names.LABEL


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
        if names.BOOKKEEPING.isdisjoint(map(name_key, column.name.split(".")))
        and not _CAMEL_CASE_ID.fullmatch(column.name)
        and not _BOOKKEEPING_NAME.fullmatch(leaf_key(column.name))
    ]


def _inputs(columns: list[pl.Series]) -> Iterator[tuple[str, list[Any]]]:
    """Yield the columns of words or images, with their cells: no dates, ids or JSON."""
    for column in filter(_is_filled, _without_bookkeeping(columns)):
        cells = _cells(column)
        if _holds_images(cells) or (
            _holds_words(cells)
            and not _holds_dates(cells)
            and not all(_ID_OR_ADDRESS.fullmatch(cell[:200]) for cell in cells)
            and not all(cell.startswith(('{"', '[{"', "{}", "[]")) for cell in cells)
        ):
            yield column.name, cells


def _is_filled(column: pl.Series) -> bool:
    return len(_cells(column)) >= _MIN_FILLED_SHARE * len(column)


def _holds_images(cells: list[Any]) -> bool:
    return all(map(_is_image, cells))


def _holds_dates(cells: list[Any]) -> bool:
    return sum(isinstance(cell, str) and is_date(cell) for cell in cells) > 0.8 * len(cells)


def _is_prose(name: str, cells: list[Any]) -> bool:
    is_named = leaf_key(name) in names.TEXT | {"text"}
    return _holds_words(cells) and (is_named or _mean_words(cells) >= 3)


def _mean_words(cells: list[str]) -> float:
    return fmean(len(_WORD.findall(cell[:200])) for cell in cells)


def _is_origin(name: str) -> bool:
    return name_key(name).removesuffix("_id").removesuffix("_name") in names.ORIGIN


def _flag_word(name: str) -> str | None:
    """Return "approved" for a column called "is_approved"."""
    return min({leaf_key(name), _last_word(name)} & (_ACCEPTING | _REJECTING), default=None)


def _last_word(name: str) -> str:
    return leaf_key(name).rpartition("_")[2]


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
    if (
        not texts
        or _holds_dates(texts)
        or all(_LONG_ID.fullmatch(text[:200]) for text in texts)
        or fmean(len(text.split()) for text in texts) > _MAX_WORDS_IN_CLASS
    ):
        return False
    return _repeats(texts) or (len(texts) < _ROWS_TO_REPEAT and not all(map(is_number, texts)))


def _repeats(texts: list[str]) -> bool:
    return len(set(texts)) <= 0.7 * len(texts)


def _is_image(cell: object) -> bool:
    if isinstance(cell, str | os.PathLike):
        return "." + str(cell).strip().lower().rpartition(".")[2] in IMAGE_SUFFIXES
    stored = isinstance(cell, dict) and cell.keys() == {"bytes", "path"}
    return stored or isinstance(cell, bytes) or hasattr(cell, "getpixel")
