"""What stands before a compiled encoder's layers, and after them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.compiled.architectures import Affine, Weights
from afield.encoders.compiled.onnx_session import open_session
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Floats
from afield.encoders.tokens import TextPreprocessor, Tokens, position_offset
from afield.errors import AfieldError

Remember = Callable[[str, Callable[[], bytes]], bytes]
"""Looks a named part of the compiled encoder up in the cache, or builds it."""

# Quantisation measures each channel's range on these. Changing them changes the features.
CALIBRATION_TEXTS = (
    "I bought this kettle in March, and by June it had stopped working. Don't waste your money!",
    "A slow, tender film about two sisters; the last scene is the best thing I've seen all year.",
    "BREAKING: police confirm 3 people injured after fire at the station #news http://t.co/x1Yz",
    "@support my order 48213 still hasn't arrived... can you tell me where it is? thanks",
    "The committee shall report annually on costs, which rose 4.2% to $1.3 billion in 1998.",
    "yeah well uh i think that's you know that's about right",
    "Le gouvernement a présenté mardi son projet de loi. Das Spiel endete 2:1. 今天天气很好。",
    "A man in a red shirt is riding a bicycle down the street. Nobody is outside.",
    "ok",
    "Patients who took the drug for six weeks had lower blood pressure than those who did not, "
    "the study found. However, its authors warn that the trial was small (n = 120), and that the "
    'effect may fade. "We need more data," one of them said.\n\nWhat should readers do? Ask a '
    "doctor, eat well, sleep, and walk to the old harbour if the weather is good.",
)


def layer_norm(x: Floats, norm: Affine, epsilon: float) -> Floats:
    """Normalise each token's state."""
    centred = x - x.mean(axis=-1, keepdims=True)
    scale = 1 / np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + np.float32(epsilon))
    return np.asarray(centred * scale * norm.weight + norm.bias)


class TextStem:
    """Token, position and segment embeddings. The vocabulary stays outside the graph, on disk."""

    def __init__(self, checkpoint: Checkpoint, weights: Weights, remember: Remember) -> None:
        self._checkpoint, self._remember, self.epsilon = checkpoint, remember, weights.epsilon
        self.words = weights["embeddings.word_embeddings.weight"]
        positions = weights["embeddings.position_embeddings.weight"]
        self.positions = positions[position_offset(checkpoint) :]
        segments = "embeddings.token_type_embeddings.weight"
        self.segments = weights[segments] if segments in weights else 0 * positions[:1]
        self.norm = weights.affine("embeddings.LayerNorm")

    @cached_property
    def _session(self) -> Any:
        return open_session(self.graph())

    def graph(self) -> bytes:
        """The rows `x` of `words`, and token `types`, in; the states that layer 1 reads out."""

        def build() -> bytes:
            from afield.encoders.compiled.graphs import text_stem_graph

            return text_stem_graph(self.positions, self.segments, self.norm, self.epsilon)

        return self._remember("stem", build)

    def embed(self, tokens: Tokens) -> Floats:
        """The states that the first layer reads."""
        words, types = self.words[tokens.ids], tokens.types.astype(np.int64)
        if self._checkpoint.legacy:  # int8 layers amplify a change in the last bit
            states = words + self.positions[: len(words)]
            states += self.segments.take(types, axis=0, mode="clip")
            return layer_norm(states, self.norm, self.epsilon)
        return np.asarray(self._session.run(None, {"x": words, "types": types})[0])

    def finish(self, states: Floats) -> Floats:
        """The last layer's states are final as they are."""
        return states

    def calibration_inputs(self) -> list[Tokens]:
        """Fixed inputs, so that the compiled encoder owes nothing to a user's data."""
        return TextPreprocessor(self._checkpoint, max_length=128)(CALIBRATION_TEXTS)


class ImageStem:
    """Patch and position embeddings, behind a class token and any registers."""

    def __init__(self, checkpoint: Checkpoint, weights: Weights, remember: Remember) -> None:
        size = ImagePreprocessor(checkpoint).size
        self._weights, self._size, self._remember = weights, size, remember
        self._trained_size = checkpoint.config.get("image_size", 224)
        self._projection = weights.affine("embeddings.patch_embeddings.projection")
        self.patch = int(self._projection.weight.shape[-1])
        self.grid = (size[0] // self.patch, size[1] // self.patch)
        if not all(self.grid):
            raise AfieldError(f"This encoder needs an `image_size=` of at least {self.patch}.")
        self.norm = weights.affine("layernorm")
        self.epsilon = weights.epsilon
        positions = weights["embeddings.position_embeddings"][0]
        self.leading = weights["embeddings.cls_token"][0] + positions[0]
        if "embeddings.register_tokens" in weights:
            self.leading = np.vstack([self.leading, weights["embeddings.register_tokens"][0]])

    @cached_property
    def _project(self) -> Any:
        return open_session(self.patch_graph())

    def patch_graph(self) -> bytes:
        """Flattened patches `x` in, their states out."""

        def build() -> bytes:
            from afield.encoders.compiled.graphs import linear_graph

            weight = self._projection.weight.transpose(0, 2, 3, 1).reshape(self._weights.width, -1)
            return linear_graph(Affine(weight, self._projection.bias + self._positions()))

        return self._remember("patches", build)

    def _positions(self) -> Floats:
        from afield.encoders.compiled.graphs import resize_graph

        stored = self._weights["embeddings.position_embeddings"][0, 1:]
        sides = np.broadcast_to(self._trained_size, 2) // self.patch
        width = self._weights.width
        graph = resize_graph([1, width, *self.grid], antialias=len(self.leading) > 1)
        (resized,) = open_session(graph).run(None, {"x": stored.T.reshape(1, width, *sides)})
        return np.asarray(resized.reshape(width, -1).T)

    def embed(self, pixels: Floats) -> Floats:
        """The states that the first layer reads."""
        (rows, columns), side = self.grid, self.patch
        grid = pixels[: rows * side, : columns * side].reshape(rows, side, columns, -1)
        patches = grid.transpose(0, 2, 1, 3).reshape(rows * columns, -1)
        return np.vstack([self.leading, *self._project.run(None, {"x": patches})])

    def finish(self, states: Floats) -> Floats:
        """Apply the norm that follows the last layer."""
        return layer_norm(states, self.norm, self.epsilon)

    def calibration_inputs(self) -> list[Floats]:
        """Overlapping discs of every size, whose statistics are close to a photograph's."""
        random = np.random.RandomState(0)  # its stream is frozen, unlike a Generator's
        y, x = np.indices(self._size) / max(self._size)
        images = []
        for discs in (10, 60, 300):
            image = np.full((*self._size, 3), 2, dtype=np.float32)
            for number in range(discs):
                distance = np.hypot(y - random.rand(), x - random.rand())
                image[distance < 0.4 / math.sqrt(number + 1)] = random.randn() + random.randn(3) / 2
            images.append(image + (random.randn(*image.shape) * discs / 2000).astype(np.float32))
        return images
