"""Completes the cases of architectures.py with ONNX Runtime: their outputs, and optimised and quantised forms of some.

variants.py DIR   It needs onnxruntime, sympy and onnx-ir.
"""

import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

Feed = dict[str, NDArray[Any]]

# ONNX Runtime's AVX2 kernels saturate on weights of eight bits, so its outputs would be no reference.
SEVEN_BITS = {"reduce_range": True}


def session(path: Path, level: int = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, save_to: Path | str = "") -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(save_to)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(path, options)


def feeds(case: Path) -> Iterator[tuple[Path, Feed]]:
    names = [value.name for value in session(case / "model.onnx").get_inputs()]
    for folder in sorted(case.glob("test_data_set_*")):
        tensors = (onnx.load_tensor(folder / f"input_{i}.pb") for i in range(len(names)))
        yield folder, dict(zip(names, map(onnx.numpy_helper.to_array, tensors), strict=True))


def add_outputs(case: Path) -> None:
    for folder, fed in feeds(case):
        for i, value in enumerate(session(case / "model.onnx").run(None, fed)):
            onnx.save_tensor(onnx.numpy_helper.from_array(value), folder / f"output_{i}.pb")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, case: Path) -> None:
        self.rest = (fed for _, fed in feeds(case))

    def get_next(self) -> Feed | None:
        return next(self.rest, None)


def extended(source: Path, target: Path) -> None:
    session(source, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, target)


def fused(source: Path, target: Path) -> None:
    session(source, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, target)
    optimizer.optimize_model(str(target), "bert", num_heads=4, hidden_size=32, opt_level=0).save_model_to_file(str(target))


def dynamic(source: Path, target: Path) -> None:
    quantization.quantize_dynamic(source, target, **SEVEN_BITS, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def dynamic_extended(source: Path, target: Path) -> None:
    dynamic(source, target.with_suffix(".plain"))
    extended(target.with_suffix(".plain"), target)


def static(form: quantization.QuantFormat) -> Callable[[Path, Path], None]:
    return lambda source, target: quantization.quantize_static(
        source, target, Calibration(source.parent), form, per_channel=True, activation_type=quantization.QuantType.QUInt8, **SEVEN_BITS
    )


def four_bits(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


VARIANTS = {
    "extended": (extended, "bert bert-legacy llama gpt2 resnet mobilenet-legacy vit convnext distilbert-legacy"),
    "fused": (fused, "bert bert-legacy roberta-legacy distilbert-legacy albert-legacy"),
    "dynamic": (dynamic, "bert-legacy resnet-legacy lstm-legacy"),
    "dynamic_extended": (dynamic_extended, "bert-legacy"),
    "qdq": (static(quantization.QuantFormat.QDQ), "resnet-legacy bert-legacy"),
    "qlinear": (static(quantization.QuantFormat.QOperator), "resnet-legacy bert-legacy efficientnet-legacy"),
    "four_bits": (four_bits, "llama bert-legacy"),
}


def main() -> None:
    logging.disable(logging.ERROR)
    root = Path(sys.argv[1])
    for variant, (convert, names) in VARIANTS.items():
        for source in filter(Path.exists, (root / name / "model.onnx" for name in names.split())):
            target = shutil.copytree(source.parent, root / f"{source.parent.name}.{variant}", dirs_exist_ok=True)
            convert(source, target / "model.onnx")
    for model in sorted(root.glob("*/model.onnx")):
        add_outputs(model.parent)


if __name__ == "__main__":
    main()
