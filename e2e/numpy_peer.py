"""Runs operators on a server and compares their answers with NumPy's."""

import base64
import importlib.util
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from conftest import Server
from numpy.typing import NDArray

Array = NDArray[Any]

# Importing ml_dtypes teaches NumPy the name.
HAS_BFLOAT16 = bool(importlib.util.find_spec("ml_dtypes") and importlib.import_module("ml_dtypes"))

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"] + ["bfloat16"] * HAS_BFLOAT16
NUMBERS = INTEGERS + FLOATS
DTYPES = ["bool", *NUMBERS]

# Relative; a quarter of it is also allowed as an absolute difference. The other dtypes must be equal.
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}


@dataclass
class Case:
    """One step. Its inputs are arrays, which are sent with their dtypes, or JSON as it is."""

    op: str
    inputs: Sequence[Any]
    want: Sequence[Array]
    attrs: dict[str, Any] = field(default_factory=dict)
    exact: bool = False

    def __str__(self) -> str:
        operands = [f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x) for x in self.inputs]
        return f"{self.op}({', '.join(operands)}) {self.attrs}"


def is_float(dtype: str) -> bool:
    return dtype in TOLERANCES


def wide(x: Array) -> Array:
    """Floats as float64, so that NumPy's own rounding does not count; the others as they are."""
    return x.astype("float64") if is_float(x.dtype.name) else x


def sample(dtype: str, *shape: int, seed: int = 0) -> Array:
    """Normal floats, or small whole numbers with many ties."""
    rng = np.random.default_rng([zlib.crc32(dtype.encode()), seed, *shape])
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    low, high = (0, 2) if dtype == "bool" else (0, 12) if dtype.startswith("u") else (-6, 7)
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


def edges(dtype: str) -> Array:
    """The values at which operators go wrong."""
    if is_float(dtype):
        values = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, -3, 0.1, 1e-4, 7.25, -9, 30, -100, 1000, 60000]
        return np.array([*values, np.inf, -np.inf, np.nan]).astype(dtype)
    if dtype == "bool":
        return np.array([False, True])
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = [0, 1, -1, 2, 3, -7, 10, 100, least, least + 1, most - 1, most]
    return np.array([n for n in whole if n >= least], dtype)


def encode(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x
    return {"dtype": x.dtype.name, "shape": x.shape, "base64": base64.b64encode(x.tobytes()).decode()}


def run(server: Server, device: str, cases: Sequence[Case]) -> list[Array]:
    """Sends the cases as the steps of one run, and returns all their outputs."""
    names = [[f"out{i}.{n}" for n in range(len(case.want))] for i, case in enumerate(cases)]
    steps = [
        {"op": case.op, "inputs": [encode(x) for x in case.inputs], "attrs": case.attrs, "outputs": outputs}
        for case, outputs in zip(cases, names, strict=True)
    ]
    body = {"steps": steps, "fetch": [name for outputs in names for name in outputs]}
    answer = server.request("POST", f"/v1/run?device={device}&strict=true&encoding=base64", body)
    assert answer.status == 200, f"{cases[0]}...: {answer.body.decode()}"
    assert answer.headers["X-Backend-Executed"] == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    return [
        np.frombuffer(base64.b64decode(out["base64"]), out["dtype"]).reshape(out["shape"])
        for out in answer.json()["outputs"]
    ]


def difference(case: Case, got: Array, want: Array) -> str | None:
    """Says on one line how an output is wrong, if it is."""
    if (got.dtype.name, got.shape) != (want.dtype.name, want.shape):
        return f"{case}: got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
    if is_float(want.dtype.name):
        tolerance = 0 if case.exact else TOLERANCES[want.dtype.name]
        agree = np.isclose(wide(got), wide(want), rtol=tolerance, atol=tolerance / 4, equal_nan=True)
    else:
        agree = got == want
    if (places := np.flatnonzero(~agree)[:4]).size == 0:
        return None
    return f"{case}: at {places.tolist()} got {got.ravel()[places].tolist()}, want {want.ravel()[places].tolist()}"


def check(server: Server, device: str, dtypes: Sequence[str], cases_of: Callable[[str], Iterable[Case]]) -> None:
    """Checks each dtype's cases in a run of its own, all at once, since a GPU compiles their kernels meanwhile."""
    with np.errstate(all="ignore"):
        runs = [list(cases_of(dtype)) for dtype in dtypes]
    with ThreadPoolExecutor(len(runs)) as pool:
        answers = list(pool.map(lambda cases: run(server, device, cases), runs))
    wanted = [(case, want) for cases in runs for case in cases for want in case.want]
    outputs = [got for answer in answers for got in answer]
    wrong = [fault for (case, want), got in zip(wanted, outputs, strict=True) if (fault := difference(case, got, want))]
    assert wanted
    assert not wrong, "\n".join(wrong)
