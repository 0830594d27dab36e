"""Helpers for the tests of layers, losses and optimisers."""

import numpy as np

import lionet as ln


def drawn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def exact(array, requires_grad=False):
    return ln.tensor(array, ln.float64, requires_grad=requires_grad)


def assert_close(got, wanted, tolerance=1e-10):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_same_state(got, wanted, tolerance=0):
    assert set(got) == set(wanted)
    for name in wanted:
        assert got[name].dtype == wanted[name].dtype, name
        np.testing.assert_allclose(got[name], wanted[name], rtol=tolerance, atol=tolerance, err_msg=name)


def assert_matches(function, formula, *arrays):
    """Compare a function of tensors with a NumPy formula, and its gradients with the formula's differences."""
    tensors = [exact(array, requires_grad=True) for array in arrays]
    result = function(*tensors)
    assert_close(result, formula(*arrays))
    weights = drawn(*result.shape, seed=1)
    for place, gradient in enumerate(ln.grad((result * weights).sum(), tensors)):
        step = 1e-6 * drawn(*arrays[place].shape, seed=2)
        ahead, behind = (formula(*arrays[:place], arrays[place] + s, *arrays[place + 1 :]) for s in (step, -step))
        assert_close((gradient.numpy() * step).sum() * 1e6, ((ahead - behind) * weights).sum() * 5e5, 1e-6)


def counted(function):
    """The function compiled, and a function that tells how often it has been captured."""
    compiled = ln.compile(function)
    return compiled, lambda: len(compiled._captures.causes)
