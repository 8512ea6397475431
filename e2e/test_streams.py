"""Stateful models over each transport. .ci/checks/35-clients.sh installs what gRPC needs."""

import itertools
import json
import os
import subprocess
import sys
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import pytest
import streams
import tiny_models
from conftest import ROOT

ort = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server("--grpc-addr", "127.0.0.1:0")


@pytest.fixture(params=["http", "socket", "grpc"])
def transport(request):
    if request.param == "grpc":
        pytest.importorskip("grpc")
    return {"http": streams.HTTP, "socket": streams.Socket, "grpc": streams.GRPC}[request.param]


def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)


def voice(random, samples, rate=16000):
    """A buzz with a wavering pitch and two formants, which passes for speech in part."""
    t = np.arange(samples) / rate
    pitch = random.uniform(100, 200) * (1 + 0.1 * np.sin(2 * np.pi * 3 * t))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    first, second = 500 + 200 * np.sin(2 * np.pi * 4 * t), 1500 + 500 * np.sin(2 * np.pi * 2.5 * t)
    loudness = (np.exp(-(((k * pitch - first) / 150) ** 2)) + 0.5 * np.exp(-(((k * pitch - second) / 200) ** 2)) for k in range(1, 25))
    return (0.2 * sum(gain * np.sin(k * phase) for k, gain in enumerate(loudness, 1)) + 0.003 * random.standard_normal(samples)).astype(np.float32)


VOICES = {rate: voice(np.random.default_rng(0), 2 * rate, rate) for rate in (8000, 16000)}


def silero_chunks(random, count):
    rate, size = (16000, 576) if random.random() < 0.8 else (8000, 288)
    audio = VOICES[rate][random.integers(rate) :][: count * size]
    return [{"input": chunk[None], "sr": np.array(rate)} for chunk in audio.reshape(count, size)]


def gtcrn_chunks(random, count):
    return [{"mix": random.standard_normal((1, 257, 1, 2), np.float32)} for _ in range(count)]


MODELS = {
    "silero": ("real-models/silero_vad", {"state": "stateN"}, silero_chunks, 10),
    "gtcrn": ("more-models/gtcrn", {name: name + "_out" for name in ("conv_cache", "tra_cache", "inter_cache")}, gtcrn_chunks, 3),
}


@pytest.mark.parametrize("model", MODELS)
def test_each_of_256_streams_equals_onnx_runtime(server, shared, device, transport, model):
    folder, state, make_chunks, longest = MODELS[model]
    file = shared / folder / "model.onnx"
    query = "".join(f"&state={name}:{output}" for name, output in state.items())
    assert server.request("PUT", f"/v1/models/{model}?device={device}&strict=true{query}", file.read_bytes()).status in (200, 201)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [out.name for out in peer.get_outputs()]
    shapes = {port.name: [size if isinstance(size, int) else 1 for size in port.shape] for port in peer.get_inputs()}

    def stream(number):
        random = np.random.default_rng(number)
        chunks = make_chunks(random, random.integers(2, longest + 1))
        time.sleep(random.uniform(0, 0.3))
        with closing(transport(server)) as client:
            named = {} if transport is streams.Socket and number % 2 else {"sequence_id": number + 1 if number % 3 else f"s{number}"}
            return chunks, [
                client.infer(model, chunk, **named, sequence_start=i == 0, sequence_end=i == len(chunks) - 1) for i, chunk in enumerate(chunks)
            ]

    def statistics():
        (entry,) = server.request("GET", f"/v2/models/{model}/stats").json()["model_stats"]
        return np.array([entry["inference_count"], entry["execution_count"]])

    before = statistics()
    with ThreadPoolExecutor(256) as pool:
        results = list(pool.map(stream, range(256)))
    for chunks, answers in results:
        carried = {name: np.zeros(shapes[name], np.float32) for name in state}
        for chunk, answer in zip(chunks, answers, strict=True):
            wanted = dict(zip(names, peer.run(None, chunk | carried), strict=True))
            carried = {name: wanted.pop(output) for name, output in state.items()}
            assert answer.keys() == wanted.keys()
            for name, want in wanted.items():
                np.testing.assert_allclose(answer[name], want, rtol=1e-3, atol=1e-4)
    rows, runs = statistics() - before
    described = server.request("GET", f"/v1/models/{model}").json()
    assert (described["sequences"], described["state_outputs"]) == (0, state)
    assert (runs < rows, described["batching"]["mode"]) == ((True, "rows") if model == "silero" else (False, "none"))


COUNTER = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[N, 2] x, float[N, 2] total, int32[N, 1] start, float[N, 1] end, bool[N, 1] ready, uint64[N, 1] id) => (float[N, 6] y, float[N, 2] sum) {
        sum = Add(x, total)
        a = Cast<to=1>(start)
        b = Cast<to=1>(ready)
        c = Cast<to=1>(id)
        y = Concat<axis=1>(sum, a, end, b, c)
    }
"""
CONFIG = """
    max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: [2] }
    output { name: "y" data_type: TYPE_FP32 dims: [6] }
    model_warmup { batch_size: 2 inputs { key: "x" value { data_type: TYPE_FP32 dims: [2] zero_data: true } } }
    sequence_batching {
        max_sequence_idle_microseconds: 1500000
        oldest { max_candidate_sequences: 4 }
        control_input [
            { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 7] } },
            { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [-1, 1] } },
            { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } },
            { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } }
        ]
        state {
            input_name: "total" output_name: "sum" data_type: TYPE_FP32 dims: [2]
            initial_state { data_type: TYPE_FP32 dims: [2] data_file: "first" name: "n" }
        }
    }
"""
X = {"x": np.array([[1, 2]], np.float32)}


def test_tritons_sequence_batching(start_server, tmp_path, transport):
    model = onnx.parser.parse_model(COUNTER).SerializeToString()
    files = {"m/1/model.onnx": model, "m/config.pbtxt": CONFIG, "m/initial_state/first": np.array([10, 20], np.float32).tobytes()}
    server = start_server("--grpc-addr", "127.0.0.1:0", "--models", tiny_models.write(tmp_path, files))
    metadata = server.request("GET", "/v2/models/m").json()
    assert [[port["name"] for port in metadata[ports]] for ports in ("inputs", "outputs")] == [["x"], ["y"]]
    assert server.request("GET", "/v2/models/m/config").json()["sequence_batching"]["state"][0]["output_name"] == "sum"

    with closing(transport(server)) as client, closing(streams.HTTP(server)) as other:

        def step(inputs=X, through=client, **flags):
            return through.infer("m", inputs, sequence_id=5, **flags)["y"][0].tolist()

        assert step(sequence_start=True) == [11, 22, 7, -1, 1, 5]
        with pytest.raises(streams.Refused, match="takes the shape"):
            step({"x": np.ones((1, 3), np.float32)})
        with pytest.raises(streams.Refused, match="feeds the input"):
            step(X | {"total": X["x"]})
        assert step(through=other) == [12, 24, 0, -1, 1, 5]
        assert step(sequence_end=True) == [13, 26, 0, 1, 1, 5]
        with pytest.raises(streams.Refused, match="START flag"):
            step()
        with pytest.raises(streams.Refused, match="sequence_id"):
            other.infer("m", X)
        step(sequence_start=True)
        until(lambda: server.request("GET", "/v1/models/m").json()["sequences"] == 0)
        with pytest.raises(streams.Refused, match="START flag"):
            step()


SUMMING = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[N, 2] x, float[N, 2] total) => (float[N, 2] y, float[N, 2] sum) { sum = Add(x, total) y = Neg(sum) }
"""
GROWING = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[N, 2] x, float[N, past] seen) => (float[N, 1] y, float[N, now] all) {
        all = Concat<axis=1>(seen, x)
        axes = Constant<value_ints=[1]>()
        y = ReduceSum(all, axes)
    }
"""


def test_a_socket_is_a_sequence(start_server, tmp_path):
    model = onnx.parser.parse_model(GROWING).SerializeToString()
    server = start_server("--data", tmp_path)
    assert "is not INPUT:OUTPUT" in server.request("PUT", "/v1/models/m?state=seen:none", model).json()["error"]
    assert server.request("PUT", "/v1/models/m?state=seen:all", model).status == 201
    server.stop()
    server = start_server("--data", tmp_path)

    with closing(streams.Socket(server)) as first, closing(streams.Socket(server)) as second:
        assert [client.infer("m", X)["y"].item() for client in (first, first, second, first)] == [3, 6, 3, 9]
        assert [first.infer("m", X, sequence_end=end)["y"].item() for end in (True, False)] == [12, 3]
        assert server.request("PUT", "/v1/models/m?state=seen:all", model).status == 200
        with pytest.raises(streams.Refused, match="is lost"):
            first.infer("m", X)
        for _ in range(200):  # steps keep their order without waiting for answers
            x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 0]}
            first.socket.send(json.dumps({"type": "infer", "model": "m", "inputs": [x]}))
        assert [json.loads(first.socket.recv(60))["outputs"][0]["data"][0] for _ in range(200)] == list(range(1, 201))
    until(lambda: server.request("GET", "/v1/models/m").json()["sequences"] == 0)


def test_sigterm_answers_the_steps_that_ran(start_server):
    closed = pytest.importorskip("websockets.exceptions").ConnectionClosed
    server = start_server()
    server.request("PUT", "/v1/models/m?state=total:sum", onnx.parser.parse_model(SUMMING).SerializeToString())

    def stream(client):
        with closing(client), pytest.raises(closed) as ended:
            for count in itertools.count(1):
                assert client.infer("m", X)["y"].tolist() == [[-count, -2 * count]]
        return ended.value.rcvd.code

    with ThreadPoolExecutor(16) as pool:
        ends = pool.map(stream, [streams.Socket(server) for _ in range(16)])
        until(lambda: server.request("GET", "/v2/models/m/stats").json()["model_stats"][0]["inference_count"] > 200)
        assert server.stop() == 0 and set(ends) == {1001}
    assert "did not finish" not in server.log


def test_the_example_finds_a_voice(server, shared, tmp_path):
    quiet = np.zeros(16000, np.float32)
    with wave.open(str(tmp_path / "voice.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((np.concatenate([quiet, voice(np.random.default_rng(1), 16000), quiet]) * 32767).astype("<i2").tobytes())
    command = [sys.executable, ROOT / "examples/voice.py", shared / "real-models/silero_vad/model.onnx", tmp_path / "voice.wav"]
    ended = subprocess.run(command, env={**os.environ, "TENSORD_URL": server.url, "no_proxy": "*"}, capture_output=True, text=True, check=True)
    spans = [[float(word) for word in line.split()[2::3]] for line in ended.stdout.splitlines()]
    assert spans and 0.9 < spans[0][0] and spans[-1][1] < 2.4, ended.stdout
