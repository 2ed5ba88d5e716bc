"""A classifier that corrects itself for one domain as its rows arrive."""

import copy
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from afield import storage
from afield.adaptation.registry import adapt_head
from afield.adaptation.reservoir import Reservoir
from afield.adaptation.target import Target
from afield.encoders.encoder import GIVEN
from afield.encoders.readout import Floats, readable
from afield.encoders.runtime import Reading
from afield.errors import AfieldError
from afield.heads.distillation import NgramExit, distil_exits, distil_ngram_exit
from afield.heads.exits import MIN_ALIGNMENT_ROWS
from afield.heads.head import MIN_PROBABILITY, Head, Logits, Probabilities, softmax, top2_margin
from afield.heads.ngrams import NGRAM_LOGITS, NgramHead
from afield.io.classes import Codes
from afield.io.inputs import Inputs
from afield.model import Adaptation, Model
from afield.predictions import Predictions

_CAPACITY = 1024
_MONITOR_INTERVAL = 16

Monitor = Callable[[Floats | None, Probabilities], object]
"""Is told of each row: what the final head reads, if that was computed, and its probabilities."""


class OnlineCorrection:
    """Answers each row with the correction from the rows before it, then learns from the row.

    Only the rows that its sample keeps are read in full; the others stop at an early exit. It
    starts from the source model, unless the model was taught labels, which it keeps.
    """

    def __init__(self, model: Model, half_life: float | None = None) -> None:
        if half_life is not None and not (isinstance(half_life, Real) and half_life >= 1):
            raise AfieldError(f"half_life is a number of rows, 1 or more, not {half_life!r}.")
        self._start, self.half_life = model if model.examples else model.unadapted, half_life
        *exits, final = model.stages
        self._source_head = final.head
        self._exits = exits if len(self._start.classes) == len(final.head.bias) else []
        self._restart()

    @classmethod
    def restore(cls, model: Model, arrays: storage.Arrays) -> Self:
        """Go on from what `arrays` gave."""
        half_life = float(arrays["half_life"][0])
        online = cls(model, half_life if math.isfinite(half_life) else None)
        if arrays["rows"].shape[1] == len(arrays["weight"]):  # it kept nothing for exits
            online._exits = []
            online._restart()
        state = {name: array.copy() for name, array in arrays.items()}
        state["cusum"] = state.pop("surprise")  # its stored name
        vars(online._reservoir).update(state, rows=tuple(state["rows"][: state["seen"][0]]))
        online._update_model()
        return online

    def arrays(self, *, compact: bool = False) -> storage.Arrays:
        """All that it has learnt. `compact` leaves out the reservoir's empty slots."""
        kept, width = self._reservoir.rows, sum(self._widths)
        rows = np.zeros((len(kept) if compact else self._reservoir.capacity[0], width), np.float32)
        rows[: len(kept)] = np.reshape(kept, (-1, width))
        state = vars(self._reservoir) | {"rows": rows}
        state["surprise"] = state.pop("cusum")
        return state

    def copy(self) -> Self:
        """One that goes on alike, and leaves this one as it is."""
        other = copy.copy(self)
        other._reservoir = copy.copy(self._reservoir)
        return other

    @property
    def class_shares(self) -> NDArray[np.float64]:
        """Each class's estimated share of the rows that it remembers."""
        return self._reservoir.shares

    def predict(self, inputs: Inputs, monitor: Monitor | None = None) -> Predictions:
        """Answer these rows in order. For a monitor, one row in 16 at least is read in full."""
        parts = [Predictions.empty(self.model.label_space, 0)]
        for place, reading in self.model.encoder.readings(inputs, self.model.taps):
            batch, start = inputs[place], 0
            if not self._exits:  # every row is read in full, which is faster all at once
                reading.read(self.model.taps, np.arange(len(batch)))
            while start < len(batch):
                rows = np.arange(start, min(start + self._reservoir.rows_until_fit, len(batch)))
                parts.append(self._predict_segment(batch[rows], reading[rows], monitor))
                start += len(parts[-1])
        return Predictions.concatenate(parts)

    def _predict_segment(
        self, inputs: Inputs, reading: Reading, monitor: Monitor | None
    ) -> Predictions:
        """Answer and learn from rows that lie between two fits. It may stop before the last."""
        reservoir, seed = self._reservoir, self.model.summary.seed
        wanted, numbers = inputs.present, reservoir.seen[0] + np.cumsum(inputs.present)
        if self._exits:
            wanted = np.array([reservoir.slot(int(n), seed) is not None for n in numbers])
            wanted |= (numbers % _MONITOR_INTERVAL == 0) & (monitor is not None)
        in_full = self._read_in_full(inputs, reading, np.flatnonzero(wanted))
        answers = self.model.predict(inputs, reading)
        for row, (given, read) in enumerate(zip(inputs.present, answers.present, strict=True)):
            if read:
                self._learn(in_full.get(row), answers.probabilities[row], monitor)
            # After a restart, or a broken image, the later rows have other numbers.
            if self._reservoir is not reservoir or given != read:
                return answers[: row + 1]
        return answers

    def _read_in_full(self, inputs: Inputs, reading: Reading, rows: Codes) -> dict[int, Floats]:
        """For those of these rows that can be read, what the reservoir would keep."""
        model = self.model
        if not len(rows) or not readable(features := reading.read(model.taps, rows)).any():
            return {}
        features |= model.ngram_logits(inputs[rows])
        columns = [model.final.embed(model.final.join(features))]
        columns += [stage.join(features) for stage in self._exits]
        columns += [features[NGRAM_LOGITS]] if self._exits and model.ngrams else []
        return dict(zip(rows.tolist(), np.hstack(columns, dtype=np.float32), strict=True))

    @property
    def _widths(self) -> list[int]:
        """Of the parts of a row that is kept."""
        head = self._source_head
        ngrams = [len(head.bias)] if self._exits and self._start.ngrams else []
        return [len(head.weight), *(stage.width for stage in self._exits), *ngrams]

    def _learn(self, row: Floats | None, answer: Probabilities, monitor: Monitor | None) -> None:
        reservoir, head, seed = self._reservoir, self._source_head, self.model.summary.seed
        if monitor:
            monitor(None if row is None else row[: len(head.weight)], answer)
        if self._exits:  # the source head's own logits would need every row in full
            uncorrected = softmax(np.log(answer + MIN_PROBABILITY) - reservoir.logit_shift)
        else:
            uncorrected = softmax(head.logits(np.asarray(row)))
        if not self.model.label_space.multi_label and reservoir.detects_change(uncorrected):
            self._restart()
            if self._exits:  # the row may not have been read in full
                return
        self._reservoir.add(row, uncorrected, seed)
        if not self._reservoir.rows_until_fit:
            self._refit()

    def _restart(self) -> None:
        model, head, half_life = self._start, self._start.final.head, self.half_life or math.inf
        classes, known = len(head.bias), len(self._source_head.bias)
        # Each row that is kept costs a full pass, so with exits it keeps as many as `adapt` reads.
        capacity = min(_CAPACITY, model.sample_size("safe")) if self._exits else _CAPACITY
        self._reservoir = Reservoir(
            capacity=np.array([math.ceil(min(capacity, half_life / math.log(2)))]),
            weight=head.weight,
            bias=head.bias,
            shares=np.full(classes, 1 / classes),
            mean_probabilities=np.full(known, 1 / known),
            cusum=np.zeros(known),
            half_life=np.array([half_life], float),
            # A taught head is better than what a few rows would make of it.
            next_fit=np.array([MIN_ALIGNMENT_ROWS if model.examples else 1]),
            logit_shift=np.zeros(known),
        )
        self._update_model()

    def _refit(self) -> None:
        reservoir, model, source_head = self._reservoir, self._start, self._source_head
        rows, counts = reservoir.sample_to_fit()
        features, *exit_features = np.hsplit(rows, np.cumsum(self._widths)[:-1])
        target = Target(features, model.summary.seed, weights=counts)
        head, _ = adapt_head("safe", source_head, model.source, target, model.examples, None)
        reservoir.weight, reservoir.bias = head.weight, head.bias
        reservoir.shares = target.shares(head, model.source)
        if self._exits:
            logits = head.logits(features)
            reservoir.logit_shift = (logits - source_head.logits(features)).mean(axis=0)
            if len(rows) >= MIN_ALIGNMENT_ROWS:
                self._refit_exits(exit_features, logits, model.unknown(features))
        self._update_model()

    def _refit_exits(self, features: list[Floats], logits: Logits, unknown: Probabilities) -> None:
        reservoir, exits = self._reservoir, []
        for stage, matrix in zip(self._exits, features, strict=False):
            joined = replace(stage, readout=GIVEN, ngram_columns=0)
            exits += distil_exits([joined], dict.fromkeys(GIVEN, matrix), logits)
        reservoir.exit_weights = np.vstack([stage.head.weight for stage in exits])
        reservoir.exit_biases = np.stack([stage.head.bias for stage in exits])
        reservoir.exit_margins = np.array([stage.margin for stage in exits], np.float32)
        if self._start.ngrams:
            reservoir.ngram_exit = _fit_ngram_exit(features[-1], logits, unknown)

    def _update_model(self) -> None:
        """Set `model`, which answers as the stream would answer its next row."""
        reservoir, final = self._reservoir, self._start.final
        weights = np.split(reservoir.exit_weights, np.cumsum(self._widths[1:], dtype=int))
        fitted = zip(
            self._exits, weights, reservoir.exit_biases, reservoir.exit_margins, strict=False
        )
        exits = [
            replace(stage, head=Head(weight, bias), margin=float(margin))
            for stage, weight, bias, margin in fitted
        ]
        head = replace(final.head, weight=reservoir.weight, bias=reservoir.bias)
        stages, taught = (*exits, replace(final, head=head)), self._start.adaptation
        adaptation = Adaptation("stream", int(reservoir.seen[0]), reservoir.shares.tolist(), stages)
        if len(reservoir.ngram_exit):
            (scale, margin), bias = reservoir.ngram_exit[:2].tolist(), reservoir.ngram_exit[2:]
            nothing = np.zeros((1, len(bias)), np.float32)
            own = NgramHead(np.zeros(1, np.int32), nothing[:, 0], nothing)
            adaptation = replace(adaptation, ngram_exit=NgramExit(own, bias, scale, margin))
        if taught:
            adaptation = replace(adaptation, examples=taught.examples, refinement=taught.refinement)
        self.model = self._start.with_adaptation(adaptation)


def _fit_ngram_exit(source: Floats, final: Logits, unknown: Probabilities) -> Floats:
    """From the source's n-gram logits alone: rows' own n-grams, if kept, would give them away.

    The rows that exit get the mean `unknown` of those that would in the sample.
    """
    one_shared_ngram = np.fromiter([np.zeros(1, np.int32)] * len(final), object)
    if (first := distil_ngram_exit(one_shared_ngram, source, final, unknown)) is None:
        return np.zeros(0, np.float32)
    exiting = top2_margin(first.scale * source + first.bias[:-1]) > first.margin
    chance = np.clip(unknown[exiting].mean() if exiting.any() else 1, 1e-6, 1 - 1e-6)
    log_odds = np.log(chance / (1 - chance))
    return np.array([first.scale, first.margin, *first.bias[:-1], log_odds], np.float32)


class Stream:
    """Answers each row with the safe correction from the rows before it, in constant memory.

    Make one with `Classifier.stream`. It starts as no correction, and how the rows are grouped
    into calls changes nothing. With `half_life`, a row counts half as much that many rows later.
    """

    def __init__(self, model: Model, settings: Mapping[str, Any], half_life: float | None) -> None:
        self._model, self._settings = model, settings
        self._online = OnlineCorrection(model, half_life)
        self.classes_ = self._online.model.classes

    def predict(self, X: Any) -> Any:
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
