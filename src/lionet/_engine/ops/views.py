"""Views, which only change strides and offsets, and the ops that join and overwrite regions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor
from lionet._engine.core.constants import scalar
from lionet._engine.core.layout import Layout, broadcast_strides
from lionet._engine.core.op import Op, Sample, Saves, primitive
from lionet._engine.core.ranges import count_of, span
from lionet._engine.core.symbolic import size_oblivious, unequal
from lionet._host.errors import ShapeError

Region: TypeAlias = tuple[range, ...]  # the positions taken along each axis


class View(Op):
    saves = Saves.NOTHING

    def restride(self, shape: Shape, layout: Layout) -> Layout | None:
        """Where the result lies within an input of this shape and layout; None if it takes a copy."""
        raise NotImplementedError

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 0


@primitive
class Reshape(View):
    shape: Shape
    samples = (Sample((4, 6), shape=(2, 2, 1, 6)), Sample((2, 3, 4), shape=(24,)), Sample((1,), shape=()))

    def infer(self, x: Spec) -> Spec:
        if math.prod(self.shape) != x.size:
            raise ShapeError(f"cannot reshape {x.shape}, which has {x.size} elements, to {self.shape}")
        return Spec(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy.reshape(x.shape),)

    def restride(self, shape: Shape, layout: Layout) -> Layout | None:
        if 0 in shape:
            return Layout((0,) * len(self.shape), layout.offset)
        # Join the old axes into evenly spaced runs; each new axis must lie within one run.
        runs: list[tuple[int, int]] = []
        for length, stride in zip(shape, layout.strides, strict=True):
            if length > 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == length * stride else 1
                runs.append((outer * length, stride))
        strides = []
        left = stride = 1
        for length in reversed(self.shape):
            if length > 1 and left == 1:
                left, stride = runs.pop()
            if left % length:
                return None
            strides.append(stride if length > 1 else 0)
            left, stride = left // length, stride * length
        return Layout(tuple(reversed(strides)), layout.offset)


@primitive
class Transpose(View):
    axes: tuple[int, ...]
    samples = (Sample((2, 3, 4), axes=(2, 0, 1)), Sample((37, 19), axes=(1, 0)))

    def infer(self, x: Spec) -> Spec:
        self.require(sorted(self.axes) == list(range(x.ndim)), f"{self.axes} to name each axis once", x)
        return Spec(tuple(x.shape[axis] for axis in self.axes), x.dtype)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy.transpose([self.axes.index(axis) for axis in range(x.ndim)]),)

    def restride(self, shape: Shape, layout: Layout) -> Layout:
        return Layout(tuple(layout.strides[axis] for axis in self.axes), layout.offset)


@primitive
class Broadcast(View):
    shape: Shape
    samples = (Sample((3, 1), shape=(2, 3, 20)), Sample((), shape=(5,)))

    def infer(self, x: Spec) -> Spec:
        if not broadcasts_to(x.shape, self.shape):
            raise ShapeError(f"cannot broadcast shape {x.shape} to {self.shape}")
        return Spec(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (unbroadcast(dy, x.shape),)

    def restride(self, shape: Shape, layout: Layout) -> Layout:
        return Layout(broadcast_strides(layout.strides, len(self.shape)), layout.offset)


@primitive
class Slice(View):
    region: Region
    samples = (
        Sample((5, 40), region=(range(1, 4), range(3, 40, 2))),
        Sample((20,), region=(range(19, -1, -1),)),
    )

    def infer(self, x: Spec) -> Spec:
        self.require(_lies_within(self.region, x.shape), f"room for {self.region}", x)
        return Spec(tuple(map(len, self.region)), x.dtype)

    def reference(self, x: Array) -> Array:
        return x[_as_key(self.region)]

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (Overwrite(self.region, is_gradient=True)(filled(0, x), dy),)

    def restride(self, shape: Shape, layout: Layout) -> Layout:
        axes = list(zip(self.region, layout.strides, strict=True))
        strides = tuple(taken.step * stride if count_of(taken) > 1 else 0 for taken, stride in axes)
        return Layout(strides, layout.offset + sum(taken.start * stride for taken, stride in axes if count_of(taken)))


@dataclass(frozen=True)
class BasicIndex(View):
    """A slice in a `shape` that adds or drops axes of length 1. It saves eager indexing an op, and is not recorded."""

    region: Region
    shape: Shape

    @functools.cached_property
    def _key(self) -> tuple[slice | EllipsisType, ...]:
        return _as_key(self.region)

    def infer(self, x: Spec) -> Spec:
        return Reshape(self.shape).infer(Slice(self.region).infer(x))

    def reference(self, x: Array) -> Array:
        return x[self._key].reshape(self.shape)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return Slice(self.region).grad(dy.reshape(tuple(map(len, self.region))), y, x)

    def restride(self, shape: Shape, layout: Layout) -> Layout | None:
        return Reshape(self.shape).restride(tuple(map(len, self.region)), Slice(self.region).restride(shape, layout))


@primitive
class Overwrite(Op):
    """A copy of `x` with `patch` in the place of a region: the counterpart of `Slice`."""

    region: Region
    is_gradient: bool = False  # of a slice, so that its zeros stand for elements that nothing has used
    saves = Saves.NOTHING
    samples = (Sample((5, 40), (3, 19), region=(range(3, 0, -1), range(3, 40, 2))),)

    def infer(self, x: Spec, patch: Spec) -> Spec:
        fits = _lies_within(self.region, x.shape) and patch.shape == tuple(map(len, self.region))
        self.require(fits, f"a tensor and a patch that fit {self.region}", x, patch)
        return Spec(x.shape, self.common_dtype(x, patch))

    def reference(self, x: Array, patch: Array) -> Array:
        result = x.copy()
        result[_as_key(self.region)] = patch
        return result

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, patch: Tensor) -> Grads:
        return lambda: self(dy, filled(0, patch)), lambda: Slice(self.region)(dy)


@primitive
class Concat(Op):
    axis: int
    saves = Saves.NOTHING
    samples = (Sample((3, 20), (3, 0), (3, 5), axis=1), Sample((1, 4, 2), (3, 4, 2), axis=0))

    def infer(self, *parts: Spec) -> Spec:
        others = [(part.shape[: self.axis], part.shape[self.axis + 1 :], part.ndim) for part in parts]
        self.require(others.count(others[0]) == len(parts), f"shapes that differ only along axis {self.axis}", *parts)
        shape = list(parts[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return Spec(tuple(shape), self.common_dtype(*parts))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def regions(self, shapes: Sequence[Shape]) -> list[Region]:
        """Where each part lies in the result."""
        regions, start = [], 0
        for shape in shapes:
            regions.append(region_along(shape, self.axis, span(shape[self.axis], start)))
            start += shape[self.axis]
        return regions

    def grad(self, dy: Tensor, y: Tensor, *parts: Tensor) -> Grads:
        return [Slice(region)(dy) for region in self.regions([part.shape for part in parts])]


def region_along(shape: Shape, axis: int, taken: range) -> Region:
    """The region that takes `taken` along one axis, and all of the others."""
    return tuple(taken if each == axis else span(length) for each, length in enumerate(shape))


def _lies_within(region: Region, shape: Shape) -> bool:
    """Symbolic ranges are made to fit."""
    return len(region) == len(shape) and all(
        type(taken) is not range or not taken or (0 <= taken[0] < length and 0 <= taken[-1] < length)
        for taken, length in zip(region, shape, strict=True)
    )


def _as_key(region: Region) -> tuple[slice | EllipsisType, ...]:
    slices = [slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in region]
    return (*slices, ...)


@size_oblivious
def broadcasts_to(shape: Shape, target: Shape) -> bool:
    lengths = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(old in (1, new) or not unequal(old, new) for old, new in lengths)


@size_oblivious
def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        if not result:
            result = shape
            continue
        ndim = max(len(shape), len(result))
        pairs = list(zip(*((1,) * (ndim - len(each)) + each for each in (result, shape)), strict=True))
        if any(a != b and 1 not in (a, b) and unequal(a, b) for a, b in pairs):
            raise ShapeError(
                f"{name} cannot broadcast shapes {' and '.join(map(str, shapes))}: "
                "counted from the last axis, their lengths must be equal or 1"
            )
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def unbroadcast(gradient: Tensor, shape: Shape) -> Tensor:
    """Sum a gradient over the axes along which a tensor of `shape` was broadcast."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length != gradient.shape[axis]]
    return gradient.sum(axes, keepdims=True).reshape(shape)


def filled(number: float, like: Tensor, shape: Shape | None = None) -> Tensor:
    """One number in the type and device of `like`, and in its shape unless another is given."""
    x, shape = scalar(number, like.dtype, like.device), like.shape if shape is None else shape
    return Broadcast(shape)(x) if shape else x
