"""Folders that are served through their ONNX file, whose task follows from its names."""

import io
import json

import numpy as np
import onnx
import pytest
from PIL import Image

IDS = "int64[n, s] input_ids, int64[n, s] attention_mask"
FLOATS = "ids = Cast<to = 1>(input_ids) axes = Constant<value_ints = [1]>() last = Constant<value_ints = [2]>()"
GRAPHS = {
    # Each token's state is its id and its position.
    "hidden": f"""(int32[n, s] input_ids, int64[n, s] position_ids, int64[n, s] token_type_ids) => (float[n, s, 2] last_hidden_state) {{
        {FLOATS} sum = Add(position_ids, token_type_ids) places = Cast<to = 1>(sum) a = Unsqueeze(ids, last) b = Unsqueeze(places, last)
        last_hidden_state = Concat<axis = 2>(a, b) }}""",
    "pooled": f"""({IDS}) => (float[n, s, 1] token_embeddings, float[n, 1] sentence_embedding) {{
        {FLOATS} token_embeddings = Unsqueeze(ids, last) sentence_embedding = ReduceMax(ids, axes) }}""",
    "towers": f"""({IDS}, float[m, 4, 4, 3] pixel_values) => (float[m, n] logits_per_image, float[n, 3] text_embeds, float[m, 3] image_embeds) {{
        {FLOATS} top = ReduceMax(ids, axes) sum = ReduceSum(ids, axes) text_embeds = Concat<axis = 1>(top, sum, sum)
        space = Constant<value_ints = [1, 2]>() image_embeds = ReduceMean<keepdims = 0>(pixel_values, space)
        logits_per_image = Gemm<transB = 1>(image_embeds, text_embeds) }}""",
    "decoder": f"({IDS}) => (float[n, s, 1] logits) {{ {FLOATS} logits = Unsqueeze(ids, last) }}",
}


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    flags = []
    for name, graph in GRAPHS.items():
        folder = tmp_path_factory.mktemp(name)
        (folder / "onnx").mkdir()
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {graph}'), folder / "onnx" / "model.onnx")
        (folder / "config.json").write_text(json.dumps({"model_type": "unheard-of", "hidden_act": ["a", "list"]}))
        (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\ncat\n")
        (folder / "tokenizer_config.json").write_text("{}")
        (folder / "preprocessor_config.json").write_text(json.dumps({"size": 4, "image_mean": 0, "image_std": [1, 1, 0.5]}))
        flags.append(f"--model={name}={folder}")
    return start_module_server(*flags)


def embed(server, model, body):
    answer = server.request("POST", f"/embed?model={model}", body)
    assert answer.status == 200, answer.body
    return np.array(answer.json())


def test_hidden_states_are_pooled_without_their_padding(server):
    np.testing.assert_allclose(embed(server, "hidden", {"inputs": ["a cat", "a"]}), [[4, 1.5], [10 / 3, 1]], rtol=1e-6)


def test_a_pooled_output_is_taken_as_it_is(server):
    assert embed(server, "pooled", {"inputs": "a cat"}).tolist() == [[6]]
    assert server.request("POST", "/embed_all?model=pooled", {"inputs": "a"}).json() == [[[2], [5], [3]]]


def test_each_tower_runs_without_the_other(server):
    assert embed(server, "towers", {"inputs": "a cat", "normalize": False}).tolist() == [[6, 16, 16]]
    file = io.BytesIO()
    Image.new("RGB", (9, 5), (0, 153, 102)).save(file, "PNG")
    np.testing.assert_allclose(embed(server, "towers", file.getvalue()), [[0, 0.6, 0.8]], atol=1e-3)


def test_a_model_without_a_task_takes_tensors(server):
    assert "takes only tensors" in server.request("POST", "/embed?model=decoder", {"inputs": "a"}).json()["error"]
    assert server.request("GET", "/v2/models/decoder").json()["outputs"][0]["name"] == "logits"
