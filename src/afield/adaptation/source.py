"""What a correction knows of the source."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.discriminant import class_sums, row_blocks, shrink_variances
from afield.heads.head import IMPOSSIBLE, Logits
from afield.heads.method import Trained
from afield.io.classes import Codes
from afield.io.inputs import Inputs

Shares = NDArray[np.float64]

MAX_ROWS = 20_000  # that a mean or a median is taken over


@dataclass(frozen=True)
class Strengths:
    """A factor on each step of the default correction."""

    offset: float = 1.0
    prior: float = 1.0
    neighbours: float = 1.0
    without_label_shift: float = 1.0  # a further factor on those two, at the source's class shares


@dataclass(frozen=True, eq=False)
class SourceStatistics:
    """The source rows' features, as the head reads them."""

    class_means: Floats
    class_sizes: Codes
    deviations: Floats  # of each feature, within a class and a domain
    axes: Floats  # whitens the logits: in its coordinates a class has unit variance
    centres: Floats  # of the classes, in those coordinates
    median: Floats
    sample: Floats  # a few rows of each domain
    sample_domains: Codes
    sample_labels: Codes | None = None
    held_out_scores: Floats | None = None  # of a few rows, by heads that were not trained on them
    held_out_labels: Codes | None = None
    strengths: Strengths = field(default_factory=Strengths)
    # With several labels a row, the labels above are boolean matrices, and these are set.
    thresholds: Shares | None = None  # the probability from which each label is predicted
    mean: Floats | None = None
    rows: int = 0

    @property
    def multi_label(self) -> bool:
        """Whether a row may have several labels."""
        return self.thresholds is not None

    @property
    def few_shot(self) -> bool:
        """Whether most classes have a row or two, such as their name or a description."""
        return bool(np.median(self.class_sizes) <= 2)

    @property
    def shares(self) -> Shares:
        """Each class's share of the rows."""
        return np.asarray(self.class_sizes / (self.rows or self.class_sizes.sum()))

    @property
    def centroid(self) -> Shares:
        """The mean of all rows."""
        return np.asarray(self.shares @ self.class_means if self.mean is None else self.mean, float)

    def standardised(self, features: Floats) -> Floats:
        """Rows about the source's mean, in the deviations of a source class."""
        return np.asarray((features - self.centroid) / self.deviations, np.float32)


_SAMPLE_SIZE = 600
_MAX_AXES = 32
_ROWS_MEASURED = 6000
_HELD_OUT_KEPT = 2000
_MAX_LOGITS_KEPT = 100_000  # rows times classes


@one_blas_thread()
def describe_source(
    features: Floats, labels: NDArray[Any], domains: Codes, trained: Trained
) -> SourceStatistics:
    """Sum up the source in little memory, whatever the order of its rows."""
    multi_label = labels.ndim == 2
    sizes = labels.sum(axis=0) if multi_label else np.bincount(labels)
    blocks = row_blocks(np.arange(len(labels)), features.shape[1])
    sums = sum(
        labels[rows].T @ features[rows].astype(np.float64)
        if multi_label
        else class_sums(features[rows], labels[rows], len(sizes))
        for rows in blocks
    )
    means = sums / np.maximum(sizes, 1)[:, None]
    drawn = Inputs("features", features).sample(MAX_ROWS, copies=True)
    rows = drawn[:_ROWS_MEASURED]
    classes = 0 * rows if multi_label else labels[rows]
    residuals, freedom = _residuals(features[rows], classes, domains[rows])
    # With few rows a class, the spread between classes stands in for what cannot be measured.
    variance = (np.square(residuals).sum(axis=0) + means.var(axis=0)) / (freedom + 1)

    # A head separates its own training rows too well, so any held-out rows are better.
    head, held_out = trained.stages[-1].head, trained.validation
    usable = held_out.logits.min(axis=1) > IMPOSSIBLE if held_out else np.zeros(0, bool)
    kept_logits = kept_labels = None
    if held_out and usable.sum() > len(sizes):
        scored = held_out.logits[usable], held_out.labels[usable], held_out.folds[usable]
        kept = Inputs("features", scored[0]).sample(
            min(_HELD_OUT_KEPT, _MAX_LOGITS_KEPT // len(sizes)), copies=True
        )
        kept_logits, kept_labels = scored[0][kept].astype(np.float32), scored[1][kept]
    else:
        scored = head.logits(features[rows]), labels[rows], domains[rows]
    if multi_label:  # each label's logit stands alone
        axes, centres = np.eye(len(sizes), dtype=np.float32), head.logits(means).astype(np.float32)
    else:
        axes, centres = _whitening(head.logits(means), *scored)

    names = np.unique(domains)[:_SAMPLE_SIZE]
    each = _SAMPLE_SIZE // len(names)
    sampled = np.concatenate([drawn[domains[drawn] == name][:each] for name in names])
    return SourceStatistics(
        class_means=means.astype(np.float32),
        class_sizes=sizes,
        deviations=np.sqrt(shrink_variances(variance, freedom + 1)).astype(np.float32),
        axes=axes,
        centres=centres,
        median=np.median(features[drawn], axis=0),
        sample=features[sampled],
        sample_domains=domains[sampled],
        sample_labels=labels[sampled],
        held_out_scores=kept_logits,
        held_out_labels=kept_labels,
        thresholds=trained.thresholds,
        mean=features.mean(axis=0, dtype=np.float64).astype(np.float32) if multi_label else None,
        rows=len(labels) if multi_label else 0,
    )


def _residuals(rows: np.ndarray, labels: Codes, domains: Codes) -> tuple[Logits, int]:
    """The rows less their class and domain means, and the degrees of freedom that remain."""
    freedom = len(rows) + 1
    tiny_domains = 4 * len(np.unique(domains)) > len(rows)
    for grouping in (labels, 0 * domains if tiny_domains else domains):
        _, groups, sizes = np.unique(grouping, return_inverse=True, return_counts=True)
        rows = rows - (class_sums(rows, groups, len(sizes)) / sizes[:, None])[groups]
        freedom -= len(sizes)
    return rows, max(freedom, 0)


def _whitening(
    typical: Logits, logits: Logits, labels: Codes, domains: Codes
) -> tuple[Floats, Floats]:
    """The axes and the class centres. `typical` logits stand in for a class that has no rows."""
    sizes = np.bincount(labels, minlength=len(typical))[:, None]
    sums = class_sums(logits, labels, len(typical))
    centres = np.where(sizes, sums / np.maximum(sizes, 1), typical)
    apart = (centres - centres.mean(axis=0))[: 8 * _MAX_AXES]
    apart -= apart.mean(axis=1, keepdims=True)
    axes = np.linalg.svd(apart, full_matrices=False)[2][: min(len(typical) - 1, _MAX_AXES)].T
    residuals, freedom = _residuals(logits @ axes, labels, domains)
    variances, rotation = np.linalg.eigh(residuals.T @ residuals / max(freedom, 1))
    axes = axes @ rotation / np.sqrt(variances + 0.01 * variances.mean() + 1e-3)
    return axes.astype(np.float32), (centres @ axes).astype(np.float32)
