"""Measures how long a server on the CPU takes to load one of the zoo's encoders, and its peak memory, beside ONNX Runtime.

Usage: load.py TENSORD MODEL.onnx   Each figure is the median of five fresh processes, with the file in the page cache.
Times run from the start of tensord's process, or from the making of ONNX Runtime's session, to the answer for one row.
"""

import json
import multiprocessing
import statistics
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import onnxruntime as ort
from launch import memory_bytes, serving

ROUNDS = 5
FEED = {"input_ids": np.arange(1000, 1128)[None], "attention_mask": np.ones((1, 128), np.int64)}

# Seconds until it is loaded and until it has answered, peak bytes, and the answer.
Sample = tuple[float, float, int, list[float]]


def ours(binary: str, model: Path) -> Sample:
    inputs = [{"name": name, "datatype": "INT64", "shape": x.shape, "data": x.tolist()} for name, x in FEED.items()]
    start = time.perf_counter()
    with serving(binary, model, "--device=cpu") as (url, pid):
        loaded = time.perf_counter()
        with urllib.request.urlopen(f"{url}/v2/models/{model.stem}/infer", json.dumps({"inputs": inputs}).encode()) as response:
            answer = json.load(response)["outputs"][0]["data"]
        return loaded - start, time.perf_counter() - start, memory_bytes(pid, "VmHWM"), answer


def peer(model: Path) -> Sample:
    start = time.perf_counter()
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    loaded = time.perf_counter()
    answer = session.run(None, FEED)[0].ravel().tolist()
    return loaded - start, time.perf_counter() - start, memory_bytes("self", "VmHWM"), answer


def main(binary: str, path: str) -> None:
    model = Path(path)
    size = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))
    samples: dict[str, list[Sample]] = {"tensord": [], f"ONNX Runtime {ort.__version__}": []}
    for _ in range(ROUNDS):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            theirs = pool.apply(peer, [model])
        pair = ours(binary, model), theirs
        np.testing.assert_allclose(pair[0][3], theirs[3], rtol=1e-3, atol=1e-4)
        for column, sample in zip(samples.values(), pair, strict=True):
            column.append(sample)
    for name, column in samples.items():
        loaded, answered, peak = map(statistics.median, zip(*(sample[:3] for sample in column), strict=True))
        print(f"{name}: loaded {loaded:.2f} s, first answer {answered:.2f} s, peak {peak / 1e6:.0f} MB, {peak / size:.2f} of {size / 1e6:.0f} MB")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
