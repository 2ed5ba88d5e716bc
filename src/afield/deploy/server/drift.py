"""How far a domain's recent rows lie from the source."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afield.corrections.source import Shares, SourceStatistics
from afield.encoders.readout import Floats
from afield.methods.head import Scores

_MEMORY = 500  # rows


@dataclass(eq=False)
class Drift:
    """Running means that favour recent rows. Each field is an array, so that it can be saved."""

    mean: NDArray[np.float64]
    shares: Shares
    noise: NDArray[np.float64]  # the variance of `mean`, over that of one row
    rows: NDArray[np.int64]

    @classmethod
    def empty(cls, source: SourceStatistics) -> "Drift":
        """The state before the first row."""
        return cls(source.centroid, source.shares, np.ones(1), np.zeros(1, np.int64))

    def add(self, rows: Floats, probabilities: Scores) -> None:
        """Take in these rows, in order."""
        for row, classes in zip(rows, probabilities, strict=True):
            self.rows += 1
            weight = 1 / min(int(self.rows[0]), _MEMORY)
            self.mean += weight * (row - self.mean)
            self.shares += weight * (classes - self.shares)
            self.noise = (1 - weight) ** 2 * self.noise + weight**2

    def size(self, source: SourceStatistics) -> float:
        """The features' root mean squared shift, beyond what chance and class shares explain."""
        moved = (self.mean - self.shares @ source.class_means) / source.deviations
        chance = self.noise[0] + self.shares**2 @ (1 / source.class_sizes)
        return float(np.sqrt(max(np.mean(moved**2) - chance, 0)))
