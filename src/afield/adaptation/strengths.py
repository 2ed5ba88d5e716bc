"""How strong each step of the default correction is, by trying it on held-out source rows."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from itertools import product

import numpy as np

from afield.adaptation.offset import label_shifts
from afield.adaptation.safe import Steps, sample_size
from afield.adaptation.source import SourceStatistics, Strengths
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.encoders.threads import one_blas_thread
from afield.heads.head import IMPOSSIBLE, Head
from afield.heads.method import Validation
from afield.heads.metrics import macro_f1, soft_f1
from afield.io.classes import Codes

_DEFAULT = Strengths(offset=1.0, prior=1.0, neighbours=0.7)
_PRIORS = (0.5, 0.75, 1.0, 1.25)
_NEIGHBOURS = (0.0, 0.35, 0.7, 1.0)
_WITHOUT_LABEL_SHIFT = 0.4  # strengths that also serve skewed targets are too high for the rest
_MIN_ROWS = 50
_MAX_ROWS = 512
_MAX_FOLDS = 4
_MAX_LOSS = 0.002
_HARM_WEIGHT = 3  # a loss on the natural targets counts this many times more
_PENALTY = 30  # F1 times held-out rows, for each squared unit away from the default


@one_blas_thread()
def with_strengths(
    source: SourceStatistics, head: Head, features: Floats, validation: Validation | None
) -> SourceStatistics:
    """Choose the strengths that gain most on held-out targets, natural and skewed."""
    if validation is None or validation.rows is None:
        return replace(source, strengths=_DEFAULT)
    if source.multi_label:
        return replace(source, strengths=Strengths(prior=_label_shift_strength(source, validation)))
    full = [Strengths(1.0, *pair) for pair in product(_PRIORS, _NEIGHBOURS)]
    halved = [replace(_DEFAULT, offset=0.5)]
    gains: dict[bool, list[np.ndarray]] = {False: [], True: []}
    for skewed, rows in _held_out_targets(validation, min(sample_size(source), _MAX_ROWS)):
        logits, labels = validation.logits[rows], validation.labels[rows]
        target, scores = Target(features[validation.rows[rows]], 0), []
        for candidates in (full, halved):
            steps = Steps(logits, head, source, target, candidates[0].offset)
            for update in steps.prior_updates(candidates):
                scores.append(
                    soft_f1(labels, steps.logits + steps.points @ update[:-1] + update[-1])
                )
        gains[skewed].append(np.subtract(scores, soft_f1(labels, logits)))
    if not gains[False]:
        return replace(source, strengths=_DEFAULT)
    natural, candidates = np.mean(gains[False], axis=0), full + halved
    skewed_gain = np.mean(gains[True] or gains[False], axis=0)
    merit = (natural + skewed_gain) / 2 + _HARM_WEIGHT * np.minimum(natural, 0)
    distances = np.square(np.subtract([astuple(c) for c in candidates], astuple(_DEFAULT)))
    merit -= _PENALTY * distances.sum(axis=1) / min(len(validation.labels), _MAX_FOLDS * _MAX_ROWS)
    best = replace(candidates[merit.argmax()], without_label_shift=_WITHOUT_LABEL_SHIFT)
    return replace(source, strengths=best)


def _label_shift_strength(source: SourceStatistics, validation: Validation) -> float:
    """With several labels a row: the greatest that costs the held-out folds next to nothing."""
    folds = [validation.folds == fold for fold in np.unique(validation.folds)]
    shifts = [label_shifts(validation.logits[rows], source) for rows in folds]

    def score(strength: float) -> float:
        logits = (validation.logits[r] + strength * s for r, s in zip(folds, shifts, strict=True))
        pairs = zip(folds, map(validation.predicted, logits), strict=True)
        return float(np.mean([macro_f1(validation.labels[rows], found) for rows, found in pairs]))

    return next(each for each in (1.0, 0.5, 0.0) if score(each) >= score(0) - _MAX_LOSS)


def _held_out_targets(validation: Validation, size: int) -> Iterator[tuple[bool, Codes]]:
    """Whether it is skewed, and its rows: each fold as it is, and with 70% and 90% of one class."""
    usable = np.flatnonzero(validation.logits.min(axis=1) > IMPOSSIBLE)
    groups = validation.folds[usable] if validation.by_domain else np.arange(len(usable)) // size
    for turn, group in enumerate(np.unique(groups)[:_MAX_FOLDS]):
        rows = usable[groups == group]
        labels = validation.labels[rows]
        if len(rows) >= _MIN_ROWS:
            yield False, rows[:size]
        for label, share in zip(np.roll(np.unique(labels), -turn), (0.7, 0.9), strict=False):
            own, rest = rows[labels == label], rows[labels != label]
            if (count := min(len(own) / share, len(rest) / (1 - share), size)) >= _MIN_ROWS:
                yield (
                    True,
                    np.append(own[: round(count * share)], rest[: round(count * (1 - share))]),
                )
