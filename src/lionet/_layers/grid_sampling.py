"""Sampling images and volumes at the places that a grid gives, in tensor ops."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

from lionet._array import elementwise
from lionet._array.creation import positions
from lionet._array.operands import cast
from lionet._array.shapes import moveaxis
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import Take
from lionet._layers.activations import clamp
from lionet._layers.resampling import cubic_weights


class _Neighbour(NamedTuple):
    """A pixel along one axis, for each place of the grid."""

    pixel: Tensor
    weight: Tensor
    is_outside: Tensor


def grid_sampled(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """`mode` is "nearest", "linear" or "cubic". The grid's last axis lists the axes of `x` from the last one back."""
    batch, channels, *lengths = x.shape
    places = widened(grid).flatten(1, -2)
    by_axis = [
        _neighbours(places[..., -1 - axis], length, mode, padding_mode, align_corners)
        for axis, length in enumerate(lengths)
    ]
    pixels, terms = moveaxis(x, 1, -1).flatten(0, -2), []
    for corner in itertools.product(*by_axis):
        indices, weights, outside = zip(*corner, strict=True)
        rows = positions((batch, 1), x.device)
        for index, length in zip(indices, lengths, strict=True):
            rows = rows * length + index
        values = Take()(pixels, rows.flatten())
        if padding_mode == "zeros":  # not by a weight of 0, which would let in an infinity at the border
            values = elementwise.where(functools.reduce(operator.or_, outside).reshape(rows.size, 1), 0, values)
        terms.append(values * math.prod(weights[1:], start=weights[0]).reshape(rows.size, 1))
    y = cast(sum(terms[1:], terms[0]), x.dtype)
    return moveaxis(y.reshape(*grid.shape[:-1], channels), -1, 1)


def _neighbours(normalised: Tensor, length: int, mode: str, padding: str, align_corners: bool) -> list[_Neighbour]:
    low, high = (0.0, length - 1.0) if align_corners else (-0.5, length - 0.5)
    place = (normalised + 1) / 2 * (length - 1) if align_corners else ((normalised + 1) * length - 1) / 2
    if padding == "zeros":
        place = clamp(place, -3, length + 2)  # all its neighbours are outside by then, and the weights stay finite
    elif mode != "cubic":
        place = clamp(_reflected(place, low, high) if padding == "reflection" else place, 0, length - 1)
    first = elementwise.round(place.detach()) if mode == "nearest" else elementwise.floor(place.detach())
    if mode == "nearest":
        weights = {0: first * 0 + 1}
    elif mode == "linear":
        weights = {0: 1 - (place - first), 1: place - first}
    else:
        weights = {i: cubic_weights(abs(i - (place - first)), where=elementwise.where) for i in (-1, 0, 1, 2)}
    neighbours = []
    for offset, weight in weights.items():
        pixel = _reflected(first + offset, low, high) if padding == "reflection" else first + offset
        is_outside = (pixel < 0) | (pixel > length - 1)
        neighbours.append(_Neighbour(cast(pixel, dtypes.int64).clip(0, length - 1), weight, is_outside))
    return neighbours


def _reflected(place: Tensor, low: float, high: float) -> Tensor:
    span = high - low
    return high - abs((place - low) % (2 * span) - span) if span else place * 0
