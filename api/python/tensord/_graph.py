"""Handles to tensors on the server, and the run that a chain of them becomes."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._answers import TensorInfo
from ._wire import Array, Message, as_array

if TYPE_CHECKING:
    from ._server import Server


@dataclass(eq=False)
class Step:
    """One step of a run. A model's operands and outputs go by name, and the others' by position."""

    fields: dict[str, Any]
    operands: dict[Any, Any]
    outputs: Sequence[str]


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.server.ops[name].apply([x], {})[0]


def _binary(name: str) -> Callable[[Tensor, ArrayLike], Tensor]:
    return lambda x, y: x.server.ops[name].apply([x, y], {})[0]


def _reflected(name: str) -> Callable[[Tensor, ArrayLike], Tensor]:
    return lambda y, x: y.server.ops[name].apply([x, y], {})[0]


class Tensor:
    """A tensor on the server, or the recipe for one. Each of the server's operators is a method: `x.softmax(axis=0)`.

    Nothing is sent until `numpy` or `store`. Each of those runs the whole chain, on what is stored at that time.
    """

    __array_ufunc__ = None  # so that `array @ handle` comes here, and does not download the handle

    def __init__(self, server: Server, source: str | Array | tuple[Step, str]) -> None:
        self.server, self._source = server, source

    def numpy(self) -> Array:
        """Runs the chain, and downloads this result."""
        return self.server.run(self)[0]

    def store(self, name: str, *, ttl: str | None = None, persist: bool | None = None) -> StoredTensor:
        """Runs the chain, and keeps this result on the server."""
        self.server.run(store={name: self}, ttl=ttl, persist=persist)
        return self.server[name]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "dtype"):
            raise AttributeError(f"only a stored tensor has a {name}; call .store(name) or .numpy() first")
        found: Operator = getattr(self.server.ops, name)

        def method(*args: Any, **attrs: Any) -> Any:
            return found(self, *args, **attrs)

        method.__name__, method.__doc__ = name, found.__doc__
        return method

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *(found.name for found in self.server.ops if found.inputs and found.name.isidentifier())]

    @property
    def T(self) -> Tensor:
        return _unary("transpose")(self)

    def __getitem__(self, key: Any) -> Tensor:
        """Takes integers, slices and `...`, or one array of indices among slices, as NumPy does."""
        keys = list(key) if isinstance(key, tuple) else [key]
        picks = [k for k in keys if not isinstance(k, slice) and k is not ...]
        ellipses = [i for i, k in enumerate(keys) if k is ...]
        if len(ellipses) > 1 or any(k is None for k in picks) or len(picks) > 1 and not all(isinstance(k, int | np.integer) for k in picks):
            raise IndexError("an index holds integers, slices and one `...`, or else one array among slices; see also gather and unsqueeze")
        middle = ellipses[0] if ellipses else len(keys)
        # From the middle outwards, so that an axis that goes does not renumber those still to come.
        axes = [*reversed(range(middle)), *range(middle + 1 - len(keys), 0)]
        result = self
        for axis in axes:
            k = keys[axis]
            if not isinstance(k, slice):
                result = result.gather(k, axis=axis)
            elif (k.start, k.stop, k.step) != (None, None, None):
                result = result.slice(k.start, k.stop, k.step, axis=axis)
        return result

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __lt__, __le__, __gt__, __ge__ = _binary("less"), _binary("less_equal"), _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a handle has no values here; call .numpy() first")

    __iter__ = __bool__

    def __repr__(self) -> str:
        if isinstance(self._source, tuple):
            step, output = self._source
            return f"<Tensor: {output} of {step.fields.get('op') or step.fields['model']}>"
        return f"<Tensor {self._source!r}>"


class StoredTensor(Tensor):
    """A name on the server. It stands for whatever is stored there when it is used."""

    def __init__(self, server: Server, name: str) -> None:
        super().__init__(server, name)
        self.name = name

    def numpy(self) -> Array:
        return self.server.get(self.name)

    def info(self) -> TensorInfo:
        return self.server.info(self.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.info()["shape"])

    @property
    def dtype(self) -> str:
        return self.info()["dtype"]

    def append(self, rows: ArrayLike) -> None:
        """Adds rows along the first axis, at the cost of only those."""
        self.concat(rows).store(self.name)


class Outputs(tuple[Tensor, ...]):
    """The results of an operator that has several, such as topk."""

    def numpy(self) -> tuple[Array, ...]:
        """Downloads them all from one run."""
        return self[0].server.run(*self)


class Operator:
    """A row of the server's table. It takes its inputs and then its attrs, by position or by name."""

    def __init__(self, server: Server, row: Mapping[str, Any]) -> None:
        self._server, self._row = server, row
        self.name: str = row["name"]
        self.inputs: list[str] = [port["name"] for port in row["inputs"]]
        self._attrs = [attr["name"] for attr in row["attrs"]]

    def __repr__(self) -> str:
        inputs = ["*" * port["variadic"] + port["name"] + "=None" * port["optional"] for port in self._row["inputs"]]
        attrs = [attr["name"] + ("" if attr["required"] else f"={attr.get('default')!r}") for attr in self._row["attrs"]]
        return f"{self.name}({', '.join(inputs + attrs)})"

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return f"{self!r}: {self._row['summary']}"

    def __call__(self, *args: Any, outputs: int | None = None, **named: Any) -> Any:
        """Returns a Tensor, or Outputs where there are several. `outputs` asks an ONNX operator for that many."""
        if self._row["inputs"] and self._row["inputs"][-1]["variadic"]:
            spread = len(args) == 1 and isinstance(args[0], list | tuple)  # concat([a, b]), as in NumPy
            operands = list(args[0] if spread else args)
        else:
            positions = self.inputs + self._attrs
            if len(args) > len(positions) or any(name in named for name in positions[: len(args)]):
                raise TypeError(f"too many arguments for {self!r}")
            operands = [*args[: len(self.inputs)], *(named.pop(name, None) for name in self.inputs[len(args) :])]
            named.update(zip(self._attrs, args[len(self.inputs) :], strict=False))
        if unknown := named.keys() - self._attrs:
            raise TypeError(f"{self!r} takes no {min(unknown)!r}")
        while operands and operands[-1] is None:
            operands.pop()
        results = self.apply(operands, {name: value for name, value in named.items() if value is not None}, outputs)
        return results if outputs or len(results) > 1 else results[0]

    def apply(self, operands: Sequence[Any], attrs: dict[str, Any], count: int | None = None) -> Outputs:
        names = self._row["outputs"]
        if count is not None:
            names = [f"output {n}" for n in range(count)]
        elif names[0] == "result":  # any others are ONNX's optional ones
            names = names[:1]
        return Outputs(add_step(self._server, {"op": self.name, "attrs": attrs}, dict(enumerate(operands)), names).values())


class Operators:
    """The server's operators: `ops.randn(shape=[2, 3])`, or `ops["onnx.Conv"]`."""

    def __init__(self, server: Server, rows: Mapping[str, Mapping[str, Any]]) -> None:
        self._server, self._rows = server, rows

    def __getitem__(self, name: str) -> Operator:
        return Operator(self._server, self._rows[name])

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._rows:
            near = "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, self._rows, 1))
            raise AttributeError(f"the server has no operator {name!r}{near}")
        return self[name]

    def __iter__(self) -> Iterator[Operator]:
        return map(self.__getitem__, self._rows)

    def __dir__(self) -> Iterable[str]:
        return filter(str.isidentifier, self._rows)


def add_step(server: Server, fields: dict[str, Any], operands: Mapping[Any, Any], outputs: Sequence[str]) -> dict[str, Tensor]:
    """Returns handles to a step's outputs. They belong to a session if any operand does."""
    handles = [operand for operand in operands.values() if isinstance(operand, Tensor)]
    server = next((s for s in [server, *(handle.server for handle in handles)] if s.session_id), server)
    check_reach(server, handles)
    step = Step(fields, {key: _capture(server, operand) for key, operand in operands.items()}, outputs)
    return {name: Tensor(server, (step, name)) for name in outputs}


def check_reach(server: Server, handles: Iterable[Tensor]) -> None:
    """A name means something else on another server, or in another session."""
    for handle in handles:
        if handle.server.url != server.url or handle.server.session_id not in (None, server.session_id):
            raise ValueError(f"{handle!r} belongs to {handle.server!r}, and cannot be used on {server!r}")


def _capture(server: Server, operand: Any) -> Any:
    """Returns a handle, or Python's numbers, which take the dtype of the other operands."""
    if operand is None or isinstance(operand, Tensor):
        return operand
    array = as_array(operand)
    if type(operand) not in (bool, int, float, list, tuple, range) or array.dtype.kind not in "biuf":
        return server.tensor(array)
    if array.dtype.kind == "f" and array.size and np.all(array == array.round()) and np.abs(array).max() <= 2**24:
        return server.tensor(array.astype(np.float32))  # the server would take 2.0 for an integer, and bytes * 2.0 would wrap
    return array.tolist()


class _Program:
    """Writes the steps that some handles need, each once. Its own names begin with %, as no stored one can."""

    def __init__(self, roots: Iterable[Tensor]) -> None:
        self.message = Message({"inputs": {}, "steps": []})
        self._names: dict[object, str] = {}
        waiting, written = list(roots)[::-1], set[Step]()
        while waiting:  # a chain may be longer than Python's stack is deep
            source = waiting[-1]._source
            if not isinstance(source, tuple) or source[0] in written:
                waiting.pop()
                continue
            step = source[0]
            needed = [x for x in step.operands.values() if isinstance(x, Tensor) and isinstance(x._source, tuple) and x._source[0] not in written]
            waiting += needed[::-1]
            if not needed:
                written.add(step)
                self._write(step)

    def _write(self, step: Step) -> None:
        operands = {key: self.name(x) if isinstance(x, Tensor) else x for key, x in step.operands.items()}
        outputs = {output: self._names.setdefault((step, output), f"%{len(self._names)}") for output in step.outputs}
        by_position = "op" in step.fields or "task" in step.fields
        ports = {"inputs": list(operands.values()), "outputs": list(outputs.values())} if by_position else {"feed": operands, "take": outputs}
        self.message.fields["steps"].append(step.fields | ports)

    def name(self, handle: Tensor) -> str:
        source = handle._source
        if isinstance(source, str):
            return source
        if isinstance(source, tuple):
            return self._names[source]
        if id(source) not in self._names:
            self._names[id(source)] = name = f"%{len(self._names)}"
            self.message.fields["inputs"][name] = self.message.operand(source)
        return self._names[id(source)]

    def copy(self, source: str, name: str) -> str:
        """A copy only gives a value another name."""
        self.message.fields["steps"].append({"op": "copy", "inputs": [source], "outputs": [name]})
        return name


def run_message(server: Server, fetch: Sequence[Tensor], store: Mapping[str, Tensor], **options: Any) -> Message:
    roots = [*fetch, *store.values()]
    if not all(isinstance(root, Tensor) for root in roots):
        raise TypeError("a run fetches and stores handles; server[name] and server.tensor(array) make them")
    check_reach(server, roots)
    program = _Program(roots)
    # Every result is read before any stored name gets its new meaning, so that two names can swap.
    results = [program.copy(program.name(root), f"%result{n}") for n, root in enumerate(roots)]
    stored = [program.copy(result, name) for result, name in zip(results[len(fetch) :], store, strict=True)]
    program.message.fields |= {"fetch": results[: len(fetch)], "store": stored, **options}
    return program.message
