"""What a model's labels are, and how they are written as numbers and back."""

import importlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from afield.errors import AfieldError
from afield.io.classes import (
    NO_CLASS,
    UNLABELLED,
    Codes,
    as_column,
    class_codes,
    has_label,
    is_collection,
    match_classes,
    number_values,
    value_array,
)
from afield.io.inputs import is_missing
from afield.io.labels import label_key

Form = Literal["values", "lists", "matrix", "pandas", "polars"]
"""How a caller gives labels: one value a row, a list a row, or a 0/1 matrix or frame."""


@dataclass(frozen=True)
class LabelSpace:
    """The classes, in the order of a head's logits, and how many of them a row has."""

    values: tuple[Any, ...]
    multi_label: bool = False  # any number of them, rather than exactly one
    thresholds: tuple[float, ...] = ()  # if so, the probability from which each is predicted
    form: Form = "values"
    columns: tuple[Any, ...] = ()  # of a matrix or a frame, with any that no row had

    @classmethod
    def of(cls, labels: NDArray[Any], order: tuple[Any, ...] = ()) -> "LabelSpace":
        """The labels that occur, sorted or in this order. Lists of one label each are classes."""
        lists = [each for each in labels if is_collection(each)] if is_multi_label(labels) else []
        multi_label = any(len(each) != 1 for each in lists)
        values = number_values(flattened(labels)[0])[0].tolist()
        return cls(tuple(sorted(values, key=order.index) if order else values), multi_label)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def classes(self) -> NDArray[Any]:
        """The values as an array."""
        return value_array(list(self.values))

    def extended(self, values: list[Any]) -> "LabelSpace":
        """With these new classes at the end."""
        thresholds = (0.5,) * len(values) if self.multi_label else ()
        return replace(
            self, values=(*self.values, *values), thresholds=self.thresholds + thresholds
        )

    def including(self, column: NDArray[Any]) -> "LabelSpace":
        """With a new class for each label in the column that names none, but for `NO_CLASS`."""
        spellings = {label_key(label): label for label in self.indicators(column)[1][::-1]}
        spellings.pop(NO_CLASS, None)
        return self.extended([spellings[key] for key in sorted(spellings)])

    def column(self, labels: Any, rows: int) -> NDArray[Any]:
        """A caller's labels as this space has them: a value a row, or a list. None is no label."""
        # [0, 1] is two labels where lists were fitted, and in a column that was read before.
        is_column = isinstance(labels, np.ndarray) and labels.ndim == 1
        if is_column or (self.form == "lists" and isinstance(labels, list | tuple)):
            column = as_column(labels, rows, "labels", lists=True)
        else:
            column = label_column(labels, rows, self.columns)[0]
        if self.multi_label:
            return _objects([_as_list(each) for each in column])
        if not is_multi_label(column):
            return column
        lists = [_as_list(each) or [None] for each in column]
        if several := [each for each in lists if len(each) > 1]:
            raise AfieldError(
                f"A row has the labels {several[0]!r:.60}, but this model gives a row one class. "
                "Keep one, or fit on rows that have several."
            )
        return _objects([each[0] for each in lists])

    def encode(self, labels: Any, rows: int) -> NDArray[Any]:
        """Class numbers, with `UNLABELLED` in gaps; for several labels a row, `indicators`."""
        column = self.column(labels, rows)
        codes = class_codes(flattened(column)[0], self.classes)  # which refuses an unknown label
        return self.indicators(column)[0] if self.multi_label else codes

    def indicators(self, column: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Whether each row has each class, and every label in the column that is no class."""
        labels, rows = flattened(column)
        codes, _ = match_classes(labels, self.classes)
        matrix = np.zeros((len(column), len(self)), dtype=bool)
        matrix[rows[codes != UNLABELLED], codes[codes != UNLABELLED]] = True
        others = [label for label in labels[codes == UNLABELLED] if not is_missing(label)]
        return matrix, _objects(others)

    def has_other_label(self, column: NDArray[Any]) -> NDArray[np.bool_]:
        """Which rows have a label that is no class."""
        labels, rows = flattened(column)
        other = (match_classes(labels, self.classes)[0] == UNLABELLED) & has_label(labels)
        return np.isin(np.arange(len(column)), rows[other])

    def decode(self, codes: Codes) -> NDArray[Any]:
        """The labels that these class numbers stand for; None for `UNLABELLED`."""
        labels: NDArray[Any] = self.classes[codes]
        if (missing := codes == UNLABELLED).any():
            labels = labels.astype(object)
            labels[missing] = None
        return labels

    def lists(self, indicators: NDArray[np.bool_], present: NDArray[np.bool_]) -> NDArray[Any]:
        """Each row's labels as a list; None where it is not present."""
        rows = zip(indicators.tolist(), present.tolist(), strict=True)
        return _objects([list(compress(self.values, row)) if has else None for row, has in rows])

    def table(self, indicators: NDArray[np.bool_]) -> Any:
        """The 0/1 matrix or frame, with the columns that `fit` was given and any new classes."""
        names = list(dict.fromkeys((*self.columns, *self.values)))
        matrix = np.zeros((len(indicators), len(names)), dtype=np.int64)
        matrix[:, [names.index(value) for value in self.values]] = indicators
        if self.form == "matrix":
            return matrix
        return importlib.import_module(self.form).DataFrame(dict(zip(names, matrix.T, strict=True)))


def label_column(
    given: Any, rows: int, columns: tuple[Any, ...] = ()
) -> tuple[NDArray[Any], Form, tuple[Any, ...]]:
    """A value, a list or None for each row; the form that they came in; and its columns.

    A bare matrix that is as wide as `columns` takes their names.
    """
    if hasattr(given, "toarray"):
        given = given.toarray()
    if (matrix := _indicator_matrix(given)) is None:
        column = as_column(given, rows, "labels", lists=True)
        return column, "lists" if is_multi_label(column) else "values", ()
    unnamed = columns if len(columns) == matrix.shape[1] else range(matrix.shape[1])
    names = tuple(getattr(given, "columns", unnamed))
    lists = [None if np.isnan(row).all() else list(compress(names, row == 1)) for row in matrix]
    form: Form = "pandas" if hasattr(given, "iloc") else "polars"
    column = as_column(_objects(lists), rows, "labels", lists=True)
    return column, form if hasattr(given, "columns") else "matrix", names


def is_multi_label(column: NDArray[Any]) -> bool:
    """Whether a column holds lists of labels."""
    return column.dtype == object and any(map(is_collection, column))


def flattened(column: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """Every label of a column, one after the other, and the row of each."""
    if not is_multi_label(column):
        return column, np.arange(len(column))
    lists = [_as_list(each) or [] for each in column]
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    return _objects([label for each in lists for label in each]), rows


def _indicator_matrix(given: Any) -> NDArray[np.float64] | None:
    """Rows of two or more numbers that are all 0 or 1. A row of None or NaN has no labels."""
    if hasattr(given, "columns"):
        given = given.to_numpy()
    if isinstance(given, np.ndarray) and given.dtype.kind in "biuf":
        rows: Any = given
    elif isinstance(given, list | tuple | np.ndarray):
        first = next((row for row in given if not is_missing(row)), None)
        if not isinstance(first, list | tuple | np.ndarray) or any(
            isinstance(x, str) for x in first
        ):
            return None
        rows = [[None] * len(first) if is_missing(row) else row for row in given]
    else:
        return None
    try:
        matrix = np.asarray(rows, dtype=np.float64)
    except (TypeError, ValueError):  # lists of other lengths, or of names
        return None
    wide = matrix.ndim == 2 and matrix.shape[1] > 1
    return matrix if wide and np.isin(matrix[~np.isnan(matrix)], (0, 1)).all() else None


def _as_list(labels: Any) -> list[Any] | None:
    if is_collection(labels):
        return [label for label in dict.fromkeys(labels) if not is_missing(label)]
    return None if is_missing(labels) else [labels]


def _objects(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, dtype=object, count=len(values))
