"""A model's answers: the one place where probabilities become labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Probabilities
from afield.io.classes import UNLABELLED, Codes
from afield.io.labels import label_text
from afield.labels import LabelSpace

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Predictions:
    """An answer for each row. A row that has no input has the label None, and NaN elsewhere.

    Attributes:
        probabilities: A row for each input and a column for each of `classes`.

    """

    label_space: LabelSpace
    probabilities: Probabilities

    @classmethod
    def empty(cls, label_space: LabelSpace, rows: int) -> "Predictions":
        """For rows that have no input."""
        return cls(label_space, np.full((rows, len(label_space)), np.nan))

    @classmethod
    def concatenate(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """The rows of these parts, of which there is at least one, in order."""
        return cls(parts[0].label_space, np.concatenate([part.probabilities for part in parts]))

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Any) -> "Predictions":
        """The rows of a slice, a mask or an array of indices."""
        return Predictions(self.label_space, self.probabilities[rows])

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
        """Each row's label as its place in `classes`, or -1."""
        return np.where(self.present, self.probabilities.argmax(axis=1), UNLABELLED)

    @property
    def labels(self) -> NDArray[Any]:
        """Each row's label."""
        return self.label_space.decode(self.codes)

    @property
    def confidence(self) -> Probabilities:
        """The chance that the label is right."""
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def counts(self) -> Codes:
        """How many rows got each of `classes`."""
        return np.bincount(self.codes[self.present], minlength=len(self.label_space))

    def to_frame(self, *, probabilities: bool = True) -> "pl.DataFrame":
        """`prediction` and `confidence`, then `probability_CLASS` for each class."""
        import polars as pl

        codes = pl.Series(self.codes).set(pl.Series(~self.present), None)
        numbers = {"confidence": self.confidence}
        if probabilities:
            names = (f"probability_{label_text(value)}" for value in self.label_space.values)
            numbers |= dict(zip(names, self.probabilities.T, strict=True))
        labels = pl.Series("prediction", self.label_space.values, strict=False).gather(codes)
        return pl.DataFrame(numbers, nan_to_null=True).insert_column(0, labels)
