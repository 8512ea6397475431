"""Measures what new shapes cost a server at fp16: its first answer, each new sequence length, and memory after 500 shapes.

Usage: shapes.py TENSORD MODEL.onnx [DEVICE]   The model is one of zoo.py's encoders. Each row holds the
same token and is padded to its length, so all answers must agree with the first.
"""

import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from launch import memory_bytes, serving

SHAPES, LENGTHS = 500, range(1, 513)


@dataclass
class Server:
    url: str
    pid: int
    model: str
    first_row: np.ndarray | None = None

    def ask(self, path: str, body: bytes | None = None) -> Any:
        with urllib.request.urlopen(self.url + path, body) as response:
            return json.load(response)

    def infer(self, batch: int, length: int) -> float:
        """Returns the seconds that an answer took."""
        rows = {"input_ids": [101] + [0] * (length - 1), "attention_mask": [1] + [0] * (length - 1)}
        inputs = [{"name": name, "datatype": "INT64", "shape": [batch, length], "data": row * batch} for name, row in rows.items()]
        body, start = json.dumps({"inputs": inputs}).encode(), time.perf_counter()
        answer = self.ask(f"/v2/models/{self.model}/infer", body)
        seconds, y = time.perf_counter() - start, np.reshape(answer["outputs"][0]["data"], (batch, -1))
        if self.first_row is None:
            self.first_row = y[0]
        np.testing.assert_allclose(y, np.broadcast_to(self.first_row, y.shape), atol=0.02)
        return seconds

    def added_ms(self, batch: int, length: int) -> float:
        """Returns what a shape's first answers take beyond its usual ones. The second records a CUDA graph."""
        times = [self.infer(batch, length) for _ in range(4)]
        return 1e3 * (sum(times) - len(times) * min(times))

    def memory(self) -> str:
        resident = memory_bytes(self.pid, "VmRSS")
        used = [f"{d['id']} {d['memory']['used_bytes'] / 1e6:.0f} MB" for d in self.ask("/v1/devices")["devices"] if d["id"] != "cpu"]
        return ", ".join([f"host {resident / 1e6:.0f} MB", *used])


@contextlib.contextmanager
def started(binary: str, model: Path, device: str, cache: str) -> Iterator[Server]:
    with serving(binary, model, f"--device={device}", "--strict", "--precision=fp16", f"--cache={cache}") as (url, pid):
        yield Server(url, pid, model.stem)


def await_quiet(cache: str) -> None:
    """Waits until the kernels for other sizes, which compile in the background, have stopped arriving."""
    count = -1
    while count != (count := len(list(Path(cache).rglob("*")))):
        time.sleep(1.5)


def main(binary: str, path: str, device: str = "cuda") -> None:
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        with started(binary, Path(path), device, cache) as server:
            server.infer(1, 128)
            print(f"first answer with an empty kernel cache: {time.perf_counter() - start:.2f} s")
            await_quiet(cache)
            print(f"kernels for other sizes are compiled within {time.perf_counter() - start:.1f} s")
        start = time.perf_counter()
        with started(binary, Path(path), device, cache) as server:
            server.infer(1, 128)
            print(f"first answer with a warm one: {time.perf_counter() - start:.2f} s")
            rng = random.Random(1)
            added = {length: server.added_ms(1, length) for length in rng.sample(LENGTHS, len(LENGTHS)) if length != 128}
            worst = ", ".join(f"{added[length]:.0f} ms at {length}" for length in sorted(added, key=added.__getitem__)[-5:])
            print(f"a new length adds {statistics.median(added.values()):.0f} ms at the median, and {added[1]:.0f} ms at 1; the worst are {worst}")
            for shape in (2, 1), (2, 128), (32, 128), (32, 512):
                print(f"the first batch of {shape} adds {server.added_ms(*shape):.0f} ms")
            for count, shape in enumerate(rng.sample([(batch, length) for batch in range(1, 5) for length in LENGTHS], SHAPES), 1):
                for _ in range(2):
                    server.infer(*shape)
                if count % 100 == 0:
                    print(f"after {count} shapes: {server.memory()}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
