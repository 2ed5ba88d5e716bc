"""The accuracy to expect on a new domain, with no labels. docs/report.md gives its errors."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

import numpy as np

from afield.adaptation.source import SourceStatistics
from afield.heads.head import Logits, softmax
from afield.io.classes import Codes
from afield.model import Model
from afield.report.diagnostics import squared_distances

Basis = Literal["domains", "rows", "training"]


@dataclass(frozen=True, eq=False)
class SourceBaseline:
    """Scores of source rows, and how often such scores are right."""

    scores: Logits
    accuracy: float
    basis: Basis  # what was held out to measure that; with "training", nothing

    @classmethod
    def of(cls, predictor: Model) -> "SourceBaseline":
        """The best yardstick that a model holds."""
        source, summary = predictor.source, predictor.summary
        basis: Basis = "domains" if summary.held_out_domains else "rows"
        if source.held_out_scores is not None and source.held_out_labels is not None:
            scores = source.held_out_scores.astype(np.float64)
            return cls(scores, _accuracy(scores, source.held_out_labels), basis)
        scores = predictor.stages[-1].head.logits(source.sample)
        if summary.fold_scores:
            return cls(scores, min(fmean(summary.fold_scores), 1 - 1 / len(scores)), basis)
        if source.sample_labels is None:
            return cls(scores, float(softmax(scores).max(axis=1).mean()), "training")
        # A head is too good on its own rows, the more so the fewer they are. One that is refitted
        # on the sample is too poor, the more so the more rows the sample leaves out.
        own = _accuracy(scores, source.sample_labels)
        refitted = _accuracy(_left_out(source, source.sample_labels), source.sample_labels)
        say = (len(scores) / summary.rows) ** 0.5
        return cls(scores, own + say * min(refitted - own, 0), "training")

    @cached_property
    def scale(self) -> float:
        """The factor on the scores with which their mean confidence is their accuracy."""
        from scipy.optimize import minimize_scalar

        def gap(log_scale: float) -> float:
            confidence = softmax(self.scores * np.exp(log_scale)).max(axis=1).mean()
            # The second term decides only where no factor matters.
            return float(abs(confidence - self.accuracy) + 1e-6 * abs(log_scale))

        return float(np.exp(minimize_scalar(gap, bounds=(-8, 4), method="bounded").x))


def _accuracy(scores: Logits, labels: Codes) -> float:
    """Half a row's doubt is added, so that a few faultless rows claim no certainty."""
    return float((scores.argmax(axis=1) == labels).sum() + 0.5) / (len(labels) + 1)


def _left_out(source: SourceStatistics, labels: Codes) -> Logits:
    """Each sampled row's scores from a ridge classifier that was fitted on the others."""
    points = source.standardised(source.sample).astype(np.float64)
    gram = points @ points.T + 1
    inverse = np.linalg.inv(gram + np.trace(gram) / len(gram) * np.eye(len(gram)))
    truth = labels[:, None] == np.arange(len(source.class_sizes))
    return np.asarray(truth - inverse @ truth / np.diagonal(inverse)[:, None])


REACH = 0.46
"""The range's half width, as a share of the expected errors. benchmarks/estimates.py fits it."""

_HIDDEN_ERRORS = 1.1  # on the odds of an error; no reading sees rows that pass for another class
_UNTESTED = 1.5  # how much wider the range is for a model that never met a held-out domain
_Z = 1.645  # nine times in ten
_STRETCHES = (0.02, 4.0)  # the least and the most, squared
_ROUNDS = 30
_IMAGINED_ROWS = 20  # of each class, which hold its cloud near the source's


@dataclass(frozen=True)
class Estimate:
    """An accuracy from 0 to 1, and a range that is meant to hold the truth 9 times in 10."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Evidence:
    """Three readings of the accuracy, which go wrong in different ways."""

    confidence: float  # the mean probability of the predicted class
    spread: float  # agreement with the source's classes, drawn as far apart as the scores spread
    clouds: float  # agreement with Gaussian classes that are refitted to the new domain
    rows: int
    source_rows: int
    basis: Basis
    floor: float | None  # where the readings cannot be believed, the range reaches down to this

    def estimate(self, reach: float = REACH) -> Estimate:
        """From the mean of the readings."""
        expected = (self.confidence + self.spread + self.clouds) / 3
        if self.basis == "training":  # The other two then start from classes that part too well.
            expected = min(expected, self.confidence)
        expected /= expected + _HIDDEN_ERRORS * (1 - expected)
        errors = 1 - expected + 1 / (self.rows + 2)  # no error in a few rows is not none at all
        misjudged = reach * errors * (1 if self.basis == "domains" else _UNTESTED)
        chance = _Z**2 * expected * errors * (1 / self.rows + 1 / self.source_rows)
        half = float(np.sqrt(misjudged**2 + chance))
        low = expected - half if self.floor is None else min(expected - half, self.floor)
        return Estimate(expected, max(low, 0.0), min(expected + half, 1.0))


def gather_evidence(
    before: Logits,
    after: Logits,
    source: SourceStatistics,
    baseline: SourceBaseline,
    floor: float | None,
) -> Evidence:
    """From a domain's scores before and after the correction."""
    probabilities = softmax(baseline.scale * after)
    shares, points = probabilities.mean(axis=0), before @ source.axes
    # A source class has a variance of 1 here. Centring both sides takes off the domain's offset.
    points, centres = points - points.mean(axis=0), source.centres - shares @ source.centres

    def agreement(memberships: Logits) -> float:
        return float(memberships[np.arange(len(after)), after.argmax(axis=1)].mean())

    return Evidence(
        confidence=agreement(probabilities),
        spread=agreement(_stretched(points, centres, shares)),
        clouds=agreement(_refitted(points, centres, probabilities)),
        rows=len(after),
        source_rows=len(baseline.scores),
        basis=baseline.basis,
        floor=floor,
    )


def _stretched(points: Logits, centres: Logits, shares: Logits) -> Logits:
    """If each class is as wide as in the source, the rest of the variance lies between them.

    A head's confidence hardly falls when the classes draw together; this does.
    """
    between = points.var(axis=0).sum() - points.shape[1]
    stretch = np.sqrt(np.clip(between / (shares @ (centres**2).sum(axis=1) + 1e-9), *_STRETCHES))
    return softmax(np.log(shares + 1e-9) - squared_distances(points, stretch * centres) / 2)


def _refitted(points: Logits, centres: Logits, memberships: Logits) -> Logits:
    """Expectation-maximisation of round Gaussians, which start as the source's classes."""
    count, width = points.shape
    for _ in range(_ROUNDS):
        sizes = memberships.sum(axis=0)
        sums = memberships.T @ points + _IMAGINED_ROWS * centres
        squares = squared_distances(points, sums / (sizes + _IMAGINED_ROWS)[:, None])
        variance = ((memberships * squares).sum() / width + _IMAGINED_ROWS) / (
            count + _IMAGINED_ROWS
        )
        memberships = softmax(np.log(sizes + 1) - squares / (2 * variance))
    return memberships
