"""What answers say besides their tensors. The dictionaries are the server's JSON, of which openapi.yaml has every field."""

import warnings
from dataclasses import dataclass, field
from email.message import Message
from typing import Any, Literal, NotRequired, Self, TypedDict

from ._errors import FallbackWarning, ServerWarning


@dataclass(frozen=True)
class Report:
    """Where a request ran, and why. An answer on a stream has only the first four fields."""

    requested: str
    executed: str
    """Such as "cuda:0", "cpu" or "cuda:0+cpu", or "none" after a refusal."""
    reason_code: str | None = None
    reason: str | None = None
    precision: str | None = None
    milliseconds: dict[str, float] = field(default_factory=dict)
    """The server's time in "decode", "queue", "compile" and "run"."""
    transfer_bytes: dict[str, int] = field(default_factory=dict)
    """What moved to a GPU, "h2d", and from it, "d2h"."""
    truncated: int = 0
    """How many texts were cut to the model's length."""

    @classmethod
    def of(cls, headers: Message) -> Self:
        def pairs(name: str, separator: str) -> list[list[str]]:
            return [item.strip().split(separator) for item in headers.get(name, "").split(",") if item.count(separator) == 1]

        return cls(
            headers.get("X-Backend-Requested", ""),
            headers.get("X-Backend-Executed", ""),
            headers.get("X-Backend-Reason-Code"),
            headers.get("X-Backend-Reason"),
            headers.get("X-Precision"),
            {name: float(value) for name, value in pairs("Server-Timing", ";dur=")},
            {name: int(value) for name, value in pairs("X-Transfer-Bytes", "=")},
            int(headers.get("X-Truncated", 0)),
        )


def warn(report: Report | None, notes: list[str]) -> None:
    """The warnings name this line and not the caller's, so that Python shows each once, and not once for each line of a program."""
    if report and report.reason_code not in (None, "cpu_faster"):
        message = f"{report.requested} ran on {report.executed}: {report.reason}. device='cpu' accepts this, and strict=True refuses it"
        warnings.warn(message, FallbackWarning, stacklevel=1)
    for note in notes:
        warnings.warn(note, ServerWarning, stacklevel=1)


class TensorInfo(TypedDict):
    name: str
    dtype: str
    shape: list[int]
    device: str
    bytes: int
    version: int
    persisted: bool
    expires_at: NotRequired[str]


class Port(TypedDict):
    name: str
    dtype: NotRequired[str]
    shape: NotRequired[list[int]]
    optional: NotRequired[bool]


class ModelInfo(TypedDict):
    name: str
    state: Literal["READY", "LOADING", "UNAVAILABLE"]
    versions: list[str]
    reason: NotRequired[str]
    inputs: NotRequired[list[Port]]
    outputs: NotRequired[list[Port]]
    task: NotRequired[dict[str, Any]]
    batching: NotRequired[dict[str, Any]]
    resident: NotRequired[list[dict[str, Any]]]


class Label(TypedDict):
    label: str
    score: float


class Ranked(TypedDict):
    index: int
    score: float


class Generated(str):
    """A generated text, or a piece of one."""

    finish_reason: str | None = None
    """Is "stop", or "length" if a limit cut it short. Of the pieces, only the last has one."""
    usage: dict[str, Any] | None = None
    """The counts of tokens, for a whole text."""


class Event(TypedDict):
    seq: int
    time: str
    type: str
    severity: Literal["info", "warning", "critical"]
    message: str
    count: int
    data: dict[str, Any]
    device: NotRequired[str]
    uuid: NotRequired[str]
