"""Other people's clients of the inference protocol, unchanged. .ci/checks/35-clients.sh installs them."""

import asyncio
import importlib.util
import json
import queue
import shutil
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import tiny_models

pytest.importorskip("grpc")
grpc = pytest.importorskip("tritonclient.grpc")
aio = pytest.importorskip("tritonclient.grpc.aio")
utils = pytest.importorskip("tritonclient.utils")

X = np.array([[1, 3, 2], [-4, -6, 0.5]], np.float32)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tiny_models.repository(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(start_module_server, models):
    return start_module_server("--device", "cpu", "--grpc-addr", "127.0.0.1:0", "--models", models)


@pytest.fixture
def client(server):
    with grpc.InferenceServerClient(server.grpc) as client:
        yield client


def inputs(array=X):
    return [grpc.InferInput("x", list(array.shape), utils.np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)]


def refused(status, words, call, *args, **options):
    with pytest.raises(utils.InferenceServerException) as caught:
        call(*args, **options)
    assert caught.value.status() == f"StatusCode.{status}" and words in caught.value.message(), caught.value


def test_metadata(server, client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("scale", "1")
    assert not client.is_model_ready("script") and not client.is_model_ready("none")
    assert client.get_server_metadata(as_json=True) == server.request("GET", "/v2").json()
    metadata = client.get_model_metadata("scale")
    assert (metadata.versions, metadata.inputs[0].datatype, metadata.outputs[1].shape) == (["1", "2"], "FP32", [-1, 3])
    refused("NOT_FOUND", "unknown model", client.get_model_metadata, "none")
    assert {(model.name, model.state) for model in client.get_model_repository_index().models} >= {("plain", "READY"), ("script", "UNAVAILABLE")}


CONFIG = """
    name: "full" backend: "onnxruntime" runtime: "r" max_batch_size: 4 default_model_filename: "model.onnx"
    version_policy { specific { versions: [1] } }
    input { name: "x" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [3, 1] reshape { shape: [3] } }
    output { name: "y" data_type: TYPE_FP32 dims: [1, 3] reshape { shape: [3] } label_filename: "labels" }
    instance_group { name: "g" kind: KIND_CPU count: 2 profile: "p" host_policy: "h" rate_limiter { priority: 3 resources { name: "r" count: 2 } } }
    dynamic_batching {
        preferred_batch_size: [2] max_queue_delay_microseconds: 5 preserve_ordering: true priority_levels: 3 default_priority_level: 2
        priority_queue_policy { key: 1 value { timeout_action: DELAY default_timeout_microseconds: 9
            allow_timeout_override: true max_queue_size: 7 } }
    }
    optimization { priority: PRIORITY_MAX cuda { graphs: true output_copy_stream: true } eager_batching: true input_pinned_memory { enable: true } }
    parameters { key: "precision" value { string_value: "exact" } }
    model_warmup { name: "w" batch_size: 1 count: 2 inputs { key: "x" value { data_type: TYPE_FP32 dims: [3, 1] zero_data: true } } }
    metric_tags { key: "a" value: "b" } cc_model_filenames { key: "7.5" value: "c" } response_cache { enable: true }
    model_transaction_policy {} model_operations { op_library_filename: "o" }
"""


def test_load_and_config(client):
    from google.protobuf import json_format, text_format

    config = text_format.Parse(CONFIG, grpc.model_config_pb2.ModelConfig())
    text = json_format.MessageToJson(config, preserving_proto_field_name=True)
    client.load_model("full", config=text, files={"file:1/model.onnx": tiny_models.scale(3), "file:labels": b"a\n"})
    config.platform = "onnxruntime_onnx"
    served = client.get_model_config("full").config
    served.DiscardUnknownFields()
    assert served == config
    assert client.get_model_config("chain").config.ensemble_scheduling.step[1].input_map == {"x": "t"}
    client.unload_model("full", unload_dependents=True)
    assert not client.is_model_ready("full")
    refused("INVALID_ARGUMENT", "", client.load_model, "full", config="{", files={"file:1/model.onnx": b"x"})


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_infer(client, compression):
    large = np.arange(3 << 20, dtype=np.float32).reshape(-1, 3)
    result = client.infer("plain", inputs(large), request_id="7", compression_algorithm=compression, priority=1, timeout=10**6)
    assert np.array_equal(result.as_numpy("y"), 5 * large) and np.array_equal(result.as_numpy("negated"), -large)
    response = result.get_response()
    assert (response.id, response.model_version, response.parameters["backend_executed"].string_param) == ("7", "1", "cpu")


def test_outputs_errors_and_statistics(client):
    result = client.infer("scale", inputs(), model_version="1", outputs=[grpc.InferRequestedOutput("y", class_count=1)])
    assert result.as_numpy("y").tolist() == [[b"3.000000:1:dog"], [b"0.500000:2:bird"]]
    refused("INVALID_ARGUMENT", "float64", client.infer, "scale", inputs(X.astype(np.float64)), model_version="1")
    refused("UNAVAILABLE", "", client.infer, "scale", inputs(), parameters={"device": "cuda:99", "strict": True})
    refused("UNIMPLEMENTED", "", client.get_system_shared_memory_status)
    (stats,) = client.get_inference_statistics("scale", "1").model_stats
    assert (stats.inference_count, stats.inference_stats.fail.count, stats.batch_stats[0].batch_size) == (2, 1, 2)


def test_callbacks_and_streams(client):
    answers = queue.Queue()
    client.async_infer("chain", inputs(), lambda result, error: answers.put(error or result))
    assert np.array_equal(answers.get(timeout=60).as_numpy("y"), 10 * X)
    client.start_stream(lambda result, error: answers.put(error or result))
    for i in range(300):
        client.async_stream_infer("none" if i == 5 else "plain", inputs(X + i), request_id=str(i), enable_empty_final_response=True)
    client.stop_stream()
    for i in range(300):
        answer = answers.get_nowait()
        if i == 5:
            assert "unknown model" in answer.message()
            continue
        assert answer.get_response().id == str(i) and answer.get_response().parameters["triton_final_response"].bool_param
        assert np.array_equal(answer.as_numpy("y"), 5 * (X + i))
    client.start_stream(lambda result, error: answers.put(error or result), headers={"triton_grpc_error": "true"})
    client.async_stream_infer("none", inputs())
    assert answers.get(timeout=60).status() == "StatusCode.NOT_FOUND"


def test_asyncio(server):
    async def requests():
        for i in range(3):
            yield {"model_name": "plain", "inputs": inputs(X + i)}

    async def main():
        async with aio.InferenceServerClient(server.grpc) as client:
            assert np.array_equal((await client.infer("plain", inputs())).as_numpy("y"), 5 * X)
            return [result.as_numpy("y")[0, 0] async for result, _ in client.stream_infer(requests())]

    assert asyncio.run(main()) == [5, 10, 15]


KSERVE = """
import asyncio, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

async def main(url, address):
    rest, grpc = InferenceRESTClient(RESTConfig(protocol="v2")), InferenceGRPCClient(address)
    assert await rest.is_server_ready(url) and await rest.is_model_ready(url, "plain")
    assert await grpc.is_server_live() and await grpc.is_server_ready() and await grpc.is_model_ready("plain")
    for binary in (True, False):
        for send in (grpc.infer, lambda request: rest.infer(url, request, model_name="plain")):
            x = InferInput("x", [1, 3], "FP32")
            x.set_data_from_numpy(np.array([[1, 2, 3]], np.float32), binary_data=binary)
            assert (await send(InferRequest("plain", [x]))).outputs[0].as_numpy().tolist() == [[5, 10, 15]]
    await grpc.close()

asyncio.run(main(*sys.argv[1:]))
"""


def test_kserve(server):
    if not importlib.util.find_spec("kserve"):
        pytest.skip("needs kserve")
    # Its messages have the names of Triton's, so the two cannot share a process.
    subprocess.run([sys.executable, "-c", KSERVE, server.url, server.grpc], check=True, timeout=120)


def test_grpcurl_with_tls_and_a_key(start_server, models, tmp_path):
    if not (shutil.which("grpcurl") and shutil.which("openssl")):
        pytest.skip("needs grpcurl and openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    server = start_server("--grpc-addr", "127.0.0.1:0", "--models", models, "--tls-cert", cert, "--tls-key", key, env={"TENSORD_API_KEY": "k"})

    def grpcurl(method, *options):
        ended = subprocess.run(["grpcurl", "-cacert", cert, *options, server.grpc, method], capture_output=True, text=True, check=False)
        return ended.stdout + ended.stderr

    service, bearer = "inference.GRPCInferenceService", ("-H", "authorization: Bearer k")
    assert service in grpcurl("list") and "rpc ModelStreamInfer" in grpcurl("describe")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    x = {"name": "x", "datatype": "FP32", "shape": [1, 3], "contents": {"fp32_contents": [1, 2, 3]}}
    request = json.dumps({"model_name": "plain", "inputs": [x]})
    assert "Unauthenticated" in grpcurl(f"{service}/ModelInfer", "-d", request)
    assert json.loads(grpcurl(f"{service}/ModelInfer", "-d", request, *bearer))["rawOutputContents"][0] == "AACgQAAAIEEAAHBB"
    assert json.loads(grpcurl(f"{service}/ModelConfig", "-d", '{"name": "scale"}', *bearer))["config"]["maxBatchSize"] == 8


def test_sigterm_under_load(start_server, models):
    server = start_server("--device", "cpu", "--grpc-addr", "127.0.0.1:0", "--models", models)
    answers, flowing = [], threading.Event()

    def note(result, error):
        answers.append(error or result)
        flowing.set()

    with grpc.InferenceServerClient(server.grpc) as client:
        client.start_stream(note)
        for i in range(3000):
            client.async_stream_infer("plain", inputs(X + i))
        assert flowing.wait(60) and server.stop() == 0
    *results, last = answers
    assert last.status() == "StatusCode.UNAVAILABLE" and "did not finish" not in server.log
    assert [result.as_numpy("y")[0, 0] for result in results] == [5 + 5 * i for i in range(len(results))]


def test_tritonserver_goes_on_if_its_default_port_is_taken(binary):
    host = "127.80.0.1"
    command = [binary, "tritonserver", "--http-address", host, "--http-port", "0", "--allow-metrics", "false"]
    with socket.create_server((host, 8001)):
        assert "--grpc-port" in subprocess.run([*command, "--grpc-port", "8001"], capture_output=True, text=True, timeout=60, check=False).stderr
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            log = "".join(iter(lambda: (line := process.stderr.readline()) * ("msg=ready" not in line), ""))
            process.terminate()
            process.communicate(timeout=60)
    assert "going on without gRPC" in log and process.returncode == 0
