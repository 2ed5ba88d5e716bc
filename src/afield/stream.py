"""A classifier that corrects itself for one domain as its rows arrive."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield import storage
from afield.adaptation.reservoir import Reservoir
from afield.errors import AfieldError
from afield.model import Model
from afield.predictions import Predictions

_ROWS_AT_ONCE = 4096


class Stream:
    """Answers each row with the safe correction from the rows before it, in constant memory.

    Make one with `Classifier.stream`. It starts as no correction, and how the rows are grouped
    into calls changes nothing. With `half_life`, a row counts half as much that many rows later.
    """

    def __init__(
        self, predictor: Model, settings: Mapping[str, Any], half_life: float | None
    ) -> None:
        if half_life is not None and not (isinstance(half_life, Real) and half_life >= 1):
            raise AfieldError(f"half_life is a number of rows, 1 or more, not {half_life!r}.")
        self._predictor, self._settings = predictor, settings
        self._reservoir = Reservoir.empty(predictor.stages[-1].head, half_life or math.inf)
        self.classes_ = predictor.classes

    def predict(self, X: Any) -> NDArray[Any]:
        """Label these rows in order, and learn from them."""
        return Predictions(self._predictor.label_space, self.predict_proba(X)).labels

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Give these rows' probabilities in order, and learn from them."""
        model = replace(self._predictor, adaptation=None)
        inputs = model.inputs(X)
        probabilities = np.full((len(inputs), len(self.classes_)), np.nan)
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            place = slice(start, start + _ROWS_AT_ONCE)
            probabilities[place] = self._reservoir.answer(
                model.head_inputs(inputs[place]), model.final.head, model.source, model.summary.seed
            )
        return probabilities

    @property
    def class_shares_(self) -> dict[Any, float]:
        """Each class's estimated share of the rows that it remembers."""
        return dict(zip(self.classes_.tolist(), self._reservoir.shares.tolist(), strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the stream's state to a folder, whole or not at all."""
        storage.save(storage.Saved(self._predictor, self._settings, vars(self._reservoir)), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> "Stream":
        """Go on exactly where a saved stream stopped."""
        saved = storage.load(path, device)
        if not saved.stream:
            raise AfieldError(f"{path} holds no stream. Start one with afield.load(path).stream().")
        stream = cls(saved.model, saved.settings, None)
        stream._reservoir = Reservoir(
            **{name: array.copy() for name, array in saved.stream.items()}
        )
        return stream
