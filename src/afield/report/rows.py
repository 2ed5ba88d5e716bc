"""The rows that are worth a look, and those that are worth a label."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from afield.heads.head import Logits
from afield.io.classes import Codes
from afield.io.inputs import Inputs
from afield.model import Model
from afield.report.distance import unusualness
from afield.report.sample import Answers

_ROWS_LISTED = 8
_ROWS_TO_LABEL = 20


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


class RowLists:
    """The lists of one domain. None of them repeats an input."""

    def __init__(self, predictor: Model, answers: Answers) -> None:
        self._answers = answers
        self._confidence = answers.after.max(axis=1)
        self._unusualness = unusualness(predictor, answers.features)
        self._old, self._new = (
            predictor.classes[either.argmax(axis=1)] for either in (answers.before, answers.after)
        )
        lots = Inputs("features", answers.features).content_hashes()
        self._distinct = np.sort(np.unique(lots, return_index=True)[1])

    def changes(self) -> dict[tuple[Any, Any], int]:
        """How often one prediction became another, commonest first."""
        rows = self._answers.changed
        pairs = zip(self._old[rows].tolist(), self._new[rows].tolist(), strict=True)
        return dict(Counter(pairs).most_common())

    def changed(self) -> list[Row]:
        """The surest of the changed predictions."""
        changed = self._distinct[self._answers.changed[self._distinct]]
        return self._highest(self._confidence, changed)

    def least_certain(self) -> list[Row]:
        """The lowest confidence first."""
        return self._highest(-self._confidence, self._distinct)

    def most_unusual(self) -> list[Row]:
        """The farthest from the source first."""
        return self._highest(self._unusualness, self._distinct)

    def to_label(self) -> list[Row]:
        """An even spread over the predicted classes and their confidence.

        The least certain rows teach no more, and misstate how the classes are shared.
        """
        rows = self._distinct
        rows = rows[np.lexsort([self._confidence[rows], self._answers.after[rows].argmax(axis=1)])]
        places = np.linspace(0, len(rows) - 1, _ROWS_TO_LABEL).round().astype(int)
        return self._listed(np.unique(rows[places]))

    def _highest(self, values: Logits, among: Codes) -> list[Row]:
        return self._listed(among[np.argsort(-values[among], kind="stable")[:_ROWS_LISTED]])

    def _listed(self, rows: Codes) -> list[Row]:
        sample = self._answers.sample[rows]
        columns = (
            sample.numbers.tolist(),
            sample.inputs.items,
            self._new[rows].tolist(),
            self._confidence[rows].tolist(),
            self._old[rows].tolist(),
            self._unusualness[rows].tolist(),
            sample.captions,
        )
        return [Row(*values) for values in zip(*columns, strict=True)]
