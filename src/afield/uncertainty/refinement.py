"""Refine the final stage's detector of unknown rows on a new domain."""

from dataclasses import replace

import numpy as np

from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import Head, Logits, softmax
from afield.heads.network import unit
from afield.io.classes import Codes
from afield.uncertainty.detector import (
    Detector,
    Refinement,
    ScoreDistributions,
    offset_for_mean,
)

_MAX_ROWS = 1024
_HALF_ROWS = 10  # a sample of this size gets half the say on the prior
_MIN_SHARE = 0.01  # so that a rare unknown row still stands out
_NEW_CLASS_LENGTH = 1.5

_MAX_ANCHORS = 512  # each costs every prediction a product
_MIN_ANCHORS = 50
_NEIGHBOURS = (5, 20)  # as many as a class has anchors, within these
_BANDWIDTH = 0.1  # of the kernel, in cosine
_ANCHOR_WEIGHT = 0.5  # at the distance of its last neighbour
_LABEL_WEIGHT = 5.0  # times that, for a labelled row
_LABEL_DEVIATIONS = 2.0  # a labelled row's score lies this far from the mean
_ITERATIONS = 5

_SHARES = np.array([0.0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95])
_SHARE_PRIOR = np.exp(-2 * _SHARES)
_NO_NEW_CLASS = (10.0, 2.0)  # times that for a share of 0, from a weak detector to a strong one
_FACTORS = np.exp(np.linspace(-1.6, 0.4, 21))
_UNEVENNESS = 0.3  # a row's own factor differs from its domain's by this share of the loss
_MAX_EFFECTIVE_ROWS = 150  # the mixture is only roughly true, so no sample makes it certain

# The evidence for a domain's clearest rows, over that for the source's:
_NEAR = (0.75, 0.92)  # from no trust in the mixture to full trust
_USUAL_LOSS = 0.65  # times that, if held-out domains have shown what a new one does
_UNRELATED = (0.25, 0.6)  # from a domain that is all unknown to one that has only moved
_STRONG = (1.8, 2.4)  # the separation from which a detector can tell those two apart


@one_blas_thread()
def refine_detector(
    detector: Detector,
    head: Head,
    sample: Floats,
    taught: Floats | None = None,
    labels: Codes | None = None,
) -> Refinement:
    """From what the source model's `head` reads of a sample of the domain, and of labelled rows.

    A negative label says that no class fits, and one past the head's classes is a new class.
    """
    if taught is None or labels is None:
        taught, labels = sample[:0], np.zeros(0, np.intp)
    sample, power = sample[:_MAX_ROWS], detector.power
    points, taught = detector.embed(sample), detector.embed(taught)
    # A few rows' mean is rough, and the head is unsure of them, so these directions are longer.
    new_classes = np.unique(labels[labels >= len(head.bias)])[:, None] == labels
    added = _NEW_CLASS_LENGTH * unit(new_classes.astype(np.float32) @ taught).T
    detector = replace(detector, directions=np.hstack([detector.directions, added]))

    scores = detector.log_odds(points, head.logits(sample))
    detector = _with_anchors(detector, points, scores, taught, labels)
    smoothed = detector.smooth(points, scores)
    # Averaging draws the scores together, and the gain restores their spread.
    gain = float((scores.std() + 1e-6) / (smoothed.std() + 1e-6))
    offset = float(scores.mean() - gain * smoothed.mean())
    if detector.source_scores:
        share = power * estimate_unknown_share(detector.source_scores, scores)
        change = offset_for_mean(gain * smoothed + offset, max(share, _MIN_SHARE))
        change = change if share > _MIN_SHARE else min(change, 0)
        offset += change * len(scores) / (len(scores) + _HALF_ROWS)
    return Refinement(
        new_directions=added,
        cosine_weight=gain * detector.cosine_weight,
        confidence_weight=gain * detector.confidence_weight,
        bias=gain * detector.bias + offset,
        anchors=detector.anchors,
        anchor_offsets=detector.anchor_offsets,
        anchor_ceilings=detector.anchor_ceilings,
        anchor_values=(gain * detector.anchor_values + offset).astype(np.float32),
    )


def estimate_unknown_share(source: ScoreDistributions, scores: Logits) -> float:
    """The share of a domain's rows that fit no class.

    Beside a new class, the domain's clearest rows are as clear as the source's. If they are not,
    the domain has moved further than the source can tell of. Its rows then count as unknown only if
    a strong detector finds next to no sign of a class in any of them.
    """
    ours, theirs = (source.null - np.quantile(each, 0.05) for each in (scores, source.known))
    evidence_ratio = ours / max(theirs, 1e-6)
    near = np.interp(evidence_ratio / (_USUAL_LOSS if source.by_domain else 1), _NEAR, (0, 1))
    unrelated = np.interp(evidence_ratio, _UNRELATED, (_SHARES[-1], 0))
    unrelated *= np.interp(source.separation, _STRONG, (0, 1))
    return float(near * _mixture_share(source, scores) + (1 - near) * unrelated)


def _mixture_share(source: ScoreDistributions, scores: Logits) -> float:
    """The posterior median of the share.

    A new domain weakens every row's evidence by some factor, while a new class adds rows that have
    none. Each pair of a factor and a share is weighed by how well it explains the scores.
    """
    quantiles = np.quantile(scores, (np.arange(64) + 0.5) / 64)
    known, unknown = (
        _densities(quantiles, each, source) for each in (source.known, source.unknown)
    )
    mixture = (1 - _SHARES[:, None, None]) * known + _SHARES[:, None, None] * unknown
    rows = 1 / (1 / len(scores) + 1 / (_MAX_EFFECTIVE_ROWS * min(source.separation / 2, 1)))
    log_weights = rows * np.log(mixture + 1e-4 * known.max() + 1e-300).mean(axis=2)
    log_weights += np.log(_SHARE_PRIOR)[:, None]
    log_weights[0] += np.log(np.interp(source.separation, (1, 1.6), _NO_NEW_CLASS))
    # Student's t, since a domain now and then lies much further than the others.
    log_weights -= 2 * np.log1p((np.log(_FACTORS) / source.domain_deviation) ** 2 / 2)
    weights = softmax(log_weights.ravel()).reshape(log_weights.shape).sum(axis=1)
    return (
        0.0 if weights[0] > 0.5 else float(np.interp(0.5, weights.cumsum() - weights / 2, _SHARES))
    )


def _densities(scores: Logits, quantiles: Floats, source: ScoreDistributions) -> Logits:
    """For each factor, a kernel estimate of the density at these scores."""
    factors, evidence = _FACTORS[:, None, None], quantiles - source.null
    variances = (
        (0.15 * source.known.std() + 1e-3) ** 2
        + np.maximum(1 - factors**2, 0) * source.null_deviation**2  # noise does not weaken
        + (_UNEVENNESS * np.maximum(1 - factors, 0) * evidence) ** 2
    )
    squares = (scores[:, None] - source.null - factors * evidence) ** 2
    return np.asarray((np.exp(-squares / (2 * variances)) / np.sqrt(variances)).mean(axis=2))


def _with_anchors(
    detector: Detector, points: Floats, scores: Logits, taught: Floats, labels: Codes
) -> Detector:
    """Rows of one unknown class lie together, so scores are propagated between near rows.

    An anchor reaches as far as its own neighbours, so a row that lies alone keeps its rank.
    """
    chosen = np.argsort(labels >= 0, kind="stable")[: _MAX_ANCHORS // 2]
    count = min(len(points), _MAX_ANCHORS - len(chosen))
    if count < _MIN_ANCHORS:
        return detector
    anchors = np.vstack([points[:count], taught[chosen]])
    cosines = anchors @ anchors.T
    np.fill_diagonal(cosines, -1)
    neighbours = int(np.clip(count // max(detector.directions.shape[1], 10), *_NEIGHBOURS))
    reach = np.partition(cosines, -neighbours, axis=0)[-neighbours]
    log_weights = np.log(_ANCHOR_WEIGHT * np.repeat([1, _LABEL_WEIGHT], [count, len(chosen)]))
    offsets, ceilings = log_weights - reach / _BANDWIDTH, log_weights + 1
    weights = np.exp(np.minimum(cosines[:count] / _BANDWIDTH + offsets, ceilings))
    label_scores = (
        scores.mean() + np.where(labels[chosen] < 0, 1, -1) * _LABEL_DEVIATIONS * scores.std()
    )
    values = np.concatenate([scores[:count], label_scores])
    for _ in range(_ITERATIONS):
        values[:count] = (scores[:count] + weights @ values) / (1 + weights.sum(axis=1))
    return replace(
        detector,
        anchors=np.ascontiguousarray(anchors.T / np.float32(_BANDWIDTH)),
        anchor_offsets=offsets.astype(np.float32),
        anchor_ceilings=ceilings.astype(np.float32),
        anchor_values=values.astype(np.float32),
    )
