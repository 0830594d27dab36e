"""A weight whose packed form is its only copy behaves like any other."""

from unittest.mock import Mock

import numpy as np
import pytest
from support import cpu
from support.compare import assert_close, assert_same
from support.kernel_cases import TARGETS

import lionet as ln
from lionet import nn, optim
from lionet._engine.core.handles import value_of
from lionet._engine.devices.cpu.codegen.target import host_target
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.gemm.packing import PackMode
from lionet._engine.devices.planned import prepacker
from lionet._engine.devices.planned.packed_only import MAX_UNPACKINGS, PackedOnly
from lionet.nn import functional as F

RNG = np.random.default_rng(0)
WEIGHT, X = RNG.standard_normal((300, 260), np.float32), RNG.standard_normal((1, 260), np.float32)
PRODUCTS = {  # the shapes of the input and of the weight
    "right": ((5, 150), (150, 71), lambda x, w: x @ w),
    "transposed": ((1, 151), (70, 151), lambda x, w: x @ w.T),
    "left": ((150, 9), (71, 150), lambda x, w: w @ x),
    "left transposed": ((150, 9), (150, 71), lambda x, w: w.T @ x),
    "batched": ((3, 4, 37), (3, 37, 50), lambda x, w: x @ w),
    "convolution": ((1, 32, 6, 6), (66, 32, 3, 3), lambda x, w: F.conv2d(x, w, dilation=2)),
}


def is_packed_only(weight):
    return type(value_of(weight).data) is PackedOnly


def in_use(device):
    return device.memory._reserved - device.memory.spare_bytes()


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, ln.float32) for name in PRODUCTS), ("right", ln.bfloat16), ("transposed", ln.bfloat16)]
)
def test_every_bit_comes_back(name, dtype, monkeypatch):
    """Random bits include NaNs with payloads, and denormal numbers."""
    number = list(PRODUCTS).index(name)
    rng, device = np.random.default_rng(number), cpu.cpu_device(TARGETS[number % 3])
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    cpu.choose_blockings_at_random(monkeypatch, rng)
    cpu.set_costs(monkeypatch, lambda problem: -problem.unit.interleave)
    monkeypatch.setattr(prepacker, "MAPPED_FROM", 0)
    candidates, prepacked = blocking._candidates, np.full([1] * 5, PackMode.PREPACKED)
    monkeypatch.setattr(blocking, "_candidates", lambda *xs: candidates(*xs)._replace(a=prepacked, b=prepacked))

    x_shape, shape, product = PRODUCTS[name]
    bits = rng.integers(256, size=(*shape[:-1], shape[-1] * dtype.itemsize), dtype=np.uint8)
    weight = nn.State(ln.tensor(bits.view(dtype), device=device))
    ln.compile(lambda x: product(x, weight))(ln.ones(x_shape, dtype, device=device))
    assert is_packed_only(weight)
    np.testing.assert_array_equal(weight.numpy().view(np.uint8), bits)


@pytest.fixture
def packed():
    """A weight, and the function that has packed it."""
    weight = nn.Parameter(ln.tensor(WEIGHT, device="cpu"))
    forward = ln.compile(ln.no_grad()(lambda x: x @ weight.T))
    assert_close(forward(X), X @ WEIGHT.T)
    assert is_packed_only(weight)
    return weight, forward


def test_it_is_in_memory_once_until_it_is_read_often():
    device = CpuDevice(host_target(), 2)
    weight = nn.State(ln.tensor(WEIGHT, device=device))
    for _ in range(2):  # the second function finds the first one's packed weight
        forward = ln.compile(lambda x: x @ weight.T)
        assert_close([forward(X), forward(X)][1], X @ WEIGHT.T)
        assert_same(weight, WEIGHT)
        assert in_use(device) < 1.5 * WEIGHT.nbytes
    for _ in range(MAX_UNPACKINGS):
        assert_same(weight, WEIGHT)
    assert in_use(device) > 2 * WEIGHT.nbytes


def test_other_shapes_views_and_eager_ops_read_it(packed):
    weight, forward = packed
    batch = RNG.standard_normal((300, 260), np.float32)
    assert_close(forward(batch), batch @ WEIGHT.T)
    assert_same(weight.T[3], WEIGHT[:, 3])
    assert_same(weight * 2, WEIGHT * 2)
    assert_close(forward(X), X @ WEIGHT.T)


def test_a_snapshot_outlasts_training(packed):
    weight, forward = packed
    snapshot, sgd = weight.detach(), optim.SGD([weight], lr=1.0)
    ln.compile(lambda: sgd.minimize(weight.sum()))()
    assert_close(forward(X), X @ (WEIGHT - 1).T)
    assert not is_packed_only(weight)
    assert_same(snapshot, WEIGHT)


def test_a_program_that_read_the_freed_memory_reads_the_new():
    weight = nn.State(ln.tensor(WEIGHT, device="cpu"))
    rows = ln.compile(lambda index: weight[index])
    rows(np.array([1]))
    ln.compile(lambda x: x @ weight.T)(X)
    assert is_packed_only(weight)
    assert_same(rows(np.array([7])), WEIGHT[[7]])


def test_a_call_that_fails_while_it_binds_a_weight_leaves_no_freed_address(monkeypatch):
    weight = nn.State(ln.tensor(WEIGHT, device="cpu"))
    first, second = (ln.tensor(WEIGHT.T * factor, device="cpu").T for factor in (2, 3))  # which each call copies
    rows = ln.compile(lambda index: weight[index])
    rows(np.array([1]))
    weight.assign(first)
    rows(np.array([1]))
    weight.assign(second)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(weight.device, "relayout", Mock(side_effect=KeyboardInterrupt))
        rows(np.array([1]))
    weight.assign(first)
    in_the_freed_memory = ln.tensor(WEIGHT * 0, device="cpu")
    assert_same(rows(np.array([7])), 2 * WEIGHT[[7]])
    assert not in_the_freed_memory.numpy().any()


@pytest.mark.parametrize("use", [lambda x, w: x @ w[:299].T, lambda x, w: (x * w[np.array([0])] + x) @ (2 * w).T])
def test_a_weight_that_is_not_packed_whole_and_unchanged_stays(use):
    weight = nn.State(ln.tensor(WEIGHT, device="cpu"))
    assert_close(ln.compile(lambda x: use(x, weight))(X), use(X, WEIGHT))
    assert not is_packed_only(weight)
