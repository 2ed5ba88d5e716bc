"""The accuracy to expect on a new domain, with no labels. docs/trust.md gives its errors."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.source import SourceStatistics
from afield.heads.head import Head, Logits, Probabilities, softmax
from afield.io.classes import Codes
from afield.uncertainty.intervals import UNTESTED, Estimate, Z

Basis = Literal["domains", "rows", "training"]

_HIDDEN_ERRORS = 1.1  # on the odds of an error, since no estimator can detect a confident one
_HALF_WIDTH = 0.46  # of the interval, as a share of the expected errors
_STRETCHES = (0.02, 4.0)  # the least and the most, squared
_ITERATIONS = 30
_PRIOR_ROWS = 20  # of each class, which hold its Gaussian near the source's


@dataclass(frozen=True, eq=False)
class SourceBaseline:
    """Logits of source rows, and how often such logits are right."""

    scores: Logits
    accuracy: float
    basis: Basis  # what was held out to measure that; with "training", nothing

    @classmethod
    def of(
        cls, source: SourceStatistics, head: Head, fold_scores: list[float], *, by_domain: bool
    ) -> "SourceBaseline":
        """The best that a model holds."""
        basis: Basis = "domains" if by_domain else "rows"
        if source.held_out_scores is not None and source.held_out_labels is not None:
            logits = source.held_out_scores.astype(np.float64)
            return cls(logits, _accuracy(logits, source.held_out_labels), basis)
        logits = head.logits(source.sample)
        if fold_scores:
            return cls(logits, min(fmean(fold_scores), 1 - 1 / len(logits)), basis)
        if source.sample_labels is None:
            return cls(logits, float(softmax(logits).max(axis=1).mean()), "training")
        # A head is too good on its own rows, the more so the fewer they are. One that is refitted
        # on the sample is too poor, the more so the more rows the sample leaves out.
        own = _accuracy(logits, source.sample_labels)
        refitted = _accuracy(_leave_one_out(source, source.sample_labels), source.sample_labels)
        weight = (len(logits) / source.class_sizes.sum()) ** 0.5
        return cls(logits, own + weight * min(refitted - own, 0), "training")

    @cached_property
    def scale(self) -> float:
        """The inverse temperature at which the mean confidence is the accuracy."""
        low, high = -8.0, 4.0
        for _ in range(14):
            middle = (low + high) / 2
            confidence = softmax(self.scores * np.exp(middle)).max(axis=1).mean()
            low, high = (middle, high) if confidence < self.accuracy else (low, middle)
        return float(np.exp(middle))


def chances_of_being_right(
    before: Logits, after: Logits, source: SourceStatistics, baseline: SourceBaseline
) -> Probabilities:
    """For a sample's rows, from their logits before and after `adapt`, if a class fits each.

    It is the mean of three estimators that go wrong in different ways: the calibrated confidence,
    and the agreement with two Gaussian mixtures over the logits.
    """
    probabilities = softmax(baseline.scale * after)
    shares, points = probabilities.mean(axis=0), before @ source.axes
    # A source class has a variance of 1 here. Centring both sides takes off the domain's offset.
    points, centres = points - points.mean(axis=0), source.centres - shares @ source.centres
    mixtures = _stretched(points, centres, shares) + _refitted(points, centres, probabilities)
    chances = ((probabilities + mixtures) / 3)[np.arange(len(after)), after.argmax(axis=1)]
    confidence = probabilities.max(axis=1)
    # Mixtures that start from training rows part the classes too well.
    too_sure = baseline.basis == "training" and chances.mean() > confidence.mean()
    return np.asarray(confidence if too_sure else chances)


def expected_accuracy(
    chance: float, unknown: Estimate, rows: int, baseline: SourceBaseline | None
) -> Estimate:
    """From the mean chance of being right where a class fits, and the share where none does."""
    known = chance / (chance + _HIDDEN_ERRORS * (1 - chance))
    errors = 1 - known + 1 / (rows + 2)  # no error in a few rows is not none at all
    tested = baseline is not None and baseline.basis == "domains"
    misjudged = _HALF_WIDTH * errors * (1 if tested else UNTESTED)
    sampled = Z**2 * known * errors * (1 / rows + (1 / len(baseline.scores) if baseline else 0))
    fitting = 1 - unknown.expected
    half = np.hypot(
        fitting * np.sqrt(misjudged**2 + sampled), known * (unknown.high - unknown.expected)
    )
    return Estimate.of(fitting * known, fitting * known - half, fitting * known + half)


def _accuracy(logits: Logits, labels: Codes) -> float:
    """Half an error is added, so that a few faultless rows claim no certainty."""
    return float((logits.argmax(axis=1) == labels).sum() + 0.5) / (len(labels) + 1)


def _leave_one_out(source: SourceStatistics, labels: Codes) -> Logits:
    """Each sampled row's scores from a ridge classifier that was fitted on the others."""
    points = source.standardised(source.sample).astype(np.float64)
    gram = points @ points.T + 1
    inverse = np.linalg.inv(gram + np.trace(gram) / len(gram) * np.eye(len(gram)))
    truth = labels[:, None] == np.arange(len(source.class_sizes))
    return np.asarray(truth - inverse @ truth / np.diagonal(inverse)[:, None])


def _stretched(points: Logits, centres: Logits, shares: Probabilities) -> Probabilities:
    """If each class is as wide as in the source, the rest of the variance lies between them.

    A head's confidence hardly falls when the classes draw together; this does.
    """
    between = points.var(axis=0).sum() - points.shape[1]
    stretch = np.sqrt(np.clip(between / (shares @ (centres**2).sum(axis=1) + 1e-9), *_STRETCHES))
    return softmax(np.log(shares + 1e-9) - _squared_distances(points, stretch * centres) / 2)


def _refitted(points: Logits, centres: Logits, memberships: Probabilities) -> Probabilities:
    """Expectation-maximisation of round Gaussians, which start as the source's classes."""
    count, width = points.shape
    for _ in range(_ITERATIONS):
        sizes = memberships.sum(axis=0)
        sums = memberships.T @ points + _PRIOR_ROWS * centres
        squares = _squared_distances(points, sums / (sizes + _PRIOR_ROWS)[:, None])
        variance = ((memberships * squares).sum() / width + _PRIOR_ROWS) / (count + _PRIOR_ROWS)
        memberships = softmax(np.log(sizes + 1) - squares / (2 * variance))
    return memberships


def _squared_distances(points: NDArray[Any], centres: NDArray[Any]) -> NDArray[Any]:
    lengths = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)
    return np.asarray(lengths - 2 * points @ centres.T)
