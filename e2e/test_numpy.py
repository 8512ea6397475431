"""Every operator agrees with NumPy over HTTP, in each dtype that it takes."""

import math

import numpy as np
import pytest
from numpy_peer import DTYPES, FLOATS, INTEGERS, NUMBERS, Case, check, difference, edges, is_float, run, sample, wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# By operator: the dtypes that it takes, and what gives the cases of one.
OPERATORS = {}


def covers(*ops, dtypes=DTYPES):
    def register(cases):
        OPERATORS.update({op: (dtypes, cases) for op in ops})
        return cases

    return register


def case(op, inputs, want, dtype=None, exact=False, **attrs):
    want = np.asarray(want)
    return Case(op, inputs, [want.astype(dtype or want.dtype)], attrs, exact)


def floating(dtype):
    return dtype if is_float(dtype) else "float32"


def fractions(x):
    return wide(x.astype(floating(x.dtype.name)))


def kept(dtype):
    """Floats keep their dtype, and the others get NumPy's."""
    return dtype if is_float(dtype) else None


def pairs(dtype):
    """All pairs of edge values, by broadcasting, and the odd shapes."""
    yield edges(dtype)[:, None], edges(dtype)
    yield sample(dtype, 3, 16), sample(dtype, 3, 16, seed=1)
    yield sample(dtype, 2, 0), sample(dtype)


def singles(dtype):
    return [np.concatenate([edges(dtype), sample(dtype, 41)]), sample(dtype), sample(dtype, 0, 2)]


EXACT_PAIRS = {"minimum": np.minimum, "maximum": np.maximum}
ARITHMETIC = {"add": np.add, "mul": np.multiply, "sub": np.subtract, "mod": np.mod, "pow": np.power, **EXACT_PAIRS}
PREDICATES = {"and": np.logical_and, "or": np.logical_or} | {
    name: getattr(np, name) for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
}


@covers("add", "mul", "mod", "pow", *EXACT_PAIRS)
@covers("sub", dtypes=NUMBERS)
def arithmetic(op, dtype):
    for x, y in pairs(dtype):
        if op == "pow" and dtype in INTEGERS:
            y = np.asarray(np.maximum(y, 0))  # NumPy refuses negative powers
        yield case(op, [x, y], ARITHMETIC[op](wide(x), wide(y)), kept(dtype), op in EXACT_PAIRS)
    if dtype != "bool":
        x = sample(dtype, 7)
        yield case(op, [x, 3], ARITHMETIC[op](wide(x), 3), dtype)


@covers("div")
def division(op, dtype):
    for x, y in pairs(dtype):
        yield case(op, [x, y], fractions(x) / fractions(y), floating(dtype))


@covers(*PREDICATES)
def predicates(op, dtype):
    for x, y in pairs(dtype):
        yield case(op, [x, y], PREDICATES[op](wide(x), wide(y)))
    yield case(op, [-1, edges(dtype)], PREDICATES[op](-1, wide(edges(dtype))))


@covers("where")
def where(op, dtype):
    x, y, mask = edges(dtype), sample(dtype, 3, 1), sample("bool", 3, len(edges(dtype)))
    yield case(op, [mask, x, y], np.where(mask, x, y), exact=True)
    yield case(op, [x, 1, 2], np.where(wide(x), 1, 2), "float32")


@covers("clip")
def clip(op, dtype):
    x, low, high = edges(dtype), sample(dtype, 4, 1), sample(dtype, 4, 1, seed=1)
    yield case(op, [x, low, high], np.clip(wide(x), wide(low), wide(high)), dtype, True)
    yield case(op, [x, None, True], np.clip(wide(x), None, True), dtype, True)


erf = np.vectorize(math.erf, otypes=[float])
EXACT_FUNCTIONS = {"abs": np.abs, "relu": lambda x: np.maximum(x, 0), "neg": np.negative, "sign": np.sign} | {
    name: lambda x, name=name: getattr(np, name)(x) if x.dtype.kind == "f" else x for name in ["floor", "ceil", "round"]
}
FUNCTIONS = {name: getattr(np, name) for name in ["exp", "log", "sqrt", "sin", "cos", "tanh"]} | {
    "erf": erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
}


@covers("abs", "relu", "floor", "ceil", "round")
@covers("neg", "sign", dtypes=NUMBERS)
def exact_functions(op, dtype):
    return [case(op, [x], EXACT_FUNCTIONS[op](wide(x)), dtype, True) for x in singles(dtype)]


@covers(*FUNCTIONS)
def functions(op, dtype):
    return [case(op, [x], FUNCTIONS[op](fractions(x)), floating(dtype)) for x in singles(dtype)]


@covers("not", "isnan")
def unary_predicates(op, dtype):
    return [case(op, [x], {"not": np.logical_not, "isnan": np.isnan}[op](wide(x))) for x in singles(dtype)]


def spoiled(dtype):
    """Rows with ties, and for floats with NaN and infinities."""
    x = np.concatenate([sample(dtype, 5, 6)] * 2, axis=1)
    if is_float(dtype):
        x[1, [2, 7]], x[2, 3], x[3, 4], x[3, 5] = np.nan, -np.inf, np.inf, -np.inf
    return x


STATISTICS = {"mean": np.mean, "var": np.var, "std": np.std, "norm": lambda x, **kw: np.sqrt(np.sum(x * x, **kw))}


@covers("sum", "prod", "max", "min", "any", "all", "argmax", "argmin", *STATISTICS)
def reductions(op, dtype):
    x = sample(dtype, 3, 4, 5)
    uses = [(x, {}), (x, {"axis": 1, "keepdims": True}), (spoiled(dtype), {"axis": -1}), (sample(dtype), {})]
    uses.append((sample(dtype, 0, 3), {"axis": 1}))
    if not op.startswith("arg"):
        uses.append((x, {"axis": (2, 0)}))
    if not op.endswith(("max", "min")):
        uses.append((sample(dtype, 0, 3), {"axis": 0}))
    for x, attrs in uses:
        if op in STATISTICS:
            yield case(op, [x], STATISTICS[op](x.astype("float64"), **attrs), floating(dtype), **attrs)
        else:
            want = np.asarray(getattr(np, op)(wide(x), **attrs))
            yield case(op, [x], want, dtype if want.dtype.kind == "f" else None, op in ("max", "min"), **attrs)
    if op in ("sum", "mean"):
        x = sample(dtype, 2, 9)
        yield Case(op, [x], [getattr(np, op)(wide(x), axis=1, dtype="float64")], {"axis": 1, "dtype": "float64"})
        # Half precision would stall at 256 or 2048 if it were summed as such.
        x = np.ones(4096, dtype)
        yield case(op, [x], getattr(np, op)(wide(x)), floating(dtype) if op == "mean" else kept(dtype))


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


NORMS = {
    "softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
    "log_softmax": log_softmax,
    "normalize": lambda x, axis: x / np.maximum(np.linalg.norm(x, axis=axis, keepdims=True), 1e-12),
    "layer_norm": lambda x, axis: (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5),
}


def rows(dtype):
    yield spoiled(dtype), {}
    yield sample(dtype, 2, 37, 3), {"axis": 1}
    yield sample(dtype, 0, 4), {}


@covers(*NORMS)
def norms(op, dtype):
    for x, attrs in [*rows(dtype), (np.array([[0, 0], [100, 120]]).astype(dtype), {})]:
        yield case(op, [x], NORMS[op](fractions(x), attrs.get("axis", -1)), floating(dtype), **attrs)
    if op == "layer_norm":
        x, scale, bias = sample(dtype, 3, 8), sample(dtype, 8), sample(dtype, 8, seed=1)
        want = NORMS[op](fractions(x), -1) * fractions(scale) + fractions(bias)
        yield case(op, [x, scale, bias], want, floating(dtype))


def falling_order(x, axis):
    """Ties keep their order, which reversing a rising sort would turn around."""
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(wide(x), axis), axis, kind="stable"), axis)


@covers("cumsum", "sort", "argsort")
def orders(op, dtype):
    for x, attrs in rows(dtype):
        stable = {} if op == "cumsum" else {"kind": "stable"}
        want = getattr(np, op)(wide(x), axis=attrs.get("axis", -1), **stable)
        yield case(op, [x], want, None if op == "argsort" else kept(dtype), op == "sort", **attrs)
    if op != "cumsum":
        x = spoiled(dtype)
        order = falling_order(x, -1)
        yield case(op, [x], np.take_along_axis(x, order, -1) if op == "sort" else order, exact=True, descending=True)


@covers("topk")
def topk(op, dtype):
    for x, attrs in [*rows(dtype), (edges(dtype), {})]:
        axis = attrs.get("axis", -1)
        size = x.shape[axis]
        rising, falling = np.argsort(wide(x), axis, kind="stable"), falling_order(x, axis)
        for order, more in [(falling, {"k": 2}), (rising, {"k": size, "largest": False}), (falling, {"k": 0})]:
            best = order.take(range(more["k"]), axis)
            yield Case(op, [x], [np.take_along_axis(x, best, axis), best], attrs | more, True)


@covers("matmul")
def matmul(op, dtype):
    for left, right in [
        ((5, 9), (9, 3)),
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((2, 0), (0, 3)),
    ]:
        x, y = sample(dtype, *left), sample(dtype, *right, seed=1)
        yield case(op, [x, y], wide(x) @ wide(y), dtype)


@covers("einsum")
def einsum(op, dtype):
    for equation, *shapes in [
        ("bij,bkj->bki", (2, 3, 4), (2, 5, 4)),
        ("ij,ij->i", (3, 4), (3, 4)),
        ("i,j", (3,), (4,)),
        ("iij->j", (3, 3, 2)),
        ("ab,bc,cd->da", (2, 3), (3, 4), (4, 2)),
        ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
        ("ijk,jl->l", (2, 3, 2), (3, 4)),
        ("Ba,", (2, 3), ()),
        ("ij,jk", (2, 0), (0, 3)),
    ]:
        operands = [sample(dtype, *shape, seed=i) for i, shape in enumerate(shapes)]
        yield case(op, operands, np.einsum(equation, *map(wide, operands)), dtype, equation=equation)


@covers("concat", "stack", "squeeze", "unsqueeze", "reshape", "transpose", "copy", "slice", "gather", "scatter", "delete")
def movements(op, dtype):
    x, y = sample(dtype, 5, 1, 6), sample(dtype, 5, 1, 6, seed=1)
    picks = np.array([[4, -1], [0, 2]], "int32")
    scattered = x.copy()
    scattered[..., [5, 0, -1]] = y[..., :3]
    uses = {
        "concat": [([x, x[:0], y], np.concatenate([x, y]), {}), ([x, y], np.concatenate([x, y], -1), {"axis": -1})],
        "stack": [([x, y], np.stack([x, y]), {}), ([x, y, x], np.stack([x, y, x], -1), {"axis": -1})],
        "squeeze": [([x], x.squeeze(1), {"axis": 1}), ([x[:1]], x[0], {})],
        "unsqueeze": [([x], x[None], {}), ([x], np.expand_dims(x, (1, -1)), {"axis": [1, -1]})],
        "reshape": [([x], x.reshape(3, -1), {"shape": [3, -1]}), ([x[:0]], x[:0].reshape(2, 0), {"shape": [2, 0]})],
        "transpose": [([x], x.T, {}), ([x], x.transpose(2, 0, 1), {"axes": [-1, 0, 1]})],
        "copy": [([edges(dtype)], edges(dtype), {})],
        "slice": [
            ([x], x[1:-1], {"start": 1, "stop": -1}),
            ([x], x[..., 99:0:-2], {"start": 99, "stop": 0, "step": -2, "axis": 2}),
            ([x], x[:-99:-1], {"stop": -99, "step": -1}),
            ([x], x[4:2], {"start": 4, "stop": 2}),
        ],
        "gather": [([x, picks], x.take(picks, 2), {"axis": 2}), ([x, -2], x[-2], {}), ([x, []], x[:0], {})],
        "scatter": [([x, [5, 0, -1], y[..., :3]], scattered, {"axis": -1}), ([x, [], y[:0]], x, {})],
        "delete": [([x, picks.ravel()], np.delete(x, picks.ravel(), 0), {}), ([x, 2], np.delete(x, 2, 2), {"axis": 2})],
    }
    return [case(op, inputs, want, exact=True, **attrs) for inputs, want, attrs in uses[op]]


@covers("cast")
def cast(op, dtype):
    for to in DTYPES:
        x = edges(dtype)
        if is_float(dtype) and to in INTEGERS:  # NumPy leaves the rest undefined
            x = x[(wide(x) > np.iinfo(to).min - 1) & (wide(x) < np.iinfo(to).max)]
        yield Case(op, [x], [(x.astype("float32") if to == "bfloat16" else x).astype(to)], {"dtype": to}, True)


@covers("full")
def full(op, dtype):
    value = edges(dtype)[-1].item() if dtype not in FLOATS else 0.1
    for shape in [(2, 3), (), (0,)]:
        yield Case(op, [], [np.full(shape, value, dtype)], {"shape": shape, "value": value, "dtype": dtype}, True)


@covers("arange", dtypes=NUMBERS)
def arange(op, dtype):
    for ends in [(0, 7, 1), (100, 2, -9), (5, 5, 1)] + [(-1, 1.05, 0.1)] * is_float(dtype):
        attrs = dict(zip(["start", "stop", "step"], ends, strict=True))
        yield Case(op, [], [np.arange(*ends).astype(dtype)], attrs | {"dtype": dtype})


def splitmix(state):
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)


@covers("randn", dtypes=FLOATS)
def randn(op, dtype):
    bits = splitmix(np.arange(12, dtype="uint64") * np.uint64(0x9E3779B97F4A7C15) + splitmix(np.uint64(7)))
    low, high = (bits.view("uint32").reshape(3, 4, 2).transpose(2, 0, 1) + 0.5) / 2**32
    want = np.sqrt(-2 * np.log(high)) * np.cos(2 * np.pi * low)
    yield Case(op, [], [want.astype(dtype)], {"shape": [3, 4], "seed": 7, "dtype": dtype})


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_operator(server, device, op):
    dtypes, cases = OPERATORS[op]
    check(server, device, dtypes, lambda dtype: cases(op, dtype))


def test_no_operator_is_left_out(server):
    listed = {op["name"] for op in server.request("GET", "/v1/ops").json()["ops"]}
    assert {name for name in listed if not name.startswith("onnx.")} == set(OPERATORS)


def test_bfloat16_is_checked():
    pytest.importorskip("ml_dtypes", reason="NumPy needs ml_dtypes for bfloat16")
    assert "bfloat16" in DTYPES


def test_small_faults_are_seen():
    one = np.ones(2, "float32")
    assert difference(case("copy", [], one), one + np.float32(5e-6), one) is None
    for got in [one + np.float32(2e-5), one * np.nan, one.astype("float64"), one[:1]]:
        assert difference(case("copy", [], one), got, one)
    assert difference(case("copy", [], 0), np.array(2**53 + 1), np.array(2**53))


def promoted(x, y):
    """PyTorch's rule, which is NumPy's but that a float beats any integer."""
    if is_float(x) != is_float(y):
        return x if is_float(x) else y
    return "float32" if {x, y} == {"float16", "bfloat16"} else np.promote_types(x, y).name


@pytest.mark.parametrize("left", DTYPES)
def test_mixed_dtypes(server, device, left):
    def cases(left):
        for right in DTYPES:
            x, y, dtype = edges(left)[:, None], edges(right), promoted(left, right)
            both = wide(x.astype(dtype)), wide(y.astype(dtype))
            yield case("add", [x, y], np.add(*both), dtype)
            yield case("less", [x, y], np.less(x, y) if left in INTEGERS and right in INTEGERS else np.less(*both))

    check(server, device, [left], cases)


def test_examples_run(server, device):
    for op in server.request("GET", "/v1/ops").json()["ops"]:
        if "example" in op:
            answer = server.request("POST", f"/v1/ops/{op['name']}?device={device}&strict=true", op["example"])
            assert answer.status == 200 and answer.json()["outputs"], (op["name"], answer.body)


@pytest.mark.parametrize("op", ["gather", "scatter", "delete"])
def test_index_out_of_range(server, device, op):
    x, more = [1, 2, 3], [0] * (op == "scatter")
    for indices in [[0, 3], [-4, 0], 3, {"dtype": "uint64", "data": [2**64 - 1]}]:
        answer = server.request("POST", f"/v1/ops/{op}?device={device}&strict=true", {"inputs": [x, indices, *more]})
        assert (answer.status, answer.json()["code"]) == (400, "index_out_of_range")
    assert run(server, device, [case("gather", [x, [2]], [3])])[0] == [3]
