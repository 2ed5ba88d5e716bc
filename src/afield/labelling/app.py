"""The page's routes, on loopback."""

import io
import json
import socket
import tempfile
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field, StringConstraints
from starlette.background import BackgroundTask

from afield.deploy.server.access import access_middleware, listen
from afield.errors import AfieldError
from afield.io.images import open_image
from afield.labelling.project import Project
from afield.labelling.rounds import Purpose
from afield.labelling.session import Session

_FILES = {"": "text/html", "page.css": "text/css", "page.js": "text/javascript"}
_USUAL_PORT = 8001
_IMAGE_SIDE = 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # No other site may embed an image.
    "X-Content-Type-Options": "nosniff",
}


class View(BaseModel):
    """What a tab asks for. None leaves the choice to the session."""

    domain: str | None = None
    purpose: Purpose | None = None


class Answer(View):
    """A row's labels: none of the classes if empty, and a skip if None."""

    id: str
    labels: list[Annotated[str, StringConstraints(pattern=r"\S")]] | None = Field(max_length=1000)


def create_app(session: Session, project: Project) -> FastAPI:
    """It answers only this machine, and no other site's page."""
    app = FastAPI(openapi_url=None, middleware=[access_middleware()])

    @app.exception_handler(AfieldError)
    def refuse(_: Request, error: AfieldError) -> Response:
        return JSONResponse({"detail": str(error)}, 409)

    @app.post("/state")
    def state(view: View) -> Response:
        content = session.state(view.domain, view.purpose) | {"output": project.output}
        # Escaped to ASCII, since a lone surrogate in a text has no UTF-8.
        return Response(json.dumps(content), media_type="application/json")

    @app.post("/answer")
    def answer(given: Answer) -> Response:
        session.answer(given.id, given.labels)
        return state(given)

    @app.post("/undo")
    def undo(given: Answer) -> Response:
        session.undo(given.id, given.labels)
        return state(given)

    @app.post("/predictions")
    def predictions() -> Response:
        folder = tempfile.TemporaryDirectory(prefix="afield-")
        project.write_predictions(path := Path(folder.name, project.output))
        return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))

    @app.get("/images/{row}")
    def image(row: str) -> Response:
        """Encoded anew, so that only the pixels of a row of the data are ever served."""
        picture = open_image(session.image(row), _IMAGE_SIDE).copy()
        picture.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
        picture.info.clear()
        picture.save(packed := io.BytesIO(), "JPEG", quality=88)
        headers = _HEADERS | {"Cache-Control": "private, max-age=600"}
        return Response(packed.getvalue(), headers=headers, media_type="image/jpeg")

    @app.get("/{name:path}")
    def page(name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        content = files(__package__).joinpath("static", name or "index.html").read_bytes()
        return Response(content, headers=_HEADERS, media_type=_FILES[name])

    return app


def open_port(port: int | None) -> socket.socket:
    """With none given, the usual one if it is free, so that an open tab outlives a restart."""
    if port is None:
        with suppress(AfieldError):
            return listen("127.0.0.1", _USUAL_PORT, has_token=False)
    return listen("127.0.0.1", port or 0, has_token=False)


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until Ctrl-C. Every answer is on disk already, so there is nothing to save then."""
    config = uvicorn.Config(app, ws="none", log_level="error", proxy_headers=False)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
