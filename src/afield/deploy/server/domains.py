"""The domains that the server keeps a correction for."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from afield.deploy.server.domain import Domain
from afield.deploy.server.limits import Refusal
from afield.deploy.server.model import ServedModel
from afield.deploy.server.schema import DomainSummary
from afield.deploy.server.state import StateFolder
from afield.encoders.readout import Floats
from afield.errors import AfieldError
from afield.heads.head import Logits

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_SECONDS_BETWEEN_SAVES = 5


class Domains:
    """One thread makes every change, in turn, so a refit holds up no request without a domain."""

    def __init__(
        self, model: ServedModel, most: int, half_life: float | None, state: StateFolder | None
    ) -> None:
        self._model, self._most, self._half_life, self._state = model, most, half_life, state
        self._thread = ThreadPoolExecutor(1, "afield-domains")
        stored = state.read() if state else ()
        self._domains = {name: Domain.restored(name, model, arrays) for name, arrays in stored}
        self._unsaved: set[str] = set()
        # Replaced whole and never changed, so that the event loop can read it with no lock.
        self.summaries = {name: domain.summary() for name, domain in self._domains.items()}
        self.failed_saves = 0

    def check_room(self, name: str) -> None:
        """Refuse a new domain past the limit. Dropping an old one would change its answers."""
        if name not in self.summaries and len(self.summaries) >= self._most:
            raise Refusal(
                429,
                f"The server keeps at most {self._most} domains. Use one that GET /domains lists, "
                "or free a place with DELETE /domains/NAME.",
            )

    def summary(self, name: str) -> DomainSummary:
        """Refuses a domain that it does not know."""
        if (found := self.summaries.get(name)) is None:
            raise Refusal(404, "There is no such domain. GET /domains lists them.")
        return found

    async def answer(self, name: str, rows: Floats) -> Logits:
        """These rows' probabilities. No other request's rows come between them."""
        return await self._in_turn(self._answer, name, rows)

    async def reset(self, name: str) -> None:
        """Forget a domain, on disk too."""
        await self._in_turn(self._reset, name)

    async def keep_saving(self) -> None:
        """Until cancelled, save the domains that have changed, so that a kill loses little."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            try:
                for name in await self._in_turn(sorted, self._unsaved):
                    await self._in_turn(self._save, name)
            except AfieldError as error:
                self.failed_saves += 1
                log.error("%s", error)

    def close(self) -> None:
        """Finish, and save what is left."""
        self._thread.shutdown()
        for name in sorted(self._unsaved):
            self._save(name)

    async def _in_turn(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _answer(self, name: str, rows: Floats) -> Logits:
        self.check_room(name)
        domain = self._domains.get(name) or Domain.new(name, self._model, self._half_life)
        probabilities = domain.answer(rows)
        self._domains[name] = domain
        self._unsaved.add(name)
        self.summaries = self.summaries | {name: domain.summary()}
        return probabilities

    def _reset(self, name: str) -> None:
        self.summary(name)
        if self._state:
            self._state.remove(name)
        del self._domains[name]
        self._unsaved.discard(name)
        self.summaries = {other: each for other, each in self.summaries.items() if other != name}

    def _save(self, name: str) -> None:
        if self._state and name in self._unsaved:
            self._state.write(name, self._domains[name].arrays())
        self._unsaved.discard(name)
