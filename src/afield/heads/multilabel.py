"""Several labels a row: Platt scaling and a threshold for each label, from held-out rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Logits, Probabilities, sigmoid

Tags = NDArray[np.bool_]
"""A row for each input and a column for each label."""

_NEWTON_STEPS = 12
_MAX_NEWTON_STEP = 1.5
_PRIOR_PRECISION = 0.3  # on slopes over standardised logits, whose prior mean is 1
_MAX_OVERPREDICTION = 1.15  # F1 alone would give rare labels to far more rows than have them


def best_f1(labels: Tags, logits: Logits) -> float:
    """The macro-F1 at each label's best threshold, which needs no calibration."""
    truth = np.take_along_axis(labels.T, np.argsort(-logits.T, axis=1), axis=1)
    hits = np.cumsum(truth, axis=1)
    scores = (2 * hits / (hits[:, -1:] + np.arange(1, len(labels) + 1))).max(axis=1)
    return float(scores.mean())


def fit_platt(logits: Sequence[NDArray[np.floating]], labels: Tags) -> tuple[Logits, Logits]:
    """A logistic regression for each label on its logit from each head, by Newton's method.

    Returns the slopes, heads x labels, and the biases.
    """
    stacked = np.stack([each.T for each in logits], axis=-1)  # labels x rows x heads
    mean, deviation = stacked.mean(axis=1), stacked.std(axis=1) + 1e-9
    design = (stacked - mean[:, None]) / deviation[:, None]
    design = np.pad(design, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    positives = labels.sum(axis=0)
    prior = np.ones((len(positives), design.shape[2]))
    prior[:, -1] = np.log((positives + 0.5) / (len(labels) - positives + 0.5))
    weights, precision = prior.copy(), _PRIOR_PRECISION * np.eye(design.shape[2])
    for _ in range(_NEWTON_STEPS):
        probabilities = sigmoid(design @ weights[..., None])
        gradient = design.mT @ (probabilities - labels.T[..., None])
        gradient += precision @ (weights - prior)[..., None]
        hessian = design.mT @ (design * (probabilities * (1 - probabilities))) + precision
        step = np.linalg.solve(hessian, gradient)[..., 0]
        weights -= step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _MAX_NEWTON_STEP, 1)
    slopes = weights[:, :-1] / deviation
    return slopes.T, weights[:, -1] - (slopes * mean).sum(axis=1)


def choose_thresholds(labels: Tags, probabilities: Probabilities) -> Probabilities:
    """For each label, the threshold with the best F1 that does not give it to too many rows.

    Hits count half by the labels and half by the probabilities, which steadies a rare label.
    """
    thresholds = np.full(labels.shape[1], 0.5)
    for label in np.flatnonzero(labels.any(axis=0)):
        order = np.argsort(-probabilities[:, label], kind="stable")
        ranked, positives = probabilities[order, label], labels[:, label].sum()
        hits = np.cumsum((labels[order, label] + ranked) / 2)
        scores = hits / (hits[-1] + np.arange(1, len(hits) + 1))
        last = scores[: int(_MAX_OVERPREDICTION * positives)].argmax()
        thresholds[label] = (ranked[last] + np.append(ranked, 0)[last + 1]) / 2
    return np.asarray(np.clip(thresholds, 0.01, 0.99))
