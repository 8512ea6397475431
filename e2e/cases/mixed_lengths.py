"""Sends each text model of a folder a crowd of requests, and compares each answer with ONNX Runtime's for that request alone.

    mixed_lengths.py --url URL... MODEL.onnx... [--requests 500] [--longest 40] [--tolerance 1e-4]

The requests have random lengths and row counts; their rows are whole, or padded on either side, or have holes.
A model takes input_ids and attention_mask and gives float32, and each server must have it under its file's name, or its folder's for model.onnx.
"""

import argparse
import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Feed = dict[str, np.ndarray]


def call(url: str) -> Any:
    with urllib.request.urlopen(url) as answer:
        return json.load(answer)


def draw(random: np.random.Generator, inputs: list[Any], longest: int) -> Feed:
    rows, length = random.integers(1, 4), random.integers(1, longest + 1)
    places, cuts = np.arange(length), random.integers(length, size=(rows, 1))
    holes = (random.random((rows, length)) < 0.7) | (places == cuts)
    mask = np.choose(random.integers(4, size=(rows, 1)), [places >= 0, places >= cuts, places <= cuts, holes])
    feed = {}
    for port in inputs:
        shape = [rows, length if isinstance(port.shape[1], str) else port.shape[1]]
        values = mask if "mask" in port.name else random.integers(3, 90, shape) if "input_ids" in port.name else np.zeros(shape)
        feed[port.name] = values.astype(np.int64)
    return feed


def infer(url: str, feed: Feed) -> list[np.ndarray]:
    inputs = [{"name": name, "datatype": "INT64", "shape": x.shape, "data": x.ravel().tolist()} for name, x in feed.items()]
    request = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    with urllib.request.urlopen(f"{url}/infer", request) as answer:
        outputs = json.loads(answer.read(int(answer.headers["Inference-Header-Content-Length"])))["outputs"]
        return [np.frombuffer(answer.read(out["parameters"]["binary_data_size"]), np.float32).reshape(out["shape"]) for out in outputs]


def distance(got: np.ndarray, want: np.ndarray) -> float:
    """Returns the largest error of a token's or a row's vector, relative to the size of all."""
    if got.shape != want.shape or (np.isnan(got) != np.isnan(want)).any():
        return np.inf
    got, want = np.nan_to_num(got), np.nan_to_num(want)
    return float(np.linalg.norm(got - want, axis=-1).max() / np.linalg.norm(want, axis=-1).max())


def check(args: argparse.Namespace, path: Path) -> bool:
    name = path.parent.name if path.stem == "model" else path.stem
    options = onnxruntime.SessionOptions()
    # Its fused attention treats rows that are wholly masked in a way of its own.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    peer, random = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    feeds = [draw(random, peer.get_inputs(), args.longest) for _ in range(args.requests)]
    with ThreadPoolExecutor(8) as pool:
        expected = list(pool.map(lambda feed: peer.run(None, feed), feeds))
    errors = [error_of(url, name, feeds, expected) for url in args.url]
    return max(errors) <= float(args.tolerance)


def error_of(url: str, name: str, feeds: list[Feed], expected: list[Any]) -> float:
    model = f"{url}/v2/models/{name}"
    with ThreadPoolExecutor(len(feeds)) as pool:
        answers = list(pool.map(lambda feed: infer(model, feed), feeds))
    worst = max(distance(*pair) for outputs in zip(answers, expected, strict=True) for pair in zip(*outputs, strict=True))
    runs, mode = call(f"{model}/stats")["model_stats"][0]["execution_count"], call(f"{url}/v1/models/{name}")["batching"]["mode"]
    print(f"{url} {name:24} {mode:7}{runs:4} runs, error {worst:.1e}", flush=True)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", action="append", required=True)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--longest", type=int, default=40)
    parser.add_argument("--tolerance", type=float, default=1e-4)
    args = parser.parse_args()
    verdicts = [check(args, path) for path in args.models]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
