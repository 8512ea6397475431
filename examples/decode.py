"""Generates tokens with one attention layer, whose keys and values stay on the device.

Each round sends one token and gets one back. The weights are random, so NumPy checks the tokens.
An ONNX decoder keeps its cache the same way: see "store:OUTPUT" in docs/models.md.
"""

import numpy as np
from numpy_client import Array, Session, step

VOCABULARY, WIDTH, ROUNDS = 100, 32, 12


def next_token(server: Session, token: int) -> int:
    (best,) = server.run(
        step("gather", ["embedding", [token]], "x"),
        *(step("matmul", ["x", f"to_{part}"], part) for part in ("query", "key", "value")),
        step("concat", ["keys", "key"], "keys"),
        step("concat", ["values", "value"], "values"),
        step("einsum", ["query", "keys"], "scores", equation="qd,kd->qk"),
        step("softmax", ["scores"], "weights"),
        step("matmul", ["weights", "values"], "context"),
        step("add", ["x", "context"], "hidden"),
        step("matmul", ["hidden", "to_logits"], "logits"),
        step("argmax", ["logits"], "best"),
        store=["keys", "values"],  # both or neither, so a failed round can be sent again
        fetch=["best"],
    )
    return int(best)


def next_token_without_cache(model: dict[str, Array], tokens: list[int]) -> int:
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
    with Session() as server:
        for name, array in (model | {"keys": empty, "values": empty}).items():
            server.put(name, array)
        tokens = [1]
        for _ in range(ROUNDS):
            token = next_token(server, tokens[-1])
            assert token == next_token_without_cache(model, tokens)
            tokens.append(token)
        print("tokens:", *tokens)
        print("the last round moved", server.last_headers["X-Transfer-Bytes"], "on", server.last_headers["X-Backend-Executed"])
        print("cache:", server.get("keys").shape)


if __name__ == "__main__":
    main()
