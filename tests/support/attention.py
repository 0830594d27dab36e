"""Attention and its gradients in NumPy's float64, and the inputs and masks on which kernels are compared with that."""

import numpy as np
from support.compare import widened
from support.drawing import exact

import lionet as ln
from lionet.nn import functional as F

TOLERANCES = {ln.float32: 4e-6, ln.float64: 1e-13, ln.bfloat16: 1.6e-2, ln.float16: 2e-3}
DEPTH, WIDTH = 9, 5


def drawn(queries, keys, dtype=ln.float32, batch=(2, 2), depth=DEPTH, width=WIDTH):
    """q, k, v, and the gradient of the result."""
    rng = np.random.default_rng([queries, keys])
    shapes = (queries, depth), (keys, depth), (keys, width), (queries, width)
    return [rng.standard_normal(batch + shape).astype(dtype) for shape in shapes]


def summed_to(gradient, shape):
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


def expected(q, k, v, dy, mask=None, *, is_causal=False, factors=1):
    """The result, the gradients of q, k and v, and that of the scores. Dropout multiplies the weights by `factors`."""
    q, k, v, dy = map(widened, (q, k, v, dy))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else widened(mask))
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    terms = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    weights = terms / np.maximum(terms.sum(-1, keepdims=True), 1e-300)
    dweights = dy @ v.mT * factors
    dscores = weights * (dweights - (dweights * weights).sum(-1, keepdims=True))
    gradients = dscores @ k * scale, dscores.mT @ q * scale, (weights * factors).mT @ dy
    return [(weights * factors) @ v, *map(summed_to, gradients, (q.shape, k.shape, v.shape)), dscores]


def with_gradients(q, k, v, dy, mask=None, **settings):
    y = F.scaled_dot_product_attention(q, k, v, mask, **settings)
    return [y, *ln.grad((y * dy).sum(), [q, k, v])]


def computed(device, q, k, v, dy, mask=None, *, prepare=ln.compile, **settings):
    leaves = [exact(x, device=device, requires_grad=True) for x in (q, k, v)]
    others = [None if x is None else exact(x, device=device) for x in (dy, mask)]
    return [x.numpy() for x in prepare(lambda *xs: with_gradients(*xs, **settings))(*leaves, *others)]


def assert_all_close(got, wanted):
    """A gradient that is zero in theory, as with a single key, is left with the rounding errors of its terms."""
    for name, x, y in zip(("y", "dq", "dk", "dv"), got, wanted, strict=False):
        bound = TOLERANCES[x.dtype] * max(np.abs(y).max(), 1)
        np.testing.assert_allclose(widened(x), y, rtol=0, atol=bound, err_msg=f"{name} of shape {y.shape}")


def check(device, *arrays, **settings):
    assert_all_close(computed(device, *arrays, **settings), expected(*arrays, **settings))


def band(queries, keys):
    """A sliding window, which masks whole tiles on both sides, and all keys for the last queries."""
    return np.abs(np.arange(queries)[:, None] - np.arange(keys) - 3) < 20


def padding(keys):
    """On the right of one text, and on the left of the other."""
    return np.stack([np.arange(keys) < keys // 3 + 1, np.arange(keys) >= keys // 2])[:, None, None]


def bias(queries, keys):
    added = np.random.default_rng(0).standard_normal((2, queries, keys), np.float32)
    return np.where(added < -1, -np.inf, added)


MASKS = {
    "causal": lambda queries, keys: (None, True),
    "padding": lambda queries, keys: (padding(keys), False),
    "window": lambda queries, keys: (band(queries, keys), False),
    "causal with a bias": lambda queries, keys: (bias(queries, keys), True),
}
