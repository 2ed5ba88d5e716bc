"""Signs that a whole domain is out of distribution: another kind of data than the sources."""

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

_PRINCIPAL_COMPONENTS = 30
_DOMAINS_HELD_OUT = 5
_ROWS_HELD_OUT = 20  # the fewest of a domain
_RETAINED_BY_A_DOMAIN = 0.8  # at most, of the explained variance of more source rows


@dataclass(frozen=True)
class OodSigns:
    """Each ratio is about 1 or more for a domain of the sources' kind."""

    distance: float  # the MMD to all the sources together
    subspace_ratio: float  # of the variance that lies in the source's principal subspace
    logit_variance_ratio: float
    confidence_ratio: float  # of the mean confidence above chance
    mean_confidence: float
    new_languages: list[str]  # those that the model was not fitted on
    unreadable: bool  # whether most rows are in one that the encoder does not know


def measure_ood(
    model: Model, baseline: SourceBaseline, answers: Answers, logits: Logits
) -> OodSigns:
    """`logits` are uncorrected: a correction can make any rows look like classes."""
    source = model.source
    known = source.standardised(source.sample)
    points = source.standardised(answers.features[random_subset(len(logits), ROWS_COMPARED)])
    # Training rows are too well separated and held-out ones too poorly, so the lower figure counts.
    usual = (model.stages[-1].head.logits(source.sample), baseline.scores)
    chance, fitted = 1 / logits.shape[1], model.summary.languages
    spoken = languages_of(answers.sample.inputs) if fitted else []
    english_only = model.encoder.spec.name in (choice.ENGLISH_TEXTS, choice.ENGLISH_PAIRS)

    def variance(rows: Logits) -> float:
        return float((rows @ source.axes).var(axis=0).mean())

    def confidence(rows: Logits) -> float:
        return float(softmax(baseline.scale * rows).max(axis=1).mean())

    return OodSigns(
        distance=mmd(known, points, bandwidth([known]), unbiased=True),
        subspace_ratio=_subspace_ratio(points, known, source.sample_domains),
        logit_variance_ratio=variance(logits) / max(min(map(variance, usual)), 1e-9),
        confidence_ratio=(confidence(logits) - chance)
        / max(min(map(confidence, usual)) - chance, 1e-9),
        mean_confidence=confidence(logits),
        new_languages=[code for code in spoken if code not in fitted],
        unreadable=english_only and bool(set(spoken[:1]) - {ENGLISH, *fitted}),
    )


def _subspace_ratio(points: Floats, known: Floats, domains: Codes) -> float:
    """The points' variance in the source's principal subspace, over a held-out domain's.

    With some encoders every domain varies in its own way, and then a new one may do so too.
    """
    new, usual = _explained_variance(points, known, np.arange(len(known)) % 2 == 1)
    ratio = new / (_RETAINED_BY_A_DOMAIN * usual)
    large = np.flatnonzero(np.bincount(domains) >= _ROWS_HELD_OUT)[:_DOMAINS_HELD_OUT]
    if len(large) < 2:
        return ratio
    new, usual = np.mean(
        [_explained_variance(points, known, domains == name) for name in large], axis=0
    )
    return max(ratio, float(new / usual))


def _explained_variance(
    points: Floats, known: Floats, held_out: NDArray[np.bool_]
) -> tuple[float, float]:
    """The points' and the held-out rows' share of variance in the others' principal subspace."""
    from sklearn.utils.extmath import randomized_svd

    others = known[~held_out]
    count = min(_PRINCIPAL_COMPONENTS, len(others) // 3, known.shape[1] // 4)
    if not count:
        return 1.0, 1.0
    directions = randomized_svd(others - others.mean(axis=0), count, n_iter=3, random_state=0)[2].T

    def share(rows: Floats) -> float:
        rows = rows - rows.mean(axis=0)
        return float((((rows @ directions) ** 2).sum() + 1e-9) / ((rows**2).sum() + 1e-9))

    return share(points), share(known[held_out])
