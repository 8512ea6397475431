"""What KServe, perf_analyzer and dashboards expect of a Triton server, byte by byte."""

import http.client
import json
import os
import re
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import tiny_models

LENGTH = "Inference-Header-Content-Length"
ROW = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    return start_module_server("--device", "cpu", "--models", tiny_models.repository(tmp_path_factory.mktemp("models")))


def infer(server, body, headers=None, model="plain"):
    return server.request("POST", f"/v2/models/{model}/infer", body, headers)


def split(answer):
    """The JSON of a binary answer, and the bytes after it."""
    assert answer.status == 200 and answer.headers["Content-Type"] == "application/octet-stream", answer.body
    length = int(answer.headers[LENGTH])
    return json.loads(answer.body[:length]), answer.body[length:]


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "application/octet-stream"])
def test_the_content_type_does_not_matter(server, content_type):
    answer = infer(server, {"inputs": [ROW]}, {"Content-Type": content_type} if content_type else None)
    assert answer.json()["outputs"][0]["data"] == [5, 10, 15]


def test_the_cpp_client_sends_an_empty_id_and_a_length_for_pure_json(server):
    body = json.dumps({"id": "", "inputs": [ROW]}).encode()
    answer = infer(server, body, {LENGTH: str(len(body))})
    assert answer.headers["Content-Type"] == "application/json" and LENGTH not in answer.headers
    assert "id" not in answer.json()
    assert [sorted(output) for output in answer.json()["outputs"]] == 2 * [["data", "datatype", "name", "shape"]]


def test_a_raw_request(server):
    head, data = split(infer(server, struct.pack("<6f", *range(6)), {LENGTH: "0"}))
    assert [(output["shape"], output["parameters"]) for output in head["outputs"]] == 2 * [([2, 3], {"binary_data_size": 24})]
    assert struct.unpack("<12f", data) == (0, 5, 10, 15, 20, 25, 0, -1, -2, -3, -4, -5)
    assert infer(server, bytes(10), {LENGTH: "0"}).status == 400


def test_nan_is_read_bare_and_never_written_so(server):
    answer = infer(server, {"inputs": [ROW | {"data": [float("nan"), float("inf"), -float("inf")]}]})
    assert json.loads(answer.body, parse_constant=pytest.fail)["outputs"][0]["data"] == ["NaN", "Infinity", "-Infinity"]
    answer = infer(server, {"inputs": [ROW | {"data": [1, None, 3]}]})
    assert answer.status == 400 and "binary" in answer.json()["error"]


@pytest.mark.parametrize("form", [{"data": []}, {"parameters": {"binary_data_size": 0}}, {"data": None, "parameters": {"binary_data_size": 0}}])
@pytest.mark.parametrize("shape", [[0, 3], [2, 0]])
def test_empty_tensors(server, form, shape):
    assert server.request("PUT", "/v1/models/any", tiny_models.unary("Neg", ["rows", "columns"])).status in (200, 201)
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape} | form]}
    assert infer(server, request, model="any").json()["outputs"] == [{"name": "y", "datatype": "FP32", "shape": shape, "data": []}]
    body = json.dumps(request | {"parameters": {"binary_data_output": True}}).encode()
    head, data = split(infer(server, body, {LENGTH: str(len(body))}, "any"))
    assert (head["outputs"][0]["shape"], head["outputs"][0]["parameters"], data) == (shape, {"binary_data_size": 0}, b"")


def test_kserve_parses_the_probes_and_sends_the_models_name(server):
    assert server.request("GET", "/v2/health/live").json() == {"live": True}
    assert server.request("GET", "/v2/health/ready").json() == {"ready": True}
    assert server.request("GET", "/v2/").json() == server.request("GET", "/v2").json()
    assert infer(server, {"model_name": "plain", "inputs": [ROW]}).json()["model_name"] == "plain"


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/v2/models/plain/infer", b'{"inputs": [', 400),
        ("POST", "/v2/models/absent/infer", b"{}", 404),
        ("GET", "/v2/models/plain/infer", None, 405),
        ("GET", "/v2/nothing", None, 404),
    ],
)
def test_errors_have_exactly_the_type_that_kserve_shows(server, method, path, body, status):
    answer = server.request(method, path, body)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/json") and answer.json()["error"]


@pytest.mark.parametrize("model", ["plain", "scale", "chain"])
def test_what_perf_analyzer_reads(server, model):
    def get(route):
        return server.request("GET", f"/v2/models/{model}{route}").json()

    def queued():
        return sum(entry["inference_stats"]["queue"]["count"] for entry in get("/stats")["model_stats"])

    config, metadata = get("/config"), get("")
    assert "sequence_batching" not in config and isinstance(config["max_batch_size"], int)
    for setting, field in ("response_cache", "enable"), ("model_transaction_policy", "decoupled"):
        assert (setting in config) == (model == "scale") and (setting not in config or config[setting][field] is False)
    assert [step["model_version"] for step in config.get("ensemble_scheduling", {"step": []})["step"]] == [-1, -1] * (model == "chain")
    for side in "input", "output":
        assert [port["name"] for port in config[side]] == [port["name"] for port in metadata[side + "s"]]

    before = queued()
    assert infer(server, {"inputs": [ROW]}, model=model).status == 200
    assert queued() == before + 1
    for entry in get("/stats")["model_stats"]:
        assert entry["version"].isdigit()
        for name in "success", "fail", "queue", "compute_input", "compute_infer", "compute_output", "cache_hit", "cache_miss":
            assert [type(entry["inference_stats"][name][field]) for field in ("count", "ns")] == [int, int]


def test_the_load_example_of_tritons_manual_is_refused_by_its_wrong_field(server):
    config = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3]}]}
    answer = server.request("POST", "/v2/repository/models/plain/load", {"parameters": {"config": json.dumps(config)}})
    assert answer.status == 400 and "inputs" in answer.json()["error"]
    server.request("POST", "/v2/repository/models/plain/load")


def test_tritons_metric_names(start_server, tmp_path):
    subprocess.run([Path(__file__).parent / "../internal/testing/nvmlstub/testdata/build.sh", tmp_path / "nvml"], check=True)
    server = start_server("--device", "cpu", env={"LD_LIBRARY_PATH": str(tmp_path / "nvml"), "CUDA_VISIBLE_DEVICES": ""})
    server.request("PUT", "/v1/models/plain", tiny_models.scale(5))
    infer(server, {"inputs": [ROW | {"shape": [2, 3], "data": [0] * 6}]})
    infer(server, {"inputs": [ROW | {"shape": [3, 1]}]})
    server.request("GET", "/v1/devices")  # answers once NVML has started
    text = server.request("GET", "/metrics", headers={"Accept": "application/openmetrics-text"}).body.decode()

    series = dict(re.findall(r'\nnv_inference_(\w+)\{model="plain",(?:reason="OTHER",)?version="1"\} (\d+)(?=\n)', text))
    counts = {"request_success": "1", "request_failure": "1", "count": "2", "exec_count": "1", "pending_request_count": "0"}
    durations = {f"{name}_duration_us" for name in ("request", "queue", "compute_input", "compute_infer", "compute_output")}
    assert {name: value for name, value in series.items() if name not in durations} == counts and durations <= set(series)
    # perf_analyzer takes one label, and stops at an exponent.
    gauges = {name: float(value) for name, value in re.findall(r'\nnv_(\w+)\{gpu_uuid="[^"]+"\} ([0-9.]+)(?=\n)', text)}
    assert (gauges["gpu_utilization"], gauges["gpu_power_usage"], gauges["gpu_memory_used_bytes"]) == (0.37, 71.5, 3 << 30)
    assert {"gpu_memory_total_bytes", "gpu_power_limit", "energy_consumption"} <= set(gauges)


KSERVE_ARGS = "tritonserver --model-store=/mnt/models --grpc-port=9000 --http-port=8080 --allow-grpc=true --allow-http=true"
# KServe's ports are fixed, so each run of the tests has a loopback address of its own.
HOST = f"127.80.{os.getpid() >> 8 & 255}.{os.getpid() % 254 + 1}"


@contextmanager
def kserve_container(binary, args):
    env = os.environ | {"TENSORD_NO_AUTH": "1", "TENSORD_HTTP_ADDRESS": HOST}
    with subprocess.Popen([binary, *args.split()], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "msg=ready" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            assert f"grpc={HOST}:9000" in log
            yield
        finally:
            process.terminate()
            process.communicate(timeout=60)
    assert process.returncode == 0


def fetch(port, path, body=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_kserves_arguments_word_for_word(binary):
    with kserve_container(binary, KSERVE_ARGS + " --model-control-mode=explicit"):  # as without a storage URI
        assert fetch(8080, "/v2/health/ready")[0] == fetch(8002, "/metrics")[0] == 200
        assert fetch(8002, "/v2/health/ready")[0] == 404


def test_kserves_arguments_with_models(binary, tmp_path):
    with kserve_container(binary, KSERVE_ARGS.replace("/mnt/models", str(tiny_models.repository(tmp_path)))):
        assert json.loads(fetch(8080, "/v2/models/chain/infer", {"inputs": [ROW]})[1])["outputs"][0]["data"] == [10, 20, 30]
        assert 'nv_inference_request_success{model="chain",version="1"} 1\n' in fetch(8002, "/metrics")[1]
