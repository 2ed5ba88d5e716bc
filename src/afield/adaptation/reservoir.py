"""What a stream remembers: a bounded sample of its rows, and the correction fitted to that."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats
from afield.heads.head import Probabilities

_MAX_REFIT_INTERVAL = 1024  # rows between two fits
_CUSUM_THRESHOLD = 10.0  # the log odds at which a run of one class is no chance
_CUSUM_SLACK = 0.25  # of log odds a row, for probabilities that are a little off


def _empty() -> Floats:
    return np.zeros(0, np.float32)


@dataclass(eq=False)
class Reservoir:
    """Reservoir sampling, with a half-life. The fields are arrays, so that they can be saved.

    None is changed in place, so a shallow copy is a snapshot.
    """

    capacity: NDArray[np.int64]
    half_life: NDArray[np.float64]
    next_fit: NDArray[np.int64]
    weight: Floats  # of the corrected head
    bias: Floats
    shares: NDArray[np.float64]
    mean_probabilities: NDArray[np.float64]
    cusum: NDArray[np.float64]  # for each class, the evidence that it has taken the stream over
    logit_shift: NDArray[np.float64]  # what the correction adds, on average
    rows: tuple[Floats, ...] = ()  # what the final head reads, then what any early exits read
    seen: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    exit_weights: Floats = field(default_factory=_empty)  # stacked, as the exits' columns are
    exit_biases: Floats = field(default_factory=_empty)
    exit_margins: Floats = field(default_factory=_empty)
    ngram_exit: Floats = field(default_factory=_empty)  # its scale, its margin, then its bias

    @property
    def rows_until_fit(self) -> int:
        """How many more rows the present correction answers."""
        return int(self.next_fit[0] - self.seen[0])

    def slot(self, number: int, seed: int) -> int | None:
        """Where the row of this number, from 1, is kept. That is known before the row is read."""
        if number <= self.capacity[0]:
            return number - 1
        slot = int(np.random.default_rng([seed, number]).random() * self._memory(number))
        return slot if slot < self.capacity[0] else None

    def detects_change(self, probabilities: Probabilities) -> bool:
        """Whether, with this row, one class has taken over, as in a stream sorted by class."""
        odds = _smoothed(probabilities) / (_smoothed(probabilities) @ self.mean_probabilities)
        self.cusum = np.maximum(self.cusum + np.log(odds) - _CUSUM_SLACK, 0)
        return bool(self.cusum.max() > _CUSUM_THRESHOLD)

    def add(self, row: Floats | None, probabilities: Probabilities, seed: int) -> None:
        """Count a row, given with the source model's probabilities. One with a slot is kept."""
        self.seen = self.seen + 1
        seen = int(self.seen[0])
        change = _smoothed(probabilities) - self.mean_probabilities
        self.mean_probabilities = self.mean_probabilities + change / (self._memory(seen) + 1)
        if row is not None and (slot := self.slot(seen, seed)) is not None:
            self.rows = (*self.rows[:slot], row.copy(), *self.rows[slot + 1 :])

    def sample_to_fit(self) -> tuple[Floats, NDArray[np.intp]]:
        """The distinct rows and their counts. It also schedules the next fit."""
        interval = math.ceil(self._memory(int(self.seen[0])) / 8)
        self.next_fit = self.next_fit + min(interval, _MAX_REFIT_INTERVAL)
        whole_rows = np.stack(self.rows).view(f"V{self.rows[0].nbytes}")
        distinct, counts = np.unique(whole_rows, return_counts=True)
        return distinct.view(np.float32).reshape(len(counts), -1), counts

    def _memory(self, seen: int) -> float:
        return float(min(seen, max(self.capacity[0], self.half_life[0] / math.log(2))))


def _smoothed(probabilities: Probabilities) -> Probabilities:
    return 0.98 * probabilities + 0.02 / len(probabilities)
