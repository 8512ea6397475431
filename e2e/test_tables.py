"""Tabular models: /predict on tables, and the operators of ai.onnx.ml that the usual exporters leave out."""

import json

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING
NAN = float("nan")
port = helper.make_tensor_value_info


def ml(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes)


def model_of(nodes, inputs, outputs, **metadata):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 4)]
    model = helper.make_model(helper.make_graph(nodes, "table", inputs, outputs), opset_imports=opsets, ir_version=10)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def tree(op, inputs, outputs, mode="BRANCH_LEQ", children=(1, 2), **attributes):
    """One branch, on whether feature 0 is at most 30, which a NaN is."""
    return ml(op, inputs, outputs, nodes_treeids=[0] * 3, nodes_nodeids=[0, 1, 2], nodes_featureids=[0] * 3, nodes_values=[30.0, 0, 0],
              nodes_modes=[mode, "LEAF", "LEAF"], nodes_truenodeids=[children[0], 0, 0], nodes_falsenodeids=[children[1], 0, 0],
              nodes_missing_value_tracks_true=[1, 0, 0], **attributes)


def regressor(**settings):
    count = 3 + ("base_values" in settings)  # ONNX Runtime, against the standard, adds no base value to a target without a vote
    votes = {"target_treeids": [0] * 4, "target_nodeids": [1, 2, 2, 1], "target_ids": [0, 0, 1, 1], "target_weights": [0.25, 0.75, 0.5, 0.5]}
    return tree("TreeEnsembleRegressor", "x", "y", n_targets=2, **{key: values[:count] for key, values in votes.items()}, **settings)


def churn():
    """Those over 30 stay, and so does everyone in Köln."""
    classes = {"classlabels_strings": ["leaves", "stays"]}
    nodes = [
        ml("LabelEncoder", "city", "bonus", keys_strings=["Köln"], values_floats=[100.0], default_float=0.0),
        helper.make_node("Add", ["age", "bonus"], ["x"]),
        tree("TreeEnsembleClassifier", "x", "output_label p", class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 0],
             class_weights=[0.25, 0.875], **classes),
        ml("ZipMap", "p", "output_probability", **classes),
    ]
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(FLOAT, [])))
    return model_of(nodes, [port("age", FLOAT, [None, 1]), port("city", STRING, [None, 1])],
                    [port("output_label", STRING, [None]), helper.make_value_info("output_probability", maps)])


def weighted(**metadata):
    node = ml("LinearRegressor", "x", "sum", coefficients=[1.0, 10.0])
    return model_of([node], [port("x", FLOAT, [None, 2])], [port("sum", FLOAT, [None, 1])], **metadata)


def upload(server, name, model):
    answer = server.request("PUT", f"/v1/models/{name}", model)
    assert answer.status in (200, 201), answer.body


LEAVES = {"label": "leaves", "probabilities": {"leaves": 0.75, "stays": 0.25}}
STAYS = {"label": "stays", "probabilities": {"leaves": 0.125, "stays": 0.875}}
RECORDS = [{"city": "Oslo", "age": 41, "id": "a"}, {"age": None, "id": "b", "city": "Köln"}, {"city": "Köln", "age": 20, "id": "c"}]
CSV = "id,city,age\na,Oslo,41\nb,Köln,\nc,Köln,20\n"


@pytest.mark.parametrize("body", [RECORDS, {"records": RECORDS}, CSV.encode(), CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-16")])
def test_a_table_is_matched_by_name(server, device, body):
    upload(server, "churn", churn())
    answer = server.request("POST", f"/predict?model=churn&device={device}&strict=true", body)
    assert answer.json() == [STAYS, LEAVES, STAYS]
    assert answer.headers["X-Strings"] == "host" and answer.headers["X-Backend-Executed"].startswith(device)


def test_the_classes_are_in_the_metadata(server):
    upload(server, "churn", churn())
    outputs = server.request("GET", "/v2/models/churn").json()["outputs"]
    assert outputs[1] == {"name": "output_probability", "datatype": "FP32", "shape": [-1, 2], "labels": ["leaves", "stays"]}


@pytest.mark.parametrize(("body", "says"), [
    (b"cty,age\nOslo,3\n", 'lacks the columns ["city"]; it has ["cty"]'),
    (b"city,age,age\nOslo,3,4\n", 'column "age" twice'),
    (b"city,age\nOslo,old\n", 'row 2, column "age": "old" is no float32'),
    ([{"city": "Oslo", "age": 3}, {"city": "Oslo"}], 'the column "age" is missing'),
])
def test_a_column_at_fault_is_named(server, body, says):
    upload(server, "churn", churn())
    answer = server.request("POST", "/predict?model=churn", body)
    assert answer.status == 400 and json.dumps(says)[1:-1].encode() in answer.body, answer.body


def test_a_matrix_takes_columns_by_its_metadata_or_in_order(start_server):
    server, table = start_server(), b",tens,ones\n0,1,2\n"
    upload(server, "sum", weighted())
    answer = server.request("POST", "/predict", table)
    assert answer.json() == [{"sum": 21}] and "in their order" in answer.headers["X-Warning"]
    assert b"its 2 columns" in server.request("POST", "/predict", b"a,b,c\n1,2,3\n").body
    upload(server, "sum", weighted(feature_names='["ones", "tens"]'))
    answer = server.request("POST", "/predict", table)
    assert answer.json() == [{"sum": 12}] and "X-Warning" not in answer.headers


def test_a_dictionary_is_a_record(server):
    maps = helper.make_value_info("x", helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(FLOAT, [])))
    upload(server, "keys", model_of([ml("DictVectorizer", "x", "y", string_vocabulary=["b", "a"])], [maps], [port("y", FLOAT, [None, 2])]))
    assert server.request("POST", "/predict?model=keys", [{"a": 1, "b": 2}]).json() == [{"y": [2, 1]}]


@pytest.mark.parametrize(("children", "says"), [((1, 0), b"cycle"), ((1, 3), b"out of range")])
def test_a_broken_tree_is_refused_at_load(server, children, says):
    model = model_of([regressor(children=children)], [port("x", FLOAT, [None, 1])], [port("y", FLOAT, None)])
    answer = server.request("PUT", "/v1/models/broken", model)
    assert answer.status == 400 and says in answer.body


NUMBERS = np.float32([[-1], [0], [30], [31], [NAN]])
RARE = [
    *((regressor(mode=f"BRANCH_{mode}"), NUMBERS, FLOAT) for mode in ("LT", "GTE", "GT", "EQ", "NEQ")),
    *((regressor(aggregate_function=name, base_values=[1.0, 2.0]), NUMBERS, FLOAT) for name in ("AVERAGE", "MIN", "MAX")),
    *((regressor(post_transform=name), NUMBERS, FLOAT) for name in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")),
    (regressor(aggregate_function="MIN"), NUMBERS, FLOAT),
    (regressor(post_transform="PROBIT", base_values=[0.125, 0.125]), NUMBERS, FLOAT),
    (ml("LabelEncoder", "x", "y", keys_floats=[NAN, -0.0, 31], values_int64s=[1, 2, 3]), NUMBERS, INT64),
    (ml("OneHotEncoder", "x", "y", cats_int64s=[30, -1, 5]), NUMBERS[:4], FLOAT),
    (ml("Imputer", "x", "y", imputed_value_int64s=[7], replaced_value_int64=-1), np.int64([[-1], [2]]), INT64),
    (ml("FeatureVectorizer", "x x", "y", inputdimensions=[2, 1]), NUMBERS[:4], FLOAT),
    (ml("CategoryMapper", "x", "y", cats_int64s=[5, 6], cats_strings=["a", "b"], default_int64=9), np.array([["b"], ["?"]], object), INT64),
    (ml("CategoryMapper", "x", "y", cats_int64s=[5, 6], cats_strings=["a", "b"], default_string="other"), np.int64([[6], [7]]), STRING),
]


@pytest.mark.parametrize(("node", "x", "gives"), RARE)
def test_rare_operators_agree_with_onnx_runtime(server, device, node, x, gives):
    model = model_of([node], [port("x", helper.np_dtype_to_tensor_dtype(x.dtype), [None, 1])], [port("y", gives, None)])
    want = ort.InferenceSession(model).run(None, {"x": x})[0].reshape(len(x), -1)
    upload(server, "rare", model)
    answer = server.request("POST", f"/predict?model=rare&device={device}&strict=true", "\n".join(["x", *map(str, x.ravel())]).encode())
    got = np.reshape([row["y"] for row in answer.json()], want.shape)
    assert np.allclose(got, want, atol=1e-4) if gives == FLOAT else got.tolist() == want.tolist(), (got, want)
