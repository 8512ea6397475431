"""Files from the libraries that users have, and ours read by them."""

import io
import json

import numpy as np
import pytest

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"]


def sample(dtype, shape=(3, 4, 5)):
    """Random bit patterns, so that every digit counts."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, size, dtype=np.uint8)
    values = raw.view(dtype)
    values[values != values] = 0
    return values.reshape(shape)


@pytest.fixture
def put(server, device):
    def upload(body, query=""):
        answer = server.request("PUT", f"/v1/tensors/x?device={device}&strict=true{query}", body)
        assert answer.status in (200, 201), answer.body
        return np.load(io.BytesIO(server.request("GET", "/v1/tensors/x/data?format=npy").body))

    return upload


def assert_same(got, want):
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_and_json(server, put, dtype):
    want = sample(dtype)
    swapped = want.astype(want.dtype.newbyteorder(">"))
    for file in (npy(want), npy(want, (2, 0)), npy(swapped, (3, 0)), npy(np.asfortranarray(swapped))):
        assert_same(put(file), want)
    assert_same(put({"dtype": dtype, "data": want.tolist()}), want)
    answer = server.request("GET", "/v1/tensors/x/data").json()
    assert_same(np.array(answer["data"], dtype=answer["dtype"]).reshape(answer["shape"]), want)
    assert_same(put(json.dumps(answer, indent=2).encode("utf-16")), want)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (7,), (1025, 4099)])
def test_shapes(put, shape):
    want = sample("float32", shape)
    assert_same(put(npy(want)), want)


@pytest.mark.parametrize("delimiter", [" ", ",", ";", "\t"])
def test_savetxt(put, delimiter):
    want, file = sample("float64", (5, 3)), io.BytesIO()
    np.savetxt(file, want, delimiter=delimiter, header="a b c")
    assert_same(put(file.getvalue(), "&dtype=float64"), want)


def test_safetensors(server, put):
    library = pytest.importorskip("safetensors.numpy")
    arrays = {dtype: sample(dtype) for dtype in DTYPES}
    for key, want in arrays.items():
        assert_same(put(library.save(arrays, metadata={"made": "here"}), f"&key={key}"), want)
        assert_same(library.load(server.request("GET", "/v1/tensors/x/data?format=safetensors").body)["x"], want)


def test_objects_and_archives_are_refused(server):
    archive = io.BytesIO()
    np.savez(archive, a=np.zeros(2))
    for file, cause in ((npy(np.array([{}])), "pickle"), (archive.getvalue(), ".npz")):
        answer = server.request("PUT", "/v1/tensors/refused", file)
        assert answer.status == 400
        assert cause in answer.json()["error"]
