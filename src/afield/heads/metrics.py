"""Scores of predictions, from 0 to 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Logits, sigmoid, softmax


def f1_of_counts(hits: NDArray[Any], true: NDArray[Any], predicted: NDArray[Any]) -> float:
    """Macro-F1 over the classes that occur in the truth, from three counts for each class."""
    occurs = true > 0
    return float((2 * hits[occurs] / (true + predicted)[occurs]).mean()) if occurs.any() else 0.0


def macro_f1(labels: NDArray[Any], predictions: NDArray[Any]) -> float:
    """The unweighted mean F1 of the classes that occur: class numbers, or boolean matrices."""
    if labels.ndim == 2:
        hits = (labels * predictions).sum(axis=0)
        return f1_of_counts(hits, labels.sum(axis=0), predictions.sum(axis=0))
    size = int(max(labels.max(), predictions.max())) + 1
    parts = (labels[labels == predictions], labels, predictions)
    return f1_of_counts(*(np.bincount(part, minlength=size) for part in parts))


def soft_f1(labels: NDArray[Any], logits: Logits) -> float:
    """Macro-F1 in which a close call splits its vote, so that it varies less by chance."""
    if labels.ndim == 2:
        return macro_f1(labels, sigmoid(4 * logits))
    votes, size = softmax(4 * logits), logits.shape[1]
    hits = np.bincount(labels, votes[np.arange(len(labels)), labels], size)
    return f1_of_counts(hits, np.bincount(labels, minlength=size), votes.sum(axis=0))


def best_f1(labels: NDArray[np.bool_], logits: Logits) -> float:
    """With several labels a row, the macro-F1 at each one's best threshold."""
    truth = np.take_along_axis(labels.T, np.argsort(-logits.T, axis=1), axis=1)
    hits = np.cumsum(truth, axis=1)
    scores = (2 * hits / (hits[:, -1:] + np.arange(1, len(labels) + 1))).max(axis=1)
    return float(scores.mean())
