"""Bounds on a connection, which Uvicorn leaves open until a request's headers are whole."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from afield.deploy.server.limits import MAX_HEADER_BYTES


class BoundedProtocol(HttpToolsProtocol):
    """Drops a client whose headers never end, or whose request is not whole after `seconds`."""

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

    def data_received(self, data: bytes) -> None:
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
