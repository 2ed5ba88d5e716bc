"""The bounded sample of a domain that a report reads, and the model's predictions for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.classifier import Classifier
from afield.encoders.readout import Floats
from afield.io.classes import Codes, has_label
from afield.io.inputs import Inputs, Kind
from afield.io.names import name_key
from afield.model import Model
from afield.predictions import Predictions

ROWS_EXAMINED = 2000
_FIBONACCI_HASH = 2654435761  # of the row numbers; the lowest are spread evenly over any file
_COLUMNS = ("indices", "row_numbers", "labels", "captions")


@dataclass(frozen=True, eq=False)
class DomainSample:
    """Some rows of one domain, in their order, and how many rows they stand for."""

    inputs: Inputs
    indices: Codes  # each row's place in the data, from 0
    row_numbers: Codes  # its number in its file, from 1 and with any skipped rows counted
    labels: NDArray[Any]  # None where there is none
    captions: NDArray[Any]  # what a row of precomputed features was made from, or None
    rows: int
    empty: int  # of those rows, how many have no input

    @classmethod
    def whole(cls, inputs: Inputs, labels: Any = None, captions: Any = None) -> "DomainSample":
        """Every row."""
        labels, captions = (
            np.full(len(inputs), None) if column is None else column.astype(object)
            for column in (labels, captions)
        )
        indices, empty = np.arange(len(inputs)), int((~inputs.present).sum())
        return cls(inputs, indices, indices + 1, labels, captions, len(inputs), empty)

    def __add__(self, later: "DomainSample") -> "DomainSample":
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in _COLUMNS
        }
        inputs = Inputs.concatenate([self.inputs, later.inputs])
        rows, empty = self.rows + later.rows, self.empty + later.empty
        return DomainSample(inputs, rows=rows, empty=empty, **joined)

    def __getitem__(self, rows: Any) -> "DomainSample":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("inputs", *_COLUMNS)})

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
        hashes = self.indices[rows].astype(np.uint32) * np.uint32(_FIBONACCI_HASH)
        return np.sort(rows[np.argsort(hashes)[:ROWS_EXAMINED]])


def captions_of(table: pl.DataFrame, kind: Kind) -> NDArray[Any] | None:
    """The texts or paths that `afield embed` leaves beside the features, which nobody can read."""
    for column in table if kind == "features" else ():
        if name_key(column.name) in ("text", "path", "image") and column.dtype == pl.String:
            return column.to_numpy()
    return None


@dataclass(frozen=True, eq=False)
class Answers:
    """A model's predictions for some rows, before and after its correction."""

    sample: DomainSample
    features: Floats  # as the final head reads them
    before: Predictions
    after: Predictions

    @classmethod
    def of(cls, model: Model, sample: DomainSample) -> "Answers":
        """Leaves out the rows that turn out to be unreadable."""
        features = model.head_inputs(sample.inputs)
        before, after = (either.predict(sample.inputs) for either in (model.unadapted, model))
        kept = after.present
        return cls(sample[kept], features[kept], before[kept], after[kept])

    @property
    def changed(self) -> NDArray[np.bool_]:
        """Whether the correction changed each row's prediction."""
        return np.asarray(self.before.codes != self.after.codes)
