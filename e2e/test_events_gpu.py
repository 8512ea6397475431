"""Events and telemetry of a real GPU. Nothing here provokes a fault."""

import asyncio
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

aiohttp = pytest.importorskip("aiohttp")

MIB = 1 << 20


@pytest.fixture(scope="module")
def gpu_server(start_module_server):
    give_up = pytest.fail if os.environ.get("TENSORD_REQUIRE_GPU") == "1" else pytest.skip
    if not shutil.which("nvidia-smi"):
        give_up("needs a GPU and nvidia-smi")
    server = start_module_server()
    if "cuda:0" not in devices(server):
        give_up(f"needs a GPU: {server.request('GET', '/v1/runtime').json()['cuda']['unavailable_reason']}")
    return server


def devices(server):
    return {device["id"]: device for device in server.request("GET", "/v1/devices").json()["devices"]}


def nvidia_smi(uuid, *names):
    command = ["nvidia-smi", "-i", uuid, "--query-gpu=" + ",".join(names), "--format=csv,noheader,nounits"]
    return [value.strip() for value in subprocess.check_output(command, text=True).split(",")]


def test_idle_cost_of_watching(gpu_server):
    """Prints the share of a core, for docs/performance.md; run with -s."""

    def cpu_seconds():
        fields = Path(f"/proc/{gpu_server.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    time.sleep(20)
    print(f"\nidle: {(cpu_seconds() - before) / 20:.2%} of a core")
    readings = gpu_server.request("GET", "/v1/events?types=telemetry&device=cuda:0").json()["events"]
    assert len(readings) >= 9


def test_devices_agree_with_nvidia_smi(gpu_server):
    listed = devices(gpu_server)
    uuids = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True).split()
    assert sorted(d["uuid"] for d in listed.values() if d["id"] != "cpu") == sorted(uuids)

    gpu = listed["cuda:0"]
    ours = gpu["telemetry"]
    assert gpu["health"] == "healthy", gpu
    assert [gpu["name"]] == nvidia_smi(gpu["uuid"], "name")
    # The margins allow for rounding, and for drift between the two readings.
    compared = {
        "memory.total": (gpu["memory"]["total_bytes"] / MIB, 1),
        "memory.used": (gpu["memory"]["used_bytes"] / MIB, 16),
        "memory.free": (gpu["memory"]["free_bytes"] / MIB, 16),
        "temperature.gpu": (ours["temperature_celsius"], 2),
        "power.draw": (ours["power_watts"], 0.15 * ours["power_watts"]),
        "enforced.power.limit": (ours["power_limit_watts"], 0.01),
        "clocks.mem": (ours["memory_clock_mhz"], 0),
        "clocks.sm": (ours["sm_clock_mhz"], 30),
        "utilization.gpu": (ours["utilization_percent"], 5),
    }
    theirs = dict(zip(compared, map(float, nvidia_smi(gpu["uuid"], *compared)), strict=True))
    print("\n", {name: (round(value, 1), theirs[name]) for name, (value, _) in compared.items()})
    assert theirs == {name: pytest.approx(value, abs=margin) for name, (value, margin) in compared.items()}
    assert gpu_server.request("POST", "/v1/devices/cuda:0/clear").json()["health"] == "healthy"


def test_matmul_load_gives_clock_or_pstate_events(gpu_server):
    on_gpu = "device=cuda:0&strict=true"
    # Random half-precision operands draw the most power, which is what moves the clocks.
    matrix = {"attrs": {"shape": [16384, 16384], "seed": 1, "dtype": "float16"}, "store": ["a"]}
    stored = gpu_server.request("POST", f"/v1/ops/randn?{on_gpu}", matrix)
    assert stored.status == 200, stored.body

    async def load(session):
        while True:
            async with session.post(f"/v1/ops/matmul?{on_gpu}", json={"inputs": ["a", "a"], "store": ["b"]}) as answer:
                assert answer.status == 200, await answer.text()

    async def first_event_under_load():
        async with (
            aiohttp.ClientSession(gpu_server.url) as session,
            session.ws_connect("/v1/events?types=clock,pstate&device=cuda:0") as ws,
            asyncio.TaskGroup() as tasks,
        ):
            assert (await ws.receive_json())["type"] == "hello"
            loading = tasks.create_task(load(session))
            received = await asyncio.wait_for(ws.receive_json(), 25)
            loading.cancel()
            return received

    event = asyncio.run(first_event_under_load())
    print("\n", event)
    assert event["type"] in ("clock", "pstate")
    assert event["uuid"] == devices(gpu_server)["cuda:0"]["uuid"]
