"""Mixed load for TENSORD_SOAK_SECONDS: no answer is wrong or a 500, and the server ends as it began.

It runs on the GPU where there is one; set TENSORD_SOAK_SHARED_GPU=1 if other programs use that too. With -s it prints what it counted.
"""

import collections
import itertools
import json
import os
import random
import re
import socket
import threading
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SECONDS = float(os.environ.get("TENSORD_SOAK_SECONDS", "6"))
SHARED_GPU = os.environ.get("TENSORD_SOAK_SHARED_GPU") == "1"
CLIENTS = 6
WIDTH = 64
MIB = 1 << 20


def ok(answer):
    assert answer.status < 300, (answer.status, answer.body)
    return answer


def whole_numbers(rng, rows):
    """Products and sums of these are exact in float32, so answers are compared bit for bit."""
    return np.random.default_rng(rng.getrandbits(32)).integers(-8, 9, (rows, WIDTH)).astype(np.float32)


def step(output, op, *inputs, **attrs):
    return {"op": op, "inputs": inputs, "attrs": attrs, "outputs": [output]}


def scaling_model(factor):
    """x times factor, through 2 MiB of weights."""
    wide = 4096
    weights = {"up": np.eye(WIDTH, wide, dtype=np.float32) * factor, "down": np.eye(wide, WIDTH, dtype=np.float32)}
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", WIDTH]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "up"], ["hidden"]), helper.make_node("MatMul", ["hidden", "down"], ["y"])]
    graph = helper.make_graph(nodes, "scale", [x], [y], [numpy_helper.from_array(w, name) for name, w in weights.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


class Soak:
    def __init__(self, server):
        self.server = server
        self.models = {factor: scaling_model(factor) for factor in (2, 3)}
        self.counts = collections.Counter()
        self.failures = []
        self.clients = itertools.count()
        self.reload(random.Random(0), "")

    def upload(self, name, values, query="", headers=None):
        path = f"/v1/tensors/{name}?format=raw&dtype=float32&shape={len(values)},{WIDTH}{query}"
        ok(self.server.request("PUT", path, values.tobytes(), headers))

    def run(self, headers=None, **body):
        outputs = ok(self.server.request("POST", "/v1/run", body, headers)).json()["outputs"]
        return [np.array(out["data"], np.float64).reshape(out["shape"]) for out in outputs]

    def compute(self, rng, name):
        x, query, shift = whole_numbers(rng, rng.choice([1, 33, 500, 4096])), whole_numbers(rng, 1), rng.randrange(1000)
        self.upload(name, x, rng.choice(["", "&device=cpu"]))
        steps = [step("t", "transpose", name), step("s", "matmul", "q", "t"), step("s", "add", "s", shift), step("s", "relu", "s")]
        (scores,) = self.run(inputs={"q": query.tolist()}, steps=steps, device=rng.choice(["auto", "cuda", "cpu"]))
        assert np.array_equal(scores, np.maximum(query @ x.T + shift, 0))
        ok(self.server.request("DELETE", f"/v1/tensors/{name}"))

    def append(self, rng, name):
        parts = [whole_numbers(rng, 200)] + [whole_numbers(rng, 2) for _ in range(3)]
        self.upload(name, parts[0], "&persist=true")
        for rows in parts[1:]:
            self.run(steps=[step(name, "concat", name, rows.tolist())], store=[name])
        assert ok(self.server.request("GET", f"/v1/tensors/{name}/data?format=raw")).body == np.concatenate(parts).tobytes()
        ok(self.server.request("DELETE", f"/v1/tensors/{name}"))

    def session(self, rng, name):
        headers, x, dropped = {"X-Session": name}, whole_numbers(rng, 8), [rng.randrange(8), rng.randrange(8)]
        self.upload("own", x, "&ttl=10m", headers)
        assert np.array_equal(self.run(headers, steps=[step("y", "delete", "own", dropped)])[0], np.delete(x, dropped, 0))
        ok(self.server.request("DELETE", f"/v1/sessions/{name}"))

    def reload(self, rng, _):
        ok(self.server.request("PUT", "/v1/models/scale", self.models[rng.choice([2, 3])]))

    def infer(self, rng, _):
        x = whole_numbers(rng, rng.randint(1, 8))
        body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}]}
        served = np.reshape(ok(self.server.request("POST", "/v2/models/scale/infer", body)).json()["outputs"][0]["data"], x.shape)
        (chained,) = self.run(inputs={"x": x.tolist()}, steps=[{"model": "scale"}])
        for y in (served, chained):
            assert any(np.array_equal(y, x * factor) for factor in self.models)

    def send(self, request_line, headers, body=b""):
        host, port = self.server.hostport.split(":")
        connection = socket.create_connection((host, int(port)), timeout=60)
        connection.sendall(f"{request_line} HTTP/1.1\r\nHost: {self.server.hostport}\r\n{headers}\r\n\r\n".encode() + body)
        return connection

    def hang_up(self, rng, name):
        """Leaves in the middle of an upload, a run and a download."""
        self.send(f"PUT /v1/tensors/{name}?format=raw&dtype=uint8&shape={4 * MIB}", f"Content-Length: {4 * MIB}", bytes(MIB)).close()
        body = json.dumps({"steps": [step("x", "randn", shape=[256, 256]), step("y", "matmul", "x", "x")]}).encode()
        with self.send("POST /v1/run", f"Content-Length: {len(body)}", body):
            time.sleep(rng.uniform(0, 0.004))
        assert self.server.request("GET", f"/v1/tensors/{name}").status == 404
        self.run(steps=[step(name, "full", shape=[4 * MIB], value=1)], store=[name])
        with self.send(f"GET /v1/tensors/{name}/data?format=npy", "Accept: */*") as connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
            ok(self.server.request("DELETE", f"/v1/tensors/{name}"))

    def subscribe(self, rng, _):
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: c29hayBzb2FrIHNvYWsgcw=="
        with self.send("GET /v1/events?types=tensor,model", upgrade) as connection:
            assert connection.recv(12) == b"HTTP/1.1 101"
            time.sleep(rng.uniform(0, 0.05))

    def client(self, end):
        number = next(self.clients)
        rng = random.Random(number)
        actions = [self.compute] * 4 + [self.infer] * 3 + [self.append, self.session, self.reload, self.hang_up, self.subscribe]
        for turn in itertools.count():
            action = actions[(number + turn) % len(actions)]
            try:
                action(rng, f"client{number}.{turn}")
            except Exception as failure:
                self.failures.append(f"{action.__name__}: {failure!r}")
                raise
            self.counts[action.__name__] += 1
            if self.failures or time.monotonic() > end and turn >= len(actions):
                return

    def load(self, seconds):
        """Runs clients for a time, and returns what the server holds once they have gone."""
        threads = [threading.Thread(target=self.client, args=(time.monotonic() + seconds,)) for _ in range(CLIENTS)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert not self.failures
        self.reload(random.Random(0), "")  # which drops the plans of however many batch sizes there were
        time.sleep(2)  # idle connections and working memory linger
        return self.levels()

    def levels(self):
        metrics = ok(self.server.request("GET", "/metrics")).body.decode()
        statuses = set(re.findall(r'status_code="(\d+)"', metrics))
        assert "200" in statuses and "500" not in statuses
        names = ["go_goroutines", "process_open_fds", "process_resident_memory_bytes"]
        levels = {name: float(re.search(rf"^{name} (\S+)$", metrics, re.MULTILINE)[1]) for name in names}
        for device in ok(self.server.request("GET", "/v1/devices")).json()["devices"]:
            levels[f"{device['id']} held"] = device["memory"].get("held_bytes", 0)
            if device["id"].startswith("cuda") and "used_bytes" in device["memory"] and not SHARED_GPU:
                levels[f"{device['id']} used"] = device["memory"]["used_bytes"]
        return levels


def test_soak(start_server, tmp_path):
    # A small plan cache is full, and so level, by the end of the first third.
    server = start_server("--data", tmp_path, "--max-plans", "32")
    if os.environ.get("TENSORD_REQUIRE_GPU") == "1":
        assert server.request("GET", "/v1/runtime").json()["cuda"]["available"]
    soak = Soak(server)
    warm = soak.load(SECONDS / 3)
    last = soak.load(SECONDS * 2 / 3)
    print(f"\n{dict(soak.counts)}\nwarm {warm}\nlast {last}")

    slack = {"go_goroutines": 4, "process_open_fds": 2, "process_resident_memory_bytes": 48 * MIB, "held": MIB, "used": 128 * MIB}
    for name, level in last.items():
        assert level <= warm[name] + slack[name.split()[-1]], name
    assert "level=ERROR" not in server.log
    assert ok(server.request("GET", "/v1/tensors")).json()["tensors"] == []
    assert len(list((tmp_path / "files").iterdir())) == 1
