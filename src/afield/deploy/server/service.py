"""From a request to its predictions: admission, then batching, with any domain's correction."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from fastapi import HTTPException, Request
from PIL import Image
from starlette.requests import ClientDisconnect

from afield.deploy.server.batching import Batcher
from afield.deploy.server.domains import Domains
from afield.deploy.server.limits import Limits
from afield.deploy.server.metrics import Metrics
from afield.deploy.server.payload import RequestParser, damaged, response_rows
from afield.encoders.compiled.runtime import CompiledRuntime
from afield.encoders.threads import thread_count
from afield.io.inputs import Inputs
from afield.model import Model
from afield.predictions import Predictions

_MB_BUFFERED = 256
_ROWS_PER_CORE = 8
_UNCOMPILED_BATCH_SIZE = 256
_QUEUE_FULL = (429, "The server's queue is full. Try again shortly.", {"Retry-After": "1"})


class Service:
    """All that the routes act on. Once it is made, the encoder is compiled and warm."""

    def __init__(self, model: Model, domains: Domains, limits: Limits) -> None:
        self._model, self.domains, self._limits = model, domains, limits
        self._queued_requests = self._buffered_bytes = 0
        self.parser = RequestParser(model.kind, model.final.width, limits)
        self.metrics = Metrics(domains, lambda: self._queued_requests)
        # A compiled encoder gains nothing from a large batch, whose first rows would only wait.
        batch_size, threads = _UNCOMPILED_BATCH_SIZE, 1
        if model.kind != "features" and isinstance(model.encoder.runtime, CompiledRuntime):
            batch_size, threads = _ROWS_PER_CORE * thread_count(), 1 + thread_count()
        self._batcher = Batcher(self._predict_batch, batch_size, threads)
        _warm_up(model)

    async def predict(self, request: Request) -> list[dict[str, Any]]:
        """A prediction for each of the request's inputs."""
        self.parser.check_content_type(request.headers)
        async with self._admitted(request) as body:
            inputs, domain = await self.parser.parse(request.headers, body)
            predictions = await _while_connected(request, self._predict(inputs, domain))
        self.metrics.count(predictions)
        return response_rows(predictions)

    def close(self) -> None:
        """Finish the work that has begun, and save the domains."""
        self._batcher.threads.shutdown()
        self.domains.save()

    @asynccontextmanager
    async def _admitted(self, request: Request) -> AsyncIterator[bytearray]:
        """The body, and a place in the queue. A body that is still arriving takes no place."""
        body, seconds = bytearray(), self._limits.read_seconds
        self._check_room(int(request.headers.get("content-length", 0)), 0)
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():  # a chunked body states no length
                    self._check_room(len(body) + len(chunk), len(chunk))
                    self._buffered_bytes += len(chunk)
                    body += chunk
            self._queued_requests += 1
            try:
                yield body
            finally:
                self._queued_requests -= 1
        except TimeoutError:
            message = f"The body took over {seconds} s to arrive. Send less at once."
            raise HTTPException(408, message, {"Connection": "close"}) from None
        finally:
            self._buffered_bytes -= len(body)

    def _check_room(self, body_bytes: int, new_bytes: int) -> None:
        limits = self._limits
        if body_bytes > limits.body_mb * 1e6:
            raise HTTPException(413, f"The body is over {limits.body_mb} MB. Send less at once.")
        room = max(_MB_BUFFERED, 2 * limits.body_mb) * 1e6 - self._buffered_bytes
        if new_bytes > room or self._queued_requests >= limits.queue:
            raise HTTPException(*_QUEUE_FULL)

    async def _predict(self, inputs: Inputs, domain: str | None) -> Predictions:
        if not inputs.present.any():
            return Predictions.empty(self._model.label_space, len(inputs))
        if domain is not None:
            self.domains.check(domain, inputs)
        answers = await self._batcher.predict(inputs, domain)
        if (unread := inputs.present & ~answers.present).any():
            raise damaged(int(unread.argmax()))
        return answers

    def _predict_batch(self, inputs: Inputs, domain: str | None) -> Predictions:
        self.metrics.batch_rows.observe(len(inputs))
        return self.domains.predict(domain, inputs) if domain else self._model.predict(inputs)


def _warm_up(model: Model) -> None:
    """Compile and open every layer, also those that an early exit would skip."""
    examples = {
        "text": "It works.",
        "pair": ("It works.", "It does."),
        "image": Image.new("RGB", (32, 32), "grey"),
        "features": np.zeros(model.final.width),
    }
    example = model.inputs([examples[model.kind]])
    model.features(example, model.taps)
    model.predict(example)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Predictions]) -> Predictions:
    """Drop the work if its client leaves; else clients that time out and retry would pile it up."""
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())  # after the body, only that can come
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
