"""Score predictions against labels that arrive in pieces."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.metrics import f1_of_counts
from afield.io.classes import has_label
from afield.io.labels import label_text
from afield.predictions import Predictions


class ScoreCounts:
    """Counts over the rows that have an input and a label. A label that is no class is an error.

    Attributes:
        unknown: How often each such label came.
        empty: How many rows had no input.

    """

    def __init__(self) -> None:
        # By the label's text, since the models of two domains may have different classes.
        self._hits: Counter[str] = Counter()
        self._true: Counter[str] = Counter()
        self._predicted: Counter[str] = Counter()
        self.unknown: Counter[str] = Counter()
        self.rows = self.empty = self._right = 0

    def __iadd__(self, other: "ScoreCounts") -> "ScoreCounts":
        for name, count in vars(other).items():
            vars(self)[name] += count
        return self

    def add(self, labels: NDArray[Any] | None, predictions: Predictions) -> "ScoreCounts":
        """Count some more rows. Those whose answer is the user's own label are left out."""
        self.empty += int((~predictions.present).sum())
        if labels is None:
            return self
        rows = has_label(labels) & predictions.present & ~predictions.labelled
        space, predicted = predictions.label_space, predictions.indicators[rows]
        true, others = space.indicators(labels[rows])
        self.rows += len(true)
        self._right += int(predictions[rows].is_right(labels[rows]).sum())
        names = list(map(label_text, space.values))
        for counter, matrix in zip(
            self._counters, (true & predicted, true, predicted), strict=True
        ):
            counter.update(dict(zip(names, matrix.sum(axis=0).tolist(), strict=True)))
        self.unknown.update(map(label_text, others))
        return self

    @property
    def _counters(self) -> tuple[Counter[str], ...]:
        return self._hits, self._true, self._predicted

    @property
    def is_scored(self) -> bool:
        """Whether any label was a class of the model."""
        return self._true.total() > 0

    @property
    def accuracy(self) -> float:
        """The share of rows that are right; with several labels a row, wholly right."""
        return self._right / self.rows

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that occur."""
        true = self._true + self.unknown
        counts = (self._hits, true, self._predicted)
        return f1_of_counts(*(np.array([count[name] for name in sorted(true)]) for count in counts))
