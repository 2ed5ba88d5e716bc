"""A compiled encoder in an export: the very graphs that the library runs, one after another."""

import numpy as np
import onnx

from afield.deploy.export.norm import layer_norm
from afield.deploy.export.program import Program
from afield.deploy.export.texts import TokenRow
from afield.encoders.compiled.runtime import CompiledRuntime
from afield.encoders.compiled.stems import ImageStem, TextStem
from afield.encoders.encoder import Encoder
from afield.encoders.readout import Tap


class CompiledLayers:
    """Adds each layer when it is first read, and so inside the branch that needs it."""

    def __init__(self, program: Program, encoder: Encoder, row: TokenRow | str) -> None:
        self._program = program
        self._runtime = CompiledRuntime(encoder.checkpoint, int8=encoder.is_quantized)
        stem = self._runtime.stem
        self._states = [
            _embed_pixels(program, stem, row)
            if isinstance(row, str)
            else _embed_tokens(program, stem, row)
        ]
        self._final: dict[bool, str] = {}

    def __call__(self, tap: Tap) -> str:
        """The token states that a tap pools."""
        last = self._runtime.layers
        for layer in range(len(self._states), min(tap.layer + 1, last)):
            self._states.append(self._run(layer, first_only=False))
        if tap.layer < last:
            return self._states[tap.layer]
        if (first := tap.pooling == "first") not in self._final:
            self._final[first] = self._finish(self._run(last, first_only=first))
        return self._final[first]

    def _run(self, layer: int, *, first_only: bool) -> str:
        graph = onnx.load_from_string(self._runtime.graph(layer, first_only=first_only))
        return self._program.inline(graph, self._states[layer - 1])[0]

    def _finish(self, states: str) -> str:
        if not isinstance(stem := self._runtime.stem, ImageStem):
            return states
        return self._program.add("LayerNormalization", states, *stem.norm, epsilon=stem.epsilon)


def _embed_tokens(program: Program, stem: TextStem, row: TokenRow) -> str:
    add = program.add
    positions = add("Slice", stem.positions, [0], add("Shape", row.ids))
    states = add("Add", add("Gather", stem.words, row.ids), positions)
    if stem.segments is not None:
        types = add("Min", row.types, len(stem.segments) - 1)
        states = add("Add", states, add("Gather", stem.segments, types))
    return layer_norm(program, states, stem.norm, stem.epsilon)


def _embed_pixels(program: Program, stem: ImageStem, pixels: str) -> str:
    add, (rows, columns), side = program.add, stem.grid, stem.patch
    whole = add("Slice", pixels, [0, 0], np.multiply(stem.grid, side))
    grid = add("Transpose", add("Reshape", whole, [rows, side, columns, -1]), perm=[0, 2, 1, 3])
    patches = add("Reshape", grid, [rows * columns, -1])
    (states,) = program.inline(onnx.load_from_string(stem.patch_graph()), patches)
    return add("Concat", stem.leading, states, axis=0)
