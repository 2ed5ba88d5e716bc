"""From a request to its predictions: intake, batches, then any domain's correction."""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any

import numpy as np
from starlette.requests import Request

from afield.deploy.server.batching import Batcher
from afield.deploy.server.domains import Domains
from afield.deploy.server.intake import Intake
from afield.deploy.server.limits import Limits, Refusal, gone
from afield.deploy.server.metrics import Metrics
from afield.deploy.server.model import ServedModel
from afield.deploy.server.payload import PayloadReader
from afield.heads.head import Logits
from afield.io.inputs import Inputs


class Service:
    """All that the routes act on."""

    def __init__(self, model: ServedModel, domains: Domains, limits: Limits) -> None:
        self._model, self.domains, self._intake = model, domains, Intake(limits)
        self.reader = PayloadReader(model.kind, model.width, limits)
        self.metrics = Metrics(self._intake, domains)
        self._batcher = Batcher(model.batch_rows, model.lanes, self.metrics.batch_rows.observe)

    async def predict(self, request: Request) -> list[dict[str, Any]]:
        """A prediction for each of the request's inputs."""
        self.reader.check_type(request.headers)
        async with self._intake.admitted(request) as body:
            inputs, domain = await self.reader.read(request.headers, body)
            probabilities = await _while_connected(request, self._probabilities(inputs, domain))
        return [self._prediction(row) for row in probabilities.tolist()]

    def close(self) -> None:
        """Finish the work that has begun, and save the domains."""
        self._batcher.close()
        self.domains.close()

    async def _probabilities(self, inputs: Inputs, domain: str | None) -> Logits:
        model, present = self._model, inputs.present
        if not present.any():
            return np.full((len(inputs), len(model.labels)), np.nan)
        if domain is not None:
            self.domains.check_room(domain)
        work = model.probabilities if domain is None else model.head_inputs
        rows = await self._batcher.run(work, inputs)
        if (broken := np.flatnonzero(present & ~np.isfinite(rows[:, 0]))).size:
            raise Refusal(
                422, f"inputs[{broken[0]}] is damaged, and cannot be read. Replace or remove it."
            )
        return rows if domain is None else await self.domains.answer(domain, rows)

    def _prediction(self, probabilities: list[float]) -> dict[str, Any]:
        if math.isnan(confidence := max(probabilities)):
            return {"label": None, "confidence": None, "probabilities": None}
        model, best = self._model, probabilities.index(confidence)
        self.metrics.predictions.labels(model.names[best]).inc()
        return {
            "label": model.labels[best],
            "confidence": confidence,
            "probabilities": dict(zip(model.names, probabilities, strict=True)),
        }


async def _while_connected(request: Request, work: Coroutine[Any, Any, Logits]) -> Logits:
    """Drop the work if its client leaves; else clients that time out and retry would pile it up."""
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())  # after the body, only that can come
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise gone()
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
