"""The connection to a server, and its stored tensors, runs, models and sessions."""

import contextlib
import copy
import http.client
import json
import os
import ssl
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self
from urllib.parse import quote

from numpy.typing import ArrayLike

from . import _wire
from ._answers import Event, ModelInfo, Report, TensorInfo
from ._errors import NotFound
from ._graph import Operators, StoredTensor, Tensor, run_message
from ._http import Body, Pool, read_into_array, with_query
from ._model import Model
from ._sockets import Stream, subscribe
from ._wire import HEADER_LENGTH, Array, Message

Precision = Literal["exact", "tf32", "fp16", "bf16"]


class Server:
    """A tensord server, as `connect` returns it. Threads may share one."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self.url = pool, pool.url
        self._operators: dict[str, Any] = {}
        self.session_id: str | None = None
        self.options: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Server {self.url}{f', session {self.session_id}' if self.session_id else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. What is stored stays."""
        self._pool.close()

    @property
    def last(self) -> Report:
        """Where this thread's latest upload, run or inference ran, and why."""
        if self._pool.latest.report is None:
            raise AttributeError("nothing has run in this thread yet; a chain runs at .numpy() or .store()")
        return self._pool.latest.report

    def using(self, *, device: str | None = None, strict: bool | None = None, precision: Precision | None = None) -> Self:
        """Returns the same server with other options: `device` is "auto", "cpu", "cuda" or "cuda:N", and `strict` refuses a fallback."""
        other = copy.copy(self)
        given = {"device": device, "strict": strict, "precision": precision}
        other.options = self.options | {name: value for name, value in given.items() if value is not None}
        return other

    @contextlib.contextmanager
    def session(self, name: str | None = None, *, keep: bool = False) -> Iterator[Self]:
        """Yields the same server with tensor names of its own. They are deleted at the end, unless they are to `keep`."""
        other = copy.copy(self)
        other.session_id = name or uuid.uuid4().hex
        try:
            yield other
        finally:
            with contextlib.suppress(NotFound, ConnectionError):  # it begins with its first write, and the server ends an idle one itself
                if not keep:
                    other.request("DELETE", f"/v1/sessions/{quote(other.session_id, '')}")

    # Stored tensors

    def put(
        self, name: str, value: ArrayLike | os.PathLike[str], *, ttl: str | None = None, persist: bool | None = None, **reading: Any
    ) -> StoredTensor:
        """Stores an array, the result of a chain, or the npy, safetensors, CSV or JSON file at a Path.

        `reading` says how to read a file, such as `key="embed.weight"` or `dtype="float16"`.
        """
        query = {"device": self.options.get("device"), "strict": self.options.get("strict"), "ttl": ttl, "persist": persist}
        if isinstance(value, os.PathLike):
            with open(value, "rb") as file:
                self._json("PUT", with_query(_tensor_path(name), query | reading), file)
        elif reading:
            raise TypeError(f"{min(reading)!r} goes only with the Path of a file")
        elif isinstance(value, Tensor):
            self.run(store={name: value}, ttl=ttl, persist=persist)
        else:
            dtype, shape, data = _wire.to_bytes(value)
            query |= {"format": "raw", "dtype": dtype, "shape": ",".join(map(str, shape))}
            self._json("PUT", with_query(_tensor_path(name), query), [data])
        return self[name]

    def get(self, name: str) -> Array:
        """Downloads a stored tensor."""
        with self.open("GET", _tensor_path(name) + "/data?format=raw") as response:
            shape = [int(size) for size in response.headers["X-Tensor-Shape"].split(",") if size]
            return _wire.from_bytes(response.headers["X-Tensor-Dtype"], shape, read_into_array(response))

    def info(self, name: str) -> TensorInfo:
        info: TensorInfo = self.request("GET", _tensor_path(name))
        return info

    def tensors(self, prefix: str | None = None) -> list[TensorInfo]:
        """Lists the stored tensors. In a session, only its own."""
        page = self.request("GET", "/v1/tensors", prefix=prefix)
        infos: list[TensorInfo] = page["tensors"]
        while "next" in page:
            page = self.request("GET", "/v1/tensors", prefix=prefix, after=page["next"])
            infos += page["tensors"]
        return infos

    def __getitem__(self, name: str) -> StoredTensor:
        """Returns a handle, and sends nothing."""
        if not isinstance(name, str) or name.startswith("%"):
            raise TypeError(f"{name!r} is no tensor's name")
        return StoredTensor(self, name)

    def __delitem__(self, name: str) -> None:
        self.request("DELETE", _tensor_path(name))

    def __contains__(self, name: str) -> bool:
        try:
            return bool(self.info(name))
        except NotFound:
            return False

    # Runs

    @property
    def ops(self) -> Operators:
        """The operators, from the server's table, which is fetched once."""
        if not self._operators:
            self._operators.update({row["name"]: row for row in self.request("GET", "/v1/ops")["ops"]})
        return Operators(self, self._operators)

    def tensor(self, value: ArrayLike) -> Tensor:
        """Returns a handle to a copy of an array, which goes up with each run that needs it."""
        return Tensor(self, _wire.as_array(value).copy())

    def run(self, *fetch: Tensor, store: Mapping[str, Tensor] | None = None, **fields: Any) -> tuple[Array, ...]:
        """Computes several results in one run. Those to `store` are kept all or none, and the others returned.

        `fields` are those of a run, such as `ttl`, `persist` and `if_version`.
        """
        return tuple(self.send("/v1/run", run_message(self, fetch, store or {}, **self.options | fields)).values())

    def plan(self, *fetch: Tensor, arch: int | None = None) -> str:
        """Returns the plan of a run as text, and runs nothing. `arch=90` plans for that GPU even where there is none."""
        with self._post(with_query("/v1/plan", {"format": "text", "arch": arch}), run_message(self, fetch, {}, **self.options)) as response:
            return response.read().decode()

    def stream(self) -> Stream:
        """Opens a socket for many small runs and inferences, and for stateful models."""
        return Stream(self, self._pool)

    # Models

    def model(self, name: str, version: int | None = None) -> Model:
        """Returns a handle, and sends nothing."""
        return Model(self, name, version)

    def models(self) -> list[ModelInfo]:
        infos: list[ModelInfo] = self.request("GET", "/v1/models")["models"]
        return infos

    def put_model(
        self, name: str, source: str | os.PathLike[str] | bytes | Mapping[str, Any], *, version: int | None = None, **defaults: Any
    ) -> Model:
        """Uploads an ONNX file or an archive, by its path or as bytes; a saved graph; or `{"hub": "OWNER/NAME"}`.

        `defaults` are the model's own `device`, `strict`, `precision`, `pin` and `state`.
        """
        target = with_query(f"/v1/models/{quote(name, '')}", {"version": version, **defaults})
        if isinstance(source, bytes | Mapping):
            self._json("PUT", target, [source if isinstance(source, bytes) else _wire.to_json(dict(source))])
        else:
            with open(source, "rb") as file:
                self._json("PUT", target, file)
        return self.model(name, version)

    # The rest of the interface

    def events(
        self, types: Iterable[str] = (), *, device: str | None = None, severity: str | None = None, after: int | None = None
    ) -> Iterator[Event]:
        """Yields events without end, from a "hello" on. After a lost connection it resumes, and a "gap" tells of any that are gone."""
        names = types if isinstance(types, str) else ",".join(types)
        return subscribe(self._pool, after, {"types": names or None, "device": device, "severity": severity})

    def request(self, method: str, path: str, body: Any = None, /, **query: Any) -> Any:
        """Calls any route with JSON, and returns its JSON: `server.request("GET", "/v1/devices")`."""
        return self._json(method, with_query(path, query), None if body is None else [_wire.to_json(body)])

    def open(
        self, method: str, target: str, body: Body = None, headers: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[http.client.HTTPResponse]:
        """As `request`, for bodies and answers that are not JSON."""
        session = {"X-Session": self.session_id} if self.session_id else {}
        return self._pool.open(method, target, body, {**session, **(headers or {})})

    def send(self, path: str, message: Message) -> dict[str, Array]:
        """Posts a run or an inference, and returns its outputs."""
        with self._post(path, message) as response:
            length = response.headers[HEADER_LENGTH]
            answer = json.loads(response.read(int(length) if length else None))
            return _wire.outputs(answer["outputs"], read_into_array(response))

    def _post(self, target: str, message: Message) -> contextlib.AbstractContextManager[http.client.HTTPResponse]:
        text = message.text()
        return self.open("POST", target, [text, *message.tensors], {HEADER_LENGTH: str(len(text))})

    def _json(self, method: str, target: str, body: Body) -> Any:
        with self.open(method, target, body) as response:
            return json.loads(response.read() or b"null")


def _tensor_path(name: str) -> str:
    return f"/v1/tensors/{quote(name, '')}"


def connect(
    url: str | None = None,
    api_key: str | None = None,
    *,
    device: str | None = None,
    strict: bool | None = None,
    precision: Precision | None = None,
    timeout: float | None = None,
    tls: ssl.SSLContext | None = None,
) -> Server:
    """Returns the server at `url`, else at $TENSORD_URL, else on this machine. The key defaults to $TENSORD_API_KEY.

    Nothing is sent yet. `timeout` is the seconds that a request may wait for the network, and `tls` holds your own certificates.
    """
    pool = Pool(url or os.environ.get("TENSORD_URL") or "http://127.0.0.1:8000", api_key or os.environ.get("TENSORD_API_KEY"), timeout, tls)
    return Server(pool).using(device=device, strict=strict, precision=precision)
