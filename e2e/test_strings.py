"""Strings as tensors, as clients send and get them."""

import base64

import numpy as np
import pytest

triton = pytest.importorskip("tritonclient.http")

PICK = {
    "inputs": {"words": {"dtype": "string", "shape": [-1]}, "at": {"dtype": "int64", "shape": [-1], "default": [-1]}},
    "steps": [{"op": "gather", "inputs": ["words", "at"], "outputs": ["picked"]}],
}


def test_upload_append_download_and_restart(start_server, tmp_path):
    server = start_server("--data", tmp_path)
    words = ["猫", "", 'say "hi"\n', "NaN"]
    assert server.request("PUT", "/v1/tensors/w?persist=true", words).json()["dtype"] == "string"
    append = {"steps": [{"op": "concat", "inputs": ["w", ["🦄"]], "outputs": ["w"]}], "store": ["w"]}
    assert server.request("POST", "/v1/run", append).json()["stored"][0]["shape"] == [5]
    server.stop()

    server = start_server("--data", tmp_path)
    assert server.request("GET", "/v1/tensors/w/data").json() == {"dtype": "string", "shape": [5], "data": [*words, "🦄"]}
    assert server.request("GET", "/v1/tensors/w/data?rows=1:2&format=raw").body == bytes(4)
    refused = server.request("GET", "/v1/tensors/w/data?format=npy")
    assert refused.status == 400 and "holds no strings" in refused.json()["error"]


def test_bytes_that_are_no_text_are_never_changed(start_server):
    server = start_server()
    raw = b"\x02\0\0\0\xff\xd8"
    assert server.request("PUT", "/v1/tensors/b?format=raw&dtype=string&shape=1", raw).status == 201
    assert base64.b64decode(server.request("GET", "/v1/tensors/b/data?encoding=base64").json()["base64"]) == raw
    run = {"steps": [{"op": "copy", "inputs": ["b"], "outputs": ["c"]}], "fetch": ["c"], "store": ["c"]}
    for refused in server.request("GET", "/v1/tensors/b/data"), server.request("POST", "/v1/run", run):
        assert refused.status == 400 and "encoding=base64" in refused.json()["error"]
    assert server.request("GET", "/v1/tensors/c").status == 404
    assert base64.b64decode(server.request("POST", "/v1/run?encoding=base64", run).json()["outputs"][0]["base64"]) == raw


def test_tritons_client_sends_and_gets_bytes(start_server):
    server = start_server()
    assert server.request("PUT", "/v1/models/pick", PICK).status == 201
    client = triton.InferenceServerClient(server.hostport)
    assert client.get_model_metadata("pick")["outputs"] == [{"name": "picked", "datatype": "BYTES", "shape": [-1]}]
    for binary, last in (True, b"\xff\0"), (False, b"dog"):
        words = triton.InferInput("words", [2], "BYTES").set_data_from_numpy(np.array([b"cat", last], object), binary)
        assert client.infer("pick", [words]).as_numpy("picked").tolist() == [last]
    result = client.infer("pick", [words], outputs=[triton.InferRequestedOutput("picked", binary_data=False)])
    assert result.get_output("picked")["data"] == ["dog"]
    raw = server.request("POST", "/v2/models/pick/infer", b"\xff\xd8", {"Inference-Header-Content-Length": "0"})
    assert raw.body.endswith(b"\x02\0\0\0\xff\xd8")


def test_a_default_must_fit_its_input(start_server):
    server = start_server()
    for default, words in ([[1]], "not of the input's dtype and shape"), (["a"], "do not convert to int64"):
        graph = {**PICK, "inputs": {**PICK["inputs"], "at": {"dtype": "int64", "shape": [-1], "default": default}}}
        refused = server.request("PUT", "/v1/models/pick", graph)
        assert refused.status == 400 and words in refused.json()["error"]
