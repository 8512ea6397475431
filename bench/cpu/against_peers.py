"""Times the CPU backend beside ONNX Runtime, and its matmul beside NumPy, and prints a Markdown table.

The two sides take turns, since a shared machine changes its speed within a minute, and each counts with its best
median. They get the same file, inputs and threads, and their answers are compared. A speed is the peer's time over
ours, so above 1 tensord is faster.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from graphs import GRAPHS, Arrays, noise
from numpy.typing import NDArray

ZOO_CASES = ["minilm:1", "minilm:8", "bert:1", "bert:8", "resnet50:1", "vit:1"]
SMALL_CASES = ["suppression", "efficientnet:1", "convnext:1", "detector:1"]
OPERATOR_CASES = [name for name in GRAPHS if name not in SMALL_CASES]
PRODUCT_CASES = ["matmul:1024", "matmul:2048"]
SEQUENCE = 128
IMAGE_SIDES = {"resnet50": 224, "vit": 224, "efficientnet": 224, "convnext": 224, "detector": 640}
# The peers' threads spin for a while after their work, and would take cores from the other side's turn.
SETTLE_SECONDS = 0.15


@dataclass
class Case:
    model: Path
    inputs: Arrays
    peer: Callable[[], list[NDArray[Any]]]


def beside_onnx_runtime(model: Path, inputs: Arrays, threads: int) -> Case:
    options = onnxruntime.SessionOptions()  # all optimisations are on by default
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return Case(model, inputs, lambda: session.run(None, inputs))


def zoo_inputs(name: str, batch: int) -> Arrays:
    random = np.random.default_rng(0)
    if name in IMAGE_SIDES:
        return {"x": random.standard_normal((batch, 3, IMAGE_SIDES[name], IMAGE_SIDES[name]), np.float32)}
    mask = np.ones((batch, SEQUENCE), np.int64)
    mask[:, 120:] = 0
    return {"input_ids": random.integers(0, 30000, (batch, SEQUENCE)), "attention_mask": mask}


def recorded_inputs(folder: Path) -> Arrays:
    """Reads the first inputs of a folder in ONNX's test-case layout. A model without any gets noise."""
    graph = onnx.load(folder / "model.onnx").graph
    weights = {weight.name for weight in graph.initializer}
    if not (folder / "test_data_set_0").exists():
        return {port.name: noise(*(axis.dim_value for axis in port.type.tensor_type.shape.dim)) for port in graph.input}
    names = [port.name for port in graph.input if port.name not in weights]
    return {name: onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb")) for i, name in enumerate(names)}


def product(size: int, scratch: Path) -> Case:
    a, b, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [size, size]) for name in "aby")
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["a", "b"], ["y"])], "matmul", [a, b], [y])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), scratch / "matmul.onnx")
    left, right, out = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
    return Case(scratch / "matmul.onnx", {"a": left, "b": right}, lambda: [np.matmul(left, right, out=out)])


def open_case(text: str, options: argparse.Namespace, scratch: Path) -> Case:
    name, _, size = text.partition(":")
    if name == "matmul":
        return product(int(size), scratch)
    if name in GRAPHS:
        model, inputs = GRAPHS[name]()
        onnx.save(model, scratch / f"{name}.onnx")
        return beside_onnx_runtime(scratch / f"{name}.onnx", inputs, options.threads)
    if size:
        return beside_onnx_runtime(options.zoo / f"{name}.onnx", zoo_inputs(name, int(size)), options.threads)
    return beside_onnx_runtime(Path(text, "model.onnx"), recorded_inputs(Path(text)), options.threads)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def peer_ms(case: Case, seconds: float) -> float:
    """Follows `tensord bench model`: a quarter of the time to warm up, then the median of five runs or more."""
    for least, span in ((2, seconds / 4), (5, seconds)):
        times: list[float] = []
        while len(times) < least or sum(times) < span:
            start = time.perf_counter()
            case.peer()
            times.append(time.perf_counter() - start)
    time.sleep(SETTLE_SECONDS)
    return statistics.median(times) * 1e3


def checked_difference(ours: list[NDArray[Any]], peers: list[NDArray[Any]]) -> float:
    """Returns the largest difference of any output, relative to that output's largest value."""
    worst = 0.0
    for got, want in zip(ours, peers, strict=True):
        if got.shape != want.shape:
            raise ValueError(f"an output has the shape {got.shape}, and the peer's {want.shape}")
        difference = float(np.abs(got.astype(np.float64) - want).max() / np.abs(want).max())
        if not difference <= (1e-2 if want.dtype == np.float16 else 1e-4):
            raise ValueError(f"an output differs from the peer's by {difference:.1e} of its largest value")
        worst = max(worst, difference)
    return worst


def measure(text: str, options: argparse.Namespace, scratch: Path) -> tuple[float, float, float]:
    """Returns our milliseconds, the peer's, and the difference of the answers."""
    case = open_case(text, options, scratch)
    arguments = [str(case.model), "--device=cpu", f"--threads={options.threads}"]
    for i, (name, array) in enumerate(case.inputs.items()):
        np.save(scratch / f"{i}.npy", array)
        arguments.append(f"--input={name}={scratch / f'{i}.npy'}")
    written = output_of(options.tensord, "run", *arguments, "--out", scratch / "out").splitlines()[1:]
    difference = checked_difference([np.load(line.rpartition(": ")[0]) for line in written], case.peer())
    ours, peers = [], []
    for _ in range(options.rounds):
        peers.append(peer_ms(case, options.seconds))
        ours.append(json.loads(output_of(options.tensord, "bench", "model", *arguments, f"--time={options.seconds}s", "--json"))["median_ms"])
    return min(ours), min(peers), difference


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="MODEL:BATCH of zoo.py, matmul:SIZE, a name of graphs.py, or a folder in ONNX's test-case layout")
    parser.add_argument("--tensord", type=Path, default=Path("bin/tensord"), help="the binary")
    parser.add_argument("--zoo", type=Path, default=Path("bin/zoo"), help="the folder that zoo.py exported to")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for tensord and ONNX Runtime; NumPy follows OPENBLAS_NUM_THREADS")
    parser.add_argument("--rounds", type=int, default=4, help="turns of each side")
    parser.add_argument("--seconds", type=float, default=0.5, help="least length of a turn")
    options = parser.parse_args()
    if not options.cases:
        shared = os.environ.get("TENSORD_SHARED")
        trained = sorted(str(folder) for folder in Path(shared).glob("*-models/*")) if shared else []
        options.cases = ZOO_CASES + trained + SMALL_CASES + OPERATOR_CASES + PRODUCT_CASES
    return options


def main() -> None:
    options = parse_options()
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        if variable in os.environ and any(text.startswith("matmul:") for text in options.cases):
            sys.exit(f"unset {variable}: it keeps NumPy from choosing its best kernels")
    print(f"{processor()}, {options.threads} threads, ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}\n")
    print("| Case | tensord, ms | Peer, ms | Speed | Difference |\n|---|--:|--:|--:|--:|")
    speeds = {}
    for text in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            ours, peer, difference = measure(text, options, Path(scratch))
        speeds[text] = peer / ours
        print(f"| {Path(text).name} | {ours:.4g} | {peer:.4g} | {speeds[text]:.2f} × | {difference:.0e} |", flush=True)
    for group in ZOO_CASES, [text for text in speeds if Path(text).is_dir()] + SMALL_CASES:
        if all(text in speeds for text in group):
            names = ", ".join(Path(text).name for text in group)
            print(f"\nGeometric mean of {names}: {statistics.geometric_mean(speeds[text] for text in group):.2f} ×")


if __name__ == "__main__":
    main()
