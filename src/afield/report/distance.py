"""How far a domain is from the sources, and whether it is the same kind of data at all."""

from dataclasses import dataclass

import numpy as np

from afield.encoders.readout import Floats
from afield.methods.head import Scores, softmax
from afield.predictor import Predictor
from afield.report.diagnostics import bandwidth, mmd, some_of, squared_distances
from afield.report.reference import Reference

_ROWS_COMPARED = 600
_MAIN_DIRECTIONS = 30
_MOST_SOURCES = 40
_NEIGHBOURS = 5
_PROBABILITY_BANDWIDTH = 1.0  # probabilities have a scale of their own


@dataclass(frozen=True)
class Distance:
    """The MMD to one source domain: 0 for the same data, and about 1 for nothing in common."""

    features: float
    features_after: float | None  # None unless the correction moves the features
    answers: float  # between the class probabilities
    answers_after: float


@dataclass(frozen=True)
class Likeness:
    """Signs of unrelated data. Each ratio is about 1 for data like the source's."""

    distance: float  # the MMD to all the sources together
    directions: float  # how much of the rows' variation lies where the source's does
    spread: float  # how far the class scores tell the rows apart
    sureness: float  # the confidence above a guess's
    confidence: float  # no ratio: the mean probability of the predicted class


def source_distances(
    predictor: Predictor, features: Floats, shift: Floats | None, before: Scores, after: Scores
) -> dict[str, Distance]:
    """To each source domain, nearest first. `before` and `after` are the domain's scores."""
    source, rows = predictor.source, some_of(len(features), _ROWS_COMPARED)
    known = source.standardised(source.sample)
    answers = softmax(predictor.stages[-1].head.scores(source.sample))
    width, found = bandwidth([known]), {}
    points = source.standardised(features[rows])
    moved = None if shift is None else source.standardised(features[rows] + shift)
    # A source with a few sampled rows says little, and there can be hundreds of such.
    for domain in np.argsort(-np.bincount(source.sample_domains), kind="stable")[:_MOST_SOURCES]:
        if (own := source.sample_domains == domain).any():
            found[predictor.summary.domains[domain]] = Distance(
                mmd(known[own], points, width, unbiased=True),
                None if moved is None else mmd(known[own], moved, width, unbiased=True),
                *(
                    mmd(answers[own], softmax(scores[rows]), _PROBABILITY_BANDWIDTH, unbiased=True)
                    for scores in (before, after)
                ),
            )
    return dict(sorted(found.items(), key=lambda item: item[1].features))


def between_sources(predictor: Predictor) -> float | None:
    """The mean MMD from a source domain to the next; None if there is only one."""
    source = predictor.source
    known = source.standardised(source.sample)
    groups = [known[source.sample_domains == name] for name in np.unique(source.sample_domains)]
    if len(groups) < 2:
        return None
    width = bandwidth([known])
    pairs = zip(groups, [*groups[1:], groups[0]], strict=True)
    return float(np.mean([mmd(one, other, width, unbiased=True) for one, other in pairs]))


def measure_likeness(
    predictor: Predictor, reference: Reference, features: Floats, scores: Scores
) -> Likeness:
    """`scores` are uncorrected: a correction can make any rows look like classes."""
    source = predictor.source
    known = source.standardised(source.sample)
    points = source.standardised(features[some_of(len(features), _ROWS_COMPARED)])
    # Training rows look too clear, and held-out ones too mixed, so the kinder of them counts.
    yardsticks = (predictor.stages[-1].head.scores(source.sample), reference.scores)
    scale, guess = reference.scale, 1 / scores.shape[1]

    def spread(rows: Scores) -> float:
        return float((rows @ source.axes).var(axis=0).mean())

    def confidence(rows: Scores) -> float:
        return float(softmax(scale * rows).max(axis=1).mean())

    return Likeness(
        distance=mmd(known, points, bandwidth([known]), unbiased=True),
        directions=_in_main_directions(known, points),
        spread=spread(scores) / max(min(map(spread, yardsticks)), 1e-9),
        sureness=(confidence(scores) - guess) / max(min(map(confidence, yardsticks)) - guess, 1e-9),
        confidence=confidence(scores),
    )


def unusualness(predictor: Predictor, features: Floats) -> Scores:
    """Each row's distance to its nearest source rows, over a typical source row's."""
    source = predictor.source
    known = source.standardised(source.sample)
    own = np.sort(squared_distances(known, known))[:, 1 : _NEIGHBOURS + 1].mean(axis=1)
    new = np.sort(squared_distances(source.standardised(features), known))[:, :_NEIGHBOURS]
    # Where most source rows are copies, a class's variance is the only scale left.
    typical = max(float(np.median(own)), 0.01 * known.shape[1])
    return np.asarray(np.sqrt(new.mean(axis=1) / typical))


def _in_main_directions(known: Floats, points: Floats) -> float:
    """Half of the source finds the directions, and the other half says what share is usual."""
    from sklearn.utils.extmath import randomized_svd

    fitted, other = (half - half.mean(axis=0) for half in (known[::2], known[1::2]))
    count = min(_MAIN_DIRECTIONS, len(fitted) // 3, known.shape[1] // 4)
    if not count:
        return 1.0
    directions = randomized_svd(fitted, count, n_iter=4, random_state=0)[2].T

    def share(rows: Floats) -> float:
        return float((((rows @ directions) ** 2).sum() + 1e-9) / ((rows**2).sum() + 1e-9))

    return share(points - points.mean(axis=0)) / share(other)
