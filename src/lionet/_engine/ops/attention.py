"""Scaled dot-product attention and its gradient, as composite ops."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor, apply, dtypes
from lionet._engine.core.constants import scalar
from lionet._engine.core.context import context
from lionet._engine.core.op import ALL_OUTPUTS, Sample, Saves, primitive
from lionet._engine.ops.composite import Composite, Fused
from lionet._engine.ops.elementwise import Iota, Where, only_where, widened
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.matmul import numpy_matmul
from lionet._engine.ops.precision import in_half_precision
from lionet._engine.ops.random_bits import FRACTION_BITS, STEP, as_uniform, random_bits
from lionet._engine.ops.views import Broadcast, Concat, broadcast_shapes, broadcasts_to, filled, unbroadcast

BLOCK = 64  # queries, or a multiple of it
MOST_BLOCKS = 4

_Input = TypeVar("_Input")


def _replaced(x: Tensor, condition: Tensor, number: float) -> Tensor:
    return Where()(condition, scalar(number, x.dtype, x.device), x)


@primitive
class Attention(Composite):
    """softmax(scale * q @ k.mT + mask) @ v, and for the gradient each query's log-sum-exp.

    q is (..., queries, depth), k (..., keys, depth) and v (..., keys, width), whose leading axes broadcast. An optional
    mask follows, and then, if there is `dropout` on the weights, its random key. With `causal`, query i sees the keys
    up to i. A query that sees no key gives zeros.

    The log-sum-exp comes in two parts (..., queries, 1): the greatest score, and 1 / sum(exp(score - greatest)). As
    one number it would lose the sum behind a mask of -1e9.
    """

    scale: float
    causal: bool
    dropout: float = 0.0
    autocast = in_half_precision
    saves = Saves.BOTH
    samples = (
        Sample((2, 3, 5, 4), (2, 3, 5, 4), (2, 3, 5, 4), scale=0.5, causal=True),
        Sample((2, 3, 4), (1, 19, 4), (19, 6), (3, 19), scale=0.3, causal=False),
        Sample((2, 70, 3), (70, 3), (2, 70, 2), (2, 1, 70), scale=0.7, causal=True),
    )

    def mask_and_key(self, optional: Sequence[_Input]) -> tuple[Sequence[_Input], _Input | None]:
        """The inputs after q, k and v, as a list of at most one mask, and the random key."""
        return (optional[:-1], optional[-1]) if self.dropout else (optional, None)

    @property
    def kept_scale(self) -> float:
        """The factor for the weights that dropout keeps."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0

    @property
    def kept_bits(self) -> tuple[int, int]:
        """Dropout keeps a weight if its random bits, under this bit mask, are below this number."""
        count = 1 << FRACTION_BITS[dtypes.float32]
        return count - 1, math.ceil(float(np.float32(1 - self.dropout)) * count)

    def infer(self, q: Spec, k: Spec, v: Spec, *optional: Spec) -> tuple[Spec, Spec, Spec]:
        fits = min(q.ndim, k.ndim, v.ndim) >= 2 and q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2] > 0
        self.require(fits, "(..., queries, depth), (..., keys, depth) and (..., keys, width) with some keys", q, k, v)
        scores, (mask, _) = self.scores_shape(q.shape, k.shape), self.mask_and_key(optional)
        for spec in mask:
            fits = broadcasts_to(spec.shape, scores)
            self.require(fits, f"a mask that broadcasts to (..., queries, keys) = {scores}", spec)
        batch, dtype = broadcast_shapes(self.name, scores[:-2], v.shape[:-2]), self.common_dtype(q, k, v, *mask)
        statistic = Spec((*batch, q.shape[-2], 1), dtypes.working(dtype))
        return Spec((*batch, q.shape[-2], v.shape[-1]), dtype), statistic, statistic

    def scores_shape(self, q: Shape, k: Shape) -> Shape:
        return (*broadcast_shapes(self.name, q[:-2], k[:-2]), q[-2], k[-2])

    def reference(self, q: Array, k: Array, v: Array, *optional: Array) -> tuple[Array, ...]:
        mask, key = self.mask_and_key(optional)
        scores = q @ k.mT * self.scale
        for each in mask:
            scores = np.where(each == -np.inf, -np.inf, scores + each)
        if self.causal:
            scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
        top = scores.max(-1, keepdims=True)
        fully_masked = top == -np.inf
        top = np.where(fully_masked, 0, top)
        weights = np.exp(scores - top)
        normaliser = 1 / np.where(fully_masked, 1, weights.sum(-1, keepdims=True))
        weights *= normaliser
        if key is not None:
            bits = SplitMix64().reference(key + np.arange(weights.size).reshape(weights.shape) * STEP)
            bit_mask, bound = self.kept_bits
            weights = np.where(bits & bit_mask < bound, weights * self.kept_scale, 0)
        y = _weighted_sums(weights, v)
        return y, *(np.broadcast_to(each, (*y.shape[:-1], 1)) for each in (top, normaliser))

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor) -> tuple[Tensor, ...]:
        mask, key = self.mask_and_key(optional)
        blocks = _Blocks.of(q, k, self.causal)
        weights, *statistics = self.softmax_in_blocks(blocks, q, k, *mask)
        y = blocks.times(self.dropped(weights, key), widened(v)).astype(v.dtype)
        return y, *map(Broadcast((*y.shape[:-1], 1)), statistics)

    def softmax(self, q: Tensor, k: Tensor, *mask: Tensor) -> tuple[Tensor, ...]:
        """The attention weights before dropout, and the parts of the log-sum-exp, in the working type."""
        softmax = Fused(masked_softmax, (("scale", self.scale), ("causal", self.causal)))
        return apply(softmax, widened(q) @ widened(k).mT, *mask)

    def softmax_in_blocks(self, blocks: "_Blocks", q: Tensor, k: Tensor, *mask: Tensor) -> tuple[Tensor, ...]:
        masks = [Broadcast(broadcast_shapes(self.name, each.shape, blocks.shape))(each) for each in mask]
        parts = []
        for rows, seen in blocks.rows():
            products = widened(q)[..., rows, :] @ widened(k)[..., seen, :].mT
            own_masks = (each[..., rows, seen] for each in masks)
            parts.append(masked_softmax(products, *own_masks, scale=self.scale, causal=self.causal, first=rows.start))
        weights, *statistics = zip(*parts, strict=True)
        return blocks.joined(weights), *(_join(each, -2) for each in statistics)

    def dropped(self, weights: Tensor, key: Tensor | None) -> Tensor:
        """The weights after dropout, which keeps those that `functional.dropout` would with the same key."""
        if key is None:
            return weights
        kept = as_uniform(random_bits(key, weights.shape), dtypes.float32) < 1 - self.dropout
        return only_where(kept, weights * self.kept_scale)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        if context.taping:  # the short form below takes the log-sum-exp as a constant
            return self.derived_backward(dys, xs)
        (dy,), (mask, _) = dys, self.mask_and_key(xs[3:])
        assert dy is not None
        op = AttentionGrad(self, trains_mask=any(each.requires_grad for each in mask))
        return [*apply(Fused(_attention_grad, (("op", op),)), dy, *ys, *xs), None, None][: len(xs)]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        q, k = inputs[:2]
        return (
            math.prod(self.scores_shape(q.shape, k.shape)) * (2 * q.shape[-1] + 5) + 2 * results[0].size * k.shape[-2]
        )


def _weighted_sums(weights: Array, v: Array) -> Array:
    """weights @ v, where a value that is not finite reaches only the queries that give it some weight."""
    sums, is_finite = numpy_matmul(weights, v), np.isfinite(v)
    if is_finite.all():
        return sums
    return np.where((weights != 0) @ ~is_finite, sums, numpy_matmul(weights, np.where(is_finite, v, 0)))


def _attention_grad(dy: Tensor, y: Tensor, *others: Tensor, op: "AttentionGrad") -> list[Tensor]:
    # Softmax's gradient needs the weighted mean of each row of dy @ v.mT, which is this far shorter sum.
    means = (widened(dy) * widened(y)).sum(-1, keepdims=True)
    pairs = zip(apply(op, dy, means, *others), others[2:], strict=False)
    return [unbroadcast(gradient, x.shape).astype(x.dtype) for gradient, x in pairs]


@dataclass(frozen=True)
class AttentionGrad(Composite):
    """The gradients of q, k and v, and with `trains_mask` that of the scores, for each index of the whole batch.

    The inputs are dy, the row sums of dy * y, the parts of the log-sum-exp, and the inputs of `attention`.
    """

    attention: Attention
    trains_mask: bool
    differentiable_outputs = ALL_OUTPUTS

    def infer(self, dy: Spec, *others: Spec) -> tuple[Spec, ...]:
        """A gradient that is yet to be summed over broadcast axes stays in the working type."""
        batch, (q, k, v), working = dy.shape[:-2], others[3:6], dtypes.working(dy.dtype)
        specs = [Spec((*batch, *x.shape[-2:]), x.dtype if x.shape[:-2] == batch else working) for x in (q, k, v)]
        return *specs, *[Spec((*batch, q.shape[-2], k.shape[-2]), working)] * self.trains_mask

    def decompose(self, *inputs: Tensor) -> list[Tensor]:
        """The weights are computed as in the forward pass, so that a graph which holds both keeps those."""
        dy, means, _, _, q, k, v, *optional = inputs
        op = self.attention
        (mask, key), blocks = op.mask_and_key(optional), _Blocks.of(q, k, op.causal)
        weights = op.softmax_in_blocks(blocks, q, k, *mask)[0]
        dy, q, k, v = map(widened, (dy, q, k, v))
        factors = op.dropped(filled(1, weights), key)

        def dscores_of(rows: slice, seen: slice) -> Tensor:
            dweights = dy[..., rows, :] @ v[..., seen, :].mT
            dweights = dweights if key is None else dweights * factors[..., rows, seen]
            return weights[..., rows, seen] * (dweights - means[..., rows, :])

        dscores = blocks.joined(dscores_of(*block) for block in blocks.rows())
        gradients = (
            blocks.times(dscores, k, op.scale),
            blocks.transposed_times(dscores, q, op.scale),
            blocks.transposed_times(op.dropped(weights, key), dy),
            dscores,
        )
        specs = self.infer(*(Spec(x.shape, x.dtype) for x in inputs))
        return [gradient.astype(spec.dtype) for gradient, spec in zip(gradients, specs, strict=False)]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        dq, _, dv = results[:3]
        return dv.shape[-2] * (6 * dq.size + 4 * inputs[0].size)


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


def _join(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else Concat(axis % parts[0].ndim)(*parts)


def _scaled(x: Tensor, scale: float | None) -> Tensor:
    return x if scale is None else x * scale


def masked_softmax(products: Tensor, *mask: Tensor, scale: float, causal: bool, first: int = 0) -> tuple[Tensor, ...]:
    """The weights, and the parts of the log-sum-exp. `first` is the position of the first query."""
    scores = sum(map(widened, mask), products * scale)
    if causal:
        queries, keys = scores.shape[-2:]
        query, key = (apply(Iota(shape), device=scores.device)[0] for shape in ((queries, 1), (keys,)))
        scores = _replaced(scores, key > query + first, -math.inf)
    top = scores.detach().max(-1, keepdims=True)
    fully_masked = top == -math.inf
    top = _replaced(top, fully_masked, 0)
    weights = (scores - top).exp()
    normaliser = 1 / _replaced(weights.sum(-1, keepdims=True), fully_masked, 1)
    return weights * normaliser, top, normaliser
