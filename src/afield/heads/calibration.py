"""One factor on the scores, which makes their probabilities true."""

import numpy as np

from afield.heads.head import IMPOSSIBLE, Logits, softmax
from afield.io.classes import Codes

_LOG_RANGE = (-12.0, 8.0)
_HALVINGS = 14


def fit_inverse_temperature(scores: Logits, labels: Codes, *, balanced: bool = True) -> float:
    """The factor with the least log loss on these held-out rows, `balanced` over the classes.

    One row's worth of doubt is added, so that a small, faultless sample claims no certainty.
    """
    possible = scores > IMPOSSIBLE
    finite = np.where(possible, scores, 0)
    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    doubt = 1 / (len(labels) + 1)
    true = scores[np.arange(len(labels)), labels]
    wanted = weights @ ((1 - doubt) * true + doubt * finite.sum(axis=1) / possible.sum(axis=1))
    low, high = _LOG_RANGE
    for _ in range(_HALVINGS):  # the loss is least where the expected score equals the true one
        middle = (low + high) / 2
        expected = weights @ (softmax(scores * np.exp(middle)) * finite).sum(axis=1)
        low, high = (middle, high) if expected < wanted else (low, middle)
    return float(np.exp((low + high) / 2))
