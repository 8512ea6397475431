"""ONNX decoders generate, and are stepped, over a paged cache. ONNX Runtime checks each token."""

import json
import shutil

import numpy as np
import onnx
import pytest
from cases.greedy import compare
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, SHARED, SIZE, VOCABULARY, CONTEXT = 64, 4, 2, 16, 128, 96


def write_genai(folder, **attention):
    """Two layers with 4-bit weights, as ONNX Runtime's GenAI spells them: lengths come from the mask, and a head's size is left open."""
    random, nodes = np.random.default_rng(0), []
    angles = np.outer(np.arange(CONTEXT), 1e4 ** -(np.arange(0, SIZE, 2) / SIZE))
    floats = {"cos": np.cos(angles), "sin": np.sin(angles), "norm": np.ones(WIDTH), "table": random.standard_normal((VOCABULARY, WIDTH))}
    weights = {name: x.astype(np.float32) for name, x in floats.items()} | {"one": np.array(1), "axis": np.array([1])}

    def add(op, inputs, more=(), **attributes):
        domain, _, op = op.rpartition(".")
        nodes.append(helper.make_node(op, inputs, [f"y{len(nodes)}", *more], domain=domain, **attributes))
        return nodes[-1].output[0]

    def linear(x, columns):
        names = f"codes{len(nodes)}", f"scales{len(nodes)}"
        weights.update(zip(names, (random.integers(0, 256, (columns, 2, 16), np.uint8), np.full(2 * columns, 0.05, np.float32)), strict=True))
        return add("com.microsoft.MatMulNBits", [x, *names], K=WIDTH, N=columns, bits=4, block_size=32)

    last = add("Cast", [add("Sub", [add("ReduceSum", ["attention_mask", "axis"], keepdims=0), "one"])], to=TensorProto.INT32)
    total = add("Cast", [add("Gather", [add("Shape", ["attention_mask"]), "one"])], to=TensorProto.INT32)
    x, caches = add("Gather", ["table", "input_ids"]), [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    for pair in caches[:2], caches[2:]:
        packed = linear(add("SimplifiedLayerNormalization", [x, "norm"]), (HEADS + 2 * SHARED) * SIZE)
        inputs = [packed, "", "", *(f"past_key_values.{name}" for name in pair), last, total, "cos", "sin"]
        heads = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1} | attention
        x = add("Add", [x, linear(add("com.microsoft.GroupQueryAttention", inputs, [f"present.{name}" for name in pair], **heads), WIDTH)])
    nodes.append(helper.make_node("Identity", [linear(x, VOCABULARY)], ["logits"]))

    port = helper.make_tensor_value_info
    inputs = [port("input_ids", TensorProto.INT64, ["batch", "new"]), port("attention_mask", TensorProto.INT64, ["batch", "total"])]
    inputs += [port(f"past_key_values.{name}", TensorProto.FLOAT, ["batch", SHARED, "past", "size"]) for name in caches]
    outputs = [port(name, TensorProto.FLOAT, None) for name in ("logits", *(f"present.{name}" for name in caches))]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, [numpy_helper.from_array(x, name) for name, x in weights.items()])
    folder.mkdir()
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps({"model": {"eos_token_id": 2, "decoder": {"head_size": SIZE}}}))


def write_merged(folder, source):
    """One file with a graph for the first step and one for the others, as older releases of optimum wrote."""
    model = onnx.load(shutil.copytree(source, folder) / "model.onnx")
    branch = helper.make_graph(model.graph.node, "step", [], model.graph.output)
    branch = onnx.compose.add_prefix_graph(branch, "inner.", rename_inputs=False)
    outer = {port.name for port in (*model.graph.input, *model.graph.initializer)}
    for node in branch.node:
        node.input[:] = [name.removeprefix("inner.") if name.removeprefix("inner.") in outer else name for name in node.input]
    del model.graph.node[:]
    names = [port.name for port in model.graph.output]
    model.graph.node.append(helper.make_node("If", ["use_cache_branch"], names, then_branch=branch, else_branch=branch))
    model.graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    onnx.save(model, folder / "model.onnx")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    write_genai(root / "plain")
    write_genai(root / "windowed", local_window_size=20, softcap=3.0)
    write_genai(root / "sliding", local_window_size=20, softcap=3.0, sliding_window_cache=1)
    write_merged(root / "merged", root / "plain")
    write_genai(root / "sinks", smooth_softmax=1)
    return root


@pytest.fixture(scope="module")
def server(start_module_server, models):
    return start_module_server("--models", models, "--precision", "exact")


@pytest.mark.parametrize("name", ["plain", "windowed", "merged"])
def test_a_folder_of_genai(server, models, name):
    assert "0 near ties" in compare(server.hostport, models / name, 40)
    assert server.request("GET", f"/v1/models/{name}").json()["task"]["max_tokens"] == CONTEXT


def test_caches_of_a_window_generate_as_whole_ones_do(server):
    body = {"prompt": [4, 9], "max_tokens": 60, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    plain, windowed, sliding = (
        server.request("POST", "/v1/completions", body | {"model": name}).json()["choices"][0]["token_ids"]
        for name in ("plain", "windowed", "sliding")
    )
    assert sliding == windowed != plain


def test_an_uploaded_export_of_pytorch(server, shared):
    folder = shared / "models" / "llama-step"
    assert server.request("PUT", "/v1/models/llama-step", (folder / "model.onnx").read_bytes()).status == 201
    assert "0 near ties" in compare(server.hostport, folder, 40)


def test_what_cannot_be_proved_is_refused_with_the_reason(server):
    answer = server.request("POST", "/v1/completions", {"model": "sinks", "prompt": [1]})
    assert answer.status == 400 and b"cannot generate: the attention at" in answer.body
    assert server.request("GET", "/v2/models/sinks/ready").status == 200
