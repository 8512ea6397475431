"""What a refusal at each limit costs, and how work grows below the limits: make build && python bench/limits.py [WORD]

Each case has a server of its own. Time is the client's, and the server's CPU time beside it;
memory is how far the process's peak rises. WORD keeps the cases that have it in their name.
"""

import http.client
import json
import socket
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper

sys.path.append(str(Path(__file__).resolve().parent.parent / "e2e"))
from conftest import Server  # noqa: E402

MIB = 1 << 20
GZIP = {"Content-Encoding": "gzip"}


@dataclass
class Request:
    line: str
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.body is not None and not isinstance(self.body, bytes):
            self.body = json.dumps(self.body).encode()


@dataclass
class Case:
    """Requests to measure, after some that prepare them. Each of held is an unfinished request on a connection of its own."""

    measured: list[Request]
    status: int = 200
    flags: str = ""
    before: list[Request] = field(default_factory=list)
    held: list[bytes] = field(default_factory=list)


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def send(connection: http.client.HTTPConnection, request: Request) -> tuple[int, bytes]:
    method, path = request.line.split()
    connection.request(method, path, request.body, request.headers)
    answer = connection.getresponse()
    return answer.status, answer.read()


@contextmanager
def prepared(case: Case) -> Iterator[tuple[Server, http.client.HTTPConnection]]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder) / "log", "--device", "cpu", "--data", Path(folder) / "data", *case.flags.split())
        try:
            connection = http.client.HTTPConnection(server.hostport, timeout=300)
            for request in case.before:
                status, body = send(connection, request)
                assert status < 300, body
            held = [socket.create_connection((connection.host, connection.port)) for _ in case.held]
            for other, start in zip(held, case.held, strict=True):
                other.sendall(start)
                time.sleep(0.2)
            yield server, connection
        finally:
            server.process.kill()
            server.process.wait()


def measure(case: Case) -> Cost:
    with prepared(case) as (server, connection):
        cpu_clock = ~server.process.pid << 3 | 2  # as clock_getcpuclockid makes it
        memory, cpu, start = server.memory("VmHWM"), time.clock_gettime(cpu_clock), time.monotonic()
        for request in case.measured:
            status, body = send(connection, request)
            assert status == case.status, (status, body[:500])
        return Cost(time.monotonic() - start, time.clock_gettime(cpu_clock) - cpu, max(server.memory("VmHWM") - memory, 0) / 1e6)


def bomb(start: bytes, filler: bytes, mebibytes: int) -> bytes:
    """Packs one MiB of filler, and repeats that."""
    packer = zlib.compressobj(9, wbits=31)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + (packer.compress(filler * (MIB // len(filler))) + packer.flush(zlib.Z_FULL_FLUSH)) * mebibytes


def chunked(body: bytes) -> bytes:
    return b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)


def npy_header(count: int) -> bytes:
    return b"\x93NUMPY\x01\x00\x76\x00" + f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({count},)}}".encode().ljust(117) + b"\n"


def chain_model(nodes: int) -> bytes:
    chain = [helper.make_node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(nodes)]
    first, last = (helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [1]) for n in (0, nodes))
    model = helper.make_model(helper.make_graph(chain, "chain", [first], [last]), opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def step(output: str, op: str, *inputs: Any, **attrs: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "attrs": attrs, "outputs": [output]}


def chain_run(steps: int) -> Request:
    return Request("POST /v1/run", {"inputs": {"x": [1, 2]}, "steps": [step("x", "sin", "x")] * steps})


def full(name: str, *shape: int) -> Request:
    return Request("POST /v1/ops/full", {"attrs": {"shape": shape, "value": 0.1}, "store": [name]})


def put(name: str, session: str = "") -> Request:
    return Request(f"PUT /v1/tensors/{name}", [1], {"X-Session": session} if session else {})


def refused(status: int, line: str, body: Any = None, headers: dict[str, str] | None = None, **rest: Any) -> Case:
    return Case([Request(line, body, headers or {})], status, **rest)


UPLOAD, RUN, INFER = "PUT /v1/tensors/a", "POST /v1/run", "POST /v2/models/m/infer"
MODEL = [Request("PUT /v1/models/m", chain_model(1))]
TERABYTE = {"Content-Length": str(1 << 40)}
BINARY_INPUT = json.dumps({"inputs": [{"name": "v0", "datatype": "FP32", "shape": [1], "parameters": {"binary_data_size": 4}}]}).encode()
ENDLESS = [step("a", "full", shape=[10**8, 1], value=1), step("b", "transpose", "a"), step("c", "mul", "a", "b"), step("d", "sum", "c")]

REFUSALS: dict[str, Callable[[], Case]] = {
    "JSON body of 300 MiB": lambda: refused(413, RUN, b" " * (300 * MIB)),
    "JSON body of 300 MiB, in chunks": lambda: refused(413, RUN, chunked(b" " * (300 * MIB)), {"Transfer-Encoding": "chunked"}),
    "JSON body, false Content-Length": lambda: refused(413, RUN, b"{", TERABYTE),
    "JSON body, gzip bomb": lambda: refused(413, UPLOAD, bomb(b"[", b"0,", 16_000), GZIP),
    "CSV body, gzip bomb": lambda: refused(413, UPLOAD, bomb(b"", b"0,1\n", 16_000), GZIP),
    "inference, gzip bomb": lambda: refused(413, INFER, bomb(b"{", b" ", 16_000), GZIP, before=MODEL),
    "binary inference, gzip bomb": lambda: refused(
        413, INFER, bomb(BINARY_INPUT, b"\0", 16_000), GZIP | {"Inference-Header-Content-Length": str(len(BINARY_INPUT))}, before=MODEL
    ),
    "npy body, false Content-Length": lambda: refused(507, UPLOAD, npy_header(1 << 40), TERABYTE),
    "npy body, gzip bomb": lambda: refused(507, UPLOAD, bomb(npy_header(1 << 40), b"\0", 16_000), GZIP),
    "npy body, gzip bomb behind a small shape": lambda: refused(400, UPLOAD, bomb(npy_header(1), b"\0", 16_000), GZIP),
    "model, false Content-Length": lambda: refused(507, "PUT /v1/models/m", b"\x08", TERABYTE),
    "model, gzip bomb": lambda: refused(413, "PUT /v1/models/m", bomb(chain_model(1), b"\0", 16_000), GZIP),
    "model load, gzip bomb": lambda: refused(413, "POST /v2/repository/models/m/load", bomb(b"{", b" ", 16_000), GZIP),
    "memory for a run": lambda: Case([full("a", 1 << 40)], 507),
    "values in an answer": lambda: refused(400, "GET /v1/tensors/a/data", before=[full("a", 17_000_000)]),
    "tensors": lambda: Case([put("b")], 507, "--max-tensors 1", [put("a")]),
    "sessions": lambda: Case([put("a", "two")], 507, "--max-sessions 1", [put("a", "one")]),
    "rank": lambda: refused(400, UPLOAD, {"shape": [1] * 1_000_000, "data": [1]}),
    "nesting": lambda: refused(400, UPLOAD, b"[" * MIB),
    "steps": lambda: Case([chain_run(100_000)], 400),
    "nodes": lambda: refused(400, "PUT /v1/models/m", chain_model(400_000)),
    "run time": lambda: refused(400, RUN, {"steps": ENDLESS}),
    "waiting requests": lambda: Case([put("a")], 503, "--max-waiting 1", held=[b"PUT /v1/tensors/b HTTP/1.1\r\nHost:\r\nContent-Length: 9\r\n\r\n["]),
    "subscribers": lambda: refused(
        503,
        "GET /v1/events/next?timeout_ms=5000",
        flags="--max-subscribers 1",
        held=[b"GET /v1/events/next?timeout_ms=60000 HTTP/1.1\r\nHost:\r\n\r\n"],
    ),
}


def model_run(nodes: int) -> Case:
    run = Request(RUN, {"inputs": {"v0": [1]}, "steps": [{"model": "m"}]})
    return Case([Request("PUT /v1/models/m", chain_model(nodes)), run], before=MODEL)


def appends(count: int) -> Case:
    append = Request("POST /v1/ops/concat", {"inputs": ["a", [[0.5] * 384]], "store": ["a"]})
    return Case([append] * count, before=[Request(UPLOAD + "?persist=true", [[0.5] * 384])])


# The usual size, and the case for a size.
GROWTH: dict[str, tuple[int, Callable[[int], Case]]] = {
    "values in a JSON upload": (1_500_000, lambda n: Case([Request(UPLOAD, b"[" + b"0.12345," * n + b"1]")], 201)),
    "rows in a CSV upload": (200_000, lambda n: Case([Request(UPLOAD, b"0.12345,1,2,3.5\n" * n)], 201)),
    "bytes in an npy upload": (50_000_000, lambda n: Case([Request(UPLOAD, npy_header(n) + bytes(n))], 201)),
    "values in a JSON answer": (1_500_000, lambda n: Case([Request("GET /v1/tensors/a/data")], before=[full("a", n)])),
    "steps in a run": (1000, lambda n: Case([chain_run(n)])),
    "nodes in a model": (10_000, model_run),
    "tensors": (5000, lambda n: Case([put(f"t{i}") for i in range(n)], 201)),
    "sessions": (5000, lambda n: Case([put("a", f"s{i}") for i in range(n)], 201)),
    "persisted tensors": (300, lambda n: Case([put(f"t{i}?persist=true") for i in range(n)], 201)),
    "persisted appends": (300, appends),
}


def main() -> None:
    word = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Refusal | Status | s | CPU s | MB |\n|---|---|---|---|---|")
    for name, make in REFUSALS.items():
        if word in name:
            cost = measure(case := make())
            print(f"| {name} | {case.status} | {cost.seconds:.3f} | {cost.cpu_seconds:.3f} | {cost.megabytes:.0f} |", flush=True)
    print("\n| Growth | Usual size | CPU s | at ten times | MB | at ten times |\n|---|---|---|---|---|---|")
    for name, (size, sized) in GROWTH.items():
        if word in name:
            usual, large = measure(sized(size)), measure(sized(10 * size))
            figures = f"{usual.cpu_seconds:.3f} | {large.cpu_seconds:.3f} | {usual.megabytes:.0f} | {large.megabytes:.0f}"
            print(f"| {name} | {size:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
