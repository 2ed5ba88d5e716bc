"""The CO4S paper's corrections: one vector added to every row."""

from typing import Any

import numpy as np

from afield.corrections.source import Corrected, SourceStatistics, Target
from afield.methods.head import Head


def no_shift(head: Head, source: SourceStatistics, target: Target) -> Corrected:
    """Leave the head as it is."""
    return _counted(head, target)


def mean_shift(head: Head, source: SourceStatistics, target: Target) -> Corrected:
    """Move the target's mean onto the source's. It assumes that the class balance stays."""
    return _shifted(head, source.centroid - target.features.mean(axis=0, dtype=np.float64), target)


def median_shift(head: Head, source: SourceStatistics, target: Target) -> Corrected:
    """The same with each feature's median."""
    return _shifted(head, source.median - np.median(target.features, axis=0), target)


def random_shift(head: Head, source: SourceStatistics, target: Target) -> Corrected:
    """An ablation: a standard normal vector, drawn anew for each seed and target."""
    return _shifted(head, _random_vector(target), target)


def scaled_random_shift(head: Head, source: SourceStatistics, target: Target) -> Corrected:
    """The same at the mean shift's length, which tests its direction alone."""
    vector, true = _random_vector(target), source.centroid - target.features.mean(axis=0)
    return _shifted(head, vector * np.linalg.norm(true) / np.linalg.norm(vector), target)


def _random_vector(target: Target) -> Any:
    draw = np.random.default_rng([target.seed, *target.features[0].view(np.uint32)])
    return draw.standard_normal(target.features.shape[1])


def _shifted(head: Head, shift: Any, target: Target) -> Corrected:
    return _counted(head.shifted(shift), target)


def _counted(head: Head, target: Target) -> Corrected:
    predicted = head.scores(target.features).argmax(axis=1)
    return head, np.bincount(predicted, minlength=len(head.bias)) / len(predicted)
