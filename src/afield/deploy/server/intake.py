"""Read a request's body within the limits of size, time and memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request

from afield.deploy.server.limits import Limits, Refusal, busy, gone


class Intake:
    """Counts what the server holds. A body that is still arriving takes no place in the queue."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._bytes = 0
        self.requests = 0

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytearray]:
        """The body, and a place in the queue for as long as the block runs."""
        self._check_size(int(request.headers.get("content-length", 0)))
        self._check_queue()
        body = bytearray()
        try:
            await self._read(request, body)
            self._check_queue()
            self.requests += 1
            try:
                yield body
            finally:
                self.requests -= 1
        finally:
            self._bytes -= len(body)

    async def _read(self, request: Request, body: bytearray) -> None:
        seconds = self._limits.read_seconds
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    self._check_size(len(body) + len(chunk))  # a chunked body states no length
                    if self._bytes + len(chunk) > self._limits.bytes_held:
                        raise busy()
                    self._bytes += len(chunk)
                    body += chunk
        except TimeoutError:
            message = f"The body took over {seconds} s to arrive. Send less at once."
            raise Refusal(408, message, {"Connection": "close"}) from None
        except ClientDisconnect:
            raise gone() from None

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise Refusal(413, f"The body is over {self._limits.body_mb} MB. Send less at once.")

    def _check_queue(self) -> None:
        if self.requests >= self._limits.queue:
            raise busy()
