"""Start the server, and stop it without losing a request or a correction."""

import asyncio
import logging
import signal
import socket
import warnings
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from afield.classifier import load
from afield.deploy.server.access import access_middleware, listen, read_token
from afield.deploy.server.app import create_app
from afield.deploy.server.domains import Domains
from afield.deploy.server.limits import Limits
from afield.deploy.server.service import Service
from afield.deploy.server.state import StateFolder
from afield.encoders.problems import Problems

log = logging.getLogger(__name__)

_IDLE_SECONDS = 75  # over the 60 of most proxies, so that they close a connection first
_SHUTDOWN_SECONDS = 120
_MAX_HEADER_BYTES = 65_536


def serve(
    path: str,
    host: str,
    port: int,
    limits: Limits,
    *,
    token_file: str | None,
    state: str | None,
    half_life: float | None,
    device: str,
) -> None:
    """Serve a saved model until SIGTERM or Ctrl-C. It takes over the process's signals and logs."""
    token = read_token(token_file)
    with ExitStack() as cleanup:
        # First, so that a mistake shows before the slow steps. Early clients wait in its backlog.
        listener = cleanup.enter_context(listen(host, port, has_token=token is not None))
        model = load(path, device=device).model_
        # Served inputs seldom repeat, and their cached features would give something of them away.
        silent = model.encoder.using(cache=False, progress=lambda _: None, problems=Problems())
        model = replace(model, encoder=silent)
        folder = None
        if state is not None:
            folder = cleanup.enter_context(closing(StateFolder(state, model)))
        service = Service(model, Domains(model, limits.domains, half_life, folder), limits)
        cleanup.callback(service.close)
        for name in ("python_multipart", "PIL"):  # their remarks on a bad upload may quote it
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=r"PIL\.")
        # The headers and the body each get the time, so that a slow body is still told why.
        app = create_app(service, access_middleware(host, token))
        _run(_RequestTimeouts(app, 2 * limits.read_seconds), listener)


class _RequestTimeouts:
    """ASGI middleware that closes a connection whose request is not whole in time.

    Uvicorn has no such limit. `_TimedProtocol` starts a client's timer at its first byte, since
    the application sees no request until the headers are whole.
    """

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds
        self._timers: dict[Any, asyncio.TimerHandle] = {}

    def start(self, client: Any, transport: asyncio.BaseTransport) -> None:
        if client not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[client] = loop.call_later(self._seconds, transport.close)

    def stop(self, client: Any) -> None:
        if timer := self._timers.pop(client, None):
            timer.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_and_watch() -> Message:
            message = await receive()
            if not message.get("more_body"):
                self.stop(scope.get("client"))
            return message

        if scope.get("method") != "POST":
            self.stop(scope.get("client"))
        await self._app(scope, receive_and_watch, send)


class _TimedProtocol:
    """Passes asyncio's calls on to Uvicorn's protocol, and starts the client's timer."""

    def __init__(self, timeouts: _RequestTimeouts, **arguments: Any) -> None:
        self._timeouts, self._http = timeouts, H11Protocol(**arguments)

    def connection_made(self, transport: Any) -> None:
        self._transport, self._client = transport, (transport.get_extra_info("peername") or ())[:2]
        self._timeouts.start(self._client, transport)
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._timeouts.start(self._client, self._transport)
        self._http.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._timeouts.stop(self._client)
        self._http.connection_lost(error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._http, name)


def _run(app: _RequestTimeouts, listener: socket.socket) -> None:
    protocol: Any = partial(_TimedProtocol, app)
    config = uvicorn.Config(
        app,
        http=protocol,
        h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
        ws="none",
        lifespan="on",
        log_level="error",
        access_log=False,  # a path holds a domain's name
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    # Uvicorn raises a signal again once it has stopped, which by default would end the process
    # before the domains are saved.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    address, port = listener.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
    log.info("Serving on %s; %s/docs describes the API.", url, url)
    server.run([listener])
