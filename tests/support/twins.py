"""Checking a layer or a loss against its twin in PyTorch, against finite differences, and for NumPy fallbacks."""

import numpy as np
import pytest
from support.compare import assert_close, assert_gradients
from support.drawing import exact
from support.training import drawn

import lionet as ln


def torch_module():
    return pytest.importorskip("torch")


def leaves(tree):
    """The tensors in nested tuples, without the Nones."""
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in leaves(part)]
    return [] if tree is None else [tree]


def probed(outputs, convert):
    """One number that depends on every element of every output."""
    return sum((y * convert(drawn(*y.shape, seed=7 + place))).sum() for place, y in enumerate(leaves(outputs)))


def _ours(arrays):
    return [exact(x, requires_grad=x.dtype == ln.float64) for x in arrays]


def _parameters(ours):
    return ours.parameters() if isinstance(ours, ln.nn.Layer) else {}


def _called(function, inputs):
    return function(*inputs)


def assert_like_torch(ours, theirs, *arrays, call=_called, their_call=None, tolerance=1e-10):
    """In float64: the same outputs and gradients. A layer loads its twin's state, and must have its order."""
    torch = torch_module()
    named = {}
    if isinstance(ours, ln.nn.Layer) and isinstance(theirs, torch.nn.Module):
        named = dict(theirs.double().named_parameters())
        for seed, parameter in enumerate(named.values()):  # so that no zero bias or unit scale hides a fault
            parameter.data += torch.tensor(0.1 * drawn(*parameter.shape, seed=seed))
        ours.to(ln.float64).load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})

    xs = _ours(arrays)
    their_xs = [torch.tensor(x, requires_grad=x.dtype == ln.float64) for x in arrays]
    ys, their_ys = call(ours, xs), (their_call or call)(theirs, their_xs)
    for y, wanted in zip(leaves(ys), leaves(their_ys), strict=True):
        assert_close(y, wanted.detach().numpy(), tolerance=tolerance)

    assert list(_parameters(ours)) == list(named)
    targets = [*(x for x in xs if x.requires_grad), *(_parameters(ours)[name] for name in named)]
    their_targets = [*(x for x in their_xs if x.requires_grad), *named.values()]
    their_grads = torch.autograd.grad(probed(their_ys, lambda x: torch.tensor(np.asarray(x))), their_targets)
    for grad, wanted in zip(ln.grad(probed(ys, exact_array), targets), their_grads, strict=True):
        np.testing.assert_allclose(grad, wanted.numpy(), rtol=tolerance, atol=tolerance, equal_nan=False)


def exact_array(x):
    return exact(np.asarray(x))


def assert_like_differences(ours, *arrays, call=_called):
    """In float64, the gradients for the inputs and the parameters are those that small steps measure."""
    xs = _ours(arrays)
    loss = probed(call(ours, xs), exact_array)
    parameters = list(_parameters(ours).values())
    found = iter(ln.grad(loss, [x for x in (*xs, *parameters) if x.requires_grad]))
    grads = [next(found) if x.requires_grad else None for x in (*xs, *parameters)]

    def moved(*values):
        for parameter, value in zip(parameters, values[len(xs) :], strict=True):
            parameter.assign(exact(value))
        return probed(call(ours, _ours(values[: len(xs)])), exact_array).item()

    values = [*arrays, *(parameter.numpy() for parameter in parameters)]
    assert_gradients(moved, values, grads, np.random.default_rng(0), directions=1)


def assert_native(ours, *arrays, call=_called):
    """In float32, a compiled step has only generated kernels, and it and the eager one agree with the reference."""

    def step(*inputs):
        xs = [ln.tensor(x, requires_grad=x.dtype == ln.float32) for x in inputs]
        ys = call(ours, xs)
        targets = [x for x in (*xs, *_parameters(ours).values()) if x.requires_grad]
        return leaves(ys) + (ln.grad(probed(ys, lambda x: x), targets) if targets else [])

    def on(device):
        if isinstance(ours, ln.nn.Layer):
            ours.to(device)
        return [ln.tensor(x, device=device) for x in arrays]

    wanted, inputs, compiled = step(*on("reference")), on("cpu"), ln.compile(step)
    for results in (step(*inputs), compiled(*inputs)):
        for got, expected in zip(results, wanted, strict=True):
            assert got.dtype == expected.dtype
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5, equal_nan=False)
    assert [kernel.name for kernel in ln.profile(compiled, *inputs, runs=1).kernels if kernel.fallback] == []
