"""Stacking: what a second model, fitted on held-out logits, adds to the discriminant."""

import math
from dataclasses import dataclass, replace

import numpy as np

from afield.encoders.readout import Floats, Readout
from afield.heads.calibration import fit_inverse_temperature, fit_platt
from afield.heads.discriminant import class_sums
from afield.heads.folds import Folds
from afield.heads.head import IMPOSSIBLE, Head, Logits, Stage, softmax
from afield.heads.method import TrainingData
from afield.heads.metrics import best_f1, soft_f1
from afield.heads.ngrams import NgramHead, TfIdf, sparse_ridge
from afield.io.classes import Codes

_MAX_NGRAM_WEIGHTS = 4_000_000  # n-grams times classes
_RIDGE_PENALTY = 2.0
_NGRAM_WEIGHTS = (0.0, 1.0, 2.0, 4.0, 8.0)
_NGRAM_PRIOR = 0.002  # in macro-F1; held-out scores are noisy, and most sets want 1 or 2
_MIN_CLASSES_TO_REFIT = 8  # with fewer, the discriminant is already as good
_REFIT_KEPT = 0.5  # the share of the logits that the regression starts from
_REFIT_PENALTY = 80.0
_REFIT_STEPS = 12
# The regression learns to undo the errors of heads that were trained on the fold that scores it,
# and so to undo what that fold taught them. On folds of rows, it scores about this much too low.
_REFIT_BIAS = 0.02


@dataclass(frozen=True, eq=False)
class Candidate:
    """A head that was trained on every row, and the logits of its cross-validation."""

    readout: Readout
    head: Head
    held_out: Logits  # of the folds' scored rows
    ngram_columns: int = 0

    @property
    def stage(self) -> Stage:
        """The stage that it would be."""
        return Stage(self.readout, self.head, ngram_columns=self.ngram_columns)

    def rescaled(self, scale: Logits | float, offset: Logits | float = 0.0) -> "Candidate":
        """With its logits scaled and shifted."""
        head = self.head.rescaled(scale, offset)
        return replace(self, head=head, held_out=self.held_out * scale + offset)

    def with_ngrams(self, weight: Logits | float, held_out: Floats) -> "Candidate":
        """With the n-gram head's logits, times this weight, added to its own."""
        classes = len(self.head.bias)
        head = Head.of(np.vstack([self.head.weight, weight * np.eye(classes)]), self.head.bias)
        return Candidate(self.readout, head, self.held_out + weight * held_out, classes)


class HeldOut:
    """The labels of the scored rows, by which candidates are calibrated and compared."""

    def __init__(self, data: TrainingData, folds: Folds) -> None:
        self.labels, self.folds = data.labels[folds.scored], folds.of_row[folds.scored]
        self.by_domain = folds.by_domain
        self.members = {int(f): np.flatnonzero(self.folds == f) for f in np.unique(self.folds)}

    def calibrated(self, candidate: Candidate) -> Candidate:
        """Temperature-scaled. Several labels a row are calibrated later, label by label."""
        if self.labels.ndim == 2:
            return candidate
        return candidate.rescaled(fit_inverse_temperature(candidate.held_out, self.labels))

    def score(self, candidate: Candidate) -> float:
        """A smooth macro-F1."""
        if self.labels.ndim == 2:
            return best_f1(self.labels, candidate.held_out)
        folds = self.members.values()
        return float(np.mean([soft_f1(self.labels[f], candidate.held_out[f]) for f in folds]))


def fit_ngrams(data: TrainingData, folds: Folds) -> tuple[NgramHead, Floats] | None:
    """A ridge head on the n-grams, and every row's logits from a head trained without its fold."""
    from scipy.sparse import csr_array

    if data.ngrams is None:
        return None
    distinct = data.ngrams[np.unique(data.groups, return_index=True)[1]]
    tfidf = TfIdf(distinct, _MAX_NGRAM_WEIGHTS // data.classes)
    if not len(tfidf.buckets):
        return None
    matrix = csr_array(tfidf.entries(data.ngrams), (len(data.ngrams), len(tfidf.buckets)))
    if data.multilabel:
        targets = data.labels - data.labels.mean(axis=0, dtype=np.float32)
        weights = np.ones(len(targets))
    else:
        targets = (data.labels[:, None] == np.arange(data.classes)) - np.float32(1 / data.classes)
        weights = (len(targets) / data.classes / np.bincount(data.labels))[data.labels]
    held_out = np.zeros_like(targets)
    for fold in np.unique(folds.of_row):
        held = folds.of_row == fold
        weight = sparse_ridge(matrix[~held], targets[~held], weights[~held], _RIDGE_PENALTY)
        held_out[held] = matrix[held] @ weight
    return tfidf.head(sparse_ridge(matrix, targets, weights, _RIDGE_PENALTY)), held_out


def choose_ngram_weight(candidate: Candidate, ngram_logits: Floats, held: HeldOut) -> float:
    """The weight under which a calibrated candidate scores best; perhaps 0."""

    def penalised_score(weight: float) -> float:
        mixed = held.calibrated(candidate.with_ngrams(weight, ngram_logits))
        return held.score(mixed) - _NGRAM_PRIOR * math.log(max(weight, 0.25) / 1.5) ** 2

    return max(_NGRAM_WEIGHTS, key=penalised_score)


def platt_scaled(candidate: Candidate, ngram_logits: Floats | None, held: HeldOut) -> Candidate:
    """For several labels a row: each has its own weight on either head, and its own bias."""
    others = () if ngram_logits is None else (ngram_logits,)
    slopes, biases = fit_platt((candidate.held_out, *others), held.labels)
    candidate = candidate.rescaled(slopes[0], biases)
    return candidate if ngram_logits is None else candidate.with_ngrams(slopes[1], ngram_logits)


def with_matrix_scaling(candidate: Candidate, held: HeldOut) -> Candidate:
    """With a logistic regression on its logits (matrix scaling), unless that scores worse.

    One covariance for all classes misplaces the boundaries between the closest of many classes.
    """
    logits, labels = candidate.held_out, held.labels
    if logits.shape[1] < _MIN_CLASSES_TO_REFIT or len(held.members) < 2:
        return candidate
    usable = logits.min(axis=1) > IMPOSSIBLE
    if len(np.unique(labels[usable])) < logits.shape[1]:
        return candidate
    nested = logits.copy()
    for fold in held.members:
        train, test = usable & (held.folds != fold), usable & (held.folds == fold)
        if not train.any():
            return candidate
        nested[test] = logits[test] @ _matrix_scaling(logits[train], labels[train])
    matrix = _matrix_scaling(logits[usable], labels[usable])
    head = Head.of(candidate.head.weight @ matrix, candidate.head.bias @ matrix)
    refit = held.calibrated(replace(candidate, head=head, held_out=nested))
    allowance = 0 if held.by_domain else _REFIT_BIAS
    return refit if held.score(refit) + allowance > held.score(candidate) else candidate


def _matrix_scaling(logits: Logits, labels: Codes) -> Logits:
    """A class-balanced logistic regression on whitened logits, as a classes x classes matrix."""
    from scipy.optimize import minimize

    classes, rows = logits.shape[1], np.arange(len(labels))
    centring = np.eye(classes) - 1 / classes
    logits, sizes = logits @ centring, np.bincount(labels, minlength=classes)
    errors = logits - (class_sums(logits, labels, classes) / np.maximum(sizes, 1)[:, None])[labels]
    variances, axes = np.linalg.eigh(errors.T @ errors / len(labels))
    whitening = axes / np.sqrt(variances + 0.01 * variances.mean() + 1e-6)
    points = (logits @ whitening).astype(np.float32)
    start = (logits * _REFIT_KEPT).astype(np.float32)
    weights = (len(labels) / classes / sizes[labels]).astype(np.float32)

    def loss(flat: Logits) -> tuple[float, Logits]:
        probabilities = softmax(start + points @ flat.reshape(classes, -1).astype(np.float32))
        log_loss = -weights @ np.log(probabilities[rows, labels] + 1e-30)
        probabilities[rows, labels] -= 1
        gradient = (points.T @ (weights[:, None] * probabilities)).ravel()
        return log_loss + _REFIT_PENALTY / 2 * flat @ flat, gradient + _REFIT_PENALTY * flat

    options = {"maxiter": _REFIT_STEPS}
    best = minimize(loss, np.zeros(classes**2), jac=True, method="L-BFGS-B", options=options)
    learnt = whitening @ best.x.reshape(classes, -1)
    return np.asarray(centring @ (_REFIT_KEPT * np.eye(classes) + learnt))
