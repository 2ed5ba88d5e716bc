"""Start the server, and stop it without losing a request or a correction."""

import logging
import signal
import socket
import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any

import uvicorn

from afield.classifier import load
from afield.deploy.server.access import Access, listen, read_token
from afield.deploy.server.app import create_app
from afield.deploy.server.domains import Domains
from afield.deploy.server.intake import BoundedProtocol
from afield.deploy.server.limits import Limits
from afield.deploy.server.model import ServedModel
from afield.deploy.server.service import Service
from afield.deploy.server.state import StateFolder

log = logging.getLogger(__name__)

_IDLE_SECONDS = 75  # over the 60 of most proxies, so that they close a connection first
_STOPPING_SECONDS = 120
_QUOTING_LOGGERS = ("python_multipart", "PIL")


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
        predictor = load(path, device=device).model_
        folder = None if state is None else StateFolder(state, predictor)
        if folder:
            cleanup.callback(folder.close)
        model = ServedModel(predictor)
        service = Service(model, Domains(model, limits.domains, half_life, folder), limits)
        cleanup.callback(service.close)
        model.warm_up()
        _silence_quoting_logs()
        _run(create_app(service, Access(token, host)), listener, limits)


def _silence_quoting_logs() -> None:
    """These remark on a bad upload, and may quote it. The client is told instead."""
    for name in _QUOTING_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _run(app: Any, listener: socket.socket, limits: Limits) -> None:
    # The headers and the body each get the time, so that a slow body is still told why.
    protocol: Any = partial(BoundedProtocol, 2 * limits.read_seconds)
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            lifespan="on",
            log_level="error",
            access_log=False,  # a path holds a domain's name
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_STOPPING_SECONDS,
        )
    )
    # Uvicorn raises a signal again once it has stopped, which by default would end the process
    # before the domains are saved.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    address, port = listener.getsockname()[:2]
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
    log.info("Serving on %s; %s/docs describes the API.", url, url)
    server.run([listener])
