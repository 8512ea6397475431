"""Writes one-node ONNX test cases, with ONNX Runtime's outputs, for what the standard's own cases leave out.

operators.py DIR
"""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Case = tuple[str, Sequence[Any], Sequence[bool], int, Mapping[str, Any]]

random = np.random.default_rng(0)


def floats(*shape: int) -> Array:
    return random.standard_normal(shape).astype(np.float32)


def uniform(low: float, high: float, *shape: int) -> Array:
    return random.uniform(low, high, shape).astype(np.float32)


def integers(low: int, high: int, *shape: int, dtype: DTypeLike = np.int64) -> Array:
    return random.integers(low, high, shape).astype(dtype)


def u8(*shape: int) -> Array:
    return integers(0, 256, *shape, dtype=np.uint8)


def i8(*shape: int) -> Array:
    return integers(-64, 64, *shape, dtype=np.int8)  # small, since ONNX Runtime's AVX2 products saturate


def f32(values: ArrayLike) -> Array:
    return np.array(values, np.float32)


def i32(values: ArrayLike) -> Array:
    return np.array(values, np.int32)


def i64(values: ArrayLike) -> Array:
    return np.array(values, np.int64)


def case(op: str, *inputs: Any, outputs: Any = 1, version: Any = 21, **attributes: Any) -> Case:
    """Input 0 is fed, and the others are initializers. outputs is a count, or says which are wanted. compared leaves later ones unread."""
    return op, inputs, [True] * outputs if isinstance(outputs, int) else outputs, version, attributes


def ms(op: str, *inputs: Any, **attributes: Any) -> Case:
    return case(f"com.microsoft.{op}", *inputs, **attributes)


def convolutions() -> Iterator[Case]:
    for pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield case("Conv", floats(2, 4, 7, 6), floats(6, 2, 2, 3), floats(6), auto_pad=pad, strides=[2, 3], group=2)
        yield case("ConvTranspose", floats(2, 4, 3, 5), floats(4, 3, 3, 4), auto_pad=pad, strides=[2, 3])
        yield case("AveragePool", floats(2, 3, 7, 6), auto_pad=pad, kernel_shape=[2, 3], strides=[2, 2])
    for strides, dilations in itertools.product(([1, 1], [2, 3], [4, 1]), ([1, 1], [2, 3])):
        window = {"strides": strides, "dilations": dilations, "pads": [1, 0, 0, 1]}
        extra = [stride - 1 for stride in strides]
        yield case("ConvTranspose", floats(2, 4, 3, 5), floats(4, 3, 3, 2), floats(6), group=2, output_padding=extra, **window)
        for ceil in (0, 1):
            pool = window | {"kernel_shape": [3, 2], "ceil_mode": ceil}
            yield case("MaxPool", floats(2, 3, 9, 8), outputs=2, storage_order=ceil, **pool)
            yield case("AveragePool", floats(2, 3, 9, 8), count_include_pad=strides[0] % 4 // 2, **pool)
    for kernel, stride, dilation in itertools.product((1, 2, 3, 5), (1, 2, 4), (1, 2, 3)):  # an infinity reaches only its own places
        image = floats(1, 1, 4, 3)
        image[0, 0, 1, 1] = np.inf
        yield case("ConvTranspose", image, floats(1, 2, kernel, 3), strides=[stride, 2], dilations=[dilation, 1])
    yield case("ConvTranspose", floats(1, 2, 3, 2, 3), floats(2, 2, 2, 3, 2), strides=[2, 2, 3], output_shape=[5, 5, 8])
    yield case("MaxPool", u8(1, 2, 5) // 200 + 1, outputs=2, kernel_shape=[3], pads=[1, 1])
    yield case("GlobalLpPool", floats(2, 3, 4, 5), p=3)
    yield case("LRN", floats(2, 6, 3, 3), size=5, alpha=0.3, beta=0.6, bias=2.0)


def sampling() -> Iterator[Case]:
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners")
    for mode, transform in itertools.product(("nearest", "linear", "cubic"), transforms):
        how: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
        yield case("Resize", floats(2, 2, 6, 7), None, None, i64([2, 2, 11, 4]), **how)
        yield case("Resize", floats(1, 2, 6, 4), None, f32([1, 1, 0.5, 3]), **how)
    yield case("Resize", floats(1, 2, 20, 17), None, None, i64([1, 2, 6, 5]), mode="cubic", antialias=1, exclude_outside=1)
    yield case("Resize", floats(1, 1, 10, 9), f32([1, 1, 0.7, 1 / 3]), version=10)
    yield case("Upsample", floats(1, 2, 3, 4), version=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")
    for mode, padding, align in itertools.product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)):
        grid = uniform(-2.5, 2.5, 2, 3, 4, 2)
        yield case("GridSample", floats(2, 3, 5, 6), grid, mode=mode, padding_mode=padding, align_corners=align)
    regions = np.array([[0, 0, 9, 7], [2.5, 1, 4, 8.5], [-3, -2, 3, 3], [4, 4, 4, 4], [1, 2, 14, 12]], np.float32)
    for mode, ratio, version in itertools.product(("avg", "max"), (0, 2), (10, 16)):
        how = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3, "spatial_scale": 0.9}
        yield case("RoiAlign", floats(2, 3, 8, 10), regions, i64([0, 1, 1, 0, 1]), version=version, **how)
    for count, quota in ((40, 5), (1300, 30), (1300, 2000)):
        boxes = np.concatenate([uniform(0, 60, 2, count, 2), uniform(4, 12, 2, count, 2)], 2)
        yield case("NonMaxSuppression", boxes, uniform(0, 1, 2, 2, count), i64([quota]), f32([0.3]), f32([0.1]), center_point_box=1)


def recurrent() -> Iterator[Case]:
    lengths = i32([5, 2, 3])
    for (op, gates), way in itertools.product({"RNN": 1, "GRU": 3, "LSTM": 4}.items(), ("forward", "reverse", "bidirectional")):
        ways = 1 + (way == "bidirectional")
        given = [floats(5, 3, 2), floats(ways, gates * 4, 2), floats(ways, gates * 4, 4) / 2, floats(ways, gates * 8), lengths]
        given += [floats(ways, 3, 4)] + ([floats(ways, 3, 4), floats(ways, 12)] if op == "LSTM" else [])
        common = {"outputs": 2 + (op == "LSTM"), "hidden_size": 4, "direction": way}
        special: dict[str, dict[str, Any]] = {
            "RNN": {"activations": ["LeakyRelu"] * ways, "activation_alpha": [0.2] * ways},
            "GRU": {"linear_before_reset": 1},
            "LSTM": {"input_forget": 1, "clip": 0.8},
        }
        yield case(op, *given, **common)
        yield case(op, *given, **common, **special[op])
        if op == "RNN":
            yield case(op, *given, **common, activations=["Relu"] * ways)
        if op == "LSTM":  # without peepholes
            yield case(op, *given[:-1], **common)


def others() -> Iterator[Case]:
    for length in (7, 1024, 1200):
        yield case("DFT", floats(2, length, 2) / length, version=17, inverse=length % 3 == 0)
    yield case("DFT", floats(2, 5, 3, 1), i64(8), i64(1), onesided=1)
    yield case("STFT", floats(2, 50, 1), i64(4), floats(16), onesided=0)
    for mode in ("linear", "cubic"):
        yield case("Resize", floats(1, 1, 4, 7), None, f32([1, 1, 0.6, 1.6]), mode=mode, coordinate_transformation_mode="align_corners")
    image = floats(2, 3, 5, 6)
    yield case("ImageScaler", image, version=8, scale=0.5, bias=[1.0, 2.0, 3.0])
    yield case("Crop", image, version=8, border=[1, 2, 0, 1])
    yield case("Scale", image, version=8, scale=3.0)
    for op in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        yield case(op, image, version=8, alpha=2.0, beta=0.5)
    yield case("Det", floats(3, 5, 5))
    yield case("Unique", integers(0, 2, 4, 9, 1), outputs=4, axis=1, sorted=0)
    yield case("Unique", floats(0), outputs=4)
    yield case("NonZero", floats(2, 3, 4) > 0.3)
    yield case("NonZero", floats(2, 3) > 9)
    yield case("GatherND", floats(2, 3, 4, 5), integers(-3, 3, 2, 6, 2), batch_dims=1)
    yield case("GatherND", floats(4, 5), i64([[0, 4], [1, 3], [2, 2]]))
    yield case("Gather", floats(9, 2), i64([[7, 6, 5], [4, 3, 2]]))
    yield case("Gather", floats(9, 2), i64([-2, -1, 0, 1]))
    yield case("GatherElements", floats(3, 6), i64([[1, 3]]), axis=1)
    yield case("GatherElements", floats(1, 6), i64([[1, 3]]), axis=1)
    yield case("OneHot", i64([[0, -1], [7, -9]]), i64(4), f32([2, 5]), axis=1)
    yield case("Slice", floats(5, 6), i64([-1, 100]), i64([-(2**63), 0]), i64([0, -1]), i64([-2, -4]))
    yield case("Softmax", floats(2, 3, 4), version=11)
    yield case("ReduceL2", floats(2, 3), i64([]), noop_with_empty_axes=0)
    yield case("Range", i64(9), i64(-3), i64(-4))
    for mode in ("constant", "reflect", "edge"):
        yield case("Pad", floats(4, 5), i64([2, -1, -1, 3]), mode=mode)
    yield case("Pad", floats(2, 3), i64([2, 1, 0, 3]), mode="wrap")
    yield case("ai.onnx.ml.Scaler", floats(3, 2), offset=[1.0, 2.0], scale=[0.5, 3.0])
    yield case("ai.onnx.ml.LinearRegressor", floats(3, 2), coefficients=floats(6), intercepts=floats(3), targets=3)
    for norm in ("MAX", "L1", "L2"):
        yield case("ai.onnx.ml.Normalizer", floats(3, 4), norm=norm)


def extras() -> Iterator[Case]:
    image, boxes = floats(2, 3, 8, 10), f32([[0.0, 0.0, 1.0, 1.0], [0.2, 0.9, 0.7, 0.1], [-0.3, 0.25, 0.5, 1.4]])
    regions = np.array([[0, 0, 0, 9, 7], [1, 2.5, 1, 4, 8.5], [1, -3, -2, 3, 3], [0, 30, 4, 40, 4]], np.float32)
    yield case("MaxRoiPool", image, regions, pooled_shape=[2, 3])
    yield case("MaxRoiPool", image, f32([[1, 3, 1, 17, 13]]), pooled_shape=[4, 4], spatial_scale=0.5)
    yield case("DynamicSlice", image, i64([1, -4]), i64([2, 99]), i64([1, 3]), version=9)
    yield case("Cast", np.array(["1.5", "-2e3", "7", "INF", "NaN"], object), to=onnx.TensorProto.FLOAT)
    yield case("Cast", np.array(["-3", "9007199254740993"], object), to=onnx.TensorProto.INT64)
    for mode, size in itertools.product(("bilinear", "nearest"), ([3, 5], [1, 2])):
        yield ms("CropAndResize", image, boxes, i32([1, 0, 1]), i32(size), mode=mode, extrapolation_value=9.0)
    yield from (ms("CDist", floats(3, 4), floats(5, 4), metric=metric) for metric in ("sqeuclidean", "euclidean"))
    yield ms("ExpandDims", image, i32(-2))
    yield ms("GatherND", image, i32([[1, 2], [0, 0]]))
    yield ms("GridSample", image, uniform(-1.5, 1.5, 2, 3, 4, 2), mode="bicubic", padding_mode="border")
    yield from (ms("Inverse", matrices) for matrices in (floats(2, 5, 5), f32([[0, 2], [4, 0]])))
    yield ms("MatMulInteger16", integers(-9000, 9000, 3, 4, dtype=np.int16), integers(-9000, 9000, 4, 2, dtype=np.int16))
    yield ms("Pad", floats(2, 3), i64([1, 0, 0, 2]), f32([7]))
    yield ms("Range", i32(2), i32(6))
    yield ms("Trilu", image, i64(2), upper=0)
    yield ms("TransposeMatMul", floats(4, 3), floats(4, 5), transA=1, alpha=0.5)
    yield ms("UnfoldTensor", image, dim=2, size=3, step=2)
    yield ms("Unique", f32([2, 1, 1, 3, 4, 3]), outputs=3)


def hybrid_decoders() -> Iterator[Case]:
    x, gates, cos, sin = floats(2, 3, 16), uniform(0, 1, 2, 3, 2), floats(12, 8), floats(12, 8)
    yield ms("CausalConvWithState", x, floats(3, 1, 4), floats(3), floats(2, 3, 3), outputs=2, ndim=1, activation="silu", state_window=0)
    yield ms("LinearAttention", x, x / 4, x + 1, floats(2, 2, 8, 8), -gates, gates, outputs=2, q_num_heads=2, kv_num_heads=2, scale=1.0)
    yield ms("LinearAttentionGate", x, floats(16), floats(16), x + 1, outputs=2)
    yield from (ms("GatedRMSNorm", x / 300, floats(8), x + 1, **how) for how in ({}, {"activation": "sigmoid"}))
    yield ms("GatedAdd", x, x + 1, floats(2, 3, 1))
    for layout in (0, 1):
        sections = {"mrope_section": [4, 2, 2], "mrope_layout": layout, "num_heads": 2}
        yield ms("MRotaryEmbedding", floats(2, 3, 32), integers(0, 12, 3, 2, 3), cos, sin, scale=0.5, **sections)
    step = [floats(2, 1, size) for size in (64, 32, 32)] + [floats(2, 2, 4, 16), floats(2, 2, 4, 16), i32([4, 4]), i32(5), cos, sin]
    heads = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    yield ms("GroupQueryAttention", *step, smooth_softmax=1, **heads)
    yield ms("GroupQueryAttention", *step, None, None, floats(4), softcap=2.0, **heads)
    for (capacity, totals), new in itertools.product(((4, (3, 4, 9)), (6, (3, 6, 7, 8, 9, 11))), (1, 3)):
        for total in totals:  # rows that the cache does not fill are unspecified
            full = total >= capacity and (total - capacity) % (capacity - 3) == 0
            given = [floats(1, new, size) for size in (64, 32, 32)] + [floats(1, 2, capacity, 16), floats(1, 2, capacity, 16)]
            window = heads | {"local_window_size": 4, "sliding_window_cache": 1, "compared": 3 if full else 1}
            yield ms("GroupQueryAttention", *given, i32([total - 1]), i32(total), cos, sin, **window)


def minifloats() -> Iterator[Case]:
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz):
        patterns, zero = np.arange(256, dtype=np.uint8).view(dtype), np.zeros((), dtype)
        yield case("Cast", patterns, to=onnx.TensorProto.FLOAT)
        yield case("DequantizeLinear", patterns.reshape(16, 16), uniform(1, 2, 16), axis=0)
        values = np.unique(patterns.astype(np.float32))
        edges = np.concatenate([values, (values[1:] + values[:-1]) / 2, values * 1.03, f32([-1e6, 1e6])])  # just beyond, ONNX Runtime errs
        yield from (case("QuantizeLinear", edges[np.isfinite(edges)] * 2, f32(2), zero, saturate=saturate) for saturate in (0, 1))


def fusions() -> Iterator[Case]:
    x, weights, keys, past = floats(2, 3, 8), floats(8, 24) / 3, floats(2, 5, 8), floats(2, 2, 4, 4)
    for mask in (None, i32([3, 2]), i32([3, 2, 1, 0]), i32([[1, 0, 1], [1, 1, 0]]), i32(np.tril(np.ones((2, 3, 3))))):
        yield ms("Attention", x, weights, floats(24), mask, num_heads=2)
    yield ms("Attention", x, weights, floats(24), None, floats(2, 2, 2, 4, 4), outputs=2, num_heads=2, unidirectional=1)
    yield ms("Attention", x, weights, floats(24), None, None, floats(1, 2, 3, 3), num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3)
    yield ms("MultiHeadAttention", x, keys, floats(2, 5, 4), floats(20), i32([5, 3]), floats(2, 2, 3, 5), num_heads=2)
    yield ms("MultiHeadAttention", x, past, past + 1, num_heads=2)
    yield ms("MultiHeadAttention", x, x + 1, x - 1, None, None, None, past, past + 1, outputs=3, num_heads=2, unidirectional=1)
    cos, sin = floats(12, 8), floats(12, 8)
    for new, cached, last, options in (
        (3, 0, [2, 2], {}),
        (1, 4, [4, 4], {"do_rotary": 1}),
        (1, 4, [4, 2], {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        (3, 4, [6], {"do_rotary": 1, "local_window_size": 3}),
    ):
        rows, angles = len(last), (cos, sin) if options else ()
        given = [floats(rows, new, size) for size in (64, 32, 32)] + [floats(rows, 2, cached, 16), floats(rows, 2, cached, 16)]
        yield ms("GroupQueryAttention", *given, i32(last), i32(new + cached), *angles, outputs=3, num_heads=4, kv_num_heads=2, **options)
    prompt = [floats(2, 3, size) for size in (64, 32, 32)] + [floats(2, 2, 0, 16), floats(2, 2, 0, 16), i32([2, 2]), i32(3)]
    yield ms("GroupQueryAttention", *prompt, cos, sin, i64([[4, 9, 2], [0, 7, 7]]), outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)
    yield ms("RotaryEmbedding", floats(2, 3, 32), i64([4]), cos, sin)
    yield ms("RotaryEmbedding", floats(2, 2, 3, 20), integers(0, 12, 2, 3), cos, sin, interleaved=1, rotary_embedding_dim=16, num_heads=2)
    yield ms("SkipLayerNormalization", x, floats(3, 8), floats(8), floats(8), floats(8), outputs=[True, False, False, True])
    yield ms("SkipSimplifiedLayerNormalization", x, x + 1, floats(8), floats(8), outputs=[True, False, False, True])
    yield case("SimplifiedLayerNormalization", x, floats(8))
    tokens, tables = i32([[3, 1, 4], [1, 5, 0]]), [floats(6, 8), floats(5, 8), floats(2, 8), floats(8), floats(8)]
    yield ms("EmbedLayerNormalization", tokens, tokens % 2, *tables, i32([[1, 1, 1], [1, 1, 0]]), outputs=3)
    yield ms("EmbedLayerNormalization", tokens, tokens % 2, *tables, None, i32([[4, 0, 2]]), outputs=2)
    scales_and_zeros = [*map(f32, uniform(0.01, 0.02, 5)), *u8(5)]
    yield ms("QEmbedLayerNormalization", tokens, tokens % 2, *(u8(*table.shape) for table in tables), tokens % 2, *scales_and_zeros, outputs=2)
    yield from (ms("BiasGelu", x, floats(8)), ms("FastGelu", x, floats(8)), ms("Gelu", x), ms("QuickGelu", x))
    yield ms("FusedConv", past, floats(3, 2, 2, 2), floats(3), floats(2, 3, 3, 3), activation="Clip", activation_params=[-1.0, 2.0])
    yield ms("FusedGemm", floats(3, 8), weights, floats(24), activation="LeakyRelu", activation_alpha=0.3)
    yield ms("FusedMatMul", floats(4, 2, 3), floats(2, 5, 4), alpha=0.5, transA=1, transBatchA=1, transB=1)

    scale, zero, scales = f32(0.0213), np.uint8(120), uniform(0.01, 0.02, 24)
    image, out = (u8(2, 3, 5, 4), scale, zero), (f32(0.0371), np.uint8(99))
    yield ms("DynamicQuantizeMatMul", x, i8(8, 24), scales, i8(24), floats(24))
    yield ms("MatMulIntegerToFloat", u8(2, 3, 8), i8(8, 24), scale, scales, zero, i8(24), floats(24))
    yield ms("QAttention", u8(2, 3, 8), i8(8, 24), floats(24), scale, scales, i32([3, 2]), zero, i8(24), num_heads=2)
    yield ms("QGemm", u8(3, 8), scale, zero, i8(24, 8), scales, i8(24), i32(i8(24)), *out, transB=1, alpha=0.5)
    yield ms("QGemm", u8(3, 8), scale, zero, i8(8, 24), scale, np.int8(3))
    yield from (ms(op, *image, u8(4), f32(0.0171), zero, *out) for op in ("QLinearAdd", "QLinearMul"))
    yield from (ms(op, *image, *out) for op in ("QLinearSigmoid", "QLinearLeakyRelu"))
    yield ms("QLinearGlobalAveragePool", *image, *out, channels_last=1)
    yield ms("QLinearAveragePool", *image, *out, kernel_shape=[3, 2], pads=[1, 0, 1, 0])
    yield ms("QLinearSoftmax", *image, f32(1 / 256), np.uint8(0), axis=2, opset=13)
    yield ms("QLinearConcat", *out, *image, u8(2, 1, 5, 4), f32(0.05), zero, axis=1)
    yield ms("QLinearWhere", floats(4) > 0, *image, u8(2, 3, 5, 4), f32(0.05), zero, *out)
    yield case("MatMulInteger", u8(3, 3000), u8(3000, 2))
    yield case("QLinearConv", *image, i8(4, 3, 2, 2), scales[:4], i8(4) * 0, *out, i32(i8(4)), pads=[1, 1, 0, 0])
    yield case("DynamicQuantizeLinear", f32([0, 0]), outputs=3)
    for zeros in (None, u8(5 * 2), uniform(5, 9, 5, 3)):
        yield ms("MatMulNBits", floats(2, 40), u8(5, 3, 8), scales[:15], zeros, K=40, N=5, bits=4, block_size=16)
    yield ms("MatMulNBits", floats(3, 64), u8(24, 2, 32), uniform(0.01, 0.02, 48), u8(48), K=64, N=24, bits=8, block_size=32)
    for bits, zeros in ((4, None), (4, u8(6, 1)), (8, None), (8, u8(6, 2))):
        yield ms("GatherBlockQuantized", u8(6, 4 * bits), i64([[5, 0, -2]]), uniform(0.1, 0.2, 6, 2), zeros, bits=bits, block_size=16)
    yield ms("QLinearConv", *image, i8(6, 4, 2, 2), scales[:6], i8(6) * 0, *out, i32(i8(6)), pads=[1, 1, 0, 0], channels_last=1)


def is_minifloat(value: Any) -> bool:
    return np.asarray(value).dtype.name.startswith("float8")


def write(folder: Path, described: Case) -> None:
    op, inputs, outputs, version, attributes = described
    domain, _, name = op.rpartition(".")
    attributes = dict(attributes)
    compared = attributes.pop("compared", None)
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names, inputs, strict=True) if name]
    node = helper.make_node(name, names, [f"y{i}" * wanted for i, wanted in enumerate(outputs)], domain=domain, **attributes)
    nodes, fed = [node], [] if is_minifloat(inputs[0]) else tensors[:1]  # the protocol carries no minifloat
    if name == "QuantizeLinear" and is_minifloat(inputs[2]):
        nodes.append(helper.make_node("Cast", ["y0"], ["widened"], to=onnx.TensorProto.FLOAT))
    save(folder, nodes, fed, tensors[len(fed) :], version, compared)


def save(
    folder: Path, nodes: list[onnx.NodeProto], fed: list[onnx.TensorProto], weights: list[onnx.TensorProto], version: int, compared: int | None = None
) -> None:
    """Writes a case with up to one input, whose outputs are the last node's."""
    ports = [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in fed]
    graph = helper.make_graph(nodes, "case", ports, [onnx.ValueInfoProto(name=y) for y in nodes[-1].output[:compared] if y], weights)
    opsets = [helper.make_opsetid("", version)] + [helper.make_opsetid(node.domain, 1) for node in nodes if node.domain]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = ort.InferenceSession(model.SerializeToString(), options).run(None, {x.name: numpy_helper.to_array(x) for x in fed})
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    for x in fed:
        onnx.save_tensor(x, data / "input_0.pb")
    for i, result in enumerate(map(numpy_helper.from_array, results)):
        model.graph.output[i].type.CopyFrom(helper.make_tensor_type_proto(result.data_type, result.dims))
        onnx.save_tensor(result, data / f"output_{i}.pb")
    onnx.save(model, folder / "model.onnx")


if __name__ == "__main__":
    ort.set_default_logger_severity(3)
    families = convolutions, sampling, recurrent, others, fusions, extras, hybrid_decoders, minifloats
    for number, described in enumerate(itertools.chain.from_iterable(family() for family in families)):
        write(Path(sys.argv[1], f"{number:03}_{described[0]}"), described)
