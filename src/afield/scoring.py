"""Score predictions against labels that arrive in pieces."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.metrics import f1_of_counts
from afield.io.classes import UNLABELLED, has_label, match_classes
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
        self.rows = self.empty = 0

    def __iadd__(self, other: "ScoreCounts") -> "ScoreCounts":
        for name, count in vars(other).items():
            vars(self)[name] += count
        return self

    def add(self, labels: NDArray[Any] | None, predictions: Predictions) -> "ScoreCounts":
        """Count some more rows."""
        self.empty += int((~predictions.present).sum())
        if labels is None:
            return self
        rows = has_label(labels) & predictions.present
        true, _ = match_classes(labels[rows], predictions.classes)
        predicted = predictions.codes[rows]
        names = np.array([label_text(value) for value in predictions.classes], dtype=object)
        self.rows += len(true)
        self._hits.update(names[true[true == predicted]])
        self._true.update(names[true[true != UNLABELLED]])
        self._predicted.update(names[predicted])
        self.unknown.update(map(label_text, labels[rows][true == UNLABELLED]))
        return self

    @property
    def accuracy(self) -> float:
        """The share of rows that are right."""
        return self._hits.total() / self.rows

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that occur."""
        true = self._true + self.unknown
        counts = (self._hits, true, self._predicted)
        return f1_of_counts(*(np.array([count[name] for name in sorted(true)]) for count in counts))
