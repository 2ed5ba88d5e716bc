"""Each named domain's streaming correction, and its drift from the source."""

import asyncio
import hashlib
import logging
import re
import threading
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray

from afield.adaptation.source import Shares, SourceStatistics
from afield.deploy.server.payload import DomainSummary, class_names
from afield.deploy.server.state import StateFolder
from afield.encoders.readout import Floats
from afield.errors import AfieldError
from afield.io.inputs import Inputs
from afield.model import Model
from afield.predictions import Predictions
from afield.stream import OnlineCorrection

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_MAX_DEVIATIONS = 1000  # beyond, a row would break the correction's float32 arithmetic
_DRIFT_WINDOW = 500


@dataclass(eq=False)
class Drift:
    """Exponential moving averages over the rows that were read in full."""

    mean: NDArray[np.float64]
    shares: Shares
    noise: NDArray[np.float64]  # the variance of `mean`, over that of one row
    rows: NDArray[np.int64]
    skipped: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))

    def add(self, features: Floats | None, shares: Shares) -> None:
        """Take in a row. It also stands for those just before it that took an early exit."""
        self.rows, self.skipped = self.rows + 1, self.skipped + 1
        if features is not None:
            weight = int(self.skipped[0]) / min(int(self.rows[0]), _DRIFT_WINDOW)
            self.mean = self.mean + weight * (features - self.mean)
            self.shares = self.shares + weight * (shares - self.shares)
            self.noise = (1 - weight) ** 2 * self.noise + weight**2
            self.skipped = 0 * self.skipped

    def size(self, source: SourceStatistics) -> float:
        """The features' root mean squared shift, beyond what chance and label shift explain."""
        shift = (self.mean - self.shares @ source.class_means) / source.deviations
        chance = self.noise[0] + self.shares**2 @ (1 / source.class_sizes)
        return float(np.sqrt(max(np.mean(shift**2) - chance, 0)))


class _Domain(NamedTuple):
    correction: OnlineCorrection
    drift: Drift


class Domains:
    """A batch works on a copy of its domain, so no reader or failure meets one half changed."""

    def __init__(
        self, model: Model, limit: int, half_life: float | None, state: StateFolder | None
    ) -> None:
        self._model, self._limit, self._half_life, self._state = model, limit, half_life, state
        self._domains = {
            name: _Domain(OnlineCorrection.restore(model, own["reservoir"]), Drift(**own["drift"]))
            for name, own in (state.read() if state else ())
        }
        self._unsaved: set[str] = set()
        self._changing, self._writing = threading.Lock(), threading.Lock()
        self.failed_saves = 0

    def check(self, name: str, inputs: Inputs) -> None:
        """Refuse, before any work, what a domain could not learn from."""
        self._check_room(name)
        if inputs.kind == "features":
            features, source = self._model.head_inputs(inputs), self._model.source
            deviations = (features - source.centroid) / source.deviations
            if (too_far := np.mean(deviations**2, axis=1) > _MAX_DEVIATIONS**2).any():
                raise HTTPException(
                    422,
                    f"inputs[{too_far.argmax()}] is too unlike the training rows for a domain to "
                    "learn from. Compute its features as theirs were computed.",
                )

    def predict(self, name: str, inputs: Inputs) -> Predictions:
        """Answer these rows and learn from them. One call at a time may name a domain."""
        model, source = self._model, self._model.source
        if before := self._domains.get(name):
            correction, drift = before.correction.copy(), replace(before.drift)
        else:
            correction = OnlineCorrection(model, self._half_life)
            drift = Drift(source.centroid, source.shares, np.ones(1), np.zeros(1, np.int64))
        # Only a mix of the source's own classes can explain a shift as label shift.
        same_classes = len(model.classes) == len(source.shares) and not source.multi_label
        answers = correction.predict(
            inputs, lambda row, answer: drift.add(row, answer if same_classes else source.shares)
        )
        with self._changing:
            self._check_room(name)
            if self._domains.get(name) is before and answers.present.any():  # else it was reset
                self._domains[name] = _Domain(correction, drift)
                self._unsaved.add(name)
        return answers

    def summaries(self) -> list[DomainSummary]:
        """Of every domain."""
        return [self._summarize(*each) for each in self._domains.copy().items()]

    def summary(self, name: str) -> DomainSummary:
        """Refuses a domain that it does not know."""
        if (found := self._domains.get(name)) is None:
            raise HTTPException(404, "There is no such domain. GET /domains lists them.")
        return self._summarize(name, found)

    def reset(self, name: str) -> None:
        """Forget a domain, on disk too."""
        with self._writing:
            self.summary(name)
            if self._state:
                self._state.remove(name)
            with self._changing:
                del self._domains[name]
                self._unsaved.discard(name)

    def save(self) -> None:
        """Write the domains that have changed."""
        with self._writing:
            for name in sorted(self._unsaved.copy()):
                correction, drift = saved = self._domains[name]
                if self._state:
                    arrays = correction.arrays(compact=True)
                    self._state.write(name, reservoir=arrays, drift=vars(drift))
                with self._changing:
                    if self._domains[name] is saved:
                        self._unsaved.remove(name)

    async def save_periodically(self) -> None:
        """Until cancelled, so that a kill loses little."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            try:
                await asyncio.to_thread(self.save)
            except AfieldError as error:
                self.failed_saves += 1
                log.error("%s", error)

    def _check_room(self, name: str) -> None:
        """Dropping an old domain for a new one would change its answers."""
        if name not in self._domains and len(self._domains) >= self._limit:
            raise HTTPException(
                429,
                f"The server keeps at most {self._limit} domains. Use one that GET /domains lists, "
                "or free a place with DELETE /domains/NAME.",
            )

    def _summarize(self, name: str, domain: _Domain) -> DomainSummary:
        (correction, drift), classes = domain, class_names(self._model.label_space)
        digest = hashlib.sha256(name.encode()).hexdigest()
        return DomainSummary(
            domain=name,
            metric_label=name if _PLAIN_NAME.fullmatch(name) else f"#{digest[:24]}",
            rows=int(drift.rows[0]),
            drift=drift.size(self._model.source),
            class_shares=dict(zip(classes, correction.class_shares.tolist(), strict=True)),
            half_life=correction.half_life,
        )
