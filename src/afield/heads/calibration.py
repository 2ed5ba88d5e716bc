"""Temperature scaling (Guo et al. 2017): one factor on the logits calibrates the probabilities."""

import numpy as np

from afield.heads.head import IMPOSSIBLE, Logits
from afield.io.classes import Codes

_LOG_BOUNDS = (-12.0, 8.0)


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
