"""A whole model as one graph: inputs, encoder, pooling and stages."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from afield.deploy.export import heads, texts
from afield.deploy.export.builder import GraphBuilder
from afield.encoders.compiled.runtime import CompiledRuntime
from afield.encoders.compiled.stems import ImageStem
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Tap, taps_of
from afield.heads.head import Stage
from afield.model import Model


def write_graph(model: Model, file: Path) -> None:
    """An encoder takes a batch row by row, so no row pays for padding or depends on another."""
    graph, classes = GraphBuilder(), len(model.classes)
    if model.kind == "features":
        features = graph.input("features", TensorProto.FLOAT, model.final.width)
        answers = heads.predict(graph, model, lambda _: features)
    else:
        if model.kind == "image":
            size = ImagePreprocessor(model.encoder.checkpoint).size
            graph.input("pixel_values", TensorProto.UINT8, *size, 3)
        else:
            graph.input("input_ids", TensorProto.INT64, "length")
            graph.input("attention_mask", TensorProto.INT64, "length")
        if model.kind == "pair":  # they tell where the second text starts, whatever the encoder
            graph.input("token_type_ids", TensorProto.INT64, "length")
        if _reads_titles(model):
            graph.input("title_length", TensorProto.INT64)
        rows = graph.each_row(partial(_predict_row, graph, model))
        answers = graph.add("Reshape", rows, [-1, classes + 1])
    probabilities = graph.add("Slice", answers, [0], [classes], [1])
    unknown = graph.add("Gather", answers, classes, axis=1)
    graph.save(file, probabilities=(probabilities, [classes]), unknown=(unknown, []))


def _reads_titles(model: Model) -> bool:
    pooled = model.kind == "text" and any(tap.pooling == "title" for tap in model.taps)
    return pooled and model.encoder.tokenize.title_length("A title\nIts text") > 0


def _predict_row(graph: GraphBuilder, model: Model, *given: str) -> str:
    add, encoder = graph.add, model.encoder
    positions: dict[str, Any] = {"first": [0], "last": [-1], "title": [texts.END]}
    if model.kind == "image":
        pixels = _normalize_pixels(graph, ImagePreprocessor(encoder.checkpoint), *given)
        return _encode_row(graph, model, [pixels], positions)
    if _reads_titles(model):
        given, length = given[:-1], add("Unsqueeze", given[-1], [0])
        end = add("Add", length, encoder.tokenize.template.ids.index(None))
        positions["title"] = add("Where", graph.cast(length, bool), end, texts.END)
    tokens = texts.split_texts(graph, encoder.tokenize.template, *given)
    *row, positions["mask"] = texts.fill_template(graph, encoder.tokenize, tokens)
    first = model.adaptation.ngram_exit if model.adaptation else None
    if not (model.ngrams and (first or model.final.ngram_columns)):
        return _encode_row(graph, model, row, positions)
    hashes = texts.hash_ngrams(graph, tokens)
    ngrams = texts.ngram_logits(graph, model.ngrams, hashes)
    encode = partial(_encode_row, graph, model, row, positions, ngrams)
    if first is None:
        return encode()
    own = texts.ngram_logits(graph, first.head, hashes)
    return heads.exit_on_ngrams(graph, first, own, ngrams, encode)


def _encode_row(
    graph: GraphBuilder, model: Model, row: list[str], positions: dict[str, Any], ngrams: str = ""
) -> str:
    """Run the encoder and the stages. `positions` says which tokens each pooling reads."""
    add, encoder, stages = graph.add, model.encoder, (model.adaptation or model).stages
    states: Callable[[Tap], str]
    if isinstance(encoder.runtime, CompiledRuntime):
        states = _CompiledLayers(graph, encoder.runtime, *row)
    else:
        from afield.deploy.export.traced import traced_layers

        states = traced_layers(graph, encoder, row, taps_of(stage.readout for stage in stages))

    def pool(tap: Tap) -> str:
        if tap.pooling == "mean":
            return add("ReduceMean", states(tap), [0])
        if tap.pooling == "title":
            return add("ReduceMean", add("Slice", states(tap), [0], positions["title"]), [0])
        return add("Gather", states(tap), positions[tap.pooling])

    def read(stage: Stage) -> str:
        columns = [*map(pool, stage.readout), *([ngrams] if stage.ngram_columns else [])]
        return add("Concat", *columns, axis=1)

    return heads.predict(graph, model, read)


def _normalize_pixels(graph: GraphBuilder, preprocessor: ImagePreprocessor, pixels: str) -> str:
    """Looked up in a table of what the preprocessor makes of each level of each colour."""
    add, table = graph.add, preprocessor.normalised(np.indices((256, 3), np.uint8)[0])
    levels = add("Reshape", graph.cast(pixels, np.int32), [-1, 3])
    return add("Reshape", add("GatherElements", table, levels), [*preprocessor.size, 3])


class _CompiledLayers:
    """The very graphs that the library runs. Each goes into the branch that first reads it."""

    def __init__(
        self, graph: GraphBuilder, runtime: CompiledRuntime, row: str, types: str = ""
    ) -> None:
        self._graph, self._runtime, stem = graph, runtime, runtime.stem
        if isinstance(stem, ImageStem):
            self._states = [self._embed_pixels(stem, row)]
        else:
            self._states = [self._inline(stem.graph(), graph.add("Gather", stem.words, row), types)]
        self._final: dict[bool, str] = {}

    def __call__(self, tap: Tap) -> str:
        """The token states that a tap pools."""
        runtime, last = self._runtime, self._runtime.layers
        for layer in range(len(self._states), min(tap.layer + 1, last)):
            compiled = runtime.graph(layer, first_only=False)
            self._states.append(self._inline(compiled, self._states[-1]))
        if tap.layer < last:
            return self._states[tap.layer]
        if (first := tap.pooling == "first") not in self._final:
            states = self._inline(runtime.graph(last, first_only=first), self._states[-1])
            if isinstance(stem := runtime.stem, ImageStem):
                states = self._graph.add(
                    "LayerNormalization", states, *stem.norm, epsilon=stem.epsilon
                )
            self._final[first] = states
        return self._final[first]

    def _inline(self, compiled: bytes, *inputs: str) -> str:
        return self._graph.inline(onnx.load_from_string(compiled), *inputs)[0]

    def _embed_pixels(self, stem: ImageStem, pixels: str) -> str:
        add, (rows, columns), side = self._graph.add, stem.grid, stem.patch
        whole = add("Slice", pixels, [0, 0], np.multiply(stem.grid, side))
        grid = add("Transpose", add("Reshape", whole, [rows, side, columns, -1]), perm=[0, 2, 1, 3])
        patches = add("Reshape", grid, [rows * columns, -1])
        return add("Concat", stem.leading, self._inline(stem.patch_graph(), patches), axis=0)
