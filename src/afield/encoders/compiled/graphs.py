"""ONNX graphs for one input at a time: no padding, no mask, and no scale shared with a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from afield.encoders.compiled.architectures import Affine, Block
from afield.encoders.readout import Floats

OPSET = 20
_RUNTIME_OPERATORS = ("DynamicQuantizeMatMul", "FusedMatMul")
_WEIGHT_LEVELS = 63  # 7 bits: AVX2 adds two 8-bit products in 16 bits, and 8 would overflow
_SMOOTHING = 0.6
_OUTLIER_CHANNELS = 16


class Graph:
    """Collects nodes and constants."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node. An input is a value's name, or a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = self._new_name()
        domain = "com.microsoft" if operator in _RUNTIME_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, [output], None, None, domain))
        self._nodes[-1].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
        return output

    def _new_name(self) -> str:
        return f"value{len(self._nodes)}"

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def serialise(self, outputs: Sequence[str], integers: Sequence[str] = ()) -> bytes:
        """A model that reads the floats `x`, then any named integers, and gives these values."""
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)]
        inputs += [helper.make_tensor_value_info(n, TensorProto.INT64, None) for n in integers]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "afield", inputs, results, self._constants)
        return bytes(as_model(graph).SerializeToString())


def as_model(graph: GraphProto) -> ModelProto:
    """A graph with the versions that all of ours are written for."""
    versions = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=9)


class _Layer(Graph):
    """A transformer layer. With `samples` of each linear layer's input, it computes in int8."""

    def __init__(self, block: Block, samples: Sequence[Floats] | None, first_only: bool) -> None:
        super().__init__()
        self._block, self._samples = block, samples
        self.linear_inputs: list[str] = []
        before = self._norm if block.norm_first else lambda x, _: x
        after = (lambda x, _: x) if block.norm_first else self._norm

        mixed = self._attend(before("x", block.attention_norm), first_only)
        x = self.add("Gather", "x", [0]) if first_only else "x"
        x = self.add("Add", x, self._linear(mixed, block.attention_out))
        x = after(x, block.attention_norm)
        hidden = self.add("Gelu", self._linear(before(x, block.mlp_norm), block.expand))
        x = self.add("Add", x, self._linear(hidden, block.contract, sparse=True))
        self.output = after(x, block.mlp_norm)

    def _norm(self, x: str, norm: Affine) -> str:
        return self.add("LayerNormalization", x, *norm, epsilon=self._block.epsilon)

    def _attend(self, x: str, first_only: bool) -> str:
        heads, width = self._block.heads, self._block.attention_out.weight.shape[1]
        stacked = self._linear(x, self._block.attention_in)
        stacked = self.add("Reshape", stacked, [-1, 3, heads, width // heads])
        stacked = self.add("Transpose", stacked, perm=[1, 2, 0, 3])
        queries, keys, values = (self.add("Gather", stacked, part) for part in range(3))
        queries = self.add("Gather", queries, [0], axis=1) if first_only else queries
        scores = self.add("FusedMatMul", queries, keys, transB=1, alpha=(width // heads) ** -0.5)
        attention = self.add("Softmax", scores)
        mixed = self.add("Transpose", self.add("MatMul", attention, values), perm=[1, 0, 2])
        return self.add("Reshape", mixed, [-1, width])

    def _linear(self, x: str, linear: Affine, *, sparse: bool = False) -> str:
        """`sparse` marks the input that follows the activation: mostly zero, a few outliers."""
        self.linear_inputs.append(x)
        if self._samples is None or (sparse and self._block.outlier_heavy):
            return self.add("Gemm", x, *linear, transB=1)
        # A few channels run far wider than the rest and would take all of the 8 bits. Centre
        # them, and move part of their range into the weights (SmoothQuant, Xiao et al. 2023).
        sample = self._samples[len(self.linear_inputs) - 1]
        mean = sample.mean(axis=0)
        centre = np.zeros_like(mean) if sparse else mean
        ranges = np.abs(sample - centre).max(axis=0)
        smoothing = (np.maximum(ranges, np.median(ranges)) + 1e-6) ** -_SMOOTHING
        weight = linear.weight / smoothing
        if sparse:  # the widest channels stay in float32 (LLM.int8(), Dettmers et al. 2022)
            influence = ranges * np.abs(linear.weight).max(axis=0)
            outliers = np.sort(np.argsort(influence)[-_OUTLIER_CHANNELS:])
            weight[:, outliers] = smoothing[outliers] = centre[outliers] = mean[outliers] = 0
        step = np.abs(weight).max(axis=1) / _WEIGHT_LEVELS + 1e-20
        levels = np.rint(weight / step[:, None]).astype(np.int8)
        # The bias also takes up the mean effect of rounding the weights.
        bias = linear.bias + linear.weight @ mean - step * (levels @ ((mean - centre) * smoothing))
        smooth = self.add("Mul", x if sparse else self.add("Sub", x, centre), smoothing)
        y = self.add("DynamicQuantizeMatMul", smooth, levels.T, step, "", bias)
        if sparse:
            wide = self.add("Gather", x, outliers, axis=1)
            return self.add("Gemm", wide, linear.weight[:, outliers], y, transB=1)
        return y


def layer_graph(block: Block, samples: Sequence[Floats] | None, *, first_only: bool) -> bytes:
    """Token states `x` in, token states out. With `first_only`, just the first token's."""
    layer = _Layer(block, samples, first_only)
    return layer.serialise([layer.output])


def sampling_graph(block: Block) -> bytes:
    """The exact layer, which also gives out the input of each of its linear layers."""
    layer = _Layer(block, None, first_only=False)
    return layer.serialise([layer.output, *layer.linear_inputs])


def text_stem_graph(positions: Floats, segments: Floats, norm: Affine, epsilon: float) -> bytes:
    """Word embeddings `x` and token `types` in, the states that the first layer reads out."""
    graph = Graph()
    x = graph.add("Add", "x", graph.add("Slice", positions, [0], graph.add("Shape", "types")))
    x = graph.add(
        "Add", x, graph.add("Gather", segments, graph.add("Min", "types", len(segments) - 1))
    )
    return graph.serialise([graph.add("LayerNormalization", x, *norm, epsilon=epsilon)], ["types"])


def linear_graph(linear: Affine) -> bytes:
    """One exact linear layer."""
    graph = Graph()
    return graph.serialise([graph.add("Gemm", "x", *linear, transB=1)])


def resize_graph(shape: Sequence[int], *, antialias: bool) -> bytes:
    """PyTorch's bicubic resize, which stretches position embeddings to another image size."""
    graph = Graph()
    smooth = {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1} if antialias else {}
    return graph.serialise([graph.add("Resize", "x", "", "", shape, mode="cubic", **smooth)])
