"""Softmax and the normalisations, as composite ops."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor, apply, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.op import RandomInput, Sample, Saves, primitive
from lionet._engine.ops.composite import Composite, Fused, fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.functions import Log1p
from lionet._engine.ops.precision import in_float32
from lionet._engine.ops.views import Overwrite, filled, region_along

_Vector = TypeVar("_Vector", Tensor, Array)


@primitive
class Softmax(Composite):
    """Rescale `axis` to non-negative values that sum to one."""

    axis: int
    autocast = in_float32
    saves = Saves.OUTPUTS
    samples = (Sample((3, 37), axis=1), Sample((4, 1, 5), axis=0))

    def infer(self, x: Spec) -> Spec:
        self.require(x.shape[self.axis] > 0, f"elements along axis {self.axis}", x)
        return Spec(x.shape, self.common_dtype(x))

    def reference(self, x: Array) -> Array:
        weights = np.exp(x - x.max(self.axis, keepdims=True))
        return np.asarray(weights / weights.sum(self.axis, np.float64, keepdims=True))

    def shifted(self, x: Tensor) -> Tensor:
        return widened(x) - x.detach().max(self.axis, keepdims=True)  # so that exp cannot overflow

    def decompose(self, x: Tensor) -> Tensor:
        weights = self.shifted(x).exp()
        return (weights * (1 / weights.sum(self.axis, keepdims=True))).astype(x.dtype)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (_softmax_grad(dy, y, axis=self.axis),)


@fused
def _softmax_grad(dy: Tensor, y: Tensor, *, axis: int) -> Tensor:
    wide = widened(dy)
    return (y * (wide - (wide * y).sum(axis, keepdims=True))).astype(dy.dtype)


@primitive
class LogSoftmax(Softmax):
    """The greatest term of the sum is 1. It is left to log1p, so that a probability near 1 keeps its digits."""

    def reference(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True)
        terms, is_top = np.exp(shifted), (shifted == 0).astype(np.float64)  # which the sums are made in
        rest = (terms - is_top).sum(self.axis, keepdims=True) + (is_top.sum(self.axis, keepdims=True) - 1)
        return np.asarray(shifted - np.log1p(rest))

    def decompose(self, x: Tensor) -> Tensor:
        shifted = self.shifted(x)
        terms, is_top = shifted.exp(), (shifted == 0).astype(shifted.dtype)
        rest = (terms - is_top).sum(self.axis, keepdims=True) + (is_top.sum(self.axis, keepdims=True) - 1)
        return (shifted - Log1p()(rest)).astype(x.dtype)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (_log_softmax_grad(dy, y, axis=self.axis),)


@fused
def _log_softmax_grad(dy: Tensor, y: Tensor, *, axis: int) -> Tensor:
    wide = widened(dy)
    return (wide - widened(y).exp() * wide.sum(axis, keepdims=True)).astype(dy.dtype)


def _other_axes(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim))


def by_channel(vector: _Vector, ndim: int) -> _Vector:
    """A tensor or an array with one number a channel, shaped to broadcast over (batch, channels, ...)."""
    return vector.reshape((1, vector.size) + (1,) * (ndim - 2))


def _check_channels(op: Composite, x: Spec, *vectors: Spec) -> None:
    fits = x.ndim >= 2 and all(vector.shape == x.shape[1:2] for vector in vectors)
    op.require(fits, "(batch, channels, ...) and vectors with one number a channel", x, *vectors)
    op.common_dtype(x)
    op.common_dtype(*vectors)


@primitive
class BatchNormInference(Composite):
    """Batch normalisation with a given mean and variance: (x, weight, bias, mean, variance)."""

    eps: float
    samples = (Sample((3, 19, 2, 5), (19,), (19,), (19,), RandomInput((19,), 0.5, 2), eps=1e-3),)

    def infer(self, x: Spec, *vectors: Spec) -> Spec:
        _check_channels(self, x, *vectors)
        return Spec(x.shape, x.dtype)

    def reference(self, x: Array, *vectors: Array) -> Array:
        weight, bias, mean, variance = (by_channel(vector, x.ndim) for vector in vectors)
        return np.asarray((x - mean) / np.sqrt(variance + self.eps) * weight + bias)

    def decompose(self, x: Tensor, *vectors: Tensor) -> Tensor:
        wide = widened(x)
        weight, bias, mean, variance = (by_channel(vector, x.ndim).astype(wide.dtype) for vector in vectors)
        return ((wide - mean) * (weight / (variance + self.eps).sqrt()) + bias).astype(x.dtype)


@primitive
class BatchNorm(Composite):
    """Normalise each channel by the batch's own statistics. Also gives the mean and the biased variance."""

    eps: float
    saves = Saves.BOTH
    samples = (Sample((3, 19, 2, 5), (19,), (19,), eps=1e-3), Sample((6, 4), (4,), (4,), eps=1e-5))

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, ...]:
        _check_channels(self, x, weight, bias)
        self.require(_count(x.shape) > 0, "at least one value in each channel", x)
        statistic = Spec(weight.shape, dtypes.working(x.dtype))
        return Spec(x.shape, x.dtype), statistic, statistic

    def reference(self, x: Array, weight: Array, bias: Array) -> tuple[Array, ...]:
        mean, variance = x.mean(_other_axes(x.ndim), np.float64), x.var(_other_axes(x.ndim), np.float64)
        return BatchNormInference(self.eps).reference(x, weight, bias, mean, variance), mean, variance

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        statistics = channel_statistics(x)
        return BatchNormInference(self.eps).decompose(x, weight, bias, *statistics), *statistics

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        if context.taping:  # the short form below takes the statistics as constants
            return self.derived_backward(dys, xs)
        (dy,), (x, weight, _) = dys, xs
        assert dy is not None
        return apply(Fused(_batch_norm_grad, (("eps", self.eps),)), dy, x, weight, *ys[1:])


def channel_statistics(x: Tensor) -> list[Tensor]:
    """The mean and the biased variance of each channel of (batch, channels, ...)."""
    axes, dtype = _other_axes(x.ndim), dtypes.working(x.dtype)
    exact = x.astype(dtypes.float64 if x.device.has_float64 else dtype)
    mean = exact.mean(axes, keepdims=True)
    if exact.dtype == dtype:
        variance = (exact - mean).square().mean(axes, keepdims=True)
    else:
        # With sums in twice the precision one pass is enough, and the op before can make them as it goes.
        variance = (exact.square().mean(axes, keepdims=True) - mean.square()).relu()
    return [statistic.astype(dtype).flatten() for statistic in (mean, variance)]


def _count(shape: Shape) -> int:
    return math.prod(shape[axis] for axis in _other_axes(len(shape)))


def _batch_norm_grad(dy: Tensor, x: Tensor, *vectors: Tensor, eps: float) -> tuple[Tensor, ...]:
    axes, count = _other_axes(x.ndim), _count(x.shape)
    dy = widened(dy)
    weight, mean, variance = (by_channel(vector, x.ndim).astype(dy.dtype) for vector in vectors)
    deviation = (variance + eps).sqrt()
    centred = widened(x) - mean
    dbias = dy.sum(axes, keepdims=True)
    dweight = (dy * centred).sum(axes, keepdims=True) / deviation
    dx = (dy - dbias / count - centred * (dweight / deviation / count)) * (weight / deviation)
    return dx.astype(x.dtype), *(grad.astype(vectors[0].dtype).flatten() for grad in (dweight, dbias))


@primitive
class LocalResponseNorm(Composite):
    """Divide by (k + alpha * the mean square of `size` neighbouring channels) ** beta."""

    size: int
    alpha: float
    beta: float
    k: float
    samples = (
        Sample((2, 19, 3, 2), size=5, alpha=0.3, beta=0.75, k=1.0),
        Sample((2, 3, 4), size=4, alpha=0.5, beta=0.6, k=2.0),
    )

    def infer(self, x: Spec) -> Spec:
        self.require(x.ndim >= 2, "(batch, channels, ...)", x)
        return Spec(x.shape, self.common_dtype(x))

    def reference(self, x: Array) -> Array:
        sums = np.zeros_like(x)
        for channel in range(x.shape[1]):
            first = channel - self.size // 2
            sums[:, channel] = np.square(x[:, max(first, 0) : first + self.size]).sum(1)
        return np.asarray(x / (self.k + self.alpha / self.size * sums) ** self.beta)

    def decompose(self, x: Tensor) -> Tensor:
        wide = widened(x)
        return (wide * self.scale(self.base(wide))).astype(x.dtype)

    def base(self, x: Tensor) -> Tensor:
        return self.k + self.alpha / self.size * self.window_sums(x.square(), self.size // 2)

    def scale(self, base: Tensor) -> Tensor:
        if self.beta == 0.75:  # the usual exponent, for which roots are ten times as fast
            return 1 / (base.sqrt() * base.sqrt().sqrt())
        return base**-self.beta

    def window_sums(self, x: Tensor, before: int) -> Tensor:
        channels = x.shape[1]
        shape = (x.shape[0], channels + self.size - 1, *x.shape[2:])
        padded = Overwrite(region_along(shape, 1, range(before, before + channels)))(filled(0, x, shape), x)
        first, *others = (padded[:, start : start + channels] for start in range(self.size))
        return sum(others, first)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (_local_response_norm_grad(dy, x, op=self),)


@fused
def _local_response_norm_grad(dy: Tensor, x: Tensor, *, op: LocalResponseNorm) -> Tensor:
    wide = widened(x)
    base = op.base(wide)
    direct = widened(dy) * op.scale(base)
    through_neighbours = op.window_sums(direct * wide / base, (op.size - 1) // 2)
    return (direct - 2 * op.alpha * op.beta / op.size * wide * through_neighbours).astype(x.dtype)
