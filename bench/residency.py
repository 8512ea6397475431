"""Measures a server whose models do not all fit in its memory. Every answer is checked.

Usage: residency.py TENSORD zipf [--seconds 300] [FLAG...]   30 models of 90 MB, under 1 GiB and then with room for all
       residency.py TENSORD reload MODEL.onnx [FLAG...]      one of the zoo's encoders, evicted before each request
       residency.py TENSORD lazy                             the start of 1,000 small models in lazy mode
       residency.py TENSORD upload                           the peak memory of an upload
       residency.py TENSORD shapes                           the peak memory of many plans
Other flags go to the server.
"""

import argparse
import collections
import http.client
import json
import multiprocessing
import random
import re
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from launch import memory_bytes, serving, started
from onnx import helper, numpy_helper

MODELS, CLIENTS, WIDTH, LAYERS = 30, 32, 768, 38


class Client:
    def __init__(self, url: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
        self.timing = ""

    def call(self, method: str, path: str, body: Any = None) -> Any:
        self.connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body)
        response = self.connection.getresponse()
        data, self.timing = response.read(), response.getheader("Server-Timing", "")
        if response.status >= 300:
            raise RuntimeError(f"{path}: {response.status} {data[:300]!r}")
        return json.loads(data) if data else None

    def infer(self, model: str, **inputs: np.ndarray) -> np.ndarray:
        tensors = [{"name": name, "datatype": "FP32" if x.dtype.kind == "f" else "INT64", "shape": x.shape, "data": x.ravel().tolist()}
                   for name, x in inputs.items()]
        return np.array(self.call("POST", f"/v2/models/{model}/infer", {"inputs": tensors})["outputs"][0]["data"])


def save(path: Path, nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray], shape: list[int | str]) -> None:
    x, y = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape), helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    nodes[-1].output[0] = "y"
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def dense(path: Path, factor: int, width: int, layers: int) -> None:
    """Saves dense layers that rotate a row by one place each, and multiply it by a factor in all."""
    rotation = np.roll(np.eye(width, dtype=np.float32), 1, axis=1)
    weights = {f"w{i}": rotation * (factor if i == layers // 2 else 1) for i in range(layers)}
    nodes = []
    for i in range(layers):
        nodes += [helper.make_node("MatMul", [f"r{i - 1}" if i else "x", f"w{i}"], [f"p{i}"]), helper.make_node("Relu", [f"p{i}"], [f"r{i}"])]
    save(path, nodes, weights, ["rows", width])


def zipf_client(url: str, seed: int, start: float, end: float) -> list[tuple[int, float, str]]:
    """Returns the model, the seconds and the Server-Timing of each request after start."""
    client, chooser, samples = Client(url), random.Random(seed), []
    x = np.random.default_rng(seed).integers(0, 9, (1, WIDTH)).astype(np.float32)
    while (sent := time.time()) < end:
        model = chooser.choices(range(MODELS), [1 / rank for rank in range(1, MODELS + 1)])[0]
        y = client.infer(f"m{model}", x=x)
        if sent > start:
            samples.append((model, time.time() - sent, client.timing))
        np.testing.assert_array_equal(y, np.roll(x[0], LAYERS) * (model + 1))
    return samples


def zipf(binary: str, folder: Path, flags: list[str], seconds: float) -> None:
    with multiprocessing.Pool() as pool:
        pool.starmap(dense, [(folder / f"m{model}.onnx", model + 1, WIDTH, LAYERS) for model in range(MODELS)])
    for limit, length in ("1GiB", seconds), ("4GiB", min(seconds, 30)):
        with started(binary, f"--models={folder}", f"--memory-limit={limit}", *flags) as (url, pid), multiprocessing.Pool(CLIENTS) as pool:
            for model in range(MODELS):
                Client(url).infer(f"m{model}", x=np.zeros((1, WIDTH), np.float32))
            start = time.time() + 2
            samples = [s for part in pool.starmap(zipf_client, [(url, seed, start, start + length) for seed in range(CLIENTS)]) for s in part]
            hottest, every = [took for model, took, _ in samples if model == 0], [took for _, took, _ in samples]
            slowest = sorted(sample for sample in samples if sample[0] == 0)[-max(len(hottest) // 50, 1):]
            phases: collections.Counter[str] = collections.Counter()
            for _, _, timing in slowest:
                phases.update({name: round(float(ms) * 1e3) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", timing)})
            print(f"{limit}: the hottest model's slowest 2% spend",
                  ", ".join(f"{us / len(slowest) / 1e3:.1f} ms in {name}" for name, us in phases.items()))
            with urllib.request.urlopen(f"{url}/metrics") as metrics:
                evictions = dict(re.findall(r'model_evictions_total{[^}]*model="(\w+)"[^}]*} (\d+)', metrics.read().decode()))
            print(f"{limit}: {sum(map(int, evictions.values()))} evictions, {evictions['m0']} of the hottest model")
            print(f"{limit}: {len(samples) / length:.0f} requests a second; the hottest model's median {np.median(hottest) * 1e3:.1f} ms, "
                  f"p99 {np.percentile(hottest, 99) * 1e3:.1f} ms; all models' p99 {np.percentile(every, 99) * 1e3:.0f} ms, "
                  f"longest {max(every) * 1e3:.0f} ms; peak {memory_bytes(pid, 'VmHWM') / 1e6:.0f} MB")


def reload(binary: str, model: Path, flags: list[str]) -> None:
    feed = {"input_ids": np.arange(1000, 1128)[None], "attention_mask": np.ones((1, 128), np.int64)}
    with serving(binary, model, "--model-idle=200ms", *flags) as (url, _):
        client, times = Client(url), []
        first = client.infer(model.stem, **feed)
        for _ in range(9):
            while client.call("GET", f"/v1/models/{model.stem}")["resident"]:
                time.sleep(0.05)
            start = time.perf_counter()
            again = client.infer(model.stem, **feed)
            times.append(time.perf_counter() - start)
            np.testing.assert_array_equal(again, first)
        print(f"median {statistics.median(times) * 1e3:.0f} ms, longest {max(times) * 1e3:.0f} ms; the last: {client.timing}")


def lazy(binary: str, folder: Path, flags: list[str]) -> None:
    for model in range(1000):
        dense(folder / f"m{model}.onnx", model + 1, 64, 4)
    start = time.perf_counter()
    with started(binary, f"--models={folder}", "--model-control-mode=lazy", *flags) as (url, pid):
        print(f"ready after {time.perf_counter() - start:.2f} s, at {memory_bytes(pid, 'VmHWM') / 1e6:.0f} MB")
        client = Client(url)
        for model in range(1000):
            np.testing.assert_array_equal(client.infer(f"m{model}", x=np.ones((1, 64), np.float32)), model + 1)
        print(f"after a request to each: peak {memory_bytes(pid, 'VmHWM') / 1e6:.0f} MB")


def upload(binary: str, folder: Path, flags: list[str]) -> None:
    path = folder / "model"
    dense(path, 2, WIDTH, 4 * LAYERS)
    with started(binary, f"--models={folder}", f"--data={folder / '.data'}", *flags) as (url, pid), path.open("rb") as body:
        client, before, size = Client(url), memory_bytes(pid, "VmHWM"), path.stat().st_size
        client.call("PUT", "/v1/models/m", body)
        uploaded = memory_bytes(pid, "VmHWM") - before
        np.testing.assert_array_equal(client.infer("m", x=np.ones((1, WIDTH), np.float32)), 2)
        answered = memory_bytes(pid, "VmHWM") - before
        print(f"{size / 1e6:.0f} MB add {uploaded / size:.2f} of that to the peak, and {answered / size:.2f} with a request")


def shapes(binary: str, folder: Path, flags: list[str]) -> None:
    """Asks four convolutional models, which pass their input on, for 200 widths each."""
    depth, channels = 60, 16
    kernel = np.zeros((channels, channels, 3, 3))
    kernel[:, :, 1, 1] = np.eye(channels)
    for model in range(4):
        nodes = []
        for i in range(depth):
            nodes += [helper.make_node("Conv", [f"r{i - 1}" if i else "x", f"w{i}"], [f"c{i}"], pads=[1] * 4),
                      helper.make_node("Relu", [f"c{i}"], [f"r{i}"])]
        save(folder / f"m{model}.onnx", nodes, {f"w{i}": kernel for i in range(depth)}, [1, channels, 4, "width"])
    with started(binary, f"--models={folder}", "--memory-limit=256MiB", *flags) as (url, pid):
        client = Client(url)
        for width in range(4, 204):
            for model in range(4):
                np.testing.assert_array_equal(client.infer(f"m{model}", x=np.ones((1, channels, 4, width), np.float32)), 1)
        print(f"peak {memory_bytes(pid, 'VmHWM') / 1e6:.0f} MB under a limit of 256 MiB")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("binary")
    parser.add_argument("what", choices=["zipf", "reload", "lazy", "upload", "shapes"])
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "zipf":
            zipf(args.binary, Path(folder), flags, args.seconds)
        elif args.what == "reload":
            reload(args.binary, args.model, flags)
        else:
            {"lazy": lazy, "upload": upload, "shapes": shapes}[args.what](args.binary, Path(folder), flags)


if __name__ == "__main__":
    main()
