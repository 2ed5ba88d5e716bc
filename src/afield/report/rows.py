"""The rows that are worth a look, and those that are worth a label."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats
from afield.io.classes import Codes
from afield.model import Model
from afield.report.distance import knn_distance
from afield.report.sample import Answers

_ROWS_LISTED = 8
_ROWS_TO_LABEL = 20


@dataclass(frozen=True, eq=False)
class Row:
    """One input and what the model makes of it."""

    index: int  # its place in the data, from 0
    number: int  # its row in its file, from 1 after any header
    input: Any
    prediction: Any
    confidence: float
    uncorrected: Any  # the prediction before the correction
    knn_distance: float  # to the source; 1 for a typical source row
    caption: str | None = None


class RowLists:
    """The part of a `Diagnosis` that lists rows. No list repeats an input."""

    def __init__(self, model: Model, answers: Answers) -> None:
        self._model, self._answers = model, answers
        self._distinct = np.sort(answers.sample.inputs.sample(len(answers.features)))

    @property
    def changes(self) -> dict[tuple[Any, Any], int]:
        """How often the correction changed one prediction to another, commonest first."""
        rows, before, after = self._answers.changed, self._answers.before, self._answers.after
        pairs = zip(before.labels[rows].tolist(), after.labels[rows].tolist(), strict=True)
        return dict(Counter(pairs).most_common())

    @property
    def changed(self) -> list[Row]:
        """The most confident of the predictions that the correction changed."""
        changed = self._distinct[self._answers.changed[self._distinct]]
        return self._highest(self._answers.after.confidence, changed)

    @property
    def least_certain(self) -> list[Row]:
        """The rows with the lowest confidence."""
        return self._highest(-self._answers.after.confidence, self._distinct)

    @property
    def most_unusual(self) -> list[Row]:
        """The rows that are farthest from every source row."""
        return self._highest(self._distance, self._distinct)

    @property
    def to_label(self) -> list[Row]:
        """Rows to label: an even spread over the predicted classes and their confidence."""
        rows, after = self._distinct, self._answers.after[self._distinct]
        rows = rows[np.lexsort([after.confidence, after.codes])]
        places = np.linspace(0, len(rows) - 1, _ROWS_TO_LABEL).round().astype(int)
        return self._listed(np.unique(rows[places]))

    @cached_property
    def _distance(self) -> Floats:
        return knn_distance(self._model, self._answers.features)

    def _highest(self, values: NDArray[Any], among: Codes) -> list[Row]:
        return self._listed(among[np.argsort(-values[among], kind="stable")[:_ROWS_LISTED]])

    def _listed(self, rows: Codes) -> list[Row]:
        sample, after = self._answers.sample[rows], self._answers.after[rows]
        columns = (
            sample.indices.tolist(),
            sample.row_numbers.tolist(),
            sample.inputs.items,
            after.labels.tolist(),
            after.confidence.tolist(),
            self._answers.before.labels[rows].tolist(),
            self._distance[rows].tolist(),
            sample.captions,
        )
        return [Row(*values) for values in zip(*columns, strict=True)]
