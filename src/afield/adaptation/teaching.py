"""Learning from a few labels of the new domain, and choosing which rows to label.

Labels add a linear map to the corrected logits: Bayesian logistic regression, or a Gaussian process
with a linear kernel, whose prior mean is the corrected head. The marginal likelihood of the labels
sets its prior variance, so labels that the head already predicts change little.
"""

from dataclasses import replace

import numpy as np

from afield.adaptation.examples import Examples
from afield.adaptation.neighbours import Link, LogisticUpdate, TargetSpace
from afield.adaptation.safe import meet_balance
from afield.adaptation.self_training import add_classes
from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import Head, Logits, Probabilities, sigmoid, softmax, top2_margin
from afield.io.classes import Codes

_WEIGHT_VARIANCE = 4.0  # of what the weights add to a typical row's logit, at a scale of 1
_BIAS_VARIANCE = 0.3
_SCALES = (0.03, 0.1, 0.3, 1.0, 3.0)  # of both variances; their log has a standard normal prior
_MAX_EVIDENCE_ROWS = 300
_FIT_STEPS = 50
_SELECTION_CHI2 = (3.0, 7.0)  # from labelled rows that pass for random to ones chosen by class
_TYPICAL_MARGIN = (0.6, 0.8)  # their mean margin over that of their classes; hard rows have less
_PSEUDO_COUNT = 0.3  # of a class that has no label
POOL_SIZE = 5000  # the distinct rows that suggestions are chosen from
_MIN_CANDIDATES = 50
_CANDIDATES_A_ROW = 4
_MAX_CHOSEN = 200  # any further rows follow in the order of their margin
_MAX_CONDITIONED = 1000
_MIN_CURVATURE = 0.15  # of a labelled row, which was uncertain before it was learnt


@one_blas_thread()
def teach(head: Head, source: SourceStatistics, target: Target, examples: Examples) -> Head:
    """The corrected head after these labels and any balance, with a column for each new class."""
    head = _fit_labels(head, source, target, examples)
    return head if target.balance is None else meet_balance(head, target)


def _fit_labels(head: Head, source: SourceStatistics, target: Target, examples: Examples) -> Head:
    link = sigmoid if source.multi_label else softmax
    used = examples.indicators.any(axis=1) | source.multi_label
    features, labels = examples.features[used], examples.indicators[used].astype(np.float64)
    if not len(labels):
        return head
    space = _kernel_space(target.features, source)
    if examples.new_classes:
        head = add_classes(head, source, target, features, labels)
    logits, points = head.logits(features), space.points(features)
    if not source.multi_label:
        logits += _selection_bias(softmax(logits), labels, softmax(head.logits(target.features)))
    first = slice(_MAX_EVIDENCE_ROWS)
    evidence = [
        _log_evidence(points[first], logits[first], labels[first], s, link) for s in _SCALES
    ]
    posterior = softmax(np.array(evidence) - np.log(_SCALES) ** 2 / 2)
    regression = _regression(points, float(np.exp(posterior @ np.log(_SCALES))), link)
    return space.add_to(head, regression.fit(logits, labels, 0 * labels))


def _kernel_space(features: Floats, source: SourceStatistics) -> TargetSpace:
    """Coordinates whose inner product, plus 1, is the kernel in units of the bias's variance."""
    space = TargetSpace.of(features, source)
    squared_length = max(float(np.square(space.points(features)).sum(axis=1).mean()), 0.5)
    factor = (squared_length * _BIAS_VARIANCE / _WEIGHT_VARIANCE) ** 0.5
    return replace(space, scale=space.scale * np.float32(factor))


def _regression(points: Floats, scale: float, link: Link) -> LogisticUpdate:
    return LogisticUpdate(points, 2 / (scale * _BIAS_VARIANCE), link, _FIT_STEPS)


def _log_evidence(
    points: Floats, logits: Logits, labels: Probabilities, scale: float, link: Link
) -> float:
    """The Laplace approximation, with a row's curvature spread evenly over the classes in use."""
    regression, variance = _regression(points, scale, link), scale * _BIAS_VARIANCE
    update = regression.fit(logits, labels, 0 * labels)
    fitted = np.clip(link(logits + regression.design @ update), 1e-9, 1 - 1e-9)
    log_likelihood = np.sum(labels * np.log(fitted))
    if link is sigmoid:
        log_likelihood += np.sum((1 - labels) * np.log(1 - fitted))
    curvature = fitted * (1 - fitted)
    rank = curvature.sum() ** 2 / np.square(curvature.sum(axis=0)).sum()
    rank = max(rank - (link is softmax), 1)
    root = np.sqrt(variance * curvature.sum(axis=1) / rank)
    _, log_det = np.linalg.slogdet(
        np.eye(len(root)) + root[:, None] * (points @ points.T + 1) * root
    )
    return float(log_likelihood - np.square(update).sum() / (2 * variance) - rank * log_det / 2)


def _selection_bias(
    labelled: Probabilities, labels: Probabilities, sample: Probabilities
) -> Logits:
    """The log odds by which rows were chosen for their class, which says nothing of the domain.

    Someone who labels only the complaints does not mean that every row is one. Rows count as so
    chosen if they look more like a sample of their classes than like a sample of the domain.
    """
    shares = sample.mean(axis=0)
    odds = (labels.sum(axis=0) + _PSEUDO_COUNT) / (len(labels) * shares + _PSEUDO_COUNT)
    weights = sample @ odds
    if_random, if_chosen = (
        np.square(labelled.mean(axis=0) - np.average(sample, 0, each)).sum()
        for each in (None, weights)
    )
    by_chance = sample.var(axis=0).sum() * (1 / len(labelled) + 1 / len(sample))
    chosen = np.interp((if_random - if_chosen) / (by_chance + 1e-12), _SELECTION_CHI2, (0, 1))
    margin = top2_margin(labelled).mean() / (np.average(top2_margin(sample), 0, weights) + 1e-12)
    return np.asarray(chosen * np.interp(margin, _TYPICAL_MARGIN, (0, 1)) * np.log(odds))


@one_blas_thread()
def choose_rows(
    head: Head, source: SourceStatistics, pool: Floats, examples: Examples | None, count: int
) -> Codes:
    """The rows of the pool whose labels would teach most, best first.

    Among the rows of least margin, it takes in turn the one whose label would most reduce the
    posterior variance of them all. So it asks for typical hard rows, and for no two alike.
    """
    if not len(pool):
        return np.zeros(0, np.intp)
    curvature = _curvature(head.logits(pool), source)
    order = np.argsort(-curvature, kind="stable")
    candidates = order[: max(_MIN_CANDIDATES, _CANDIDATES_A_ROW * min(count, _MAX_CHOSEN))]
    space = _kernel_space(pool[:_MAX_EVIDENCE_ROWS], source)
    points, curvature = space.points(pool[candidates]), curvature[candidates]
    covariance = _BIAS_VARIANCE * (points @ points.T + 1.0).astype(np.float64)
    if examples:
        features = examples.features[:_MAX_CONDITIONED]
        known = space.points(features)
        noise = 1 / np.maximum(_curvature(head.logits(features), source), _MIN_CURVATURE)
        between = _BIAS_VARIANCE * (known @ points.T + 1)
        gram = _BIAS_VARIANCE * (known @ known.T + 1) + np.diag(noise)
        covariance -= between.T @ np.linalg.solve(gram, between)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates), _MAX_CHOSEN)):
        spread = np.diagonal(covariance) + 1 / curvature
        reduction = np.square(covariance) @ curvature / spread
        reduction[chosen] = -1
        chosen.append(best := int(reduction.argmax()))
        covariance = covariance - np.outer(covariance[best], covariance[best]) / spread[best]
    return np.append(order[chosen], np.delete(order, np.array(chosen, np.intp)))[:count]


def _curvature(logits: Logits, source: SourceStatistics) -> Probabilities:
    """Of the log loss, between a row's two likeliest classes, or summed over several labels."""
    if source.multi_label:
        probabilities = sigmoid(logits)
        return np.asarray((probabilities * (1 - probabilities)).sum(axis=1) + 1e-9)
    first = sigmoid(top2_margin(logits))
    return 2 * first * (1 - first) + 1e-9
