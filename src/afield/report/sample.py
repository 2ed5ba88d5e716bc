"""The bounded part of a domain that a report reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.classifier import Classifier
from afield.encoders.readout import Floats, joined, readable, taps_of
from afield.heads.head import Logits
from afield.io.classes import Codes, has_label
from afield.io.inputs import Inputs, Kind
from afield.io.names import name_key
from afield.model import Model, NoInputError

ROWS_EXAMINED = 2000
_GOLDEN = 2654435761  # times a row's number, it spreads the first picks evenly over any file


@dataclass(frozen=True, eq=False)
class DomainSample:
    """Some rows of one domain, in their order, and how many rows they stand for."""

    inputs: Inputs
    numbers: Codes  # each row's place in the data, from 0
    labels: NDArray[Any]  # None where there is none
    captions: NDArray[Any]  # what a row of precomputed features was made from, or None
    rows: int
    empty: int  # of those rows, how many have no input

    @classmethod
    def whole(
        cls, inputs: Inputs, numbers: Codes, labels: Any = None, captions: Any = None
    ) -> "DomainSample":
        """Every row."""
        labels, captions = (
            np.full(len(inputs), None) if column is None else column.astype(object)
            for column in (labels, captions)
        )
        return cls(inputs, numbers, labels, captions, len(inputs), int((~inputs.present).sum()))

    def __add__(self, later: "DomainSample") -> "DomainSample":
        return DomainSample(
            Inputs(self.inputs.kind, np.concatenate([self.inputs.items, later.inputs.items])),
            np.concatenate([self.numbers, later.numbers]),
            np.concatenate([self.labels, later.labels]),
            np.concatenate([self.captions, later.captions]),
            self.rows + later.rows,
            self.empty + later.empty,
        )

    def __getitem__(self, rows: Any) -> "DomainSample":
        columns = ("inputs", "numbers", "labels", "captions")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    @property
    def examined(self) -> Codes:
        """The rows that are diagnosed. Labels have no say in which they are."""
        return self._drawn(self.inputs.present)

    @property
    def scored(self) -> Codes:
        """The labelled rows that are scored."""
        return self._drawn(self.inputs.present & has_label(self.labels))

    def narrowed(self, model: Classifier, balance: Mapping[Any, Any] | None) -> "DomainSample":
        """Only the rows that are examined, scored or adapted to, now or once more are added."""
        name = model.applied_correction(informed=balance is not None)
        needed = (self.examined, self.scored, model.model_.rows_to_read(self.inputs, name))
        return self[np.unique(np.concatenate(needed))]

    def _drawn(self, eligible: NDArray[np.bool_]) -> Codes:
        rows = np.flatnonzero(eligible)
        lots = self.numbers[rows].astype(np.uint32) * np.uint32(_GOLDEN)
        return np.sort(rows[np.argsort(lots)[:ROWS_EXAMINED]])


def captions_of(table: pl.DataFrame, kind: Kind) -> NDArray[Any] | None:
    """The texts or paths that `afield embed` leaves beside the features, which nobody can read."""
    for column in table if kind == "features" else ():
        if name_key(column.name) in ("text", "path", "image") and column.dtype == pl.String:
            return column.to_numpy()
    return None


NOTHING_TO_READ = "No row has a readable input. Check the column, and the paths of any images."


@dataclass(frozen=True, eq=False)
class Answers:
    """The probabilities are those of `predict`, early exits and all."""

    sample: DomainSample
    features: Floats  # as the final head reads them
    before: Logits
    after: Logits

    def __getitem__(self, rows: Any) -> "Answers":
        return Answers(self.sample[rows], self.features[rows], self.before[rows], self.after[rows])

    @property
    def changed(self) -> np.ndarray:
        """Whether the correction changed each row's prediction."""
        return np.asarray(self.before.argmax(axis=1) != self.after.argmax(axis=1))


def answer(predictor: Model, sample: DomainSample) -> tuple[Answers, Answers, int]:
    """The rows to examine, the labelled rows to score, and how many of the former are broken."""
    examined, scored = sample.examined, sample.scored
    rows, final = np.union1d(examined, scored), predictor.final
    # Every depth in one pass; the probabilities then find it in the cache.
    taps = taps_of(stage.readout for stage in predictor.stages)
    features = predictor.features(sample.inputs[rows], taps)
    whole = readable(features)
    rows = rows[whole]
    if not (kept := np.isin(rows, examined)).any():
        raise NoInputError(NOTHING_TO_READ)
    answers = Answers(
        sample[rows],
        final.embed(joined(features, final.readout, whole)),
        replace(predictor, adaptation=None).predict(sample.inputs[rows]).probabilities,
        predictor.predict(sample.inputs[rows]).probabilities,
    )
    return answers[kept], answers[np.isin(rows, scored)], len(examined) - int(kept.sum())
