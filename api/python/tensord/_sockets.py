"""The two WebSockets: the stream of runs and inferences, and events."""

from __future__ import annotations

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, TypeVar

from numpy.typing import ArrayLike
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from . import _wire
from ._answers import Event, Report, warn
from ._errors import Busy, ConnectionFailed, Unavailable, refusal
from ._graph import Tensor, run_message
from ._http import Pool, failure, with_query
from ._model import Model, inference_message
from ._wire import LENGTH_BYTES, Array, Message

if TYPE_CHECKING:
    from ._server import Server

T = TypeVar("T")
RECONNECT_SECONDS = 1


@contextlib.contextmanager
def _open(pool: Pool, target: str) -> Iterator[ClientConnection]:
    url = pool.url.replace("http", "ws", 1) + target
    try:
        # The server pings, and does not read a ping while many messages wait.
        with connect(url, additional_headers=pool.headers, ssl=pool.tls, proxy=None, compression=None, max_size=None, ping_interval=None) as socket:
            yield socket
    except InvalidStatus as error:
        raise failure(error.response.status_code, bytes(error.response.body)) from None
    except (OSError, WebSocketException) as error:
        raise ConnectionFailed(f"{url} failed: {error!r}") from error


class Pending(Future[T]):
    """The answer to a message: `result()` waits for it. `report` then says where it ran."""

    report: Report | None = None

    def __init__(self, number: int, shape: Callable[[dict[str, Array]], T]) -> None:
        super().__init__()
        self.id, self._shape = number, shape
        self.set_running_or_notify_cancel()  # only the server knows whether it is too late: see Stream.cancel

    def _settle(self, answer: dict[str, Any], data: memoryview) -> None:
        try:
            if decision := answer.get("backend"):
                self.report = Report(*map(decision.get, ("requested", "executed", "reason_code", "reason")))
            if "error" in answer:
                raise refusal(answer)
            warn(self.report, [answer["warning"]] if "warning" in answer else [])
            self.set_result(self._shape(_wire.outputs(answer["outputs"], data)))
        except Exception as error:  # a warning too, where warnings are errors
            self.set_exception(error)


class Stream:
    """One socket, on which messages are sent without waiting for answers.

    A stateful model's steps run in the order sent. Outside a session, the stream has one of its own, which ends with it.
    """

    def __init__(self, server: Server, pool: Pool) -> None:
        self._server, self._ids = server, itertools.count()
        self._pending: dict[int, Pending[Any]] = {}
        self._lock = threading.Lock()
        self._ended: str | None = None
        self._closing = contextlib.ExitStack()
        self._socket = self._closing.enter_context(_open(pool, with_query("/v1/stream", {"session": server.session_id})))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        """Waits for the answers, unless an exception is on its way."""
        try:
            for pending in [] if failed else self._pending.copy().values():
                pending.exception()
        finally:
            self.close()

    def close(self) -> None:
        """Ends the stream at once, and so cancels the messages in flight."""
        self._closing.close()
        self._reader.join()

    def run(self, *fetch: Tensor, store: Mapping[str, Tensor] | None = None, **fields: Any) -> Pending[tuple[Array, ...]]:
        """As Server.run."""
        message = run_message(self._server, fetch, store or {}, **self._server.options | fields)
        return self._send(message, lambda arrays: tuple(arrays.values()), type="run")

    def infer(
        self,
        model: Model | str,
        inputs: Mapping[str, ArrayLike],
        *,
        outputs: Iterable[str] = (),
        store: Mapping[str, str] | None = None,
        **parameters: Any,
    ) -> Pending[dict[str, Array]]:
        """As Model.infer."""
        address = model.address if isinstance(model, Model) else {"model": model}
        return self._send(inference_message(self._server, inputs, outputs, store, parameters), dict, type="infer", **address)

    def cancel(self, pending: Pending[Any]) -> None:
        """Asks the server to drop a message. Its result then raises Canceled, unless that came too late."""
        self._write(_wire.to_json({"id": pending.id, "type": "cancel"}).decode())

    def _send(self, message: Message, shape: Callable[[dict[str, Array]], T], **envelope: str) -> Pending[T]:
        pending = Pending(next(self._ids), shape)
        text = message.text(id=pending.id, **envelope)
        with self._lock:
            if self._ended:
                raise ConnectionFailed(self._ended)
            self._pending[pending.id] = pending
        self._write(b"".join([len(text).to_bytes(LENGTH_BYTES, "little"), text, *message.tensors]))
        return pending

    def _write(self, frame: str | bytes) -> None:
        with contextlib.suppress(WebSocketException):  # the reader learns of it too, and tells those who wait
            self._socket.send(frame)

    def _read(self) -> None:
        try:
            while True:
                frame = self._socket.recv()
                if isinstance(frame, str):
                    answer, data = json.loads(frame), memoryview(b"")
                else:
                    end = LENGTH_BYTES + int.from_bytes(frame[:LENGTH_BYTES], "little")
                    answer, data = json.loads(frame[LENGTH_BYTES:end]), memoryview(frame)[end:]
                if answer["id"] is None:
                    raise refusal(answer)
                self._pending[answer["id"]]._settle(answer, data)
                del self._pending[answer["id"]]
        except Exception as error:
            with self._lock:
                self._ended = f"the stream has ended: {error}"
            for pending in self._pending.values():
                pending.set_exception(ConnectionFailed(self._ended))


def subscribe(pool: Pool, after: int | None, filters: Mapping[str, Any]) -> Iterator[Event]:
    has_connected = False
    while True:
        try:
            with _open(pool, with_query("/v1/events", {**filters, "after": after})) as socket:
                has_connected = True
                for frame in socket:
                    event: Event = json.loads(frame)
                    if event["type"] != "hello" or after is None:  # a hello's seq lies beyond the events that are about to be replayed
                        after = event["seq"]
                    yield event
        except (ConnectionFailed, Unavailable, Busy):
            if not has_connected:
                raise
        time.sleep(RECONNECT_SECONDS)
