"""Models that work on stored tensors: a decoder with its caches, and an encoder before a search."""

import io
import json
import re
import time

import numpy as np
import onnxruntime as ort
import pytest

CACHES = [f"{kind}_{layer}" for layer in range(2) for kind in ("key", "value")]


@pytest.fixture(scope="module")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="module")
def server(start_module_server, kernel_cache):
    return start_module_server("--cache", kernel_cache)


def compiled(kernel_cache):
    return {path for path in kernel_cache.rglob("*") if path.is_file()}


def await_background_compiling(kernel_cache):
    """A model's first inference has its kernels for other sizes built, which no token waits for."""
    before = None
    while before != (before := compiled(kernel_cache)):
        time.sleep(2)


def send(server, device, method, path, body):
    answer = server.request(method, f"{path}?device={device}&strict=true", body)
    assert answer.status in (200, 201), answer.body
    return answer


def run(server, device, body, path="/v1/run"):
    answer = send(server, device, "POST", path, body)
    assert answer.headers["X-Backend-Executed"] == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    return answer


def store(server, device, name, array):
    np.save(file := io.BytesIO(), array)
    send(server, device, "PUT", f"/v1/tensors/{name}", file.getvalue())


def load(server, device, shared, name):
    """Serves a model, and returns ONNX Runtime's session of it."""
    path = shared / "models" / name / "model.onnx"
    send(server, device, "PUT", f"/v1/models/{name}", path.read_bytes())
    return ort.InferenceSession(path, providers=["CPUExecutionProvider"])


def transferred(answer):
    return map(int, re.fullmatch(r"h2d=(\d+), d2h=(\d+)", answer.headers["X-Transfer-Bytes"]).groups())


def step_through_run(server, device, fed):
    step = {"model": "llama-step", "feed": {f"past_{c}": c for c in CACHES}, "take": {f"present_{c}": c for c in CACHES}}
    body = {"inputs": fed, "steps": [step], "fetch": ["logits"], "store": CACHES}
    return body, run(server, device, body)


def step_through_protocol(server, device, fed):
    body = {
        "inputs": [{"name": name, "datatype": "INT64", "shape": np.shape(data), "data": data} for name, data in fed.items()],
        "parameters": {f"input:past_{c}": c for c in CACHES} | {f"store:present_{c}": c for c in CACHES},
    }
    return body, run(server, device, body, "/v2/models/llama-step/infer")


@pytest.mark.parametrize("step", [step_through_run, step_through_protocol])
def test_decoding_with_stored_caches(server, device, shared, kernel_cache, step):
    peer = load(server, device, shared, "llama-step")
    caches = {f"past_{c}": np.zeros((1, 2, 0, 16), np.float32) for c in CACHES}
    for name in CACHES:
        store(server, device, name, caches[f"past_{name}"])
    tokens = [1]
    for position in range(20):
        fed = {"input_ids": [tokens[-1:]], "attention_mask": [[1] * (position + 1)], "position_ids": [[position]]}
        expected, *present = peer.run(None, {name: np.array(data) for name, data in fed.items()} | caches)
        caches = dict(zip(caches, present, strict=True))
        if position == 3 and device == "cuda" and step is step_through_protocol:
            await_background_compiling(kernel_cache)
        known = compiled(kernel_cache)
        body, answer = step(server, device, fed)

        (logits,) = answer.json()["outputs"]
        np.testing.assert_allclose(logits["data"], expected.ravel(), rtol=1e-3, atol=1e-4)
        tokens.append(int(np.argmax(logits["data"])))
        assert tokens[-1] == expected.argmax()
        up, down = transferred(answer)
        assert len(json.dumps(body)) < 1024 and up < 1024 and down <= expected.nbytes
        assert position < 1 or step is step_through_run or answer.headers["X-Plan-Cache"] == "hit"
        assert position < 3 or compiled(kernel_cache) == known, f"token {position} compiled a kernel"
    assert device == "cpu" or known
    for name in CACHES:
        kept = np.load(io.BytesIO(server.request("GET", f"/v1/tensors/{name}/data?format=npy").body))
        np.testing.assert_allclose(kept, caches[f"past_{name}"], rtol=1e-3, atol=1e-4)


SEARCH = {
    "inputs": {"ids": [[101, 75, 92, 102]], "attention_mask": [[1, 1, 1, 1]]},
    "steps": [
        {"model": "bert", "feed": {"input_ids": "ids"}},
        {"op": "mean", "inputs": ["y"], "attrs": {"axis": 1}, "outputs": ["q"]},
        {"op": "transpose", "inputs": ["docs"], "outputs": ["t"]},
        {"op": "matmul", "inputs": ["q", "t"], "outputs": ["s"]},
        {"op": "topk", "inputs": ["s"], "attrs": {"k": 5}, "outputs": ["score", "row"]},
    ],
    "fetch": ["score", "row"],
    "store": ["q"],
}


def test_search_after_a_model(server, device, shared, kernel_cache):
    ids, mask = map(np.array, SEARCH["inputs"].values())
    query = load(server, device, shared, "bert").run(None, {"input_ids": ids, "attention_mask": mask})[0].mean(1)[0]
    docs = np.random.default_rng(0).standard_normal((100_003, 64), np.float32)
    known = None
    for rows in (100, 101, 102, 1024, 4099, 20_000, len(docs)):
        store(server, device, "docs", docs[:rows])
        answer = run(server, device, SEARCH)

        score, row = answer.json()["outputs"]
        expected = docs[:rows] @ query
        assert row["data"] == np.argsort(-expected)[:5].tolist()
        np.testing.assert_allclose(score["data"], expected[row["data"]], rtol=1e-3, atol=1e-4)
        assert list(transferred(answer)) == ([ids.nbytes + mask.nbytes, 5 * (4 + 8)] if device == "cuda" else [0, 0])
        known = compiled(kernel_cache) if known is None else known
        assert compiled(kernel_cache) == known, f"{rows} rows compiled a kernel"
    assert device == "cpu" or known


def test_search_after_a_model_is_one_plan(server, shared):
    load(server, "cpu", shared, "bert")
    store(server, "cpu", "docs", np.zeros((1000, 64), np.float32))
    answer = server.request("POST", "/v1/plan?arch=90&device=cuda&strict=true", SEARCH)
    assert answer.status == 200, answer.body
    plan = answer.json()
    assert {"gather", "matmul", "argsort"} <= {node["op"] for node in plan["nodes"]}
    kinds = [step["kind"] for step in plan["steps"]]
    assert "host_callback" not in kinds and kinds.index("barrier") == len(kinds) - 1
    # The scores and the rows.
    assert sorted(step["size_bytes"] for step in plan["steps"] if step.get("dir") == "d2h") == [20, 40]
