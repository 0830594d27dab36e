"""Pooling."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.indexing import take, take_along_axis
from lionet._array.operands import alias, as_float, cast
from lionet._array.shapes import broadcast_to
from lionet._checks import as_count
from lionet._engine.core import Array, Shape, Tensor, TensorLike, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.symbolic import size_oblivious
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.window import Pair, WindowAxis
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.nd_windows import PoolAxis, as_planes, as_volumes, average_pooled, max_pool_indices, max_pooled
from lionet._layers.resampling import along_axis, taken_along
from lionet._layers.windows import (
    LinePadding,
    Padding,
    PairLike,
    as_images,
    image_size,
    line_length,
    line_pool,
    on_line,
    pooling_window,
    volume_pooling_windows,
    volume_size,
)

AdaptiveSize: TypeAlias = int | Sequence[int | None]


def max_pool2d(
    x: TensorLike,
    kernel: PairLike,
    *,
    stride: PairLike | None = None,
    padding: Padding = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest element of each window. The stride is `kernel` unless given; `ceil_mode` keeps partial windows.

    With `return_indices` the result is a pair, whose second part has each element's row * width + column.
    """
    x = as_float(x)
    window = pooling_window(image_size(x), kernel, stride, padding, dilation)
    return _max_pool(x, window.axes, ceil_mode, return_indices)


def avg_pool2d(
    x: TensorLike,
    kernel: PairLike,
    *,
    stride: PairLike | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window, to which padding adds zeros unless `count_include_pad` is False."""
    x = as_float(x)
    window = pooling_window(image_size(x), kernel, stride, padding)
    counted = (window.before, window.after) if count_include_pad else ((0, 0), (0, 0))
    return AvgPool(window.with_ceil_mode(image_size(x)) if ceil_mode else window, counted)(x)


def max_pool1d(
    x: TensorLike,
    kernel: int,
    *,
    stride: int | None = None,
    padding: LinePadding = 0,
    dilation: int = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (batch, channels, length)."""
    x = as_float(x)
    window = pooling_window((1, line_length(x)), *line_pool(kernel, stride, padding), on_line(dilation, "dilation"))
    return _max_pool(x, window.axes[1:], ceil_mode, return_indices)


def max_pool3d(
    x: TensorLike,
    kernel: PairLike,
    *,
    stride: PairLike | None = None,
    padding: Padding = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for volumes (batch, channels, depth, height, width)."""
    x = as_float(x)
    windows = volume_pooling_windows(volume_size(x), kernel, stride, padding, dilation)
    return _max_pool(x, windows, ceil_mode, return_indices)


def _max_pool(x: Tensor, windows: Sequence[WindowAxis], ceil_mode: bool, return_indices: bool) -> Any:
    windows = tuple(map(WindowAxis.with_ceil_mode, windows, x.shape[2:]) if ceil_mode else windows)
    y = max_pooled(x, windows)
    return (y, max_pool_indices(x.detach(), windows=windows)) if return_indices else y


def avg_pool1d(
    x: TensorLike,
    kernel: int,
    *,
    stride: int | None = None,
    padding: LinePadding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for (batch, channels, length)."""
    size, strides, sides = line_pool(kernel, stride, padding)
    images = as_images(as_float(x))
    return avg_pool2d(
        images, size, stride=strides, padding=sides, ceil_mode=ceil_mode, count_include_pad=count_include_pad
    ).squeeze(2)


def avg_pool3d(
    x: TensorLike,
    kernel: PairLike,
    *,
    stride: PairLike | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for volumes (batch, channels, depth, height, width)."""
    x, axes = as_float(x), []
    for window, length in zip(
        volume_pooling_windows(volume_size(x), kernel, stride, padding), x.shape[2:], strict=True
    ):
        counted = (window.before, window.after) if count_include_pad else (0, 0)
        axes.append(PoolAxis(window.with_ceil_mode(length) if ceil_mode else window, counted))
    return average_pooled(x, axes)


# Pooling to a given size


def as_adaptive_size(size: AdaptiveSize, lengths: Shape) -> Shape:
    sizes = list(size) if isinstance(size, Sequence) else [size] * len(lengths)
    if len(sizes) != len(lengths):
        axes = "two for the height" if len(lengths) == 2 else "three for the depth, the height"
        raise ArgumentError(f"the size is one number, or {axes} and the width, not {size!r}")
    return tuple(old if new is None else as_count(new, "the size") for old, new in zip(lengths, sizes, strict=True))


def _adaptive_input(
    x: TensorLike, size: AdaptiveSize, lengths_of: Callable[[Tensor], Shape] = image_size
) -> tuple[Tensor, Shape]:
    x = as_float(x)
    if 0 in lengths_of(x):
        raise ShapeError(f"there is nothing to pool in shape {x.shape}")
    size = as_adaptive_size(size, x.shape[2:])
    check_size("this pool", (*x.shape[:2], *size), dtypes.int64.itemsize)
    return x, size


def _adaptive_windows(length: int, count: int) -> tuple[Array, Array]:
    """The indices in each of `count` windows, padded by repeating the last, and a mask of those not repeated."""
    starts, stops = np.arange(count) * length // count, -(np.arange(1, count + 1) * -length // count)
    places = starts[:, None] + np.arange((stops - starts).max())
    return np.minimum(places, stops[:, None] - 1), places < stops[:, None]


def _kernel_along(axis: int, length: int) -> Pair:
    return (length, 1) if axis == 2 else (1, length)


def _as_plain_pool(image: Pair, size: Shape) -> tuple[list[int], list[int]] | None:
    """The kernel and the stride, if the windows are all alike and evenly spaced."""
    kernel, stride = [], []
    for length, count in zip(image, size, strict=True):
        places, counted = _adaptive_windows(length, count)
        if count > length or not counted.all() or (np.diff(places[:, 0]) != length // count).any():
            return None
        kernel.append(places.shape[1])
        stride.append(length // count)
    return kernel, stride


@size_oblivious
def adaptive_avg_pool2d(x: TensorLike, size: AdaptiveSize) -> Tensor:
    """Average pooling to an output of `size`, with windows that cover the images evenly. None keeps a length."""
    x, size = _adaptive_input(x, size)
    if size == image_size(x):
        return alias(x)
    if size == (1, 1):
        return x.mean((2, 3), keepdims=True)
    if plain := _as_plain_pool(image_size(x), size):
        return avg_pool2d(x, plain[0], stride=plain[1])
    y = widened(x)
    for axis, count in enumerate(size, 2):
        places, counted = _adaptive_windows(x.shape[axis], count)
        if x.shape[axis] % count:  # lay the windows side by side
            y = taken_along(y, axis, places.ravel())
        if not counted.all():
            y = where(along_axis(counted.ravel(), y, axis), y, 0)
        y = avg_pool2d(y, _kernel_along(axis, places.shape[1]))
        y = y / along_axis(counted.mean(1), y, axis)
    return cast(y, x.dtype)


def adaptive_max_pool2d(x: TensorLike, size: AdaptiveSize, *, return_indices: bool = False) -> Any:
    """The greatest element of each of the windows that `adaptive_avg_pool2d` has. Indices are as in `max_pool2d`."""
    x, size = _adaptive_input(x, size)
    y = _adaptive_max(x, size)
    return (y, _adaptive_max_indices(x.detach(), size)) if return_indices else y


def _adaptive_max(x: Tensor, size: Shape) -> Tensor:
    def pooled(images: Tensor, kernel: PairLike, stride: PairLike | None = None) -> Tensor:
        return MaxPool(pooling_window(image_size(images), kernel, stride, 0))(images)

    if size == (1, 1):
        return pooled(x, image_size(x))
    if plain := _as_plain_pool(image_size(x), size):
        return pooled(x, *plain)
    for axis, count in ((3, size[1]), (2, size[0])):  # in this order, a tie goes to the first in reading order
        if x.shape[axis] % count:  # lay the windows side by side
            x = taken_along(x, axis, _adaptive_windows(x.shape[axis], count)[0].ravel())
        x = pooled(x, _kernel_along(axis, x.shape[axis] // count))
    return x


def _adaptive_max_indices(x: Tensor, size: Shape) -> Tensor:
    indices = broadcast_to(positions(x.shape[2:], x.device), x.shape)
    for axis, count in reversed(list(enumerate(size, 2))):
        places = _adaptive_windows(x.shape[axis], count)[0].T
        candidates = take(x, places, axis)
        best = candidates.argmax(axis, keepdims=True)
        x, indices = candidates.max(axis), take_along_axis(take(indices, places, axis), best, axis).squeeze(axis)
    return indices


def adaptive_avg_pool1d(x: TensorLike, size: int) -> Tensor:
    """`adaptive_avg_pool2d` for (batch, channels, length)."""
    return adaptive_avg_pool2d(as_images(as_float(x)), on_line(size, "the size")).squeeze(2)


def adaptive_max_pool1d(x: TensorLike, size: int, *, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for (batch, channels, length)."""
    pooled = adaptive_max_pool2d(as_images(as_float(x)), on_line(size, "the size"), return_indices=return_indices)
    return tuple(each.squeeze(2) for each in pooled) if return_indices else pooled.squeeze(2)


def adaptive_avg_pool3d(x: TensorLike, size: AdaptiveSize) -> Tensor:
    """`adaptive_avg_pool2d` for volumes (batch, channels, depth, height, width)."""
    x, size = _adaptive_input(x, size, volume_size)
    return x.mean((2, 3, 4), keepdims=True) if size == (1, 1, 1) else _planes_then_depth(adaptive_avg_pool2d, x, size)


def adaptive_max_pool3d(x: TensorLike, size: AdaptiveSize, *, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for volumes (batch, channels, depth, height, width)."""
    x, size = _adaptive_input(x, size, volume_size)
    y = _planes_then_depth(_adaptive_max, x, size)
    return (y, _adaptive_max_indices(x.detach(), size)) if return_indices else y


def _planes_then_depth(pool: Callable[[Tensor, Shape], Tensor], x: Tensor, size: Shape) -> Tensor:
    y = as_volumes(pool(as_planes(x), size[1:]), len(x), x.shape[2]).flatten(3)
    return pool(y, (size[0], y.shape[3])).reshape(*x.shape[:2], *size)
