"""Step 1 of the default correction: tell a constant offset of the logits from label shift.

Both move the mean of a domain's logits. Each candidate class prior predicts a mean, and the rest
is offset. The estimate is that rest, averaged over the candidates' posterior.
"""

import numpy as np

from afield.adaptation.source import Shares, SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.heads.head import Head, Logits, sigmoid, softmax

_FAR_OFFSET = 0.6  # the standard deviation of a far domain's offset; a class's is 1
_FAR_SHIFT = 0.6  # the feature shift at which a domain counts as half far
_MODEL_ERROR = 0.005  # a variance that no number of rows removes
_MAX_SHAPE_ROWS = 15  # real classes are not Gaussian, so their shape never counts for more rows
_SAME_PRIOR = 0.4  # the chance, before any row is seen, that the class prior is the source's
_ONE_CLASS = 0.15  # and that there is a single class
_RANDOM_PRIORS = 256
_SAME_ODDS = 10  # a label's prior is as likely to have stayed as to have changed
_MAX_LABEL_ROWS = 400  # calibration is never exact, so a domain never counts for more rows


def estimate_offset(
    logits: Logits, head: Head, source: SourceStatistics, target: Target
) -> tuple[Logits, float]:
    """What to subtract from the target's logits, and how far the domain is, from 0 to 1.

    A large offset is likely only where the features as a whole have shifted far.
    """
    count = len(logits)
    shift, variance = _feature_shift(target.features, softmax(logits).mean(axis=0), source)
    distance = _distance(shift)
    origin = head.logits(source.class_means.mean(axis=0))
    points = (logits - origin) @ source.axes  # whitened: a source class has unit variance
    centres = source.centres - source.centres.mean(axis=0, dtype=np.float64)
    centres *= min(1, variance**0.5)

    if target.balance is None:
        priors, log_posterior = _candidate_priors(source.shares, logits)
        shift_variance = _FAR_OFFSET**2 * distance
    else:
        priors, log_posterior = target.balance[None], np.zeros(1)
        shift_variance = _FAR_OFFSET**2 * shift
    offset_variance = shift_variance + 4 / source.class_sizes.sum()
    total_variance = offset_variance + (variance + np.mean(centres**2)) / count + _MODEL_ERROR
    residuals = points.mean(axis=0) - priors @ centres
    log_posterior = log_posterior - (residuals**2).sum(axis=1) / (2 * total_variance)

    shape_rows = 1 / (
        1 / _MAX_SHAPE_ROWS + 1 / max(count - 1, 1e-9) + 2 / source.class_sizes.mean()
    )
    centred = points - points.mean(axis=0)
    log_posterior += shape_rows * _mixture_log_likelihood(centred, centres, priors, variance)

    offset = shift_variance / total_variance * (softmax(log_posterior) @ residuals)
    return offset @ np.linalg.pinv(source.axes), distance


def domain_distance(logits: Logits, source: SourceStatistics, target: Target) -> float:
    """How far the features as a whole have shifted, from 0 to 1."""
    return _distance(_feature_shift(target.features, softmax(logits).mean(axis=0), source)[0])


def _distance(shift: float) -> float:
    return shift**3 / (shift**3 + _FAR_SHIFT**3)


def _feature_shift(
    features: Floats, shares: Shares, source: SourceStatistics
) -> tuple[float, float]:
    """The features' mean squared shift beyond chance, and their variance; a source class's is 1."""
    count = len(features)
    moved = features.mean(axis=0, dtype=np.float64) - shares @ source.class_means
    chance = 1 / count + shares**2 @ (1 / source.class_sizes)
    shift = np.mean((moved / source.deviations) ** 2) - chance
    variance = np.mean(features.var(axis=0, dtype=np.float64) / source.deviations**2)
    # Five pseudo-rows of variance 1 regularise a tiny target.
    return float(np.clip(shift, 0, 1e6)), max(float(count * variance + 5) / (count + 4), 0.05)


def _candidate_priors(source_shares: Shares, logits: Logits) -> tuple[Shares, Logits]:
    """Class priors to choose among, and the log chance of each before any row is seen.

    Random ones cover a few classes. With many, those on the way to the predicted shares take over.
    """
    classes = len(source_shares)
    predicted = em_prior = np.bincount(logits.argmax(axis=1), minlength=classes) / len(logits)
    probabilities = softmax(logits) + 1e-12
    for _ in range(20):  # Saerens et al. 2002: the prior if there were no offset at all
        em_prior = em_prior + 1e-3 / classes
        em_prior = em_prior * (probabilities.T @ (1 / (probabilities @ em_prior))) / len(logits)
    others = [
        np.linspace(source_shares, predicted, 9)[1:],
        np.linspace(predicted, em_prior, 9)[1:],
        np.random.RandomState(0).dirichlet(np.full(classes, 0.8), _RANDOM_PRIORS),
    ]
    groups = (
        (source_shares[None], _SAME_PRIOR),
        (np.arange(classes) == np.argsort(-predicted, kind="stable")[:4, None], _ONE_CLASS),
        (np.vstack(others), 1 - _SAME_PRIOR - _ONE_CLASS),
    )
    chances = np.concatenate([np.full(len(group), chance / len(group)) for group, chance in groups])
    return np.vstack([group for group, _ in groups]), np.log(chances)


def _mixture_log_likelihood(
    points: Logits, centres: Logits, priors: Shares, variance: float
) -> Logits:
    """A centred point's mean log-likelihood under each prior's centred Gaussian mixture."""
    means = priors @ centres
    by_point = softmax(points @ centres.T / variance)
    by_prior = (means @ centres.T - (centres**2).sum(axis=1) / 2) / variance
    by_prior += np.log(priors + 1e-4 / len(centres))
    peak = by_prior.max(axis=1)
    mixed = np.log(by_point @ np.exp(by_prior.T - peak) + 1e-300).mean(axis=0) + peak
    return np.asarray(mixed - (means**2).sum(axis=1) / (2 * variance))


def label_shifts(logits: Logits, source: SourceStatistics) -> Logits:
    """With several labels a row: the posterior mean of each label's change in prior log odds."""
    shifts = np.linspace(-4, 4, 33)
    log_posterior = np.log(np.exp(-(shifts**2) / 2) + _SAME_ODDS * (shifts == 0))[:, None]
    # A row's likelihood changes by (1 + p (e^shift - 1)) / (1 + share (e^shift - 1)).
    probabilities, shares = sigmoid(logits), source.shares
    log_likelihood = [
        np.log1p(probabilities * factor).mean(axis=0) - np.log1p(shares * factor)
        for factor in np.expm1(shifts)
    ]
    rows = 1 / (1 / len(logits) + 1 / _MAX_LABEL_ROWS)
    return np.asarray(softmax((log_posterior + rows * np.array(log_likelihood)).T) @ shifts)
