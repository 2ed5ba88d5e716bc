"""Which source rows to hold out together."""

from dataclasses import dataclass

import numpy as np

from afield.encoders.readout import Floats
from afield.io.classes import Codes
from afield.io.inputs import Inputs

_MOST_DOMAIN_FOLDS = 6
_ROW_FOLDS = 4
_MOST_SCORED = 12_000
_MOST_SCORES = 2_000_000  # rows times classes
_LEAST_SCORED_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold, and the rows that are scored when their fold is held out."""

    of_row: Codes
    scored: Codes
    by_domain: bool


def make_folds(features: Floats, labels: Codes, domains: Codes) -> Folds:
    """Hold out whole domains, or rows where there is one domain or the domains share no classes.

    Chance comes from the rows' content, so their order has no say, and copies share a fold.
    """
    lots = (Inputs("features", features).content_hashes() >> 32).astype(np.int64)
    folds = _group_domains(domains)
    scorable = _scorable(labels, folds)
    by_domain = bool(scorable.mean() >= _LEAST_SCORED_SHARE) and _mixed(labels, folds, scorable)
    if not by_domain:
        rank = np.unique((labels.astype(np.int64) << 32) + lots, return_inverse=True)[1]
        folds = rank % _ROW_FOLDS
        scorable = _scorable(labels, folds)
    rows = np.flatnonzero(scorable)
    most = min(_MOST_SCORED, _MOST_SCORES // (int(labels.max()) + 1))
    return Folds(folds, rows[np.argsort(lots[rows], kind="stable")[:most]], by_domain)


def _group_domains(domains: Codes) -> Codes:
    """Deal the domains into folds, largest first."""
    place = np.argsort(np.argsort(-np.bincount(domains), kind="stable"))
    return np.asarray(place[domains] % _MOST_DOMAIN_FOLDS)


def _scorable(labels: Codes, folds: Codes) -> np.ndarray:
    """A row can be scored if its class occurs outside its fold."""
    counts = np.zeros((labels.max() + 1, folds.max() + 1), dtype=np.intp)
    np.add.at(counts, (labels, folds), 1)
    return np.asarray((counts.sum(axis=1, keepdims=True) > counts)[labels, folds])


def _mixed(labels: Codes, folds: Codes, scorable: np.ndarray) -> bool:
    """Whether each fold leaves two classes to train on, and two can be scored in all."""
    left = (np.ptp(labels[folds != fold]) > 0 for fold in np.unique(folds))
    return all(left) and bool(np.ptp(labels[scorable]) > 0)
