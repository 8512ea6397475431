"""The programs in examples/, run as a user would."""

import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT

EXAMPLES = ROOT / "examples"


def environment(server):
    return {**os.environ, "TENSORD_URL": server.url, "NO_PROXY": "*", "no_proxy": "*"}


def output(server, *command):
    ended = subprocess.run(command, env=environment(server), capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert server.request("GET", "/v1/sessions").json()["sessions"] == []
    assert server.request("GET", "/v1/tensors").json()["tensors"] == []
    return ended.stdout


def test_chain(server):
    *_, ran, first, second = output(server, EXAMPLES / "chain.sh").splitlines()
    assert json.loads(ran)["outputs"][0]["data"] == [0, 1]
    assert [first, second] == ["5.5,0,0", "0,3.5,0"]


# Each compares its answers with NumPy's, or with the row that it hid.
@pytest.mark.parametrize(
    ("name", "line"), [("covariance", "ran on c"), ("search", "4000 rows: nearest [3999, "), ("decode", "cache: (12, 32)")]
)
def test_python_with_numpy(server, name, line):
    assert line in output(server, sys.executable, EXAMPLES / f"{name}.py")


def test_subscriber_resumes_after_a_restart(start_server):
    pytest.importorskip("websockets", minversion="15")
    flags = "--memory-limit", "1MiB", "--device", "cpu"

    def provoke_warning(server):
        assert server.request("POST", "/v1/ops/full", {"attrs": {"shape": [1 << 20], "value": 1}, "store": ["x"]}).status == 507

    server = start_server(*flags)
    command = [sys.executable, EXAMPLES / "subscribe.py"]
    with subprocess.Popen(command, env=environment(server), stdout=subprocess.PIPE, text=True) as subscriber:

        def next_type():
            return subscriber.stdout.readline().split(":")[0]

        try:
            assert next_type() == "hello"
            provoke_warning(server)
            assert next_type() == "memory_pressure"
            server.stop()
            provoke_warning(start_server(*flags, "--addr", server.hostport))
            assert [next_type() for _ in range(3)] == ["hello", "gap", "memory_pressure"]
        finally:
            subscriber.terminate()
