"""Each named domain's streaming correction, and its drift from the source."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray

from afield.adaptation.source import Shares, SourceStatistics
from afield.deploy.server.payload import DomainSummary, class_names
from afield.deploy.server.state import StateFolder
from afield.encoders.readout import Floats
from afield.errors import AfieldError
from afield.heads.head import Probabilities
from afield.model import Model
from afield.predictions import Predictions
from afield.stream import OnlineCorrection

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_SECONDS_BETWEEN_SAVES = 5
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_MAX_DEVIATIONS = 1000  # beyond, a row would break the correction's float32 arithmetic
_DRIFT_WINDOW = 500


@dataclass(eq=False)
class Drift:
    """Exponential moving averages. Each field is an array, so that it can be saved."""

    mean: NDArray[np.float64]
    shares: Shares
    noise: NDArray[np.float64]  # the variance of `mean`, over that of one row
    rows: NDArray[np.int64]

    def add(self, features: Floats, probabilities: Probabilities) -> None:
        """Take in these rows, in order."""
        for row, classes in zip(features, probabilities, strict=True):
            self.rows = self.rows + 1
            weight = 1 / min(int(self.rows[0]), _DRIFT_WINDOW)
            self.mean = self.mean + weight * (row - self.mean)
            self.shares = self.shares + weight * (classes - self.shares)
            self.noise = (1 - weight) ** 2 * self.noise + weight**2

    def size(self, source: SourceStatistics) -> float:
        """The features' root mean squared shift, beyond what chance and label shift explain."""
        shift = (self.mean - self.shares @ source.class_means) / source.deviations
        chance = self.noise[0] + self.shares**2 @ (1 / source.class_sizes)
        return float(np.sqrt(max(np.mean(shift**2) - chance, 0)))


class _Domain(NamedTuple):
    correction: OnlineCorrection
    drift: Drift


class Domains:
    """One thread makes every change, in turn, so a refit holds up no request without a domain."""

    def __init__(
        self, model: Model, limit: int, half_life: float | None, state: StateFolder | None
    ) -> None:
        self._model, self._limit, self._half_life, self._state = model, limit, half_life, state
        self._thread = ThreadPoolExecutor(1, "afield-domains")
        self._domains = {
            name: _Domain(OnlineCorrection.restore(model, own["reservoir"]), Drift(**own["drift"]))
            for name, own in (state.read() if state else ())
        }
        self._unsaved: set[str] = set()
        # Replaced whole and never changed, so that the event loop can read it with no lock.
        self.summaries = {name: self._summarize(name) for name in self._domains}
        self.failed_saves = 0

    def check_room(self, name: str) -> None:
        """Refuse a new domain past the limit. Dropping an old one would change its answers."""
        if name not in self.summaries and len(self.summaries) >= self._limit:
            raise HTTPException(
                429,
                f"The server keeps at most {self._limit} domains. Use one that GET /domains lists, "
                "or free a place with DELETE /domains/NAME.",
            )

    def summary(self, name: str) -> DomainSummary:
        """Refuses a domain that it does not know."""
        if (found := self.summaries.get(name)) is None:
            raise HTTPException(404, "There is no such domain. GET /domains lists them.")
        return found

    async def predict(self, name: str, features: Floats) -> Predictions:
        """Answer these rows and learn from them. No other request's rows come between them."""
        return await self._in_thread(self._predict, name, features)

    async def reset(self, name: str) -> None:
        """Forget a domain, on disk too."""
        await self._in_thread(self._reset, name)

    async def save_periodically(self) -> None:
        """Until cancelled, save the domains that have changed, so that a kill loses little."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            try:
                for name in await self._in_thread(sorted, self._unsaved):
                    await self._in_thread(self._save, name)
            except AfieldError as error:
                self.failed_saves += 1
                log.error("%s", error)

    def close(self) -> None:
        """Finish, and save what is left."""
        self._thread.shutdown()
        for name in sorted(self._unsaved):
            self._save(name)

    async def _in_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _predict(self, name: str, features: Floats) -> Predictions:
        self.check_room(name)
        source = self._model.source
        deviations = (features - source.centroid) / source.deviations
        if (too_far := np.mean(deviations**2, axis=1) > _MAX_DEVIATIONS**2).any():
            raise HTTPException(
                422,
                f"inputs[{too_far.argmax()}] is too unlike the training rows for a domain to learn "
                "from. Compute its features as theirs were computed.",
            )
        if name not in self._domains:
            drift = Drift(source.centroid, source.shares, np.ones(1), np.zeros(1, np.int64))
            self._domains[name] = _Domain(OnlineCorrection(self._model, self._half_life), drift)
        correction, drift = self._domains[name]
        answers = correction.predict_features(features)
        drift.add(features[answers.present], answers.probabilities[answers.present])
        self._unsaved.add(name)
        self.summaries = self.summaries | {name: self._summarize(name)}
        return answers

    def _summarize(self, name: str) -> DomainSummary:
        (correction, drift), classes = self._domains[name], class_names(self._model.label_space)
        digest = hashlib.sha256(name.encode()).hexdigest()
        return DomainSummary(
            domain=name,
            metric_label=name if _PLAIN_NAME.fullmatch(name) else f"#{digest[:24]}",
            rows=int(drift.rows[0]),
            drift=drift.size(self._model.source),
            class_shares=dict(zip(classes, correction.class_shares.tolist(), strict=True)),
            half_life=correction.half_life,
        )

    def _reset(self, name: str) -> None:
        self.summary(name)
        if self._state:
            self._state.remove(name)
        del self._domains[name]
        self._unsaved.discard(name)
        self.summaries = {other: each for other, each in self.summaries.items() if other != name}

    def _save(self, name: str) -> None:
        if self._state and name in self._unsaved:
            correction, drift = self._domains[name]
            self._state.write(name, reservoir=correction.arrays(compact=True), drift=vars(drift))
        self._unsaved.discard(name)
