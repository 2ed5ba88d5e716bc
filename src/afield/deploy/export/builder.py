"""An ONNX model under construction, with loops, branches and other graphs set into it."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from afield.encoders.compiled.graphs import Graph, as_model

_BATCH = "batch"
MAX_INLINE_BYTES = 2_000_000_000  # a protobuf message ends at 2 GiB
_SMALL_BYTES = 1024  # shape inference reads constants such as axes, and only from the graph's file
_ALIGNMENT = 65536  # so that weights can be mapped into memory on any system


class GraphBuilder(Graph):
    """Constants keep their type here: a Python float is a float64."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: list[onnx.ValueInfoProto] = []
        self._arrays: dict[str, NDArray[Any]] = {}
        self._numbers = itertools.count()

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        """Declare an input that has this shape for each row of a batch."""
        self._inputs.append(helper.make_tensor_value_info(name, kind, [_BATCH, *shape]))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        """The value as a NumPy type."""
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def inline(self, model: ModelProto, *inputs: str) -> list[str]:
        """Append a model's nodes, which read these values, and return its outputs."""
        graph, prefix = model.graph, f"{self._new_name()}/"
        given = dict(zip((entry.name for entry in graph.input), inputs, strict=True))

        def renamed(name: str) -> str:
            return name and given.get(name, prefix + name)

        self._arrays |= {renamed(t.name): numpy_helper.to_array(t) for t in graph.initializer}
        for original in graph.node:
            node = NodeProto()
            node.CopyFrom(original)
            _rename(node, renamed)
            self._nodes.append(node)
        return [renamed(entry.name) for entry in graph.output]

    def branch(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """Run one of two branches, each of which gives floats."""
        branches = {"then_branch": then, "else_branch": otherwise}
        return self.add("If", condition, **{k: self._subgraph(b) for k, b in branches.items()})

    def each_row(self, body: Callable[..., str]) -> str:
        """Call `body` with one row of each input at a time, and stack the floats that it gives."""
        names = [entry.name for entry in self._inputs]
        number, going, still_going = (self._new_name() for _ in range(3))
        graph = self._subgraph(lambda: body(*(self.add("Gather", name, number) for name in names)))
        graph.node.append(helper.make_node("Identity", [going], [still_going]))
        graph.input.append(helper.make_tensor_value_info(number, TensorProto.INT64, []))
        graph.input.append(helper.make_tensor_value_info(going, TensorProto.BOOL, []))
        graph.output.insert(0, helper.make_tensor_value_info(still_going, TensorProto.BOOL, []))
        rows = self.add("Gather", self.add("Shape", names[0]), 0)
        return self.add("Loop", rows, True, body=graph)

    def save(self, file: Path, **outputs: tuple[str, list[int]]) -> None:
        """Write the model. Each output is a value, and the shape of its floats for each row."""
        results = []
        for name, (value, shape) in outputs.items():
            self._nodes.append(helper.make_node("Identity", [value], [name]))
            results.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [_BATCH, *shape]))
        model = as_model(helper.make_graph(self._nodes, "afield", self._inputs, results))
        large = sum(array.nbytes for array in self._arrays.values()) > MAX_INLINE_BYTES
        with ExitStack() as stack:
            data = stack.enter_context(Path(f"{file}.data").open("wb")) if large else None
            model.graph.initializer.extend(
                _external_tensor(array, name, data)
                if data and array.nbytes > _SMALL_BYTES
                else numpy_helper.from_array(array, name)
                for name, array in self._arrays.items()
            )
        file.write_bytes(model.SerializeToString())

    def _subgraph(self, build: Callable[[], str]) -> onnx.GraphProto:
        outer, self._nodes = self._nodes, []
        result = helper.make_tensor_value_info(build(), TensorProto.FLOAT, None)
        inner, self._nodes = self._nodes, outer
        return helper.make_graph(inner, self._new_name(), [], [result])

    def _new_name(self) -> str:
        return f"value{next(self._numbers)}"

    def _constant(self, value: Any) -> str:
        name = self._new_name()
        self._arrays[name] = np.asarray(value)
        return name


def _rename(node: NodeProto, renamed: Callable[[str], str]) -> None:
    """`onnx.compose.add_prefix` misses the constants that a subgraph reads from outside it."""
    node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
    # PyTorch notes each node's stack trace there, with paths of this machine.
    for field in ("name", "doc_string", "metadata_props"):
        node.ClearField(field)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        named: Sequence[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
        for entry in named:
            entry.name = renamed(entry.name)
        for inner in graph.node:
            _rename(inner, renamed)


def _external_tensor(array: NDArray[Any], name: str, file: BinaryIO) -> TensorProto:
    """ONNX's own writer takes tensors that are in a model already, which doubles the memory."""
    offset = file.seek(-file.tell() % _ALIGNMENT, 1)
    file.write(np.ascontiguousarray(array).data)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(
        name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL
    )
    place = {"location": Path(file.name).name, "offset": offset, "length": array.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
