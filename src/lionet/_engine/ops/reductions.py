"""Ops that combine the elements along axes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lionet._engine.core import Array, DType, Grads, Spec, Tensor, dtypes
from lionet._engine.core.op import Op, RandomInput, Sample, Saves, primitive
from lionet._engine.ops.arithmetic import Add, Maximum, Minimum, Multiply
from lionet._engine.ops.elementwise import Elementwise, only_where, widened
from lionet._engine.ops.precision import in_float32
from lionet._engine.ops.views import Broadcast, Concat, Slice, filled, region_along


@dataclass(frozen=True)
class Reduce(Op):
    """Combine the elements along `axes`, which remain with length 1."""

    axes: tuple[int, ...]
    combine: ClassVar[Elementwise]
    samples = (
        Sample((5, 37), axes=(1,)),
        Sample((7, 37), axes=(0,)),
        Sample((3, 4, 5), axes=(0, 2)),
        Sample((2, 9), axes=(0, 1)),
    )

    def start(self, dtype: DType) -> float:
        """The result for no elements."""
        raise NotImplementedError

    def infer(self, x: Spec) -> Spec:
        shape = tuple(1 if axis in self.axes else length for axis, length in enumerate(x.shape))
        return Spec(shape, self.common_dtype(x))

    def reference(self, x: Array) -> Array:
        function: Any = type(self.combine).function
        return np.asarray(function.reduce(x, self.axes, keepdims=True))


@primitive
class Sum(Reduce):
    combine = Add()
    autocast = in_float32
    accepts = dtypes.NUMBERS
    saves = Saves.NOTHING

    def start(self, dtype: DType) -> float:
        return 0

    def reference(self, x: Array) -> Array:
        # NumPy adds along outer axes one by one, which in float32 loses digits on long sums.
        return np.asarray(x.sum(self.axes, np.float64 if dtypes.is_float(x.dtype) else None, keepdims=True))

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (Broadcast(x.shape)(dy),)


@primitive
class Product(Reduce):
    combine = Multiply()
    autocast = in_float32
    accepts = dtypes.NUMBERS

    def start(self, dtype: DType) -> float:
        return 1

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        # Each element's gradient is the product of the others. Dividing y by it would fail at zeros.
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        moved = widened(x).transpose([*self.axes, *kept])
        rows = moved.reshape(math.prod(x.shape[axis] for axis in self.axes), y.size)
        others = _product_before(rows) * _product_before(rows[::-1])[::-1]
        others = others.reshape(moved.shape).transpose(np.argsort([*self.axes, *kept]).tolist())
        return ((dy * others).astype(x.dtype),)


def _product_before(rows: Tensor) -> Tensor:
    """For each row, the product of the rows above it, as a parallel prefix scan."""

    def shifted(x: Tensor, count: int) -> Tensor:
        return Concat(0)(filled(1, x, (count, x.shape[1])), x)[: len(x)]

    result, reach = shifted(rows, 1), 1
    while reach < len(rows):
        result, reach = result * shifted(result, reach), reach * 2
    return result


class ReduceExtreme(Reduce):
    """NaN wins, and ties share the gradient."""

    saves = Saves.BOTH

    def infer(self, x: Spec) -> Spec:
        self.require(all(x.shape[axis] for axis in self.axes), f"elements along axes {self.axes}", x)
        return super().infer(x)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        argmax = x == y
        return (only_where(argmax, (widened(dy) / argmax.sum(self.axes, keepdims=True)).astype(dy.dtype)),)


@primitive
class Max(ReduceExtreme):
    combine = Maximum()

    def start(self, dtype: DType) -> float:
        return dtypes.limits(dtype)[0]


@primitive
class Min(ReduceExtreme):
    combine = Minimum()

    def start(self, dtype: DType) -> float:
        return dtypes.limits(dtype)[1]


@primitive
class CumulativeSum(Op):
    axis: int
    autocast = in_float32
    accepts = dtypes.NUMBERS
    saves = Saves.NOTHING
    samples = (Sample((4, 9), axis=1), Sample((4, 3), axis=0))

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.common_dtype(x))

    def reference(self, x: Array) -> Array:
        return np.cumsum(x, self.axis, np.float64 if dtypes.is_float(x.dtype) else None)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        flip = Slice(region_along(x.shape, self.axis, range(x.shape[self.axis])[::-1]))
        return (flip(self(flip(dy))),)


@primitive
class ArgSort(Op):
    """The positions that put an axis in order, or the first `count`. Ties keep their order, and NaN is greatest."""

    axis: int
    descending: bool = False
    count: int | None = None
    samples = (
        Sample(RandomInput((4, 9), -9, 9), axis=1),
        Sample(RandomInput((4, 90), -9, 9), axis=1, descending=True, count=3),
    )

    def infer(self, x: Spec) -> Spec:
        shape = list(x.shape)
        if self.count is not None:
            shape[self.axis] = self.count
        return Spec(tuple(shape), dtypes.int64)

    def reference(self, x: Array) -> Array:
        if self.descending:
            flipped = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(flipped, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        return np.asarray(order if self.count is None else order.take(np.arange(self.count), self.axis))
