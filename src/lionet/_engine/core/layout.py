"""Memory layouts: strides, and the order of axes."""

import functools
from typing import NamedTuple, TypeAlias

from lionet._engine.core.value import Shape

Order: TypeAlias = tuple[int, ...]  # axes, from the one with the longest stride to the shortest
Strides: TypeAlias = tuple[int, ...]  # in elements; always 0 for an axis of length 1


class Layout(NamedTuple):
    strides: Strides
    offset: int = 0


def row_major(ndim: int) -> Order:
    return tuple(range(ndim))


def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    """The strides of a tensor that has no gaps."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] > 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


@functools.lru_cache(maxsize=4096)
def order_of(strides: Strides) -> Order:
    """The order that the strides suggest. Axes without a stride keep their places."""
    moving = [axis for axis, stride in enumerate(strides) if stride]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if stride else axis for axis, stride in enumerate(strides))


def broadcast_strides(strides: Strides, ndim: int) -> Strides:
    return (0,) * (ndim - len(strides)) + strides
