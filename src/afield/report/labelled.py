"""What the new domain's labels show: scores, a confusion matrix and calibration."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.errors import listing
from afield.io.classes import UNLABELLED, match_classes
from afield.predictions import Predictions
from afield.report.estimate import Estimate
from afield.scoring import ScoreCounts

log = logging.getLogger(__name__)

_MOST_BINS = 10
_ROWS_IN_BIN = 20
_ROWS_TO_GO_BY = 30


@dataclass(frozen=True)
class CalibrationBin:
    """Rows of similar confidence, and how often they are right."""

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
    calibration: list[CalibrationBin]
    unknown: dict[str, int]  # how often each label that is no class came

    @property
    def interval(self) -> Estimate:
        """The accuracy, with its exact binomial interval at 90%."""
        from scipy.stats import binomtest

        ends = binomtest(round(self.accuracy * self.rows), self.rows).proportion_ci(0.9)
        return Estimate(self.accuracy, float(ends.low), float(ends.high))

    def overrules(self, estimate: Estimate) -> bool:
        """Whether there are enough labels to go by, or a few that contradict the estimate."""
        apart = self.interval.high < estimate.low or self.interval.low > estimate.high
        return bool(self.classes) and (self.rows >= _ROWS_TO_GO_BY or apart)

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy."""
        return sum(abs(g.confidence - g.accuracy) * g.rows for g in self.calibration) / self.rows


def measure(labels: NDArray[Any], before: Predictions, after: Predictions) -> Measured:
    """From labelled rows' predictions before and after the correction."""
    classes = after.classes
    uncorrected, corrected = (ScoreCounts().add(labels, either) for either in (before, after))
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
    predicted, confidence, known = after.codes, after.confidence, true != UNLABELLED
    occurring, places = np.unique([true[known], predicted[known]], return_inverse=True)
    confusion = np.zeros((len(occurring), len(occurring)), np.intp)
    np.add.at(confusion, tuple(places.reshape(2, -1)), 1)
    count, right = int(np.clip(len(labels) // _ROWS_IN_BIN, 1, _MOST_BINS)), true == predicted
    bins = [
        CalibrationBin(float(confidence[rows].mean()), float(right[rows].mean()), len(rows))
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
        calibration=bins,
        unknown=dict(corrected.unknown),
    )
