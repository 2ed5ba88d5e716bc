"""Score a model under training on rows that it does not train on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from afield.encoders.readout import Floats
from afield.errors import DivergedError
from afield.heads.head import MIN_PROBABILITY, Logits, Stage, softmax
from afield.io.classes import Codes

_WILD_LEAD = 100.0  # in log odds
_LEAST_ROWS_JUDGED = 50


class Check(NamedTuple):
    """The mean over domains. Of two checks, the greater is the better."""

    accuracy: float
    log_likelihood: float


def domain_scores(stage: Stage, domains: Sequence[Floats]) -> list[Logits]:
    """Each domain's rows, scored as those of a new domain would be."""
    scores = [stage.with_context(features).logits(features) for features in domains]
    if not all(np.isfinite(part).all() for part in scores):
        raise DivergedError("its scores are not finite")
    return scores


def check(scores: Sequence[Logits], labels: Sequence[Codes]) -> Check:
    """Every domain weighs the same."""
    accuracies, likelihoods = [], []
    for own, truth in zip(scores, labels, strict=True):
        accuracies.append(np.mean(own.argmax(axis=1) == truth))
        true = softmax(own)[np.arange(len(truth)), truth]
        likelihoods.append(np.log(true + MIN_PROBABILITY).mean())
    return Check(float(np.mean(accuracies)), float(np.mean(likelihoods)))


def refuse_broken(stage: Stage, features: Floats, labels: Codes, *, standardised: bool) -> None:
    """A run can blow up without overflowing: its units die, or it is wildly sure of nonsense.

    Wild scores are a sign of that only where the features were standardised.
    """
    (scores,) = domain_scores(stage, [features])
    if not np.ptp(scores, axis=0).any() and np.ptp(features, axis=0).any():
        raise DivergedError("it gives every row the same scores")
    right, sizes = scores.argmax(axis=1) == labels, np.bincount(labels)
    recall = (np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]).mean()
    wild = standardised and np.median(np.ptp(scores, axis=1)) > _WILD_LEAD
    if wild and len(labels) >= _LEAST_ROWS_JUDGED and recall < 1.1 / (sizes > 0).sum():
        raise DivergedError("it is certain, and no better than chance")


_TO_OPEN = 3
_TO_CLOSE = 6
_Interval = tuple[Tensor, int, float]
"""The sum of the weights over some steps, how many those were, and the loss after them."""


@dataclass
class Swad:
    """Sums the weights of every step. Its fields are plain, so that a checkpoint can hold them."""

    tolerance: float
    total: Tensor | None = None  # of the interval that is under way
    count: int = 0
    undecided: list[_Interval] = field(default_factory=list)
    window: tuple[Tensor, int] | None = None
    threshold: float | None = None

    def add(self, weights: Tensor) -> None:
        """Count one step's weights, as a vector."""
        self.total = weights.clone() if self.total is None else self.total.add_(weights)
        self.count += 1

    def end_interval(self, loss: float) -> None:
        """Take the held-out loss after the steps since the last call."""
        assert self.total is not None
        self.undecided.append((self.total, self.count, loss))
        self.total, self.count = None, 0
        if self.threshold is None:
            del self.undecided[:-_TO_OPEN]
            losses = [loss for *_, loss in self.undecided]
            if len(losses) < _TO_OPEN or losses[0] > min(losses):
                return
            self.threshold = (1 + self.tolerance) * sum(losses) / _TO_OPEN
        while any(loss <= self.threshold for *_, loss in self.undecided):
            total, count, _ = self.undecided.pop(0)
            earlier = self.window or (0, 0)
            self.window = total + earlier[0], count + earlier[1]

    @property
    def closed(self) -> bool:
        """Whether the loss has left the valley for good."""
        return len(self.undecided) >= _TO_CLOSE

    def mean(self) -> Tensor:
        """The window's mean, or the last interval's if none opened."""
        total, count = self.window or self.undecided[-1][:2]
        return total / count
