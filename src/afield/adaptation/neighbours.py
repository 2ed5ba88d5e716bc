"""The class shares around each row of a domain."""

import numpy as np

from afield.encoders.readout import Floats
from afield.heads.head import Logits
from afield.io.classes import Codes

_NEIGHBOURS = 10
_SPREADING = 0.7
_ROUNDS = 6
_ROWS_AT_ONCE = 512


def propagate_labels(points: Floats, probabilities: Logits) -> Logits:
    """Spread the probabilities over the graph of nearest rows, then average around each row."""
    nearest = _nearest(points)
    links = nearest.shape[1] + np.bincount(nearest.ravel(), minlength=len(points))

    def around(values: Logits) -> Logits:
        sums = np.zeros_like(values)
        for column in nearest.T:  # a link counts at both of its ends
            sums += values[column]
            np.add.at(sums, column, values)
        return np.asarray(sums / links[:, None])

    spread = probabilities
    for _ in range(_ROUNDS):
        spread = (1 - _SPREADING) * probabilities + _SPREADING * around(spread)
    return around(spread)


def _nearest(points: Floats) -> Codes:
    """Each point's nearest others, by angle."""
    count = min(_NEIGHBOURS, len(points) - 1)
    directions = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)
    nearest = []
    for start in range(0, len(points), _ROWS_AT_ONCE):
        likeness = directions[start : start + _ROWS_AT_ONCE] @ directions.T
        np.fill_diagonal(likeness[:, start:], -2)
        nearest.append(np.argpartition(likeness, -count, axis=1)[:, -count:])
    return np.vstack(nearest)
