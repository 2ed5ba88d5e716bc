"""Score a model under training on rows that it does not train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from afield.encoders.readout import Floats
from afield.errors import DivergedError
from afield.heads.head import LEAST_PROBABILITY, Logits, Stage, softmax
from afield.io.classes import Codes

_WILD_LEAD = 100.0  # in log odds
_LEAST_ROWS_JUDGED = 50


class Check(NamedTuple):
    """The mean over domains. Of two checks, the greater is the better."""

    accuracy: float
    log_likelihood: float


def domain_scores(stage: Stage, domains: Sequence[Floats]) -> list[Logits]:
    """Each domain's rows, scored as those of a new domain would be."""
    scores = [stage.with_context(features).logits(features) for features in domains]
    if not all(np.isfinite(part).all() for part in scores):
        raise DivergedError("its scores are not finite")
    return scores


def check(scores: Sequence[Logits], labels: Sequence[Codes]) -> Check:
    """Every domain weighs the same."""
    accuracies, likelihoods = [], []
    for own, truth in zip(scores, labels, strict=True):
        accuracies.append(np.mean(own.argmax(axis=1) == truth))
        true = softmax(own)[np.arange(len(truth)), truth]
        likelihoods.append(np.log(true + LEAST_PROBABILITY).mean())
    return Check(float(np.mean(accuracies)), float(np.mean(likelihoods)))


def refuse_broken(stage: Stage, features: Floats, labels: Codes, *, standardised: bool) -> None:
    """A run can blow up without overflowing: its units die, or it is wildly sure of nonsense.

    Wild scores are a sign of that only where the features were standardised.
    """
    (scores,) = domain_scores(stage, [features])
    if not np.ptp(scores, axis=0).any() and np.ptp(features, axis=0).any():
        raise DivergedError("it gives every row the same scores")
    right, sizes = scores.argmax(axis=1) == labels, np.bincount(labels)
    recall = (np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]).mean()
    wild = standardised and np.median(np.ptp(scores, axis=1)) > _WILD_LEAD
    if wild and len(labels) >= _LEAST_ROWS_JUDGED and recall < 1.1 / (sizes > 0).sum():
        raise DivergedError("it is certain, and no better than chance")
