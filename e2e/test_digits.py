"""Nearest-neighbour classification of real handwritten digits, in one run."""

TRAIN = 1000


def step(op, inputs, output, **attrs):
    return {"op": op, "inputs": inputs, "attrs": attrs, "outputs": [output]}


def test_nearest_neighbour(server, device, shared):
    rows = (shared / "data" / "digits.csv").read_bytes().splitlines(keepends=True)
    where = f"?device={device}&strict=true"
    for name, part in {"train": rows[:TRAIN], "test": rows[TRAIN:]}.items():
        assert server.request("PUT", f"/v1/tensors/{name}{where}", b"".join(part)).status in (200, 201)

    answer = server.request(
        "POST",
        "/v1/run" + where,
        {
            "steps": [
                step("slice", ["train"], "known", axis=1, stop=64),
                step("slice", ["train"], "labels", axis=1, start=64),
                step("slice", ["test"], "pixels", axis=1, stop=64),
                step("unsqueeze", ["pixels"], "asked", axis=1),
                step("sub", ["asked", "known"], "difference"),
                step("mul", ["difference", "difference"], "squares"),
                step("sum", ["squares"], "distances", axis=-1),
                step("argmin", ["distances"], "nearest", axis=1),
                step("gather", ["labels", "nearest"], "guesses"),
            ]
        },
    )
    assert answer.status == 200, answer.body
    assert answer.headers["X-Backend-Executed"] == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert answer.headers["X-Transfer-Bytes"].startswith("h2d=0,")
    guesses = answer.json()["outputs"][0]["data"]
    labels = [int(row.split(b",")[-1]) for row in rows[TRAIN:]]
    assert len(labels) == 797
    assert sum(guess == label for guess, label in zip(guesses, labels, strict=True)) == 767
