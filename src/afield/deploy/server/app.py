"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from afield.deploy.server.access import Access
from afield.deploy.server.guard import Guard, json_response
from afield.deploy.server.payload import JSON, MULTIPART, PayloadReader
from afield.deploy.server.schema import DomainList, DomainSummary, Predictions, Problem
from afield.deploy.server.service import Service

_API_VERSION = "1"
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; frame-ancestors 'none'"
)
_REFUSED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused, with the cause and the remedy"}
}


def create_app(service: Service, access: Access) -> FastAPI:
    """The application, which saves the domains for as long as it runs."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        saving = asyncio.create_task(service.domains.keep_saving())
        yield
        saving.cancel()

    app = FastAPI(
        title="afield",
        version=_API_VERSION,
        lifespan=lifespan,
        responses=_REFUSED,
        redirect_slashes=False,
        # FastAPI's own pages load scripts from a CDN, and its telemetry can export what is sent.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Guard, access=access, metrics=service.metrics)

    @app.post("/predict", response_model=Predictions, openapi_extra=_request_body(service.reader))
    async def predict(request: Request) -> Response:
        """Label some inputs. With a domain, use its correction, and learn from them."""
        return json_response({"predictions": await service.predict(request)})

    _add_domain_routes(app, service)
    _add_status_routes(app, service)
    _declare_token(app.openapi())
    return app


def _add_domain_routes(app: FastAPI, service: Service) -> None:
    domains = service.domains

    @app.get("/domains")
    async def list_domains() -> DomainList:
        """Every domain that has a correction."""
        return DomainList(domains=list(domains.summaries.values()))

    @app.get("/domains/{name:path}")
    async def inspect_domain(name: str) -> DomainSummary:
        """A domain's rows, drift and estimated class shares."""
        return domains.summary(name)

    @app.delete("/domains/{name:path}", status_code=204)
    async def reset_domain(name: str) -> None:
        """Forget a domain. Its next input starts with no correction."""
        await domains.reset(name)


def _add_status_routes(app: FastAPI, service: Service) -> None:
    page = files(__package__).joinpath("docs.html").read_text("utf-8")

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
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})


def _request_body(reader: PayloadReader) -> dict[str, Any]:
    """The route reads its own body, within the limits, so FastAPI must be told what it is."""
    question = reader.question.model_json_schema()
    uploads = {"type": "array", "items": {"type": "string", "format": "binary"}}
    form = question | {"properties": question["properties"] | {"inputs": uploads}}
    schemas = {JSON: question, MULTIPART: form}
    content = {media: {"schema": schemas[media]} for media in reader.media_types}
    return {"requestBody": {"required": True, "content": content}}


def _declare_token(description: dict[str, Any]) -> None:
    """The guard checks it, so FastAPI does not know of it. `{}` stands for a server with none."""
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}, {}]
