"""Times quantised models on the CPU beside ONNX Runtime, and beside their float32 originals on tensord.

Models come from ONNX Runtime's quantiser with its defaults, and are kept in --folder. The peer is timed with its
default kernels, whose sums may saturate on AVX2, and the answer is compared with its exact ones. One rounding that
falls the other way changes all later layers, so the difference is given as a share of what quantising itself changes.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from against_peers import Arrays, beside_onnx_runtime, output_of, peer_ms, processor, zoo_inputs
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import quantization

CASES = ["minilm.dynamic:1", "minilm.dynamic:8", "resnet50.qdq:1", "resnet50.operator:1", "nbits.0:1", "nbits.4:1", "nbits.0:128"]
SIDE, BLOCK = 2048, 32


def inputs_of(name: str, batch: int) -> Arrays:
    if name == "nbits":
        return {"x": np.random.default_rng(0).standard_normal((batch, SIDE), np.float32)}
    return zoo_inputs("resnet50" if name == "efficientnet" else name, batch)


def save_product(path: Path, node: onnx.NodeProto, **weights: NDArray[Any]) -> None:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", SIDE]) for name in "xy")
    graph = helper.make_graph([node], "product", [x], [y], [numpy_helper.from_array(array, name) for name, array in weights.items()])
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]), path)


def make_nbits(original: Path, path: Path, accuracy_level: int) -> None:
    weights = np.random.default_rng(1).standard_normal((SIDE, SIDE // BLOCK, BLOCK), np.float32)
    save_product(original, helper.make_node("MatMul", ["x", "w"], ["y"]), w=weights.reshape(SIDE, SIDE).T)
    scales = np.abs(weights).max(axis=2, keepdims=True) / 7
    codes = (np.round(weights / scales) + 8).astype(np.uint8)
    node = helper.make_node("MatMulNBits", ["x", "codes", "scales"], ["y"], domain="com.microsoft",
                            K=SIDE, N=SIDE, bits=4, block_size=BLOCK, accuracy_level=accuracy_level)
    save_product(path, node, codes=codes[..., 0::2] | codes[..., 1::2] << 4, scales=scales.ravel())


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Arrays) -> None:
        self.left = [inputs]

    def get_next(self) -> Arrays | None:
        return self.left.pop() if self.left else None


def models(name: str, form: str, options: argparse.Namespace) -> tuple[Path, Path]:
    """Returns the float32 model and the quantised one, which it makes if the folder lacks it."""
    original, path = (options.folder if name == "nbits" else options.zoo) / f"{name}.onnx", options.folder / f"{name}.{form}.onnx"
    if path.exists():
        return original, path
    if name == "nbits":
        make_nbits(original, path, int(form))
        return original, path
    model = onnx.load(original)
    del model.graph.value_info[:]  # the quantiser infers shapes again, and stumbles over those of PyTorch's exporter
    if form == "dynamic":
        quantization.quantize_dynamic(model, path)
    elif form == "qdq":
        quantization.quantize_static(model, path, Calibration(inputs_of(name, 2)), per_channel=True)
    else:  # ONNX Runtime runs this form slowly on x86 unless the activations are unsigned
        quantization.quantize_static(model, path, Calibration(inputs_of(name, 2)), quantization.QuantFormat.QOperator,
                                     per_channel=True, activation_type=quantization.QuantType.QUInt8)
    return original, path


def exact_answer(model: Path, inputs: Arrays) -> NDArray[Any]:
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    settings.log_severity_level = 3
    return np.asarray(onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"]).run(None, inputs)[0])


def measure(text: str, options: argparse.Namespace, scratch: Path) -> str:
    kind, _, batch = text.partition(":")
    name, _, form = kind.partition(".")
    (original, model), inputs = models(name, form, options), inputs_of(name, int(batch))
    arguments = ["--device=cpu", f"--threads={options.threads}"]
    for i, (port, array) in enumerate(inputs.items()):
        np.save(scratch / f"{i}.npy", array)
        arguments.append(f"--input={port}={scratch / f'{i}.npy'}")
    written = output_of(options.tensord, "run", model, *arguments, "--out", scratch / "out").splitlines()[1]
    want = exact_answer(model, inputs)
    share = np.linalg.norm(np.load(written.rpartition(": ")[0]) - want) / np.linalg.norm(exact_answer(original, inputs) - want)
    if not share < 1:
        raise ValueError(f"{text} differs from the peer by {share:.2f} of what quantising changes")

    def our_ms(path: Path) -> float:
        return float(json.loads(output_of(options.tensord, "bench", "model", path, *arguments, f"--time={options.seconds}s", "--json"))["median_ms"])

    case = beside_onnx_runtime(model, inputs, options.threads)
    turns = [(peer_ms(case, options.seconds), our_ms(model), our_ms(original)) for _ in range(options.rounds)]
    peer, ours, floats = np.min(turns, axis=0)
    return f"| {text} | {ours:.4g} | {peer:.4g} | {peer / ours:.2f} × | {floats:.4g} | {share:.1g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, help="MODEL.FORM:BATCH, of dynamic, qdq or operator form; or nbits.ACCURACY_LEVEL:ROWS")
    parser.add_argument("--tensord", type=Path, default=Path("bin/tensord"), help="the binary")
    parser.add_argument("--zoo", type=Path, default=Path("bin/zoo"), help="the folder that export.py wrote to")
    parser.add_argument("--folder", type=Path, default=Path("bin/quantized"), help="where the quantised models are kept")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for both sides")
    parser.add_argument("--rounds", type=int, default=4, help="turns of each side")
    parser.add_argument("--seconds", type=float, default=0.5, help="least length of a turn")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"{processor()}, {options.threads} threads, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Case | tensord, ms | Peer, ms | Speed | tensord in float32, ms | Difference |\n|---|--:|--:|--:|--:|--:|")
    for text in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(text, options, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
