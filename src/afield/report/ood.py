"""Signs of whether a domain is the same kind of data as the sources at all."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afield.encoders import choice
from afield.encoders.readout import Floats
from afield.heads.head import Logits, softmax
from afield.io.classes import Codes
from afield.io.inputs import random_subset
from afield.io.languages import ENGLISH, languages_of
from afield.model import Model
from afield.report.diagnostics import bandwidth, mmd
from afield.report.distance import ROWS_COMPARED
from afield.report.estimate import SourceBaseline
from afield.report.sample import Answers

_MAIN_DIRECTIONS = 30
_DOMAINS_HELD_OUT = 5
_ROWS_HELD_OUT = 20  # the fewest of a domain
_KEPT_BY_A_DOMAIN = 0.8  # at most, of the share that more rows of the sources would have


@dataclass(frozen=True)
class OodSigns:
    """The signs. Each ratio is about 1 or more for a domain of the sources' kind."""

    distance: float  # no ratio: the MMD to all the sources together
    directions: float  # how much of the rows' variation lies where the source's does
    spread: float  # how far the class scores tell the rows apart
    sureness: float  # the confidence above a guess's
    confidence: float  # no ratio: the mean probability of the predicted class
    new_languages: list[str]  # those that the model was not fitted on
    unreadable: bool  # whether most rows are in one that the encoder does not know


def measure_ood(
    predictor: Model, baseline: SourceBaseline, answers: Answers, scores: Logits
) -> OodSigns:
    """`scores` are uncorrected: a correction can make any rows look like classes."""
    source = predictor.source
    known = source.standardised(source.sample)
    points = source.standardised(answers.features[random_subset(len(scores), ROWS_COMPARED)])
    # Training rows look too clear, and held-out ones too mixed, so the kinder of them counts.
    usual = (predictor.stages[-1].head.logits(source.sample), baseline.scores)
    guess, fitted = 1 / scores.shape[1], predictor.summary.languages
    spoken = languages_of(answers.sample.inputs) if fitted else []
    english_only = predictor.encoder.spec.name in (choice.ENGLISH_TEXTS, choice.ENGLISH_PAIRS)

    def spread(rows: Logits) -> float:
        return float((rows @ source.axes).var(axis=0).mean())

    def confidence(rows: Logits) -> float:
        return float(softmax(baseline.scale * rows).max(axis=1).mean())

    return OodSigns(
        distance=mmd(known, points, bandwidth([known]), unbiased=True),
        directions=_in_main_directions(points, known, source.sample_domains),
        spread=spread(scores) / max(min(map(spread, usual)), 1e-9),
        sureness=(confidence(scores) - guess) / max(min(map(confidence, usual)) - guess, 1e-9),
        confidence=confidence(scores),
        new_languages=[code for code in spoken if code not in fitted],
        unreadable=english_only and bool(set(spoken[:1]) - {ENGLISH, *fitted}),
    )


def _in_main_directions(points: Floats, known: Floats, domains: Codes) -> float:
    """The points' share of variation in the source's directions, over a held-out domain's.

    With some encoders every domain varies in its own way, and then a new one may do so too.
    """
    new, usual = _shares(points, known, np.arange(len(known)) % 2 == 1)
    ratio = new / (_KEPT_BY_A_DOMAIN * usual)
    large = np.flatnonzero(np.bincount(domains) >= _ROWS_HELD_OUT)[:_DOMAINS_HELD_OUT]
    if len(large) < 2:
        return ratio
    new, usual = np.mean([_shares(points, known, domains == name) for name in large], axis=0)
    return max(ratio, float(new / usual))


def _shares(points: Floats, known: Floats, held_out: NDArray[np.bool_]) -> tuple[float, float]:
    """The points' and the held-out rows' share of variation in the others' main directions."""
    from sklearn.utils.extmath import randomized_svd

    others = known[~held_out]
    count = min(_MAIN_DIRECTIONS, len(others) // 3, known.shape[1] // 4)
    if not count:
        return 1.0, 1.0
    directions = randomized_svd(others - others.mean(axis=0), count, n_iter=3, random_state=0)[2].T

    def share(rows: Floats) -> float:
        rows = rows - rows.mean(axis=0)
        return float((((rows @ directions) ** 2).sum() + 1e-9) / ((rows**2).sum() + 1e-9))

    return share(points), share(known[held_out])
