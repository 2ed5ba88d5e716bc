"""Which labelled rows are a random sample, and so can vouch for a model.

A domain's distinct inputs stand in a random order that their content decides. Checks are asked for
in that order, so they are the labelled run at its start, and nothing else need be recorded.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.target import DistinctInputs
from afield.io.classes import Codes
from afield.io.inputs import Inputs

Mask = NDArray[np.bool_]

_LABELS_PER_GAP = 4  # so at most one in five of the run may be unanswered
_COMPLETE = 0.95  # a domain with this share of labels is one run, whoever chose the gaps
_MAX_CHANCE = 1e-3  # that as many labels fell in the run by luck
_MAX_RESERVED = 600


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
