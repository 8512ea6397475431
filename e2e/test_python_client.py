"""The client in api/python, against a server on the CPU."""

import json
import multiprocessing
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tiny_models
from conftest import ROOT
from numpy.testing import assert_array_equal

import tensord

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5
SUMMING = """<ir_version: 8, opset_import: ["": 17]>
g (float[N, 2] x, float[N, 2] total) => (float[N, 2] y, float[N, 2] sum) { sum = Add(x, total) y = Neg(sum) }"""


@pytest.fixture
def client(server):
    with tensord.connect(server.url, device="cpu") as connected, connected.session() as session:
        yield session


def same(got, want):
    assert_array_equal(got, want, strict=True)


def test_arrays_keep_their_bits(client):
    rng = np.random.default_rng(0)
    dtypes = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)] + ["f2", "f4", "f8", ">f4", ">i8"]
    arrays = [np.frombuffer(rng.bytes(96), dtype).reshape(2, -1) for dtype in dtypes]
    arrays += [X > 0, X.T, X[:, ::-2], np.broadcast_to(X[0, 0], (2, 4)), X[:0], np.float32(3), rng.random(100_001)]
    for array in arrays:
        native = np.asarray(array).astype(array.dtype.newbyteorder("="))
        stored = client.put("x", array)
        assert (stored.shape, stored.dtype) == (native.shape, native.dtype.name)
        # The odd bytes before it leave the array unaligned in the request and in the answer.
        _, inline = client.run(client.tensor(np.int8([1, 2, 3])), client.tensor(array))
        for got in stored.numpy(), inline:
            assert (got.dtype, got.shape, got.tobytes()) == (native.dtype, native.shape, native.tobytes())
            assert got.flags.writeable and got.flags.aligned


def test_bfloat16_goes_up_as_it_is_and_comes_down_as_float32(client):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    stored = client.put("x", X.astype(ml_dtypes.bfloat16))
    assert stored.dtype == "bfloat16"
    same(stored.numpy(), X)
    same((-stored).numpy(), -X)


def test_strings_are_values_and_never_names(client):
    words = ["x", "", "Köln 🐈", "zero\0", "\udcff"]
    stored = client.put("x", words)
    assert stored.numpy().tolist() == words and stored[::-1].numpy().tolist() == words[::-1]
    assert (stored == "x").numpy().tolist() == [True, False, False, False, False]
    stored.append(np.array([b"\xff"]))
    assert stored[-1].numpy().item() == "\udcff"


@pytest.mark.parametrize("value", [X.astype(complex), ["a", 1], [None], np.datetime64(0, "s"), np.ma.masked_less(X, 0)])
def test_what_the_server_cannot_hold_is_refused(client, value):
    with pytest.raises(TypeError):
        client.put("x", value)


def test_expressions_are_numpys(client):
    x, pixels = client.put("x", X), np.uint8([100, 200])
    for expression in [
        *("-x", "abs(x)", "x + 1", "1 - x", "x * [1, 2, 3, 4.5]", "x / 2", "8 / (x * 0 + 4)", "x % 3", "7 % (abs(x) + 1)", "x ** 2", "2 ** (x * 0)"),
        *("x @ X[0].T", "X[0] @ x[1].T", "X - x * x", "np.float32(2) * x", "x.T", "x.sum(1)", "x.max(axis=(0, 2), keepdims=True)"),
        *("x < 1", "x <= 1", "1 < x", "x >= X[1]", "x == 3", "x != 3", "~(x > 0) & (x > -3) | (x > 9)", "x.clip(max=3)", "x.clip(-np.inf, 2)"),
        *("x[1]", "x[-1, 2, 0]", "x[:, 1]", "x[1, :, -2]", "x[..., 1]", "x[0, ..., 1:3]", "x[..., 1, 2]", "x[..., 0, :]", "x[::-1, 5:]", "x[...]"),
        *("x[[1, 0, 1]]", "x[:, np.array([[2], [0]]), 1:]", "x[np.int64(1), np.int32(2)]", "x.reshape((4, -1))", "x.argmax(np.int64(1))"),
    ]:
        want = np.asarray(eval(expression, {"x": X, "X": X, "np": np}))
        got = eval(expression, {"x": x, "X": X, "np": np}).numpy()
        assert got.shape == want.shape and got.dtype.kind == want.dtype.kind and (got == want).all(), expression
    same((client.tensor(pixels) * 2.0).numpy(), np.float32([200, 400]))
    same((client.tensor(np.float16([1])) * 2.0).numpy(), np.float16([2]))
    same((client.tensor(np.int64([1])) + (2**53 + 1)).numpy(), np.int64([2**53 + 2]))
    same(np.asarray(x.cast(np.int8)), X.astype(np.int8))

    for index in (None, ([0], [1]), (0, slice(None), [1]), (..., ...)):
        with pytest.raises(IndexError):
            x[index]
    for index in (2, [True, False], X[:, 0, 0] > 0, True, 0.5, 1.0):
        with pytest.raises(tensord.InvalidRequest):
            x[index].numpy()
    for misuse in bool, list:
        with pytest.raises(TypeError, match="numpy"):
            misuse(x > 0)


def test_every_operator_of_the_table_gives_the_answer_of_its_example(client):
    def operand(given):
        if not isinstance(given, dict) and '"' not in json.dumps(given):  # JSON quotes NaN
            return given
        return client[client.request("PUT", f"/v1/tensors/{os.urandom(8).hex()}", given, device="cpu")["name"]]

    rows = [row for row in client.request("GET", "/v1/ops")["ops"] if "example" in row]
    assert len(rows) > 150 and {"topk", "softmax"} <= set(dir(client["x"])) & set(dir(client.ops))
    for row in rows:
        example = row["example"]
        wanted = client.request("POST", f"/v1/ops/{row['name']}", example, device="cpu")["outputs"]
        results = client.ops[row["name"]](*map(operand, example.get("inputs", [])), outputs=len(wanted), **example.get("attrs", {}))
        for got, want in zip(results.numpy(), wanted, strict=True):
            assert list(got.shape) == want["shape"], row["name"]
            assert_array_equal(got.ravel(), np.array(want["data"], got.dtype), row["name"])


def test_operators_explain_themselves(client):
    x = client.put("x", X)
    assert "topk(x, k, axis=-1, largest=True" in x.topk.__doc__
    assert [part.shape for part in client.ops["onnx.Split"](x, axis=2, num_outputs=2, outputs=2).numpy()] == [(2, 3, 2)] * 2
    same(client.ops.concat([x, X], axis=1).numpy(), np.concatenate([X, X], 1))
    with pytest.raises(AttributeError, match="did you mean 'softmax'"):
        x.sofmax()
    with pytest.raises(TypeError, match=r"too many arguments for reshape\(x, shape\)"):
        x.reshape(4, 6)
    with pytest.raises(TypeError, match="takes no 'dim'"):
        x.sum(dim=0)


def runs(server):
    counts = re.findall(r'_count\{.*http_route="/v1/run".*\} (\d+)', server.request("GET", "/metrics").body.decode())
    return sum(map(int, counts))


def test_a_chain_is_one_run_on_what_is_stored_then(start_server):
    server = start_server("--device=cpu")
    client, query = tensord.connect(server.url), np.float32([1, 0, 0, 0])
    docs = client.put("docs", np.zeros((6, 4), np.float32))
    best = (docs @ query).topk(2)
    query[0] = -1  # the chain has its own copy
    client.put("docs", X.reshape(6, 4))
    assert [array.tolist() for array in best.numpy()] == [[15, 11], [5, 4]]
    assert runs(server) == 1
    assert (client.last.executed, client.last.precision, client.last.transfer_bytes) == ("cpu", "exact", {"h2d": 0, "d2h": 0})
    assert client.last.milliseconds["run"] >= 0
    assert "matmul" in client.plan(*best).lower()


def test_long_chains_and_shared_steps(client):
    doubled = counted = client.tensor(np.int64(1))
    for _ in range(60):
        doubled = doubled + doubled
    for _ in range(1500):
        counted = counted + 1
    assert client.run(doubled, counted, doubled) == (2**60, 1501, 2**60)


def test_stores_happen_together(client):
    a, b = client.put("a", [1]), client.put("b", [2], ttl="1h")
    assert client.run(a, store={"a": b, "b": a, "sum": a + b}) == ([1],)
    assert [client.get(info["name"]).item() for info in client.tensors()] == [2, 1, 3]
    assert "expires_at" in b.info()
    with pytest.raises(tensord.Conflict):
        client.run(store={"a": a + 1}, if_version={"a": 1})
    assert client.put("a", a + 1).numpy() == 3
    del client["a"]
    assert "a" not in client and "b" in client


def test_an_append_needs_no_room_for_a_second_copy(start_server):
    client = tensord.connect(start_server("--device=cpu", "--memory-limit=64MiB").url)
    docs = client.put("docs", np.zeros((4 << 10, 1024), np.float32))
    docs.append(np.ones((1, 1024), np.float32))  # this one moves the rows to where they can grow
    filler = []
    with pytest.raises(tensord.OutOfMemory):
        while True:
            filler.append(client.put(f"filler{len(filler)}", np.zeros(4 << 20, np.uint8)))
    del client[filler[0].name]
    docs.append(np.ones((1, 1024), np.float32))
    assert docs.sum().numpy() == 2048
    with pytest.raises(tensord.OutOfMemory):
        docs.concat(np.ones((1, 1024), np.float32)).store("another")


def test_files_and_long_lists(client, tmp_path):
    np.save(tmp_path / "x.npy", X)
    same(client.put("x", tmp_path / "x.npy", dtype="int8").numpy(), X.astype(np.int8))
    client.run(store={f"n{n}": client["x"][0, 0, 0] for n in range(1001)})
    assert len(client.tensors("n")) == 1001


def test_sessions(server):
    client = tensord.connect(server.url, device="cpu")
    shared = client.put("shared", [10])
    with client.session() as first, client.session("second", keep=True) as second:
        mine, theirs = first.put("x", [1]), second.put("x", [2])
        assert (shared + mine).numpy() == 11 and (theirs + shared).numpy() == 12 and "x" not in client
        for mixing in (lambda: mine + theirs, lambda: client.run(mine), lambda: second.model("m").infer({"x": mine})):
            with pytest.raises(ValueError, match="belongs to"):
                mixing()
    assert [session["id"] for session in client.request("GET", "/v1/sessions")["sessions"]] == ["second"]
    with client.session("second") as again, client.session():
        assert again.get("x") == 2


def test_models(client, tmp_path):
    (tmp_path / "model.onnx").write_bytes(tiny_models.scale(2))
    double = client.put_model("scale", tmp_path / "model.onnx")
    triple = client.put_model("scale", tiny_models.scale(3), version=2)
    rows = X[0].T
    assert "scale" in [info["name"] for info in client.models()] and double.info()["versions"] == ["1", "2"]
    same(client.model("scale", 1).infer({"x": rows})["y"], rows * 2)
    assert list(triple.infer({"x": client.put("rows", rows)}, outputs=["negated"])) == ["negated"]
    assert list(triple.infer({"x": rows}, store={"y": "y", "negated": "negated"})) == []
    same(client.get("y"), rows * 3)

    # The stored "negated" is not the model's output of that name.
    same((triple({"x": client["rows"] + 1})["y"] + client["negated"]).numpy(), rows * 2 + 3)
    triple.delete()
    same(double.infer({"x": rows})["y"], rows * 2)
    with pytest.raises(tensord.InvalidRequest, match="FP32|float32"):
        double.infer({"x": rows.astype(np.float64)})

    graph = {"inputs": {"s": {"dtype": "string", "shape": [-1]}}, "steps": [{"op": "gather", "inputs": ["s", [1]], "outputs": ["t"]}], "fetch": ["t"]}
    assert client.put_model("second", graph).infer({"s": ["a", "é"]})["t"].tolist() == ["é"]


def test_a_table(client):
    model = client.put_model("table", tiny_models.unary("Neg", ["rows", 1], name="negate"))
    assert model.predict([{"x": np.float32(1.5)}, {"x": 2}]) == [{"y": -1.5}, {"y": -2}]


def test_a_stream_keeps_state_and_order(client):
    model = client.put_model("summing", onnx.parser.parse_model(SUMMING).SerializeToString(), state="total:sum")
    count = client.put("count", [0])
    with client.stream() as stream:
        steps = [stream.infer(model, {"x": np.float32([[1, 0]])}) for _ in range(300)]
        refused = stream.run(client["missing"])
        counts = [stream.run(count, client.tensor(X), store={"count": count + 1}) for _ in range(50)]
    assert [step.result(0)["y"][0, 0] for step in steps] == list(range(-1, -301, -1))
    assert [pending.result(0)[0].item() for pending in counts] == list(range(50)) and count.numpy() == 50
    same(counts[-1].result()[1], X)
    assert steps[0].report.executed == "cpu" and isinstance(refused.exception(), tensord.NotFound)
    with pytest.raises(tensord.ConnectionFailed):
        stream.run(count)


def test_a_stream_cancels_and_tells_of_its_end(start_server):
    server = start_server("--device=cpu")
    client = tensord.connect(server.url)
    slow = client.ops.randn([2048, 2048])
    for _ in range(40):
        slow = (slow @ slow).tanh()
    with client.stream() as stream:
        pending = stream.run(slow.sum())
        stream.cancel(pending)
        assert isinstance(pending.exception(60), tensord.Canceled)
        pending = stream.run(slow.sum())
        server.process.kill()
        assert isinstance(pending.exception(60), tensord.ConnectionFailed)


def test_events(server):
    client = tensord.connect(server.url, device="cpu")
    events = client.events(["tensor"])
    hello = next(events)
    client.put("watched", [1])
    assert hello["type"] == "hello" and "watched" in next(events)["message"]
    replayed = client.events("tensor", after=hello["seq"])
    assert [next(replayed)["type"], next(replayed)["type"]] == ["hello", "tensor"]
    with pytest.raises(tensord.InvalidRequest):
        next(client.events(["no_such_type"]))


def test_a_fallback_warns_and_strict_refuses_it(start_server):
    client = tensord.connect(start_server(env={"CUDA_VISIBLE_DEVICES": ""}).url)
    with pytest.warns(tensord.FallbackWarning, match="auto ran on cpu"):
        x = client.put("x", X)
    assert client.last.reason_code and client.last.reason
    with pytest.warns(tensord.FallbackWarning), client.stream() as stream:
        stream.run(-x)
    with pytest.raises(tensord.StrictFallback) as refusal:
        client.using(strict=True).run(-x)
    assert (refusal.value.code, refusal.value.status, client.last.executed) == ("strict_fallback", 503, "none")
    with warnings.catch_warnings(action="error"):
        on_cpu = client.using(device="cpu")
        on_cpu.run(-x)
        with pytest.raises(tensord.ServerWarning, match="output:y"):
            on_cpu.put_model("m", tiny_models.scale(1)).infer({"x": X[0].T}, **{"output:y": "y"})


def test_each_code_of_the_spec_has_a_class():
    spec = (ROOT / "openapi.yaml").read_text()
    codes = re.findall(r"- (\w+)", spec.split("    ErrorCode:\n")[1].split("\n\n")[0])
    assert sorted(["internal", *(code for kind in tensord.Error.__subclasses__() for code in kind.codes)]) == sorted(codes)


def test_keys_tls_and_a_refusal_in_mid_upload(start_server, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject], check=True)
    for flags, tls in ((), None), (("--tls-cert", certificate, "--tls-key", key), ssl.create_default_context(cafile=certificate)):
        url = start_server("--device=cpu", "--memory-limit=8MiB", *flags, env={"TENSORD_API_KEY": "a-key-for-this-test"}).url
        stranger, client = tensord.connect(url, "wrong", tls=tls), tensord.connect(url, "a-key-for-this-test", tls=tls)
        large = np.zeros(200 << 20, np.uint8)
        for call in (lambda s: s.put("x", large), lambda s: s.stream(), lambda s: next(s.events())):  # noqa: B023
            with pytest.raises(tensord.NotAllowed):
                call(stranger)
        with pytest.raises(tensord.OutOfMemory):
            client.put("x", large)
        with client.stream() as stream:
            same(stream.run(client.put("x", X)).result()[0], X)
    with pytest.raises(tensord.ConnectionFailed, match="CERTIFICATE"):
        tensord.connect(url).tensors()


def test_a_restart_costs_no_request(start_server):
    server = start_server("--device=cpu")
    client = tensord.connect(server.url)
    client.put("x", X)
    server.stop()
    restarted = start_server("--device=cpu", "--addr", server.hostport)
    assert "x" not in client
    restarted.stop()
    for call in (client.tensors, client.stream, lambda: next(client.events())):
        with pytest.raises(tensord.ConnectionFailed, match=server.hostport):
            call()


PIECE = b'HTTP/1.1 200 OK\r\n\r\ndata: {"choices": [{"text": "a"}]}\n\n'


def download(client):
    client.get("x")


def generate(client):
    list(client.model("m").complete("a", stream=True))


@pytest.mark.parametrize(
    ("call", "answer", "error"),
    [
        (download, b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\nX-Tensor-Dtype: int32\r\nX-Tensor-Shape: 2\r\n\r\n1234", tensord.ConnectionFailed),
        (download, b"HTTP/1.1 503 Service Unavailable\r\n\r\n<html>No server is available</html>", tensord.Unavailable),
        (generate, PIECE, tensord.ConnectionFailed),
        (generate, PIECE + b'data: {"choices": [{"te', tensord.ConnectionFailed),
        (generate, PIECE + b'data: {"error": {"message": "too late", "code": "timeout"}}\n\n', tensord.Timeout),
    ],
)
def test_an_answer_that_is_cut_or_a_proxys(call, answer, error):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):  # closing with a request unread would reset the connection
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(error):
        threading.Thread(target=serve, daemon=True).start()
        call(tensord.connect(f"http://127.0.0.1:{listener.getsockname()[1]}"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_processes_get_their_own_answers(client):
    def count(start):
        assert [(client.tensor([n]) + 1).numpy().item() for n in range(start, start + 50)] == list(range(start + 1, start + 51))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(0, 400, 100)))
    children = [multiprocessing.get_context("fork").Process(target=count, args=[start], daemon=True) for start in range(0, 400, 100)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 4
    count(0)


@pytest.mark.parametrize("page", ["docs/clients.md", "api/python/README.md"])
def test_the_manuals_python_runs(start_server, tmp_path, page):
    (tmp_path / "model.onnx").write_bytes(tiny_models.unary("Neg", ["rows", 4]))
    script = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)).replace("http://127.0.0.1:8000", start_server().url)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True, timeout=120)
    assert re.match(r"\[ *(42|3) .*\] c", printed)
