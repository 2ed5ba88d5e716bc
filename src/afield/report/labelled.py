"""What the new domain's labels show. Nothing else in a report reads them."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.errors import listing
from afield.heads.head import Logits
from afield.io.classes import UNLABELLED, match_classes
from afield.labels import LabelSpace
from afield.predictions import Predictions
from afield.scoring import ScoreCounts

log = logging.getLogger(__name__)

_MOST_GROUPS = 10
_ROWS_IN_GROUP = 20


@dataclass(frozen=True)
class Group:
    """Rows of like confidence, and how often they are right."""

    confidence: float
    accuracy: float
    rows: int


@dataclass(frozen=True, eq=False)
class Measured:
    """Scores from 0 to 1. A label that is no class of the model counts as an error."""

    rows: int
    accuracy: float
    macro_f1: float
    uncorrected_accuracy: float
    uncorrected_macro_f1: float
    classes: list[Any]  # those that occur as a label or a prediction
    confusion: NDArray[np.intp]  # a row for each of them as the label, a column as the prediction
    calibration: list[Group]
    unknown: dict[str, int]  # how often each label that is no class came

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy."""
        return sum(abs(g.confidence - g.accuracy) * g.rows for g in self.calibration) / self.rows


def measure(labels: NDArray[Any], before: Logits, after: Logits, classes: NDArray[Any]) -> Measured:
    """From labelled rows' probabilities before and after the correction."""
    uncorrected, corrected = (
        ScoreCounts().add(labels, Predictions(LabelSpace(tuple(classes.tolist())), either))
        for either in (before, after)
    )
    if corrected.unknown:
        log.warning(
            "The labels %s are not classes of the model, so %s. Its classes are %s.",
            listing(corrected.unknown, 5),
            "they count as errors"
            if corrected.rows > corrected.unknown.total()
            else "there is no score",
            listing(classes, 8),
        )
    true, _ = match_classes(labels, classes)
    predicted, confidence, known = after.argmax(axis=1), after.max(axis=1), true != UNLABELLED
    occurring, places = np.unique([true[known], predicted[known]], return_inverse=True)
    confusion = np.zeros((len(occurring), len(occurring)), np.intp)
    np.add.at(confusion, tuple(places.reshape(2, -1)), 1)
    count = int(np.clip(len(labels) // _ROWS_IN_GROUP, 1, _MOST_GROUPS))
    groups = [
        Group(float(confidence[rows].mean()), float((true == predicted)[rows].mean()), len(rows))
        for rows in np.array_split(np.argsort(confidence, kind="stable"), count)
    ]
    return Measured(
        rows=corrected.rows,
        accuracy=corrected.accuracy,
        macro_f1=corrected.macro_f1,
        uncorrected_accuracy=uncorrected.accuracy,
        uncorrected_macro_f1=uncorrected.macro_f1,
        classes=classes[occurring].tolist(),
        confusion=confusion,
        calibration=groups,
        unknown=dict(corrected.unknown),
    )
