"""The bodies of requests and responses. No string in one is ever taken for a path or a URL."""

import asyncio
import base64
import io
import json
import re
from collections.abc import AsyncGenerator
from typing import Annotated, Any

import numpy as np
from fastapi import HTTPException
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, create_model
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from afield.deploy.server.limits import Limits
from afield.errors import AfieldError
from afield.io.images import FORMAT_NAMES, BrokenImage, open_image, pillow_formats
from afield.io.inputs import KIND_NAMES, Inputs, Kind, as_inputs, is_missing
from afield.io.labels import label_text
from afield.labels import LabelSpace
from afield.predictions import Predictions

JSON, MULTIPART = "application/json", "multipart/form-data"
_CHUNK_BYTES = 65_536  # more would hold up the event loop
_MAX_CONTAINERS = 100_000
_SHAPE = '{"inputs": [...]}'
_DATA_URL = re.compile(r"\Adata:[^,]{0,100};base64,")

_EXAMPLES: dict[Kind, Any] = {
    "text": "It broke on the second day.",
    "pair": ["A man is riding a bicycle.", "Nobody is outside."],
    "image": "an image file in base64",
}

Label = str | bool | int | float
Parsed = tuple[Inputs, str | None]
"""The inputs, and their domain."""


class PredictRequest(BaseModel):
    """Some inputs, and perhaps the domain that they come from."""

    model_config = ConfigDict(strict=True, extra="forbid")

    inputs: list[Any]
    domain: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        pattern=r"^[^\x00-\x1f\x7f]*$",
        description="Answer with this domain's correction, and learn from these inputs.",
    )


class Prediction(BaseModel):
    """One input's answer. All of it is null where the input is null or blank."""

    label: Label | list[Label] | None = Field(description="A list, if a row may have several.")
    confidence: float | None = Field(description="The chance that the label is right.")
    unknown: float | None = Field(description="The chance that no class fits.")
    probabilities: dict[str, float] | None


class PredictResponse(BaseModel):
    """An answer for each input, in order."""

    predictions: list[Prediction]


class DomainSummary(BaseModel):
    """What the server has learnt of a domain."""

    domain: str
    metric_label: str = Field(description="What /metrics calls it.")
    rows: int = Field(description="How many inputs it has had since it began or was reset.")
    drift: float = Field(description="How far its recent rows lie from the source, in deviations.")
    class_shares: dict[str, float]
    half_life: float | None


class DomainList(BaseModel):
    """Every domain that has a correction."""

    domains: list[DomainSummary]


class Refusal(BaseModel):
    """Why a request was refused, and what to do."""

    detail: str


def class_names(label_space: LabelSpace) -> list[str]:
    """The classes as keys of a JSON object."""
    return [each if isinstance(each, str) else label_text(each) for each in label_space.values]


def response_rows(predictions: Predictions) -> list[dict[str, Any]]:
    """Each row as a `Prediction`."""
    names = class_names(predictions.label_space)
    columns = {
        "label": predictions.values.tolist(),
        "confidence": predictions.confidence.tolist(),
        "unknown": predictions.unknown.tolist(),
        "probabilities": [dict(zip(names, row, strict=True)) for row in predictions.probabilities],
    }
    return [
        {name: column[row] if present else None for name, column in columns.items()}
        for row, present in enumerate(predictions.present)
    ]


def _request_model(kind: Kind, width: int, rows: int) -> type[PredictRequest]:
    """What a model of this kind takes. `width` is the length of a row of features."""
    item: Any = str
    if kind in ("pair", "features"):
        part, length = (list[str | None], 2) if kind == "pair" else (list[FiniteFloat], width)
        item = Annotated[part, Field(min_length=length, max_length=length, fail_fast=True)]
    example = _EXAMPLES.get(kind, [0.0] * width)
    inputs = Field(max_length=rows, fail_fast=True, examples=[[example]])
    return create_model("Request", __base__=PredictRequest, inputs=(list[item | None], inputs))


class RequestParser:
    """Reads JSON, and for a model of images also multipart uploads."""

    def __init__(self, kind: Kind, width: int, limits: Limits) -> None:
        self._kind, self._width, self._limits = kind, width, limits
        self._request_model = _request_model(kind, width, limits.rows)
        self._media_types = (MULTIPART, JSON) if kind == "image" else (JSON,)

    def openapi(self) -> dict[str, Any]:
        """The route reads its own body, within the limits, so FastAPI must be told what it is."""
        schema = self._request_model.model_json_schema()
        uploads = {"type": "array", "items": {"type": "string", "format": "binary"}}
        fields = {"inputs": uploads, "domain": {"type": "string", "default": ""}}
        example = {"inputs": schema["properties"]["inputs"]["examples"][0]}
        bodies = {
            JSON: {"schema": schema, "example": example},
            MULTIPART: {"schema": schema | {"properties": fields}},
        }
        content = {media_type: bodies[media_type] for media_type in self._media_types}
        return {"requestBody": {"required": True, "content": content}}

    def check_content_type(self, headers: Headers) -> None:
        """Refuse a body that could not be read, before it is sent."""
        if _media_type(headers) not in self._media_types:
            raise HTTPException(415, f"Send Content-Type: {' or '.join(self._media_types)}.")
        if headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "Send the body uncompressed, with no Content-Encoding.")

    async def parse(self, headers: Headers, body: bytearray) -> Parsed:
        """Refuses all that could fail the other requests of a batch."""
        if _media_type(headers) == MULTIPART:
            files, fields = await self._form(headers, body)
            domain = self._validated({"inputs": [], **fields}, PredictRequest).domain
            return await asyncio.to_thread(self._inputs, files, domain), domain
        if self._kind == "image" or len(body) > _CHUNK_BYTES:
            return await asyncio.to_thread(self._json, body)
        return self._json(body)

    def _json(self, body: bytearray) -> Parsed:
        # Empty lists take 20 times their size in memory. Within texts, brackets are far rarer.
        if body.count(b"[") + body.count(b"{") > _MAX_CONTAINERS + self._limits.rows:
            raise HTTPException(413, "The body holds too many brackets. Send less at once.")
        try:
            parsed = json.loads(body)  # unlike pydantic's parser, it lets lone surrogates through
        except (ValueError, RecursionError):
            raise HTTPException(422, f"The body is not JSON in UTF-8. Send {_SHAPE}.") from None
        request = self._validated(parsed, self._request_model)
        return self._inputs(request.inputs, request.domain), request.domain

    async def _form(self, headers: Headers, body: bytearray) -> tuple[list[bytes], dict[str, str]]:
        rows = self._limits.rows
        parser = MultiPartParser(headers, _chunks(body), max_files=rows, max_fields=1)
        parser.spool_max_size = len(body) + 1  # or a large upload would be written to disk
        remedy = f"Send 1 to {rows} images as files, and no other field than domain."
        try:
            parts = (await parser.parse()).multi_items()
        except (MultiPartException, ValueError):
            raise HTTPException(422, f"The form is malformed or too long. {remedy}") from None
        files = [await part.read() for _, part in parts if isinstance(part, UploadFile)]
        fields = {name: part for name, part in parts if isinstance(part, str) and part}
        if not files or fields.keys() - {"domain"}:
            raise HTTPException(422, remedy)
        return files, fields

    def _validated(self, parsed: Any, model: type[PredictRequest]) -> PredictRequest:
        if not isinstance(parsed, dict):
            raise HTTPException(422, f"The body must be an object. Send {_SHAPE}.")
        # Pydantic would make an error for each, and a body can hold a million.
        if unknown := parsed.keys() - model.model_fields.keys():
            name = f"{min(unknown)!r:.40}"
            raise HTTPException(422, f"There is no field {name}. The fields are inputs and domain.")
        try:
            return model.model_validate(parsed)
        except ValidationError as error:
            first = error.errors(include_input=False, include_url=False)[0]
        field, *indices = first["loc"]
        place = str(field) + "".join(f"[{index}]" for index in indices)
        remedy = {
            "inputs": f"Send a list of up to {self._limits.rows} {KIND_NAMES[self._kind]}.",
            "domain": "Name the domain in one line of text, or leave it out.",
        }[str(field)]
        raise HTTPException(422, f"{place}: {first['msg']}. {remedy}")

    def _inputs(self, items: list[Any], domain: str | None) -> Inputs:
        if self._kind == "features":
            rows = [[np.nan] * self._width if item is None else item for item in items]
            try:
                return as_inputs(np.array(rows, float).reshape(len(rows), self._width))
            except AfieldError as error:
                raise HTTPException(422, f"In float32, {error}") from None
        items = [self._item(item, row) for row, item in enumerate(items)]
        # A domain must not learn from a request that is then refused.
        for row, file in enumerate(items if domain and self._kind == "image" else ()):
            try:
                if file:
                    open_image(file, size=1)
            except BrokenImage:
                raise damaged(row) from None
        return Inputs(self._kind, np.fromiter(items, dtype=object, count=len(items)))

    def _item(self, item: Any, row: int) -> Any:
        if is_missing(item):
            return None
        if self._kind == "pair":
            return None if any(map(is_missing, item)) else tuple(item)
        return _checked_image(item, row, self._limits) if self._kind == "image" else item


def damaged(row: int) -> HTTPException:
    """The refusal of an image whose header is sound."""
    return HTTPException(
        422, f"inputs[{row}] is damaged, and cannot be read. Replace or remove it."
    )


def _checked_image(given: str | bytes, row: int, limits: Limits) -> bytes:
    """The file's bytes, from an upload or from base64. Only its header is decoded here."""
    try:
        file = given if isinstance(given, bytes) else base64.b64decode(_DATA_URL.sub("", given))
        with Image.open(io.BytesIO(file), formats=pillow_formats()) as image:
            if image.width * image.height > limits.megapixels * 1e6:
                raise Image.DecompressionBombError
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        message = f"inputs[{row}] has over {limits.megapixels} megapixels. Scale it down."
        raise HTTPException(413, message) from None
    except Exception:  # Pillow's decoders raise many types on damaged files.
        raise HTTPException(
            422,
            f"inputs[{row}] is not a {FORMAT_NAMES} image. Send such a file's content, as an "
            "upload or in base64: the server opens no path or URL.",
        ) from None
    return file


def _media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


async def _chunks(body: bytearray) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(body), _CHUNK_BYTES):
        yield bytes(body[start : start + _CHUNK_BYTES])
        await asyncio.sleep(0)
