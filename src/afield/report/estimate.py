"""The accuracy to expect on a new domain, with no labels. docs/report.md gives its errors."""

from dataclasses import dataclass

import numpy as np

from afield.adaptation.source import SourceStatistics
from afield.heads.head import Logits, softmax
from afield.report.diagnostics import squared_distances
from afield.report.yardstick import Basis, Yardstick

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
    yardstick: Yardstick,
    floor: float | None,
) -> Evidence:
    """From a domain's scores before and after the correction."""
    probabilities = softmax(yardstick.scale * after)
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
        source_rows=len(yardstick.scores),
        basis=yardstick.basis,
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
