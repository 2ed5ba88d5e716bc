"""The CO4S paper's diagnostics, on matrices with a row of features for each input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats
from afield.io.inputs import random_subset

_ROWS_COMPARED = 1000  # of each domain; the work grows with the square
_PERPLEXITY = 30
_DIRECTIONS_MAPPED = 50


@dataclass(frozen=True)
class MeanAgainstMedian:
    """How much it matters whether a domain's centre is its mean or its median."""

    r_mu: float  # the gap between them, over the mean's length
    skew: float  # a feature's absolute skewness, on average
    cos: float  # of the angle between them
    a_c: float  # the gap's absolute cosine with a class's weights, on average


def squared_distances(rows: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    """From each row to each of the others."""
    centre = others.mean(axis=0, dtype=np.float64)  # far from 0, the sum below would lose digits
    rows, others = rows - centre, others - centre
    squares = (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * rows @ others.T
    return np.asarray(np.maximum(squares, 0))


def bandwidth(groups: Sequence[NDArray[Any]]) -> float:
    """The median squared distance between two rows, of any groups."""
    rows = _at_most(np.vstack([_at_most(group) for group in groups]))
    squares = squared_distances(rows, rows)[np.triu_indices(len(rows), 1)]
    # Where most rows are copies of one another the median is 0, and no kernel is that narrow.
    apart = squares[squares > 1e-12 * squares.max(initial=0)]
    return float(np.median(apart)) if len(apart) else 1.0


def mmd(rows: NDArray[Any], others: NDArray[Any], width: float, *, unbiased: bool = False) -> float:
    """The maximum mean discrepancy under the kernel exp(-squared distance / width).

    `unbiased` leaves out each row's similarity to itself, which makes any small sample look far.
    """

    def within(group: NDArray[Any]) -> float:
        total, count = np.exp(-squared_distances(group, group) / width).sum(), len(group)
        itself = count * (unbiased and count > 1)
        return float((total - itself) / (count**2 - itself))

    rows, others = _at_most(rows), _at_most(others)
    between = np.exp(-squared_distances(rows, others) / width).mean()
    return float(np.sqrt(max(within(rows) + within(others) - 2 * between, 0)))


def discrepancy(sources: Sequence[Floats], target: Floats, shift: Any) -> tuple[float, float]:
    """The target's mean MMD to the sources, before and after `shift` is added to its rows.

    Both use the same rows, and the bandwidth of the unshifted data.
    """
    width = bandwidth([*sources, target])
    before, after = (
        float(np.mean([mmd(source, rows, width) for source in sources]))
        for rows in (target, target + shift)
    )
    return before, after


def tsne(groups: Sequence[Floats], seed: int = 0) -> list[Floats]:
    """Each group's rows on one map, from one joint fit: perplexity 30, started from PCA."""
    from sklearn.manifold import TSNE
    from sklearn.utils.extmath import randomized_svd

    rows = np.vstack(groups).astype(np.float64)
    count = min(_DIRECTIONS_MAPPED, *rows.shape)
    left, lengths, _ = randomized_svd(rows - rows.mean(axis=0), count, n_iter=3, random_state=seed)
    rows = np.pad(left * lengths, ((0, 0), (0, max(2 - count, 0))))
    if len(rows) > 4 and rows[:, 0].std() > 0:  # else the principal components are the map
        perplexity = min(_PERPLEXITY, (len(rows) - 1) / 3)
        start = 1e-4 * rows[:, :2] / rows[:, 0].std()
        fit = TSNE(perplexity=perplexity, init=start, max_iter=500, random_state=seed)
        rows = fit.fit_transform(rows / rows[:, 0].std())
    ends = np.cumsum([len(group) for group in groups])[:-1]
    return list(np.split(rows[:, :2].astype(np.float32), ends))


def mean_against_median(features: Floats, weight: Floats) -> MeanAgainstMedian:
    """The four statistics of one domain. `weight` is a head's: features x classes."""
    rows = np.asarray(features, np.float64)
    mean, median = rows.mean(axis=0), np.median(rows, axis=0)
    gap, varies = mean - median, np.ptp(rows, axis=0) > 0
    standard = (rows - mean)[:, varies] / rows[:, varies].std(axis=0)
    return MeanAgainstMedian(
        r_mu=float(np.linalg.norm(gap) / max(float(np.linalg.norm(mean)), 1e-300)),
        skew=float(np.abs((standard * standard**2).mean(axis=0)).sum() / len(mean)),
        cos=_cosine(mean, median) if gap.any() else 1.0,
        a_c=float(np.mean([abs(_cosine(gap, column)) for column in weight.T])),
    )


def _cosine(one: NDArray[Any], other: NDArray[Any]) -> float:
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if lengths else 0.0


def _at_most(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[random_subset(len(rows), _ROWS_COMPARED)]
