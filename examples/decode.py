"""Generates tokens with one attention layer, whose keys and values stay on the device.

Each round sends one token and gets one back. The weights are random, so NumPy checks the tokens.
An ONNX decoder keeps its cache the same way: see "store:OUTPUT" in docs/models.md.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

import tensord

VOCABULARY, WIDTH, ROUNDS = 100, 32, 12


def next_token(server: tensord.Server, token: int) -> int:
    x = server["embedding"][[token]]
    keys = server["keys"].concat(x @ server["to_key"])
    values = server["values"].concat(x @ server["to_value"])
    weights = (x @ server["to_query"] @ keys.T).softmax()
    logits = (x + weights @ values) @ server["to_logits"]
    (best,) = server.run(logits.argmax(), store={"keys": keys, "values": values})  # both or neither, so a refused round can be sent again
    return int(best)


def next_token_without_cache(model: Mapping[str, NDArray[np.floating]], tokens: list[int]) -> int:
    x = model["embedding"][tokens]
    scores = x @ model["to_key"] @ (x[-1] @ model["to_query"])
    weights = np.exp(scores - scores.max())
    return int(np.argmax((x[-1] + weights / weights.sum() @ x @ model["to_value"]) @ model["to_logits"]))


def main() -> None:
    rng = np.random.default_rng(0)
    shapes = {"embedding": (VOCABULARY, WIDTH), "to_logits": (WIDTH, VOCABULARY)}
    shapes |= {f"to_{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    model = {name: rng.standard_normal(shape, dtype=np.float32) / 2 for name, shape in shapes.items()}
    empty = np.zeros((0, WIDTH), np.float32)
    with tensord.connect().session() as server:
        for name, array in (model | {"keys": empty, "values": empty}).items():
            server.put(name, array)
        tokens = [1]
        for _ in range(ROUNDS):
            token = next_token(server, tokens[-1])
            assert token == next_token_without_cache(model, tokens)
            tokens.append(token)
        print("tokens:", *tokens)
        print("the last round moved", server.last.transfer_bytes, "on", server.last.executed)
        print("cache:", server["keys"].shape)


if __name__ == "__main__":
    main()
