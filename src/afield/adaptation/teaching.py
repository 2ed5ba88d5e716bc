"""Learning from a few labels of the new domain, and choosing which rows to label.

Labels add a linear map to the corrected logits: Bayesian logistic regression, or a Gaussian process
with a linear kernel, whose prior mean is the corrected head. The marginal likelihood of the labels
sets its prior variance, so labels that the head already predicts change little. It also weighs
hypotheses of how the labels came about: some may be wrong, and their rows are seldom random.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from afield.adaptation.examples import Examples
from afield.adaptation.linear_update import Link, LogisticUpdate, TargetSpace
from afield.adaptation.offset import domain_distance
from afield.adaptation.safe import match_class_prior
from afield.adaptation.self_training import add_classes
from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import Head, Logits, Probabilities, sigmoid, softmax, top2_margin
from afield.io.classes import Codes

_WEIGHT_VARIANCE = 4.0  # of what the weights add to a typical row's logit, at a scale of 1
_BIAS_VARIANCE = 0.3
_SCALES = (0.05, 0.25, 1.0, 3.0)  # of both variances
_MEDIAN_SCALE = 0.5  # of their log-normal prior
_LOG_SCALE_VARIANCE = 1.5
_USUAL_MARGIN = 2.0  # the mean top-2 margin that those scales suit
_FAR_WIDENING, _MAX_WIDENING = 2, 30
_MAX_EVIDENCE_ROWS = 200
_FIT_STEPS = 25
_LABEL_NOISE = 0.2  # the share of random labels, if there are any
_MISTAKE_LOG_ODDS = (3.0, 8.0)  # by which a mistake is likelier to be labelled than a right answer
_UNDERSAMPLED_ODDS = 0.25  # a class's labels over those that a random sample would give it
_UNDERSAMPLED_SHARE = 0.1  # of the domain in such classes, from which rows may be picked by class
_HARD_MARGIN = 0.75  # rows whose mean margin is below this share of the usual were picked as hard
_NOISE_LOG_PRIOR = 0.0  # each hypothesis against true labels, on rows picked without knowing them
_MISTAKE_LOG_PRIOR = -2.0
_CLASS_LOG_PRIOR = -3.0
_PSEUDO_COUNT = 0.3  # of a class that has no label

POOL_SIZE = 5000  # the distinct rows that suggestions are chosen from
_MIN_CANDIDATES = 50
_CANDIDATES_A_ROW = 3
_MAX_CHOSEN = 200  # any further rows follow in the order of their margin
_MAX_CONDITIONED = 1000
_MIN_CURVATURE = 0.15  # of a labelled row, which was uncertain before it was learnt


class _Hypothesis(NamedTuple):
    """How the labels came about."""

    log_prior: float
    offset: Logits  # what the choice of rows added to their logits; it says nothing of the domain
    noise: float = 0.0  # the share of labels that are random


@one_blas_thread()
def teach(head: Head, source: SourceStatistics, target: Target, examples: Examples) -> Head:
    """The corrected head after these labels and any balance, with a column for each new class."""
    return match_class_prior(_fit_labels(head, source, target, examples), target)


def _fit_labels(head: Head, source: SourceStatistics, target: Target, examples: Examples) -> Head:
    link = sigmoid if source.multi_label else softmax
    used = examples.indicators.any(axis=1) | source.multi_label
    features, labels = examples.features[used], examples.indicators[used].astype(np.float64)
    if not len(labels):
        return head
    space = _kernel_space(target.features, source)
    widening = 1.0 if source.multi_label else _prior_widening(head, source, target)
    if examples.new_classes:
        head = add_classes(head, source, target, features, labels)
    logits, points = head.logits(features), space.points(features)
    hypotheses = [_Hypothesis(0.0, 0 * logits)]
    if not source.multi_label:
        hypotheses += _imperfect_labels(logits, labels, softmax(head.logits(target.features)))
    first = slice(_MAX_EVIDENCE_ROWS)

    def log_posterior(scale: float) -> Logits:
        """Of each hypothesis."""
        regression, rows = _regression(points[first], scale, link), labels[first]
        evidence = [
            _log_evidence(regression, (logits + h.offset)[first], rows, h.noise) for h in hypotheses
        ]
        return np.add(evidence, [h.log_prior for h in hypotheses])

    log_priors = -(np.log(np.divide(_SCALES, _MEDIAN_SCALE)) ** 2) / (2 * _LOG_SCALE_VARIANCE)
    joint = np.array([log_posterior(scale) for scale in _SCALES]) + log_priors[:, None]
    posterior = softmax(joint.ravel()).reshape(joint.shape)
    scale = widening * float(np.exp(posterior.sum(axis=1) @ np.log(_SCALES)))
    # Under a narrow prior, a cluster of confident errors would pass for wrong labels.
    weights = softmax(log_posterior(scale)) if widening > _FAR_WIDENING else posterior.sum(axis=0)
    logits += np.average([each.offset for each in hypotheses], 0, weights)
    noise = float(weights @ [each.noise for each in hypotheses])
    update = _regression(points, scale, link).fit(logits, labels, 0 * labels, 2 * _FIT_STEPS, noise)
    return space.add_to(head, update)


def _prior_widening(head: Head, source: SourceStatistics, target: Target) -> float:
    """A far domain has confident errors, and wide margins take a large update to overturn."""
    logits = head.logits(target.features)
    widest = np.clip((top2_margin(logits).mean() / _USUAL_MARGIN) ** 2, 1, _MAX_WIDENING)
    return 1 + domain_distance(logits, source, target) * float(widest - 1)


def _kernel_space(features: Floats, source: SourceStatistics) -> TargetSpace:
    """Coordinates whose inner product, plus 1, is the kernel in units of the bias's variance."""
    space = TargetSpace.of(features, source)
    squared_length = max(float(np.square(space.points(features)).sum(axis=1).mean()), 0.5)
    factor = (squared_length * _BIAS_VARIANCE / _WEIGHT_VARIANCE) ** 0.5
    return replace(space, scale=space.scale * np.float32(factor))


def _regression(points: Floats, scale: float, link: Link) -> LogisticUpdate:
    return LogisticUpdate(points, 2 / (scale * _BIAS_VARIANCE), link)


def _log_evidence(
    regression: LogisticUpdate, logits: Logits, labels: Probabilities, noise: float
) -> float:
    """The Laplace approximation, with a row's curvature spread evenly over the classes in use."""
    update = regression.fit(logits, labels, 0 * labels, _FIT_STEPS, noise)
    fitted = np.clip(regression.link(logits + regression.design @ update), 1e-9, 1 - 1e-9)
    log_likelihood = np.sum(labels * np.log((1 - noise) * fitted + noise / labels.shape[1]))
    if regression.link is sigmoid:
        log_likelihood += np.sum((1 - labels) * np.log(1 - fitted))
    curvature, variance = fitted * (1 - fitted), 2 / regression.penalty
    rank = curvature.sum() ** 2 / np.square(curvature.sum(axis=0)).sum()
    rank = max(rank - (regression.link is softmax), 1)
    root = np.sqrt(variance * curvature.sum(axis=1) / rank)
    _, log_det = np.linalg.slogdet(np.eye(len(root)) + root[:, None] * regression.kernel * root)
    return float(log_likelihood - np.square(update).sum() / (2 * variance) - rank * log_det / 2)


def _imperfect_labels(
    logits: Logits, labels: Probabilities, sample: Probabilities
) -> Iterator[_Hypothesis]:
    """Some labels may be wrong, or the user may have labelled only mistakes, or some classes."""
    yield _Hypothesis(_NOISE_LOG_PRIOR, 0 * logits, _LABEL_NOISE)
    predicted = logits == logits.max(axis=1, keepdims=True)
    for log_odds in _MISTAKE_LOG_ODDS:
        yield _Hypothesis(_MISTAKE_LOG_PRIOR, -log_odds * predicted)
    expected = len(labels) * sample.mean(axis=0)
    odds = (labels.sum(axis=0) + _PSEUDO_COUNT) / (expected + _PSEUDO_COUNT)
    # Rows that were picked by class are no harder than those classes' rows, and look like them.
    labelled, weights = softmax(logits), sample @ odds
    undersampled = sample.mean(axis=0) @ (odds < _UNDERSAMPLED_ODDS)
    margin_if_picked = np.average(top2_margin(np.log(sample + 1e-30)), 0, weights)
    hard = top2_margin(logits).mean() < _HARD_MARGIN * margin_if_picked
    if undersampled > _UNDERSAMPLED_SHARE and not hard:
        if_random, if_picked = (
            np.square(labelled.mean(axis=0) - np.average(sample, 0, each)).sum()
            for each in (None, weights)
        )
        by_chance = sample.var(axis=0).sum() * (1 / len(labels) + 1 / len(sample)) + 1e-12
        log_prior = _CLASS_LOG_PRIOR + (if_random - if_picked) / by_chance / 2
        yield _Hypothesis(log_prior, 0 * logits + np.log(odds))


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
