"""Triton's own Python client, plain and asyncio, through each of its calls."""

import asyncio
import inspect
import json
import time

import numpy as np
import pytest
import tiny_models
from onnx import TensorProto, helper

http = pytest.importorskip("tritonclient.http")
aio = pytest.importorskip("tritonclient.http.aio")
utils = pytest.importorskip("tritonclient.utils")

X = np.array([[1, 3, 2], [-4, -6, 0.5]], np.float32)


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    return start_module_server("--device", "cpu", "--models", tiny_models.repository(tmp_path_factory.mktemp("models")))


class Awaiting:
    """The asyncio client, with each call awaited."""

    def __init__(self, hostport):
        async def connect():
            return aio.InferenceServerClient(hostport)

        self.loop = asyncio.new_event_loop()
        self.client = self.loop.run_until_complete(connect())

    def __getattr__(self, name):
        return lambda *args, **options: self.loop.run_until_complete(getattr(self.client, name)(*args, **options))


@pytest.fixture(params=["plain", "asyncio"])
def client(request, server):
    client = http.InferenceServerClient(server.hostport) if request.param == "plain" else Awaiting(server.hostport)
    yield client
    client.close()
    if request.param == "asyncio":
        client.loop.close()


def inputs(array=X, binary=True, datatype=None):
    sent = http.InferInput("x", list(array.shape), datatype or utils.np_to_triton_dtype(array.dtype))
    return [sent.set_data_from_numpy(array, binary_data=binary)]


def upload(client, name, model):
    client.load_model(name, config="{}", files={"file:1/model.onnx": model})


def refused(status, words, call, *args, **options):
    with pytest.raises(utils.InferenceServerException) as caught:
        call(*args, **options)
    assert caught.value.status() == str(status) and words in caught.value.message(), caught.value


def index(client, name):
    return [entry for entry in client.get_model_repository_index() if entry["name"] == name]


def test_health(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("scale") and client.is_model_ready("scale", "1")
    assert not any(client.is_model_ready(*model) for model in [("scale", "3"), ("script",), ("absent",)])


def test_metadata(client):
    about = client.get_server_metadata()
    assert about["name"] == "tensord" and about["version"] and {"binary_tensor_data", "statistics"} <= set(about["extensions"])
    rows = {"datatype": "FP32", "shape": [-1, 3]}
    assert client.get_model_metadata("scale") == {
        "name": "scale",
        "versions": ["1", "2"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "x"} | rows],
        "outputs": [{"name": "y"} | rows, {"name": "negated"} | rows],
    }
    assert client.get_model_metadata("scale", "1")["versions"] == ["1"]
    refused(404, "Request for unknown model", client.get_model_metadata, "absent")
    refused(404, "no version", client.get_model_metadata, "scale", "3")


def test_config(client):
    config = client.get_model_config("scale")
    assert config == client.get_model_config("scale", "2")
    assert (config["name"], config["backend"], config["max_batch_size"]) == ("scale", "onnxruntime", 8)
    assert [config["input"][0][field] for field in ("name", "data_type", "dims")] == ["x", "TYPE_FP32", [3]]
    assert config["dynamic_batching"]["priority_levels"] == 2
    client.load_model("scale", config=json.dumps(config))
    assert client.get_model_config("scale") == config
    refused(404, "Request for unknown model", client.get_model_config, "absent")


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_infer(client, binary_in, binary_out):
    asked = [http.InferRequestedOutput("negated", not binary_out), http.InferRequestedOutput("y", binary_out)]
    result = client.infer("scale", inputs(X, binary_in), outputs=asked, request_id="a", priority=1, timeout=10**7)
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * X)
    np.testing.assert_array_equal(result.as_numpy("negated"), -X)
    assert ("data" in result.get_output("y")) != binary_out
    answer = result.get_response()
    assert (answer["id"], answer["model_name"], answer["model_version"]) == ("a", "scale", "2")
    assert answer["parameters"] == {"backend_requested": "cpu", "backend_executed": "cpu"}


def test_versions_and_ensembles(client):
    for name, version, factor in [("scale", "1", 1), ("scale", "", 2), ("plain", "", 5), ("chain", "", 10)]:
        result = client.infer(name, inputs(), version)
        np.testing.assert_array_equal(result.as_numpy("y"), factor * X)
        assert "id" not in result.get_response()


def test_every_datatype(client):
    for name in ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "FP16", "FP32", "FP64"]:
        dtype = np.dtype(utils.triton_to_np_dtype(name))
        if dtype.kind == "f":
            values = [np.finfo(dtype).min, np.finfo(dtype).smallest_subnormal, 1 / 3, np.nan, np.inf, -np.inf]
        else:
            values = [False, True] if name == "BOOL" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        upload(client, "same", tiny_models.unary("Identity", ["n"], helper.np_dtype_to_tensor_dtype(dtype)))
        for array in np.array(values, dtype), np.zeros(0, dtype):
            for binary in True, False:
                result = client.infer("same", inputs(array, binary), outputs=[http.InferRequestedOutput("y", binary)])
                assert result.get_output("y")["datatype"] == name
                np.testing.assert_array_equal(result.as_numpy("y"), array, strict=array.size > 0)
    upload(client, "same", tiny_models.unary("Neg", [2, 3], TensorProto.BFLOAT16))
    np.testing.assert_array_equal(client.infer("same", inputs(datatype="BF16")).as_numpy("y"), -X)


@pytest.mark.parametrize("binary", [True, False])
def test_classification(client, binary):
    result = client.infer("scale", inputs(), outputs=[http.InferRequestedOutput("y", binary, class_count=2)])
    classes = [["6.000000:1:dog", "4.000000:2:bird"], ["1.000000:2:bird", "-8.000000:0:cat"]]
    assert result.as_numpy("y").astype(str).tolist() == classes and result.get_output("y")["datatype"] == "BYTES"


@pytest.mark.parametrize("sent", [None, "gzip", "deflate"])
@pytest.mark.parametrize("answered", [None, "gzip", "deflate"])
def test_compression(client, sent, answered):
    for binary in True, False:
        result = client.infer(
            "scale",
            inputs(X, binary),
            outputs=[http.InferRequestedOutput("y", binary)],
            request_compression_algorithm=sent,
            response_compression_algorithm=answered,
        )
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * X)


def test_stored_tensors(client, server):
    first = client.infer("scale", inputs(), parameters={"store:y": "kept"}, headers={"X-Session": "triton"})
    assert first.as_numpy("y") is None and first.as_numpy("negated") is not None
    second = client.infer("plain", [], parameters={"input:x": "kept"}, headers={"X-Session": "triton"})
    np.testing.assert_array_equal(second.as_numpy("y"), 10 * X)
    refused(404, "kept", client.infer, "plain", [], parameters={"input:x": "kept"})
    assert server.request("DELETE", "/v1/sessions/triton").status == 204


def test_the_decision_is_among_the_parameters(client):
    decision = client.infer("plain", inputs(), query_params={"device": "cuda"}).get_response()["parameters"]
    assert decision["backend_requested"] == "cuda"
    assert (decision["backend_executed"] == "cpu") == bool(decision.get("backend_reason"))


def test_refused_inferences(client):
    refused(404, "Request for unknown model", client.infer, "absent", inputs())
    refused(400, "nothing", client.infer, "scale", inputs(), outputs=[http.InferRequestedOutput("nothing")])
    refused(400, "max_batch_size", client.infer, "scale", inputs(np.zeros((9, 3), np.float32)))
    refused(400, "shape", client.infer, "scale", inputs(np.zeros((1, 4), np.float32)))
    refused(400, '"x"', client.infer, "scale", inputs(X.astype(np.float64)))
    refused(400, '"x"', client.infer, "scale", [])
    refused(400, "takes float32, not string", client.infer, "scale", inputs(np.array([b"text"], object)))
    refused(400, "shared memory", client.infer, "scale", [http.InferInput("x", [1, 3], "FP32").set_shared_memory("region", 12)])
    np.testing.assert_array_equal(client.infer("scale", inputs()).as_numpy("y"), 2 * X)


def test_requests_in_flight_together(server):
    rows = [np.full((1 + i % 3, 3), i, np.float32) for i in range(24)]
    with http.InferenceServerClient(server.hostport, concurrency=8) as client:
        plain = [sent.get_result() for sent in [client.async_infer("scale", inputs(x)) for x in rows]]

    async def gather():
        async with aio.InferenceServerClient(server.hostport) as client:
            return await asyncio.gather(*(client.infer("scale", inputs(x)) for x in rows))

    for x, result in zip(2 * rows, plain + asyncio.run(gather()), strict=True):
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * x)


@pytest.mark.parametrize("kind", [http.InferenceServerClient, aio.InferenceServerClient])
def test_bodies_sent_by_other_means(server, kind):
    body, length = kind.generate_request_body(inputs())
    answer = server.request("POST", "/v2/models/scale/infer", body, {"Inference-Header-Content-Length": str(length)})
    result = kind.parse_response_body(answer.body, header_length=int(answer.headers["Inference-Header-Content-Length"]))
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * X)


def test_statistics(client):
    def counts():
        (entry,) = client.get_inference_statistics("scale", "1")["model_stats"]
        requests = entry["inference_stats"]
        return np.array([entry["inference_count"], entry["execution_count"], *(requests[key]["count"] for key in ("success", "queue", "fail"))])

    before = counts()
    client.infer("scale", inputs(), "1")
    refused(400, "shape", client.infer, "scale", inputs(np.zeros((1, 4), np.float32)), "1")
    assert (counts() - before).tolist() == [2, 1, 1, 1, 1]
    first, second = client.get_inference_statistics("scale")["model_stats"]
    assert (first["version"], second["version"]) == ("1", "2") and abs(first["last_inference"] / 1000 - time.time()) < 600
    assert 2 in [batch["batch_size"] for batch in first["batch_stats"]]
    assert {"scale", "plain", "chain"} <= {entry["name"] for entry in client.get_inference_statistics()["model_stats"]}
    refused(400, "absent", client.get_inference_statistics, "absent")


def test_index(client):
    assert index(client, "scale") == [{"name": "scale", "version": version, "state": "READY"} for version in "12"]
    (failed,) = index(client, "script")
    assert failed["state"] == "UNAVAILABLE" and "python" in failed["reason"]


def test_load_and_unload(client):
    client.unload_model("plain")
    assert not client.is_model_ready("plain") and not client.is_model_ready("chain")
    assert index(client, "plain") == [{"name": "plain", "version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}]
    client.load_model("plain", config='{"max_batch_size": 1}')
    refused(400, "max_batch_size", client.infer, "plain", inputs())
    upload(client, "plain", tiny_models.scale(7))
    refused(400, "cut off", upload, client, "plain", tiny_models.scale(9)[:-20])
    np.testing.assert_array_equal(client.infer("plain", inputs()).as_numpy("y"), 7 * X)
    client.load_model("plain")  # drops the overrides
    np.testing.assert_array_equal(client.infer("plain", inputs()).as_numpy("y"), 5 * X)
    refused(404, "absent", client.load_model, "absent")
    refused(400, "python", client.load_model, "script")
    refused(400, "within the model's folder", client.load_model, "plain", config="{}", files={"file:../model.onnx": b""})


def test_unloading_dependents(client):
    for name in "chain", "plain":
        client.unload_model(name)
    client.load_model("chain")
    assert client.is_model_ready("plain")
    client.unload_model("chain", unload_dependents=True)
    assert [client.is_model_ready(name) for name in ("chain", "plain", "scale")] == [False, False, True]
    for name in "plain", "chain":
        client.load_model(name)


MISSING = {
    "get_trace_settings": [],
    "update_trace_settings": [],
    "get_log_settings": [],
    "update_log_settings": [{}],
    "get_system_shared_memory_status": [],
    "register_system_shared_memory": ["region", "/key", 8],
    "unregister_system_shared_memory": [],
    "get_cuda_shared_memory_status": [],
    "register_cuda_shared_memory": ["region", b"AA==", 0, 8],
    "unregister_cuda_shared_memory": [],
}


def test_calls_for_what_is_missing_say_so(client):
    for call, args in MISSING.items():
        refused(404, "no route", getattr(client, call), *args)


def test_no_call_is_left_out():
    source = inspect.getsource(inspect.getmodule(test_health))
    for kind in http.InferenceServerClient, aio.InferenceServerClient:
        calls = {name for name in vars(kind) if not name.startswith("_")} - set(MISSING)
        assert [name for name in calls if f".{name}(" not in source] == []
