"""Images to the pixels that an encoder expects."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from afield.encoders.cache import content_key
from afield.encoders.checkpoint import Checkpoint
from afield.encoders.readout import Floats
from afield.io.images import open_image

_BILINEAR, _BICUBIC = 2, 3  # Pillow's numbers, which transformers' settings use too


class ImagePreprocessor:
    """Resizes the whole image to the encoder's size, as DomainBed does, and normalises it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.is_timm:
            settings = checkpoint.config["pretrained_cfg"]
            _, height, width = settings["input_size"]
            mean, deviation = settings["mean"], settings["std"]
            self.resample = _BICUBIC if settings.get("interpolation") == "bicubic" else _BILINEAR
        else:
            settings = checkpoint.read_json("preprocessor_config.json")
            cropped = settings.get("do_center_crop") and settings.get("crop_size")
            height, width = _sides(cropped or settings.get("size", 224))
            normalised = settings.get("do_normalize", True)
            mean = settings.get("image_mean", 0.5) if normalised else 0
            deviation = settings.get("image_std", 0.5) if normalised else 1
            self.resample = settings.get("resample", _BILINEAR)
        self.size = (checkpoint.image_size or int(height), checkpoint.image_size or int(width))
        self._scale = np.asarray(1 / (255 * np.asarray(deviation)), dtype=np.float32)
        self._offset = np.asarray(np.divide(mean, deviation), dtype=np.float32)

    def __call__(self, source: Any) -> Floats:
        """Decode one image to height x width x 3."""
        image = open_image(source, max(self.size))
        return self.normalised(image.resize(self.size[::-1], self.resample, reducing_gap=3))

    def normalised(self, resized: Any) -> Floats:
        """The pixels of an RGB image that has the right size."""
        pixels: Floats = np.asarray(resized) * self._scale - self._offset
        return pixels


def image_key(source: Any) -> bytes:
    """A key for the image's content, without decoding a file."""
    if isinstance(source, bytes):
        return content_key(hashlib.sha256(source).digest())
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113
        with suppress(OSError), Path(source).open("rb") as file:  # decoding says what is wrong
            return content_key(hashlib.file_digest(file, "sha256").digest())
    image = open_image(source)
    return content_key(str(image.size), image.tobytes())


def _sides(size: int | dict[str, int]) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    side = size.get("shortest_edge", 224)
    return size.get("height", side), size.get("width", side)
