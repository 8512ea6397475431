"""A client that needs NumPy and nothing else. Copy it, or run it for a demonstration."""

import base64
import http.client
import io
import json
import os
import uuid
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Step = dict[str, Any]


class Refused(Exception):
    """The server's answer to a request that it did not carry out."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


def step(op: str, inputs: Sequence[Any], *outputs: str, **attrs: Any) -> Step:
    """An input is a name, a number or an array."""
    return {"op": op, "inputs": inputs, "outputs": outputs, "attrs": attrs}


def encode(array: Array) -> dict[str, Any]:
    little_endian = array.astype(array.dtype.newbyteorder("<"))
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": base64.b64encode(little_endian.tobytes()).decode()}


class Session:
    """One connection, with tensor names of its own. Leaving its `with` deletes the tensors."""

    def __init__(self) -> None:
        url = urlsplit(os.environ.get("TENSORD_URL", "http://127.0.0.1:8000"))
        self.connection = (http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection)(url.netloc)
        self.headers = {"X-Session": uuid.uuid4().hex}
        if key := os.environ.get("TENSORD_API_KEY"):
            self.headers["Authorization"] = f"Bearer {key}"
        self.last_headers = http.client.HTTPMessage()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:  # after a failure the server may be out of reach, and it ends idle sessions itself
            self.connection.request("DELETE", f"/v1/sessions/{self.headers['X-Session']}", headers=self.headers)
            self.connection.getresponse().read()
        self.connection.close()

    def request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        self.connection.request(method, path, body, self.headers)
        response = self.connection.getresponse()
        answer, self.last_headers = response.read(), response.headers
        if response.status >= 400:
            error = json.loads(answer)
            raise Refused(error["code"], error["error"])
        return answer

    def put(self, name: str, array: Array) -> None:
        file = io.BytesIO()
        np.save(file, array)
        self.request("PUT", f"/v1/tensors/{name}", file.getvalue())

    def get(self, name: str) -> Array:
        array: Array = np.load(io.BytesIO(self.request("GET", f"/v1/tensors/{name}/data?format=npy")))
        return array

    def run(self, *steps: Step, fetch: Sequence[str] = (), store: Sequence[str] = ()) -> list[Array]:
        """Runs the steps as one graph. With neither fetch nor store, it returns the last step's outputs."""
        body = json.dumps({"steps": steps, "fetch": fetch, "store": store}, default=encode)
        answer = json.loads(self.request("POST", "/v1/run?encoding=base64", body.encode()))
        return [np.frombuffer(base64.b64decode(out["base64"]), out["dtype"]).reshape(out["shape"]) for out in answer["outputs"]]


def main() -> None:
    samples = np.random.default_rng(0).standard_normal((10_000, 3), dtype=np.float32) * np.array([1, 2, 3], np.float32)
    with Session() as server:
        server.put("samples", samples)
        server.run(
            step("mean", ["samples"], "mean", axis=0),
            step("sub", ["samples", "mean"], "centred"),
            step("einsum", ["centred", "centred"], "products", equation="ni,nj->ij"),
            step("div", ["products", len(samples) - 1], "covariance"),
            store=["covariance"],
        )
        print("ran on", server.last_headers["X-Backend-Executed"])
        covariance = server.get("covariance")
    print(covariance.round(2))
    np.testing.assert_allclose(covariance, np.cov(samples.T), atol=1e-3)


if __name__ == "__main__":
    main()
