"""Pooling over windows of (batch, channels, height, width) images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import Array, DType, Grads, Shape, Spec, Tensor, dtypes
from lionet._engine.core.constants import from_array
from lionet._engine.core.op import Op, RandomInput, Sample, Saves, primitive
from lionet._engine.core.symbolic import bounds
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.conv import Conv
from lionet._engine.ops.elementwise import widened_to_sum
from lionet._engine.ops.views import filled
from lionet._engine.ops.window import Pair, Window

_HALVING = Window((2, 2), stride=(2, 2))
_OVERLAPPING = Window((3, 3), stride=(2, 2), before=(1, 1), after=(1, 0))
_ARGMAX_INDICES = RandomInput((2, 19, 4, 3), 0, 8, dtypes.uint8)


@dataclass(frozen=True)
class PoolOp(Op):
    window: Window
    accepts = dtypes.FLOATS

    def pooled_shape(self, x: Spec) -> Shape:
        self.require(x.ndim == 4, "images (batch, channels, height, width)", x)
        return (*x.shape[:2], *self.window.output_size(x.shape[2:]))

    @property
    def argmax_dtype(self) -> DType:
        return dtypes.uint8 if bounds(self.window.taps)[1] <= 256 else dtypes.int32

    def check_argmax(self, x: Spec, argmax: Spec) -> None:
        fits = argmax.shape == self.pooled_shape(x) and argmax.dtype == self.argmax_dtype
        self.require(fits, "the argmax indices that MaxPool gave for such images", x, argmax)

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return min(inputs[0].size, results[0].size) * self.window.taps


@primitive
class MaxPool(PoolOp):
    """The greatest element of each window, and its argmax index among the taps: the first, in a tie. NaN wins."""

    saves = Saves.OUTPUTS
    samples = (Sample((2, 19, 7, 6), window=_OVERLAPPING), Sample((1, 3, 5, 4), window=_HALVING))

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        shape = self.pooled_shape(x)
        return Spec(shape, self.common_dtype(x)), Spec(shape, self.argmax_dtype)

    def reference(self, x: Array) -> tuple[Array, Array]:
        taps = np.stack([pixels for _, pixels in self.window.tap_views(self.window.pad(x, -np.inf))])
        return taps.max(0), taps.argmax(0)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        (dy,), (x,) = dys, xs
        assert dy is not None
        return (Unpool(self.window, (x.shape[2], x.shape[3]))(dy, ys[1]),)


@primitive
class Unpool(PoolOp):
    """Images of `size` to which each pooled element is added at its argmax index: the gradient of `MaxPool`."""

    size: Pair
    samples = (Sample(_ARGMAX_INDICES.shape, _ARGMAX_INDICES, window=_OVERLAPPING, size=(7, 6)),)

    def infer(self, pooled: Spec, argmax: Spec) -> Spec:
        x = Spec((*pooled.shape[:2], *self.size), self.common_dtype(pooled))
        self.check_argmax(x, argmax)
        self.require(pooled.shape == argmax.shape, "an argmax index for each element", pooled, argmax)
        return x

    def reference(self, pooled: Array, argmax: Array) -> Array:
        padded = self.window.pad(np.zeros((*pooled.shape[:2], *self.size), np.float64))
        for tap, (_, pixels) in enumerate(self.window.tap_views(padded)):
            pixels += np.where(argmax == tap, pooled, 0)
        return self.window.unpad(padded)

    def grad(self, dx: Tensor, x: Tensor, pooled: Tensor, argmax: Tensor) -> Grads:
        return GatherArgmax(self.window)(dx, argmax), None


@primitive
class GatherArgmax(PoolOp):
    """The element of each window at its argmax index: the gradient of `Unpool`."""

    samples = (Sample((2, 19, 7, 6), _ARGMAX_INDICES, window=_OVERLAPPING),)

    def infer(self, x: Spec, argmax: Spec) -> Spec:
        self.check_argmax(x, argmax)
        return Spec(argmax.shape, self.common_dtype(x))

    def reference(self, x: Array, argmax: Array) -> Array:
        taps = enumerate(self.window.tap_views(self.window.pad(x)))
        return np.asarray(sum(np.where(argmax == tap, pixels, 0) for tap, (_, pixels) in taps))

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, argmax: Tensor) -> Grads:
        return Unpool(self.window, (x.shape[2], x.shape[3]))(dy, argmax), None


@primitive
class AvgPool(Composite):
    """The mean of each window. Of the padding, only `counted` pixels before and after add to the divisor."""

    window: Window
    counted: tuple[Pair, Pair]
    samples = (
        Sample((2, 19, 7, 6), window=_OVERLAPPING, counted=((0, 0), (0, 0))),
        Sample((2, 3, 7, 6), window=_OVERLAPPING, counted=((1, 1), (1, 0))),
    )

    def infer(self, x: Spec) -> Spec:
        self.require(x.ndim == 4, "images (batch, channels, height, width)", x)
        return Spec((*x.shape[:2], *self.window.output_size(x.shape[2:])), self.common_dtype(x))

    def divisors(self, height: int, width: int) -> Array:
        window, (before, after) = self.window, self.counted
        counts = window.pad(np.zeros((1, 1, height, width)))
        top, left = window.before[0] - before[0], window.before[1] - before[1]
        counts[..., top : window.before[0] + height + after[0], left : window.before[1] + width + after[1]] = 1
        return np.maximum(sum(pixels for _, pixels in window.tap_views(counts)), 1)

    def reference(self, x: Array) -> Array:
        sums = sum(pixels for _, pixels in self.window.tap_views(self.window.pad(x.astype(np.float64))))
        return np.asarray(sums / self.divisors(*x.shape[2:]))

    def decompose(self, x: Tensor) -> Tensor:
        if self.window.taps > dtypes.LONGEST_SUM and (tiles := self._tiles(x)) is not None:
            return tiles.mean((3, 5))
        wide, channels = widened_to_sum(x, self.window.taps), x.shape[1]
        ones = filled(1, wide, (channels, min(channels, 1), *self.window.size))
        sums = Conv(self.window, max(channels, 1))(wide, ones)
        return (sums * from_array((1 / self.divisors(*x.shape[2:])).astype(wide.dtype), x.device)).astype(x.dtype)

    def _tiles(self, x: Tensor) -> Tensor | None:
        """(batch, channels, down, height, across, width), if the windows lie side by side within the images."""
        window, counts = self.window, self.window.output_size(x.shape[2:])
        axes = zip(counts, window.size, window.stride, strict=True)
        if window != Window(window.size, window.stride) or any(n > 1 and size != stride for n, size, stride in axes):
            return None
        (down, across), (height, width) = counts, window.size
        return x[:, :, : down * height, : across * width].reshape(*x.shape[:2], down, height, across, width)
