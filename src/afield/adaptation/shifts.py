"""The CO4S paper's corrections: one vector added to every row."""

from typing import Any

import numpy as np

from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target
from afield.heads.head import Head


def no_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    """Leave the head as it is."""
    return head


def mean_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    """Move the target's mean onto the source's. It assumes that the class balance stays."""
    return head.shifted(source.centroid - target.features.mean(axis=0, dtype=np.float64))


def median_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    """The same with each feature's median."""
    return head.shifted(source.median - np.median(target.features, axis=0))


def random_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    """An ablation: a standard normal vector, drawn anew for each seed and target."""
    return head.shifted(_random_vector(source, target))


def scaled_random_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    """The same at the mean shift's length, which tests its direction alone."""
    vector, true = _random_vector(source, target), source.centroid - target.features.mean(axis=0)
    return head.shifted(vector * np.linalg.norm(true) / np.linalg.norm(vector))


def _random_vector(source: SourceStatistics, target: Target) -> Any:
    # Signs tell targets apart, and unlike last digits are the same on another processor.
    signs = np.packbits(target.features.mean(axis=0) > source.centroid)
    draw = np.random.default_rng([target.seed, *signs])
    return draw.standard_normal(target.features.shape[1])
