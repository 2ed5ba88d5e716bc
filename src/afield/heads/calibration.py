"""Calibration on held-out rows.

One class a row gets temperature scaling (Guo et al. 2017). With several labels a row, each label
gets Platt scaling and a threshold.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import IMPOSSIBLE, Logits, Probabilities, sigmoid
from afield.io.classes import Codes

_LOG_BOUNDS = (-12.0, 8.0)
_NEWTON_STEPS = 12
_MAX_NEWTON_STEP = 1.5
_PRIOR_PRECISION = 0.3  # on slopes over standardised logits, whose prior mean is 1
_MAX_OVERPREDICTION = 1.15  # F1 alone would give rare labels to far more rows than have them


def fit_inverse_temperature(logits: Logits, labels: Codes, *, balanced: bool = True) -> float:
    """The factor with the least log loss on these held-out rows, `balanced` over the classes.

    Labels are smoothed by one row's worth, so that a small, faultless sample claims no certainty.
    """
    from scipy.optimize import minimize_scalar

    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    smoothing = 1 / (len(labels) + 1)
    possible = logits > IMPOSSIBLE
    logits = logits - logits.max(axis=1, keepdims=True)
    true = logits[np.arange(len(labels)), labels]
    target = (1 - smoothing) * true + smoothing * logits.mean(axis=1, where=possible)

    def log_loss(log_scale: float) -> float:
        scale = np.exp(log_scale)
        return float(weights @ (np.log(np.exp(scale * logits).sum(axis=1)) - scale * target))

    best = minimize_scalar(log_loss, bounds=_LOG_BOUNDS, method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x))


def fit_platt(
    logits: Sequence[NDArray[np.floating]], labels: NDArray[np.bool_]
) -> tuple[Logits, Logits]:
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


def choose_thresholds(labels: NDArray[np.bool_], probabilities: Probabilities) -> Probabilities:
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
