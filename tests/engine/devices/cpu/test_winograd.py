"""The accuracy of Winograd's algorithm, and its switch."""

import itertools

import numpy as np
import pytest
from support import cpu, scripts
from support.compare import assert_close
from support.interpreted import plan_of

import lionet as ln
from lionet import nn
from lionet._engine.core.tape import watched
from lionet._engine.devices.cpu.codegen.target import host_target
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.windows import toom_cook, winograd
from lionet.nn import functional

LIMIT = 2e-5  # the greatest error, over the greatest element


def three_directions(x, weight, dy, stride):
    x, weight = (watched(each) for each in (x, weight))
    y = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
    return y, *ln.grad((y * dy).sum(), [x, weight])


def drawn(batch, inputs, size, outputs, taps, stride):
    rng, places = np.random.default_rng(0), (size - 1) // stride + 1
    x = np.maximum(rng.standard_normal((batch, inputs, size, size)), 0)  # as after a ReLU
    others = (rng.standard_normal(shape) for shape in ((outputs, inputs, taps, taps), (batch, outputs, places, places)))
    return [array.astype(np.float32) for array in (x, *others)]


def test_the_matrices_compute_a_convolution():
    rng = np.random.default_rng(0)
    for outputs, taps, stride in itertools.product(range(1, 7), range(1, 8), (1, 2, 3)):
        if outputs + -(-taps // stride) - 1 <= max(winograd.SIZES):
            method = toom_cook.strided(outputs, taps, stride)
            x, w = rng.standard_normal((outputs - 1) * stride + taps), rng.standard_normal(taps)
            y = np.array(method.output).T @ ((np.array(method.filter) @ w) * (np.array(method.input) @ x))
            np.testing.assert_allclose(y, np.correlate(x, w)[::stride], atol=1e-11)


@pytest.mark.parametrize("size", winograd.SIZES[2:])
@pytest.mark.parametrize(
    "shape",
    [
        (4, 256, 18, 64, 3, 1),
        (16, 32, 48, 32, 3, 1),
        (4, 96, 20, 48, 5, 1),
        (4, 128, 24, 64, 3, 2),
        (4, 3, 96, 32, 7, 2),
    ],
)
def test_every_size_of_tile_keeps_the_limit(shape, size, monkeypatch):
    arrays, device = drawn(*shape), cpu.cpu_device(host_target(), 1)
    cpu.clear_lowering_cache(monkeypatch)
    monkeypatch.setattr(winograd, "SIZES", (size,))
    cpu.set_costs(monkeypatch, lambda problem: -problem.planes)
    step, tensors = ln.compile(three_directions), [ln.tensor(array, device=device) for array in arrays]
    expected = three_directions(*(ln.tensor(array, ln.float64, "reference") for array in arrays), shape[-1])
    for got, wanted in zip(step(*tensors, shape[-1]), expected, strict=True):
        assert_close(got, wanted, tolerance=LIMIT)
    assert any("Winograd" in kernel.name for kernel in ln.profile(step, *tensors, shape[-1], runs=1).kernels)


@pytest.mark.parametrize("shape", [(16, 64, 16, 64, 3, 1), (27, 50, 14, 50, 3, 1), (8, 48, 20, 64, 5, 1)])
def test_the_cost_model_picks_it_in_all_three_directions(shape):
    tensors = [ln.tensor(array, device="cpu") for array in drawn(*shape)]
    names = [kernel.name for kernel in ln.profile(ln.compile(three_directions), *tensors, 1, runs=1).kernels]
    for direction in ("conv", "conv input gradient", "conv weight gradient"):
        assert any(name.startswith(f"{direction}, Winograd") for name in names)


def test_the_setting_turns_it_off():
    script = """
        from lionet.nn.functional import conv2d
        x, w = np.random.default_rng(0).integers(-9, 9, (2, 64, 64, 16, 16)).astype(np.float32)
        conv, w = ln.compile(conv2d), w[..., :3, :3]
        exact = conv2d(*(ln.tensor(each, ln.float64, "reference") for each in (x, w))).numpy()
        print("Winograd" in str(ln.profile(conv, x, w)), np.array_equal(conv(x, w).numpy(), exact))
    """
    assert scripts.run(script, LIONET_WINOGRAD=0) == "False True"
    assert scripts.run(script, LIONET_WINOGRAD=1) == "True False"


@pytest.mark.parametrize("shape", [(4, 27, 16, 70, 3, 1), (16, 12, 17, 21, 5, 2)])
def test_a_large_invariant_weight_is_transformed_at_each_use(shape, monkeypatch):
    (x, array, _), stride, device = drawn(*shape), shape[-1], cpu.cpu_device()
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    cpu.clear_lowering_cache(monkeypatch)
    monkeypatch.setattr(winograd, "SIZES", (5,))
    cpu.set_costs(monkeypatch, lambda problem: -problem.planes)
    monkeypatch.setattr(blocking, "MAX_KEPT_BYTES", 0)
    weight = nn.State(ln.tensor(array, device=device))
    forward = ln.compile(lambda x: functional.conv2d(x, weight, stride=stride))
    expected = functional.conv2d(*(ln.tensor(each, ln.float64, "reference") for each in (x, array)), stride=stride)
    assert_close(forward(x), expected, tolerance=LIMIT)
    plan = plan_of(forward, x)
    assert any("Winograd" in job.work.name for job in plan.jobs)
    assert not plan.prepacked
