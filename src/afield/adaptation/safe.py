"""The default correction: take off the offset, then weigh each class by its share nearby.

docs/defaults.md gives the idea and the figures.
"""

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.neighbours import propagate_labels
from afield.adaptation.offset import explain
from afield.adaptation.source import Shares, SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import Head, Logits, softmax

_ROWS = 384  # read in full, with no early exit
_ROWS_OF_CLUSTERS = 4096
_CLUSTERED = 8.0  # the separation from which a row's neighbours are mostly of its class
_STRENGTH = 5.5
_HALF_SEPARATION = 4.0  # the separation of the classes at which the shares get half that strength
_HALF_ROWS = 15  # and likewise the number of rows a class
_LEAST_SHARE = 0.25  # so that a rare class can still win
_PENALTY = 3.0  # on changing the weights; it falls as more rows bring closer neighbours
_LEAST_DOUBT = 0.04  # labels move a head by more, the less it is trusted
_CHOSEN = (3.0, 7.0)  # over chance: from labelled rows that pass for random to ones that do not
_IN_DOUBT = (0.4, 0.6)  # their sureness over the sample's: below it, they were chosen for doubt
_UNSEEN_ROWS = 0.3  # of a class that has no label
_STEPS = 10
_SURENESS = (0.45, 0.85)  # over the source's: from no trust in counting to full trust
_CLASSES_COMPARED = 1000


def rows_wanted(source: SourceStatistics) -> int:
    """A few rows settle the offset and the shares. Clusters take many to map, and repay it."""
    return _ROWS_OF_CLUSTERS if _separation(source) > _CLUSTERED else _ROWS


@one_blas_thread()
def correct(head: Head, source: SourceStatistics, target: Target) -> Head:
    """The head changes by a linear map, so that a row's answer never needs the other rows."""
    features, classes = target.features, len(head.bias)
    explanation = explain(head, source, target)
    strength = _STRENGTH / (1 + (_HALF_SEPARATION / _separation(source)) ** 2)
    strength *= len(features) / (len(features) + _HALF_ROWS * classes)
    trust = _trust(head, source, features)
    told = target.balance is not None or target.labelled is not None
    head = head.rescaled(1, -explanation.offset * (1 if told else trust))
    frame = _Frame(features, source)

    if len(features) > 1:
        scores = head.logits(features)
        shares = propagate_labels(frame.points(features), softmax(scores))
        nearby = trust * strength * np.log(shares + _LEAST_SHARE)
        nearby -= nearby.mean(axis=1, keepdims=True)
        penalty = _PENALTY * min(1, _ROWS / len(features))
        head = frame.fitted(head, features, softmax(scores + nearby), nearby, penalty)
    if known := target.labelled:
        truth = (known.labels[:, None] == np.arange(classes)).astype(np.float64)
        lean = _lean(truth, *(softmax(head.logits(rows)) for rows in (known.features, features)))
        penalty = 1 / (explanation.doubt + _LEAST_DOUBT)
        head = frame.fitted(head.rescaled(1, lean), known.features, truth, 0 * truth, penalty)
        head = head.rescaled(1, -lean)
    if target.balance is not None:
        head = head.rescaled(1, _meet_balance(head.logits(features), target.balance))
    return head


def _lean(truth: Logits, labelled: Logits, sample: Logits) -> Logits:
    """The log odds by which the choice of rows to label favoured each class.

    Someone who labels only the complaints does not mean that every row is one. Rows were chosen
    if the head's probabilities for them differ from those for the sample by more than chance,
    and not merely for being the ones in doubt.
    """
    usual = sample.mean(axis=0)
    by_chance = sample.var(axis=0).sum() * (1 / len(labelled) + 1 / len(sample))
    apart = np.sum((labelled.mean(axis=0) - usual) ** 2) / (by_chance + 1e-12)
    odds = (truth.sum(axis=0) + _UNSEEN_ROWS) / (len(truth) * usual + _UNSEEN_ROWS)
    sure = np.interp(_sureness(labelled) / _sureness(sample), _IN_DOUBT, (0, 1))
    return np.asarray(np.interp(apart, _CHOSEN, (0, 1)) * sure * np.log(odds))


def _sureness(probabilities: Logits) -> float:
    return max(float(probabilities.max(axis=1).mean()) - 1 / probabilities.shape[1], 1e-9)


def _trust(head: Head, source: SourceStatistics, features: Floats) -> float:
    """Where the head is far less sure than on the source, errors would pass for a new balance."""
    new, known = (_sureness(softmax(head.logits(rows))) for rows in (features, source.sample))
    return float(np.interp(new / known, _SURENESS, (0, 1)))


def _meet_balance(scores: Logits, balance: Shares) -> Logits:
    """The bias that gives each class its known share of the predictions.

    A few rows need not hold those shares, so there the balance is only a prior.
    """
    bias = prior = np.log(balance + 1e-30) / 2
    for _ in range(200):
        predicted = softmax(4 * (scores + bias)).mean(axis=0)
        bias = bias + np.log((balance + 1e-6) / (predicted + 1e-6)) / 4
    say = len(scores) / (len(scores) + _HALF_ROWS * len(balance))
    return np.asarray(np.where(balance > 0, say * bias + (1 - say) * prior, -1e6))


def _separation(source: SourceStatistics) -> float:
    """The log odds between the centres of a class and its nearest rival, on average.

    The less the classes part, the more an error in their shares would cost.
    """
    scores = source.centres[:_CLASSES_COMPARED] @ np.linalg.pinv(source.axes)[:, :_CLASSES_COMPARED]
    leads = np.diagonal(scores)[:, None] - scores
    gaps = leads + leads.T
    np.fill_diagonal(gaps, np.inf)
    return max(float(gaps.min(axis=1).mean()), 1e-6)


class _Frame:
    """Coordinates about the target's mean, in which a source row has a length of about 1."""

    def __init__(self, features: Floats, source: SourceStatistics) -> None:
        self._centre = features.mean(axis=0)
        self._scale = source.deviations * np.float32(features.shape[1] ** 0.5)

    def points(self, features: Floats) -> Floats:
        return np.asarray((features - self._centre) / self._scale)

    def fitted(
        self, head: Head, features: Floats, wanted: Logits, start: Logits, penalty: float
    ) -> Head:
        """The head, changed as little as gives these rows the wanted probabilities.

        It is penalised logistic regression by repeated ridge fits (Böhning 1992).
        """
        scores = head.logits(features)
        points = np.pad(self.points(features), ((0, 0), (0, 1)), constant_values=1)
        wide = len(points) < points.shape[1]
        gram = (points @ points.T if wide else points.T @ points).astype(np.float64)
        inverse = np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(np.float32)
        change: NDArray[np.floating] = start
        for _ in range(_STEPS):
            goal = (change + 2 * (wanted - softmax(scores + change))).astype(np.float32)
            step = points.T @ (inverse @ goal) if wide else inverse @ (points.T @ goal)
            change = points @ step
        weight = step[:-1] / self._scale[:, None]
        bias = head.bias + step[-1] - self._centre @ weight
        return Head.of(head.weight + weight, bias, head.experts)
