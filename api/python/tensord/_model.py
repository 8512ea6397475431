"""A model on the server: tensors in and out, texts and images, and its place in a chain."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._answers import Generated, Label, ModelInfo, Ranked
from ._errors import ConnectionFailed, refusal
from ._graph import StoredTensor, Tensor, add_step, check_reach
from ._http import with_query
from ._wire import Array, Message, to_json

if TYPE_CHECKING:
    from ._server import Server

Item = str | bytes
"""A text, or the bytes of an image's file."""
Conversation = str | Sequence[Mapping[str, Any]]
"""A user's question, or messages with a "role" and a "content"."""
Pieces = Generator[Generated, None, None]


class Model:
    """A model by name. Other keywords of its methods are fields of the route's body, such as `prompt_name`."""

    def __init__(self, server: Server, name: str, version: int | None = None) -> None:
        self.server, self.name, self.version = server, name, version

    def __repr__(self) -> str:
        return f"<Model {self.name!r}>"

    def info(self) -> ModelInfo:
        info: ModelInfo = self.server.request("GET", f"/v1/models/{quote(self.name, '')}")
        return info

    def delete(self) -> None:
        """Unloads it and forgets its upload, or only the version that this handle names."""
        self.server.request("DELETE", f"/v1/models/{quote(self.name, '')}", version=self.version)

    def infer(
        self, inputs: Mapping[str, ArrayLike], *, outputs: Iterable[str] = (), store: Mapping[str, str] | None = None, **parameters: Any
    ) -> dict[str, Array]:
        """Runs it now, in a batch with other clients' requests. An input is an array or a stored tensor.

        `store` maps outputs to the names under which they stay on the server. `parameters` are the protocol's, such as `sequence_id`.
        """
        version = "" if self.version is None else f"/versions/{self.version}"
        message = inference_message(self.server, inputs, outputs, store, parameters)
        return self.server.send(f"/v2/models/{quote(self.name, '')}{version}/infer", message)

    def __call__(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Tensor]:
        """Adds the model to a chain, and returns handles to its outputs."""
        return add_step(self.server, self.address, inputs, self._outputs)

    def task(self, task: str, *inputs: ArrayLike, **attrs: Any) -> Tensor:
        """Adds "embed", "classify", "rerank" or "generate" to a chain, so that the result stays on the device."""
        return add_step(self.server, {**self.address, "task": task, "attrs": attrs}, dict(enumerate(inputs)), [task])[task]

    @property
    def address(self) -> dict[str, str]:
        """The fields that name it in a step or a message."""
        return {"model": self.name} | ({} if self.version is None else {"version": str(self.version)})

    @functools.cached_property
    def _outputs(self) -> list[str]:
        version = "" if self.version is None else f"/versions/{self.version}"
        return [port["name"] for port in self.server.request("GET", f"/v2/models/{quote(self.name, '')}{version}")["outputs"]]

    def _target(self) -> dict[str, Any]:
        if self.version is not None:
            raise ValueError("the routes for texts, images and tables serve only a model's highest version; use task() for another")
        return {"model": self.name, **self.server.options}

    def _post(self, route: str, body: Any) -> Any:
        return self.server.request("POST", route, body, **self._target())

    def embed(self, inputs: Item | Iterable[Item], **fields: Any) -> NDArray[np.float32]:
        """Returns a vector for one text or image, and a matrix for several."""
        items = [inputs] if isinstance(inputs, Item) else list(inputs)
        modality = "image" if any(isinstance(item, bytes) for item in items) else "text"
        answer = self._post("/v1/embeddings", {"input": _spelled(items), "encoding_format": "base64", "modality": modality, **fields})
        vectors = np.stack([np.frombuffer(base64.b64decode(row["embedding"]), "<f4") for row in answer["data"]])
        return vectors[0] if isinstance(inputs, Item) else vectors

    def rerank(self, query: str, texts: Iterable[str], **fields: Any) -> list[Ranked]:
        """Returns each text's index and score, best first, or only the `top_n`."""
        ranking: list[Ranked] = self._post("/rerank", {"query": query, "texts": [texts] if isinstance(texts, str) else list(texts), **fields})
        return ranking

    @overload
    def classify(self, inputs: Item, **fields: Any) -> list[Label]: ...
    @overload
    def classify(self, inputs: Iterable[Item | tuple[str, str]], **fields: Any) -> list[list[Label]]: ...
    def classify(self, inputs: Item | Iterable[Item | tuple[str, str]], **fields: Any) -> Any:
        """Returns the labels of one text or image, best first, or a list of them for several. In a list, a tuple is a pair."""
        items = [inputs] if isinstance(inputs, Item) else inputs
        labels = self._post("/predict", {"inputs": [_spelled([item] if isinstance(item, Item) else item) for item in items], **fields})
        return labels[0] if isinstance(inputs, Item) else labels

    def predict(self, records: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Returns a record for each row of a table, such as pandas' `frame.to_dict("records")`."""
        predictions: list[dict[str, Any]] = self._post("/predict", {"records": list(records)})
        return predictions

    @overload
    def chat(self, messages: Conversation, *, stream: Literal[False] = False, **fields: Any) -> Generated: ...
    @overload
    def chat(self, messages: Conversation, *, stream: Literal[True], **fields: Any) -> Pieces: ...
    def chat(self, messages: Conversation, *, stream: bool = False, **fields: Any) -> Generated | Pieces:
        """Returns the assistant's answer, or with `stream` its pieces as they come. Dropping those ends the generation."""
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else [dict(turn) for turn in messages]
        return self._generate("/v1/chat/completions", {"messages": turns, **fields}, stream)

    @overload
    def complete(self, prompt: str, *, stream: Literal[False] = False, **fields: Any) -> Generated: ...
    @overload
    def complete(self, prompt: str, *, stream: Literal[True], **fields: Any) -> Pieces: ...
    def complete(self, prompt: str, *, stream: bool = False, **fields: Any) -> Generated | Pieces:
        """As `chat`, for what follows a plain text."""
        return self._generate("/v1/completions", {"prompt": prompt, **fields}, stream)

    def _generate(self, route: str, body: dict[str, Any], stream: bool) -> Generated | Pieces:
        if body.get("n", 1) != 1 or not isinstance(body.get("prompt", ""), str):
            raise ValueError("this call gives one text; for several, use threads or Server.request")
        if stream:
            return self._pieces(route, body)
        answer = self._post(route, body)
        text = _generated(answer["choices"][0])
        text.usage = answer["usage"]
        return text

    def _pieces(self, route: str, body: dict[str, Any]) -> Pieces:
        with self.server.open("POST", with_query(route, self._target()), [to_json(body | {"stream": True})]) as events:
            for data in (line.removeprefix(b"data:").strip() for line in events if line.startswith(b"data:") and line.endswith(b"\n")):
                if data == b"[DONE]":
                    events.read()
                    return
                event = json.loads(data)
                if "error" in event:
                    raise refusal(event)
                yield from (piece for piece in map(_generated, event["choices"]) if piece or piece.finish_reason)
        raise ConnectionFailed("the connection ended before the text did")


def _generated(choice: Mapping[str, Any]) -> Generated:
    text = Generated(choice.get("text") or (choice.get("message") or choice.get("delta") or {}).get("content") or "")
    text.finish_reason = choice.get("finish_reason")
    return text


def _spelled(items: Sequence[Item]) -> list[str]:
    return [base64.b64encode(item).decode() if isinstance(item, bytes) else item for item in items]


def inference_message(
    server: Server, inputs: Mapping[str, ArrayLike], outputs: Iterable[str], store: Mapping[str, str] | None, parameters: Mapping[str, Any]
) -> Message:
    check_reach(server, (value for value in inputs.values() if isinstance(value, Tensor)))
    message = Message()
    stored = {f"input:{name}": value.name for name, value in inputs.items() if isinstance(value, StoredTensor)}
    kept = {f"store:{output}": name for output, name in (store or {}).items()}
    message.fields = {
        "inputs": [message.model_input(name, value) for name, value in inputs.items() if not isinstance(value, StoredTensor)],
        "parameters": {"binary_data_output": True, **server.options, **stored, **kept, **parameters},
    }
    if wanted := [{"name": name} for name in outputs]:
        message.fields["outputs"] = wanted
    return message
