"""Cross-validation folds over the source: leave one domain out where that is possible."""

from dataclasses import dataclass

import numpy as np

from afield.io.classes import Codes

_MAX_DOMAIN_FOLDS = 6
_ROW_FOLDS = 4
_MAX_SCORED_ROWS = 12_000
_MAX_LOGITS = 2_000_000  # rows times classes
_MIN_SCORABLE_SHARE = 0.5
_MAX_MOVED_SHARE = 0.4  # domains that share more of their rows are one domain


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold, and the rows that are scored when their fold is held out."""

    of_row: Codes
    scored: Codes
    by_domain: bool


def make_folds(labels: np.ndarray, domains: Codes, groups: Codes) -> Folds:
    """Hold out whole domains, or rows where there is one domain or the domains share too little.

    A group of duplicates stays in one fold. The groups' numbers are the only source of chance.
    """
    limit = min(_MAX_SCORED_ROWS, _MAX_LOGITS // (int(labels.max()) + 1))
    if labels.ndim == 2:  # a rare label's threshold needs all its rows
        limit, labels = _MAX_LOGITS // labels.shape[1], _rarest_labels(labels)
    size_rank = np.argsort(np.argsort(-np.bincount(domains), kind="stable"))[domains]
    # A group that spans domains goes to the smallest, so that nested domains become disjoint.
    assigned = _group_maximum(size_rank, groups)
    folds = assigned % _MAX_DOMAIN_FOLDS
    scorable = _scorable(labels, folds)
    by_domain = bool(
        np.mean(assigned != size_rank) <= _MAX_MOVED_SHARE
        and scorable.mean() >= _MIN_SCORABLE_SHARE
        and _has_two_classes(labels, folds, scorable)
    )
    if not by_domain:
        stratified = _group_maximum(labels, groups) * len(groups) + groups
        folds = np.unique(stratified, return_inverse=True)[1] % _ROW_FOLDS
        scorable = _scorable(labels, folds)
    rows = np.flatnonzero(scorable)
    return Folds(folds, rows[np.lexsort((labels[rows], groups[rows]))[:limit]], by_domain)


def _rarest_labels(labels: np.ndarray) -> Codes:
    """Strata for rows with several labels: each row's rarest label, or one more for none."""
    rarity = labels / np.maximum(labels.sum(axis=0), 1).astype(np.float32)
    return np.asarray(np.where(labels.any(axis=1), rarity.argmax(axis=1), labels.shape[1]))


def _group_maximum(values: Codes, groups: Codes) -> Codes:
    """For each row, the largest value in its group."""
    largest = np.zeros(groups.max() + 1, np.intp)
    np.maximum.at(largest, groups, values)
    return largest[groups]


def _scorable(labels: Codes, folds: Codes) -> np.ndarray:
    """A row can be scored if its class occurs outside its fold."""
    counts = np.zeros((labels.max() + 1, folds.max() + 1), dtype=np.intp)
    np.add.at(counts, (labels, folds), 1)
    return np.asarray((counts.sum(axis=1, keepdims=True) > counts)[labels, folds])


def _has_two_classes(labels: Codes, folds: Codes, scorable: np.ndarray) -> bool:
    """Whether each fold leaves two classes to train on, and two can be scored in all."""
    left = (np.ptp(labels[folds != fold]) > 0 for fold in np.unique(folds))
    return all(left) and bool(np.ptp(labels[scorable]) > 0)
