"""Measures what the clients cost, each beside a peer on the same server, and checks their answers.

Usage: PYTHONPATH=bench:api/python measure.py TENSORD gibibyte      Python's upload and download of 1 GiB, beside curl's
       PYTHONPATH=bench:api/python measure.py TENSORD MODEL.onnx    a 320 x 256 image in float32, through each of the three clients

The model has one input, [1, 3, height, width]; 256 is 240 padded to a multiple of 32, as detectors need.
The Go and TypeScript parts must be built first, which `make bench-clients` does.
"""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from launch import started

import tensord

TRANSFERS, ROUNDS, REQUESTS = 3, 3, 150
# image.go and image.mjs make the same.
IMAGE = (np.arange(3 * 256 * 320) % 251).astype(np.float32).reshape(1, 3, 256, 320)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def gibibyte(server: tensord.Server) -> None:
    array, url = np.arange(1 << 28, dtype=np.int32), f"{server.url}/v1/tensors/x"
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, array)

        def curl(*args: str) -> None:
            subprocess.run(["curl", "-fsS", "--noproxy", "*", "-o", "/dev/null", *args], check=True)

        server.put("x", array)
        assert np.array_equal(server.get("x"), array)
        for way, ours, peer in [
            ("up", lambda: server.put("x", array), lambda: curl("-T", file.name, url)),
            ("down", lambda: server.get("x"), lambda: curl(f"{url}/data?format=npy")),
        ]:
            python_time, curl_time = map(statistics.median, zip(*[(seconds(ours), seconds(peer)) for _ in range(TRANSFERS)], strict=True))
            print(f"{way}: Python {1 / python_time:.2f} GiB/s, curl {1 / curl_time:.2f} GiB/s, {curl_time / python_time:.0%} of curl's rate")


def ready_made(server: tensord.Server, port: str) -> float:
    """The peer: it writes a request that is already bytes, and does not parse the answer."""
    described = {"name": port, "datatype": "FP32", "shape": IMAGE.shape, "parameters": {"binary_data_size": IMAGE.nbytes}}
    text = json.dumps({"inputs": [described], "parameters": {"binary_data_output": True}}).ljust(256).encode()
    lengths = f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(text) + IMAGE.nbytes}"
    request = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n".encode() + text + IMAGE.tobytes()
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection, connection.makefile("rb") as answer:

        def exchange() -> None:
            connection.sendall(request)
            head = list(iter(answer.readline, b"\r\n"))
            assert b" 200 " in head[0], head
            answer.read(next(int(line.split()[1]) for line in head if line.startswith(b"Content-Length")))

        return statistics.median(seconds(exchange) for _ in range(REQUESTS))


def image(server: tensord.Server, path: str) -> None:
    model = server.put_model("m", path)
    port = model.info()["inputs"][0]["name"]
    plain = {"inputs": [{"name": port, "datatype": "FP32", "shape": IMAGE.shape, "data": IMAGE}]}
    expected = sum(np.float32(output["data"]).sum(dtype=np.float64) for output in server.request("POST", "/v2/models/m/infer", plain)["outputs"])

    def python() -> float:
        np.testing.assert_allclose(sum(output.sum(dtype=np.float64) for output in model.infer({port: IMAGE}).values()), expected, 1e-9)
        return statistics.median(seconds(lambda: model.infer({port: IMAGE})) for _ in range(REQUESTS))

    def program(*command: str | Path) -> float:
        answer = json.loads(subprocess.check_output([*command, server.url, port, str(REQUESTS)]))
        np.testing.assert_allclose(answer["sum"], expected, 1e-9)
        return float(statistics.median(answer["seconds"]))

    clients = {
        "Python": python,
        "Go": lambda: program("bin/bench-clients"),
        "TypeScript, node.ts": lambda: program("node", "bench/clients/image.mjs", "node"),
        "TypeScript over Node's fetch": lambda: program("node", "bench/clients/image.mjs", "client"),
    }
    for name, client in clients.items():
        ours, peer = map(statistics.median, zip(*[(client(), ready_made(server, port)) for _ in range(ROUNDS)], strict=True))
        print(f"{name}: {ours * 1e3:.2f} ms, ready-made bytes {peer * 1e3:.2f} ms, so the client costs {(ours - peer) * 1e3:.2f} ms")


def main(binary: str, what: str) -> None:
    with started(binary, "--device=cpu") as (url, _), tensord.connect(url) as server:
        if what == "gibibyte":
            gibibyte(server)
        else:
            image(server, what)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
