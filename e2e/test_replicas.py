"""Three replicas behind HAProxy with deploy/haproxy.cfg, all on loopback."""

import copy
import json
import os
import shutil
import socket
import struct
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

CONFIG = Path(__file__).resolve().parent.parent / "deploy" / "haproxy.cfg"
HOSTS = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
SESSIONS = [f"client-{n}" for n in range(60)]
WHERE = {"inputs": {"x": {"dtype": "int64", "shape": [1]}}, "steps": [{"op": "add", "inputs": ["x", "replica"], "outputs": ["y"]}], "fetch": ["y"]}

pytestmark = pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")


def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)


class Cluster:
    """Replicas that share a port, as pods do. The tensor "replica" holds each one's number."""

    def __init__(self, start_server, folder):
        self.start_server, self.folder, self.port, self.grpc_port, self.haproxy = start_server, folder, 0, 0, None
        self.replicas = [self.start_replica(number) for number in range(len(HOSTS))]

    def start_replica(self, number):
        tensors = self.folder / str(number)
        tensors.mkdir(exist_ok=True)
        np.save(tensors / "replica.npy", np.int64(number))
        (tensors / "where.json").write_text(json.dumps(WHERE))
        addresses = "--addr", f"{HOSTS[number]}:{self.port}", "--grpc-addr", f"{HOSTS[number]}:{self.grpc_port}"
        server = self.start_server(*addresses, "--device", "cpu", "--read-only", "--tensors", tensors, "--models", tensors, "--shutdown-delay", "2s")
        self.port, self.grpc_port = (int(address.split(":")[1]) for address in (server.hostport, server.grpc))
        return server

    def start_proxy(self, config, **env):
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_server(("127.0.0.1", 0)) as grpc:
            env = {**os.environ, **env, "LISTEN": f"fd@{listener.fileno()}"}
            if any(name.startswith("GRPC_REPLICA") for name in env):
                env["GRPC_LISTEN"], self.grpc = f"fd@{grpc.fileno()}", f"127.0.0.1:{grpc.getsockname()[1]}"
            self.haproxy = subprocess.Popen(["haproxy", "-db", "-f", config], env=env, pass_fds=[listener.fileno(), grpc.fileno()])
            proxy = copy.copy(self.replicas[0])
            proxy.hostport = f"127.0.0.1:{listener.getsockname()[1]}"
        self.request, self.hostport = proxy.request, proxy.hostport

    def who_answers(self):
        answer = self.request("GET", "/v1/tensors/replica/data")
        return answer.json()["data"][0] if answer.status == 200 else None

    def await_replicas(self, *numbers):
        until(lambda: {self.who_answers() for _ in range(12)} == set(numbers))

    def begin_sessions(self):
        """Returns the replica of each session."""
        for session in SESSIONS:
            assert self.request("PUT", "/v1/tensors/count", [0], {"X-Session": session}).status == 201
        return {session: self.count(session, 1) for session in SESSIONS}

    def count(self, session, expected):
        """Adds one to a session's tensor, and returns the replica that did, or None if the session is lost."""
        body = {"steps": [{"op": "add", "inputs": ["count", 1], "outputs": ["count"]}], "store": ["count"], "fetch": ["count", "replica"]}
        answer = self.request("POST", "/v1/run", body, {"X-Session": session})
        if answer.status == 404:
            return None
        count, replica = (output["data"][0] for output in answer.json()["outputs"])
        assert count == expected
        return replica


@pytest.fixture
def cluster(start_server, tmp_path):
    cluster = Cluster(start_server, tmp_path)
    yield cluster
    if cluster.haproxy:
        cluster.haproxy.kill()
        cluster.haproxy.wait()
    for replica in cluster.replicas:
        replica.process.kill()  # spares the delay


def test_sessions_stay_and_a_rolling_restart_fails_no_stateless_request(cluster):
    cluster.start_proxy(CONFIG, **{f"REPLICA_{n + 1}": replica.hostport for n, replica in enumerate(cluster.replicas)})
    cluster.await_replicas(0, 1, 2)
    assert cluster.request("PUT", "/v1/tensors/shared", [1]).status == 409
    homes = cluster.begin_sessions()
    assert set(homes.values()) == {0, 1, 2}
    assert {session: cluster.count(session, 2) for session in SESSIONS} == homes
    for session in SESSIONS[:10]:  # by the path alone
        assert cluster.request("DELETE", f"/v1/sessions/{session}").status == 204
        del homes[session]

    answers, done = [], threading.Event()

    def ask():
        while not done.wait(0.005):
            try:
                answers.append(cluster.request("POST", "/v1/ops/add", {"inputs": [[1, 2], 3]}).json()["outputs"][0]["data"])
            except Exception as failure:
                answers.append(repr(failure))

    clients = [threading.Thread(target=ask) for _ in range(3)]
    for client in clients:
        client.start()
    try:
        for number in range(3):
            assert cluster.replicas[number].stop() == 0
            cluster.replicas[number] = cluster.start_replica(number)
            cluster.await_replicas(0, 1, 2)
            # A restart loses its own sessions, which get 404, and no others.
            for session, home in homes.items():
                assert cluster.count(session, 3 + number) == (home if home > number else None)
    finally:
        done.set()
        for client in clients:
            client.join()
    print(f"{len(answers)} stateless requests")
    assert len(answers) > 100 and [answer for answer in answers if answer != [4, 5]] == []


def serve_names(listener, addresses):
    """Answers each question for IPv4 addresses with the given ones, until an empty packet comes."""
    while (received := listener.recvfrom(512))[0]:
        query, sender = received
        question = query[12 : query.index(0, 12) + 5]
        found = list(addresses) if question[-3] == 1 else []
        records = b"".join(struct.pack("!HHHIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(address) for address in found)
        listener.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0) + question + records, sender)


@contextmanager
def config_with_names(folder, addresses):
    """Gives the proxy's configuration, with a name server of the test's."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        names = threading.Thread(target=serve_names, args=(listener, addresses))
        names.start()
        try:
            config = CONFIG.read_text().replace("parse-resolv-conf", f"nameserver test 127.0.0.1:{listener.getsockname()[1]}")
            (folder / "haproxy.cfg").write_text(config)
            yield folder / "haproxy.cfg"
        finally:
            listener.sendto(b"", listener.getsockname())
            names.join()


def test_replicas_are_found_by_name_and_a_new_one_takes_no_session(cluster, tmp_path):
    addresses = HOSTS[:2]
    with config_with_names(tmp_path, addresses) as config:
        cluster.start_proxy(config, REPLICAS=f"replicas.test:{cluster.port}")
        cluster.await_replicas(0, 1)
        homes = cluster.begin_sessions()
        addresses.append(HOSTS[2])
        cluster.await_replicas(0, 1, 2)
        assert {session: cluster.count(session, 2) for session in SESSIONS} == homes


def test_grpc_finds_replicas_by_name_and_leaves_one_that_drains(cluster, tmp_path):
    pytest.importorskip("grpc")
    triton = pytest.importorskip("tritonclient.grpc")
    x = [triton.InferInput("x", [1], "INT64").set_data_from_numpy(np.zeros(1, np.int64))]
    with config_with_names(tmp_path, HOSTS) as config:
        names = {"REPLICAS": f"replicas.test:{cluster.port}", "GRPC_REPLICAS": f"replicas.test:{cluster.grpc_port}"}
        cluster.start_proxy(config, **names, CHECK_PORT=str(cluster.port))
        cluster.await_replicas(0, 1, 2)
        with triton.InferenceServerClient(cluster.grpc) as client:

            def answering():
                return {client.infer("where", x).as_numpy("y")[0] for _ in range(12)}

            until(lambda: answering() == {0, 1, 2})
            cluster.replicas[0].process.terminate()
            until(lambda: answering() == {1, 2})


def test_sockets_and_grpc_streams_stay_on_one_replica(cluster):
    pytest.importorskip("grpc")
    triton, connect = pytest.importorskip("tritonclient.grpc"), pytest.importorskip("websockets.sync.client").connect
    numbered = list(enumerate(cluster.replicas, 1))
    cluster.start_proxy(CONFIG, **{f"REPLICA_{n}": r.hostport for n, r in numbered}, **{f"GRPC_REPLICA_{n}": r.grpc for n, r in numbered})
    cluster.await_replicas(0, 1, 2)
    x = [triton.InferInput("x", [1], "INT64").set_data_from_numpy(np.zeros(1, np.int64))]
    with triton.InferenceServerClient(cluster.grpc) as client:
        assert {client.infer("where", x).as_numpy("y")[0] for _ in range(12)} == {0, 1, 2}
        for session, home in list(cluster.begin_sessions().items())[:12]:
            assert client.infer("where", x, headers={"x-session": session}).as_numpy("y")[0] == home
            with connect(f"ws://{cluster.hostport}/v1/stream?session={session}", proxy=None) as opened:
                opened.send(json.dumps({"type": "run", "fetch": ["count", "replica"]}))
                assert [out["data"] for out in json.loads(opened.recv(60))["outputs"]] == [[1], [home]]
        answers = []
        client.start_stream(lambda result, error: answers.append(error or result.as_numpy("y")[0]))
        for _ in range(12):
            client.async_stream_infer("where", x)
        client.stop_stream()
    assert len(answers) == 12 and set(answers) in ({0}, {1}, {2})
