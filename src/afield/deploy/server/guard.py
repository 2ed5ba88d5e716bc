"""What every request passes through: the access check, the metrics and the handling of errors."""

import json
import logging
import time
import traceback

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from afield.deploy.server.access import Access
from afield.deploy.server.limits import Refusal
from afield.deploy.server.metrics import Metrics
from afield.errors import AfieldError

log = logging.getLogger(__name__)

_ROUTES = ("/predict", "/domains", "/healthz", "/metrics")


def json_response(
    content: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    """Escaped to ASCII, as a lone surrogate has no UTF-8."""
    text = json.dumps(content, allow_nan=False, separators=(",", ":"))
    return Response(text, status, headers, "application/json")


class Guard:
    """ASGI middleware. No error gets past it to Uvicorn, which would log the error's message."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request, and count it."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), None

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._access.check(scope["path"], Headers(scope=scope))
            await self._app(scope, receive, noting)
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else _failure(error)
            if status is None:
                response = json_response({"detail": str(refusal)}, refusal.status, refusal.headers)
                await response(scope, receive, noting)
        route = next((known for known in _ROUTES if scope["path"].startswith(known)), "other")
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return None


def _failure(error: Exception) -> Refusal:
    """Log where an error arose, but not another library's message, which may quote an input."""
    if isinstance(error, AfieldError):
        log.error("A request failed: %s", error)
    else:
        place = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        log.error("A request failed with %s, at:\n%s", type(error).__name__, place)
    return Refusal(500, "The server failed on this request. Its log says where.")
