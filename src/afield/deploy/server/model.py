"""A fitted model, as the server runs it: warm, silent and leaving nothing on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from afield.encoders.compiled.runtime import CompiledRuntime
from afield.encoders.problems import gathered_problems
from afield.encoders.readout import Floats, taps_of
from afield.encoders.runtime import features_uncached
from afield.encoders.threads import thread_count
from afield.heads.head import Logits
from afield.io.inputs import Inputs, Kind
from afield.io.labels import label_text
from afield.model import Model
from afield.progress import one_bar, progress_bar

_ROWS_A_CORE = 8
_ROWS_A_BATCH = 256


class ServedModel:
    """`source` is the model before any adaptation, which is where every domain starts."""

    def __init__(self, predictor: Model) -> None:
        self._predictor, self.source = predictor, replace(predictor, adaptation=None)
        self.kind: Kind = predictor.encoder.spec.kind
        self.width = predictor.final.width
        self.labels: list[Any] = predictor.classes.tolist()
        self.names = [c if isinstance(c, str) else label_text(c) for c in self.labels]
        # A compiled encoder gains nothing from a large batch, whose first rows would only wait.
        # It leaves cores idle at the end of each depth, which a second batch takes up.
        compiled = self.kind != "features" and isinstance(
            predictor.encoder.runtime, CompiledRuntime
        )
        self.batch_rows = _ROWS_A_CORE * thread_count() if compiled else _ROWS_A_BATCH
        self.lanes = 2 if compiled else 1

    def probabilities(self, inputs: Inputs) -> Logits:
        """The library's answer."""
        with _leaving_no_trace():
            return self._predictor.predict(inputs).probabilities

    def head_inputs(self, inputs: Inputs) -> Floats:
        """What a domain's correction reads."""
        with _leaving_no_trace():
            return self.source.head_inputs(inputs)

    def warm_up(self) -> None:
        """Compile and open every layer, also those that an early exit would spare one input."""
        example = self._example()
        with features_uncached():
            self.source.features(example, taps_of(stage.readout for stage in self.source.stages))
        self.probabilities(example)
        self.head_inputs(example)

    def _example(self) -> Inputs:
        if self.kind == "features":
            return Inputs(self.kind, np.zeros((1, self.width), np.float32))
        item: Any = "It works." if self.kind == "text" else ("It works.", "It does.")
        if self.kind == "image":
            from PIL import Image

            item = Image.new("RGB", (32, 32), "grey")
        return Inputs(self.kind, np.fromiter([item], dtype=object))


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Served inputs seldom repeat, and their features would give something of them away."""
    with features_uncached(), gathered_problems(), one_bar("", 0), progress_bar("", 0) as bar:
        bar.close()  # so the encoder's progress goes to a bar that never shows
        yield
