"""A request's body to a model's inputs. A string in it is never taken for a path or a URL."""

import asyncio
import base64
import io
import json
import math
import re
from collections.abc import AsyncGenerator
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ValidationError
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from afield.deploy.server.limits import Limits, Refusal
from afield.deploy.server.schema import Question, question_for
from afield.errors import AfieldError
from afield.io.images import FORMATS
from afield.io.inputs import KIND_NAMES, Inputs, Kind, as_inputs, is_missing

JSON, MULTIPART = "application/json", "multipart/form-data"
_BYTES_AT_ONCE = 65_536  # more would hold up the event loop
_MOST_CONTAINERS = 100_000
_DATA_URL = re.compile(r"\Adata:[^,]{0,100};base64,")

Asked = tuple[Inputs, str | None]
"""The inputs, and their domain."""


class PayloadReader:
    """Reads JSON, and for a model of images also multipart uploads."""

    def __init__(self, kind: Kind, width: int, limits: Limits) -> None:
        self._kind, self._width, self._limits = kind, width, limits
        self.question = question_for(kind, width, limits.rows)
        self.media_types = (JSON, MULTIPART) if kind == "image" else (JSON,)

    def check_type(self, headers: Headers) -> None:
        """Refuse a body that could not be read, before it is sent."""
        if _media_type(headers) not in self.media_types:
            raise Refusal(415, f"Send Content-Type: {' or '.join(self.media_types)}.")
        if headers.get("content-encoding", "identity") != "identity":
            raise Refusal(415, "Send the body uncompressed, with no Content-Encoding.")

    async def read(self, headers: Headers, body: bytearray) -> Asked:
        """Refuses all that could fail the other requests of a batch."""
        if _media_type(headers) == MULTIPART:
            files, fields = await self._form(headers, body)
            domain = self._validated({"inputs": [], **fields}, Question).domain
            return await asyncio.to_thread(self._inputs, files), domain
        if self._kind == "image" or len(body) > _BYTES_AT_ONCE:
            return await asyncio.to_thread(self._json, body)
        return self._json(body)

    def _json(self, body: bytearray) -> Asked:
        # Empty lists take 20 times their size in memory. Within texts, brackets are far rarer.
        if body.count(b"[") + body.count(b"{") > _MOST_CONTAINERS + self._limits.rows:
            raise Refusal(413, "The body holds too many brackets. Send less at once.")
        try:
            parsed = json.loads(body)  # unlike pydantic's parser, it lets lone surrogates through
        except (ValueError, RecursionError):
            raise Refusal(422, 'The body is not JSON. Send {"inputs": [...]} in UTF-8.') from None
        question = self._validated(parsed, self.question)
        return self._inputs(question.inputs), question.domain

    async def _form(self, headers: Headers, body: bytearray) -> tuple[list[bytes], dict[str, str]]:
        rows = self._limits.rows
        parser = MultiPartParser(headers, _pieces(body), max_files=rows, max_fields=1)
        parser.spool_max_size = len(body) + 1  # or a large upload would be written to disk
        remedy = f"Send 1 to {rows} images as files, and no other field than domain."
        try:
            parts = (await parser.parse()).multi_items()
        except (MultiPartException, ValueError):
            raise Refusal(422, f"The form is malformed or has too many parts. {remedy}") from None
        files = [await part.read() for _, part in parts if isinstance(part, UploadFile)]
        fields = {name: part for name, part in parts if isinstance(part, str)}
        if not files or fields.keys() - {"domain"}:
            raise Refusal(422, remedy)
        return files, fields

    def _validated(self, parsed: Any, model: type[Question]) -> Question:
        if not isinstance(parsed, dict):
            raise Refusal(422, 'The body must be an object, as in {"inputs": [...]}.')
        # Pydantic would make an error for each, and a body can hold a million.
        if unknown := parsed.keys() - model.model_fields.keys():
            name = f"{min(unknown)!r:.40}"
            raise Refusal(422, f"There is no field {name}. The fields are inputs and domain.")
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
        raise Refusal(422, f"{place}: {first['msg']}. {remedy}")

    def _inputs(self, items: list[Any]) -> Inputs:
        if self._kind == "features":
            rows = [[np.nan] * self._width if item is None else item for item in items]
            try:
                return as_inputs(np.array(rows, float).reshape(len(rows), self._width))
            except AfieldError as error:
                raise Refusal(422, f"In float32, {error}") from None
        present = (self._item(item, row) for row, item in enumerate(items))
        return Inputs(self._kind, np.fromiter(present, dtype=object, count=len(items)))

    def _item(self, item: Any, row: int) -> Any:
        if is_missing(item):
            return None
        if self._kind == "pair":
            return None if any(map(is_missing, item)) else tuple(item)
        return _checked_image(item, row, self._limits) if self._kind == "image" else item


def _checked_image(given: str | bytes, row: int, limits: Limits) -> bytes:
    """The file's bytes, from an upload or from base64. Only its header is decoded here."""
    file = given if isinstance(given, bytes) else _decoded(given, row)
    pixels: float
    try:
        with Image.open(io.BytesIO(file), formats=FORMATS) as image:
            pixels = image.width * image.height
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pixels = math.inf
    except Exception:  # Pillow's decoders raise many types on damaged files.
        raise Refusal(
            422,
            f"inputs[{row}] is not a JPEG, PNG, WebP, TIFF, BMP or GIF image. Send the content of "
            "such a file.",
        ) from None
    if pixels > limits.megapixels * 1_000_000:
        raise Refusal(413, f"inputs[{row}] has over {limits.megapixels} megapixels. Scale it down.")
    return file


def _decoded(text: str, row: int) -> bytes:
    try:
        lines = _DATA_URL.sub("", text).encode("ascii")
        return base64.b64decode(lines.translate(None, b" \r\n"), validate=True)
    except ValueError:
        raise Refusal(
            422,
            f"inputs[{row}] is not base64. Send the image's content: the server opens no path or "
            "URL.",
        ) from None


def _media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


async def _pieces(body: bytearray) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(body), _BYTES_AT_ONCE):
        yield bytes(body[start : start + _BYTES_AT_ONCE])
        await asyncio.sleep(0)
