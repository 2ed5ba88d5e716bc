"""Decode an image of any common format and mode as upright RGB."""

from __future__ import annotations

import io
import os
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from afield.errors import AfieldError

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".avif", ".heic", ".heif"}
)
MAX_PIXELS = 160_000_000
FORMAT_NAMES = "JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP or GIF"


class BrokenImage(AfieldError):
    """An image that is missing, damaged or too large."""


@cache
def pillow_formats() -> tuple[str, ...]:
    """The decoders to allow. Pillow's others stay off: one of them starts an outside program."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")


def open_image(source: str | os.PathLike[str] | bytes | Image, size: int | None = None) -> Image:
    """Return the image as RGB, with its EXIF rotation applied and transparency on white.

    With `size`, a JPEG is decoded at the smallest scale that keeps both sides at least that long.
    """
    from PIL import Image, UnidentifiedImageError

    formats = pillow_formats()
    try:
        if isinstance(source, Image.Image):
            return _upright_rgb(source)
        file = io.BytesIO(source) if isinstance(source, bytes) else os.fspath(source)
        with Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if size is not None:
                image.draft(None, (size, size))
            return _upright_rgb(image)
    except FileNotFoundError:
        problem = "does not exist. Check its path"
    except UnidentifiedImageError:
        problem = f"is not a {FORMAT_NAMES} image. Convert or remove it"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = f"has too many pixels (the limit is {MAX_PIXELS:,}). Scale it down"
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        problem = f"cannot be read ({error}). Replace or remove it"
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "An image in memory"
    raise BrokenImage(f"{name} {problem}.")


def _upright_rgb(image: Image) -> Image:
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_eight_bit_grey(image)).convert("RGB")
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit_grey(image: Image) -> np.typing.NDArray[np.uint8]:
    """Scale deep grey values, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    black, top = min(float(values.min()), 0.0), float(values.max())
    # Float and 32-bit files do not state their range: take the smallest usual one that fits.
    usual = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((limit for limit in usual if top <= limit * 1.05), top)
    grey = np.clip(np.rint((values - black) * (255 / (white - black))), 0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return grey
