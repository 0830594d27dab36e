"""Convolution, pooling and im2col over any number of axes, composed from the 2-D ops.

The axes before the last two move into the batch. Volumes keep their channels last in memory, so that copies nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._array.shapes import concat, moveaxis, pad, stack
from lionet._engine.core import Shape, Tensor, apply, dtypes
from lionet._engine.ops.composite import fused
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import AddRows, Take
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.views import filled
from lionet._engine.ops.window import Pair, Window, WindowAxis
from lionet._host.errors import ShapeError


def output_lengths(shape: Shape, windows: Sequence[WindowAxis]) -> Shape:
    """The number of windows along each axis after (batch, channels), of which there must be some."""
    return tuple(_output_length(shape, axis, window) for axis, window in enumerate(windows, 2))


def _output_length(shape: Shape, axis: int, window: WindowAxis) -> int:
    count = window.output_length(shape[axis])
    if count < 1 or shape[axis] == 0:
        raise ShapeError(f"a window that spans {window.reach} does not fit axis {axis} of shape {shape}")
    return count


def _padded(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return pad(x, [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]) if before or after else x


def _taps(x: Tensor, axis: int, window: WindowAxis) -> list[Tensor]:
    """For each tap of a window along `axis`, the elements that it reads."""
    span = (_output_length(x.shape, axis, window) - 1) * window.stride + 1
    padded, others = _padded(x, axis, window.before, window.after), (slice(None),) * axis
    starts = range(0, window.reach, window.dilation)
    return [padded[(*others, slice(start, start + span, window.stride))] for start in starts]


def _overlap_added(taps: Tensor, window: WindowAxis, length: int) -> Tensor:
    """From (windows, taps, ...) to (length, ...), with each tap added to the place that it would read."""
    count, sums = len(taps), taps.flatten(0, 1)
    if window.size != window.stride or window.dilation != 1:
        starts, offsets = positions((count, 1), taps.device), positions((window.size,), taps.device)
        places = (starts * window.stride + offsets * window.dilation).flatten()
        sums = AddRows()(filled(0, taps, (window.span(count), *taps.shape[2:])), places, sums)
    end = window.before + length
    return _padded(sums, 0, 0, max(end - len(sums), 0))[window.before : end]


def as_planes(x: Tensor) -> Tensor:
    """(batch, channels, depth, ...) as (batch * depth, channels, ...)."""
    return moveaxis(moveaxis(x, 1, -1).flatten(0, 1), -1, 1)


def as_volumes(planes: Tensor, batch: int, depth: int) -> Tensor:
    return moveaxis(planes.reshape(batch, depth, *planes.shape[1:]), 1, 2)


# Convolution


def convolved(windows: Sequence[WindowAxis], groups: int, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    if len(windows) == 1:
        return convolved([WindowAxis(), *windows], groups, x[:, :, None], weight[:, :, None], *bias).squeeze(2)
    if len(windows) == 2:
        op = Conv(Window.of(*windows), groups)
        return BiasedConv(op)(x, weight, *bias) if bias else op(x, weight)
    depth = output_lengths(x.shape, windows)[0]
    taps = _taps(moveaxis(x, 1, -1), 1, windows[0])
    if groups == 1:  # the taps along the depth become channels, and so one GEMM
        planes = as_planes(moveaxis(concat(taps, -1), -1, 1))
        y = convolved(windows[1:], 1, planes, weight.swapaxes(1, 2).flatten(1, 2), *bias)
    else:  # a convolution for each tap, so that a depthwise one keeps its stencil kernel
        first, *others = (
            convolved(windows[1:], groups, as_planes(moveaxis(tap, -1, 1)), weight[:, :, i], *(bias if i == 0 else ()))
            for i, tap in enumerate(taps)
        )
        y = cast(sum(others, widened(first)), first.dtype)
    return as_volumes(y, len(x), depth)


def transposed(windows: Sequence[WindowAxis], groups: int, x: Tensor, weight: Tensor) -> Tensor:
    """The windows' padding is taken off the result. Where `after` is negative, the result grows instead."""
    if len(windows) == 1:
        return transposed([WindowAxis(), *windows], groups, x[:, :, None], weight[:, :, None]).squeeze(2)
    lengths = [window.input_length(length) for window, length in zip(windows, x.shape[2:], strict=True)]
    if min(lengths) < 1:
        raise ShapeError(f"the padding leaves nothing of the result for shape {x.shape}")
    if len(windows) > 2:  # the taps along the depth become output channels, and are then added to their planes
        planes = transposed(windows[1:], groups, as_planes(x), weight.swapaxes(1, 2).flatten(1, 2))
        split = (len(x), x.shape[2], *lengths[1:], groups, windows[0].size, weight.shape[1])
        taps = moveaxis(moveaxis(planes, 1, -1).reshape(split), (1, -2), (0, 1))
        return moveaxis(_overlap_added(taps, windows[0], lengths[0]).flatten(-2), (0, -1), (2, 1))
    # Less than a stride of zeros needs no padding afterwards, since the window has the same places with it.
    below, beside = (max(-window.after, 0) // window.stride * window.stride for window in windows)
    window = Window.of(*(replace(window, after=max(window.after, 0)) for window in windows))
    if (height := lengths[0] - below) < 1 or (width := lengths[1] - beside) < 1:
        raise ShapeError(f"the padding leaves nothing of the result for shape {x.shape}")
    y = ConvInputGrad(window, groups, (height, width))(x, weight)
    return _padded(_padded(y, 2, 0, below), 3, 0, beside)


# Pooling


class PoolAxis(NamedTuple):
    window: WindowAxis
    counted: Pair = (0, 0)  # the padding before and after that adds to an average's divisor


_UNPOOLED = PoolAxis(WindowAxis())


def _pooled(pool: Callable[[Tensor, PoolAxis, PoolAxis], Tensor], x: Tensor, axes: Sequence[PoolAxis]) -> Tensor:
    if len(axes) == 1:
        return pool(x[:, :, None], _UNPOOLED, axes[0]).squeeze(2)
    if len(axes) == 2:
        return pool(x, *axes)
    lengths = output_lengths(x.shape, [axis.window for axis in axes])
    y = as_volumes(_pooled(pool, as_planes(x), axes[1:]), len(x), x.shape[2])
    return pool(y.flatten(3), axes[0], _UNPOOLED).reshape(*x.shape[:2], *lengths)


def max_pooled(x: Tensor, windows: Sequence[WindowAxis]) -> Tensor:
    def pool(images: Tensor, rows: PoolAxis, columns: PoolAxis) -> Tensor:
        return MaxPool(Window.of(rows.window, columns.window))(images)

    return _pooled(pool, x, [PoolAxis(window) for window in windows])


def average_pooled(x: Tensor, axes: Sequence[PoolAxis]) -> Tensor:
    def pool(images: Tensor, rows: PoolAxis, columns: PoolAxis) -> Tensor:
        before, after = zip(rows.counted, columns.counted, strict=True)
        return AvgPool(Window.of(rows.window, columns.window), (before, after))(images)

    return _pooled(pool, x, axes)


@fused
def max_pool_indices(x: Tensor, *, windows: tuple[WindowAxis, ...]) -> Tensor:
    """Where each window's greatest element lies in its channel, counted in row-major order. The first wins a tie."""
    return _max_and_indices(x, windows)[1]


def _max_and_indices(x: Tensor, windows: Sequence[WindowAxis]) -> tuple[Tensor, Tensor]:
    if len(windows) == 1:
        y, indices = _max_and_indices(x[:, :, None], [WindowAxis(), *windows])
        return y.squeeze(2), indices.squeeze(2)
    if len(windows) == 2:
        y, argmax = apply(MaxPool(Window.of(*windows)), x)
        tap = cast(argmax, dtypes.int64)
        rows = _tap_places(tap // windows[1].size, 2, windows[0], x.shape[2])
        return y, rows * x.shape[3] + _tap_places(tap % windows[1].size, 3, windows[1], x.shape[3])
    shape = (*x.shape[:2], *output_lengths(x.shape, windows))
    planes = _max_and_indices(as_planes(x), windows[1:])
    maxima, in_plane = (as_volumes(each, len(x), x.shape[2]).flatten(3) for each in planes)
    y, argmax = _max_and_indices(maxima, [windows[0], WindowAxis()])
    channels = positions((*x.shape[:2], 1, 1), x.device) * math.prod(maxima.shape[2:])
    within = Take()(in_plane.flatten(), (channels + argmax).flatten()).reshape(y.shape)
    return y.reshape(shape), (argmax // maxima.shape[3] * math.prod(x.shape[3:]) + within).reshape(shape)


def _tap_places(tap: Tensor, axis: int, window: WindowAxis, length: int) -> Tensor:
    outputs = positions((tap.shape[axis],) + (1,) * (tap.ndim - 1 - axis), tap.device)
    places = outputs * window.stride + tap * window.dilation - window.before
    # A tap in the padding wins where all are -inf. The first one within the input takes its place.
    return where(places < 0, places % window.dilation, places).clip(0, length - 1)


# im2col and col2im


def unfolded(x: Tensor, windows: Sequence[WindowAxis]) -> Tensor:
    """(batch, channels, ...) to (batch, channels * taps, windows)."""
    output_lengths(x.shape, windows)
    for place, window in enumerate(windows):  # each puts an axis of taps before the pixels, which move up by one
        x = stack(_taps(x, 2 + 2 * place, window), 2 + place)
    return x.flatten(2 + len(windows)).flatten(1, -2)


def folded(columns: Tensor, windows: Sequence[WindowAxis], lengths: Shape) -> Tensor:
    """The transpose of `unfolded` for an input whose last axes have these lengths: overlapping taps are summed."""
    sizes = [window.size for window in windows]
    if columns.ndim != 3 or columns.shape[1] % math.prod(sizes):
        raise ShapeError(f"expected (batch, channels * {math.prod(sizes)} taps, windows), but got {columns.shape}")
    leading = len(columns), columns.shape[1] // math.prod(sizes)
    counts = output_lengths((*leading, *lengths), windows)
    if columns.shape[2] != math.prod(counts):
        raise ShapeError(f"a result of size {lengths} has {math.prod(counts)} windows, but got shape {columns.shape}")
    y = columns.reshape(*leading, *sizes, *counts)
    for window, length in zip(windows, lengths, strict=True):
        y = moveaxis(_overlap_added(moveaxis(y, (-len(windows), 2), (0, 1)), window, length), 0, -1)
    return y
