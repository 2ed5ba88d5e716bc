"""A changed copy of an input, for augmentation and for methods that compare two views."""

import math
from typing import Any

import numpy as np

from afield.encoders.encoder import Encoder
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Floats, Readout, joined
from afield.encoders.threads import in_parallel
from afield.io.images import open_image
from afield.io.inputs import Inputs
from afield.progress import progress_bar

_WORD_DROPOUT = 0.1
_JITTER = 0.3
_BATCH_IMAGES = 512


def with_words_dropped(inputs: Inputs) -> Inputs:
    """Each text's content is the seed, so that its view is found in the cache again."""

    def shorter(text: str, random: np.random.Generator) -> str:
        words = text.split()
        joint, parts = (" ", words) if len(words) > 1 else ("", list(text))  # as in Chinese
        return joint.join(part for part in parts if random.random() > _WORD_DROPOUT) or text

    def view(item: Any, seed: int) -> Any:
        random = np.random.default_rng(seed)
        if isinstance(item, str):
            return shorter(item, random)
        return tuple(shorter(text, random) for text in item)

    views = map(view, inputs.items, inputs.content_hashes())
    return Inputs(inputs.kind, np.fromiter(views, dtype=object, count=len(inputs)))


def augmented(source: Any, size: tuple[int, int], random: np.random.Generator) -> Any:
    """DomainBed's crop, flip, colour jitter and greyscale.

    torchvision's own transforms draw from one global stream, which threads cannot share.
    """
    from PIL import Image
    from torchvision.transforms import functional as colour

    image = open_image(source, math.ceil(1.2 * max(size)))
    area = image.width * image.height * random.uniform(0.7, 1)
    shape = (4 / 3) ** random.uniform(-1, 1)
    width, height = (
        min((area * shape) ** 0.5, image.width),
        min((area / shape) ** 0.5, image.height),
    )
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    image = image.resize(size[::-1], Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        image = colour.hflip(image)
    jitters = [
        (colour.adjust_brightness, 1),
        (colour.adjust_contrast, 1),
        (colour.adjust_saturation, 1),
        (colour.adjust_hue, 0),
    ]
    for place in random.permutation(len(jitters)):
        adjust, neutral = jitters[place]
        image = adjust(image, neutral + random.uniform(-_JITTER, _JITTER))
    return colour.rgb_to_grayscale(image, 3) if random.random() < 0.1 else image


def encode_views(encoder: Encoder, inputs: Inputs, readout: Readout) -> Floats:
    """The features of one fixed second view of each text or image."""
    if inputs.kind != "image":
        return joined(encoder.encode(with_words_dropped(inputs), readout), readout)
    size, hashes = ImagePreprocessor(encoder.checkpoint).size, inputs.content_hashes()

    def view(row: int) -> Any:
        return augmented(inputs.items[row], size, np.random.default_rng(hashes[row]))

    parts = []
    with progress_bar("Encoding second views", len(inputs)) as bar:
        for start in range(0, len(inputs), _BATCH_IMAGES):
            images = in_parallel(view, range(len(inputs))[start : start + _BATCH_IMAGES])
            views = Inputs("image", np.fromiter(images, dtype=object, count=len(images)))
            parts.append(joined(encoder.using(progress=bar.update).encode(views, readout), readout))
    return np.vstack(parts)
