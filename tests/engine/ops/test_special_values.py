"""Element-wise ops and reductions at the edges of each type."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from support.compare import TOLERANCE, assert_same, widened
from support.drawing import exact

import lionet as ln
from lionet._engine.core import dtypes
from lionet._engine.core.op import OP_TABLE
from lionet._engine.ops import arithmetic, elementwise, reductions

pytestmark = pytest.mark.usefixtures("device", "native")

PLAIN_OPS = [
    cls
    for cls in OP_TABLE
    if issubclass(cls, elementwise.Elementwise) and not cls.samples[0].settings and len(cls.samples[0].inputs) < 3
]
# NumPy leaves open which zero these give.
EITHER_ZERO = (arithmetic.Maximum, arithmetic.Minimum, arithmetic.Relu, arithmetic.Sign)


def special_values(dtype):
    """Without numbers below the normal range, which a device may take as zero."""
    if dtype == ln.bool:
        return np.array([False, True])
    if dtype in dtypes.INTEGERS:
        low, high = dtypes.limits(dtype)
        numbers = {low, low + 1, -64, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64, high - 1, high}
        return np.array(sorted(n for n in numbers if low <= n <= high), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_normal, 1e-20, 1e-4, 0.5, 1, 1.5, 2, 2.5, 3, 20, 88, 100, 700, 1e4, 2**23 + 1, 1e20]
    sizes = [size for size in map(float, sizes) if size == 0 or float(info.smallest_normal) <= size < float(info.max)]
    sizes += [float(info.max), math.inf]
    return np.array([math.nan, *sizes, *(-size for size in sizes)]).astype(dtype)


def assert_each_close(got, expected, inputs, *, signed_zeros):
    """Each element to its own precision."""
    dtype, got = got.dtype, widened(got)
    with np.errstate(all="ignore"):
        expected = widened(np.asarray(expected).astype(dtype))
        right = got == expected
        if dtype in TOLERANCE:
            slack = TOLERANCE[dtype] * np.abs(expected) + float(ml_dtypes.finfo(dtype).smallest_normal)
            right |= (np.isfinite(expected) & (np.abs(got - expected) <= slack)) | (np.isnan(got) & np.isnan(expected))
            if signed_zeros:
                right &= (got != 0) | (expected != 0) | (np.signbit(got) == np.signbit(expected))
    wrong = [f"{[x[i] for x in inputs]} gave {got[i]}, not {expected[i]}" for i in np.flatnonzero(~right)]
    assert not wrong, f"{len(wrong)} wrong in {inputs[0].dtype}:\n" + "\n".join(wrong[:8])


@pytest.mark.parametrize("cls", PLAIN_OPS, ids=lambda cls: cls.__name__)
def test_elementwise(cls):
    op = cls()
    for dtype in cls.accepts:
        values = special_values(dtype)
        inputs = [grid.ravel() for grid in np.meshgrid(*[values] * len(cls.samples[0].inputs))]
        with np.errstate(all="ignore"):
            expected = op.reference(*map(widened, inputs))
        assert_each_close(op(*map(exact, inputs)), expected, inputs, signed_zeros=cls not in EITHER_ZERO)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(dtypes.FLOATS, dtypes.INTEGERS)), ids=str)
def test_casts_to_integers_saturate(source, target):
    values, (low, high) = special_values(source), dtypes.limits(target)
    expected = [0 if math.isnan(x) else int(min(max(x, low), high)) for x in widened(values).tolist()]
    assert_same(exact(values).astype(target), np.array(expected, target))


@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_casts_to_floats_and_truth_values(source):
    values = special_values(source)
    for target in (ln.bool, *dtypes.FLOATS):
        expected = values.astype(np.float64)
        assert_each_close(exact(values).astype(target), expected, [values], signed_zeros=True)


@pytest.mark.parametrize("dtype", [ln.int32, ln.int64], ids=str)
def test_integer_division_never_traps(dtype):
    least = dtypes.limits(dtype)[0]
    a, b = ln.tensor([7, -7, 0, least, least, -7], dtype), ln.tensor([0, 0, 0, -1, 0, 2], dtype)
    assert (a // b).tolist() == [0, 0, 0, least, 0, -4]
    assert (a % b).tolist() == [0, 0, 0, 0, 0, 1]


def test_powers_of_negative_bases():
    got = ln.pow(ln.tensor([-2.0, -2, -2, -2, -1, 0, 0]), ln.tensor([3, 4, -1, 0.5, math.inf, 0, -1]))
    np.testing.assert_allclose(got, [-8, 16, -0.5, math.nan, 1, 1, math.inf], rtol=1e-6)
    assert ln.pow(ln.tensor([2, -1, -1, 1, 0, -3]), ln.tensor([-1, -3, -2, -5, 0, 3])).tolist() == [0, -1, 1, 1, 1, -27]


@pytest.mark.parametrize("cls", [reductions.Sum, reductions.Product, reductions.Max, reductions.Min])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_meet_special_values_at_every_place(cls, axis):
    length, function = 37, type(cls.combine).function
    specials = [
        (math.nan, 1),
        (math.inf, 1),
        (-math.inf, 1),
        (math.inf, -math.inf),
        (math.inf, 0),
        (math.inf, math.nan),
    ]
    rows = [np.roll([*pair] + [1.0] * (length - 2), place) for pair in specials for place in range(length)]
    rows = np.array([*rows, [-math.inf] * length, [math.inf] * length])
    for dtype in dtypes.FLOATS:
        x = (rows if axis else rows.T).astype(dtype)
        with np.errstate(all="ignore"):
            assert_same(cls((axis,))(exact(x)), function.reduce(widened(x), axis, keepdims=True).astype(dtype))


@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_extremes_of_integers_at_their_limits(dtype):
    for limit in dtypes.limits(dtype):
        x = ln.tensor(np.full(37, limit, dtype))
        assert x.max().item() == x.min().item() == limit


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16, ln.float32], ids=str)
def test_long_sums_keep_their_digits(dtype):
    x = np.full((300_000, 3), 0.1).astype(dtype)
    np.testing.assert_allclose(widened(exact(x).sum(0)), widened(x).sum(0), rtol=max(TOLERANCE[dtype], 1e-5))


def test_softmax_of_huge_and_masked_scores():
    x = ln.tensor([[1e30, 0, -1e30], [-math.inf, 5, 5], [-1e4, -1e4, -math.inf]])
    np.testing.assert_allclose(x.softmax(), [[1, 0, 0], [0, 0.5, 0.5], [0.5, 0.5, 0]], atol=1e-7)
    np.testing.assert_allclose(x.log_softmax()[1], [-math.inf, -math.log(2), -math.log(2)], rtol=1e-6)
    np.testing.assert_allclose(
        ln.logsumexp([[-math.inf, -math.inf], [math.inf, 0], [1e4, 0]], 1), [-math.inf, math.inf, 1e4]
    )
