"""How matmuls and convolutions become calls of cuBLAS and cuDNN, which stand-ins carry out in NumPy."""

import numpy as np
import pytest
from support import gpu, nvidia
from support.compare import assert_close

import lionet as ln
from lionet._engine.devices.gpu import library
from lionet.nn import functional as F

pytestmark = [gpu.needs_compiler, pytest.mark.filterwarnings("error::RuntimeWarning")]
each_half = pytest.mark.parametrize("half", [ln.bfloat16, ln.float16], ids=str)


def checked_calls(monkeypatch, function, *shapes, dtype=ln.float32):
    """The libraries' calls for a function, whose results must be those of the reference device."""
    (device, calls), rng = nvidia.device_with_libraries(monkeypatch), np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    own, plain = ([ln.tensor(x, dtype, on, requires_grad=True) for x in arrays] for on in (device, "reference"))
    results, made = nvidia.calls_of(ln.compile(function), own, calls)
    for got, expected in zip(results, function(*plain), strict=True):
        assert got.dtype == expected.dtype
        assert_close(got, expected.numpy())
    return made


def batch_counts(calls):
    return [count for *_, count in calls]


def test_transposed_shared_and_broadcast_matrices(monkeypatch):
    def matmuls(x, y, matrix, column):
        described = [x.mT @ y, x @ matrix.T, matrix.T @ y, x @ column, column @ column.T, column.T @ matrix.T]
        return *described, x.mT @ matrix[:, :3], x[:, :1].mT @ y  # the last is too narrow to be worth a copy

    calls = checked_calls(monkeypatch, matmuls, (2, 3, 4, 5), (2, 3, 4, 6), (4, 5), (5, 1))
    assert batch_counts(calls) == [6, 1, 6, 1, 1, 1, 6]


@pytest.mark.parametrize(("min_call_flops", "counts"), [(0, [3] * 4), (library.MIN_CALL_FLOPS, [6, 6])])
def test_batch_and_head_axes_that_do_not_merge(min_call_flops, counts, monkeypatch):
    """Large products take a call for each index of the shorter axis, and small ones are copied for a single call."""

    def products(q, k):
        q, k = q.swapaxes(1, 2), k.swapaxes(1, 2)
        return q @ k.mT, q @ k[:, :1].mT

    monkeypatch.setattr(library, "MIN_CALL_FLOPS", min_call_flops)
    calls = checked_calls(monkeypatch, products, (3, 9, 2, 5), (3, 8, 2, 5), dtype=ln.bfloat16)
    assert calls == [("gemm", ln.bfloat16, ln.bfloat16, count) for count in counts]


def test_matrices_without_a_contiguous_axis_are_copied(monkeypatch):
    calls = checked_calls(monkeypatch, lambda x: [x.transpose((2, 0, 1)) @ x.transpose((2, 1, 0))], (9, 5, 3))
    assert batch_counts(calls) == [3]


def test_widened_operands_are_multiplied_in_half_precision(monkeypatch):
    def product(a, b):
        return [a.astype(ln.float32) @ b.astype(ln.float32).T]

    calls = checked_calls(monkeypatch, product, (9, 5), (8, 5), dtype=ln.float16)
    assert calls == [("gemm", ln.float16, ln.float32, 1)]


def with_gradients(layer, half=None):
    """The result's gradient is the same on each device, so a gradient in float32 must be right to float32's digits."""

    def step(dy, x, *parameters):
        x = x.astype(half or x.dtype)
        with ln.autocast(dtype=half or ln.bfloat16, enabled=half is not None):
            y = layer(x, *parameters)
        return y, *ln.grad((y * dy.astype(y.dtype)).sum(), [x, *parameters])

    return step


@each_half
def test_a_linear_layer_under_autocast(half, monkeypatch):
    calls = checked_calls(monkeypatch, with_gradients(F.linear, half), (2, 9, 8), (2, 9, 5), (8, 5), (8,))
    assert sorted(calls, key=str) == sorted([("gemm", half, half, 1)] + [("gemm", half, ln.float32, 1)] * 2, key=str)


def strided_conv(x, weight):
    return F.conv2d(x.relu(), weight, stride=(2, 1), padding=(1, 0), groups=2)


CONV_SHAPES = (2, 6, 3, 5), (2, 4, 5, 6), (6, 2, 3, 2)


def test_a_convolution_in_float32_is_not_rounded_to_tf32(monkeypatch):
    calls = checked_calls(monkeypatch, with_gradients(strided_conv), *CONV_SHAPES)
    assert sorted(calls) == [(each, ln.float32, "FMA") for each in ("BackwardData", "BackwardFilter", "Forward")]


@each_half
def test_a_convolution_under_autocast(half, monkeypatch):
    calls = checked_calls(monkeypatch, with_gradients(strided_conv, half), *CONV_SHAPES)
    assert sorted(calls) == [
        ("BackwardData", half, "tensor op"),
        ("BackwardFilter", ln.float32, "TF32"),
        ("Forward", half, "tensor op"),
    ]


def test_the_wide_results_of_a_1x1_convolution_come_from_cublas(monkeypatch):
    def step(dy, x, weight, bias):
        with ln.autocast():
            y = F.conv2d(x, weight, bias)
        return y, *ln.grad((y * dy.astype(y.dtype)).sum(), [x, weight])

    calls = checked_calls(monkeypatch, step, (2, 6, 3, 5), (2, 4, 3, 5), (6, 4, 1, 1), (6,))
    assert calls == [("gemm", ln.bfloat16, ln.float32, 1)] * 3
