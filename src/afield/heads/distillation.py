"""Distil the final head into the early exits, on the rows of a new domain that `adapt` has read.

Each exit keeps its source logits as a prior, and a ridge regression learns the rest of the final
head's. Leave-one-out errors then set its margin. It needs no label, and NumPy alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Features, Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.exits import MIN_ALIGNMENT_ROWS, margin_error
from afield.heads.head import Head, Logits, Probabilities, Stage, sigmoid, softmax, top2_margin
from afield.heads.ngrams import NgramHead, Ngrams, TfIdf
from afield.io.classes import Codes

MAX_EXIT_UNKNOWN = 0.05  # a row that is likelier than this to fit no class goes to the encoder
_MAX_UNKNOWN_SHARE = 0.05  # of a domain; n-grams would let one such row in twenty through
_MAX_DENSE_ROWS = 512  # more would take longer to fit than they save
_MAX_NGRAM_ROWS = 1024
_MAX_NGRAMS = 8192
_PENALTY = 1.5
_PRIOR_ROWS_A_CLASS = 5
_NGRAM_MARGIN_FACTOR = 1.8
_MIN_MARGIN_FACTOR = 2.2  # a row has many exits to go wrong at
_INVERSE_TEMPERATURES = np.linspace(0.5, 1.2, 15)


@dataclass(frozen=True, eq=False)
class NgramExit:
    """The first exit, which needs no encoder.

    `head` and `bias` have a column for each class, and a last one for the log odds that none fits.
    """

    head: NgramHead
    bias: Floats
    scale: float  # of the source n-gram head's logits, which are added
    margin: float

    def answer(self, ngrams: Ngrams, source: Floats) -> tuple[Codes, Logits, Probabilities]:
        """The rows that exit here, their logits, and their chance of being unknown."""
        outputs = self.head.logits(ngrams).astype(np.float64) + self.bias
        logits = outputs[:, :-1] + self.scale * source.astype(np.float64)
        unknown = sigmoid(outputs[:, -1])
        rows = np.flatnonzero((top2_margin(logits) > self.margin) & (unknown <= MAX_EXIT_UNKNOWN))
        return rows, logits[rows], unknown[rows]


class _Student(NamedTuple):
    """Its outputs are `scale * prior + points @ weight + bias`."""

    scale: float
    weight: NDArray[Any]
    bias: NDArray[Any]
    margin: float


@one_blas_thread()
def distil_exits(exits: Sequence[Stage], features: Features, final: Logits) -> list[Stage]:
    """The exits for the domain of these rows, whose final logits these are; none if too few."""
    if len(final) < MIN_ALIGNMENT_ROWS:
        return []
    distilled = []
    for stage in exits:
        rows = stage.join(features, slice(_MAX_DENSE_ROWS))
        centre, spread = rows.mean(axis=0), (rows.std(axis=0) + 1e-6) * rows.shape[1] ** 0.5
        factor = max(stage.margin_factor, _MIN_MARGIN_FACTOR)
        student = _distil(stage.logits(rows), (rows - centre) / spread, final[: len(rows)], factor)
        weight = student.weight / spread[:, None]
        head = stage.head.rescaled(student.scale, student.bias - centre @ weight)
        head = Head.of(head.weight + weight, head.bias)
        distilled.append(replace(stage, head=head, margin=student.margin))
    return distilled


@one_blas_thread()
def distil_ngram_exit(
    ngrams: Ngrams, source: Floats, final: Logits, unknown: Probabilities
) -> NgramExit | None:
    """From distinct rows, their source n-gram logits, and the full model's answers."""
    if len(final) < MIN_ALIGNMENT_ROWS or np.mean(unknown > 0.5) > _MAX_UNKNOWN_SHARE:
        return None
    rows = slice(_MAX_NGRAM_ROWS)
    ngrams, source, final, unknown = ngrams[rows], source[rows], final[rows], unknown[rows]
    tfidf = TfIdf(ngrams, _MAX_NGRAMS)
    if not len(tfidf.buckets):
        return None
    points = np.zeros((len(ngrams), len(tfidf.buckets)), np.float32)
    values, places = tfidf.entries(ngrams)
    points[places] = values
    unknown = np.clip(unknown, 1e-6, 1 - 1e-6)[:, None]
    student = _distil(source, points, final, _NGRAM_MARGIN_FACTOR, np.log(unknown / (1 - unknown)))
    head = tfidf.head(student.weight.astype(np.float32))
    return NgramExit(head, student.bias.astype(np.float32), student.scale, student.margin)


def _distil(
    prior: NDArray[Any], points: Floats, final: Logits, factor: float, extra: Logits | None = None
) -> _Student:
    """Regress the final logits, and any `extra` columns, on the prior's logits and the points."""
    classes, predicted = final.shape[1], final.argmax(axis=1)
    # Regression shrinks toward the mean, which would cost a rare class its recall.
    weights = 1 / (np.bincount(predicted)[predicted] + _PRIOR_ROWS_A_CLASS)
    weights /= weights.mean()
    targets = final if extra is None else np.hstack([final, extra])
    target_mean, prior_mean = (np.average(each, 0, weights) for each in (targets, prior))
    residuals, prior = targets - target_mean, prior - prior_mean
    for logits in (residuals[:, :classes], prior):
        logits -= logits.mean(axis=1, keepdims=True)
    covariance = weights @ (prior * residuals[:, :classes]).sum(axis=1)
    scale = max(covariance / (weights @ np.square(prior).sum(axis=1) + 1e-12), 0.0)
    residuals[:, :classes] -= scale * prior

    inverse = np.linalg.inv(points @ points.T + np.diag(_PENALTY / weights))
    dual = inverse @ residuals
    left_out = final - (dual / np.diagonal(inverse)[:, None])[:, :classes]
    margin = factor * margin_error(left_out, final)
    exiting = top2_margin(left_out) > margin
    sharpness = _match_confidence(left_out[exiting], final[exiting]) if exiting.any() else 1.0
    target_mean[:classes] -= scale * prior_mean
    columns = np.where(np.arange(len(target_mean)) < classes, sharpness, 1)
    weight = points.T @ (dual * columns).astype(np.float32)
    return _Student(float(scale * sharpness), weight, target_mean * columns, margin * sharpness)


def _match_confidence(student: Logits, final: Logits) -> float:
    """The inverse temperature that gives the student's labels the final head's mean probability."""
    right = softmax(final)[np.arange(len(final)), student.argmax(axis=1)].mean()
    confidence = [softmax(student * each).max(axis=1).mean() for each in _INVERSE_TEMPERATURES]
    return float(np.interp(right, confidence, _INVERSE_TEMPERATURES))
