"""Times a forest of 500 full trees of depth 8 over 32 features, beside ONNX Runtime on the CPU, and compares the answers.

Usage: trees.py TENSORD [DEVICE [ROWS...]]   A GPU's time includes the copies to and from it.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TREES, DEPTH, FEATURES = 500, 8, 32


def save_forest(path: Path) -> None:
    random, helper = np.random.default_rng(0), onnx.helper
    size = 2 ** (DEPTH + 1) - 1
    trees, nodes = np.divmod(np.arange(TREES * size), size)
    is_leaf = nodes >= size // 2
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, nodes_treeids=trees.tolist(), nodes_nodeids=nodes.tolist(),
        nodes_featureids=random.integers(0, FEATURES, nodes.size).tolist(), nodes_values=(random.standard_normal(nodes.size) / 2).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(), nodes_truenodeids=((2 * nodes + 1) * ~is_leaf).tolist(),
        nodes_falsenodeids=((2 * nodes + 2) * ~is_leaf).tolist(), target_treeids=trees[is_leaf].tolist(), target_nodeids=nodes[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()), target_weights=(random.standard_normal(is_leaf.sum()) / TREES).tolist(),
    )
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width]) for name, width in (("x", FEATURES), ("y", 1)))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(helper.make_graph([node], "forest", [x], [y]), opset_imports=opsets, ir_version=10), path)


def peer(model: Path, x: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the median milliseconds of three runs or more, and the answer."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        y = session.run(None, {"x": x})[0]
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3, y


def main(binary: str, device: str = "cpu", *counts: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, given = Path(folder, "forest.onnx"), Path(folder, "x.npy")
        save_forest(model)
        arguments = [str(model), f"--device={device}", f"--input=x={given}"]
        for rows in map(int, counts or ["1", "10000"]):
            x = np.random.default_rng(1).standard_normal((rows, FEATURES), np.float32)
            np.save(given, x)
            theirs, want = peer(model, x)
            subprocess.check_output([binary, "run", *arguments, "--out", folder])
            np.testing.assert_allclose(np.load(Path(folder, "y.npy")), want, atol=1e-5)
            timed = json.loads(subprocess.check_output([binary, "bench", "model", *arguments, "--time=0.5s", "--json"]))
            ours = timed["median_ms"]
            print(f"{rows} rows on {timed['backend']}: {ours:.4g} ms, ONNX Runtime {theirs:.4g} ms: {theirs / ours:.2f} ×")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
