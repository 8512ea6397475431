"""ONNX models of a few nodes, and repositories of them, for the tests of serving."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Ports = Mapping[str, Sequence[int | str]]


def model(
    nodes: Sequence[onnx.NodeProto], inputs: Ports, outputs: Ports, dtype: int = TensorProto.FLOAT, **weights: NDArray[np.generic]
) -> onnx.ModelProto:
    takes, gives = ([helper.make_tensor_value_info(name, dtype, shape) for name, shape in ports.items()] for ports in (inputs, outputs))
    graph = helper.make_graph(nodes, "tiny", takes, gives, [numpy_helper.from_array(array, name) for name, array in weights.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def unary(op: str, shape: Sequence[int | str], dtype: int = TensorProto.FLOAT, name: str = "") -> bytes:
    """y = op(x)."""
    return bytes(model([helper.make_node(op, ["x"], ["y"], name)], {"x": shape}, {"y": shape}, dtype).SerializeToString())


def scale(factor: float) -> bytes:
    """y = x * factor and negated = -x, for rows of three values."""
    nodes = [helper.make_node("Mul", ["x", "factor"], ["y"]), helper.make_node("Neg", ["x"], ["negated"])]
    rows: list[int | str] = ["batch", 3]
    return bytes(model(nodes, {"x": rows}, {"y": rows, "negated": rows}, factor=np.array(factor, np.float32)).SerializeToString())


def write(folder: Path, files: Mapping[str, str | bytes]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def repository(folder: Path) -> Path:
    """Two versions of scale with labels, an ensemble of it, a plain file, and a model that cannot be served."""
    ports = """
        max_batch_size: 8
        input { name: "x" data_type: TYPE_FP32 dims: [3] }
        output { name: "y" data_type: TYPE_FP32 dims: [3] %s }
    """
    step = 'step { model_name: "%s" model_version: -1 input_map { key: "x" value: "%s" } output_map { key: "y" value: "%s" } }'
    return write(
        folder,
        {
            "scale/1/model.onnx": scale(1),
            "scale/2/model.onnx": scale(2),
            "scale/labels.txt": "cat\ndog\nbird\n",
            "scale/config.pbtxt": ports % 'label_filename: "labels.txt"'
            + """
                output { name: "negated" data_type: TYPE_FP32 dims: [3] }
                backend: "onnxruntime"
                version_policy { all {} }
                dynamic_batching { priority_levels: 2 default_priority_level: 2 }
                response_cache { enable: false }
                model_transaction_policy { decoupled: false }
            """,
            "chain/config.pbtxt": ports % ""
            + f'platform: "ensemble" ensemble_scheduling {{ {step % ("scale", "x", "t")} {step % ("plain", "t", "y")} }}',
            "plain.onnx": scale(5),
            "script/config.pbtxt": 'backend: "python"',
            "script/1/model.py": "",
        },
    )
