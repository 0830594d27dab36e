"""Generic kernels on random programs and shapes: right, within their buffers, and with the bits of specialised ones."""

import copy
import re
from dataclasses import replace

import numpy as np
import pytest
from support import cpu, fuzzing, gemm_cases, kernel_cases, programs
from support.interpreted import interpreting_device
from support.kernel_cases import TARGETS

import lionet as ln
from lionet import nn
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.graph.pass_cache import PassCache


@pytest.mark.parametrize("seed", range(100, 100 + fuzzing.scaled(3)))
def test_any_of_a_programs_lengths_may_be_dynamic(seed, monkeypatch):
    program = programs.random_program(seed, style=("plain", "wide", "rows")[seed % 3])
    rng = np.random.default_rng(seed)
    device = cpu.cpu_device()
    with monkeypatch.context() as patch:
        cpu.make_lengths_dynamic_at_random(patch, rng)
        generic = programs.run_program(program, device, ln.float32, compiled=True, steps=2)
    specialised = programs.run_program(program, device, ln.float32, compiled=True, steps=2)
    for name, wanted in specialised.items():
        np.testing.assert_array_equal(generic[name], wanted, f"{name} of\n{program}")


@pytest.mark.parametrize("seed", range(2000, 2000 + fuzzing.scaled(8)))
def test_generic_gemms_with_any_blocking(seed, monkeypatch):
    cpu.make_lengths_dynamic_at_random(monkeypatch, np.random.default_rng(seed))
    gemm_cases.check_case(seed, monkeypatch)


@pytest.mark.parametrize("seed", range(2000, 2000 + fuzzing.scaled(8)))
def test_generic_heavy_ops_with_any_blocking(seed, monkeypatch):
    cpu.make_lengths_dynamic_at_random(monkeypatch, np.random.default_rng(seed))
    kernel_cases.check_case(seed, TARGETS[seed % len(TARGETS)], monkeypatch, spoilt=seed % 4 == 0)


def resized(program, old, new):
    """The program with one length changed wherever it comes. It need not be valid."""

    def changed(shape):
        return tuple(new if length == old else length for length in shape)

    weights, state = (
        {name: np.resize(array, changed(array.shape)) for name, array in arrays.items()}
        for arrays in (program.weights, program.state)
    )
    arguments = {name: changed(shape) for name, shape in program.arguments.items()}
    source = re.sub(rf"(?<![\w.]){old}(?![\w.])", str(new), program.source)
    return replace(program, source=source, arguments=arguments, weights=weights, state=state)


@pytest.mark.parametrize("seed", range(300, 300 + fuzzing.scaled(6)))
def test_the_passes_of_a_random_program_are_replayed_at_other_lengths(seed, monkeypatch):
    """The verifier compares each replay with what the passes give."""
    program = programs.random_program(seed, length=8, style=("plain", "wide", "rows")[seed % 3])
    device, rng = interpreting_device(), np.random.default_rng(seed)
    monkeypatch.setenv("LIONET_DEBUG", "verify")
    monkeypatch.setattr(device, "pass_cache", PassCache())
    monkeypatch.setattr(ShapeHistory, "static_lengths", lambda *_: frozenset())
    old = max((length for shape in program.arguments.values() for length in shape), default=0)
    for new in (old, 2 * old, old + 1, 3 * old, *rng.integers(1, 20, 2).tolist()):
        other = resized(program, old, new)
        try:
            programs.run_program(other, "reference", ln.float32, compiled=False, steps=1)
        except (ln.LionetError, ValueError, IndexError):
            assert new != old
        else:
            programs.run_program(other, device, ln.float32, compiled=True, steps=1)


def random_layer(rng, channels):
    size, stride = int(rng.choice([1, 2, 3, 3, 5])), int(rng.choice([1, 1, 2, 3]))
    window = {"stride": stride, "padding": int(rng.integers(size // 2 + 1))}
    kind = rng.integers(7)
    if kind < 2:
        return nn.Sequential(nn.Conv2d(channels, size, **window), nn.BatchNorm2d())
    if kind == 2:
        return nn.Conv2d(channels, size, groups=int(rng.choice([channels // 4, channels])), **window)
    if kind == 3:
        return nn.ConvTranspose2d(channels, size, **window)
    if kind == 4:
        return nn.Sequential(nn.Conv2d(channels, 1), (nn.MaxPool2d, nn.AvgPool2d)[rng.integers(2)](size, **window))
    return nn.Sequential(nn.GroupNorm(2), SelfProduct() if kind == 5 else nn.Softmax())


class SelfProduct(nn.Layer):
    """M, N and K are all dynamic."""

    def forward(self, x):
        return (x @ x.mT).tanh() @ x


def with_gradients(net):
    def step(x):
        y = net(x)
        return y, *ln.grad(ln.sin(y).sum(), [x, *net.parameters().values()])

    return step


@pytest.mark.parametrize("seed", range(fuzzing.scaled(3)))
def test_a_random_layer_on_changing_shapes(seed, monkeypatch):
    ln.seed(seed)
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([4, 12, 16, 36]))
    device = cpu.cpu_device(TARGETS[seed % len(TARGETS)])
    net = random_layer(rng, channels)
    net(ln.zeros((2, channels, 9, 9), device="reference"))
    reference, step = (
        with_gradients(copy.deepcopy(net).to(dtype=ln.float64)),
        ln.compile(with_gradients(net.to(device))),
    )
    cpu.fence_buffers(monkeypatch, device, at_end=bool(seed % 2))
    for _ in range(6):
        x = rng.standard_normal((rng.integers(2, 5), channels, *rng.integers(7, 40, 2))).astype(np.float32)
        found = [y.numpy() for y in step(ln.tensor(x, device=device, requires_grad=True))]
        for each, exact in zip(found, reference(ln.tensor(x, ln.float64, "reference", True)), strict=True):
            scale = max(np.abs(exact.numpy()).max(), np.sqrt(x.size) / 10)
            np.testing.assert_allclose(each, exact, atol=1e-4 * scale, err_msg=f"{net} on {x.shape}")
    fresh = ln.compile(with_gradients(net))(ln.tensor(x, device=device, requires_grad=True))
    assert [y.tobytes() for y in found] == [y.numpy().tobytes() for y in fresh], f"{net} on {x.shape}"
