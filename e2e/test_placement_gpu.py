"""Where work runs on a machine with a GPU, and what the answers say about it."""

import io
import json
import os
import subprocess

import numpy as np
import pytest

STRICT = "?device=cuda&strict=true"


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server("--cpu-ops", "cumsum")
    cuda = server.request("GET", "/v1/runtime").json()["cuda"]
    if not cuda["available"]:
        give_up = pytest.fail if os.environ.get("TENSORD_REQUIRE_GPU") == "1" else pytest.skip
        give_up(f"needs a GPU: {cuda['unavailable_reason']}")
    return server


def upload(server, name, array, query=""):
    file = io.BytesIO()
    np.save(file, array)
    answer = server.request("PUT", f"/v1/tensors/{name}{query}", file.getvalue())
    assert answer.status in (200, 201), answer.body
    return answer


def step(op, *inputs):
    return {"op": op, "inputs": inputs, "outputs": ["y"]}


def test_a_chain_on_stored_tensors_uploads_nothing(server):
    a, b, c = np.random.default_rng(0).integers(-3, 4, (3, 100_003)).astype(np.float32)
    for name, array in {"a": a, "b": b, "c": c}.items():
        put = upload(server, name, array)
        assert (put.json()["device"], put.headers["X-Transfer-Bytes"]) == ("cuda:0", f"h2d={a.nbytes}, d2h=0")
    chain = {"steps": [step("mul", "a", "b"), step("add", "y", "c"), step("relu", "y"), step("sum", "y")]}
    for cache in ("miss", "hit", "hit"):
        answer = server.request("POST", "/v1/run", chain)
        assert answer.status == 200, answer.body
        assert answer.json()["outputs"][0]["data"] == [np.maximum(a * b + c, 0).sum()]
        assert [answer.headers[name] for name in ("X-Backend-Executed", "X-Backend-Reason-Code", "X-Plan-Cache", "X-Transfer-Bytes")] == [
            "cuda:0",
            None,
            cache,
            "h2d=0, d2h=4",
        ]
    assert server.request("POST", "/v1/plan", chain).json()["peak_bytes"] < a.nbytes


def test_an_operator_kept_off_the_gpu_is_a_host_callback(server):
    upload(server, "x", np.float32([1, 2, 3]))
    mixed = {"steps": [step("mul", "x", 2), step("cumsum", "y"), step("add", "y", 1)]}
    for _ in range(3):
        answer = server.request("POST", "/v1/run?device=cuda", mixed).json()
        assert answer["outputs"][0]["data"] == [3, 7, 13]
        assert (answer["backend"]["executed"], answer["backend"]["reason_code"]) == ("cuda:0+cpu", "unsupported_op")
        assert "cumsum" in answer["backend"]["reason"]
    assert "host_callback" in [s["kind"] for s in server.request("POST", "/v1/plan?device=cuda", mixed).json()["steps"]]
    refused = server.request("POST", "/v1/run" + STRICT, mixed)
    assert (refused.status, refused.json()["code"], refused.headers["X-Backend-Executed"]) == (422, "strict_fallback", "none")


def test_copy_moves_a_tensor_there_and_back(server):
    values = np.arange(3_000_001, dtype=np.int32)
    assert upload(server, "moved", values, "?device=cpu").json()["device"] == "cpu"
    stays = server.request("POST", "/v1/ops/max", {"inputs": ["moved"]}).json()["backend"]
    assert (stays["executed"], stays["reason_code"]) == ("cpu", "inputs_on_cpu")
    for device in ("cuda:0", "cpu"):
        answer = server.request("POST", f"/v1/ops/copy?device={device}", {"inputs": ["moved"], "store": ["moved"]})
        assert answer.json()["stored"][0]["device"] == device
        assert np.array_equal(np.load(io.BytesIO(server.request("GET", "/v1/tensors/moved/data?format=npy").body)), values)


@pytest.mark.usefixtures("server")
def test_doctor_finds_the_gpu_usable(binary):
    ended = subprocess.run([binary, "doctor", "--strict", "--json"], capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    statuses = {check["name"]: check["status"] for check in json.loads(ended.stdout)["checks"]}
    assert [statuses[name] for name in ("cpu", "cuda", "nvrtc", "cuda:0")] == ["ok"] * 4
