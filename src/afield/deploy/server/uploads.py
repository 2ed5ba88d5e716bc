"""Check an uploaded image by its header, before any memory goes to its pixels."""

import base64
import io
import math
import re

from PIL import Image

from afield.data.images import FORMATS
from afield.deploy.server.limits import Limits, Refusal

_DATA_URL = re.compile(r"\Adata:[^,]{0,100};base64,")


def checked_image(given: str | bytes, row: int, limits: Limits) -> bytes:
    """The file's bytes, from an upload or from base64."""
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
