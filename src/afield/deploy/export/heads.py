"""Stages as graphs. They compute in float64, as `methods.head` does."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from afield.deploy.export.program import Program
from afield.encoders.readout import Readout
from afield.heads.head import MIN_PROBABILITY, Experts, Stage
from afield.heads.network import NORM_EPSILON

_LEAST_LENGTH = 1e-12


def probabilities(program: Program, stages: Sequence[Stage], read: Callable[[Readout], str]) -> str:
    """The answer of the first stage that is sure enough. With exits, `read` gives a single row.

    Each deeper stage is read inside a branch, so a row that leaves skips its layers.
    """
    add, (stage, *deeper) = program.add, stages
    scores = _scores(program, stage, add("Cast", read(stage.readout), to=TensorProto.DOUBLE))

    def answer() -> str:
        return add("Cast", add("Softmax", scores), to=TensorProto.FLOAT)

    if not deeper:
        return answer()
    behind = add("Sub", add("ReduceMax", scores), scores)
    close = add("Cast", add("LessOrEqual", behind, stage.margin), to=TensorProto.INT64)
    leaves = add("LessOrEqual", add("ReduceSum", close, keepdims=0), 1)
    return program.either(leaves, answer, lambda: probabilities(program, deeper, read))


def _scores(program: Program, stage: Stage, rows: str) -> str:
    for layer in stage.adapter:
        rows = _linear(program, rows, layer.weight, layer.bias)
        for name in layer.activations:
            rows = _ACTIVATIONS[name](program, rows)
    head = stage.head
    linear = _linear(program, rows, head.weight, head.bias)
    if head.experts is None:
        return linear
    return program.add("Add", linear, _expert_scores(program, head.experts, rows))


def _expert_scores(program: Program, experts: Experts, rows: str) -> str:
    add, (sources, width, classes) = program.add, experts.weights.shape
    rows = add("Add", rows, _doubles(experts.shift))
    shares = add("Softmax", add("MatMul", _unit(program, rows), _doubles(experts.prototypes.T)))
    side_by_side = experts.weights.transpose(1, 0, 2).reshape(width, -1)
    scores = _linear(program, rows, side_by_side, experts.biases.ravel())
    each = add("Softmax", add("Reshape", scores, [0, sources, classes]))
    mixed = add("ReduceSum", add("Mul", each, add("Unsqueeze", shares, [2])), [1], keepdims=0)
    return add("Log", add("Add", mixed, MIN_PROBABILITY))


def _doubles(array: Any) -> np.ndarray:
    return np.asarray(array, np.float64)


def _linear(program: Program, rows: str, weight: Any, bias: Any) -> str:
    return program.add("Add", program.add("MatMul", rows, _doubles(weight)), _doubles(bias))


def _unit(program: Program, rows: str) -> str:
    add = program.add
    length = add("Sqrt", add("ReduceSumSquare", rows, [-1]))
    return add("Div", rows, add("Max", length, _LEAST_LENGTH))


def _gelu(program: Program, rows: str) -> str:
    """ONNX Runtime has Erf in float32 alone."""
    add = program.add
    narrow = add("Cast", add("Div", rows, math.sqrt(2)), to=TensorProto.FLOAT)
    twice = add("Add", add("Cast", add("Erf", narrow), to=TensorProto.DOUBLE), 1.0)
    return add("Mul", rows, add("Div", twice, 2.0))


def _standardise(program: Program, rows: str) -> str:
    add = program.add
    centred = add("Sub", rows, add("ReduceMean", rows, [-1]))
    variance = add("ReduceMean", add("Mul", centred, centred), [-1])
    return add("Div", centred, add("Sqrt", add("Add", variance, NORM_EPSILON)))


_ACTIVATIONS: dict[str, Callable[[Program, str], str]] = {
    "relu": lambda program, rows: program.add("Max", rows, 0.0),  # Relu may turn NaN into 0
    "tanh": lambda program, rows: program.add("Tanh", rows),
    "gelu": _gelu,
    "unit": _unit,
    "standardise": _standardise,
}
