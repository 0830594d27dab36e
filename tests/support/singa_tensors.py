"""Short ways to make and compare SINGA's tensors."""

import numpy as np

from lionet.singa import tensor


def drawn(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def of(values, dev=None):
    return tensor.from_numpy(np.asarray(values), dev)


def parameter(values):
    return tensor.Tensor(data=np.asarray(values), stores_grad=True)


def elements(x):
    """Of a tensor or a raw tensor."""
    return tensor.to_numpy(x if isinstance(x, tensor.Tensor) else tensor.from_raw_tensor(x))


def assert_holds(x, expected, tolerance=1e-5):
    found = elements(x)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
