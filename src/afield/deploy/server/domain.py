"""One domain's streaming correction, and its drift from the source."""

import hashlib
import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.reservoir import Reservoir
from afield.adaptation.source import Shares, SourceStatistics
from afield.deploy.server.limits import Refusal
from afield.deploy.server.model import ServedModel
from afield.deploy.server.schema import DomainSummary
from afield.encoders.readout import Floats
from afield.heads.head import Logits
from afield.heads.stored import Arrays, under

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_FARTHEST = 1000  # deviations; beyond, a row would break the correction's float32 arithmetic
_DRIFT_ROWS = 500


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

    def add(self, rows: Floats, probabilities: Logits) -> None:
        """Take in these rows, in order."""
        for row, classes in zip(rows, probabilities, strict=True):
            self.rows += 1
            weight = 1 / min(int(self.rows[0]), _DRIFT_ROWS)
            self.mean += weight * (row - self.mean)
            self.shares += weight * (classes - self.shares)
            self.noise = (1 - weight) ** 2 * self.noise + weight**2

    def size(self, source: SourceStatistics) -> float:
        """The features' root mean squared shift, beyond what chance and class shares explain."""
        moved = (self.mean - self.shares @ source.class_means) / source.deviations
        chance = self.noise[0] + self.shares**2 @ (1 / source.class_sizes)
        return float(np.sqrt(max(np.mean(moved**2) - chance, 0)))


class Domain:
    """Answers as a `Stream` does, from rows that were encoded in a batch with other domains'."""

    def __init__(self, name: str, model: ServedModel, reservoir: Reservoir, drift: Drift) -> None:
        self._name, self._model, self._reservoir, self._drift = name, model, reservoir, drift

    @classmethod
    def new(cls, name: str, model: ServedModel, half_life: float | None) -> "Domain":
        """With no correction yet."""
        reservoir = Reservoir.empty(model.source.final.head, half_life or math.inf)
        return cls(name, model, reservoir, Drift.empty(model.source.source))

    @classmethod
    def restored(cls, name: str, model: ServedModel, arrays: Arrays) -> "Domain":
        """From what `arrays` gave."""
        own = {key: array.copy() for key, array in arrays.items()}
        reservoir = Reservoir(**under("reservoir.", own))
        filled = reservoir.rows
        reservoir.rows = Reservoir.empty(model.source.final.head, reservoir.half_life[0]).rows
        reservoir.rows[: len(filled)] = filled
        return cls(name, model, reservoir, Drift(**under("drift.", own)))

    def arrays(self) -> Arrays:
        """All that it has learnt, and nothing of the model."""
        reservoir = self._reservoir
        groups = {
            "reservoir": vars(reservoir) | {"rows": reservoir.rows[: reservoir.seen[0]]},
            "drift": vars(self._drift),
        }
        return {f"{name}.{k}": a for name, group in groups.items() for k, a in group.items()}

    def answer(self, rows: Floats) -> Logits:
        """These rows' probabilities, in order, learning from each."""
        model = self._model.source
        source, present = model.source, np.isfinite(rows[:, 0])
        distances = np.sqrt(np.mean(((rows - source.centroid) / source.deviations) ** 2, axis=1))
        if (far := np.flatnonzero(present & ~(distances <= _FARTHEST))).size:
            raise Refusal(
                422,
                f"inputs[{far[0]}] is too unlike the training rows for a domain to learn from. "
                "Compute its features as theirs were computed.",
            )
        probabilities = self._reservoir.answer(rows, model.final.head, source, model.summary.seed)
        self._drift.add(rows[present], probabilities[present])
        return probabilities

    def summary(self) -> DomainSummary:
        """A copy of its figures, which other threads may read."""
        name, half_life = self._name, float(self._reservoir.half_life[0])
        digest = hashlib.sha256(name.encode()).hexdigest()
        return DomainSummary(
            domain=name,
            metric_label=name if _PLAIN_NAME.fullmatch(name) else f"#{digest[:24]}",
            rows=int(self._drift.rows[0]),
            drift=self._drift.size(self._model.source.source),
            class_shares=dict(zip(self._model.names, self._reservoir.shares.tolist(), strict=True)),
            half_life=half_life if math.isfinite(half_life) else None,
        )
