"""Compares the greedy tokens of a server's ONNX decoders with ONNX Runtime's: generated, and stepped with stored caches.

Usage: greedy.py HOST:PORT TOKENS FOLDER...   Each folder holds a model.onnx that the server has under the folder's name.
Both ways follow ONNX Runtime's logits, so a token may differ only where those show a near tie.
"""

import http.client
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

PROMPTS = [[5], [9, 100, 7, 41, 3], [(17 * i + 3) % 120 for i in range(45)]]
NEAR_TIE = {np.float32: 1e-3, np.float16: 0.1}


def call(address: str, method: str, path: str, body: Any) -> Any:
    connection = http.client.HTTPConnection(address)
    connection.request(method, path, json.dumps(body))
    answer = connection.getresponse()
    assert answer.status < 300, answer.read()
    return json.load(answer)


class Peer:
    """A decoder in ONNX Runtime."""

    def __init__(self, folder: Path) -> None:
        model = onnx.load(folder / "model.onnx")
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":  # which lets ONNX Runtime round activations to 8 bits
                attribute.i = 0
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        caches = [port for port in self.session.get_inputs() if len(port.shape) == 4]
        size = caches[0].shape[3]
        if isinstance(size, str):
            size = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
        self.dtype = np.float16 if "16" in caches[0].type else np.float32
        self.empty = {port.name: np.zeros((1, port.shape[1], 0, size), self.dtype) for port in caches}
        self.presents = {name: name.replace("past_key_values", "present").replace("past", "present") for name in self.empty}

    def feed(self, tokens: list[int], past: int) -> dict[str, NDArray[Any]]:
        total = past + len(tokens)
        fed = {"input_ids": tokens, "attention_mask": [1] * total, "position_ids": list(range(past, total)), "use_cache_branch": past > 0}
        return {port.name: np.array([fed[port.name]]) for port in self.session.get_inputs() if port.name in fed}

    def check(self, prompt: list[int], answer: list[int]) -> int:
        """Returns how many tokens of an answer are not the likeliest, and fails if one is no near tie."""
        caches, past, ties = self.empty, 0, 0
        for tokens, chosen in zip([prompt, *([token] for token in answer)], answer, strict=False):
            logits, *presents = self.session.run(["logits", *self.presents.values()], self.feed(tokens, past) | caches)
            caches, past, last = dict(zip(caches, presents, strict=True)), past + len(tokens), logits[0, -1]
            assert last.max() - last[chosen] <= NEAR_TIE[self.dtype], f"after {past} tokens: {chosen}, not {last.argmax()}"
            ties += chosen != last.argmax()
        return ties


def stepped(address: str, name: str, peer: Peer, prompt: list[int], count: int) -> Iterator[int]:
    parameters: dict[str, str] = {}
    tokens, past = prompt, 0
    for cache, empty in peer.empty.items():
        call(address, "PUT", f"/v1/tensors/{name}-{cache}", {"dtype": empty.dtype.name, "shape": empty.shape, "data": []})
        parameters |= {f"input:{cache}": f"{name}-{cache}", f"store:{peer.presents[cache]}": f"{name}-{cache}"}
    for _ in range(count):
        fed = peer.feed(tokens, past)
        inputs = [{"name": key, "datatype": x.dtype.name.upper(), "shape": x.shape, "data": x.tolist()} for key, x in fed.items()]
        (logits,) = call(address, "POST", f"/v2/models/{name}/infer", {"inputs": inputs, "parameters": parameters})["outputs"]
        tokens, past = [int(np.argmax(logits["data"][-logits["shape"][-1] :]))], past + len(tokens)
        yield tokens[0]


def compare(address: str, folder: Path, count: int) -> str:
    def generated(prompt: list[int]) -> Any:
        body = {"model": folder.name, "prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
        return call(address, "POST", "/v1/completions", body)["choices"][0]["token_ids"]

    peer = Peer(folder)
    with ThreadPoolExecutor() as pool:
        answers = list(zip(PROMPTS, pool.map(generated, PROMPTS), strict=True))
    answers.append((PROMPTS[-1], list(stepped(address, folder.name, peer, PROMPTS[-1], count))))
    assert all(len(answer) == count for _, answer in answers)
    return f"{folder.name}: {count * len(answers)} tokens agree, but for {sum(peer.check(*pair) for pair in answers)} near ties"


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    onnxruntime.set_default_logger_severity(3)
    for given in sys.argv[3:]:
        print(compare(sys.argv[1], Path(given), int(sys.argv[2])), flush=True)
