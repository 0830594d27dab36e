"""A device may supply a kernel for a composite op, which is then not decomposed."""

import numpy as np
import pytest

import lionet as ln
from lionet._engine.devices.cpu import backend
from lionet._engine.devices.cpu.kernels.pointwise import pointwise
from lionet._engine.devices.planned.backend import OpKernel
from lionet._engine.graph.loop_body import Compute, LoopBody
from lionet._engine.ops.arithmetic import Multiply
from lionet._engine.ops.composite import fused


@fused
def _cube(x):
    return x * x * x


def lower_cube(lowered, op, fusion):
    (x,) = fusion.operands
    last = len(x.steps) - 1
    steps = (*x.steps, Compute(Multiply(), (last, last), x.dtype), Compute(Multiply(), (last + 1, last), x.dtype))
    pointwise(lowered, LoopBody(x.shape, steps).stored_to(fusion.epilogue.stores[0].target), fusion.order)
    calls.append(x.shape)


calls = []


@pytest.fixture(autouse=True)
def _kernel_for_matrices(monkeypatch):
    kernel = OpKernel(lower_cube, applies=lambda node: node.inputs[0].ndim == 2)
    monkeypatch.setitem(backend.KERNELS, _cube.__wrapped__, kernel)
    calls.clear()


@pytest.mark.parametrize(("shape", "has_kernel"), [((70, 71), True), ((5000,), False)])
@pytest.mark.parametrize("wrap", [ln.compile, lambda function: function], ids=["compiled", "eager"])
def test_it_is_used_where_it_applies_and_the_gradient_stays(shape, has_kernel, wrap):
    def step(x):
        y = _cube(x + 1)
        return y * 2, ln.grad(y.sum(), x)

    array = np.random.default_rng(0).random(shape, np.float32)
    doubled, gradient = wrap(step)(ln.tensor(array, device="cpu", requires_grad=True))
    np.testing.assert_allclose(doubled, 2 * (array + 1.0) ** 3, rtol=1e-6)
    np.testing.assert_allclose(gradient, 3 * (array + 1.0) ** 2, rtol=1e-6)
    assert calls == [shape] * has_kernel
