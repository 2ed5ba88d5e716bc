"""Classes that have only a few examples, whose means the domain's unlabelled rows then refine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from afield.adaptation.linear_update import LogisticUpdate, TargetSpace
from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.heads.head import MIN_PROBABILITY, Head, Logits, Probabilities, sigmoid, softmax
from afield.heads.network import unit

_ROUNDS = 10
_MIN_ROWS = 20
_SHARPNESS = 3.0  # of the pseudo-labels, on standardised logits
_SHRINKAGE = 3.0  # of the within-class covariance
_SOURCE_WEIGHT = 0.4  # of the cosine with the source's own example, which stops a class drifting
_DAMPED_AXES = 100
_NEW_CLASS_SHRINKAGE = 3.0
_EM_ROUNDS = 4
_SOURCE_ROWS = 5  # a source class's mean counts as this many rows of the domain
_NEW_CLASS_BIAS = -1.0  # so that a close call stays with the class that has more examples
_NEW_LABEL_LOGIT = -3.0
_NEW_LABEL_PENALTY = 0.1


def self_train(head: Head, source: SourceStatistics, target: Target) -> Head:
    """For a source of about one row a class: a linear discriminant on soft pseudo-labels.

    Names and real inputs differ in style, so each side is centred on its own mean.
    """
    features, (classes, width) = target.features, source.class_means.shape
    if len(features) < _MIN_ROWS or head.experts:
        return head
    deviations = features.std(axis=0)
    space = TargetSpace(features.mean(axis=0), deviations + deviations.mean() + np.float32(1e-9))
    points: Any = space.points(features)
    directions = unit(points)
    scatter = directions.T @ directions

    def standardised(weight: np.ndarray) -> np.ndarray:
        return np.asarray(weight / ((points @ weight).std() + 1e-9), np.float32)

    names = unit((source.class_means - source.class_means.mean(axis=0)) / space.scale)
    weight = by_name = standardised(names.T)
    for _ in range(_ROUNDS):
        soft_labels = softmax(_SHARPNESS * points @ weight).astype(np.float32)
        sums = soft_labels.T @ directions
        within = scatter - sums.T @ (sums / (soft_labels.sum(axis=0)[:, None] + 1e-3))
        within += _SHRINKAGE * (np.trace(within) / width + 1e-6) * np.eye(width, dtype=np.float32)
        means = unit(sums + names).T
        learnt = np.linalg.solve(within, means)
        learnt /= np.sqrt((learnt * means).sum(axis=0) + 1e-12)
        weight = standardised(standardised(learnt) + _SOURCE_WEIGHT * by_name)
    # No label can calibrate it. The largest of C standard normal logits is about sqrt(2 ln C).
    weight = weight * np.float32(0.6 * np.sqrt(2 * np.log(classes)))
    return space.add_to(head.rescaled(0), np.pad(weight, ((0, 1), (0, 0))))


def add_classes(
    head: Head, source: SourceStatistics, target: Target, features: Floats, labels: Probabilities
) -> Head:
    """The head with a column for each further class that these labelled rows have.

    A nearest-mean classifier over all classes is fitted by EM on the domain's rows. The new
    classes' logits are then scaled as its logits of the known classes scale to the head's.
    """
    known, added = len(head.bias), labels.shape[1] - len(head.bias)
    space = TargetSpace.of(target.features, source)
    if source.multi_label:  # the labelled rows say of each new label whether they have it
        regression = LogisticUpdate(space.points(features), _NEW_LABEL_PENALTY, sigmoid)
        start = np.zeros((len(labels), added))
        update = regression.fit(start + _NEW_LABEL_LOGIT, labels[:, known:], start, 50)
        weight = update[:-1] / space.scale[:, None]
        return _widened(head, weight, update[-1] + _NEW_LABEL_LOGIT - space.centre @ weight)
    unlabelled = target.features[~np.isin(target.features.sum(axis=1), features.sum(axis=1))]
    rows = np.vstack([features, unlabelled])
    points, logits = space.points(rows), head.logits(rows)
    source_means = space.points(source.class_means)
    source_means = source_means - softmax(head.logits(target.features)).mean(axis=0) @ source_means
    whiten = _whitening(source, space)
    points, source_means = whiten(points), whiten(source_means)
    usual, centred = softmax(logits), logits - logits.mean(axis=1, keepdims=True)

    members = np.pad(usual, ((0, 0), (0, added)))
    for _ in range(_EM_ROUNDS + 1):
        members[: len(labels)] = labels
        means, bias, nearest = _nearest_mean(points, members, source_means)
        nearest -= nearest[:, :known].mean(axis=1, keepdims=True)
        scale = np.sum(usual * centred) / max(np.sum(usual * nearest[:, :known]), 1e-6)
        scale = float(np.clip(scale, 1, 1e3))
        new = softmax(scale * nearest)[:, known:]
        members = np.hstack([usual * (1 - new.sum(axis=1, keepdims=True)), new])

    weight = scale * whiten(means[known:] - means[:known].mean(axis=0)).T / space.scale[:, None]
    weight = weight + head.weight.mean(axis=1, keepdims=True)
    centre_logits = scale * (bias[known:] - bias[:known].mean()) + head.logits(space.centre).mean()
    return _widened(head, weight, centre_logits - space.centre @ weight + _NEW_CLASS_BIAS)


def _whitening(source: SourceStatistics, space: TargetSpace) -> Callable[[Any], Any]:
    """A symmetric map that damps the directions in which a source class varies most."""
    own_means = 0 if source.sample_labels is None else source.class_means[source.sample_labels]
    residuals = (source.sample - own_means) / space.scale
    squares, vectors = np.linalg.eigh(residuals @ residuals.T)
    squares, vectors = np.maximum(squares[-_DAMPED_AXES:], 1e-6), vectors[:, -_DAMPED_AXES:]
    axes = residuals.T @ vectors / np.sqrt(squares)
    variances = squares * len(axes) / len(residuals)  # 1 for an average direction
    damping = 1 - np.sqrt(_NEW_CLASS_SHRINKAGE / (variances + _NEW_CLASS_SHRINKAGE))
    return lambda rows: rows - (rows @ axes * damping) @ axes.T


def _nearest_mean(
    points: Floats, members: Probabilities, source_means: np.ndarray
) -> tuple[Logits, Logits, Logits]:
    """The class means, their biases, and each row's logits as if it were left out of the means."""
    known, squares = len(source_means), np.square(points).sum(axis=1)
    sizes, sums = members.sum(axis=0), members.T @ points
    sizes[:known] += _SOURCE_ROWS
    sums[:known] += _SOURCE_ROWS * source_means
    # The mean of a few rows is too long by their noise. Products of distinct rows are not.
    pairs = sizes**2 - np.square(members).sum(axis=0)
    products = np.square(sums).sum(axis=1) - np.square(members).T @ squares
    typical = np.square(source_means).sum(axis=1).mean()
    bias = -(products + 2 * typical) / (pairs + 2) / 2
    logits = (points @ sums.T - members * squares[:, None]) / np.maximum(sizes - members, 1)
    return sums / sizes[:, None], bias, logits + bias


def _widened(head: Head, weight: np.ndarray, bias: Logits) -> Head:
    """The head with these further columns, of which its experts know nothing."""
    if experts := head.experts:
        columns = ((0, 0), (0, len(bias)))
        weights = np.pad(experts.weights, ((0, 0), *columns))
        biases = np.pad(experts.biases, columns, constant_values=-1e4)
        experts = replace(experts, weights=weights, biases=biases)
        bias = bias - np.log(MIN_PROBABILITY)
    return Head.of(np.hstack([head.weight, weight]), np.append(head.bias, bias), experts)
