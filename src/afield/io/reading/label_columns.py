"""Settle what a source's label columns hold, one class a row or several labels, and read them."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl
from numpy.typing import NDArray

from afield.errors import AfieldError, listing
from afield.io.classes import value_array
from afield.io.label_format import (
    Cell,
    LabelFormat,
    SeparatorGuess,
    are_booleans,
    guess_separator,
    list_items,
    listed_format,
)
from afield.io.labels import merged_spellings, why_not_classes
from afield.io.options import NO_SEPARATOR, ReadOptions
from afield.io.reading import cells
from afield.io.reading.guessing import rejects
from afield.io.reading.parts import Part

logger = logging.getLogger(__name__)


class LabelReader:
    """The labels of all parts, in one spelling and of one kind.

    Attributes:
        format: None for one class a row, as one-hot columns and lists of one label also are.

    """

    def __init__(self, parts: Sequence[Part], options: ReadOptions) -> None:
        # By the number of each part that has usable labels; None where a cell is one class.
        self._formats: dict[int, LabelFormat | None] = {}
        several, spellings = [], Counter[str]()
        for number, part in enumerate(parts):
            if not part.roles.labels:
                continue
            try:
                found = _format_of(part, options)
                counts, has_several = _checked_counts(part, found, options)
            except AfieldError as error:
                if options.purpose != "predict":
                    raise
                logger.warning("%s Until then it is not used as labels.", error)
                continue
            self._formats[number] = found
            if has_several or options.multilabel:
                several.append(found or LabelFormat())
            if not part.table.keeps_values:
                spellings += counts
        self.format = several[0] if several else None
        self._spellings = merged_spellings(spellings, "labels")

    def read(self, frame: pl.DataFrame, part: Part, number: int) -> NDArray[Any] | None:
        """Return the labels of some rows of a part, or None if the source has none at all."""
        if number not in self._formats:
            return value_array([None] * frame.height) if self._formats else None
        given, found = cells.label_cells(frame, part.roles.labels), self._formats[number]
        if part.table.keeps_values and (found is None or found.form == "lists"):
            values = cells.label_values(frame[part.roles.labels[0]])
            rows = [_own_values(found, *row) for row in zip(values, given, strict=True)]
        else:
            spelt = {cell: self._canonical(_labels_in(found, cell)) for cell in set(given)}
            rows = [spelt[cell] for cell in given]
        for column in part.roles.verdicts:
            verdicts = zip(rows, cells.label_texts(frame[column]), strict=True)
            rows = [None if rejects(column, verdict) else row for row, verdict in verdicts]
        if self.format is None:
            return value_array([row[0] if row else None for row in rows])
        return value_array([None if row is None else list(row) for row in rows])

    def _canonical(self, labels: list[str] | None) -> list[str] | None:
        return labels and list(dict.fromkeys(self._spellings.get(text, text) for text in labels))


def _labels_in(found: LabelFormat | None, cell: Cell) -> list[str] | None:
    if found is not None:
        return found.labels_in(cell)
    return [str(cell)] if cell else None


def _own_values(found: LabelFormat | None, value: Any, cell: Cell) -> list[Any] | None:
    """A frame's labels stay Python values."""
    if isinstance(value, list | tuple | set):
        return [label for label in value if label is not None]
    if found is None:
        return [value] if cell else None
    return found.labels_in(cell)


def _format_of(part: Part, options: ReadOptions) -> LabelFormat | None:
    given, columns = part.counts.labels, part.roles.labels
    separator = options.label_separator or options.remembered.get("label_separator")
    if separator == NO_SEPARATOR and all(isinstance(cell, str) for cell in given):
        return None
    listed = listed_format(given, columns)
    if listed is not None and listed.form == "repeated":
        _check_not_indicators(part)
    # Lists may stand among joined cells, as "[]" does for a row with no label.
    texts = {str(cell): rows for cell, rows in given.items() if list_items(cell) is None}
    if listed is not None and (not texts or separator == NO_SEPARATOR):
        return listed
    if separator is not None:
        return LabelFormat("joined", separator)
    guess = guess_separator(texts)
    spaced = (text for text in texts if " " in text and set(text.split()) <= texts.keys())
    if guess is None and options.multilabel is None and (example := next(spaced, None)):
        guess = SeparatorGuess(" ", example, confirmed=0, is_certain=False)
    if guess is None or (options.multilabel is False and not guess.is_certain):
        return listed
    if guess.is_certain or options.multilabel:
        if options.multilabel is None:
            note = "%s: reading %r as several labels; `label_separator=none` makes it one class."
            logger.warning(note, part.table.name, guess.example)
        return LabelFormat("joined", guess.separator)
    if guess.confirmed:
        raise AfieldError(
            f"{_subject(part)} holds {guess.example!r}, which could be one class or several "
            "labels. Settle it with `label_separator=none` or "
            f"`label_separator='{guess.separator}'`."
        )
    note = "%s: reading %r as one class; `label_separator='%s'` makes it several labels."
    logger.warning(note, part.table.name, guess.example, guess.separator)
    return listed


def _check_not_indicators(part: Part) -> None:
    """Columns that say yes or no, in other words or with an odd cell, do not hold label names."""
    counts = Counter[str]()
    for cell, rows in part.counts.labels.items():
        for text in filter(None, cell):
            counts[text] += rows
    odd = [text for text in counts if not are_booleans({text})]
    # Labels may be numbered from 0 too, but then no row has one twice.
    two = list(counts) if len(counts) <= 2 else ["0", "1"]
    has_twice = any(cell.count(text) > 1 for cell in part.counts.labels for text in two)
    are_numbered = all(map(str.isdecimal, odd)) and not has_twice
    are_few = 2 * sum(counts[text] for text in odd) < counts.total()
    if (are_few and not are_numbered) or (has_twice and len(counts) <= 2):
        raise AfieldError(
            f"{_subject(part)} holds {listing(odd, 3)}. Make each cell 0, 1 or empty."
        )


def _checked_counts(
    part: Part, found: LabelFormat | None, options: ReadOptions
) -> tuple[Counter[str], bool]:
    """Return how many rows have each label, and whether the rows are more than plain classes."""
    counts, sizes = Counter[str](), Counter[int]()
    for cell, rows in part.counts.labels.items():
        if (labels := _labels_in(found, cell)) is not None:
            counts.update(dict.fromkeys(labels, rows))
            sizes[len(labels)] += rows
    if nested := [label for label in counts if found and list_items(label) is not None]:
        raise AfieldError(
            f"{_subject(part)} holds {listing(nested, 1)}, which is not a label of the whole row. "
            "Name another column, or a path into this one, with `label=`."
        )
    if problem := why_not_classes(counts):
        raise AfieldError(f"{_subject(part)} {problem}, or name another column with `label=`.")
    # A row of zeros says that no label applies; an empty list may just be unlabelled.
    has_zero_row = 0 in sizes and found is not None and found.form in ("indicators", "vectors")
    has_several = max(sizes, default=0) > 1 or has_zero_row
    if has_several and options.multilabel is False:
        raise AfieldError(
            f"{_subject(part)} has rows with several labels or none, where one class a row is "
            "needed. Keep one label a row, or read each cell as one with `label_separator=none`."
        )
    if has_several and sizes[0] and not has_zero_row and options.purpose == "fit":
        note = "%s: rows with [], which means that no label applies: %d. Remove unlabelled ones."
        logger.warning(note, part.table.name, sizes[0])
    return counts, has_several


def _subject(part: Part) -> str:
    return f"The column {listing(part.roles.labels, 3)} of {part.table.name}"
