"""Times a client that steps an ONNX decoder through HTTP, with its caches in the store, beside ONNX Runtime in the client's own process.

Usage: step.py HOST:PORT MODEL.onnx [PROMPT [TOKENS]]   The server has the model under its folder's name. The peer runs on the CPU.
Both get the same seeded tokens, at lengths that the server has not seen, and their last logits are compared.
"""

import http.client
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]


def timed(step: Callable[[Feed], NDArray[Any]], feeds: list[Feed]) -> tuple[dict[str, float], NDArray[Any]]:
    times = []
    for feed in feeds:
        start = time.perf_counter()
        logits = step(feed)
        times.append(1e3 * (time.perf_counter() - start))
    return {"prompt_ms": round(times[0], 1), "token_ms": round(statistics.median(times[1:]), 2)}, logits.ravel()


def main(address: str, path: str, prompt: str = "128", count: str = "100") -> None:
    session, folder = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), Path(path).parent
    ports = [port for port in session.get_inputs() if len(port.shape) == 4]
    size = ports[0].shape[3]
    if isinstance(size, str):
        size = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
    caches = {port.name: np.zeros((1, port.shape[1], 0, size), np.float32) for port in ports}
    presents = [name.replace("past_key_values", "present") for name in caches]
    ends, feeds = range(int(prompt), int(prompt) + int(count) + 1), []
    for past, total in zip([0, *ends], ends, strict=False):
        fed = {"input_ids": np.random.default_rng(past).integers(100, 300, total - past), "position_ids": np.arange(past, total)}
        fed["attention_mask"] = np.ones(total, np.int64)
        feeds.append({port.name: fed[port.name][None] for port in session.get_inputs() if port.name in fed})

    connection = http.client.HTTPConnection(address)
    parameters: dict[str, Any] = {"binary_data_output": True}

    def call(method: str, route: str, body: Any) -> bytes:
        connection.request(method, route, json.dumps(body))
        answer = connection.getresponse()
        data = answer.read()
        assert answer.status < 300, data
        return data[int(answer.headers.get("Inference-Header-Content-Length", 0)) :]

    def ours(feed: Feed) -> NDArray[Any]:
        inputs = [{"name": name, "datatype": "INT64", "shape": x.shape, "data": x.tolist()} for name, x in feed.items()]
        return np.frombuffer(call("POST", f"/v2/models/{folder.name}/infer", {"inputs": inputs, "parameters": parameters}), np.float32)

    def theirs(feed: Feed) -> NDArray[Any]:
        logits, *kept = session.run(["logits", *presents], feed | caches)
        caches.update(zip(list(caches), kept, strict=True))
        return np.asarray(logits)

    for (name, empty), present in zip(caches.items(), presents, strict=True):
        call("PUT", f"/v1/tensors/{name}", {"dtype": "float32", "shape": empty.shape, "data": []})
        parameters |= {f"input:{name}": name, f"store:{present}": name}
    (own, got), (peer, want) = timed(ours, feeds), timed(theirs, feeds)
    error = float(np.linalg.norm(got - want) / np.linalg.norm(want))
    print(json.dumps({"tensord": own, "onnxruntime": peer, "speed": round(peer["token_ms"] / own["token_ms"], 2), "relative_error": error}))
    assert error < 0.1  # ONNX Runtime may round activations to 8 bits


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
