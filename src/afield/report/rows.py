"""The rows that are worth a look, and those that are worth a label."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from afield.data.classes import Codes
from afield.encoders.readout import Floats
from afield.methods.head import Scores
from afield.report.diagnostics import principal_components, squared_distances

ROWS_LISTED = 8
ROWS_TO_LABEL = 20
_DIRECTIONS_CLUSTERED = 20


@dataclass(frozen=True, eq=False)
class Row:
    """One input and what the model makes of it."""

    index: int  # its place in the data, from 0
    input: Any
    prediction: Any
    confidence: float
    uncorrected: Any  # the prediction before the correction
    unusualness: float  # 1 for a typical source row
    caption: str | None = None


def highest(values: Scores, among: Codes) -> Codes:
    """The few of these rows with the highest values."""
    return np.asarray(among[np.argsort(-values[among], kind="stable")[:ROWS_LISTED]])


def worth_labelling(points: Floats, doubts: Scores) -> Codes:
    """A typical row of each region, with more regions where the model is in doubt.

    The least certain rows alone teach less: they resemble each other, and say little of the rest.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if len(points) <= ROWS_TO_LABEL:
        return np.arange(len(points))
    reduced = principal_components(points, _DIRECTIONS_CLUSTERED)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal features
        regions = KMeans(ROWS_TO_LABEL, n_init=1, random_state=0)
        regions.fit(reduced, sample_weight=doubts + 1e-6)
    chosen: list[int] = []
    for squares in squared_distances(regions.cluster_centers_, reduced):
        squares[chosen] = np.inf
        chosen.append(int(squares.argmin()))
    return np.sort(chosen)
