"""Fit the detectors of unknown rows, by leaving out source classes and domains together.

Each held-out row is scored as it is, and again as if its class had never been seen. A logistic
model learns to tell the two apart. All is NumPy, since an older model is fitted as it is opened.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats, depth_of
from afield.encoders.threads import one_blas_thread
from afield.heads.folds import make_folds
from afield.heads.head import IMPOSSIBLE, Logits, Stage, sigmoid
from afield.heads.network import unit
from afield.io.classes import Codes
from afield.uncertainty.detector import (
    EXIT_LIMIT,
    Detector,
    ScoreDistributions,
    error_log_odds,
    offset_for_mean,
    stage_key,
)

_MAX_ROWS = 16_000  # for the class means and the covariance of the final stage
_MAX_FOLD_ROWS = 4000  # for those of the exits, and for the folds
_MAX_LOGITS = 100_000  # a fold's held-out rows times the classes
_FOLDS = 4
_MIN_HELD_OUT = 12
_MAX_WIDTH = 768
_SHRINKAGE = 0.15  # the share of a feature's variance that is added as noise
_QUANTILES = (np.arange(128) + 0.5) / 128
_CONFIDENCE_SHARES = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)  # of the score, the rest being cosine
_SEPARATION = (0.2, 4.0)  # so that a weak detector still ranks, and a faultless one is not certain
_SHARPENING = 1.4  # of the log odds, since a left-out class is nearer than most unknown rows
_MEAN_UNKNOWN_OF_KNOWN = (0.01, 0.025)  # for a weak detector and for a strong one
_MAX_RECALL = 0.75  # the most of the left-out rows that get over 0.5 before `adapt`
_LET_THROUGH = 0.01
_DOMAIN_DEVIATION = (0.15, 0.6)  # the least, and that of a source with no domain to hold out


@one_blas_thread()
def fit_detectors(
    stages: Sequence[Stage],
    head_inputs: Callable[[Stage, Codes], Floats],
    labels: Codes,
    domains: Codes,
    groups: Codes,
) -> dict[str, Detector]:
    """A detector for each stage. `head_inputs` gives what its head reads of some source rows."""
    order = _classes_in_turn(labels, groups)
    least = 2 * (int(labels.max()) + 1)
    detectors = {}
    for stage in stages:
        rows = order[: max(_MAX_ROWS if stage is stages[-1] else _MAX_FOLD_ROWS, least)]
        source = labels[rows], domains[rows], groups[rows]
        detectors[stage_key(stage)] = _fit_detector(stage, head_inputs(stage, rows), *source)
    return with_exit_limits(detectors, detectors[stage_key(stages[-1])].power)


def with_exit_limits(detectors: dict[str, Detector], power: float) -> dict[str, Detector]:
    """Where the final stage can tell unknown rows, an exit lets next to no left-out row through."""

    def limit(scores: ScoreDistributions | None) -> float:
        let_through = _LET_THROUGH**power
        own = sigmoid(np.quantile(scores.unknown, let_through)) if scores else 1
        return min(EXIT_LIMIT, float(own))

    return {
        key: replace(each, exit_limit=limit(each.source_scores)) for key, each in detectors.items()
    }


@one_blas_thread()
def detectors_from_sample(
    final: Stage, sample: Floats, labels: Codes | None, domains: Codes, means: Floats
) -> dict[str, Detector]:
    """For a model that was saved with no detector, from its sample of rows and its class means."""
    labels = final.head.logits(sample).argmax(axis=1) if labels is None else labels
    groups = np.unique(sample, axis=0, return_inverse=True)[1].ravel()
    detector = _fit_detector(final, sample, labels, domains, groups)
    return {stage_key(final): replace(detector, directions=detector.embed(means).T.copy())}


@dataclass(frozen=True, eq=False)
class _Whitening:
    """Coordinates about the mean of the class means, in which a class is round."""

    centre: Floats
    projection: Floats
    means: Floats  # in those coordinates
    seen: NDArray[np.bool_]  # which classes have a row

    @classmethod
    def of(cls, rows: Floats, labels: Codes, classes: int) -> "_Whitening":
        means, seen = _class_means(rows, labels, classes), np.bincount(labels, None, classes) > 0
        centre, residuals = means[seen].mean(axis=0), rows - means[labels]
        freedom = len(rows) - int(seen.sum()) + 1
        # With few rows a class, the spread between the classes stands in for that within them.
        variances = (np.square(residuals).sum(axis=0) + means[seen].var(axis=0)) / freedom
        scale = 1 / np.sqrt(variances + 1e-3 * variances.mean() + 1e-20)
        residuals *= scale
        covariance = residuals.T @ residuals / freedom
        covariance[np.diag_indices(len(scale))] += _SHRINKAGE
        projection = np.linalg.inv(np.linalg.cholesky(covariance)).T * scale[:, None]
        projection = np.ascontiguousarray(projection, np.float32)
        return cls(centre, projection, (means - centre) @ projection * seen[:, None], seen)

    def transform(self, rows: Floats) -> Floats:
        return np.asarray((rows - self.centre) @ self.projection)

    def logits(self, points: Floats) -> Floats:
        """A linear discriminant's."""
        return np.asarray(points @ self.means.T - np.square(self.means).sum(axis=1) / 2)

    def cosines_without(self, points: Floats, labels: Codes) -> Floats:
        """The cosines with the class means, about the centre of all classes but the row's own."""
        shift = self.means[labels] / np.float32(self.seen.sum() - 1)
        moved = unit(points + shift)
        products = moved @ self.means.T + (moved * shift).sum(axis=1, keepdims=True)
        squares = np.square(self.means).sum(axis=1) + 2 * shift @ self.means.T
        squares += np.square(shift).sum(axis=1, keepdims=True)
        return np.asarray(products / np.sqrt(np.maximum(squares, 1e-12)))


def _fit_detector(
    stage: Stage, head_inputs: Floats, labels: Codes, domains: Codes, groups: Codes
) -> Detector:
    start, stop = _columns(stage, head_inputs.shape[1] - stage.ngram_columns)
    rows = head_inputs[:, start:stop]
    basis = _principal_axes(rows) if stop - start > _MAX_WIDTH else None
    rows = rows if basis is None else rows @ basis
    whitening = _Whitening.of(rows, labels, len(stage.head.bias))
    detector = Detector(
        start=start,
        stop=stop,
        centre=whitening.centre if basis is None else basis @ whitening.centre,
        projection=whitening.projection if basis is None else basis @ whitening.projection,
        directions=unit(whitening.means).T.copy(),
        cosine_weight=-2.0,
    )
    # A discriminant stands in for the head in each fold, at the head's own temperature.
    few = slice(max(_MAX_LOGITS // len(whitening.means), _MIN_HELD_OUT))
    own, theirs = (
        whitening.logits(whitening.transform(rows[few])),
        stage.head.logits(head_inputs[few]),
    )
    scale = float(np.sqrt(theirs.var(axis=1).mean() / (own.var(axis=1).mean() + 1e-12)))

    part = slice(max(_MAX_FOLD_ROWS, 2 * len(whitening.means)))
    rows, labels = rows[part], labels[part]
    numbers = (np.unique(each[part], return_inverse=True)[1] for each in (domains, groups))
    folds = make_folds(labels, *numbers)
    signals = [
        _held_out_signals(rows, labels, folds.of_row % _FOLDS == fold, len(whitening.means), scale)
        for fold in np.unique(folds.of_row % _FOLDS)
    ]
    signals = [fold for fold in signals if len(fold[0])]
    if sum(len(known) for known, _, _ in signals) < _MIN_HELD_OUT:
        return detector
    return _calibrated(detector, signals, by_domain=folds.by_domain)


def _held_out_signals(
    rows: Floats, labels: Codes, in_fold: NDArray[np.bool_], classes: int, scale: float
) -> tuple[Logits, Logits, Logits]:
    """The signals of a fold's rows: as they are, with their class unknown, and with it erased.

    An unknown class is either like the known ones, which leaving one out imitates, or unlike them
    all, which erasing each row's class mean does. With two classes there is only the second way.
    """
    held = np.flatnonzero(in_fold & np.isin(labels, labels[~in_fold]))[: _MAX_LOGITS // classes]
    if not len(held) or not np.ptp(labels[~in_fold]):
        return np.zeros((0, 2)), np.zeros((0, 2)), np.zeros((0, 2))
    whitening = _Whitening.of(rows[~in_fold], labels[~in_fold], classes)
    points, own, seen = whitening.transform(rows[held]), labels[held], whitening.seen
    cosines = unit(points) @ unit(whitening.means).T
    logits = scale * whitening.logits(points)
    known = _signals(cosines, logits, seen)
    erased = (each - _class_means(each, own, classes)[own] for each in (cosines, logits))
    null = _signals(next(erased), next(erased), seen)
    if seen.sum() == 2:
        return known, null, null
    others = seen & (own[:, None] != np.arange(classes))
    left_out = _signals(whitening.cosines_without(points, own), logits, others)
    return known, np.vstack([left_out, null]), null


def _signals(cosines: Floats, logits: NDArray[Any], allowed: NDArray[np.bool_]) -> Logits:
    """Two columns that both rise with the chance that none of the allowed classes fits."""
    errors = error_log_odds(np.where(allowed, logits, IMPOSSIBLE))
    return np.column_stack([-np.where(allowed, cosines, -1).max(axis=1), errors]).astype(np.float64)


def _calibrated(
    detector: Detector, folds: list[tuple[Logits, Logits, Logits]], *, by_domain: bool
) -> Detector:
    """With the blend of the two signals that tells known from unknown rows best."""
    known, unknown, null = (np.vstack(kind) for kind in zip(*folds, strict=True))
    deviations = np.vstack([known, unknown]).std(axis=0) + 1e-6
    blends = [np.array([1 - share, share]) / deviations for share in _CONFIDENCE_SHARES]
    blend = max(blends, key=lambda blend: _separation(known @ blend, unknown @ blend))
    separation = float(np.clip(_separation(known @ blend, unknown @ blend), *_SEPARATION))
    # For two Gaussians, the log-likelihood ratio's means lie the squared separation apart.
    deviation = np.sqrt(((known @ blend).var() + (unknown @ blend).var()) / 2 + 1e-4)
    weights = _SHARPENING * separation / deviation * blend
    known, unknown, null = (signals @ weights for signals in (known, unknown, null))

    # A detector that can tell little gets a low prior, or it would take confidence from every row.
    bias = offset_for_mean(known, float(np.interp(separation, (1, 2.5), _MEAN_UNKNOWN_OF_KNOWN)))
    # One that is faultless on the source leaves room for a new domain's weaker rows.
    bias = min(bias, -float(np.quantile(unknown, 1 - _MAX_RECALL)))

    evidence = [null.mean() - (fold @ weights).mean() for fold, _, _ in folds]
    seen_deviation = np.std(evidence) / max(np.mean(evidence), 1e-6) if by_domain else np.inf
    scores = ScoreDistributions(
        known=np.quantile(known + bias, _QUANTILES).astype(np.float32),
        unknown=np.quantile(unknown + bias, _QUANTILES).astype(np.float32),
        null=float(null.mean() + bias),
        null_deviation=float(null.std()),
        separation=separation,
        domain_deviation=float(np.clip(1.5 * seen_deviation, *_DOMAIN_DEVIATION)),
        by_domain=by_domain,
    )
    return replace(
        detector,
        cosine_weight=-float(weights[0]),
        confidence_weight=float(weights[1]),
        bias=float(bias),
        source_scores=scores,
    )


def _separation(known: Logits, unknown: Logits) -> float:
    """The distance between the means of two sets of scores, in their pooled deviation."""
    return float(
        (unknown.mean() - known.mean()) / np.sqrt((known.var() + unknown.var()) / 2 + 1e-4)
    )


def _columns(stage: Stage, width: int) -> tuple[int, int]:
    """The first tap of the deepest layer, which serves as well as all of them together."""
    if stage.adapter:
        return 0, width
    tap_width = width // len(stage.readout)
    place = [tap.layer for tap in stage.readout].index(depth_of(stage.readout))
    return place * tap_width, (place + 1) * tap_width


def _principal_axes(rows: Floats) -> Floats:
    """An orthonormal basis for most of the rows' variance, by a randomized range finder."""
    centred = rows[:_MAX_FOLD_ROWS] - rows.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], _MAX_WIDTH // 2), np.float32)
    return np.asarray(np.linalg.qr(centred.T @ (centred @ basis))[0])


def _classes_in_turn(labels: Codes, groups: Codes) -> Codes:
    """A random order of the rows, in which every class has had a row before any has two."""
    order = np.lexsort((groups, labels))
    turn = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.asarray(order[np.argsort(turn, kind="stable")])


def _class_means(rows: NDArray[Any], labels: Codes, classes: int) -> Floats:
    """Zeros for a class that has no row."""
    order = np.argsort(labels, kind="stable")
    present, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    means = np.zeros((classes, rows.shape[1]), np.float32)
    means[present] = np.add.reduceat(rows[order], starts) / sizes[:, None]
    return means
