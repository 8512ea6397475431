"""Searches embeddings by cosine similarity, in a stored matrix that grows between the searches."""

import numpy as np
from numpy_client import Array, Session, step

WIDTH = 384


def add(server: Session, embeddings: Array) -> None:
    # A concat that is stored over its first input costs only the new rows.
    server.run(step("normalize", [embeddings], "new"), step("concat", ["docs", "new"], "docs"), store=["docs"])


def search(server: Session, query: Array, k: int) -> list[Array]:
    """Returns the best scores and their rows. The matrix never leaves the device."""
    return server.run(
        step("normalize", [query], "direction"),
        step("matmul", ["docs", "direction"], "scores"),
        step("topk", ["scores"], "best", "rows", k=k),
    )


def main() -> None:
    rng = np.random.default_rng(0)
    with Session() as server:
        server.put("docs", np.zeros((0, WIDTH), np.float32))
        count = 0
        for _ in range(4):
            batch = rng.standard_normal((1000, WIDTH), dtype=np.float32)  # an embedding model would give these
            add(server, batch)
            count += len(batch)
            blurred = batch[-1] + rng.standard_normal(WIDTH, dtype=np.float32)
            scores, rows = search(server, blurred, k=3)
            print(f"{count} rows: nearest {rows.tolist()}, with similarity {scores[0]:.2f}")
            assert rows[0] == count - 1


if __name__ == "__main__":
    main()
