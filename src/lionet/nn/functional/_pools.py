"""Pooling."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lionet._array.elementwise import where
from lionet._array.operands import alias, as_float, cast
from lionet._engine.core import dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.window import Pair
from lionet._host.errors import ArgumentError, ShapeError
from lionet.nn import _formulas
from lionet.nn._checks import as_count
from lionet.nn._windows import (
    LinePadding,
    Padding,
    PairLike,
    as_images,
    image_size,
    line_padding,
    on_line,
    pooling_window,
    rounded_up,
)
from lionet.nn.functional._resizing import along_axis, taken_along

AdaptiveSize: TypeAlias = int | Sequence[int | None]


def max_pool2d(
    x: TensorLike, kernel: PairLike, *, stride: PairLike | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """The greatest element of each window. The stride is `kernel` unless given; `ceil_mode` keeps partial windows."""
    x = as_float(x)
    window = pooling_window(image_size(x), kernel, stride, padding)
    return MaxPool(rounded_up(window, image_size(x)) if ceil_mode else window)(x)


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
    return AvgPool(rounded_up(window, image_size(x)) if ceil_mode else window, counted)(x)


def max_pool1d(
    x: TensorLike, kernel: int, *, stride: int | None = None, padding: LinePadding = 0, ceil_mode: bool = False
) -> Tensor:
    """`max_pool2d` for (batch, channels, length)."""
    return max_pool2d(
        as_images(as_float(x)),
        on_line(kernel, "kernel size"),
        stride=None if stride is None else on_line(stride, "stride"),
        padding=line_padding(padding),
        ceil_mode=ceil_mode,
    ).squeeze(2)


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
    return avg_pool2d(
        as_images(as_float(x)),
        on_line(kernel, "kernel size"),
        stride=None if stride is None else on_line(stride, "stride"),
        padding=line_padding(padding),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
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


def adaptive_avg_pool2d(x: TensorLike, size: AdaptiveSize) -> Tensor:
    """The means of windows that cover the images evenly, so many that the result has `size`. None keeps a length."""
    x, size = _adaptive_input(x, size)
    (height, width), (rows, columns) = image_size(x), size
    if size == (height, width):
        return alias(x)
    if size == (1, 1):
        return x.mean((2, 3), keepdims=True)
    if height % rows == 0 and width % columns == 0:
        return avg_pool2d(x, (height // rows, width // columns))
    y, shares = _formulas.widened(x), np.ones(())
    for axis, count in enumerate(size, 2):
        places, counted = _adaptive_windows(x.shape[axis], count)
        if x.shape[axis] % count:  # lay the windows side by side, with zeros to fill the short ones
            y = where(along_axis(counted.ravel(), y, axis), taken_along(y, axis, places.ravel()), 0)
        shares = np.multiply.outer(shares, counted.mean(1))
    return cast(avg_pool2d(y, (y.shape[2] // rows, y.shape[3] // columns)) / shares, x.dtype)


def adaptive_max_pool2d(x: TensorLike, size: AdaptiveSize) -> Tensor:
    """The greatest element of each of the windows that `adaptive_avg_pool2d` has."""
    x, size = _adaptive_input(x, size)
    for axis, count in enumerate(size, 2):
        if x.shape[axis] % count:  # lay the windows side by side
            x = taken_along(x, axis, _adaptive_windows(x.shape[axis], count)[0].ravel())
    return max_pool2d(x, (x.shape[2] // size[0], x.shape[3] // size[1]))


def adaptive_avg_pool1d(x: TensorLike, size: int) -> Tensor:
    """`adaptive_avg_pool2d` for (batch, channels, length)."""
    return adaptive_avg_pool2d(as_images(as_float(x)), on_line(size, "the size")).squeeze(2)


def adaptive_max_pool1d(x: TensorLike, size: int) -> Tensor:
    """`adaptive_max_pool2d` for (batch, channels, length)."""
    return adaptive_max_pool2d(as_images(as_float(x)), on_line(size, "the size")).squeeze(2)
