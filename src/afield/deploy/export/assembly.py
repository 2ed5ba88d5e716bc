"""A whole model as one graph: inputs, encoder, pooling and stages."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto

from afield.deploy.export import heads, texts
from afield.deploy.export.compiled import CompiledLayers
from afield.deploy.export.program import Program
from afield.encoders.compiled.runtime import CompiledRuntime
from afield.encoders.encoder import Encoder
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Readout, Tap, taps_of
from afield.heads.head import Stage


def write_graph(encoder: Encoder, stages: Sequence[Stage], folder: Path) -> None:
    """An encoder takes a batch row by row, so no row pays for padding or feels its neighbours."""
    program, classes = Program(), len(stages[-1].head.bias)
    if encoder.spec.kind == "features":
        features = program.input("features", TensorProto.FLOAT, stages[-1].width)
        answers = heads.probabilities(program, stages, lambda _: features)
    else:
        if encoder.spec.kind == "image":
            size = ImagePreprocessor(encoder.checkpoint).size
            program.input("pixel_values", TensorProto.UINT8, *size, 3)
        else:
            texts.declare_inputs(program, encoder)
        rows = program.each_row(partial(_answer_row, program, encoder, stages))
        answers = program.add("Reshape", rows, [-1, classes])
    program.save(folder, "probabilities", answers, classes)


def _answer_row(program: Program, encoder: Encoder, stages: Sequence[Stage], *given: str) -> str:
    row: texts.TokenRow | str
    if encoder.spec.kind == "image":
        row, mask_at = _normalised(program, ImagePreprocessor(encoder.checkpoint), *given), None
    else:
        row = texts.token_row(program, encoder.tokenize, *given)
        mask_at = row.mask_at
    states: Callable[[Tap], str]
    if isinstance(encoder.runtime, CompiledRuntime):
        states = CompiledLayers(program, encoder, row)
    else:
        from afield.deploy.export.traced import traced_layers

        states = traced_layers(program, encoder, row, taps_of(s.readout for s in stages))

    def read(readout: Readout) -> str:
        pooled = (_pool(program, states(tap), tap.pooling, mask_at) for tap in readout)
        return program.add("Concat", *pooled, axis=1)

    return heads.probabilities(program, stages, read)


def _normalised(program: Program, reader: ImagePreprocessor, pixels: str) -> str:
    """Looked up in a table of what the reader makes of each level of each colour."""
    add, table = program.add, reader.normalised(np.indices((256, 3), np.uint8)[0])
    levels = add("Reshape", add("Cast", pixels, to=TensorProto.INT32), [-1, 3])
    return add("Reshape", add("GatherElements", table, levels), [*reader.size, 3])


def _pool(program: Program, states: str, pooling: str, mask_at: str | None) -> str:
    if pooling == "mean":
        return program.add("ReduceMean", states, [0])
    return program.add(
        "Gather", states, {"first": [0], "last": [-1], "mask": mask_at or [0]}[pooling]
    )
