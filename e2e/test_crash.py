"""What the server acknowledges survives kill -9. TENSORD_CRASH_ROUNDS sets the number of kills."""

import http.client
import os
import random
import resource
import sys
import threading
import time

import numpy as np
import pytest

ROUNDS = int(os.environ.get("TENSORD_CRASH_ROUNDS", "6"))


def ok(answer):
    assert answer.status < 300, answer.body
    return answer


def put(server, name, values):
    return server.request("PUT", f"/v1/tensors/{name}?persist=true&format=raw&dtype=int64&shape={len(values)}", values.tobytes())


def get(server, name):
    answer = server.request("GET", f"/v1/tensors/{name}/data?format=raw")
    return None if answer.status == 404 else np.frombuffer(ok(answer).body, np.int64)


def run(server, steps, store, **fields):
    steps = [{"op": op, "inputs": inputs, "outputs": [output]} for output, op, inputs in steps]
    ok(server.request("POST", "/v1/run", {"steps": steps, "store": store, "persist": True, **fields}))


class Writer:
    """Takes its names through the states 1, 2, 3... and tells from their content which state they are in."""

    def __init__(self):
        self.acknowledged = 0
        self.failure = None

    def write_until_killed(self, server):
        try:
            while True:
                self.advance(server, self.acknowledged + 1)
                self.acknowledged += 1
        except (OSError, http.client.HTTPException):
            pass
        except AssertionError as failure:
            self.failure = failure

    def check(self, server):
        assert self.failure is None
        # The write that was in flight may have happened.
        state = self.state(server)
        assert state in (self.acknowledged, self.acknowledged + 1), type(self).__name__
        self.acknowledged = state


class Replacer(Writer):
    @staticmethod
    def content(state):
        return np.full(1 + state * 7919 % 200_000, state, np.int64)

    def advance(self, server, state):
        ok(put(server, "replaced", self.content(state)))

    def state(self, server):
        values = get(server, "replaced")
        if values is None:
            return 0
        assert np.array_equal(values, self.content(values[0]))
        return int(values[0])


class Appender(Writer):
    def advance(self, server, state):
        rows = list(range(10 * state - 10, 10 * state))
        first = {"dtype": "int64", "data": rows}
        run(server, [("log", "concat", ["log", rows]) if state > 1 else ("log", "copy", [first])], ["log"])

    def state(self, server):
        values = get(server, "log")
        if values is None:
            return 0
        assert np.array_equal(values, np.arange(len(values))) and len(values) % 10 == 0
        return len(values) // 10


class Pair(Writer):
    def advance(self, server, state):
        inputs = {"state": {"dtype": "int64", "data": [state] * 1000}}
        run(server, [("left", "copy", ["state"]), ("right", "neg", ["state"])], ["left", "right"], inputs=inputs)

    def state(self, server):
        left, right = get(server, "left"), get(server, "right")
        if left is None and right is None:
            return 0
        assert np.array_equal(left, [left[0]] * 1000) and np.array_equal(right, -left)
        return int(left[0])


class Deleter(Writer):
    """State 2n - 1 writes slot.n, and state 2n deletes the slot before it, so that one always tells the state."""

    def advance(self, server, state):
        if state % 2:
            ok(put(server, f"slot.{(state + 1) // 2}", np.array([state])))
        elif state > 2:
            ok(server.request("DELETE", f"/v1/tensors/slot.{state // 2 - 1}"))

    def state(self, server):
        listed = ok(server.request("GET", "/v1/tensors?prefix=slot.")).json()["tensors"]
        slots = sorted(int(info["name"].split(".")[1]) for info in listed)
        for slot in slots:
            assert get(server, f"slot.{slot}").tolist() == [2 * slot - 1]
        if slots == [1]:
            return max(self.acknowledged, 1) if self.acknowledged <= 2 else 1
        assert len(slots) < 2 or slots == [slots[0], slots[0] + 1]
        return 2 * slots[-1] - (len(slots) - 1) if slots else 0


class ModelWriter(Writer):
    def advance(self, server, state):
        graph = {
            "inputs": {"x": {"dtype": "int64", "shape": [1]}},
            "steps": [{"op": "add", "inputs": ["x", state], "outputs": ["y"]}],
            "fetch": ["y"],
        }
        ok(server.request("PUT", "/v1/models/counter", graph))

    def state(self, server):
        answer = server.request("POST", "/v1/run", {"inputs": {"x": [0]}, "steps": [{"model": "counter"}]})
        return 0 if answer.status == 404 else ok(answer).json()["outputs"][0]["data"][0]


class VersionWriter(Writer):
    """State n uploads version n, after it has deleted version n - 3."""

    def advance(self, server, state):
        if state > 3:
            assert server.request("DELETE", f"/v1/models/staged?version={state - 3}").status in (204, 404)
        graph = {"inputs": {"x": {"dtype": "int64"}}, "steps": [{"op": "add", "inputs": ["x", state], "outputs": ["y"]}]}
        ok(server.request("PUT", f"/v1/models/staged?version={state}", graph))

    def state(self, server):
        info = server.request("GET", "/v1/models/staged")
        versions = [] if info.status == 404 else [int(version) for version in ok(info).json()["versions"]]
        for version in versions:
            run = {"inputs": {"x": [0]}, "steps": [{"model": "staged", "version": str(version)}]}
            assert ok(server.request("POST", "/v1/run", run)).json()["outputs"][0]["data"] == [version]
        highest = max(versions, default=0)
        assert versions in ([*range(max(highest - 2, 1), highest + 1)], [*range(max(highest - 1, 1), highest + 1)])
        return highest


def test_acknowledged_writes_survive_kill(start_server, tmp_path):
    writers = [Replacer(), Appender(), Pair(), Deleter(), ModelWriter(), VersionWriter()]
    pause, highest = random.Random(1), 0
    for _ in range(ROUNDS):
        server = start_server("--data", tmp_path)
        for writer in writers:
            writer.check(server)
        version = ok(server.request("PUT", "/v1/tensors/fleeting", [1])).json()["version"]
        assert version > highest
        highest = version

        before = [writer.acknowledged for writer in writers]
        threads = [threading.Thread(target=writer.write_until_killed, args=(server,)) for writer in writers]
        for thread in threads:
            thread.start()
        while any(w.acknowledged == was and t.is_alive() for w, was, t in zip(writers, before, threads, strict=True)):
            time.sleep(0.002)
        time.sleep(pause.uniform(0, 0.15))
        server.process.kill()
        server.process.wait()
        for thread in threads:
            thread.join()

    server = start_server("--data", tmp_path)
    for writer in writers:
        writer.check(server)
        assert writer.acknowledged >= ROUNDS
    assert not (tmp_path / "damaged").exists()
    assert len(list((tmp_path / "files").iterdir())) < 70


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit, which only Linux has")
def test_a_full_disk_leaves_the_old_value(start_server, tmp_path):
    server = start_server("--data", tmp_path)
    ok(put(server, "x", np.arange(3)))
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))

    answer = put(server, "x", np.arange(1 << 20))
    assert (answer.status, answer.json()["code"]) == (507, "disk_full")
    steps = [{"op": "add", "inputs": ["x", 1], "outputs": ["x"]}, {"op": "arange", "attrs": {"stop": 1 << 20}, "outputs": ["large"]}]
    assert server.request("POST", "/v1/run", {"steps": steps, "store": ["x", "large"], "persist": True}).status == 507
    assert get(server, "x").tolist() == [0, 1, 2] and get(server, "large") is None
    assert len(list((tmp_path / "files").iterdir())) == 1

    ok(put(server, "small", np.arange(2)))
    server.stop()
    assert get(start_server("--data", tmp_path), "x").tolist() == [0, 1, 2]
