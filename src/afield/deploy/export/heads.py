"""A model's stages and its detector of unknown rows, as graphs in the library's precision."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from afield.deploy.export.builder import GraphBuilder
from afield.heads.distillation import MAX_EXIT_UNKNOWN, NgramExit
from afield.heads.head import MIN_PROBABILITY, Experts, Head, Stage
from afield.heads.network import NORM_EPSILON, Layer
from afield.model import Model
from afield.uncertainty.detector import ERROR_FLOOR, Detector

_MIN_NORM = 1e-12


def predict(graph: GraphBuilder, model: Model, read: Callable[[Stage], str], depth: int = 0) -> str:
    """The probabilities, then `unknown`, of the first stage from this depth on that is confident.

    With exits, `read` gives a single row. Each deeper stage is read inside a branch, so a row that
    exits skips its layers.
    """
    add, stage = graph.add, (model.adaptation or model).stages[depth]
    rows = _run_layers(graph, stage.adapter, graph.cast(read(stage), np.float64))
    logits, detector = _logits(graph, stage.head, rows), model.detector(stage)
    if model.label_space.multi_label:
        probabilities = _sigmoid(graph, logits)
        unknown = add("ReduceProd", add("Sub", 1.0, probabilities), [1])
    else:
        probabilities = add("Softmax", logits)
        judged = _logits(graph, model.stages[-1].head, rows) if stage is model.final else logits
        unknown = _unknown(graph, detector, rows, judged)

    answer = partial(_answer, graph, probabilities, unknown)
    if stage is model.final:
        return answer()
    exits = _should_exit(graph, logits, stage.margin, unknown, detector.exit_limit)
    return graph.branch(exits, answer, partial(predict, graph, model, read, depth + 1))


def exit_on_ngrams(
    graph: GraphBuilder, first: NgramExit, own: str, source: str, encode: Callable[[], str]
) -> str:
    """`NgramExit.answer`, from its `own` head's outputs and the `source` head's; else `encode`."""
    add = graph.add
    outputs = add("Add", graph.cast(own, np.float64), _doubles(first.bias))
    prior = add("Mul", graph.cast(source, np.float64), float(first.scale))
    logits = add("Add", add("Slice", outputs, [0], [-1], [1]), prior)
    unknown = _sigmoid(graph, add("Gather", outputs, [-1], axis=1))
    exits = _should_exit(graph, logits, first.margin, unknown, MAX_EXIT_UNKNOWN)
    return graph.branch(exits, partial(_answer, graph, add("Softmax", logits), unknown), encode)


def _answer(graph: GraphBuilder, probabilities: str, unknown: str) -> str:
    return graph.cast(graph.add("Concat", probabilities, unknown, axis=1), np.float32)


def _should_exit(
    graph: GraphBuilder, logits: str, margin: float, unknown: str, limit: float
) -> str:
    add = graph.add
    close = add("LessOrEqual", add("Sub", add("ReduceMax", logits), logits), float(margin))
    confident = add("LessOrEqual", add("ReduceSum", graph.cast(close, np.int64)), 1)
    return add("And", confident, add("LessOrEqual", unknown, float(limit)))


def _unknown(graph: GraphBuilder, detector: Detector, rows: str, logits: str) -> str:
    """`Detector.unknown`, as a column."""
    add, best = graph.add, graph.add("ReduceMax", graph.add("Softmax", logits), [1])
    error = add("Log", add("Div", add("Sub", 1 + ERROR_FLOOR, best), best))
    log_odds = add(
        "Add", add("Mul", error, float(detector.confidence_weight)), float(detector.bias)
    )
    if detector.start == detector.stop:
        return _sigmoid(graph, log_odds)
    dense = add("Slice", graph.cast(rows, np.float32), [detector.start], [detector.stop], [1])
    whitened = add("MatMul", add("Sub", dense, detector.centre), detector.projection)
    points = _l2_normalize(graph, graph.cast(whitened, np.float64))

    def products(columns: Any) -> str:
        return graph.cast(add("MatMul", graph.cast(points, np.float32), columns), np.float64)

    cosine = add("ReduceMax", products(detector.directions), [1])
    log_odds = add("Add", log_odds, add("Mul", cosine, float(detector.cosine_weight)))
    if detector.anchor_values.size:
        log_weights = add("Add", products(detector.anchors), _doubles(detector.anchor_offsets))
        weights = add("Exp", add("Min", log_weights, _doubles(detector.anchor_ceilings)))
        votes = add("MatMul", weights, _doubles(detector.anchor_values[:, None]))
        total_weight = add("Add", add("ReduceSum", weights, [1]), 1.0)
        log_odds = add("Div", add("Add", log_odds, votes), total_weight)
    return _sigmoid(graph, log_odds)


def _run_layers(graph: GraphBuilder, layers: Sequence[Layer], rows: str) -> str:
    for layer in layers:
        rows = _linear(graph, rows, layer.weight, layer.bias)
        for name in layer.activations:
            rows = _ACTIVATIONS[name](graph, rows)
    return rows


def _logits(graph: GraphBuilder, head: Head, rows: str) -> str:
    linear = _linear(graph, rows, head.weight, head.bias)
    if head.experts is None:
        return linear
    return graph.add("Add", linear, _expert_logits(graph, head.experts, rows))


def _expert_logits(graph: GraphBuilder, experts: Experts, rows: str) -> str:
    add, (sources, width, classes) = graph.add, experts.weights.shape
    rows = add("Add", rows, _doubles(experts.shift))
    unit = _l2_normalize(graph, rows)
    if experts.projections:
        projected = (_run_layers(graph, layers, rows) for layers in experts.projections)
        products = (add("Mul", unit, _l2_normalize(graph, each)) for each in projected)
        cosines = add("Concat", *(add("ReduceSum", each, [1]) for each in products), axis=1)
        gates = add("Softmax", add("Div", cosines, float(experts.temperature)))
    else:
        gates = add("Softmax", add("MatMul", unit, _doubles(experts.prototypes.T)))
    side_by_side = experts.weights.transpose(1, 0, 2).reshape(width, -1)
    logits = _linear(graph, rows, side_by_side, experts.biases.ravel())
    each = add("Softmax", add("Reshape", logits, [0, sources, classes]))
    mixed = add("ReduceSum", add("Mul", each, add("Unsqueeze", gates, [2])), [1], keepdims=0)
    return add("Log", add("Add", mixed, MIN_PROBABILITY))


def _sigmoid(graph: GraphBuilder, logits: str) -> str:
    """ONNX Runtime's own is an approximation."""
    return graph.add("Div", 1.0, graph.add("Add", graph.add("Exp", graph.add("Neg", logits)), 1.0))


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
    narrow = graph.cast(add("Div", rows, math.sqrt(2)), np.float32)
    twice = add("Add", graph.cast(add("Erf", narrow), np.float64), 1.0)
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
