"""The forms in which a table gives several labels a row: telling them, reading and writing them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from afield.io.labels import is_number, label_key, label_text

# A row's labels as they stand: one cell's text, a list's items, or a text for each label column.
Cell = str | tuple[str, ...]

SEPARATORS = ",;|#"
_YES = frozenset({"1", "true", "yes", "y", "x", "✓"})
_YES_OR_NO = _YES | {"0", "false", "no", "n", ""}
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_DIGITS = re.compile(r"[\d.\s]*")
_MIN_CONFIRMED_SHARE = 0.5  # of joined cells; a rare label may occur in no other cell
_MIN_CONFIRMED_PHRASES = 0.8


@dataclass(frozen=True)
class LabelFormat:
    """How a table gave several labels a row, so that predictions can be written alike.

    Attributes:
        form: "lists"; "joined", as in `a;b`; "indicators", a 0/1 column for each label; "vectors",
            0/1 lists; or "repeated", several columns that each hold a label.
        separator: Between joined labels.
        columns: The names of the indicator or repeated columns, or a vector's places from "0".

    """

    form: Literal["lists", "joined", "indicators", "vectors", "repeated"] = "lists"
    separator: str = ""
    columns: tuple[str, ...] = ()

    def labels_in(self, cell: Cell) -> list[str] | None:
        """Return a row's labels, or None if it has not been labelled."""
        if cell == "" or (self.form in ("indicators", "repeated") and not any(cell)):
            return None
        items = list_items(cell)
        if items is None:
            items = tuple(str(cell).split(self.separator)) if self.separator else (str(cell),)
        if self.form in ("indicators", "vectors"):
            marks = zip(self.columns, items, strict=True)
            return [label for label, mark in marks if label_key(mark) in _YES]
        return list(dict.fromkeys(filter(None, map(str.strip, items))))

    def to_columns(self, name: str, rows: Sequence[Sequence[Any] | None]) -> dict[str, pl.Series]:
        """Return each row's labels, or None, as columns of this form, whose names start so."""
        texts = [None if row is None else list(map(label_text, row)) for row in rows]
        lists = pl.Series(texts, dtype=pl.List(pl.String))
        if self.form == "lists":
            return {name: lists}
        if self.form == "joined":
            return {name: lists.list.join(self.separator)}
        if self.form == "repeated":
            last = len(self.columns) - 1  # which takes all that the others have no room for
            cells = [lists.list.get(place, null_on_oob=True) for place in range(last)]
            cells.append(lists.list.slice(last).list.join(";").replace("", None))
            return {f"{name}_{place}": cell for place, cell in enumerate(cells, 1)}
        marks = {
            f"{name}_{label}": lists.list.contains(label).cast(pl.Int8) for label in self.columns
        }
        if self.form == "indicators":
            return marks
        vectors = pl.DataFrame(marks).select(pl.concat_list(pl.all())).to_series()
        return {name: pl.select(pl.when(lists.is_not_null()).then(vectors)).to_series()}


def listed_format(cells: Mapping[Cell, int], columns: Sequence[str]) -> LabelFormat | None:
    """Return the form of several label columns, or of one that holds lists; otherwise None."""
    if len(columns) > 1:
        booleans_only = are_booleans({text for cell in cells for text in cell})
        return LabelFormat("indicators" if booleans_only else "repeated", columns=tuple(columns))
    lists = [list_items(cell) for cell in cells]
    if all(items is None for items in lists):
        return None
    widths = {len(items or ()) for items in lists}
    booleans_only = are_booleans({text for items in lists for text in items or ()})
    if booleans_only and len(widths) == 1 and max(widths) > 1:
        return LabelFormat("vectors", columns=tuple(map(str, range(max(widths)))))
    return LabelFormat("lists")


def are_booleans(texts: set[str]) -> bool:
    """Whether these cells only say yes or no, as 0 and 1 do."""
    return all(label_key(text) in _YES_OR_NO for text in texts)


@dataclass(frozen=True)
class SeparatorGuess:
    """The evidence that a column's cells are labels joined by a separator."""

    separator: str
    example: str
    confirmed: float  # the share of joined cells whose every part occurs in another cell too
    is_certain: bool


def guess_separator(cells: Mapping[str, int]) -> SeparatorGuess | None:
    """Return the likeliest separator, or None if no cell has two parts."""
    found = filter(None, (_evidence_for(cells, separator) for separator in SEPARATORS))
    return max(found, key=lambda guess: (guess.is_certain, guess.confirmed), default=None)


def _evidence_for(cells: Mapping[str, int], separator: str) -> SeparatorGuess | None:
    parts = {cell: {label_key(part) for part in cell.split(separator)} - {""} for cell in cells}
    joined = [cell for cell in cells if len(parts[cell]) > 1]
    if all(map(is_number, joined)):  # a decimal comma
        return None
    distinct = set(map(frozenset, parts.values()))
    uses = Counter(part for labels in distinct for part in labels)
    confirmed = [cell for cell in joined if all(uses[part] > 1 for part in parts[cell])]
    share = sum(cells[cell] for cell in confirmed) / sum(cells[cell] for cell in joined)
    example = max(confirmed or joined, key=cells.__getitem__)
    # "Billing, other" is also a way to name a class, and "a|b" in every cell a path to one.
    is_phrase = ", " in example and (len(confirmed) == 1 or share < _MIN_CONFIRMED_PHRASES)
    is_certain = (
        share >= _MIN_CONFIRMED_SHARE and not is_phrase and len(set(map(len, distinct))) > 1
    )
    return SeparatorGuess(separator, example, share, is_certain)


def list_items(text: Cell) -> tuple[str, ...] | None:
    """Return the items of a list, also one that JSON, Python or NumPy wrote as text; else None."""
    if not isinstance(text, str):
        return text
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    with suppress(ValueError, RecursionError):
        return items_of(json.loads(text))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text.startswith("{'") and "': " in text:
            return items_of(ast.literal_eval(text))
        if (text[0] == "[" or text[1] in "'\"") and (quoted := _QUOTED.findall(text)):
            return tuple(map(ast.literal_eval, quoted))
    if text[0] == "[" and ("," in text or _DIGITS.fullmatch(text[1:-1])):
        return tuple(item.strip(" .") for item in text[1:-1].split("," if "," in text else None))
    return None  # such as the class "[deleted]"


def items_of(value: Any) -> tuple[str, ...]:
    """Return the labels in a list, in {"a": 1, "b": 0}, or under an object's only key."""
    if isinstance(value, dict):
        marks = {str(key): label_text(mark) for key, mark in value.items()}
        if are_booleans(set(marks.values())):
            return tuple(key for key, mark in marks.items() if label_key(mark) in _YES)
        return items_of(*value.values()) if len(value) == 1 else (label_text(value),)
    return tuple(map(_item_text, value if isinstance(value, list | tuple | set) else [value]))


def _item_text(item: Any) -> str:
    """A list of words within a list is a path in a taxonomy."""
    is_path = isinstance(item, list) and all(isinstance(step, str) for step in item)
    return " > ".join(item) if is_path else label_text(item)
