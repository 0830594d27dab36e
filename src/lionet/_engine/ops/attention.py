"""Attention, which stays named until a device lowers it."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.constants import scalar
from lionet._engine.core.context import context
from lionet._engine.core.dispatch import apply
from lionet._engine.core.dtypes import Array
from lionet._engine.core.op import Sample, Saves, primitive
from lionet._engine.core.tape import Grads
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Shape, Spec
from lionet._engine.ops.composite import Composite, Fused
from lionet._engine.ops.elementwise import Position, Where
from lionet._engine.ops.views import broadcast_shapes, unbroadcast


def _widened(x: Tensor) -> Tensor:
    return x.astype(dtypes.working(x.dtype))


def _replaced(x: Tensor, condition: Tensor, number: float) -> Tensor:
    return Where()(condition, scalar(number, x.dtype, x.device), x)


@primitive
class Attention(Composite):
    """softmax(scale * q @ k.mT + mask) @ v, and for the gradient that softmax.

    q is (..., queries, depth), k (..., keys, depth) and v (..., keys, width), whose leading axes broadcast. The mask
    is optional. With `causal`, query i sees the keys up to i. A query that sees no key gives zeros.
    """

    scale: float
    causal: bool
    saves = Saves.BOTH
    samples = (
        Sample((2, 3, 5, 4), (2, 3, 5, 4), (2, 3, 5, 4), scale=0.5, causal=True),
        Sample((2, 3, 4), (1, 19, 4), (19, 6), (3, 19), scale=0.3, causal=False),
    )

    def infer(self, q: Spec, k: Spec, v: Spec, *mask: Spec) -> tuple[Spec, Spec]:
        fits = min(q.ndim, k.ndim, v.ndim) >= 2 and q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2] > 0
        self.require(fits, "(..., queries, depth), (..., keys, depth) and (..., keys, width) with some keys", q, k, v)
        scores = (*broadcast_shapes(self.name, q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
        for spec in mask:
            lengths = zip(reversed(spec.shape), reversed(scores), strict=False)
            fits = spec.ndim <= len(scores) and all(given in (1, wanted) for given, wanted in lengths)
            self.require(fits, f"a mask that broadcasts to (..., queries, keys) = {scores}", spec)
        batch, dtype = broadcast_shapes(self.name, scores[:-2], v.shape[:-2]), self.common_dtype(q, k, v, *mask)
        return Spec((*batch, q.shape[-2], v.shape[-1]), dtype), Spec(scores, dtypes.working(dtype))

    def reference(self, q: Array, k: Array, v: Array, *mask: Array) -> tuple[Array, Array]:
        scores = sum(mask, q @ k.mT * self.scale)
        if self.causal:
            scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
        top = scores.max(-1, keepdims=True)
        weights = np.exp(scores - np.where(top == -np.inf, 0, top))
        weights /= np.where(top == -np.inf, 1, weights.sum(-1, keepdims=True))
        return weights @ v, weights

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weights(q, k, *mask)
        return (weights @ _widened(v)).astype(v.dtype), weights

    def weights(self, q: Tensor, k: Tensor, *mask: Tensor) -> Tensor:
        """How much each query takes of each key's value, in the working type."""
        softmax = Fused(_masked_softmax, (("scale", self.scale), ("causal", self.causal)))
        return softmax(_widened(q) @ _widened(k).mT, *mask)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        if context.taping:  # the short form below takes the weights as constants
            return self.derived_backward(dys, xs)
        (dy,), (q, k, v, *mask) = dys, xs
        assert dy is not None
        trained_mask = next((each.shape for each in mask if each.requires_grad), None)
        grads = apply(Fused(_attention_grad, (("scale", self.scale), ("mask", trained_mask))), dy, q, k, v, *ys)
        return [*grads, None][: len(xs)]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return results[1].size * (2 * inputs[0].shape[-1] + 5) + 2 * results[0].size * inputs[1].shape[-2]


def _masked_softmax(products: Tensor, *mask: Tensor, scale: float, causal: bool) -> Tensor:
    scores = sum(map(_widened, mask), products * scale)
    if causal:
        queries, keys = scores.shape[-2:]
        query, key = (apply(Position(shape), device=scores.device)[0] for shape in ((queries, 1), (keys,)))
        scores = _replaced(scores, key > query, -math.inf)
    top = scores.detach().max(-1, keepdims=True)
    is_blind = top == -math.inf
    weights = (scores - _replaced(top, is_blind, 0)).exp()
    return weights * (1 / _replaced(weights.sum(-1, keepdims=True), is_blind, 1))


def _attention_grad(*tensors: Tensor, scale: float, mask: Shape | None) -> list[Tensor]:
    dy, q, k, v, y, weights = map(_widened, tensors)
    # Softmax's gradient needs the weighted mean of each row of dy @ v.mT, which is this far shorter sum.
    dscores = weights * (dy @ v.mT - (dy * y).sum(-1, keepdims=True))
    grads = [(dscores @ k * scale, q.shape), (dscores.mT @ q * scale, k.shape), (weights.mT @ dy, v.shape)]
    grads += [] if mask is None else [(dscores, mask)]
    return [unbroadcast(grad, shape).astype(tensors[0].dtype) for grad, shape in grads]
