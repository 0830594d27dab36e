"""Nearest, linear and cubic resampling in tensor ops, for `interpolate`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lionet._array import shapes
from lionet._array.operands import alias, cast
from lionet._engine.core import Array, Shape, Tensor, dtypes
from lionet._engine.core.constants import from_array
from lionet._engine.ops.conv import ConvInputGrad
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import Take
from lionet._layers.windows import image_size, transposed_window

_CUBIC = -0.75  # the slope of Keys' kernel at a distance of one
ANTIALIASED_CUBIC = -0.5  # Pillow's slope, which PyTorch takes for antialiasing


def taken_along(x: Tensor, axis: int, places: Array) -> Tensor:
    """The slices of (batch, channels, ...) at `places`, all in range, laid out channels last as convolutions like."""
    order = [axis, 0, *(other for other in range(2, x.ndim) if other != axis), 1]
    taken = Take()(x.transpose(order), from_array(places.astype(np.int64), x.device))
    return taken.transpose(np.argsort(order).tolist())


def along_axis(values: Array, x: Tensor, axis: int) -> Tensor:
    """Numbers or truth values that broadcast over `x`, and differ along `axis`."""
    shaped = values.reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    return from_array(shaped if values.dtype == dtypes.bool_ else shaped.astype(x.dtype), x.device)


def resampled(
    x: Tensor, *, sizes: Shape, steps: tuple[float, ...], mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    if mode in ("nearest", "nearest-exact"):
        return _nearest(x, sizes, steps, exact=mode == "nearest-exact")
    y = widened(alias(x))
    if antialias:
        for axis, (count, step) in enumerate(zip(sizes, steps, strict=True), 2):
            if count != x.shape[axis]:
                corner_step = (x.shape[axis] - 1) / (count - 1) if count > 1 else 0
                y = _antialiased(y, axis, count, corner_step if align_corners else step, cubic=mode == "bicubic")
        return cast(y, x.dtype)
    factors = [count // length for length, count in zip(x.shape[2:], sizes, strict=True)]
    is_whole = all(factor and step == 1 / factor for factor, step in zip(factors, steps, strict=True))
    if mode in ("linear", "bilinear") and is_whole and x.size and not align_corners:
        y = _upsampled(y, factors) if x.ndim == 4 else _upsampled(y[:, :, None], [1, *factors]).squeeze(2)
        return cast(y, x.dtype)
    for axis, (length, count, step) in enumerate(zip(x.shape[2:], sizes, steps, strict=True), 2):
        if align_corners:
            centres = np.linspace(0, length - 1, count)
        else:
            centres = (np.arange(count) + 0.5) * step - 0.5
        if mode == "bicubic" or count != length:
            y = _interpolated(y, axis, centres, cubic=mode == "bicubic")
    return cast(y, x.dtype)


def _nearest_places(length: int, count: int, step: float, *, exact: bool) -> Array:
    places: Array = np.arange(count)
    if exact:
        places = (places + 0.5) * step * (1 + 1e-14)  # a centre on the border between two pixels takes the later
    elif count != length:  # PyTorch rounds to float32 here, and weights were trained with the outcome
        places = places.astype(np.float32) * np.float32(step)
    return np.minimum(places.astype(np.int64), length - 1)


def _nearest(x: Tensor, sizes: Shape, steps: Sequence[float], *, exact: bool) -> Tensor:
    old = x.shape[2:]
    sources = [_nearest_places(*each, exact=exact) for each in zip(old, sizes, steps, strict=True)]
    repeats = (np.arange(length).repeat(count // length) for length, count in zip(old, sizes, strict=True))
    if all(map(np.array_equal, sources, repeats)):
        return _repeated(x, sizes)
    for axis, places in enumerate(sources, 2):
        x = taken_along(x, axis, places)
    return x


def _repeated(x: Tensor, sizes: Shape) -> Tensor:
    """Each pixel a whole number of times, in one pass."""
    batch, channels, *old = x.shape
    spaced = shapes.expand_dims(shapes.moveaxis(x, 1, -1), range(2, 2 * len(old) + 1, 2))
    lengths = [each for length, new in zip(old, sizes, strict=True) for each in (length, new // length)]
    spread = shapes.broadcast_to(spaced, (batch, *lengths, channels))
    return shapes.moveaxis(spread.reshape(batch, *sizes, channels), -1, 1)


def _upsampled(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Linear enlargement by whole numbers, as a transposed convolution of each channel with a tent."""
    tents, gains = [], []
    for length, factor in zip(x.shape[2:], factors, strict=True):
        width = 2 * factor - factor % 2
        tents.append(1 - np.abs(np.arange(width) - (width - 1) / 2) / factor)
        centres = (np.arange(length * factor) + 0.5) / factor - 0.5
        gains.append(1 / (1 - np.abs(centres - centres.clip(0, length - 1))))  # past an edge, a neighbour is missing
    weight = np.tile(np.outer(*tents).astype(x.dtype), (x.shape[1], 1, 1, 1))
    margins = [factor // 2 for factor in factors]
    window, size = transposed_window(image_size(x), weight.shape[2:], factors, margins, 1, 0)
    y = ConvInputGrad(window, x.shape[1], size)(x, from_array(weight, x.device))
    return y * (along_axis(gains[0], y, 2) * along_axis(gains[1], y, 3))


def _interpolated(x: Tensor, axis: int, centres: Array, *, cubic: bool) -> Tensor:
    """For each of `centres`, a weighted sum of its neighbours along `axis`. Past an edge, the edge repeats."""
    taps = zip(*filter_taps(centres, x.shape[axis], cubic=_CUBIC if cubic else None), strict=True)
    first, *others = (taken_along(x, axis, pixels) * along_axis(weights, x, axis) for pixels, weights in taps)
    return sum(others, first)


def _antialiased(x: Tensor, axis: int, count: int, step: float, *, cubic: bool) -> Tensor:
    """The filter widens with the `step` between new pixels. Its many taps are gathered at once."""
    centres, slope = (np.arange(count) + 0.5) * step - 0.5, ANTIALIASED_CUBIC if cubic else None
    pixels, weights = filter_taps(centres, x.shape[axis], cubic=slope, scale=1 / max(step, 1), inside_only=True)
    terms = taken_along(x, axis, pixels.ravel()) * along_axis(weights.ravel(), x, axis)
    return terms.reshape(*x.shape[:axis], *pixels.shape, *x.shape[axis + 1 :]).sum(axis)


def filter_taps(
    centres: Array, length: int, *, cubic: float | None, scale: float = 1, inside_only: bool = False
) -> tuple[Array, Array]:
    """The pixels around `centres` and their weights, both (taps, centres), by a triangle or the cubic of this slope.

    A `scale` below 1 widens the filter. Past an edge the edge repeats, or with `inside_only` nothing counts.
    """
    radius = math.ceil((1 if cubic is None else 2) / scale)
    pixels = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
    distances = np.abs(pixels - centres) * scale
    if cubic is None:
        weights = np.maximum(1 - distances, 0)
    else:
        weights = np.where(distances < 2, cubic_weights(distances, cubic), 0)
    if inside_only:
        weights = np.where((pixels >= 0) & (pixels < length), weights, 0)
    totals = weights.sum(0)
    return pixels.clip(0, length - 1), weights / np.where(totals == 0, 1, totals)


def cubic_weights(distance: Any, a: float = _CUBIC, where: Callable[..., Any] = np.where) -> Any:
    """Keys' cubic kernel for distances up to 2: an array of them, or with Lionet's `where` a tensor."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))
