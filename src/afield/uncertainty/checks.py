"""Which labelled rows are a random sample, and so can vouch for a model.

A domain's distinct inputs stand in a random order that their content decides. Checks are asked for
in that order, so they are the labelled run at its start, and nothing else need be recorded.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.io.classes import Codes
from afield.io.inputs import Inputs

Mask = NDArray[np.bool_]

_LABELS_PER_GAP = 4  # so at most one in five of the run may be unanswered
_COMPLETE = 0.95  # a domain with this share of labels is one run, whoever chose the gaps
_MAX_CHANCE = 1e-3  # that as many labels fell in the run by luck
_MAX_RESERVED = 600


@dataclass(frozen=True, eq=False)
class DistinctInputs:
    """A domain's inputs, each once, in the order of a priority sample.

    A repeated input comes as early as the first of its copies would in a shuffle of the rows.
    """

    rows: Codes  # where each first occurs
    counts: NDArray[np.float64]
    keys: NDArray[np.float64]  # rising; about this share of the rows comes before it
    places: Codes  # each row's input, or -1 if it is not among them

    @classmethod
    def of(cls, inputs: Inputs, included: Mask) -> "DistinctInputs":
        """Of the included rows."""
        rows = np.flatnonzero(included)
        hashes, first, copy_of = np.unique(
            inputs.content_hashes()[rows], return_index=True, return_inverse=True
        )
        counts = np.bincount(copy_of, None if inputs.counts is None else inputs.counts[rows])
        keys = (hashes + 1.0) / 2**64 / counts
        order = np.argsort(keys, kind="stable")
        places = np.full(len(inputs), -1)
        places[rows] = np.argsort(order)[copy_of]
        return cls(rows[first[order]], counts[order].astype(np.float64), keys[order], places)

    def last_row(self, chosen: Mask) -> Codes:
        """For each input, the last of the chosen rows that hold it, or -1."""
        rows, last = np.flatnonzero(chosen & (self.places >= 0)), np.full(len(self.rows), -1)
        np.maximum.at(last, self.places[rows], rows)
        return last

    def weights(self, rows: float) -> NDArray[np.float64]:
        """How many rows each stands for, if they are a priority sample of a domain of `rows`."""
        floors = np.unique(np.append(self.counts, [1, max(rows, 1)]))
        totals = [np.maximum(self.counts, floor).sum() for floor in floors]
        return np.asarray(np.maximum(self.counts, np.interp(rows, totals, floors)))

    def draws(self, run: int, rows: float) -> NDArray[np.float64]:
        """How often each of the first inputs counts, in a random sample of the domain's rows."""
        reached = self.keys[run] if run < len(self.keys) else self.counts.sum() / max(rows, 1)
        return np.asarray(np.maximum(np.round(self.counts[:run] * min(reached, 1)), 1))


def checked_run(labelled: Mask) -> int:
    """How many inputs at the start of the order were asked for as checks, with any skipped ones."""
    if not labelled.any():
        return 0
    if labelled.mean() >= _COMPLETE:
        return len(labelled)
    run = int(np.cumsum(np.where(labelled, 1, -_LABELS_PER_GAP)).argmax()) + 1
    inside, total = int(labelled[:run].sum()), int(labelled.sum())
    if inside < _LABELS_PER_GAP * (run - inside):
        return 0
    rest = len(labelled) - run
    log_chance = _log_choose(run, inside) + _log_choose(rest, total - inside)
    log_chance -= _log_choose(len(labelled), total)
    return run if log_chance < math.log(_MAX_CHANCE) else 0


def rows_to_check(
    inputs: Inputs, labelled: Mask, count: int, exclude: NDArray[Any] | None = None
) -> Codes:
    """The next rows to check. No copy of a labelled row is among them, nor of one in `exclude`."""
    distinct = DistinctInputs.of(inputs, inputs.present)
    passed_over = labelled if exclude is None else labelled | exclude
    return np.asarray(distinct.rows[distinct.last_row(passed_over) < 0][:count])


def reserved_for_checks(inputs: Inputs) -> Mask:
    """The rows that will be asked for first as checks, which are therefore not picked to teach."""
    distinct = DistinctInputs.of(inputs, inputs.present)
    reserved = min(_MAX_RESERVED, len(distinct.rows) // 3)
    return np.asarray((distinct.places >= 0) & (distinct.places < reserved))


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
