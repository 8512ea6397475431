"""What only a real process shows: flags, signals and memory."""

import http.client
import json
import os
import signal
import socket
import subprocess
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

MIB = 1 << 20


def run(binary, *args, **env):
    return subprocess.run([binary, *args], capture_output=True, text=True, timeout=60, env={**os.environ, **env}, check=False)


def begin(server, path, length, start=b""):
    """Sends the head of an upload and the start of its body."""
    connection = http.client.HTTPConnection(server.hostport, timeout=300)
    connection.putrequest("PUT", path)
    connection.putheader("Content-Length", str(length))
    connection.endheaders(start)
    return connection


def test_flags_win_over_the_environment(start_server):
    server = start_server("--threads", "1", env={"TENSORD_THREADS": "2", "TENSORD_MEMORY_LIMIT": "64MiB"})
    cpu = server.request("GET", "/v1/runtime").json()["cpu"]
    assert (cpu["threads"], cpu["memory_limit_bytes"]) == (1, 64 * MIB)


def test_strict_without_a_gpu_exits_with_the_reason(binary):
    ended = run(binary, "serve", "--addr", "127.0.0.1:0", "--strict", CUDA_VISIBLE_DEVICES="")
    assert ended.returncode == 3
    assert "--strict needs a GPU: " in ended.stderr


def test_doctor(binary):
    ended = run(binary, "doctor", "--json", CUDA_VISIBLE_DEVICES="")
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["cuda"]["available"] is False
    assert run(binary, "doctor", "--strict", CUDA_VISIBLE_DEVICES="").returncode == 3


def test_keys_are_read_again_on_sighup(start_server, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("read secret-old\n")
    server = start_server("--api-keys", keys, "--log-level", "debug")

    def status(key):
        return server.request("GET", "/v1/tensors", headers={"Authorization": f"Bearer {key}"}).status

    keys.write_text("secret-without-role\n")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("could not reload")
    assert (status("secret-old"), status("secret-new")) == (200, 401)
    keys.write_text("read secret-new\n")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("reloaded the API keys")
    assert (status("secret-old"), status("secret-new")) == (401, 200)
    assert "secret" not in server.log


def test_sigterm_fails_readiness_finishes_work_and_closes_subscribers(start_server):
    client = pytest.importorskip("websockets.sync.client")
    closed_cleanly = pytest.importorskip("websockets.exceptions").ConnectionClosedOK
    server = start_server()
    with client.connect(f"ws://{server.hostport}/v1/events?types=tensor") as subscriber:
        assert json.loads(subscriber.recv(10))["type"] == "hello"
        upload = begin(server, "/v1/tensors/a", 1000, b"[1".ljust(999))
        while not any(d["memory"].get("held_bytes") for d in server.request("GET", "/v1/devices").json()["devices"]):
            time.sleep(0.01)
        server.process.send_signal(signal.SIGTERM)
        while (ready := server.request("GET", "/v2/health/ready")).status == 200:
            time.sleep(0.01)
        assert (ready.status, server.request("GET", "/v2/health/live").status) == (503, 200)
        upload.send(b"]")
        assert upload.getresponse().status == 201
        with pytest.raises(closed_cleanly) as closed:
            while True:
                subscriber.recv(10)
        assert closed.value.rcvd.code == 1001
    assert server.process.wait(10) == 0


def test_a_client_that_never_finishes_its_headers_is_dropped(start_server):
    host, port = start_server("--slow-client-timeout", "200ms").hostport.split(":")
    with socket.create_connection((host, int(port)), timeout=10) as connection:
        connection.sendall(b"GET /v1/tensors HTTP/1.1\r\n")
        assert b" 200 " not in connection.recv(100)


def test_refusals_at_the_default_limits_take_little_memory(start_server):
    server = start_server("--device", "cpu")
    packer = zlib.compressobj(9, wbits=31)
    bomb = packer.compress(b"[") + b"".join(packer.compress(b"0," * (MIB // 2)) for _ in range(300)) + packer.flush()
    before = server.memory("VmHWM")
    for method, path, body, headers, status in (
        ("PUT", "/v1/tensors/a", bomb, {"Content-Encoding": "gzip"}, 413),
        ("POST", "/v1/run", b"{" * 1000, {"Content-Length": str(1 << 40)}, 413),
        ("PUT", f"/v1/tensors/a?format=raw&dtype=int8&shape={1 << 40}", b"1" * 1000, {"Content-Length": str(1 << 40)}, 507),
        ("PUT", "/v1/tensors/a", b"[" * MIB, {}, 400),
        ("POST", "/v1/run", {"steps": [{"op": "neg", "inputs": [1]}] * 100_000}, {}, 400),
        ("POST", "/v1/ops/full", {"attrs": {"shape": [17_000_000], "value": 1}}, {}, 400),
        ("POST", "/v1/ops/full", {"attrs": {"shape": [1 << 40], "value": 1}, "store": ["a"]}, {}, 507),
    ):
        start = time.monotonic()
        answer = server.request(method, path, body, headers)
        print(f"{time.monotonic() - start:.3f} s: {answer.json()['error']}")
        assert answer.status == status, answer.body
    assert server.memory("VmHWM") - before < 50e6


def test_a_flood_of_large_bodies_stays_near_the_memory_limit(start_server):
    """TENSORD_FULL_SIZE=1 runs it with 1 GiB, and 200 clients of 200 MiB each."""
    limit, clients = (1024 * MIB, 200) if os.environ.get("TENSORD_FULL_SIZE") == "1" else (256 * MIB, 20)
    server = start_server("--device", "cpu", "--memory-limit", str(limit))
    body = b"[" + b"0.12345," * (limit * 200 // 1024 // 8 - 1) + b"1]"

    def send(_):
        connection = begin(server, "/v1/tensors/a", len(body))
        try:
            connection.send(body)
        except OSError:
            pass  # the answer came first, and the server has stopped listening
        answer = connection.getresponse()
        assert answer.status in (200, 201) or (answer.status, answer.headers["Retry-After"]) == (503, "1"), answer.read()
        connection.close()
        return answer.status

    with ThreadPoolExecutor(clients) as pool:
        statuses = Counter(pool.map(send, range(clients)))
    print(f"{dict(statuses)}; peak {server.memory('VmHWM') // MIB} MiB under a limit of {limit // MIB}")
    assert statuses[201] == 1
    assert server.memory("VmHWM") < 1.5 * limit
