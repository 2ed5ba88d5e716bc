"""The routes, and the middleware that counts requests and keeps inputs out of the log."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from afield.deploy.server.metrics import Metrics
from afield.deploy.server.payload import JSON, DomainList, DomainSummary, PredictResponse, Refusal
from afield.deploy.server.service import Service
from afield.errors import AfieldError

log = logging.getLogger(__name__)

_ROUTES = ("/predict", "/domains", "/healthz", "/metrics")
_CLIENT_LEFT = 499  # as nginx calls it; only the metrics see it
_PAGE_POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"


def create_app(service: Service, access: Middleware) -> FastAPI:
    """The application, which saves the domains for as long as it runs."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        saving = asyncio.create_task(service.domains.save_periodically())
        yield
        saving.cancel()

    app = FastAPI(
        title="afield",
        version="1",
        lifespan=lifespan,
        middleware=[Middleware(_Monitor, service.metrics), access],
        responses={"4XX": {"model": Refusal, "description": "The cause and the remedy"}},
        redirect_slashes=False,
        # FastAPI's own pages load scripts from a CDN, and its telemetry can export what is sent.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    @app.post("/predict", response_model=PredictResponse, openapi_extra=service.parser.openapi())
    async def predict(request: Request) -> Response:
        """Label some inputs. With a domain, use its correction, and learn from them."""
        content = {"predictions": await service.predict(request)}
        return Response(json.dumps(content, allow_nan=False), media_type=JSON)

    @app.get("/domains")
    async def list_domains() -> DomainList:
        """Every domain that has a correction."""
        return DomainList(domains=service.domains.summaries())

    @app.get("/domains/{name:path}")
    async def inspect_domain(name: str) -> DomainSummary:
        """A domain's rows, drift and estimated class shares."""
        return service.domains.summary(name)

    @app.delete("/domains/{name:path}", status_code=204)
    def reset_domain(name: str) -> None:
        """Forget a domain. Its next input starts with no correction."""
        service.domains.reset(name)

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """Answers once the encoder is warm."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counts, latencies and each domain's drift, for Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        page = files(__package__).joinpath("docs.html").read_text("utf-8")
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    app.mount("/docs", StaticFiles(packages=[("fastapi_offline", "static")]))  # Swagger UI
    # Middleware checks the token, so FastAPI does not know of it. `{}` is a server with none.
    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}, {}]
    return app


class _Monitor:
    """Counts each request. No error gets past it to Uvicorn, which would log its message."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), None

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except ClientDisconnect:
            await Response(status_code=_CLIENT_LEFT)(scope, receive, send_and_note)
        except Exception as error:
            # Another library's message may quote an input, so only its place is logged.
            place = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            cause = error if isinstance(error, AfieldError) else type(error).__name__
            log.error("A request failed: %s\n%s", cause, place)
            if status is None:
                detail = "The server failed on this request. Its log says where."
                await JSONResponse({"detail": detail}, 500)(scope, receive, send_and_note)
        route = next((known for known in _ROUTES if scope["path"].startswith(known)), "other")
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return None
