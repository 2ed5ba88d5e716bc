"""Class shares with 90% intervals: estimated without labels, or by prediction-powered inference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.heads.head import Probabilities

Z = 1.645  # nine times in ten

UNTESTED = 1.5  # how much further off a model may be that never met a held-out domain

_SHIFT = (0.0, 0.6)  # from the source's shares, over the error rate: noise, and surely real
_KEPT_OF_NOISE = 0.4
_STRETCH = 0.3  # past the counts, as a share of their distance from the mean probabilities
_DISTORTION = 1.45  # how far a share may be off, over the mean of p (1 - p) for its class
_UNKNOWN_DISTORTION = 0.7  # and how far the log odds of the unknown share may be
_PSEUDO_ERRORS = 0.7  # added to the checks', so that a faultless sample claims no certainty


@dataclass(frozen=True)
class Estimate:
    """A share from 0 to 1, and an interval that is meant to hold the truth 9 times in 10."""

    expected: float
    low: float
    high: float

    @classmethod
    def of(cls, expected: Any, low: Any, high: Any) -> "Estimate":
        """Clipped to what is possible."""
        return cls(*(min(max(float(value), 0.0), 1.0) for value in (expected, low, high)))


def class_shares(
    probabilities: Probabilities, weights: NDArray[Any], source_shares: NDArray[Any]
) -> NDArray[np.float64]:
    """Each class's share of rows that have one class each, with no labels.

    Errors pull the mean probabilities toward the source's shares, and a new domain adds noise to
    them. So a large move from the source's shares is stretched, and a small one is shrunk.
    """
    mean = np.average(probabilities, axis=0, weights=weights)
    counted = np.bincount(probabilities.argmax(axis=1), weights, len(mean)) / weights.sum()
    error_rate = 1 - np.average(probabilities.max(axis=1), weights=weights)
    shift = np.abs(counted - source_shares).sum() / 2 / (error_rate + 1e-9)
    real = np.interp(shift, _SHIFT, (0, 1))
    near = source_shares + _KEPT_OF_NOISE * (mean - source_shares)
    far = np.maximum(counted + _STRETCH * (counted - mean), 0)
    shares = (1 - real) * near + real * far
    return np.asarray(shares / shares.sum())


def unchecked_intervals(
    shares: NDArray[Any], chances: Probabilities, weights: NDArray[Any], rows: float, tested: bool
) -> list[Estimate]:
    """About these shares of a domain's `rows`, from some rows' chances of each class and none."""
    variance = np.average(chances * (1 - chances), axis=0, weights=weights)
    sampling = chances.var(axis=0) * max(1 / len(chances) - 1 / rows, 0)
    by_chance = (variance + 1 / len(chances)) / len(chances) + sampling
    distortion = _DISTORTION * variance * (1 if tested else UNTESTED)
    half = np.sqrt(distortion**2 + Z**2 * by_chance)
    # What is wrongly called unknown, or wrongly not, is missing from the classes or added to them.
    misjudged = _UNKNOWN_DISTORTION * shares[-1] * np.append(shares[:-1], 1 - shares[-1])
    half = np.hypot(half, misjudged)
    return list(map(Estimate.of, shares, shares - half, shares + half))


def prediction_powered(
    labels: NDArray[Any],
    predictions: NDArray[Any],
    draws: NDArray[Any],
    domain_predictions: NDArray[Any],
    weights: NDArray[Any],
    *,
    rows_predicted: float,
) -> list[Estimate]:
    """The domain's mean of each column of `labels`, which are known for the checks alone.

    It is PPI++ (Angelopoulos et al. 2023): the checks measure the bias of predictions that are
    known for `rows_predicted` rows. We add a correction for the domain's finite size, and a Wilson
    interval, which holds for rare classes too. It is never wider than that of the checks alone.
    """
    checks, rows = draws.sum(), weights.sum()
    label_mean, prediction_mean = (
        np.average(each, axis=0, weights=draws) for each in (labels, predictions)
    )
    labels, predictions = labels - label_mean, predictions - prediction_mean
    # One imagined faultless row leaves a class that no check has to the predictions.
    slope = np.clip((draws @ (labels * predictions) + 1) / (draws @ predictions**2 + 1), 0, 2)
    slope *= 1 if rows_predicted >= rows else max(1 - checks / rows_predicted, 0)
    expected = label_mean + slope * (
        np.average(domain_predictions, axis=0, weights=weights) - prediction_mean
    )
    expected = np.clip(expected, 0, 1)

    unchecked = max(1 - checks / rows, 1e-12)
    residual = (draws @ (labels - slope * predictions) ** 2 + _PSEUDO_ERRORS) / max(checks - 2, 1)
    variance = residual * unchecked / checks
    variance += slope**2 * domain_predictions.var(axis=0) * max(1 / rows_predicted - 1 / rows, 0)
    spread = (checks * expected * (1 - expected) + _PSEUDO_ERRORS) / checks
    powered = np.stack([expected, *_wilson(expected, spread / variance)])
    alone = np.stack([label_mean, *_wilson(label_mean, checks / unchecked)])
    narrower = np.where(powered[2] - powered[1] < alone[2] - alone[1], powered, alone)
    return list(map(Estimate.of, *narrower))


def _wilson(share: NDArray[Any], rows: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    share = np.clip(share, 0, 1)
    centre = (share + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    half = Z * np.sqrt(share * (1 - share) / rows + (Z / (2 * rows)) ** 2) / (1 + Z**2 / rows)
    return np.minimum(centre - half, share), np.maximum(centre + half, share)
