"""How much of a domain's move is a new class balance, and how much an offset of every row."""

from dataclasses import dataclass

import numpy as np

from afield.adaptation.source import Shares, SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.heads.head import Head, Logits, softmax

_REACH = 0.6  # the usual offset of a far domain, in deviations of a class
_FAR = 0.6  # the mean squared shift of the features, in their deviations, from which it is far
_MISFIT = 0.005  # a variance that no number of rows removes
_SHAPE_ROWS = 15  # real classes are not Gaussian, so their shape never counts for more rows
_SAME_BALANCE = 0.4  # the prior chance that the balance is the source's
_ONE_CLASS = 0.15  # and that there is a single class
_DRAWS = 256


@dataclass(frozen=True, eq=False)
class Explanation:
    """What to take off every score, and the variance by which the head was expected to be off."""

    offset: Logits
    doubt: float


def explain(head: Head, source: SourceStatistics, target: Target) -> Explanation:
    """Average over the balances that could explain the target, each by how well it does.

    Given a balance, what is left of the target's mean is offset. A large offset is likely only
    where the features as a whole have moved far, and the rows must spread as the balance implies.
    """
    scores, count = head.logits(target.features), len(target.features)
    shift, variance = _shift_and_variance(target.features, softmax(scores).mean(axis=0), source)
    origin = head.logits(source.class_means.mean(axis=0))
    points = (scores - origin) @ source.axes
    centres = source.centres - source.centres.mean(axis=0, dtype=np.float64)
    centres *= min(1, variance**0.5)

    if target.balance is None:
        balances, log_weights = _candidates(source.shares, scores)
        reach = _REACH**2 * shift**3 / (shift**3 + _FAR**3)
    else:
        balances, log_weights, reach = target.balance[None], np.zeros(1), _REACH**2 * shift
    doubt = reach + 4 / source.class_sizes.sum()
    spread = doubt + (variance + np.mean(centres**2)) / count + _MISFIT
    left = points.mean(axis=0) - balances @ centres
    log_weights = log_weights - (left**2).sum(axis=1) / (2 * spread)

    shape_rows = 1 / (1 / _SHAPE_ROWS + 1 / max(count - 1, 1e-9) + 2 / source.class_sizes.mean())
    log_weights += shape_rows * _shape_fit(
        points - points.mean(axis=0), centres, balances, variance
    )
    if known := target.labelled:
        shown = (head.logits(known.features) - origin) @ source.axes - centres[known.labels]
        log_weights -= ((shown.mean(axis=0) - left) ** 2).sum(axis=1) * len(shown) / (2 * variance)

    offset = reach / spread * (softmax(log_weights) @ left) @ np.linalg.pinv(source.axes)
    return Explanation(offset, float(doubt))


def _shift_and_variance(
    features: Floats, shares: Shares, source: SourceStatistics
) -> tuple[float, float]:
    """The features' mean squared shift beyond chance, and their variance; a source class's is 1."""
    count = len(features)
    moved = features.mean(axis=0, dtype=np.float64) - shares @ source.class_means
    chance = 1 / count + shares**2 @ (1 / source.class_sizes)
    shift = np.mean((moved / source.deviations) ** 2) - chance
    variance = np.mean(features.var(axis=0, dtype=np.float64) / source.deviations**2)
    # Five imagined rows of variance 1 steady a tiny target.
    return float(np.clip(shift, 0, 1e6)), max(float(count * variance + 5) / (count + 4), 0.05)


def _candidates(source_shares: Shares, scores: Logits) -> tuple[Shares, Logits]:
    """Balances to weigh, and their log priors.

    Random ones cover a few classes. With many, those on the way to the counted shares take over.
    """
    classes = len(source_shares)
    counted = recounted = np.bincount(scores.argmax(axis=1), minlength=classes) / len(scores)
    probabilities = softmax(scores) + 1e-12
    for _ in range(20):  # Saerens et al. 2002: the shares if there were no offset at all
        recounted = recounted + 1e-3 / classes
        recounted = recounted * (probabilities.T @ (1 / (probabilities @ recounted))) / len(scores)
    others = [
        np.linspace(source_shares, counted, 9)[1:],
        np.linspace(counted, recounted, 9)[1:],
        np.random.RandomState(0).dirichlet(np.full(classes, 0.8), _DRAWS),
    ]
    groups = (
        (source_shares[None], _SAME_BALANCE),
        (np.arange(classes) == np.argsort(-counted, kind="stable")[:4, None], _ONE_CLASS),
        (np.vstack(others), 1 - _SAME_BALANCE - _ONE_CLASS),
    )
    priors = np.concatenate([np.full(len(group), chance / len(group)) for group, chance in groups])
    return np.vstack([group for group, _ in groups]), np.log(priors)


def _shape_fit(points: Logits, centres: Logits, balances: Shares, variance: float) -> Logits:
    """A centred point's mean log-likelihood under each balance's centred Gaussian mixture."""
    means = balances @ centres
    by_point = softmax(points @ centres.T / variance)
    by_balance = (means @ centres.T - (centres**2).sum(axis=1) / 2) / variance
    by_balance += np.log(balances + 1e-4 / len(centres))
    peak = by_balance.max(axis=1)
    mixed = np.log(by_point @ np.exp(by_balance.T - peak) + 1e-300).mean(axis=0) + peak
    return np.asarray(mixed - (means**2).sum(axis=1) / (2 * variance))
