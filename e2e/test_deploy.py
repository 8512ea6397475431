"""The binary with the commands and variables of the Dockerfile, docker-compose.yml and deploy/.

No container runs: their folders become temporary ones, and their addresses free ports on loopback.
"""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_ENV = dict(pair.split("=") for line in re.findall(r"^ENV (.*)", DOCKERFILE, re.MULTILINE) for pair in line.split())
GRAPH = {"inputs": {"x": {"dtype": "float32", "shape": [-1]}}, "steps": [{"op": "neg", "inputs": ["x"], "outputs": ["y"]}], "fetch": ["y"]}
INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}]}


def tool(name, *args, **env):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    env = {"PATH": os.environ["PATH"], **env}
    return subprocess.run([name, *args], cwd=ROOT, env=env, capture_output=True, text=True, timeout=60, check=True).stdout


def compose(*services, **env):
    """The services that `docker compose up` would start."""
    return json.loads(tool("docker-compose", "--env-file", os.devnull, "config", "--format", "json", *services, **env))["services"]


def relocated(text, folder):
    text = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", text)
    return re.sub(r"(^|=)/", rf"\1{folder}/", text)


def start(start_server, folder, command, env):
    assert command[0] == "serve"
    env = {name: relocated(value, folder) for name, value in {**IMAGE_ENV, **env}.items()}
    return start_server(*(relocated(word, folder) for word in command[1:]), env=env)


def add_model(folder):
    folder.mkdir(parents=True)
    (folder / "negate.json").write_text(json.dumps(GRAPH))


def is_healthy(binary, server):
    _, *args = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    return subprocess.run([binary, *args], env={"TENSORD_ADDR": server.hostport}, timeout=60, check=False).returncode == 0


def scrape(server):
    with urllib.request.urlopen(server.wait_for_log(r"metrics=(\S+)")[1], timeout=60) as answer:
        return answer.read().decode()


def test_compose_needs_a_gpu_only_for_its_default_and_publishes_only_on_loopback():
    ((name, gpu),) = compose().items()
    assert (name, gpu["runtime"]) == ("tensord", "nvidia")
    assert {"compute", "utility"} <= set(gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"])
    assert list(compose("cpu")) == ["cpu"] and "nvidia" not in json.dumps(compose("cpu"))
    assert gpu["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == ""
    assert compose(COMPOSE_PROFILES="other")["tensord"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == ""
    for profiles, given, endpoint in ("observe", "", "http://jaeger:4318"), ("observe", "mine", "mine"), ("", "mine", "mine"):
        service = compose(COMPOSE_PROFILES=profiles, OTEL_EXPORTER_OTLP_ENDPOINT=given)["tensord"]
        assert service["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == endpoint

    everything = compose(COMPOSE_PROFILES="observe,cpu")
    assert everything["cpu"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://jaeger:4318"
    for service in everything.values():
        assert service["restart"] == "unless-stopped"
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert "build" not in service or re.search(rf" AS {service['build']['target']}$", DOCKERFILE, re.MULTILINE)


@pytest.mark.parametrize(("name", "key"), [("tensord", ""), ("cpu", ""), ("cpu", "a-key-for-this-test")])
def test_a_compose_service_serves_and_keeps_its_data(start_server, binary, tmp_path, name, key):
    service = compose(name, TENSORD_API_KEY=key)[name]
    add_model(tmp_path / "models")
    headers = {"Authorization": f"Bearer {key}"} if key else {}

    server = start(start_server, tmp_path, service["command"], service["environment"])
    assert is_healthy(binary, server) and server.grpc
    assert server.request("GET", "/v1/tensors").status == (401 if key else 200)
    assert server.request("GET", "/v1/tensors", headers={**headers, "Host": "other.example"}).status == 403
    assert server.request("POST", "/v2/models/negate/infer", INFERENCE, headers).json()["outputs"][0]["data"] == [-2]
    assert server.request("PUT", "/v1/tensors/kept?persist=true", [7], headers).status == 201
    assert "tensord_device_health" in scrape(server)
    assert server.stop() == 0 and not is_healthy(binary, server)

    server = start(start_server, tmp_path, service["command"], service["environment"])
    assert server.request("GET", "/v1/tensors/kept/data", headers=headers).json()["data"] == [7]


@pytest.mark.parametrize("platform", ["kubernetes", "kserve"])
def test_a_pod_insists_on_a_gpu_and_else_serves_read_only(start_server, tmp_path, platform):
    manifests = tool("kustomize", "build", "deploy") if platform == "kubernetes" else (ROOT / "deploy" / "kserve-runtime.yaml").read_text()
    command = re.findall(r"^ +- (serve|--\S+)$", manifests, re.MULTILINE)
    add_model(tmp_path / ("files/models" if platform == "kubernetes" else "mnt/models"))
    (tmp_path / "files/tensors").mkdir(parents=True)
    np.save(tmp_path / "files/tensors/shared.npy", np.arange(3))
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/keys").write_text("use a-key-for-this-test\n")
    headers = {"Authorization": "Bearer a-key-for-this-test"}

    command += ["--log-json=false", "--shutdown-delay=0s"]
    with pytest.raises(AssertionError, match="--strict needs a GPU|strict rules out the CPU"):
        start(start_server, tmp_path, command, {"CUDA_VISIBLE_DEVICES": ""})
    server = start(start_server, tmp_path, [*command, "--strict=false"], {})
    assert server.grpc
    for probe in set(re.findall(r"/v2/health/\w+", manifests)):
        assert server.request("GET", probe).status == 200
    assert server.request("POST", "/v2/models/negate/infer", INFERENCE, headers).json()["outputs"][0]["data"] == [-2]
    assert server.request("PUT", "/v1/tensors/a", [1], headers).status == 409
    assert server.request("PUT", "/v1/tensors/a", [1], {**headers, "X-Session": "mine"}).status == 201
    if platform == "kubernetes":
        assert server.request("GET", "/v1/tensors/shared").status == 401
        assert server.request("GET", "/v1/tensors/shared", headers=headers).status == 200
    series = set(re.findall(r"(\w+)\{", (ROOT / "deploy" / "prometheus-adapter.yaml").read_text()))
    assert len(series) == 2 and all(re.search(rf"^{name}\b", scrape(server), re.MULTILINE) for name in series)

    (tmp_path / ("files/models" if platform == "kubernetes" else "mnt/models") / "corrupt.onnx").write_bytes(b"no model")
    answer = start(start_server, tmp_path, [*command, "--strict=false"], {}).request("GET", "/v2/health/ready")
    assert answer.status == 503 and "corrupt" in answer.json()["error"]
