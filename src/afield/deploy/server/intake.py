"""Take requests in within the limits of size, time and memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.requests import ClientDisconnect, Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from afield.deploy.server.limits import MAX_HEADER_BYTES, Limits, Refusal, busy, gone


class BoundedProtocol(HttpToolsProtocol):
    """Drops a client whose headers never end, or whose request is not whole after `seconds`.

    Uvicorn bounds neither, and the application sees no request until its headers are whole.
    """

    def __init__(self, seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._seconds = seconds
        self._timer: asyncio.TimerHandle | None = None
        self._header_bytes: int | None = 0  # None while a body is arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the clock, for a client that never sends anything."""
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the clock."""
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse, and count what went to headers that are still open."""
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_message_begin(self) -> None:
        """Give each request the whole time."""
        super().on_message_begin()
        self._start_clock()

    def on_headers_complete(self) -> None:
        """Leave the body's size to the application."""
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        """Stop the clock, unless an early refusal has already used up Uvicorn's idle timer."""
        self._header_bytes = 0
        if not self.cycle.response_complete:
            self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        self._stop_clock()
        self._timer = self.loop.call_later(self._seconds, self.transport.close)

    def _stop_clock(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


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
