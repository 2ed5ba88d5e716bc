"""A classifier that corrects itself for one domain as its rows arrive."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from afield import storage
from afield.adaptation.reservoir import Reservoir
from afield.encoders.readout import Floats
from afield.errors import AfieldError
from afield.io.inputs import Inputs
from afield.model import Adaptation, Model
from afield.predictions import Predictions

_BATCH_SIZE = 4096


class OnlineCorrection:
    """Answers each row with the correction from the rows before it, then learns from the row."""

    def __init__(self, model: Model, half_life: float | None = None) -> None:
        if half_life is not None and not (isinstance(half_life, Real) and half_life >= 1):
            raise AfieldError(f"half_life is a number of rows, 1 or more, not {half_life!r}.")
        self.source_model, self.half_life = model.unadapted, half_life
        self._reservoir = Reservoir.empty(model.stages[-1].head, half_life or math.inf)

    @classmethod
    def restore(cls, model: Model, arrays: storage.Arrays) -> Self:
        """Go on from what `arrays` gave."""
        half_life = float(arrays["half_life"][0])
        online = cls(model, half_life if math.isfinite(half_life) else None)
        state = {name: array.copy() for name, array in arrays.items()}
        state["cusum"] = state.pop("surprise")  # its stored name
        online._reservoir.rows[: len(arrays["rows"])] = state.pop("rows")
        vars(online._reservoir).update(state)
        return online

    def arrays(self, *, compact: bool = False) -> storage.Arrays:
        """All that it has learnt. `compact` leaves out the reservoir's empty slots."""
        rows = self._reservoir.rows[: self.rows_seen if compact else None]
        state = vars(self._reservoir) | {"rows": rows}
        state["surprise"] = state.pop("cusum")
        return state

    @property
    def rows_seen(self) -> int:
        """How many rows it has read since it last started anew."""
        return int(self._reservoir.seen[0])

    @property
    def class_shares(self) -> NDArray[np.float64]:
        """Each class's estimated share of the rows that it remembers."""
        return self._reservoir.shares

    @property
    def model(self) -> Model:
        """The model that answers as the stream would answer its next row."""
        final = self.source_model.final
        stages = (replace(final, head=self._reservoir.corrected(final.head)),)
        adaptation = Adaptation("stream", self.rows_seen, self.class_shares.tolist(), stages)
        return replace(self.source_model, adaptation=adaptation)

    def predict(self, inputs: Inputs) -> Predictions:
        """Answer these rows in order."""
        starts = range(0, max(len(inputs), 1), _BATCH_SIZE)
        batches = (self.source_model.head_inputs(inputs[at : at + _BATCH_SIZE]) for at in starts)
        return Predictions.concatenate([self.predict_features(rows) for rows in batches])

    def predict_features(self, rows: Floats) -> Predictions:
        """The same, from what `Model.head_inputs` gave."""
        model, head = self.source_model, self.source_model.final.head
        logits = np.full((len(rows), len(model.classes)), np.nan)
        for place in np.flatnonzero(np.isfinite(rows[:, 0])):
            logits[place] = self._reservoir.corrected(head).logits(rows[place])
            self._reservoir.add(rows[place], head, model.source, model.summary.seed)
        return Predictions.from_logits(model.label_space, logits, model.unknown(rows))


class Stream:
    """Answers each row with the safe correction from the rows before it, in constant memory.

    Make one with `Classifier.stream`. It starts as no correction, and how the rows are grouped
    into calls changes nothing. With `half_life`, a row counts half as much that many rows later.
    """

    def __init__(self, model: Model, settings: Mapping[str, Any], half_life: float | None) -> None:
        self._model, self._settings = model, settings
        self._online = OnlineCorrection(model, half_life)
        self.classes_ = model.classes

    def predict(self, X: Any) -> NDArray[Any]:
        """Label these rows in order, and learn from them."""
        return self.predict_details(X).labels

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Give these rows' probabilities in order, and learn from them."""
        return self.predict_details(X).probabilities

    def predict_details(self, X: Any) -> Predictions:
        """Give these rows' labels, probabilities and confidence in order, and learn from them."""
        return self._online.predict(self._model.inputs(X))

    @property
    def class_shares_(self) -> dict[Any, float]:
        """Each class's estimated share of the rows that it remembers."""
        return dict(zip(self.classes_.tolist(), self._online.class_shares.tolist(), strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the stream's state to a folder, whole or not at all."""
        storage.save(storage.Saved(self._model, self._settings, self._online.arrays()), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> "Stream":
        """Go on exactly where a saved stream stopped."""
        saved = storage.load(path, device)
        if not saved.stream:
            raise AfieldError(f"{path} holds no stream. Start one with afield.load(path).stream().")
        stream = cls(saved.model, saved.settings, None)
        stream._online = OnlineCorrection.restore(saved.model, saved.stream)
        return stream
