"""One client for each transport that carries the steps of sequences."""

import http.client
import json
import queue
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np
import pytest
from conftest import Server
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
DATATYPES = {"float32": "FP32", "int64": "INT64", "int32": "INT32"}


class Refused(Exception):
    """The server's error."""


class Transport(Protocol):
    def infer(self, model: str, inputs: Arrays, **parameters: Any) -> Arrays: ...
    def close(self) -> None: ...


def encode(inputs: Arrays, parameters: Mapping[str, Any], **envelope: Any) -> tuple[bytes, bytes]:
    described = [
        {"name": name, "datatype": DATATYPES[x.dtype.name], "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
        for name, x in inputs.items()
    ]
    header = {**envelope, "inputs": described, "parameters": {"binary_data_output": True, **parameters}}
    return json.dumps(header).encode(), b"".join(x.tobytes() for x in inputs.values())


def decode(header: bytes | str, raw: bytes) -> Arrays:
    answer, outputs = json.loads(header), {}
    if "error" in answer:
        raise Refused(answer["error"])
    for out in answer["outputs"]:
        size = out["parameters"]["binary_data_size"]
        outputs[out["name"]], raw = np.frombuffer(raw[:size], np.float32).reshape(out["shape"]), raw[size:]
    return outputs


class HTTP:
    def __init__(self, server: Server) -> None:
        self.connection = http.client.HTTPConnection(server.hostport, timeout=120)
        self.close = self.connection.close

    def infer(self, model: str, inputs: Arrays, **parameters: Any) -> Arrays:
        header, raw = encode(inputs, parameters)
        self.connection.request("POST", f"/v2/models/{model}/infer", header + raw, {"Inference-Header-Content-Length": str(len(header))})
        response = self.connection.getresponse()
        body = response.read()
        length = int(response.headers.get("Inference-Header-Content-Length", len(body)))
        return decode(body[:length], body[length:])


class Socket:
    def __init__(self, server: Server) -> None:
        connect, stack = pytest.importorskip("websockets.sync.client").connect, ExitStack()
        self.socket = stack.enter_context(connect(f"ws://{server.hostport}/v1/stream", proxy=None, open_timeout=120))
        self.close = stack.close

    def infer(self, model: str, inputs: Arrays, **parameters: Any) -> Arrays:
        header, raw = encode(inputs, parameters, type="infer", model=model)
        self.socket.send(struct.pack("<I", len(header)) + header + raw)
        answer = self.socket.recv(120)
        if isinstance(answer, str):
            return decode(answer, b"")
        end = 4 + struct.unpack_from("<I", answer)[0]
        return decode(answer[4:end], answer[end:])


class GRPC:
    """Triton's streaming client."""

    def __init__(self, server: Server) -> None:
        self.triton = pytest.importorskip("tritonclient.grpc")
        self.answers: queue.Queue[Any] = queue.Queue()
        self.client = self.triton.InferenceServerClient(server.grpc)
        self.client.start_stream(lambda result, error: self.answers.put(error or result))
        self.close = self.client.close

    def infer(self, model: str, inputs: Arrays, **parameters: Any) -> Arrays:
        sent = [self.triton.InferInput(name, x.shape, DATATYPES[x.dtype.name]).set_data_from_numpy(x) for name, x in inputs.items()]
        sequence = {key: parameters.pop(key) for key in list(parameters) if key.startswith("sequence_")}
        self.client.async_stream_infer(model, sent, parameters=parameters, **sequence)
        answer = self.answers.get(timeout=120)
        if isinstance(answer, Exception):
            raise Refused(str(answer))
        return {out.name: answer.as_numpy(out.name) for out in answer.get_response().outputs}
