"""Sums of very many terms keep their digits, in every type, on every device, eager and compiled."""

import os

import numpy as np
import pytest
from support import gpu
from support.compare import assert_close, widened

import lionet as ln
from lionet._engine.core.device import get_device
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.scan import scan
from lionet.nn import functional

each_type = pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16, ln.float32], ids=str)
each_mode = pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])


@pytest.fixture(scope="module", params=["reference", "cpu", "opencl"])
def anywhere(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")  # or it compiles for far longer than it runs
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", f"{os.environ['LIONET_CACHE']}/pocl"))
        yield gpu.opencl_device(has_float64=False) if request.param == "opencl" else get_device(request.param)


def rounded(numbers, dtype):
    return widened(np.asarray(numbers).astype(dtype))


@each_type
@each_mode
@pytest.mark.parametrize(
    ("shape", "count"),
    [((4, 8), 100_000), ((9000, 37), 6000), ((700, 3, 7), 600), ((60_000,), 5000)],
    ids=["short", "tall", "few", "sparse"],
)
def test_the_gradient_of_a_frequent_row_keeps_its_digits(shape, count, wrap, dtype, anywhere):
    rng = np.random.default_rng(0)
    rows = rng.integers(shape[0], size=count) * (rng.random(count) < 0.3)
    slopes = rounded(rng.choice([0.1, 0.3], (count, *shape[1:])), dtype)
    expected = np.zeros(shape)
    np.add.at(expected, rows, slopes)

    gradient = wrap(lambda table, rows, slopes: ln.grad((table[rows] * slopes).astype(ln.float32).sum(), table))
    table = ln.tensor(np.zeros(shape), dtype, anywhere, requires_grad=True)
    got = gradient(table, ln.tensor(rows, device=anywhere), ln.tensor(slopes, dtype, anywhere))
    assert got.dtype == dtype
    tolerance = {ln.float16: 2**-11, ln.bfloat16: 2**-8, ln.float32: 1e-5}[dtype]
    np.testing.assert_allclose(widened(got), expected, rtol=tolerance)


@pytest.mark.parametrize("height", [4, 9000])
def test_a_gradient_that_is_not_finite_stays_in_its_row(height, anywhere):
    rows, slopes = np.arange(6000) % 4, np.ones((6000, 16), np.float32)
    slopes[0, 0], slopes[1, 1] = np.inf, np.nan
    expected = np.zeros((height, 16))
    np.add.at(expected, rows, slopes)
    table = ln.tensor(np.ones((height, 16)), device=anywhere, requires_grad=True)
    np.testing.assert_array_equal(ln.grad((functional.embedding(rows, table) * slopes).sum(), table), expected)


@each_type
def test_running_sums_keep_their_digits(dtype, anywhere):
    terms = rounded(np.full(100_000, 0.1), dtype)
    assert_close(ln.tensor(terms, dtype, anywhere).cumsum(), terms.cumsum())


@each_type
@pytest.mark.parametrize("uses", [2, 3, 257, 5000])
def test_the_gradients_of_many_uses_keep_their_digits(uses, dtype, reference):
    w, slope = ln.tensor([1.0], dtype, requires_grad=True), ln.tensor(0.1, dtype)
    got = ln.grad(ln.stack([w * slope for _ in range(uses)]).sum(), w)
    assert got.dtype == dtype
    assert_close(got, [uses * slope.item()], tolerance={ln.float32: 3e-6}.get(dtype))


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16], ids=str)
def test_small_gradients_count_beside_a_large_one_in_a_compiled_step(dtype):
    slopes = [1.0] * 40 + [4096.0] + [1.0] * 24
    step = ln.compile(lambda w: ln.grad(sum((w * slope).astype(ln.float32) for slope in slopes).sum(), w))
    assert step(ln.tensor([1.0], dtype, "cpu", requires_grad=True)).item() == 4160


def test_half_precision_gradients_of_slices_are_joined_and_not_summed():
    def gradient(x):
        return ln.grad(sum((part * part).sum() for part in ln.split(x, 8)[1:]), x)

    numbers = np.arange(8 * 512).reshape(8, 512) % 7
    traffic = []
    for dtype in (ln.float32, ln.bfloat16):
        x, step = ln.tensor(numbers, dtype, "cpu", requires_grad=True), ln.compile(gradient)
        assert_close(step(x), 2 * numbers * (np.arange(8) > 0)[:, None], tolerance=0)
        traffic.append(sum(kernel.nbytes for kernel in ln.profile(step, x, runs=1).kernels))
    assert traffic[1] <= traffic[0] / 2


def _advance(total, x, weight):
    return (total + x * weight,)


@pytest.mark.parametrize(("dtype", "steps"), [(ln.bfloat16, 400), (ln.float32, 2500)], ids=str)
def test_a_scan_sums_the_gradients_of_all_its_steps(dtype, steps):
    x, weight = ln.full((steps, 1), 0.1, dtype, device="cpu"), ln.tensor([1.0], dtype, "cpu", requires_grad=True)
    (last,), _ = scan(Fused(_advance), [ln.zeros_like(weight)], [x], [weight])
    assert_close(ln.grad(last.sum(), weight), widened(x).sum(0))


def test_a_long_dot_product(anywhere):
    x = ln.full(1_000_000, 0.1, device=anywhere)
    assert_close(x @ x, 1e4, tolerance=1e-4)


@pytest.mark.parametrize("stride", [50, 20])
def test_the_means_of_large_windows(stride, device):
    pixels = 0.1 + (np.random.default_rng(0).random((1, 2, 103, 52)) < 0.01)
    expected = [pixels[:, :, top : top + 50, :50].mean((2, 3)) for top in range(0, 54, stride)]
    assert_close(functional.avg_pool2d(pixels, 50, stride=stride), np.stack(expected, 2)[..., None])


@each_mode
def test_a_half_precision_sum_is_divided_by_a_count_that_it_cannot_hold(wrap, device):
    def means(x, mask):
        masked = (x * mask).sum() / mask.sum()
        return masked, x.sum() / x.size, 1e-8 * x.sum(), ln.grad(masked * 4096, x)[0]

    x = ln.tensor(np.full(100_000, 0.25), ln.float16, requires_grad=True)
    results = wrap(means)(x, ln.arange(100_000) < 80_000)
    for got, expected in zip(results, (0.25, 0.25, 2.5e-4, 4096 / 80_000), strict=True):
        assert got.dtype == ln.float16
        assert_close(got, expected)


def test_the_gradient_of_a_depthwise_filter_over_a_long_signal():
    x, weight = ln.full((1, 2, 100_000), 0.1, device="cpu"), ln.tensor(np.ones((2, 1, 3)), None, "cpu", True)
    got = ln.grad(functional.conv1d(x, weight, groups=2).sum(), weight)
    assert_close(got, np.full((2, 1, 3), 0.1 * 99_998))


def test_the_gradient_of_a_depthwise_filter_over_a_large_batch():
    x, weight = ln.full((60_000, 2, 3), 0.1, device="cpu"), ln.tensor(np.ones((2, 1, 3)), None, "cpu", True)
    got = ln.grad(functional.conv1d(x, weight, groups=2).sum(), weight)
    assert_close(got, np.full((2, 1, 3), 6000.0), tolerance=2e-5)


def test_counts_and_products_do_not_overflow_float16(device):
    x = ln.tensor(np.ones(2**17), ln.float16, requires_grad=True)
    assert_close(ln.grad(x.max() * 1024, x), np.full(2**17, 2**-7))  # ties share it
    assert ln.vecdot(ln.tensor([300, -300, 1], ln.float16), ln.tensor([300, 300, 1], ln.float16)).item() == 1
    slopes = ln.grad(x.log_softmax().astype(ln.float32).sum(), x)  # 1 - count * probability
    assert np.abs(widened(slopes)).max() < 0.01
