"""What the new domain's labels show: scores, a confusion matrix and calibration."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.errors import listing
from afield.io.classes import NO_CLASS
from afield.predictions import Predictions
from afield.scoring import ScoreCounts
from afield.uncertainty.intervals import Estimate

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
    """Scores from 0 to 1. A label that is no class of the model counts as an error.

    With several labels a row, the accuracy is the precision of the predicted tags.
    """

    rows: int
    accuracy: float
    macro_f1: float
    uncorrected_accuracy: float
    uncorrected_macro_f1: float
    classes: list[Any]  # those that occur as a label or a prediction
    confusion: NDArray[np.intp]  # a row for each of them as the label, a column as the prediction
    true_counts: NDArray[np.intp]
    predicted_counts: NDArray[np.intp]
    mean_confidence: float
    calibration: list[CalibrationBin]
    unknown: dict[str, int]  # how often each label that is no class came
    before_teaching: bool  # whether the model went on to learn from these rows

    @property
    def interval(self) -> Estimate:
        """The accuracy, with its exact binomial interval at 90%."""
        from scipy.stats import binomtest

        answers = max(sum(each.rows for each in self.calibration), 1)
        ends = binomtest(round(self.accuracy * answers), answers).proportion_ci(0.9)
        return Estimate(self.accuracy, float(ends.low), float(ends.high))

    def overrules(self, estimate: Estimate) -> bool:
        """Whether there are enough labels to go by, or a few that contradict the estimate."""
        apart = self.interval.high < estimate.low or self.interval.low > estimate.high
        return (
            bool(self.classes)
            and not self.before_teaching
            and (self.rows >= _ROWS_TO_GO_BY or apart)
        )

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy."""
        gaps = sum(abs(each.confidence - each.accuracy) * each.rows for each in self.calibration)
        return gaps / max(sum(each.rows for each in self.calibration), 1)


def measure(
    labels: NDArray[Any], before: Predictions, after: Predictions, *, before_teaching: bool
) -> Measured:
    """From labelled rows' predictions before and after the correction."""
    uncorrected, corrected = (ScoreCounts().add(labels, either) for either in (before, after))
    true, predicted = after.label_space.indicators(labels)[0], after.indicators
    unknown = {name: rows for name, rows in corrected.unknown.items() if name != NO_CLASS}
    has_score = bool(true.any()) or not unknown
    if unknown and not before_teaching:  # Else it learns them as new classes.
        log.warning(
            "The labels %s are not classes of the model, so %s. Its classes are %s.",
            listing(unknown, 5),
            "they count as errors" if has_score else "there is no score",
            listing(after.classes, 8),
        )
    occurring = np.flatnonzero((true | predicted).any(axis=0) & has_score)
    right = true[predicted]
    confidence = (
        after.probabilities[predicted] if after.label_space.multi_label else after.confidence
    )
    count = int(np.clip(len(right) // _ROWS_IN_BIN, 1, _MOST_BINS))
    bins = [
        CalibrationBin(float(confidence[rows].mean()), float(right[rows].mean()), len(rows))
        for rows in np.array_split(np.argsort(confidence, kind="stable"), count)
        if len(rows)
    ]
    right_before = before.label_space.indicators(labels)[0][before.indicators]
    return Measured(
        rows=corrected.rows,
        accuracy=float(right.sum() / max(len(right), 1)),
        macro_f1=corrected.macro_f1,
        uncorrected_accuracy=float(right_before.sum() / max(len(right_before), 1)),
        uncorrected_macro_f1=uncorrected.macro_f1,
        classes=after.classes[occurring].tolist(),
        confusion=true[:, occurring].T.astype(np.intp) @ predicted[:, occurring],
        true_counts=true[:, occurring].sum(axis=0),
        predicted_counts=predicted[:, occurring].sum(axis=0),
        mean_confidence=float(confidence.sum() / max(len(confidence), 1)),
        calibration=bins,
        unknown=unknown,
        before_teaching=before_teaching,
    )
