"""The normalisations that take their statistics within each sample, as composite ops."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor, apply, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.op import Sample, Saves, primitive
from lionet._engine.ops.composite import Composite, Fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.views import Broadcast, broadcast_shapes, unbroadcast

_Array = TypeVar("_Array", Tensor, Array)


class RowNorm(Composite):
    """From (x, weight, bias) to the result, and for the gradient each shifted row's mean and 1 / std.

    A row is a set of elements that get a mean of 0 and a variance of 1.
    """

    eps: float
    saves = Saves.BOTH

    def check(self, x: Spec, weight: Spec, bias: Spec) -> None:
        raise NotImplementedError

    def vector_shape(self, shape: Shape) -> Shape:
        """In which the weight and the bias broadcast over an input."""
        raise NotImplementedError

    def statistic_shape(self, shape: Shape) -> Shape:
        """In which something that each row has one of broadcasts over an input."""
        raise NotImplementedError

    def firsts(self, x: _Array) -> _Array:
        """The first element of each row."""
        raise NotImplementedError

    def means(self, x: _Array) -> _Array:
        raise NotImplementedError

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, ...]:
        self.check(x, weight, bias)
        self.common_dtype(weight, bias)
        statistic = Spec(self.statistic_shape(x.shape), dtypes.working(x.dtype))
        return Spec(x.shape, self.common_dtype(x)), statistic, statistic

    def reference(self, x: Array, weight: Array, bias: Array) -> tuple[Array, ...]:
        shifted = x.astype(np.float64) - self.firsts(x)
        mean = self.means(shifted)
        scale = 1 / np.sqrt(self.means(np.square(shifted - mean)) + self.eps)
        weight, bias = (vector.reshape(self.vector_shape(x.shape)) for vector in (weight, bias))
        return (shifted - mean) * scale * weight + bias, mean, scale

    def shifted(self, x: Tensor) -> Tensor:
        """Each row less its first element. That is exact where it matters: when the mean dwarfs the spread."""
        return widened(x) - widened(self.firsts(x.detach()))

    def decompose(self, x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        shifted = self.shifted(x)
        weight, bias = (vector.reshape(self.vector_shape(x.shape)).astype(shifted.dtype) for vector in vectors)
        mean = self.means(shifted)
        centred = shifted - mean
        scale = 1 / (self.means(centred.square()) + self.eps).sqrt()
        return (centred * scale * weight + bias).astype(x.dtype), mean, scale

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        if context.taping:  # the short form below takes the statistics as constants
            return self.derived_backward(dys, xs)
        (dy,), (x, weight, _) = dys, xs
        assert dy is not None
        return apply(Fused(_row_norm_grad, (("op", self),)), dy, x, weight, *ys[1:])

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 7 * inputs[0].size


def _row_norm_grad(dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, scale: Tensor, *, op: RowNorm) -> list[Tensor]:
    normal = (op.shifted(x) - mean) * scale
    dy, vector_shape = dy.astype(normal.dtype), op.vector_shape(x.shape)
    gain = weight.reshape(vector_shape).astype(normal.dtype)
    # Along these axes neither the weight nor the row changes, so one pass over them serves all four sums.
    kept = broadcast_shapes(op.name, vector_shape, mean.shape)
    sums = [unbroadcast(terms, kept) for terms in (dy * normal, dy)]
    share = math.prod(kept) / max(x.size, 1)
    means = [op.means(each * gain) for each in sums]
    along_normal, along_ones = means if share == 1 else (each * share for each in means)
    dx = (dy * gain - along_ones - normal * along_normal) * scale
    return [dx.astype(x.dtype), *(unbroadcast(each, vector_shape).astype(weight.dtype).flatten() for each in sums)]


@primitive
class LayerNorm(RowNorm):
    """Normalise the last axis, then scale and shift each of its places."""

    eps: float
    samples = (Sample((2, 3, 37), (37,), (37,), eps=1e-5), Sample((5,), (5,), (5,), eps=1e-3))

    def check(self, x: Spec, weight: Spec, bias: Spec) -> None:
        fits = x.ndim >= 1 and weight.shape == bias.shape == x.shape[-1:]
        self.require(fits, "(..., features) and vectors with one number a feature", x, weight, bias)
        self.require(weight.size > 0, "features to normalise", x)

    def vector_shape(self, shape: Shape) -> Shape:
        return shape[-1:]

    def statistic_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], 1)

    def firsts(self, x: _Array) -> _Array:
        return x[..., :1]

    def means(self, x: _Array) -> _Array:
        means: _Array = x.mean(-1, keepdims=True)
        return means


@primitive
class GroupNorm(RowNorm):
    """Normalise each sample's `groups` runs of channels, then scale and shift each channel."""

    groups: int
    eps: float
    samples = (Sample((2, 6, 3, 5), (6,), (6,), groups=2, eps=1e-5), Sample((3, 12), (12,), (12,), groups=3, eps=1e-3))

    def check(self, x: Spec, weight: Spec, bias: Spec) -> None:
        fits = x.ndim >= 2 and weight.shape == bias.shape == x.shape[1:2]
        self.require(fits, "(batch, channels, ...) and vectors with one number a channel", x, weight, bias)
        self.require(x.shape[1] % self.groups == 0, f"channels that divide into {self.groups} groups", x)
        self.require(0 not in x.shape[1:], "elements to normalise in each sample", x)

    def vector_shape(self, shape: Shape) -> Shape:
        return self.statistic_shape(shape)[1:]

    def statistic_shape(self, shape: Shape) -> Shape:
        """Each channel has a copy of its group's number, so that kernels run along the channels in whole vectors."""
        return shape[:2] + (1,) * (len(shape) - 2)

    def firsts(self, x: _Array) -> _Array:
        corners = x
        while corners.ndim > 2:
            corners = corners[..., 0]
        return self._by_channel(self._by_group(corners)[..., :1], x.shape)

    def means(self, x: _Array) -> _Array:
        channels: _Array = x.mean(tuple(range(2, x.ndim)))
        groups: _Array = self._by_group(channels).mean(-1, keepdims=True)
        return self._by_channel(groups, x.shape)

    def _by_group(self, x: _Array) -> _Array:
        return x.reshape((x.shape[0], self.groups, x.shape[1] // self.groups))

    def _by_channel(self, x: _Array, shape: Shape) -> _Array:
        spread = (shape[0], self.groups, shape[1] // self.groups)
        copies = Broadcast(spread)(x) if isinstance(x, Tensor) else np.broadcast_to(x, spread)
        return copies.reshape(self.statistic_shape(shape))
