"""The client of tensord: stored tensors, models, text and streams, as NumPy arrays.

    server = tensord.connect("http://127.0.0.1:8000")
    docs = server.put("docs", embeddings)
    scores, rows = (docs @ query).topk(5)
    print(rows.numpy(), server.last.executed)
"""

from ._answers import Event, Generated, Label, ModelInfo, Ranked, Report, TensorInfo
from ._errors import (
    Busy,
    Canceled,
    Conflict,
    ConnectionFailed,
    Error,
    FallbackWarning,
    InvalidRequest,
    NotAllowed,
    NotFound,
    OutOfMemory,
    ServerWarning,
    StrictFallback,
    Timeout,
    Unavailable,
)
from ._graph import Outputs, StoredTensor, Tensor
from ._model import Model
from ._server import Server, connect
from ._sockets import Pending, Stream

__version__ = "0.1.0"

__all__ = [
    "Busy",
    "Canceled",
    "Conflict",
    "ConnectionFailed",
    "Error",
    "Event",
    "FallbackWarning",
    "Generated",
    "InvalidRequest",
    "Label",
    "Model",
    "ModelInfo",
    "NotAllowed",
    "NotFound",
    "OutOfMemory",
    "Outputs",
    "Pending",
    "Ranked",
    "Report",
    "Server",
    "ServerWarning",
    "StoredTensor",
    "Stream",
    "StrictFallback",
    "Tensor",
    "TensorInfo",
    "Timeout",
    "Unavailable",
    "connect",
]
