"""Writes ONNX test cases, with ONNX Runtime's outputs, whose quantised weights are constants large enough to stay whole.

quantized_weights.py DIR
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime as ort
from onnx import NodeProto, TensorProto, helper, numpy_helper
from operators import Array, f32, floats, i8, i32, i64, integers, save, u8, uniform

# A step is an operator, its inputs and its attributes. An input is an array, another step, FED or None.
Step = tuple[str, tuple[Any, ...], dict[str, Any]]
FED = "x"


def step(op: str, *inputs: Any, **attributes: Any) -> Step:
    return op, inputs, attributes


def codes(dtype: Any, *shape: int) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    return integers(int(limits.min), int(limits.max) + 1, *shape, dtype=dtype)


def weight_only() -> Iterator[tuple[Array, Step]]:
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8):
        for shape, layout in (((), {}), ((21,), {"axis": 1}), ((40,), {"axis": 0}), ((3, 21), {"axis": 0, "block_size": 16})):
            weights = step("DequantizeLinear", codes(dtype, 40, 21), uniform(0.01, 0.02, *shape), codes(dtype, *shape), **layout)
            yield floats(1, 40), step("MatMul", FED, weights)
            yield floats(9, 21), step("Gemm", FED, weights, transB=1)
            yield i64([[39, 0, -3]]), step("Gather", weights, FED)
    for dtype, axis, has_zeros in itertools.product((ml_dtypes.int4, ml_dtypes.uint4), (0, 1), (False, True)):
        table = codes(dtype, 20, 40), FED, uniform(0.1, 0.2, 20, 3), codes(dtype, 20, 3) if has_zeros else None
        yield i64([19, 2, -1]), step("com.microsoft.GatherBlockQuantized", *table, block_size=16, gather_axis=axis)
    for bits, rows, has_zeros in itertools.product((4, 8), (1, 3, 20), (False, True)):
        packed, scales, zeros = u8(50, 6, 4 * bits), uniform(0.01, 0.02, 50, 6), u8(50, 6 * bits // 8) if has_zeros else None
        yield floats(rows, 180), step("com.microsoft.MatMulNBits", FED, packed, scales, zeros, K=180, N=50, bits=bits, block_size=32)
        yield integers(0, 50, rows), step("com.microsoft.GatherBlockQuantized", packed.reshape(50, -1), FED, scales, zeros, bits=bits, block_size=32)


def in_integers() -> Iterator[tuple[Array, Step]]:
    windows: list[tuple[tuple[int, ...], dict[str, Any]]] = [
        ((40, 24, 1, 1), {}),
        ((40, 24, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((40, 6, 3, 2), {"group": 4, "strides": [2, 1], "dilations": [1, 2], "pads": [0, 2, 1, 0]}),
        ((24, 1, 3, 3), {"group": 24, "pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ]
    for shape, window in windows:
        scales, image, out = uniform(0.001, 0.002, shape[0]), u8(2, 24, 9, 8), (f32(0.0371), np.uint8(99))
        yield image, step("ConvInteger", FED, u8(*shape), np.uint8(131), np.uint8(90), **window)
        yield image, step("QLinearConv", FED, f32(0.0213), np.uint8(120), i8(*shape), scales, i8(shape[0]) * 0, *out, i32(i8(shape[0])), **window)
        for zero in (np.int8(-100), np.uint8(7)):
            x = step("DequantizeLinear", step("QuantizeLinear", FED, f32(0.02), zero), f32(0.02), zero)
            weights = step("DequantizeLinear", codes(np.int8, *shape), scales, i8(shape[0]), axis=0)
            yield floats(2, 24, 9, 8), step("Conv", x, weights, floats(shape[0]), **window)
    x = step("DequantizeLinear", FED, f32(0.02), np.uint8(120))
    yield u8(2, 7, 70), step("MatMul", x, step("DequantizeLinear", u8(70, 33), uniform(0.001, 0.002, 33), u8(33)))
    yield u8(7, 70), step("Gemm", x, step("DequantizeLinear", i8(33, 70), uniform(0.001, 0.002, 33), axis=0), floats(33), transB=1)
    # These scales lie along the sum, so the product cannot be one of integers.
    yield u8(7, 70), step("MatMul", x, step("DequantizeLinear", i8(70, 70), uniform(0.001, 0.002, 70), axis=0))
    yield floats(2, 9, 70), step("com.microsoft.DynamicQuantizeMatMul", FED, u8(70, 33), f32(0.01), np.uint8(140), floats(33))


def write(folder: Path, fed: Array, last: Step) -> None:
    nodes: list[NodeProto] = []
    weights: list[TensorProto] = []

    def name(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        if not isinstance(value, tuple):
            weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(weights)}"))
            return f"w{len(weights) - 1}"
        domain, _, op = value[0].rpartition(".")
        inputs = [name(arg) for arg in value[1]]
        nodes.append(helper.make_node(op, inputs, [f"y{len(nodes)}"], domain=domain, **value[2]))
        return f"y{len(nodes) - 1}"

    name(last)
    save(folder, nodes, [numpy_helper.from_array(fed, FED)], weights, 21)


if __name__ == "__main__":
    ort.set_default_logger_severity(3)
    for number, (fed, last) in enumerate(itertools.chain(weight_only(), in_integers())):
        write(Path(sys.argv[1], f"q{number:03}_{last[0]}"), fed, last)
