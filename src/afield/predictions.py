"""A model's answers: the one place where probabilities become labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Logits, Probabilities, sigmoid, softmax
from afield.io.classes import UNLABELLED, Codes, class_codes
from afield.io.labels import label_text
from afield.labels import LabelSpace

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Predictions:
    """An answer for each row. A row that has no input has the label None, and NaN elsewhere.

    Attributes:
        probabilities: A row for each input and a column for each of `classes`. With one class a
            row they sum to 1, as they assume that some class fits.
        unknown: The chance that no class fits.
        labelled: Whether the answer is a label that the user gave.

    """

    label_space: LabelSpace
    probabilities: Probabilities
    unknown: Probabilities
    labelled: NDArray[np.bool_]

    @classmethod
    def from_logits(
        cls, label_space: LabelSpace, logits: Logits, unknown: Probabilities | None = None
    ) -> "Predictions":
        """With several labels a row, `unknown` is the chance that a row has none."""
        if label_space.multi_label:
            probabilities = sigmoid(logits)
            unknown = (1 - probabilities).prod(axis=1)
        else:
            probabilities = softmax(logits)
            unknown = 0 * probabilities[:, 0] if unknown is None else unknown
        return cls(label_space, probabilities, unknown, np.zeros(len(logits), dtype=bool))

    @classmethod
    def empty(cls, label_space: LabelSpace, rows: int) -> "Predictions":
        """For rows that have no input."""
        return cls.from_logits(label_space, np.full((rows, len(label_space)), np.nan))

    @classmethod
    def concatenate(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """The rows of these parts, of which there is at least one, in order."""
        columns = zip(*(part._columns for part in parts), strict=True)
        return cls(parts[0].label_space, *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Any) -> "Predictions":
        """The rows of a slice, a mask or an array of indices."""
        return Predictions(self.label_space, *(column[rows] for column in self._columns))

    def in_space(self, label_space: LabelSpace) -> "Predictions":
        """The same answers among more classes, of which the further ones have no chance."""
        probabilities = np.tile(0 * self.probabilities[:, :1], len(label_space))
        probabilities[:, class_codes(self.classes, label_space.classes)] = self.probabilities
        return Predictions(label_space, probabilities, self.unknown, self.labelled)

    def is_right(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        """Which rows have just these labels."""
        same = (self.indicators == self.label_space.indicators(labels)[0]).all(axis=1)
        return np.asarray(same & ~self.label_space.has_other_label(labels))

    def accepted(self, threshold: float) -> NDArray[np.bool_]:
        """Which rows need no person: those with this confidence, and those with their own label."""
        return np.asarray(self.confidence >= np.where(self.labelled, min(threshold, 1), threshold))

    def with_labels(self, rows: Codes, indicators: NDArray[np.bool_]) -> "Predictions":
        """These rows get the user's own labels, as a 0/1 matrix. With none, no class fits."""
        probabilities, unknown, labelled = (column.copy() for column in self._columns)
        rows, indicators = rows[self.present[rows]], indicators[self.present[rows]]
        has_class = indicators.any(axis=1)
        replaced = has_class | self.label_space.multi_label
        probabilities[rows[replaced]] = indicators[replaced]
        unknown[rows], labelled[rows] = ~has_class, True
        return Predictions(self.label_space, probabilities, unknown, labelled)

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `probabilities`."""
        return self.label_space.classes

    @property
    def present(self) -> NDArray[np.bool_]:
        """Which rows have an answer."""
        return np.asarray(np.isfinite(self.probabilities[:, 0]))

    @cached_property
    def codes(self) -> Codes:
        """Each row's likeliest class as its place in `classes`, or -1."""
        return np.where(self.present, self.probabilities.argmax(axis=1), UNLABELLED)

    @cached_property
    def indicators(self) -> NDArray[np.bool_]:
        """Whether each row is given each of `classes`."""
        if self.label_space.multi_label:
            return np.asarray(self.probabilities >= self.label_space.thresholds)
        return np.asarray(self.codes[:, None] == np.arange(len(self.label_space)))

    @property
    def labels(self) -> Any:
        """Each row's label or labels, in the form that `fit` was given."""
        space = self.label_space
        if space.form == "lists":
            return space.lists(self.indicators, self.present)
        return self.values if space.form == "values" else space.table(self.indicators)

    @property
    def values(self) -> NDArray[Any]:
        """Each row's class, or with several labels a row the list of them."""
        if self.label_space.multi_label:
            return self.label_space.lists(self.indicators, self.present)
        return self.label_space.decode(self.codes)

    @cached_property
    def confidence(self) -> Probabilities:
        """The chance that the label is right. Of several, that of the least likely."""
        if not self.label_space.multi_label:
            return np.asarray(self.probabilities.max(axis=1) * (1 - self.unknown))
        lowest = np.where(self.indicators, self.probabilities, 1).min(axis=1)
        return np.where(self.indicators.any(axis=1), lowest, self.unknown)

    @property
    def counts(self) -> Codes:
        """How many rows got each of `classes`."""
        return np.asarray(self.indicators.sum(axis=0))

    def to_frame(self, *, probabilities: bool = True) -> "pl.DataFrame":
        """`prediction`, `confidence` and `unknown`, then `probability_CLASS` for each class."""
        import polars as pl

        labels = pl.Series("prediction", self.label_space.values, strict=False)
        if self.label_space.multi_label:
            lists = self.values.tolist()
            labels = pl.Series(labels.name, lists, pl.List(labels.dtype), strict=False)
        else:
            labels = labels.gather(pl.Series(self.codes).set(pl.Series(~self.present), None))
        numbers = {"confidence": self.confidence, "unknown": self.unknown}
        if probabilities:
            names = (f"probability_{label_text(value)}" for value in self.label_space.values)
            numbers |= dict(zip(names, self.probabilities.T, strict=True))
        return pl.DataFrame(numbers, nan_to_null=True).insert_column(0, labels)

    @property
    def _columns(self) -> tuple[NDArray[Any], ...]:
        return self.probabilities, self.unknown, self.labelled
