"""Models and requests that broke other servers. After each, a valid request still succeeds."""

import io
import json
import re
import subprocess
import time
import zipfile

import numpy as np
import pytest
import tiny_models
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

ROW = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server("--memory-limit", "512MiB")
    put(server, "good", tiny_models.scale(2))
    return server


@pytest.fixture(autouse=True)
def still_serves(server):
    yield
    assert infer(server, "good", ROW).json()["outputs"][0]["data"] == [2, 4, 6]


def put(server, name, model):
    return server.request("PUT", f"/v1/models/{name}", model if isinstance(model, bytes) else model.SerializeToString())


def infer(server, name, *inputs, **fields):
    return server.request("POST", f"/v2/models/{name}/infer", {"inputs": inputs} | fields)


def refused(answer, status, *words):
    assert answer.status == status and all(word in answer.json()["error"] for word in words), answer.body[:1000]


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"shape": "-1"}, "shape"),
        ({"data": [{"b64": "AA=="}]}, "data"),
        ({"data": [[1, 2], [3]]}, "data"),
        ({"shape": [-1, 4], "data": [1]}, "shape"),
        ({"shape": [2**32, 2**32], "data": [1]}, "shape"),
        ({"name": ""}, "name"),
    ],
)
def test_malformed_inputs(server, fields, word):
    refused(infer(server, "good", ROW | fields), 400, word)


def test_an_output_that_the_model_lacks(server):
    refused(infer(server, "good", ROW, outputs=[{"name": "logits"}]), 400, "logits")
    refused(infer(server, "good", ROW, parameters={"store:logits": "kept", "store:y": "other"}), 400, "logits")
    assert server.request("GET", "/v1/tensors").json()["tensors"] == []


def test_tensorflow_servings_route(server):
    refused(server.request("POST", "/v1/models/good:predict", {"instances": [[1, 2, 3]]}), 404, "/v2/models/good/infer")


def test_division_by_zero(server, device):
    answers = []
    for datatype, dtype in ("FP32", TensorProto.FLOAT), ("INT32", TensorProto.INT32):
        put(server, "div", tiny_models.model([helper.make_node("Div", ["x", "by"], ["y"])], {"x": [3], "by": [3]}, {"y": [3]}, dtype))
        x = {"name": "x", "datatype": datatype, "shape": [3], "data": [0, 1, -1]}
        answers.append(infer(server, "div", x, x | {"name": "by", "data": [0, 0, 0]}, parameters={"device": device, "strict": True}))
    assert answers[0].json()["outputs"][0]["data"] == ["NaN", "Infinity", "-Infinity"] and answers[1].status == 200


def test_an_input_of_rank_0(server):
    assert put(server, "scalar", tiny_models.unary("Neg", [])).status == 201
    (port,) = server.request("GET", "/v2/models/scalar").json()["inputs"]
    assert infer(server, "scalar", port | {"data": [3]}).json()["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [], "data": [-3]}]


AWKWARD_NAMES = {"signs": 'a"b\\\n*/ \x1b[31m <&> {|}', "long": "n" * 2**20}


@pytest.mark.parametrize("name", AWKWARD_NAMES.values(), ids=list(AWKWARD_NAMES))
def test_awkward_names_stay_text(server, name):
    def kernels():
        steps = server.request("GET", "/v1/models/named/plan?arch=90&device=cuda").json()["steps"]
        return [step["function_name"] for step in steps if step["kind"] == "kernel_launch"]

    put(server, "named", tiny_models.unary("Neg", [1, 3]))
    plain = kernels()
    assert put(server, "named", tiny_models.unary("Neg", [1, 3], name=name)).status == 200
    assert plain and kernels() == plain
    dot = server.request("GET", "/v1/models/named/plan?arch=90&device=cuda&format=dot").body.decode()
    assert len(dot) < 10_000 and not re.search(r'["\x1b*|&]', re.sub(r'"(?:[^"\\\n\x1b]|\\.)*"', "", dot))
    assert infer(server, "named", ROW).json()["outputs"][0]["data"] == [-1, -2, -3]

    server.request("POST", "/v2/repository/models/named/load", {"parameters": {"config": json.dumps({"backend": name})}})
    answer = put(server, "named", tiny_models.unary(name, [1, 3], name=name))
    refused(answer, 400, "not supported")
    event = server.request("GET", "/v1/events?types=model").json()["events"][-1]
    for text in answer.json()["error"], event["data"]["reason"], *server.log.splitlines():
        assert len(text) < 3000 and text.isprintable()
    assert all(line.startswith("time=") for line in server.log.splitlines())


def with_external_weight(location):
    model = tiny_models.model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": [1, 3]}, {"y": [1, 3]}, w=np.zeros(3, np.float32))
    set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def test_external_data(server, binary, tmp_path):
    weight = np.float32([10, 20, 30]).tobytes()
    files = {"w.bin": weight, "in/w.bin": weight, "in/beside.onnx": with_external_weight("w.bin"), "in/up.onnx": with_external_weight("../w.bin")}
    tiny_models.write(tmp_path, files | {"x.json": "[[1, 2, 3]]"})
    refused(put(server, "alone", with_external_weight(str(tmp_path / "w.bin"))), 400, "external data")

    def run(name):
        return subprocess.run([binary, "run", f"in/{name}.onnx", "--input", "x=x.json", "--out", "."], cwd=tmp_path, capture_output=True, text=True)

    assert "folder" in run("up").stderr and not (tmp_path / "y.npy").exists()
    assert run("beside").returncode == 0 and np.load(tmp_path / "y.npy").tolist() == [[11, 22, 33]]


def test_files_that_are_no_model_are_named(server):
    with zipfile.ZipFile(checkpoint := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}q\x00.")
    refused(put(server, "m", checkpoint.getvalue()), 400, "PyTorch")
    refused(put(server, "m", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"), 400, "Git LFS")
    refused(put(server, "m", tiny_models.scale(1)[:-30]), 400, "cut off")


def test_all_missing_operators_are_listed(server):
    nodes = [helper.make_node("Frobnicate", ["x"], ["t"]), helper.make_node("ImageDecoder", ["t"], ["y"])]
    refused(put(server, "m", tiny_models.model(nodes, {"x": [1]}, {"y": [1]})), 400, "Frobnicate (opset 18)", "ImageDecoder (opset 18)")


def test_a_loop_that_never_ends(server):
    state = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in (("i", 7), ("going", 9), ("s", 1), ("next", 1))]
    body = helper.make_graph([helper.make_node("Neg", ["s"], ["next"])], "body", state[:3], [state[1], state[3]])
    loop = helper.make_node("Loop", ["", "", "x"], ["y"], body=body)
    assert put(server, "endless", tiny_models.model([loop], {"x": ["n", 3]}, {"y": ["n", 3]})).status == 201
    refused(infer(server, "endless", ROW), 400, "has not ended")


def filled(name, *shape):
    return [
        helper.make_node("Constant", [], [f"{name}_shape"], value=numpy_helper.from_array(np.array(shape))),
        helper.make_node("Expand", ["x", f"{name}_shape"], [name]),
    ]


def test_work_that_cannot_finish_in_time(server):
    nodes = [*filled("a", 10**8, 1), *filled("b", 1, 10**8), helper.make_node("Mul", ["a", "b"], ["p"]), helper.make_node("Sin", ["p"], ["s"])]
    put(server, "vast", tiny_models.model([*nodes, helper.make_node("ReduceSum", ["s"], ["y"])], {"x": [1, 1]}, {"y": [1, 1]}))
    refused(infer(server, "vast", ROW | {"shape": [1, 1], "data": [1]}), 400, "time")


def test_an_answer_beyond_the_memory_limit(server):
    put(server, "huge", tiny_models.model(filled("y", 10**9), {"x": [1]}, {"y": [10**9]}))
    refused(infer(server, "huge", ROW | {"shape": [1], "data": [1]}, parameters={"binary_data_output": True}), 507, "memory")


def test_memory_levels_off_over_50_loads(server, device):
    weight = np.ones((3, 20 * 10**6 // 12), np.float32)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("ReduceMax", ["p"], ["y"])]
    file = tiny_models.model(nodes, {"x": [1, 3]}, {"y": [1, 1]}, w=weight).SerializeToString()

    def held():
        return [d["memory"].get("held_bytes", 0) for d in server.request("GET", "/v1/devices").json()["devices"]]

    def settles(measure, holds):
        end = time.monotonic() + 20
        while not holds(value := measure()):
            assert time.monotonic() < end, value
            time.sleep(0.05)

    for cycle in range(50):
        assert put(server, "large", file).status == 201
        assert infer(server, "large", ROW, parameters={"device": device, "strict": True}).json()["outputs"][0]["data"] == [6]
        if cycle == 4:
            loaded, resident = sum(held()), server.memory()
        assert server.request("DELETE", "/v1/models/large").status == 204
    settles(held, lambda now: sum(now) <= loaded - len(file) // 2)
    settles(server.memory, lambda now: now <= resident + 2 * len(file))


def test_what_is_not_supported_is_refused_at_load_though_sizes_are_open(server):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", "columns"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Gelu", ["x"], ["y"], approximate="sigmoid")], "open", [x], [y])
    refused(put(server, "open", helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])), 400, "approximate", "sigmoid")
