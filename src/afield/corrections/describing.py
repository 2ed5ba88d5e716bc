"""Sum up the source rows for the corrections and the report."""

import numpy as np

from afield.corrections.source import MOST_ROWS, SourceStatistics
from afield.data.classes import Codes
from afield.data.inputs import Inputs
from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import IMPOSSIBLE, Scores
from afield.methods.discriminant import class_sums, row_blocks, steadied
from afield.methods.method import Trained

_SAMPLED_IN_ALL = 600
_MOST_AXES = 32
_ROWS_MEASURED = 6000
_HELD_OUT_KEPT = 2000
_MOST_SCORES_KEPT = 100_000  # rows times classes


@one_blas_thread()
def describe_source(
    features: Floats, labels: Codes, domains: Codes, trained: Trained
) -> SourceStatistics:
    """Sum up the source in little memory, whatever the order of its rows."""
    sizes = np.bincount(labels)
    blocks = row_blocks(np.arange(len(labels)), features.shape[1])
    means = (
        sum(class_sums(features[rows], labels[rows], len(sizes)) for rows in blocks)
        / sizes[:, None]
    )
    drawn = Inputs("features", features).sample(MOST_ROWS, copies=True)
    rows = drawn[:_ROWS_MEASURED]
    errors, freedom = _within(features[rows], labels[rows], domains[rows])
    # With few rows a class, the spread between classes stands in for what cannot be measured.
    variance = (np.square(errors).sum(axis=0) + means.var(axis=0)) / (freedom + 1)

    # A head parts its own training rows too well, so held-out rows are better where there are any.
    head, held_out = trained.stages[-1].head, trained.validation
    usable = held_out.scores.min(axis=1) > IMPOSSIBLE if held_out else np.zeros(0, bool)
    kept_scores = kept_labels = None
    if held_out and usable.sum() > len(sizes):
        scored = held_out.scores[usable], held_out.labels[usable], held_out.folds[usable]
        kept = Inputs("features", scored[0]).sample(
            min(_HELD_OUT_KEPT, _MOST_SCORES_KEPT // len(sizes)), copies=True
        )
        kept_scores, kept_labels = scored[0][kept].astype(np.float32), scored[1][kept]
    else:
        scored = head.scores(features[rows]), labels[rows], domains[rows]
    axes, centres = _score_space(head.scores(means), *scored)

    names = np.unique(domains)[:_SAMPLED_IN_ALL]
    each = _SAMPLED_IN_ALL // len(names)
    sampled = np.concatenate([drawn[domains[drawn] == name][:each] for name in names])
    return SourceStatistics(
        class_means=means.astype(np.float32),
        class_sizes=sizes,
        deviations=np.sqrt(steadied(variance, freedom + 1)).astype(np.float32),
        axes=axes,
        centres=centres,
        median=np.median(features[drawn], axis=0),
        sample=features[sampled],
        sample_domains=domains[sampled],
        sample_labels=labels[sampled],
        held_out_scores=kept_scores,
        held_out_labels=kept_labels,
    )


def _within(rows: np.ndarray, labels: Codes, domains: Codes) -> tuple[Scores, int]:
    """The rows less their class and domain means, and the degrees of freedom that remain."""
    freedom = len(rows) + 1
    tiny_domains = 4 * len(np.unique(domains)) > len(rows)
    for grouping in (labels, 0 * domains if tiny_domains else domains):
        _, groups, sizes = np.unique(grouping, return_inverse=True, return_counts=True)
        rows = rows - (class_sums(rows, groups, len(sizes)) / sizes[:, None])[groups]
        freedom -= len(sizes)
    return rows, max(freedom, 0)


def _score_space(
    typical: Scores, scores: Scores, labels: Codes, domains: Codes
) -> tuple[Floats, Floats]:
    """The axes and the class centres. `typical` scores stand in for a class that has no rows."""
    sizes = np.bincount(labels, minlength=len(typical))[:, None]
    sums = class_sums(scores, labels, len(typical))
    centres = np.where(sizes, sums / np.maximum(sizes, 1), typical)
    apart = (centres - centres.mean(axis=0))[: 8 * _MOST_AXES]
    apart -= apart.mean(axis=1, keepdims=True)
    axes = np.linalg.svd(apart, full_matrices=False)[2][: min(len(typical) - 1, _MOST_AXES)].T
    errors, freedom = _within(scores @ axes, labels, domains)
    variances, turn = np.linalg.eigh(errors.T @ errors / max(freedom, 1))
    axes = axes @ turn / np.sqrt(variances + 0.01 * variances.mean() + 1e-3)
    return axes.astype(np.float32), (centres @ axes).astype(np.float32)
