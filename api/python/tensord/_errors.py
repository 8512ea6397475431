"""The errors that the client raises, and its warnings."""

from typing import Any, ClassVar


class Error(Exception):
    """A request failed. `code` is the server's, such as "tensor_not_found", and `status` is HTTP's, or None on a stream."""

    codes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, message: str, code: str | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class InvalidRequest(Error):
    """The request cannot succeed as it is."""

    codes = (
        *("invalid_request", "invalid_model", "unknown_op", "unsupported_op", "unsupported_dtype", "index_out_of_range", "dtype_change"),
        *("too_much_work", "answer_too_large", "body_too_large", "method_not_allowed", "unsupported_encoding"),
    )


class NotAllowed(Error):
    """The key is missing or wrong, or lacks the role."""

    codes = ("unauthorized", "forbidden")


class NotFound(Error):
    """There is no such tensor, model, session, device or route."""

    codes = ("tensor_not_found", "model_not_found", "session_not_found", "device_not_found", "not_found")


class Conflict(Error):
    """The write does not fit the server's state: a version has changed, or the name may not be written."""

    codes = ("precondition_failed", "name_taken", "read_only", "still_faulty")


class StrictFallback(Error):
    """`strict` ruled out the CPU, and no GPU could do the work."""

    codes = ("strict_fallback",)


class Busy(Error):
    """Other requests hold the memory or fill the queue. Nothing was changed, and a retry may succeed."""

    codes = ("busy",)


class OutOfMemory(Error):
    """A device, a limit or the disk is full. A retry will not help."""

    codes = ("out_of_memory", "limit_exceeded", "disk_full")


class Timeout(Error):
    """One of the server's time limits has passed."""

    codes = ("timeout", "too_slow")


class Canceled(Error):
    """The message was canceled before it had stored anything."""

    codes = ("canceled",)


class Unavailable(Error):
    """The server, a model or a device does not serve at present."""

    codes = (
        *("not_ready", "not_live", "model_not_ready", "model_unavailable"),
        *("device_failed", "gpu_lost", "not_built", "no_driver", "no_device", "missing_library"),
    )


class ConnectionFailed(Error, ConnectionError):
    """No whole answer came. Unlike after any other error, the server may have done the work."""


class FallbackWarning(UserWarning):
    """Work that was meant for a GPU ran on the CPU."""


class ServerWarning(UserWarning):
    """The server did something that the request probably did not mean."""


_BY_CODE = {code: kind for kind in Error.__subclasses__() for code in kind.codes}


def refusal(answer: dict[str, Any], status: int | None = None) -> Error:
    """Reads an error in tensord's shape, or in OpenAI's."""
    error = answer["error"]
    message, code = (error["message"], error["code"]) if isinstance(error, dict) else (error, answer["code"])
    return _BY_CODE.get(code, Error)(message, code, status)
