"""Stages as graphs. They compute in float64, as `heads.head` does."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from afield.deploy.export.builder import GraphBuilder
from afield.encoders.readout import Readout
from afield.heads.head import MIN_PROBABILITY, Experts, Stage
from afield.heads.network import NORM_EPSILON

_MIN_NORM = 1e-12


def predict(graph: GraphBuilder, stages: Sequence[Stage], read: Callable[[Readout], str]) -> str:
    """The answer of the first stage that is confident. With exits, `read` gives a single row.

    Each deeper stage is read inside a branch, so a row that exits skips its layers.
    """
    add, (stage, *deeper) = graph.add, stages
    logits = _logits(graph, stage, add("Cast", read(stage.readout), to=TensorProto.DOUBLE))

    def answer() -> str:
        return add("Cast", add("Softmax", logits), to=TensorProto.FLOAT)

    if not deeper:
        return answer()
    behind = add("Sub", add("ReduceMax", logits), logits)
    close = add("Cast", add("LessOrEqual", behind, stage.margin), to=TensorProto.INT64)
    should_exit = add("LessOrEqual", add("ReduceSum", close, keepdims=0), 1)
    return graph.branch(should_exit, answer, lambda: predict(graph, deeper, read))


def _logits(graph: GraphBuilder, stage: Stage, rows: str) -> str:
    for layer in stage.adapter:
        rows = _linear(graph, rows, layer.weight, layer.bias)
        for name in layer.activations:
            rows = _ACTIVATIONS[name](graph, rows)
    head = stage.head
    linear = _linear(graph, rows, head.weight, head.bias)
    if head.experts is None:
        return linear
    return graph.add("Add", linear, _expert_logits(graph, head.experts, rows))


def _expert_logits(graph: GraphBuilder, experts: Experts, rows: str) -> str:
    add, (sources, width, classes) = graph.add, experts.weights.shape
    rows = add("Add", rows, _doubles(experts.shift))
    gates = add(
        "Softmax", add("MatMul", _l2_normalize(graph, rows), _doubles(experts.prototypes.T))
    )
    side_by_side = experts.weights.transpose(1, 0, 2).reshape(width, -1)
    logits = _linear(graph, rows, side_by_side, experts.biases.ravel())
    each = add("Softmax", add("Reshape", logits, [0, sources, classes]))
    mixed = add("ReduceSum", add("Mul", each, add("Unsqueeze", gates, [2])), [1], keepdims=0)
    return add("Log", add("Add", mixed, MIN_PROBABILITY))


def _doubles(array: Any) -> np.ndarray:
    return np.asarray(array, np.float64)


def _linear(graph: GraphBuilder, rows: str, weight: Any, bias: Any) -> str:
    return graph.add("Add", graph.add("MatMul", rows, _doubles(weight)), _doubles(bias))


def _l2_normalize(graph: GraphBuilder, rows: str) -> str:
    add = graph.add
    length = add("Sqrt", add("ReduceSumSquare", rows, [-1]))
    return add("Div", rows, add("Max", length, _MIN_NORM))


def _gelu(graph: GraphBuilder, rows: str) -> str:
    """ONNX Runtime has Erf in float32 alone."""
    add = graph.add
    narrow = add("Cast", add("Div", rows, math.sqrt(2)), to=TensorProto.FLOAT)
    twice = add("Add", add("Cast", add("Erf", narrow), to=TensorProto.DOUBLE), 1.0)
    return add("Mul", rows, add("Div", twice, 2.0))


def _standardise(graph: GraphBuilder, rows: str) -> str:
    add = graph.add
    centred = add("Sub", rows, add("ReduceMean", rows, [-1]))
    variance = add("ReduceMean", add("Mul", centred, centred), [-1])
    return add("Div", centred, add("Sqrt", add("Add", variance, NORM_EPSILON)))


_ACTIVATIONS: dict[str, Callable[[GraphBuilder, str], str]] = {
    "relu": lambda graph, rows: graph.add("Max", rows, 0.0),  # Relu may turn NaN into 0
    "tanh": lambda graph, rows: graph.add("Tanh", rows),
    "gelu": _gelu,
    "unit": _l2_normalize,
    "standardise": _standardise,
}
