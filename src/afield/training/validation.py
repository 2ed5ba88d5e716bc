"""Score a model on held-out rows, and average its weights by those scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from afield.encoders.readout import Floats
from afield.errors import DivergedError
from afield.heads.head import MIN_PROBABILITY, Logits, Stage, softmax
from afield.io.classes import Codes

_EXTREME_LOGIT_RANGE = 100.0  # in log odds
_MIN_ROWS = 50


class ValidationScore(NamedTuple):
    """The mean over domains. Of two, the greater is the better."""

    accuracy: float
    log_likelihood: float


def domain_logits(stage: Stage, domains: Sequence[Floats]) -> list[Logits]:
    """Each domain's rows, scored as those of a new domain would be."""
    logits = [stage.with_context(features).logits(features) for features in domains]
    if not all(np.isfinite(part).all() for part in logits):
        raise DivergedError("its scores are not finite")
    return logits


def validation_score(logits: Sequence[Logits], labels: Sequence[Codes]) -> ValidationScore:
    """Every domain weighs the same."""
    accuracies, likelihoods = [], []
    for own, truth in zip(logits, labels, strict=True):
        accuracies.append(np.mean(own.argmax(axis=1) == truth))
        true = softmax(own)[np.arange(len(truth)), truth]
        likelihoods.append(np.log(true + MIN_PROBABILITY).mean())
    return ValidationScore(float(np.mean(accuracies)), float(np.mean(likelihoods)))


def check_divergence(stage: Stage, features: Floats, labels: Codes, *, standardised: bool) -> None:
    """A run can blow up without overflowing: its units die, or it is confidently wrong.

    Extreme logits are a sign of that only where the features were standardised.
    """
    (logits,) = domain_logits(stage, [features])
    if not np.ptp(logits, axis=0).any() and np.ptp(features, axis=0).any():
        raise DivergedError("it gives every row the same scores")
    right, sizes = logits.argmax(axis=1) == labels, np.bincount(labels)
    recall = (np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]).mean()
    extreme = standardised and np.median(np.ptp(logits, axis=1)) > _EXTREME_LOGIT_RANGE
    if extreme and len(labels) >= _MIN_ROWS and recall < 1.1 / (sizes > 0).sum():
        raise DivergedError("it is certain, and no better than chance")


_OPTIMUM_PATIENCE = 3
_OVERFIT_PATIENCE = 6
_Interval = tuple[Tensor, int, float]
"""The sum of the weights over some steps, how many those were, and the loss after them."""


@dataclass
class Swad:
    """SWAD (Cha et al. 2021): the mean of the weights over the valley of the held-out loss."""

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
            del self.undecided[:-_OPTIMUM_PATIENCE]
            losses = [loss for *_, loss in self.undecided]
            if len(losses) < _OPTIMUM_PATIENCE or losses[0] > min(losses):
                return
            self.threshold = (1 + self.tolerance) * sum(losses) / _OPTIMUM_PATIENCE
        while any(loss <= self.threshold for *_, loss in self.undecided):
            total, count, _ = self.undecided.pop(0)
            earlier = self.window or (0, 0)
            self.window = total + earlier[0], count + earlier[1]

    @property
    def closed(self) -> bool:
        """Whether the loss has left the valley for good."""
        return len(self.undecided) >= _OVERFIT_PATIENCE

    def mean(self) -> Tensor:
        """The window's mean, or the last interval's if none opened."""
        total, count = self.window or self.undecided[-1][:2]
        return total / count
