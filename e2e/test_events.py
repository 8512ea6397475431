"""The built binary, through go-nvml and the stub library, to Python's websockets."""

import json
import os
import re
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

connect = pytest.importorskip("websockets.sync.client").connect
ConnectionClosed = pytest.importorskip("websockets.exceptions").ConnectionClosed

ROOT = Path(__file__).resolve().parent.parent

# NVML's bit, and the severity and health that the default policy gives.
GPU_TYPES = {
    "single_bit_ecc": (0x1, "info", "healthy"),
    "double_bit_ecc": (0x2, "critical", "unhealthy"),
    "pstate": (0x4, "info", "healthy"),
    "xid": (0x8, "warning", "healthy"),
    "clock": (0x10, "info", "healthy"),
    "power_source": (0x80, "info", "healthy"),
    "mig_config": (0x100, "info", "healthy"),
    "single_bit_ecc_storm": (0x200, "warning", "degraded"),
    "dram_retirement": (0x400, "warning", "degraded"),
    "dram_retirement_failure": (0x800, "critical", "unhealthy"),
    "non_fatal_poison": (0x1000, "warning", "degraded"),
    "fatal_poison": (0x2000, "critical", "unhealthy"),
    "gpu_unavailable": (0x4000, "critical", "unhealthy"),
    "recovery_action": (0x8000, "critical", "unhealthy"),
}


def uuid(gpu):
    return f"GPU-00000000-0000-0000-0000-{gpu:012d}"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    build = ROOT / "internal/testing/nvmlstub/testdata/build.sh"
    subprocess.run([build, folder / "new"], check=True)
    subprocess.run([build, folder / "old", "-DOLD_DRIVER"], check=True)
    return folder


@pytest.fixture
def start(start_server, libraries):
    """start(setup, *flags) gives a server on the stub; its stub(command) drives that."""
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path

        def start(setup="", *flags, driver="new"):
            path = f"{folder}/control"
            env = {"LD_LIBRARY_PATH": str(libraries / driver), "NVML_STUB_SETUP": setup, "NVML_STUB_SOCKET": path}
            server = start_server(*flags, env={**env, "CUDA_VISIBLE_DEVICES": ""})
            devices(server)  # answers once NVML has started

            def stub(command):
                with socket.socket(socket.AF_UNIX) as control:
                    control.connect(path)
                    control.sendall(f"{command}\n".encode())
                    answer = int(control.makefile().readline())
                assert answer >= 0, command
                return answer

            server.stub = stub
            return server

        yield start


def devices(server):
    return {device["id"]: device for device in server.request("GET", "/v1/devices").json()["devices"]}


@contextmanager
def subscribe(server, query=""):
    with connect(f"ws://{server.hostport}/v1/events?{query}", proxy=None) as ws:
        ws.hello = receive(ws)
        assert ws.hello["type"] == "hello"
        yield ws


def receive(ws):
    return json.loads(ws.recv(timeout=30))


def fields(event, *names):
    return tuple(event.get(name) for name in names)


def test_each_gpu_event_type_arrives_with_its_effect_on_health(start):
    server = start("gpus 2", "--poll-interval", "1h")
    with subscribe(server, "types=" + ",".join(GPU_TYPES)) as ws:
        for name, (bit, severity, health) in GPU_TYPES.items():
            server.stub(f"set 1 recovery {int(name == 'recovery_action')}")
            server.stub(f"event 1 {bit} {13 if name == 'xid' else 0}")
            event = receive(ws)
            assert fields(event, "type", "severity", "device", "uuid") == (name, severity, "nvml:1", uuid(1))
            assert event["message"] and (severity == "info" or event["data"]["action"])
            listed = devices(server)
            assert (listed["nvml:0"]["health"], listed["nvml:1"]["health"]) == ("healthy", health), name
            cleared = server.request("POST", "/v1/devices/nvml:1/clear")
            assert cleared.status == (409 if name == "recovery_action" else 200), cleared.body
    assert "gpu_reset" in cleared.json()["error"]
    assert "a memory error could not be corrected" in server.log
    for probe in "live", "ready":
        assert server.request("GET", f"/v2/health/{probe}").status == 200


def test_driver_unbind_and_bind(start):
    server = start("gpus 2")
    with subscribe(server, f"device={uuid(1)}") as ws:
        server.stub("system 1 0")
        server.stub("system 1 1")
        assert fields(receive(ws), "type", "device", "severity") == ("driver_unbind", "nvml:1", "critical")
        assert receive(ws)["data"]["health"] == "lost"
        server.stub("system 2 1")
        assert receive(ws)["type"] == "driver_bind"
        assert server.request("POST", f"/v1/devices/{uuid(1)}/clear").json()["health"] == "healthy"
        assert receive(ws)["data"] == {"health": "healthy", "previous": "lost"}


def test_mig_instance_ids(start):
    server = start("set 0 mig 1")
    with subscribe(server) as ws:
        server.stub("event 0 8 31 0 2")
        server.stub("event 0 8 31")
        tied, whole = receive(ws)["data"], receive(ws)["data"]
    assert fields(tied, "xid", "name", "gpu_instance_id", "compute_instance_id") == (31, "bad GPU address", 0, 2)
    assert sorted(whole) == ["action", "cause", "name", "xid"]


def test_old_driver_that_lacks_symbols(start):
    server = start("set 0 reasons 4", driver="old")
    with subscribe(server, "types=" + ",".join(GPU_TYPES)) as ws:
        received = {}
        for name, (bit, _, _) in GPU_TYPES.items():
            server.stub(f"event 0 {bit} {154 if name == 'xid' else 0}")
            received[name] = receive(ws)
            assert received[name]["type"] == name
    assert "gpu_instance_id" not in received["xid"]["data"]
    assert received["clock"]["data"]["reasons"] == ["sw_power_cap"]
    assert server.request("POST", "/v1/devices/nvml:0/clear").json()["memory"]["total_bytes"] == 16 << 30
    assert server.stop() == 0


def test_gpu_without_events_is_named_in_the_log(start):
    server = start("gpus 2;set 1 supported 0")
    assert re.findall(r"only polling will find its faults.* device=(\S+)", server.log) == ["nvml:1"]


def test_gpu_lost_in_the_middle_of_a_wait(start):
    server = start("gpus 2", "--poll-interval", "1h")
    with subscribe(server) as ws:
        server.stub("set 0 lost 1")
        assert fields(receive(ws), "type", "device", "severity") == ("gpu_lost", "nvml:0", "critical")
        assert fields(receive(ws)["data"], "health", "previous") == ("lost", "healthy")
        server.stub("event 1 8 13")
        assert fields(receive(ws), "type", "device") == ("xid", "nvml:1")
    after, seen = ws.hello["seq"], []
    poll = "/v1/events/next?device=nvml:0&timeout_ms=30000"
    while (answer := server.request("GET", f"{poll}&after={after}")).status == 200:
        after = answer.headers["X-Event-Seq"]
        seen.append(answer.json()["type"])
    assert (seen, answer.status, answer.json()["code"]) == (["gpu_lost", "health"], 410, "gpu_lost")
    assert server.request("POST", "/v1/devices/nvml:0/clear").status == 409


def test_bursts_are_merged_and_xids_are_not(start):
    server = start()
    with subscribe(server) as ws:
        for _ in range(50):
            server.stub("event 0 0x10 0")
            server.stub("event 0 8 13")
        counts = {"clock": [], "xid": []}
        while sum(counts["clock"]) + sum(counts["xid"]) < 100:
            event = receive(ws)
            counts[event["type"]].append(event["count"])
    assert counts["xid"] == [1] * 50
    assert len(counts["clock"]) < 25


def test_policy_flag_telemetry_and_metrics(start):
    server = start("", "--health-policy", "xid:13=unhealthy", "--poll-interval", "20ms")
    with subscribe(server, "types=telemetry&device=nvml:0") as ws:
        assert fields(receive(ws)["data"], "temperature_celsius", "power_watts", "sm_clock_mhz") == (40, 71.5, 1400)
    with subscribe(server, "types=xid") as ws:
        for _ in range(2):
            server.stub("event 0 8 13")
            assert receive(ws)["severity"] == "critical"
    assert [e["type"] for e in server.request("GET", "/v1/events").json()["events"]] == ["xid", "health", "xid"]

    text = server.request("GET", "/metrics").body.decode()
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("tensord_"))
    gpu = f'uuid="{uuid(0)}"'
    for series, value in {
        f'tensord_device_health{{device="nvml:0",health="unhealthy",{gpu}}}': 1,
        f'tensord_device_health{{device="nvml:0",health="healthy",{gpu}}}': 0,
        f'tensord_xid_total{{device="nvml:0",severity="critical",{gpu},xid="13"}}': 2,
        f'tensord_device_temperature_celsius{{device="nvml:0",{gpu}}}': 40,
        f'tensord_device_power_watts{{device="nvml:0",{gpu}}}': 71.5,
        f'tensord_device_utilization_ratio{{device="nvml:0",{gpu}}}': 0.37,
        f'tensord_device_sm_clock_hertz{{device="nvml:0",{gpu}}}': 1.4e9,
        f'tensord_device_memory_used_bytes{{device="nvml:0",{gpu}}}': 3 << 30,
        'tensord_fallbacks_total{reason="device_failed"}': 0,
    }.items():
        assert float(samples[series]) == value
    alerted_on = set(re.findall(r"tensord_\w+", (ROOT / "deploy/alerts.yml").read_text()))
    assert alerted_on <= {series.split("{")[0] for series in samples}


def test_resuming_across_a_restart_and_a_clean_close(start):
    server = start()
    with subscribe(server) as ws:
        server.stub("event 0 8 13")
        last = receive(ws)["seq"]
        assert server.stop() == 0
        with pytest.raises(ConnectionClosed) as closed:
            receive(ws)
    assert closed.value.rcvd.code == 1001

    server = start()
    server.stub("event 0 8 31")
    with subscribe(server, f"types=xid&after={last}") as ws:
        gap, xid = receive(ws), receive(ws)
    assert (gap["type"], xid["data"]["xid"]) == ("gap", 31)
    assert last < gap["seq"] < xid["seq"]


def test_events_command_reconnects_and_resumes(start, binary):
    server = start()
    command = [binary, "events", "--url", server.url, "--types", "xid"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, "NO_PROXY": "*"}) as tail:
        try:
            assert "nvml:0 is healthy" in tail.stdout.readline()
            server.stub("event 0 8 48")
            assert "critical  nvml:0  xid: Xid 48: double-bit ECC error. Move work off" in tail.stdout.readline()
            server.stop()
            start("", "--addr", server.hostport).stub("event 0 8 31")
            lines = [tail.stdout.readline() for _ in range(3)]
            assert ["hello:" in lines[0], "gap:" in lines[1], "Xid 31" in lines[2]] == [True] * 3, lines
        finally:
            tail.terminate()
    assert tail.returncode == 0


def test_without_nvml_the_server_says_why_and_sends_its_own_events(start_server):
    server = start_server("--poll-interval", "20ms", "--memory-limit", "1MiB")
    nvml = server.request("GET", "/v1/runtime").json()["nvml"]
    if nvml["available"]:
        pytest.skip("needs a machine without NVML")
    assert "libnvidia-ml.so.1" in nvml["unavailable_reason"]

    def provoked(kind, method, path, body):
        with subscribe(server, f"types={kind}") as ws:
            server.request(method, path, body)
            event = receive(ws)
        assert event["type"] == kind
        return event["data"]

    assert provoked("telemetry", "GET", "/v1/devices", None)["memory_total_bytes"] > 0
    assert provoked("tensor", "PUT", "/v1/tensors/a?device=cpu", [1, 2])["name"] == "a"
    relu = "POST", "/v1/ops/relu?device=cuda", {"inputs": [[1]]}
    reason = provoked("fallback", *relu)["reason_code"]
    assert reason == server.request(*relu).headers["X-Backend-Reason-Code"]
    assert f'tensord_fallbacks_total{{reason="{reason}"}} 2' in server.request("GET", "/metrics").body.decode()
    too_large = {"attrs": {"shape": [1 << 20], "value": 1}, "store": ["b"]}
    assert provoked("memory_pressure", "POST", "/v1/ops/full", too_large)["limit_bytes"] == 1 << 20


def test_idle_server_holds_under_40_mb(start_server):
    server = start_server()
    if len(devices(server)) > 1:
        pytest.skip("needs a machine without a GPU")
    assert server.request("GET", "/metrics").status == 200
    assert server.memory() < 40e6


def test_nvml_is_sought_where_libcuda_is(binary, libraries):
    def nvml(*flags, **env):
        env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **env}
        output = subprocess.run([binary, "doctor", "--json", *flags], env=env, capture_output=True, check=True, timeout=120).stdout
        return next(check["detail"] for check in json.loads(output)["checks"] if check["name"] == "nvml")

    assert "driver 999.1" in nvml(TENSORD_CUDA_PATH=str(libraries / "new"))
    assert "driver 999.1" in nvml("--nvml-library", libraries / "new/libnvidia-ml.so.1")
