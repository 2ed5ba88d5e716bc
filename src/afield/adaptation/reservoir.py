"""The safe correction on a stream: a bounded sample of the rows so far, refitted as it grows."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from afield.adaptation import safe
from afield.adaptation.source import SourceStatistics
from afield.adaptation.target import Target
from afield.encoders.readout import Floats
from afield.heads.head import Head, softmax

_CAPACITY = 1024
_MAX_REFIT_INTERVAL = 256  # rows between two fits
_CUSUM_THRESHOLD = 10.0  # the log odds at which a run of one class is no chance
_CUSUM_SLACK = 0.25  # of log odds a row, for probabilities that are a little off


@dataclass(eq=False)
class Reservoir:
    """All that a stream remembers. Each field is an array, so that it can be saved."""

    rows: Floats
    weight: Floats
    bias: Floats
    shares: NDArray[np.float64]
    mean_probabilities: NDArray[np.float64]
    cusum: NDArray[np.float64]  # for each class, the evidence that it has taken the stream over
    half_life: NDArray[np.float64]
    seen: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    next_fit: NDArray[np.int64] = field(default_factory=lambda: np.ones(1, np.int64))

    @classmethod
    def empty(cls, head: Head, half_life: float) -> "Reservoir":
        """The state before the first row: no correction."""
        uniform = np.full(len(head.bias), 1 / len(head.bias))
        size = math.ceil(min(_CAPACITY, half_life / math.log(2)))
        rows = np.zeros((size, len(head.weight)), np.float32)
        return cls(
            rows,
            head.weight,
            head.bias,
            uniform,
            uniform.copy(),
            0 * uniform,
            np.array([half_life], float),
        )

    def corrected(self, head: Head) -> Head:
        """The source model's head, as corrected so far."""
        return Head(self.weight, self.bias, head.experts)

    def add(self, row: Floats, head: Head, source: SourceStatistics, seed: int) -> None:
        """Take in one row. `head` is the source model's."""
        probabilities = 0.98 * softmax(head.logits(row)) + 0.02 / len(head.bias)
        # A stream that is sorted by class has no one balance: when a class takes over, start anew.
        odds = probabilities / (probabilities @ self.mean_probabilities)
        self.cusum = np.maximum(self.cusum + np.log(odds) - _CUSUM_SLACK, 0)
        if self.cusum.max() > _CUSUM_THRESHOLD:
            vars(self).update(vars(self.empty(head, self.half_life[0])))
        self.seen += 1
        seen, size = int(self.seen[0]), len(self.rows)
        memory = min(seen, max(size, self.half_life[0] / math.log(2)))
        self.mean_probabilities += (probabilities - self.mean_probabilities) / (memory + 1)
        place = (
            seen - 1 if seen <= size else int(np.random.default_rng([seed, seen]).random() * memory)
        )
        if place < size:
            self.rows[place] = row
        if seen >= self.next_fit[0]:
            distinct, counts = np.unique(
                self.rows[:seen].view(f"V{row.nbytes}"), return_counts=True
            )
            target = Target(distinct.view(np.float32).reshape(-1, len(row)), seed, weights=counts)
            corrected = safe.correct(head, source, target)
            self.weight, self.bias = corrected.weight, corrected.bias
            self.shares = target.shares(corrected)
            self.next_fit += min(math.ceil(memory / 8), _MAX_REFIT_INTERVAL)
