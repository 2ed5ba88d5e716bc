"""The default correction, in three steps. docs/adaptation.md has the idea and the figures.

1. Offset: subtract what the domain adds to every row's logits.
2. Prior: favour the classes that are common in the domain.
3. Neighbours: favour those that are more common still among a row's nearest neighbours.

Held-out source rows set each step's strength. The result is a linear head again, so that a row's
answer never needs the other rows. With several labels a row there is only step 2, label by label,
and a source of about one row a class is self-trained instead.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.linear_update import LogisticUpdate, TargetSpace
from afield.adaptation.offset import estimate_offset, label_shifts
from afield.adaptation.self_training import self_train
from afield.adaptation.source import Shares, SourceStatistics, Strengths
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import Head, Logits, Probabilities, softmax

_SAMPLE_SIZE = 384  # encoded in full, with no early exit
_CLUSTERED_SAMPLE_SIZE = 4096
_MULTI_LABEL_SAMPLE_SIZE = 1024  # many labels are rare
_CLUSTERED = 8.0  # the class separation from which a row's neighbours are mostly of its class
_PRIOR_WEIGHT = 5.5  # of the log prior in the logits, at most
_HALF_SEPARATION = 4.0  # the class separation at which that weight is halved
_HALF_ROWS = 15  # and likewise the number of rows a class
_SMOOTHING = 0.25  # added to each class's prior, so that a rare class can still win
_PENALTY = 3.0  # on changing the weights; it falls as more rows bring closer neighbours
_FIT_STEPS = 10
_NEIGHBOURS = 10
_PROPAGATION = 0.7  # the weight of the neighbours against a row's own probabilities
_PROPAGATION_STEPS = 6
_BATCH_SIZE = 512
_CONFIDENCE_RATIO = (0.45, 0.85)  # target over source: from no correction to all of it
_LABEL_SHIFT = (0.15, 0.3)  # the total variation of the class shares, from none to a clear one
_MAX_CLASSES_COMPARED = 1000


def sample_size(source: SourceStatistics) -> int:
    """A few rows settle the offset and the prior. Clusters take many to map, and repay it."""
    if source.multi_label:
        return _MULTI_LABEL_SAMPLE_SIZE
    clustered = source.few_shot or _class_separation(source) > _CLUSTERED
    return _CLUSTERED_SAMPLE_SIZE if clustered else _SAMPLE_SIZE


@one_blas_thread()
def correct(head: Head, source: SourceStatistics, target: Target) -> Head:
    """The three steps, then any known balance."""
    if source.multi_label:
        shifts = label_shifts(head.logits(target.features), source)
        return head.rescaled(1, source.strengths.prior * shifts)
    if source.few_shot:
        return match_class_prior(self_train(head, source, target), target)
    logits = head.logits(target.features)
    distinct = target
    if target.balance is not None:
        distinct = replace(
            target, balance=_distinct_balance(logits, target.balance, target.weights)
        )
    steps = Steps(logits, head, source, distinct, source.strengths.offset)
    head = head.rescaled(1, -steps.offset)
    if len(logits) > 1:
        head = steps.space.add_to(head, steps.prior_updates([source.strengths])[0])
    return match_class_prior(head, target)


def match_class_prior(head: Head, target: Target) -> Head:
    """Give each class its known share. A few rows need not hold it, so there it is only a prior."""
    if target.balance is None:
        return head
    logits = head.logits(target.features)
    balance = _distinct_balance(logits, target.balance, target.weights)
    weight = len(logits) / (len(logits) + _HALF_ROWS * len(balance))
    bias = weight * _match_balance(logits, balance) + (1 - weight) * np.log(balance + 1e-30) / 2
    return head.rescaled(1, np.where(balance > 0, bias, -1e6))


class Steps:
    """The steps on one sample's logits. `logits` are those after the offset is subtracted."""

    def __init__(
        self, logits: Logits, head: Head, source: SourceStatistics, target: Target, strength: float
    ) -> None:
        # Where the head is far less confident than on the source, errors pass for label shift.
        source_logits = head.logits(source.sample)
        ratio = _mean_confidence(logits) / _mean_confidence(source_logits)
        confidence_factor = float(np.interp(ratio, _CONFIDENCE_RATIO, (0, 1)))
        offset, self._distance = estimate_offset(logits, head, source, target)
        if target.balance is None:
            offset = offset * self._strength_for_shift(strength) * confidence_factor
        self.offset, self.logits = offset, logits - offset
        self.space = TargetSpace.of(target.features, source)
        self.points = self.space.points(target.features)
        if source.held_out_scores is not None:
            source_logits = source.held_out_scores.astype(np.float64)
        moved = softmax(self.logits).mean(axis=0) - softmax(source_logits).mean(axis=0)
        self._label_shift = np.abs(moved).sum() / 2
        rows, classes = logits.shape
        size_factor = rows / (rows + _HALF_ROWS * classes)
        separation_factor = 1 / (1 + (_HALF_SEPARATION / _class_separation(source)) ** 2)
        self._prior_weight = _PRIOR_WEIGHT * confidence_factor * size_factor * separation_factor

    def prior_updates(self, candidates: list[Strengths]) -> list[Floats]:
        """Steps 2 and 3 at each of these strengths, as a linear map of `points` plus a bias."""
        local_prior = np.log(_propagate_labels(self.points, softmax(self.logits)) + _SMOOTHING)
        local_prior = self._prior_weight * (local_prior - local_prior.mean(axis=1, keepdims=True))
        prior = local_prior.mean(axis=0)
        regression = LogisticUpdate(self.points, _PENALTY * min(1, _SAMPLE_SIZE / len(self.points)))
        updates = []
        for strengths in candidates:
            factor = np.interp(self._label_shift, _LABEL_SHIFT, (strengths.without_label_shift, 1))
            change = self._strength_for_shift(factor * strengths.neighbours) * (local_prior - prior)
            change += self._strength_for_shift(factor * strengths.prior) * prior
            soft_labels = softmax(self.logits + change)
            updates.append(regression.fit(self.logits, soft_labels, change, _FIT_STEPS))
        return updates

    def _strength_for_shift(self, strength: float) -> float:
        """Held-out rows speak for domains like the source, so a far one gets the whole step."""
        return strength + self._distance * max(1 - strength, 0)


def _propagate_labels(points: Floats, probabilities: Probabilities) -> Probabilities:
    """Label propagation over the nearest-neighbour graph, then the mean around each row."""
    count = min(_NEIGHBOURS, len(points) - 1)
    directions = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)
    nearest = np.empty((len(points), count), np.intp)
    for start in range(0, len(points), _BATCH_SIZE):
        cosines = directions[start : start + _BATCH_SIZE] @ directions.T
        np.fill_diagonal(cosines[:, start:], -2)
        nearest[start : start + _BATCH_SIZE] = np.argpartition(cosines, -count)[:, -count:]
    degrees = count + np.bincount(nearest.ravel(), minlength=len(points))

    def neighbours_mean(values: Probabilities) -> Probabilities:
        sums = np.zeros_like(values)
        for column in nearest.T:  # an edge counts at both of its ends
            sums += values[column]
            np.add.at(sums, column, values)
        return np.asarray(sums / degrees[:, None])

    smoothed = probabilities
    for _ in range(_PROPAGATION_STEPS):
        smoothed = (1 - _PROPAGATION) * probabilities + _PROPAGATION * neighbours_mean(smoothed)
    return neighbours_mean(smoothed)


def _mean_confidence(logits: Logits) -> float:
    """The mean top probability, less that of guessing."""
    return max(float(softmax(logits).max(axis=1).mean()) - 1 / logits.shape[1], 1e-9)


def _match_balance(logits: Logits, balance: Shares, weights: NDArray[Any] | None = None) -> Logits:
    """The bias that gives each class its known share of the predictions."""
    bias = np.log(balance + 1e-30) / 2
    for _ in range(200):
        predicted = np.average(_soft_votes(logits + bias), axis=0, weights=weights)
        bias = bias + np.log((balance + 1e-6) / (predicted + 1e-6)) / 4
    return np.asarray(bias)


def _distinct_balance(logits: Logits, balance: Shares, weights: NDArray[Any] | None) -> Shares:
    """A balance is a share of rows. This is the same among the distinct inputs."""
    if weights is None or not np.ptp(weights):
        return balance
    shares = _soft_votes(logits + _match_balance(logits, balance, weights)).mean(axis=0)
    return np.asarray(np.where(balance > 0, shares, 0))


def _soft_votes(logits: Logits) -> Probabilities:
    return softmax(4 * logits)


def _class_separation(source: SourceStatistics) -> float:
    """The mean log odds between the centres of a class and of its nearest rival."""
    kept = slice(_MAX_CLASSES_COMPARED)
    logits = source.centres[kept] @ np.linalg.pinv(source.axes)[:, kept]
    margins = np.diagonal(logits)[:, None] - logits
    gaps = margins + margins.T
    np.fill_diagonal(gaps, np.inf)
    return max(float(gaps.min(axis=1).mean()), 1e-6)
