"""Times a long sequence through a bidirectional LSTM of 64 units: a server's first request, beside ONNX Runtime's first run.

Usage: recurrent.py TENSORD [STEPS [DEVICE]]   Each figure is the median of five fresh servers or sessions, which take turns.
"""

import json
import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from launch import memory_bytes, serving

INPUTS, UNITS = 32, 64


def save_lstm(path: Path) -> None:
    random, helper = np.random.default_rng(0), onnx.helper
    shapes = {"w": (2, 4 * UNITS, INPUTS), "r": (2, 4 * UNITS, UNITS), "b": (2, 8 * UNITS)}
    weights = [onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32) / 8, name) for name, shape in shapes.items()]
    node = helper.make_node("LSTM", ["x", *shapes], ["y"], hidden_size=UNITS, direction="bidirectional")
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["steps", 1, INPUTS])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["steps", 2, 1, UNITS])
    graph = helper.make_graph([node], "lstm", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10), path)


def first_request(binary: str, model: Path, device: str, x: np.ndarray) -> tuple[float, int, np.ndarray]:
    """Returns the seconds from sending to the answer's last byte, the bytes by which resident memory peaked, and the answer."""
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    length = "Inference-Header-Content-Length"
    with serving(binary, model, f"--device={device}", "--strict") as (url, pid):
        request = urllib.request.Request(f"{url}/v2/models/{model.stem}/infer", header + x.tobytes(), {length: str(len(header))})
        idle, start = memory_bytes(pid, "VmRSS"), time.perf_counter()
        with urllib.request.urlopen(request) as response:
            y = np.frombuffer(response.read(), np.uint8)[int(response.headers[length]):]
        return time.perf_counter() - start, memory_bytes(pid, "VmHWM") - idle, y.view(np.float32)


def main(binary: str, steps: str = "60000", device: str = "cpu") -> None:
    x = np.random.default_rng(1).standard_normal((int(steps), 1, INPUTS), np.float32)
    ours, added, peers = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "lstm.onnx")
        save_lstm(model)
        for _ in range(5):
            seconds, memory, y = first_request(binary, model, device, x)
            ours.append(seconds)
            added.append(memory)
            session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
            start = time.perf_counter()
            want = session.run(None, {"x": x})[0]
            peers.append(time.perf_counter() - start)
            del session  # its threads would go on spinning
            np.testing.assert_allclose(y.reshape(want.shape), want, atol=1e-4)
    seconds, peer = statistics.median(ours), statistics.median(peers)
    print(f"{steps} steps on {device}: {seconds:.3f} s, ONNX Runtime {onnxruntime.__version__} {peer:.3f} s: {seconds / peer:.2f} × its time; "
          f"{max(added) / 1e6:.0f} MB added")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
