"""The text stem's layer norm, to the bit.

Int8 layers round what they read, so one last digit that differs here can flip a rounding, which
flips more in the next layer, until the answer differs by as much as int8 does from float32. ONNX's
own operator sums in another order than NumPy, so the sums are spelt out.
"""

import numpy as np
from onnx import TensorProto

from afield.deploy.export.program import Program
from afield.encoders.compiled.architectures import Affine

# NumPy halves a row until a part has at most 128 numbers, and sums such a part in 8 lanes.
_BLOCK = 128
_LANES = 8


def layer_norm(program: Program, x: str, norm: Affine, epsilon: float) -> str:
    """What `encoders.compiled.stems.layer_norm` gives."""
    add, width = program.add, len(norm.weight)

    def mean(rows: str) -> str:
        total = _sum(program, add("Transpose", rows), 0, width)
        return add("Div", add("Unsqueeze", total, [1]), np.float32(width))

    def rounded(operator: str, value: str) -> str:
        """In float32 these are approximated."""
        precise = add(operator, add("Cast", value, to=TensorProto.DOUBLE))
        return add("Cast", precise, to=TensorProto.FLOAT)

    centred = add("Sub", x, mean(x))
    variance = add("Add", mean(add("Mul", centred, centred)), np.float32(epsilon))
    scale = rounded("Reciprocal", rounded("Sqrt", variance))
    return add("Add", add("Mul", add("Mul", centred, scale), norm.weight), norm.bias)


def _sum(program: Program, columns: str, start: int, count: int) -> str:
    """Each token's sum of these channels, in NumPy's order. `columns` is channels x tokens."""
    add = program.add
    if count > _BLOCK:
        half = count // 2 // _LANES * _LANES
        first = _sum(program, columns, start, half)
        return add("Add", first, _sum(program, columns, start + half, count - half))
    whole = count // _LANES * _LANES
    terms = [add("Gather", columns, place) for place in range(start + whole, start + count)]
    if whole:
        steps = add("Gather", columns, np.arange(start, start + whole).reshape(-1, _LANES))
        lanes = add("Gather", add("CumSum", steps, 0), -1)
        for left in (8, 4, 2):
            even, odd = (add("Gather", lanes, np.arange(side, left, 2)) for side in (0, 1))
            lanes = add("Add", even, odd)
        terms.insert(0, add("Gather", lanes, 0))
    total = terms[0]
    for term in terms[1:]:
        total = add("Add", total, term)
    return total
