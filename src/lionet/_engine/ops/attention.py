"""Attention, which stays named until a device lowers it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor, apply, dtypes
from lionet._engine.core.constants import scalar
from lionet._engine.core.context import context
from lionet._engine.core.op import Sample, Saves, primitive
from lionet._engine.ops.composite import Composite, Fused
from lionet._engine.ops.elementwise import Iota, Where, widened
from lionet._engine.ops.matmul import numpy_matmul
from lionet._engine.ops.precision import in_half_precision
from lionet._engine.ops.views import Broadcast, Concat, broadcast_shapes, broadcasts_to, filled, unbroadcast

BLOCK = 64  # queries, or a multiple of it
MOST_BLOCKS = 4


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
    autocast = in_half_precision
    saves = Saves.BOTH
    samples = (
        Sample((2, 3, 5, 4), (2, 3, 5, 4), (2, 3, 5, 4), scale=0.5, causal=True),
        Sample((2, 3, 4), (1, 19, 4), (19, 6), (3, 19), scale=0.3, causal=False),
        Sample((2, 70, 3), (70, 3), (2, 70, 2), (2, 1, 70), scale=0.7, causal=True),
    )

    def infer(self, q: Spec, k: Spec, v: Spec, *mask: Spec) -> tuple[Spec, Spec]:
        fits = min(q.ndim, k.ndim, v.ndim) >= 2 and q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2] > 0
        self.require(fits, "(..., queries, depth), (..., keys, depth) and (..., keys, width) with some keys", q, k, v)
        scores = (*broadcast_shapes(self.name, q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
        for spec in mask:
            fits = broadcasts_to(spec.shape, scores)
            self.require(fits, f"a mask that broadcasts to (..., queries, keys) = {scores}", spec)
        batch, dtype = broadcast_shapes(self.name, scores[:-2], v.shape[:-2]), self.common_dtype(q, k, v, *mask)
        return Spec((*batch, q.shape[-2], v.shape[-1]), dtype), Spec(scores, dtypes.working(dtype))

    def reference(self, q: Array, k: Array, v: Array, *mask: Array) -> tuple[Array, Array]:
        scores = sum(mask, q @ k.mT * self.scale)
        if self.causal:
            scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
        top = scores.max(-1, keepdims=True)
        weights = np.exp(scores - np.where(top == -np.inf, 0, top))
        weights /= np.where(top == -np.inf, 1, weights.sum(-1, keepdims=True))
        return numpy_matmul(weights, v), weights

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> tuple[Tensor, Tensor]:
        blocks = _Blocks.of(q, k, self.causal)
        masks = [Broadcast(broadcast_shapes(self.name, each.shape, blocks.shape))(each) for each in mask]
        parts = []
        for rows, seen in blocks.rows():
            products = widened(q)[..., rows, :] @ widened(k)[..., seen, :].mT
            own_masks = (each[..., rows, seen] for each in masks)
            parts.append(_masked_softmax(products, *own_masks, scale=self.scale, causal=self.causal, first=rows.start))
        weights = blocks.joined(parts)
        return blocks.times(weights, widened(v)).astype(v.dtype), weights

    def weights(self, q: Tensor, k: Tensor, *mask: Tensor) -> Tensor:
        """The attention probabilities, in the working type."""
        softmax = Fused(_masked_softmax, (("scale", self.scale), ("causal", self.causal)))
        return softmax(widened(q) @ widened(k).mT, *mask)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        if context.taping:  # the short form below takes the weights as constants
            return self.derived_backward(dys, xs)
        (dy,), (q, k, v, *mask) = dys, xs
        assert dy is not None
        trained_mask = next((each.shape for each in mask if each.requires_grad), None)
        grads = apply(Fused(_attention_grad, (("op", self), ("mask", trained_mask))), dy, q, k, v, *ys)
        return [*grads, None][: len(xs)]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return results[1].size * (2 * inputs[0].shape[-1] + 5) + 2 * results[0].size * inputs[1].shape[-2]


@dataclass(frozen=True)
class _Blocks:
    """A matrix (queries, keys), in blocks, so that GEMMs skip most of the zeros above a causal diagonal."""

    shape: Shape
    size: int

    @staticmethod
    def of(q: Tensor, k: Tensor, causal: bool) -> "_Blocks":
        queries, keys = q.shape[-2], k.shape[-2]
        size = BLOCK * math.ceil(keys / (BLOCK * MOST_BLOCKS)) if causal and queries == keys else max(queries, keys)
        return _Blocks((queries, keys), size)

    def rows(self) -> list[tuple[slice, slice]]:
        """Each block of queries, with the keys that it sees."""
        starts = range(0, max(self.shape[0], 1), self.size)
        return [(slice(start, start + self.size), slice(start + self.size)) for start in starts]

    def joined(self, parts: Iterable[Tensor]) -> Tensor:
        """The whole matrix, from what each block of queries sees."""
        keys = self.shape[1]
        return _join([_join([x, filled(0, x, (*x.shape[:-1], keys - x.shape[-1]))], -1) for x in parts], -2)

    def times(self, matrix: Tensor, x: Tensor, scale: float | None = None) -> Tensor:
        return _join([_scaled(matrix[..., rows, seen] @ x[..., seen, :], scale) for rows, seen in self.rows()], -2)

    def transposed_times(self, matrix: Tensor, x: Tensor, scale: float | None = None) -> Tensor:
        products = (matrix[..., keys.start :, keys].mT @ x[..., keys.start :, :] for keys, _ in self.rows())
        return _join([_scaled(product, scale) for product in products], -2)


def _join(parts: list[Tensor], axis: int) -> Tensor:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else Concat(axis % parts[0].ndim)(*parts)


def _scaled(x: Tensor, scale: float | None) -> Tensor:
    return x if scale is None else x * scale


def _masked_softmax(products: Tensor, *mask: Tensor, scale: float, causal: bool, first: int = 0) -> Tensor:
    """`first` is the position of the first query."""
    scores = sum(map(widened, mask), products * scale)
    if causal:
        queries, keys = scores.shape[-2:]
        query, key = (apply(Iota(shape), device=scores.device)[0] for shape in ((queries, 1), (keys,)))
        scores = _replaced(scores, key > query + first, -math.inf)
    top = scores.detach().max(-1, keepdims=True)
    fully_masked = top == -math.inf
    weights = (scores - _replaced(top, fully_masked, 0)).exp()
    return weights * (1 / _replaced(weights.sum(-1, keepdims=True), fully_masked, 1))


def _attention_grad(*tensors: Tensor, op: Attention, mask: Shape | None) -> list[Tensor]:
    dy, q, k, v, y, weights = map(widened, tensors)
    # Softmax's gradient needs the weighted mean of each row of dy @ v.mT, which is this far shorter sum.
    means = (dy * y).sum(-1, keepdims=True)
    blocks = _Blocks.of(q, k, op.causal)
    dscores = blocks.joined(
        weights[..., rows, seen] * (dy[..., rows, :] @ v[..., seen, :].mT - means[..., rows, :])
        for rows, seen in blocks.rows()
    )
    grads = [
        (blocks.times(dscores, k, op.scale), q.shape),
        (blocks.transposed_times(dscores, q, op.scale), k.shape),
        (blocks.transposed_times(weights, dy), v.shape),
    ]
    grads += [] if mask is None else [(dscores, mask)]
    return [unbroadcast(grad, shape).astype(tensors[0].dtype) for grad, shape in grads]
