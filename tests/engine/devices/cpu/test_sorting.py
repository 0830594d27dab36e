"""The kernels for sorting, top-k and cumulative sums, against NumPy."""

import numpy as np
import pytest
from support.interpreted import plan_of

import lionet as ln

pytestmark = pytest.mark.usefixtures("native")


def descending(x, axis):
    """Stable, with NaN first."""
    return np.lexsort((-x, ~np.isnan(x)), axis)


@pytest.mark.parametrize("length", [2, 3, 31, 32, 33, 100, 257, 5000])
def test_ties_zeros_and_nan_sort_stably(length):
    rng = np.random.default_rng(length)
    odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, 1, -1], length)
    x = np.stack([odd, rng.standard_normal(length), np.arange(length), -np.arange(length)]).astype(np.float32)
    np.testing.assert_array_equal(ln.argsort(x), np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(ln.argsort(x, descending=True), descending(x, -1))
    for k in {2, max(length // 3, 2), length}:
        np.testing.assert_array_equal(ln.topk(x, k)[1], descending(x, -1)[:, :k])


def test_the_extremes_of_int64_sort_along_an_outer_axis():
    x = np.random.default_rng(0).choice([-(2**63), 2**63 - 1, 0, -1], (50, 3))
    np.testing.assert_array_equal(ln.argsort(x, 0), np.argsort(x, 0, kind="stable"))
    np.testing.assert_array_equal(ln.topk(x, 5, 0)[1], np.argsort(~x, 0, kind="stable")[:5])


@pytest.mark.parametrize("shape", [(3, 5, 37), (2, 3000, 8), (40, 2, 300)])
def test_cumulative_sums_keep_their_digits(shape):
    x = np.random.default_rng(0).uniform(size=shape).astype(np.float32)
    for axis in range(3):
        np.testing.assert_array_equal(ln.cumsum(x, axis), np.cumsum(x, axis, np.float64).astype(np.float32))


def test_a_new_shape_needs_no_new_code():
    def kernels(*shape, k):
        step = ln.compile(lambda x: (ln.topk(x, k)[1], x.argsort(), x.cumsum(0), x.cumsum(1)))
        plan = plan_of(step, np.ones(shape, np.float32))
        return [job.work.code for job in plan.jobs]

    assert kernels(3, 50, k=2) == kernels(70, 1001, k=9)
