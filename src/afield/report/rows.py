"""The rows that are worth a look."""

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
from afield.report.groups import cluster, distinctive_words
from afield.report.sample import ROWS_EXAMINED, Answers

_ROWS_LISTED = 8
_LEAST_UNKNOWN_ROWS = 3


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


@dataclass(frozen=True, eq=False)
class RowGroup:
    """Similar rows that seem to fit no class."""

    size: int  # of the rows that were examined
    examples: list[Row]  # the most typical first
    words: list[str]  # that set its texts apart


class RowLists:
    """The part of a `Diagnosis` that lists rows. No list repeats an input."""

    def __init__(self, model: Model, answers: Answers) -> None:
        self._model, self._answers = model, answers
        self._untaught = ~answers.after.labelled

    @property
    def changes(self) -> dict[tuple[Any, Any], int]:
        """How often the correction changed one prediction to another, commonest first."""
        answers, changes = self._answers, Counter[Any]()
        rows = answers.changed & self._untaught
        columns = (answers.before.values, answers.after.values, answers.counts)
        for *pair, count in zip(*(column[rows].tolist() for column in columns), strict=True):
            changes[tuple(tuple(one) if isinstance(one, list) else one for one in pair)] += count
        return dict(changes.most_common())

    @property
    def changed(self) -> list[Row]:
        """The most confident of the predictions that the correction changed."""
        return self._highest(self._answers.after.confidence, self._answers.changed)

    @property
    def least_certain(self) -> list[Row]:
        """The rows with the lowest confidence."""
        return self._highest(-self._answers.after.confidence)

    @property
    def most_unusual(self) -> list[Row]:
        """The rows that are farthest from every source row."""
        return self._highest(self._distance)

    @cached_property
    def unknown_groups(self) -> list[RowGroup]:
        """The rows that are likeliest to fit no class, in clusters, largest first."""
        answers, source = self._answers, self._model.source
        unknown = answers.after.unknown
        likely = int((unknown > 0.5).sum())
        if likely < _LEAST_UNKNOWN_ROWS or self._model.label_space.multi_label:
            return []
        count = min(max(likely, round(unknown.sum())), ROWS_EXAMINED)  # as many as are expected
        rows = np.argsort(-unknown, kind="stable")[:count]
        points = source.standardised(answers.features)
        groups = [rows[own] for own in cluster(points[rows] - points.mean(axis=0))]
        is_text = self._model.kind in ("text", "pair")
        items = answers.sample.inputs.items if is_text else answers.sample.captions
        texts = [" ".join(item) if isinstance(item, tuple) else item or "" for item in items]
        return [
            RowGroup(int(answers.counts[own].sum()), self._listed(own[:_ROWS_LISTED]), words)
            for own, words in zip(groups, distinctive_words(texts, groups), strict=True)
        ]

    @cached_property
    def _distance(self) -> Floats:
        return knn_distance(self._model, self._answers.features)

    def _highest(self, values: NDArray[Any], among: Any = True) -> list[Row]:
        rows = np.flatnonzero(among & self._untaught)
        return self._listed(rows[np.argsort(-values[rows], kind="stable")[:_ROWS_LISTED]])

    def _listed(self, rows: Codes) -> list[Row]:
        sample, after = self._answers.sample[rows], self._answers.after[rows]
        columns = (
            sample.indices.tolist(),
            sample.row_numbers.tolist(),
            sample.inputs.items,
            after.values.tolist(),
            after.confidence.tolist(),
            self._answers.before[rows].values.tolist(),
            self._distance[rows].tolist(),
            sample.captions,
        )
        return [Row(*values) for values in zip(*columns, strict=True)]
