"""Signs that a whole domain is out of distribution: another kind of data than the sources."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afield.encoders import choice
from afield.encoders.readout import Floats
from afield.heads.head import Logits, softmax
from afield.io.classes import Codes
from afield.io.languages import ENGLISH, languages_of
from afield.model import Model
from afield.report.diagnostics import bandwidth, mmd
from afield.report.distance import ROWS_COMPARED
from afield.report.sample import Answers
from afield.uncertainty.accuracy import SourceBaseline

_PRINCIPAL_COMPONENTS = 30
_DOMAINS_HELD_OUT = 5
_ROWS_HELD_OUT = 20  # the fewest of a domain
_RETAINED_BY_A_DOMAIN = 0.8  # at most, of the explained variance of more source rows


@dataclass(frozen=True)
class OodScores:
    """Each ratio is about 1 or more for a domain of the sources' kind."""

    distance: float  # the MMD to all the sources together
    subspace_ratio: float  # of the variance that lies in the source's principal subspace
    logit_variance_ratio: float
    confidence_ratio: float  # of the mean confidence above chance
    mean_confidence: float
    new_languages: list[str]  # those that the model was not fitted on
    unreadable: bool  # whether most rows are in one that the encoder does not know


def measure_ood(model: Model, baseline: SourceBaseline | None, answers: Answers) -> OodScores:
    """With several labels a row there is no `baseline`, and the logits give no sign."""
    source, fitted = model.source, model.summary.languages
    known = source.standardised(source.sample)
    points = source.standardised(answers.features[:ROWS_COMPARED])
    spoken = languages_of(answers.sample.inputs) if fitted else []
    english_only = model.encoder.spec.name in (choice.ENGLISH_TEXTS, choice.ENGLISH_PAIRS)
    return OodScores(
        mmd(known, points, bandwidth([known]), unbiased=True),
        _subspace_ratio(points, known, source.sample_domains),
        *(_logit_signs(model, baseline, answers.features) if baseline else (1.0, 1.0, 1.0)),
        new_languages=[code for code in spoken if code not in fitted],
        unreadable=english_only and bool(set(spoken[:1]) - {ENGLISH, *fitted}),
    )


def _logit_signs(
    model: Model, baseline: SourceBaseline, features: Floats
) -> tuple[float, float, float]:
    """From the source's head, since a correction can make any rows look like classes."""
    head, source = model.unadapted.final.head, model.source
    logits = head.logits(features)
    # Training rows are too well separated and held-out ones too poorly, so the lower figure counts.
    usual, chance = (head.logits(source.sample), baseline.scores), 1 / logits.shape[1]

    def variance(rows: Logits) -> float:
        return float((rows @ source.axes).var(axis=0).mean())

    def confidence(rows: Logits) -> float:
        return float(softmax(baseline.scale * rows).max(axis=1).mean())

    return (
        variance(logits) / max(min(map(variance, usual)), 1e-9),
        (confidence(logits) - chance) / max(min(map(confidence, usual)) - chance, 1e-9),
        confidence(logits),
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
