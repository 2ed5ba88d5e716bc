"""Linear heads, and the depths at which they answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats, Readout

Scores = NDArray[np.float64]
"""A row for each input and a column for each class: log-probabilities, up to a constant."""

IMPOSSIBLE = -1e12
"""A class that a head never saw scores below this."""


@dataclass(frozen=True, eq=False)
class Head:
    """Features in, scores out. `weight` is features x classes."""

    weight: Floats
    bias: Floats

    @classmethod
    def of(cls, weight: Any, bias: Any) -> "Head":
        """A head in float32, as it is saved, so that saving changes no answer."""
        return cls(np.ascontiguousarray(weight, np.float32), np.ascontiguousarray(bias, np.float32))

    def scores(self, features: NDArray[Any]) -> Scores:
        """In float64, where the order of summing, which varies with the batch, leaves no trace."""
        return np.asarray(features.astype(np.float64) @ self.weight + self.bias)

    def rescaled(self, scale: float, offset: Any = 0.0) -> "Head":
        """The head whose scores are `scale` times these, plus `offset`."""
        return Head.of(self.weight * scale, self.bias * scale + offset)


@dataclass(frozen=True, eq=False)
class Stage:
    """A head at one depth. A row leaves here if its best score leads by over `margin`."""

    readout: Readout
    head: Head
    margin: float = 0.0
    caution: float = 0.0  # the margin, in errors of foreseeing the final head's lead


def softmax(scores: NDArray[Any]) -> Scores:
    """Probabilities."""
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def lead(scores: Scores) -> Scores:
    """How far each row's best score is above its second."""
    best = np.partition(scores, -2, axis=1)
    return np.asarray(best[:, -1] - best[:, -2])
