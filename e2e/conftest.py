"""Fixtures that run the built binary: bin/tensord, or the one that TENSORD_BINARY names."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("TENSORD_BINARY", ROOT / "bin" / "tensord"))

# The tests, and the examples that they start, use the checkout's client.
sys.path.insert(0, str(ROOT / "api" / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))

# A developer's own collector must not get the tests' spans.
for variable in [name for name in os.environ if name.startswith("OTEL_")]:
    del os.environ[variable]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """TENSORD_SHARD=2/16 keeps every sixteenth test, from the third on; see in-parallel.sh."""
    if shard := os.environ.get("TENSORD_SHARD"):
        index, count = map(int, shard.split("/"))
        items[:] = items[index::count]


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    """A running `tensord serve` on a free loopback port."""

    def __init__(self, log_file: Path, *args: str | Path, env: Mapping[str, str] | None = None, command: Sequence[str | Path] = (BINARY,)) -> None:
        self.log_file = log_file
        with log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "serve", "--addr", "127.0.0.1:0", *args],
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        try:
            self.url = self.wait_for_log(r"msg=listening url=(\S+)")[1]
            self.wait_for_log(r"msg=ready")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        self.hostport = self.url.split("://")[1]

    @property
    def grpc(self) -> str:
        """The address that --grpc-addr gave."""
        return self.wait_for_log(r"grpc=(\S+)")[1]

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def wait_for_log(self, pattern: str, timeout: float = 120) -> re.Match[str]:
        end = time.monotonic() + timeout
        while True:
            ended = self.process.poll() is not None
            if match := re.search(pattern, self.log):
                return match
            if ended or time.monotonic() > end:
                raise AssertionError(f"the server did not log {pattern!r}:\n{self.log}")
            time.sleep(0.01)

    def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Answer:
        """Sends bytes as they are, and any other body as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.hostport, timeout=120)
        try:
            connection.request(method, path, body, dict(headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def memory(self, field: str = "VmRSS") -> int:
        """The resident bytes of the process, or with "VmHWM" their peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) * 1024

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()


def _starter(folders: pytest.TempPathFactory) -> Iterator[Callable[..., Server]]:
    if not BINARY.exists():
        pytest.fail(f"{BINARY} is missing; run make build")
    servers: list[Server] = []

    def start(*args: str | Path, env: Mapping[str, str] | None = None) -> Server:
        servers.append(Server(folders.mktemp("server") / "log", *args, env=env))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
    for server in servers:
        assert "panic" not in server.log, server.log


@pytest.fixture
def start_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Server]]:
    """start_server("--flag", value, env={...}) gives a ready server, which is stopped after the test."""
    yield from _starter(tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Server]]:
    """As start_server, for fixtures that a module's tests share."""
    yield from _starter(tmp_path_factory)


@pytest.fixture(scope="module")
def server(start_module_server: Callable[..., Server]) -> Server:
    """A server with no flags, shared by a module's tests."""
    return start_module_server()


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest, server: Server) -> str:
    """Each device in turn. Send it with strict=true, so that a fallback fails the test."""
    cuda = server.request("GET", "/v1/runtime").json()["cuda"]
    if request.param == "cuda" and not cuda["available"]:
        give_up = pytest.fail if os.environ.get("TENSORD_REQUIRE_GPU") == "1" else pytest.skip
        give_up(f"needs a GPU: {cuda['unavailable_reason']}")
    return str(request.param)


@pytest.fixture(scope="session")
def binary() -> Path:
    return BINARY


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of data and models that are not part of the project."""
    if not (folder := os.environ.get("TENSORD_SHARED")):
        pytest.skip("needs TENSORD_SHARED, the folder with data/ and real-models/")
    return Path(folder)
