"""The base class of element-wise ops. They broadcast as NumPy's do, and devices fuse chains of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lionet._engine.core import Array, DType, Grads, Order, Shape, Spec, Tensor, dtypes
from lionet._engine.core.constants import scalar
from lionet._engine.core.op import Op, RandomInput, Sample, Samples, Saves, primitive
from lionet._engine.ops.views import broadcast_shapes, unbroadcast
from lionet._host.errors import DTypeError

UNARY: Samples = (Sample((3, 37)), Sample(()))
BINARY: Samples = (Sample((3, 37), (3, 37)), Sample((4, 1, 5), (3, 1)), Sample((), (19,)))


class Elementwise(Op):
    """Subclasses give NumPy's `function`, and a `grad` that need not undo broadcasting."""

    function: ClassVar[Callable[..., Any]]
    cost: ClassVar[int] = 1  # roughly, in vector instructions

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(broadcast_shapes(self.name, *[spec.shape for spec in inputs]), self.result_dtype(*inputs))

    def result_dtype(self, *inputs: Spec) -> DType:
        return self.common_dtype(*inputs)

    def reference(self, *inputs: Any, **_: Any) -> Any:  # so open that an op may name its inputs
        return type(self).function(*inputs)

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return results[0].size

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        grads = super().backward(dys, ys, xs)
        return [partial(_summed_to, x.shape, grad) for x, grad in zip(xs, grads, strict=True)]


def _summed_to(shape: Shape, grad: Tensor | Callable[[], Tensor | None] | None) -> Tensor | None:
    gradient = grad() if callable(grad) else grad
    return None if gradient is None else unbroadcast(gradient, shape)


@primitive
class Copy(Elementwise):
    """The same elements in memory of their own, with the axes in `order` if one is given."""

    order: Order | None = None
    saves = Saves.NOTHING
    samples = (*UNARY, Sample((3, 20, 37), order=(2, 0, 1)), Sample((35, 50), order=(1, 0)))

    def reference(self, x: Array) -> Array:
        return x.copy()

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy,)


@primitive
class Cast(Elementwise):
    """Convert to another type. A float that no integer of the type can hold saturates, and NaN gives 0."""

    dtype: DType
    saves = Saves.NOTHING
    samples = tuple(Sample(RandomInput((3, 37), -300, 300), dtype=dtype) for dtype in dtypes.ALL)

    def result_dtype(self, *inputs: Spec) -> DType:
        return self.dtype

    def reference(self, x: Array) -> Array:
        if dtypes.is_float(x.dtype) and self.dtype in dtypes.INTEGERS:
            low, high = dtypes.limits(self.dtype)
            inside = np.where((x > low) & (x < high), x, 0).astype(self.dtype)
            return np.where(x >= high, self.dtype.type(high), np.where(x <= low, self.dtype.type(low), inside))
        return x.astype(dtypes.working(self.dtype))

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy.astype(x.dtype),)


def widened(x: Tensor) -> Tensor:
    """`x` in the type that arithmetic on it is carried out in."""
    return Cast(dtypes.float32)(x) if x.dtype in dtypes.HALVES else x


def widened_to_sum(x: Tensor, terms: int) -> Tensor:
    """`x` in a type in which its device can accumulate this many terms sequentially."""
    dtype = dtypes.accumulator(x.dtype, terms) if x.device.has_float64 else dtypes.working(x.dtype)
    return x if dtype == x.dtype else Cast(dtype)(x)


@primitive
class Where(Elementwise):
    function = np.where
    samples = (Sample(RandomInput((3, 37), dtype=dtypes.bool_), (37,), (3, 1)),)

    def result_dtype(self, *inputs: Spec) -> DType:
        condition, *choices = inputs
        if condition.dtype != dtypes.bool_:
            raise DTypeError(f"Where needs a bool condition, but got {condition.dtype}")
        return self.common_dtype(*choices)

    def grad(self, dy: Tensor, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Grads:
        return None, lambda: only_where(condition, dy), lambda: only_where(~condition, dy)


def only_where(condition: Tensor, x: Tensor) -> Tensor:
    """`x` where the condition holds and 0 elsewhere, even where `x` is not finite."""
    return Where()(condition, x, scalar(0, x.dtype, x.device))


@primitive
class Iota(Elementwise):
    """Each element's own place in row-major order."""

    shape: Shape
    samples = (Sample(shape=(3, 37)), Sample(shape=(5, 1, 2)))

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.shape, dtypes.int64)

    def reference(self) -> Array:
        return np.arange(np.prod(self.shape, dtype=np.int64)).reshape(self.shape)
