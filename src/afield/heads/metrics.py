"""Scores of predictions, from 0 to 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Logits, softmax
from afield.io.classes import Codes


def f1_of_counts(hits: NDArray[Any], true: NDArray[Any], predicted: NDArray[Any]) -> float:
    """Macro-F1 over the classes that occur in the truth, from three counts for each class."""
    occurs = true > 0
    return float((2 * hits[occurs] / (true + predicted)[occurs]).mean())


def macro_f1(labels: Codes, predictions: Codes) -> float:
    """The unweighted mean of the F1 of each class that occurs in `labels`."""
    size = int(max(labels.max(), predictions.max())) + 1
    parts = (labels[labels == predictions], labels, predictions)
    return f1_of_counts(*(np.bincount(part, minlength=size) for part in parts))


def soft_f1(labels: Codes, logits: Logits) -> float:
    """Macro-F1 in which a close call splits its vote, so that it varies less by chance."""
    votes, size = softmax(4 * logits), logits.shape[1]
    hits = np.bincount(labels, votes[np.arange(len(labels)), labels], size)
    return f1_of_counts(hits, np.bincount(labels, minlength=size), votes.sum(axis=0))
