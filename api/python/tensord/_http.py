"""Requests over connections that are kept open.

http.client sends from an array's memory and reads into it. The libraries on top of it copy each byte once more.
"""

import contextlib
import http.client
import json
import os
import selectors
import ssl
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO
from urllib.parse import urlencode, urlsplit

import numpy as np

from ._answers import Report, warn
from ._errors import ConnectionFailed, Error, Unavailable, refusal

Body = Sequence[bytes | memoryview] | BinaryIO | None
ONE_WRITE_BYTES = 1 << 16  # below this, joining the parts costs less than a system call for each
FILE_BLOCK_BYTES = 1 << 20


class _Latest(threading.local):
    report: Report | None = None


class Pool:
    """The connections to one server. A request takes one for itself, so threads may share the pool."""

    def __init__(self, url: str, api_key: str | None, timeout: float | None, tls: ssl.SSLContext | None) -> None:
        self._idle: list[http.client.HTTPConnection] = []
        self.url, self.timeout = url.rstrip("/"), timeout
        self._parts = urlsplit(self.url)
        if self._parts.scheme not in ("http", "https") or not self._parts.hostname:
            raise ValueError(f"{url!r} is no address like 'http://127.0.0.1:8000'")
        self.tls = (tls or ssl.create_default_context()) if self._parts.scheme == "https" else None
        self.headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.latest = _Latest()
        _pools.add(self)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close

    def _take(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            while _was_closed(connection := self._idle.pop()):
                connection.close()
            return connection
        if self.tls:
            return http.client.HTTPSConnection(self._parts.netloc, timeout=self.timeout, blocksize=FILE_BLOCK_BYTES, context=self.tls)
        return http.client.HTTPConnection(self._parts.netloc, timeout=self.timeout, blocksize=FILE_BLOCK_BYTES)

    @contextlib.contextmanager
    def open(self, method: str, target: str, body: Body, headers: Mapping[str, str]) -> Iterator[http.client.HTTPResponse]:
        """Yields an answer that is no error. Leaving before its end closes the connection, which cancels the work."""
        connection, response = self._take(), None
        try:
            response = _exchange(connection, method, self._parts.path + target, body, {**self.headers, **headers})
            report = Report.of(response.headers) if "X-Backend-Executed" in response.headers else None
            self.latest.report = report or self.latest.report
            if response.status >= 300:
                raise failure(response.status, response.read())
            warn(report, response.headers.get_all("X-Warning", []))
            yield response
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise ConnectionFailed(f"{method} {self.url}{target} got no whole answer: {error!r}") from error
        finally:
            if response is not None and response.isclosed() and connection.sock:
                self._idle.append(connection)
            else:
                connection.close()


# A forked child, such as a DataLoader's worker, would else read its parent's answers.
_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def _close_inherited() -> None:
    for pool in _pools:
        pool.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


def _was_closed(idle: http.client.HTTPConnection) -> bool:
    """An idle connection has nothing to read but its end."""
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(idle.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _exchange(connection: http.client.HTTPConnection, method: str, target: str, body: Body, headers: dict[str, str]) -> http.client.HTTPResponse:
    sent: bytes | Body = body
    if isinstance(body, Sequence):
        size = sum(map(len, body))
        headers["Content-Length"] = str(size)
        sent = b"".join(body) if size < ONE_WRITE_BYTES else body
    try:
        connection.request(method, target, sent, headers)
    except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        if not connection.sock:
            raise
        # The server may refuse a large body before its end, and hang up. Its answer says why.
    return connection.getresponse()


def failure(status: int, body: bytes) -> Error:
    try:
        return refusal(json.loads(body), status)
    except (ValueError, LookupError, TypeError):  # a proxy's page
        return (Unavailable if status in (502, 503, 504) else Error)(f"HTTP {status}: {body[:200]!r}", None, status)


def read_into_array(response: http.client.HTTPResponse) -> memoryview:
    """Returns the rest of an answer in memory that an array can keep."""
    if response.length is None:
        return memoryview(bytearray(response.read()))
    data = np.empty(response.length, np.uint8).data
    received = response.readinto(data)
    if received < len(data):
        raise http.client.IncompleteRead(b"", len(data) - received)
    response.read()  # ends an empty answer too
    return data


def with_query(path: str, query: Mapping[str, Any]) -> str:
    given = {name: str(value).lower() if isinstance(value, bool) else value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path
