"""Arrays as the server's raw bytes, and the messages that are JSON followed by such bytes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
HEADER_LENGTH = "Inference-Header-Content-Length"
LENGTH_BYTES = 4
ALIGNMENT = 8  # the server uses aligned tensors where they lie


def dtype_of(datatype: str) -> str:
    """Takes the inference protocol's spelling too."""
    return {"BYTES": "string", "BF16": "bfloat16"}.get(datatype, datatype).lower().replace("fp", "float")


def datatype_of(dtype: str) -> str:
    return {"string": "BYTES", "bfloat16": "BF16"}.get(dtype, dtype).upper().replace("FLOAT", "FP")


def to_bytes(value: ArrayLike) -> tuple[str, tuple[int, ...], memoryview]:
    """Returns the dtype, the shape and the elements, which are not copied if they are row-major and little-endian."""
    array = as_array(value)
    if array.dtype.kind in "OSUT":
        return "string", array.shape, memoryview(b"".join(_prefixed(item) for item in array.flat))
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"the server has no dtype for {array.dtype}")
    ordered = array.astype(array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype, order="C", copy=False)
    return array.dtype.name, array.shape, ordered.reshape(-1).view(np.uint8).data


def as_array(value: ArrayLike) -> Array:
    if np.ma.is_masked(value):
        raise TypeError("the server has no masked arrays; fill in the masked values with .filled()")
    array = np.asarray(value)
    # NumPy's own strings drop zero bytes at their end, and would spell the numbers of a mixed list.
    return np.array(value, object) if array.dtype.kind in "SU" else array


def _prefixed(item: object) -> bytes:
    data = item.encode(errors="surrogateescape") if isinstance(item, str) else item
    if not isinstance(data, bytes):
        raise TypeError(f"an array of objects may hold only str and bytes, not {type(item).__name__}")
    return len(data).to_bytes(LENGTH_BYTES, "little") + data


def from_bytes(dtype: str, shape: Sequence[int], data: memoryview) -> Array:
    """Gives bfloat16, which NumPy lacks, as float32, and strings as objects."""
    if dtype == "string":
        strings, end = [], 0
        while end < len(data):
            start = end + LENGTH_BYTES
            end = start + int.from_bytes(data[end:start], "little")
            strings.append(str(data[start:end], "utf-8", "surrogateescape"))
        return np.array(strings, object).reshape(shape)
    if dtype == "bfloat16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return np.require(np.frombuffer(data, np.dtype(dtype).newbyteorder("<")), requirements=["ALIGNED", "WRITEABLE"]).reshape(shape)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, np.dtype) or isinstance(value, type) and issubclass(value, np.generic):
        return np.dtype(value).name
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def to_json(fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":"), default=_plain).encode()


@dataclass
class Message:
    """A run or an inference: its JSON, and the raw tensors that follow in the order of their mention."""

    fields: dict[str, Any] = field(default_factory=dict)
    tensors: list[memoryview] = field(default_factory=list)

    def operand(self, value: ArrayLike) -> dict[str, Any]:
        dtype, shape, data = to_bytes(value)
        self.tensors.append(data)
        return {"dtype": dtype, "shape": shape, "binary_data_size": len(data)}

    def model_input(self, name: str, value: ArrayLike) -> dict[str, Any]:
        operand = self.operand(value)
        return {"name": name, "datatype": datatype_of(operand.pop("dtype")), "shape": operand.pop("shape"), "parameters": operand}

    def text(self, **envelope: object) -> bytes:
        text = to_json(envelope | self.fields)
        return text + b" " * (-len(text) % ALIGNMENT)


def outputs(described: Iterable[Mapping[str, Any]], data: memoryview) -> dict[str, Array]:
    """Cuts the outputs of a run or of an inference from the bytes that follow its JSON."""
    arrays = {}
    for output in described:
        size = output.get("parameters", output)["binary_data_size"]
        arrays[output["name"]] = from_bytes(dtype_of(output.get("datatype") or output["dtype"]), output["shape"], data[:size])
        data = data[size:]
    return arrays
