"""Searches embeddings by cosine similarity, in a stored matrix that grows between the searches."""

import numpy as np

import tensord

WIDTH = 384
rng = np.random.default_rng(0)

with tensord.connect().session() as server:
    docs = server.put("docs", np.zeros((0, WIDTH), np.float32))
    for _ in range(4):
        batch = rng.standard_normal((1000, WIDTH), dtype=np.float32)  # an embedding model would give these
        docs.append(server.tensor(batch).normalize())

        query = server.tensor(batch[-1] + rng.standard_normal(WIDTH, dtype=np.float32))
        scores, rows = (docs @ query.normalize()).topk(3).numpy()  # the matrix never leaves the device
        print(f"{docs.shape[0]} rows: nearest {rows.tolist()}, with similarity {scores[0]:.2f}")
        assert rows[0] == docs.shape[0] - 1
