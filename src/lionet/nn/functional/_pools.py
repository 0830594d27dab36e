"""Pooling."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lionet._array.elementwise import where
from lionet._array.operands import alias, as_float, cast
from lionet._checks import as_count
from lionet._engine.core import Array, Tensor, TensorLike, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.symbolic import size_oblivious
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.window import Pair
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.resampling import along_axis, taken_along
from lionet._layers.windows import (
    LinePadding,
    Padding,
    PairLike,
    as_images,
    image_size,
    line_pool,
    on_line,
    pooling_window,
)

AdaptiveSize: TypeAlias = int | Sequence[int | None]


def max_pool2d(
    x: TensorLike, kernel: PairLike, *, stride: PairLike | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """The greatest element of each window. The stride is `kernel` unless given; `ceil_mode` keeps partial windows."""
    x = as_float(x)
    window = pooling_window(image_size(x), kernel, stride, padding)
    return MaxPool(window.with_ceil_mode(image_size(x)) if ceil_mode else window)(x)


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
    x: TensorLike, kernel: int, *, stride: int | None = None, padding: LinePadding = 0, ceil_mode: bool = False
) -> Tensor:
    """`max_pool2d` for (batch, channels, length)."""
    size, strides, sides = line_pool(kernel, stride, padding)
    return max_pool2d(as_images(as_float(x)), size, stride=strides, padding=sides, ceil_mode=ceil_mode).squeeze(2)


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


# Pooling to a given size


def as_adaptive_size(size: AdaptiveSize, image: Pair = (1, 1)) -> Pair:
    sizes = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sizes) != 2:
        raise ArgumentError(f"the size is one number, or two for the height and the width, not {size!r}")
    height, width = (old if new is None else as_count(new, "the size") for old, new in zip(image, sizes, strict=True))
    return height, width


def _adaptive_input(x: TensorLike, size: AdaptiveSize) -> tuple[Tensor, Pair]:
    x = as_float(x)
    if 0 in image_size(x):
        raise ShapeError(f"there is nothing to pool in shape {x.shape}")
    size = as_adaptive_size(size, image_size(x))
    check_size("this pool", (*x.shape[:2], *size), dtypes.int64.itemsize)
    return x, size


def _adaptive_windows(length: int, count: int) -> tuple[Array, Array]:
    """The places under each of `count` windows, a short one's last repeated, and which of them are no repeats."""
    starts, stops = np.arange(count) * length // count, -(np.arange(1, count + 1) * -length // count)
    places = starts[:, None] + np.arange((stops - starts).max())
    return np.minimum(places, stops[:, None] - 1), places < stops[:, None]


def _kernel_along(axis: int, length: int) -> Pair:
    return (length, 1) if axis == 2 else (1, length)


def _as_plain_pool(image: Pair, size: Pair) -> tuple[list[int], list[int]] | None:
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
    """The means of windows that cover the images evenly, so many that the result has `size`. None keeps a length."""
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


def adaptive_max_pool2d(x: TensorLike, size: AdaptiveSize) -> Tensor:
    """The greatest element of each of the windows that `adaptive_avg_pool2d` has."""
    x, size = _adaptive_input(x, size)
    if size == (1, 1):
        return max_pool2d(x, image_size(x))
    if plain := _as_plain_pool(image_size(x), size):
        return max_pool2d(x, plain[0], stride=plain[1])
    for axis, count in ((3, size[1]), (2, size[0])):  # in this order, a tie goes to the first in reading order
        if x.shape[axis] % count:  # lay the windows side by side
            x = taken_along(x, axis, _adaptive_windows(x.shape[axis], count)[0].ravel())
        x = max_pool2d(x, _kernel_along(axis, x.shape[axis] // count))
    return x


def adaptive_avg_pool1d(x: TensorLike, size: int) -> Tensor:
    """`adaptive_avg_pool2d` for (batch, channels, length)."""
    return adaptive_avg_pool2d(as_images(as_float(x)), on_line(size, "the size")).squeeze(2)


def adaptive_max_pool1d(x: TensorLike, size: int) -> Tensor:
    """`adaptive_max_pool2d` for (batch, channels, length)."""
    return adaptive_max_pool2d(as_images(as_float(x)), on_line(size, "the size")).squeeze(2)
