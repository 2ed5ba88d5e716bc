"""The accuracy to expect on a new domain, with no labels. docs/report.md gives its errors."""

from dataclasses import dataclass

import numpy as np

from afield.corrections.source import SourceStatistics
from afield.methods.head import Scores, softmax
from afield.report.diagnostics import squared_distances
from afield.report.reference import Reference

# benchmarks/estimates.py fits these two.
OPTIMISM = 0.1  # the log odds by which the three readings overstate
REACH = 0.5  # the range's half width, as a share of the expected errors

_UNTESTED = 1.5  # how much wider the range is for a model that never met a held-out domain
_Z = 1.645  # nine times in ten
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
    threshold: float  # the share of rows as sure as the source's right ones (Garg et al. 2022)
    clouds: float  # agreement with Gaussian classes that are refitted to the new domain
    rows: int
    source_rows: int
    tested_on_domains: bool

    def estimate(self, optimism: float = OPTIMISM, reach: float = REACH) -> Estimate:
        """The middle reading, so that no single one can carry it away."""
        middle = sorted((self.confidence, self.threshold, self.clouds))[1]
        expected = float(middle / (middle + (1 - middle) * np.exp(optimism)))
        errors = 1 - expected + 1 / (self.rows + 2)  # no error in a few rows is not none at all
        misjudged = reach * errors * (1 if self.tested_on_domains else _UNTESTED)
        chance = _Z**2 * expected * errors * (1 / self.rows + 1 / self.source_rows)
        half = float(np.sqrt(misjudged**2 + chance))
        return Estimate(expected, max(expected - half, 0.0), min(expected + half, 1.0))


def gather_evidence(
    before: Scores, after: Scores, source: SourceStatistics, reference: Reference
) -> Evidence:
    """From a domain's scores before and after the correction."""
    scale = reference.scale
    probabilities = softmax(scale * after)
    confidence = probabilities.max(axis=1)
    known = softmax(scale * reference.scores).max(axis=1)
    memberships = _refitted(before @ source.axes, source.centres.astype(np.float64), probabilities)
    return Evidence(
        confidence=float(confidence.mean()),
        threshold=float((confidence >= np.quantile(known, 1 - reference.accuracy)).mean()),
        clouds=float(memberships[np.arange(len(after)), after.argmax(axis=1)].mean()),
        rows=len(after),
        source_rows=len(known),
        tested_on_domains=reference.basis == "domains",
    )


def _refitted(points: Scores, centres: Scores, memberships: Scores) -> Scores:
    """Expectation-maximisation of round Gaussians, which start as the source's classes."""
    points = points - points.mean(axis=0) + memberships.mean(axis=0) @ centres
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
