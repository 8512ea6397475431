"""Small graphs for against_peers.py, each with seeded inputs: the end of a detector, and single operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def parsed(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


def noise(*shape: int) -> NDArray[Any]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def detections(objects: int = 12, boxes_each: int = 9) -> NDArray[Any]:
    """What YOLOv8 gives for a busy photograph: each object is found by several anchors, and the others score low."""
    random = np.random.default_rng(0)
    found = np.concatenate([random.uniform(0, 640, (2, 8400)), random.uniform(10, 200, (2, 8400)), random.uniform(0, 0.02, (80, 8400))])
    for anchors in random.choice(8400, (objects, boxes_each), replace=False):
        found[:4, anchors] = found[:4, anchors[:1]] + random.normal(0, 2, (4, boxes_each))
        found[4 + random.integers(80), anchors] = random.uniform(0.3, 0.95, boxes_each)
    return found[None].astype(np.float32)


def suppression() -> tuple[onnx.ModelProto, Arrays]:
    """The usual graph after YOLOv8: the best class's score for each box, suppression, and the rows that are left."""
    return parsed("""suppression (float[1,84,8400] x) => (float[1,N,84] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}, int64[1] end = {84}, int64 box = {2},
         int64[1] most = {100}, float[1] overlap = {0.45}, float[1] least = {0.25}> {
        placed = Slice(x, zero, four, one)
        boxes = Transpose<perm = [0, 2, 1]>(placed)
        classes = Slice(x, four, end, one)
        scores = ReduceMax<axes = [1]>(classes)
        kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
        anchors = Gather<axis = 1>(kept, box)
        chosen = Gather<axis = 2>(x, anchors)
        y = Transpose<perm = [0, 2, 1]>(chosen)
    }"""), {"x": detections()}


def power() -> tuple[onnx.ModelProto, Arrays]:
    return parsed("power (float[1000,1000] x) => (float[1000,1000] y) <float e = {2.2}> { y = Pow(x, e) }"), {"x": np.abs(noise(1000, 1000))}


def argmax(axis: int) -> tuple[onnx.ModelProto, Arrays]:
    return parsed(f"argmax (float[1000,1000] x) => (int64[1000] y) {{ y = ArgMax<axis = {axis}, keepdims = 0>(x) }}"), {"x": noise(1000, 1000)}


def sum_down() -> tuple[onnx.ModelProto, Arrays]:
    text = "sums (float[1000,1000] x) => (float[1000] y) <int64[1] axes = {0}> { y = ReduceSum<keepdims = 0>(x, axes) }"
    return parsed(text), {"x": noise(1000, 1000)}


def top(rows: int, length: int, k: int) -> tuple[onnx.ModelProto, Arrays]:
    kept = f"[{rows},{k}]"
    text = f"top (float[{rows},{length}] x) => (float{kept} y, int64{kept} at) <int64[1] k = {{{k}}}> {{ y, at = TopK(x, k) }}"
    return parsed(text), {"x": noise(rows, length)}


GRAPHS: dict[str, Callable[[], tuple[onnx.ModelProto, Arrays]]] = {
    "suppression": suppression,
    "pow": power,
    "argmax": lambda: argmax(1),
    "argmax-down": lambda: argmax(0),
    "sum-down": sum_down,
    "sort": lambda: top(1, 1_000_000, 1_000_000),
    "sort-rows": lambda: top(10_000, 100, 100),
    "top10": lambda: top(1, 1_000_000, 10),
}
