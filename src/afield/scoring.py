"""Score predictions against labels that arrive in pieces."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Logits
from afield.heads.metrics import f1_of_counts
from afield.io.classes import UNLABELLED, has_label, match_classes
from afield.io.labels import label_text


class ScoreCounts:
    """Counts over the rows that have an input and a label. A label that is no class is an error.

    Attributes:
        unknown: How often each such label came.
        empty: How many rows had no input.

    """

    def __init__(self, classes: NDArray[Any]) -> None:
        self._classes = classes
        self._hits, self._true, self._predicted = np.zeros((3, len(classes)), dtype=np.int64)
        self.unknown: Counter[str] = Counter()
        self.empty = 0

    def __iadd__(self, other: "ScoreCounts") -> "ScoreCounts":
        self._hits += other._hits
        self._true += other._true
        self._predicted += other._predicted
        self.unknown += other.unknown
        self.empty += other.empty
        return self

    def add(self, labels: NDArray[Any] | None, probabilities: Logits) -> "ScoreCounts":
        """Count some more rows."""
        empty = np.isnan(probabilities[:, 0])
        self.empty += int(empty.sum())
        if labels is None:
            return self
        rows = has_label(labels) & ~empty
        true, _ = match_classes(labels[rows], self._classes)
        predicted = probabilities[rows].argmax(axis=1)
        np.add.at(self._hits, true[true == predicted], 1)
        np.add.at(self._true, true[true != UNLABELLED], 1)
        np.add.at(self._predicted, predicted, 1)
        self.unknown.update(map(label_text, labels[rows][true == UNLABELLED]))
        return self

    @property
    def rows(self) -> int:
        """How many rows were scored."""
        return int(self._predicted.sum())

    @property
    def accuracy(self) -> float:
        """The share of rows that are right."""
        return int(self._hits.sum()) / self.rows

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that occur."""
        never = (0, len(self.unknown))
        true = np.concatenate([self._true, list(self.unknown.values())])
        return f1_of_counts(np.pad(self._hits, never), true, np.pad(self._predicted, never))
