"""The normalisations that take their statistics within each sample, and stay named until a device lowers them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.context import context
from lionet._engine.core.dispatch import apply
from lionet._engine.core.dtypes import Array
from lionet._engine.core.op import Sample, Saves, primitive
from lionet._engine.core.tape import Grads
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Shape, Spec
from lionet._engine.ops.composite import Composite, Fused
from lionet._engine.ops.views import unbroadcast


@dataclass(frozen=True)
class Rows:
    """How an input is cut into the rows that each get a mean of 0 and a variance of 1."""

    shape: Shape  # that the input is given
    first_axis: int  # from which on the axes of `shape` make up one row
    vector_shape: Shape  # in which the weight and the bias broadcast over `shape`

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(self.first_axis, len(self.shape)))

    @property
    def starts(self) -> tuple[slice, ...]:
        """The key that picks the first element of each row."""
        return (slice(None),) * self.first_axis + (slice(1),) * len(self.axes)

    def shifted(self, x: Tensor) -> Tensor:
        """Each row less its first element. That is exact where it matters: when the mean dwarfs the spread."""
        rows, dtype = x.reshape(self.shape), dtypes.working(x.dtype)
        return rows.astype(dtype) - rows.detach()[self.starts].astype(dtype)


class RowNorm(Composite):
    """From (x, weight, bias) to the result, and for the gradient each shifted row's mean and 1 / deviation."""

    eps: float
    saves = Saves.BOTH

    def rows(self, shape: Shape) -> Rows:
        raise NotImplementedError

    def check(self, x: Spec, weight: Spec, bias: Spec) -> None:
        raise NotImplementedError

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, ...]:
        self.check(x, weight, bias)
        self.common_dtype(weight, bias)
        rows = self.rows(x.shape)
        self.require(math.prod(rows.shape[rows.first_axis :]) > 0, "elements to normalise in each sample", x)
        statistic = Spec(rows.shape[: rows.first_axis] + (1,) * len(rows.axes), dtypes.working(x.dtype))
        return Spec(x.shape, self.common_dtype(x)), statistic, statistic

    def reference(self, x: Array, weight: Array, bias: Array) -> tuple[Array, ...]:
        rows = self.rows(x.shape)
        exact = x.reshape(rows.shape).astype(np.float64)
        shifted = exact - exact[rows.starts]
        mean = shifted.mean(rows.axes, keepdims=True)
        scale = 1 / np.sqrt(shifted.var(rows.axes, keepdims=True) + self.eps)
        y = (shifted - mean) * scale * weight.reshape(rows.vector_shape) + bias.reshape(rows.vector_shape)
        return y.reshape(x.shape), mean, scale

    def decompose(self, x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        rows = self.rows(x.shape)
        shifted = rows.shifted(x)
        weight, bias = (vector.reshape(rows.vector_shape).astype(shifted.dtype) for vector in vectors)
        mean = shifted.mean(rows.axes, keepdims=True)
        centred = shifted - mean
        scale = 1 / (centred.square().mean(rows.axes, keepdims=True) + self.eps).sqrt()
        return (centred * scale * weight + bias).astype(x.dtype).reshape(x.shape), mean, scale

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        if context.taping:  # the short form below takes the statistics as constants
            return self.derived_backward(dys, xs)
        (dy,), (x, weight, _) = dys, xs
        assert dy is not None
        return apply(Fused(_row_norm_grad, (("rows", self.rows(x.shape)),)), dy, x, weight, *ys[1:])

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 7 * inputs[0].size


def _row_norm_grad(
    dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, scale: Tensor, *, rows: Rows
) -> tuple[Tensor, ...]:
    normal = (rows.shifted(x) - mean) * scale
    dy = dy.reshape(rows.shape).astype(normal.dtype)
    dnormal = dy * weight.reshape(rows.vector_shape).astype(normal.dtype)
    along_normal = (dnormal * normal).mean(rows.axes, keepdims=True)
    dx = (dnormal - dnormal.mean(rows.axes, keepdims=True) - normal * along_normal) * scale
    dvectors = (unbroadcast(terms, rows.vector_shape) for terms in (dy * normal, dy))
    return dx.astype(x.dtype).reshape(x.shape), *(grad.astype(weight.dtype).flatten() for grad in dvectors)


@primitive
class LayerNorm(RowNorm):
    """Normalise the last axis, then scale and shift each of its places."""

    eps: float
    samples = (Sample((2, 3, 37), (37,), (37,), eps=1e-5), Sample((5,), (5,), (5,), eps=1e-3))

    def check(self, x: Spec, weight: Spec, bias: Spec) -> None:
        fits = x.ndim >= 1 and weight.shape == bias.shape == x.shape[-1:]
        self.require(fits, "(..., features) and vectors with one number a feature", x, weight, bias)

    def rows(self, shape: Shape) -> Rows:
        return Rows(shape, len(shape) - 1, shape[-1:])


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

    def rows(self, shape: Shape) -> Rows:
        batch, channels, *others = shape
        grouped = (self.groups, channels // self.groups)
        return Rows((batch, *grouped, *others), 2, grouped + (1,) * len(others))
