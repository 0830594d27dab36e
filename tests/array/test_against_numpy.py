"""The array functions against NumPy's, on odd, tiny, empty and non-contiguous tensors."""

import math
import warnings
import zlib

import numpy as np
import pytest
from support.compare import assert_close, assert_gradients, widened
from support.drawing import draw, draw_shape, exact, scattered

import lionet as ln

FLOATS = (ln.float32, ln.float32, ln.float64)
INTEGERS = (ln.uint8, ln.int32, ln.int64)
NUMBERS = (*FLOATS, *INTEGERS)


class Draws:
    """Arguments for one call."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, dtype

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.number(0, 1))

    def pick(self, *items):
        return items[self.number(0, len(items) - 1)]

    def of(self, *shape):
        return draw(self.rng, shape, self.dtype, -3, 3)

    def array(self, least=0, most=4, empty=True):
        return self.of(*draw_shape(self.rng, least, most, empty))

    def narrower(self, shape):
        return [1 if self.rng.random() < 0.3 else n for n in shape[self.number(0, len(shape)) :]]

    def broadcasting(self, count):
        shape = draw_shape(self.rng)
        return [self.of(*(shape if self.flag() else self.narrower(shape))) for _ in range(count)]

    def axis(self, x):
        return self.number(-x.ndim, x.ndim - 1)

    def axes(self, x):
        some = tuple(self.rng.permutation(x.ndim)[: self.number(0, x.ndim)].tolist())
        return self.pick(None, some, self.axis(x) if x.ndim else None)


def on(x, *makers):
    return (x, *(make(x) for make in makers))


def reduction(d, empty=True):
    return *on(d.array(empty=empty), d.axes), {"keepdims": d.flag()}


def along(d, empty=True):
    return on(d.array(1, empty=empty), d.axis)


def concat(d):
    x, axis = along(d)
    shapes = [[d.number(0, 3) if each == axis % x.ndim else n for each, n in enumerate(x.shape)] for _ in range(2)]
    return [x, *(d.of(*shape) for shape in shapes)], d.pick(axis, axis, None)


def matmul(d):
    *batch, m, k, n = draw_shape(d.rng, 3, 5)
    return d.of(*d.pick((k,), (m, k), (*batch, m, k))), d.of(*d.pick((k,), (k, n), (*d.narrower(batch), k, n)))


def tensordot(d):
    i, j, k, n = draw_shape(d.rng, 4, 4)
    return d.pick(
        (d.of(i, j, k), d.of(j, k, n), 2), (d.of(j, i, k), d.of(k, n, j), ([0, -1], [2, 0])), (d.of(i), d.of(j), 0)
    )


def einsum(d):
    subscripts = d.pick(
        *("ij,jk->ik", "ii", "ii->i", "ij", "ji", "ijk->", "bij,bjk->bik", "i,j", "ij,jk,kb->ib", "...ij,...j"),
        *("iij,j->i", "ij,ij,ij->j", "i...->...", ",i->i", "bij,ik->kb"),
    )
    lengths = dict(zip("ijkb.", draw_shape(d.rng, 5, 5), strict=True))
    terms = subscripts.partition("->")[0].replace("...", "..").split(",")
    return subscripts, *(d.of(*(lengths[label] for label in term)) for term in terms)


def take(d):
    x, axis = along(d, empty=False)
    return x, d.rng.integers(-x.shape[axis], x.shape[axis], draw_shape(d.rng, 0, 2)), d.pick(axis, None)


def take_along_axis(d):
    x, axis = along(d, empty=False)
    shape = [d.number(0, 4) if each == axis % x.ndim else d.pick(n, n, 1) for each, n in enumerate(x.shape)]
    return x, d.rng.integers(-x.shape[axis], x.shape[axis], shape), axis


def pad(d):
    x = d.array(1, 3, empty=False)
    widths = d.pick(d.number(0, 4), (1, 2), d.rng.integers(0, 5, (x.ndim, 2)).tolist())
    return x, widths, d.pick("constant", "edge", "reflect", "symmetric", "wrap")


def repeat(d):
    x, axis = along(d, empty=False)
    return x, *d.pick((d.number(0, 3), axis), (2, None), (d.rng.integers(0, 3, x.shape[axis]).tolist(), axis))


def reshape(d):
    x = d.array()
    shape = d.rng.permutation([*x.shape, 1]).tolist()
    return x, d.pick(shape, [-1, *shape[1:]] if x.size else shape, x.size)


def split(d):
    x, axis = along(d)
    return x, d.pick(1, max(x.shape[axis], 1), [1, 3], [-1], [4, 2, 99]), axis


def diagonal(d):
    x = d.array(2)
    return x, d.number(-4, 4), *d.rng.permutation(x.ndim)[:2].tolist()


def where(d):
    condition, a, b = d.broadcasting(3)
    return np.asarray(condition > 0), a, b


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def each(names, dtypes, arguments):
    return dict.fromkeys(names.split(), (dtypes, arguments))


SMOOTH = "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p log2 log10 sigmoid sin sinh sqrt tan tanh"
COMPARISONS = "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
CASES = {
    **each(f"{SMOOTH} reciprocal", FLOATS, lambda d: [d.array()]),
    **each("abs ceil floor trunc negative positive relu round sign square", NUMBERS, lambda d: [d.array()]),
    **each("isnan isinf isfinite logical_not nan_to_num unique", NUMBERS, lambda d: [d.array()]),
    **each("zeros_like ones_like transpose squeeze", NUMBERS, lambda d: [d.array()]),
    **each(f"add multiply maximum minimum {COMPARISONS}", (*NUMBERS, ln.bool), lambda d: d.broadcasting(2)),
    **each("subtract divide floor_divide remainder isclose", NUMBERS, lambda d: d.broadcasting(2)),
    **each("atan2 hypot logaddexp pow copysign", FLOATS, lambda d: d.broadcasting(2)),
    **each("bitwise_and bitwise_or bitwise_xor", (*INTEGERS, ln.bool), lambda d: d.broadcasting(2)),
    **each("bitwise_left_shift bitwise_right_shift", INTEGERS, lambda d: d.broadcasting(2)),
    **each("sum prod mean any all count_nonzero", (*NUMBERS, ln.bool), reduction),
    **each("max min", (*NUMBERS, ln.bool), lambda d: reduction(d, empty=False)),
    **each("var std", FLOATS, lambda d: (*on(d.array(), d.axes), {"ddof": d.number(0, 1), "keepdims": d.flag()})),
    **each(
        "argmax argmin", NUMBERS, lambda d: (*d.pick(along(d, False), (d.array(empty=False),)), {"keepdims": d.flag()})
    ),
    **each("cumsum cumprod sort argsort", NUMBERS, along),
    **each("softmax log_softmax", FLOATS, lambda d: along(d, empty=False)),
    **each("tril triu", NUMBERS, lambda d: (d.array(2), d.number(-3, 3))),
    **each("diagonal trace", NUMBERS, diagonal),
    **each("matmul dot", (*NUMBERS, ln.bool), matmul),
    "bitwise_invert": ((*INTEGERS, ln.bool), lambda d: [d.array()]),
    "broadcast_arrays": (NUMBERS, lambda d: d.broadcasting(3)),
    "broadcast_to": (NUMBERS, lambda d: (d.of(*d.narrower(shape := draw_shape(d.rng))), shape)),
    "clip": (NUMBERS, lambda d: d.broadcasting(3)),
    "concat": (NUMBERS, concat),
    "diag": (NUMBERS, lambda d: (d.array(1, 2), d.number(-3, 3))),
    "diff": ((*NUMBERS, ln.bool), lambda d: on(d.array(1), lambda _: d.number(0, 3), d.axis)),
    "einsum": ((*FLOATS, ln.int64), einsum),
    "expand_dims": (NUMBERS, lambda d: on(d.array(), lambda x: d.pick(0, -1, x.ndim, (0, -1)))),
    "flip": (NUMBERS, lambda d: on(d.array(), d.axes)),
    "logsumexp": (FLOATS, lambda d: reduction(d, empty=False)),
    "meshgrid": (
        NUMBERS,
        lambda d: (*(d.array(1, 1) for _ in range(d.number(1, 3))), {"indexing": d.pick("xy", "ij")}),
    ),
    "moveaxis": (NUMBERS, lambda d: on(d.array(1), d.axis, d.axis)),
    "nonzero": (NUMBERS, lambda d: [d.array(1)]),
    "outer": (NUMBERS, lambda d: (d.array(0, 2), d.array(0, 2))),
    "pad": (NUMBERS, pad),
    "repeat": (NUMBERS, repeat),
    "reshape": (NUMBERS, reshape),
    "roll": (NUMBERS, lambda d: on(d.array(1), lambda _: d.number(-9, 9), lambda x: d.pick(None, d.axis(x), (0, -1)))),
    "split": (NUMBERS, split),
    "stack": (NUMBERS, lambda d: ([x := d.array(), d.of(*x.shape)], d.number(-x.ndim - 1, x.ndim))),
    "swapaxes": (NUMBERS, lambda d: on(d.array(1), d.axis, d.axis)),
    "take": (NUMBERS, take),
    "take_along_axis": (NUMBERS, take_along_axis),
    "tensordot": (NUMBERS, tensordot),
    "tile": (NUMBERS, lambda d: (d.array(0, 3), d.rng.integers(0, 3, d.number(1, 4)).tolist())),
    "unstack": (NUMBERS, lambda d: (x := d.array(1), {"axis": d.axis(x)})),
    "vecdot": ((*NUMBERS, ln.bool), lambda d: (x := d.array(1), d.of(*d.narrower(x.shape[:-1]), x.shape[-1]))),
    "vector_norm": (
        FLOATS,
        lambda d: (x := d.array(empty=False), {"axis": d.axes(x), "ord": d.pick(0, 1, 2, 3, math.inf)}),
    ),
    "where": (NUMBERS, where),
}
ORACLES = {
    "argsort": lambda x, axis: np.argsort(x, axis, kind="stable"),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "log_softmax": lambda x, axis: np.log(softmax(x, axis)),
    "logsumexp": lambda x, axis, keepdims: np.log(np.exp(x).sum(axis, keepdims=keepdims)),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softmax": softmax,
    "vector_norm": np.linalg.vector_norm,
}


def call(function, arguments, convert):
    """Call with each array converted, and give the results as a list."""

    def converted(item):
        if isinstance(item, list):
            return [converted(part) for part in item]
        return convert(item) if isinstance(item, np.ndarray) else item

    args, options = (arguments[:-1], arguments[-1]) if isinstance(arguments[-1], dict) else (arguments, {})
    with warnings.catch_warnings(action="ignore"):
        result = function(*map(converted, args), **options)
    return list(result) if isinstance(result, list | tuple) else [result]


@pytest.mark.parametrize("name", CASES)
def test_values_shapes_and_types(name, device, native):
    (dtypes, arguments_for), oracle = CASES[name], ORACLES.get(name) or getattr(np, name)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    for _ in range(60 if device == "reference" else 2):  # on the CPU, each case takes new kernels
        dtype = dtypes[rng.integers(len(dtypes))]
        arguments = arguments_for(Draws(rng, dtype))
        results = call(getattr(ln, name), arguments, lambda x: scattered(rng, x))
        for got, expected in zip(results, call(oracle, arguments, widened), strict=True):
            expected = np.asarray(expected)
            if expected.dtype.kind == "f":
                assert got.dtype == (dtype if dtype in FLOATS else ln.float32)
                tolerance = 1e-11 if got.dtype == ln.float64 else 1e-5
                np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=repr(arguments))
                assert got.shape == expected.shape
            else:
                assert got.dtype == (ln.int64 if expected.dtype == np.uint64 else expected.dtype)
                assert_close(got, expected, note=repr(arguments))


NOT_DIFFERENTIABLE = {*COMPARISONS.split(), "floor_divide", "zeros_like", "ones_like", "nonzero", "count_nonzero"}
NOT_DIFFERENTIABLE |= {
    "any",
    "all",
    "argmax",
    "argmin",
    "argsort",
    "isclose",
    "isnan",
    "isinf",
    "isfinite",
    "logical_not",
}


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_DIFFERENTIABLE and "bitwise" not in name])
def test_gradients(name, reference):
    rng, checked = np.random.default_rng(zlib.crc32(name.encode())), 0
    for _ in range(8):
        checked += check_gradients(name, CASES[name][1](Draws(rng, ln.float64)), rng)
    assert checked


def check_gradients(name, arguments, rng):
    """Whether there was something to check."""
    arrays = []
    call(lambda *_, **__: None, arguments, lambda x: arrays.append(x) if x.dtype == ln.float64 else None)
    low, high = {"acos": (0, 0.9), "asin": (0, 0.9), "atanh": (0, 0.9), "tan": (0, 1)}.get(name, (None, None))
    if name in ("acosh", "log", "log1p", "log2", "log10", "sqrt", "pow", "reciprocal", "divide", "remainder"):
        low, high = 1.1, 3
    arrays = [x if low is None else draw(rng, x.shape, ln.float64, low, high) for x in arrays]

    def loss(*xs):
        given = iter(xs)
        results = call(getattr(ln, name), arguments, lambda x: next(given) if x.dtype == ln.float64 else x)
        return sum((y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() for y in results)

    xs = [exact(x, requires_grad=True) for x in arrays]
    total = loss(*xs)
    if not (isinstance(total, ln.Tensor) and total.requires_grad and math.isfinite(total)):
        return False
    assert_gradients(
        lambda *moved: loss(*map(exact, moved)).item(), arrays, ln.grad(total, xs), rng, step=1e-7, tolerance=1e-5
    )
    return True


def test_functions_that_make_tensors(device):
    for name, *args in [
        *(("arange", *args) for args in [(5,), (0,), (2, 9, 3), (1, 0, -0.25), (5, 1)]),
        *(("linspace", 0, 1, count) for count in (0, 1, 7)),
        *(("eye", *args) for args in [(3,), (2, 4, 1), (3, 2, -5), (0,)]),
        *((name, shape) for name in ("zeros", "ones") for shape in (3, (), (2, 0))),
        *(("full", (2, 3), value) for value in (7, 0.5, True, [1, 2, 3])),
    ]:
        got, expected = getattr(ln, name)(*args), getattr(np, name)(*args)
        assert got.dtype == (ln.float32 if expected.dtype == np.float64 else expected.dtype)
        assert_close(got, expected)


def test_orderings_with_ties_and_nan(device):
    x = ln.tensor([1, math.nan, 3, 1, 3, math.nan])
    assert x.argsort().tolist() == [0, 3, 2, 4, 1, 5]
    assert x.argsort(descending=True).tolist() == [1, 5, 2, 4, 0, 3]
    assert (x.argmax().item(), x.argmin().item(), x[2:5].argmax().item()) == (1, 1, 0)
    np.testing.assert_array_equal(ln.unique(x), [1, 3, math.nan])
    assert [y.tolist() for y in ln.topk([[1, 5, 3], [9, 2, 9]], 2)] == [[[5, 3], [9, 9]], [[1, 2], [0, 2]]]


@pytest.mark.parametrize("name", ["hypot", "logaddexp", "copysign", "isclose", "maximum"])
def test_functions_of_two_special_values(name, device):
    values = np.float32([0, -0.0, 1, -2, 1e30, -1e30, 1e-30, math.inf, -math.inf, math.nan])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values[:, None], values)
    np.testing.assert_allclose(widened(getattr(ln, name)(values[:, None], values)), expected, rtol=1e-6, atol=1e-29)


def test_small_conveniences(device):
    x = ln.tensor([[1.26, math.nan], [math.inf, -math.inf]])
    np.testing.assert_array_equal(ln.nan_to_num(x), np.nan_to_num(x.numpy()))
    assert ln.nan_to_num(x, 1, 2, 3).ravel()[1:].tolist() == [1, 2, 3]
    assert x.round(1)[0, 0].item() == np.float32(1.3)
    assert ln.round([125, 135], -1).tolist() == [120, 140]
    assert ln.linspace(-3, 0, 5, dtype=ln.int32).tolist() == np.linspace(-3, 0, 5, dtype=int).tolist()
    assert ln.one_hot([2, 0], 3).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert x.reshape(np.array([4, 1])).shape == (4, 1)
    assert math.inf in x and 2 not in x
    assert ln.array_equal([1, 2], [1.0, 2]) and not ln.array_equal([1, 1], [1])
    assert ln.allclose([1.0], [1 + 1e-6]) and not ln.allclose([1.0], [1.001])
