"""Matrix products."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

import numpy as np

from lionet._engine.core import Array, Grads, Spec, Tensor, apply, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.op import Sample, primitive
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.precision import Gemm, as_mixed_gemm
from lionet._engine.ops.views import broadcast_shapes, unbroadcast

_Array = TypeVar("_Array", Tensor, Array)


@primitive
class MatMul(Gemm):
    """(..., m, k) times (..., k, n). The leading axes broadcast."""

    accepts = dtypes.NUMBERS
    samples = (
        Sample((7, 13), (13, 37)),
        Sample((1, 5), (5, 1)),
        Sample((2, 3, 4, 5), (3, 5, 6)),
        Sample((3, 4, 5), (5, 2)),
        Sample((4, 0), (0, 3)),
    )

    def infer(self, a: Spec, b: Spec) -> Spec:
        fits = min(a.ndim, b.ndim) >= 2 and a.shape[-1] == b.shape[-2]
        self.require(fits, "(..., m, k) and (..., k, n) with the same k", a, b)
        batch = broadcast_shapes(self.name, a.shape[:-2], b.shape[:-2])
        return Spec((*batch, a.shape[-2], b.shape[-1]), self.result_dtype(a, b))

    def reference(self, a: Array, b: Array) -> Array:
        return numpy_matmul(a, b)

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        def for_b() -> Tensor:
            return as_rows(a).T @ as_rows(dy) if b.ndim == 2 else unbroadcast(a.mT @ dy, b.shape)

        return lambda: unbroadcast(dy @ b.mT, a.shape), for_b

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * results[0].size * inputs[0].shape[-1]


@primitive
class Linear(Composite):
    """(..., in) times the transpose of a weight (out, in), plus a bias (out,) if there is one."""

    autocast = as_mixed_gemm
    samples = (Sample((7, 13), (37, 13), (37,)), Sample((2, 3, 5), (4, 5)), Sample((5,), (3, 5), (3,)))

    def infer(self, x: Spec, weight: Spec, *bias: Spec) -> Spec:
        fits = x.ndim >= 1 and weight.ndim == 2 and x.shape[-1] == weight.shape[1]
        self.require(fits, "an input (..., in) and a weight (out, in)", x, weight)
        self.require(all(b.shape == weight.shape[:1] for b in bias), "a bias for each output", weight, *bias)
        return Spec((*x.shape[:-1], weight.shape[0]), self.common_dtype(x, weight, *bias))

    def reference(self, x: Array, weight: Array, *bias: Array) -> Array:
        return np.asarray(sum(bias, numpy_matmul(x, weight.T)))

    def decompose(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        return sum(bias, x @ weight.T)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, *bias: Tensor) -> Grads:
        return _linear_gradients(dy, x, weight)[: 2 + len(bias)]

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        wanted = tuple([x.requires_grad for x in xs])
        if context.taping or dys[0] is None or not any(wanted):
            return super().backward(dys, ys, xs)
        gradients = iter(apply(LinearGrad(wanted), dys[0], xs[0], xs[1]))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * results[0].size * inputs[0].shape[-1]


@dataclass(frozen=True)
class LinearGrad(Composite):
    """From (dy, x, weight), the `wanted` ones of the gradients of x, the weight and the bias.

    It replaces up to seven ops, which for a small layer take longer to dispatch or to record than to run.
    """

    wanted: tuple[bool, ...]

    def infer(self, dy: Spec, x: Spec, weight: Spec) -> tuple[Spec, ...]:
        shapes = x.shape, weight.shape, weight.shape[:1]
        return tuple(Spec(shape, self.common_dtype(dy, x, weight)) for shape in compress(shapes, self.wanted))

    def reference(self, dy: Array, x: Array, weight: Array) -> tuple[Array, ...]:
        gradients: tuple[Callable[[], Array], ...] = (
            lambda: numpy_matmul(dy, weight),
            lambda: numpy_matmul(as_rows(dy).T, as_rows(x)),
            lambda: as_rows(dy).sum(0, np.float64),
        )
        return tuple(gradient() for gradient in compress(gradients, self.wanted))

    def decompose(self, dy: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
        return [gradient() for gradient in compress(_linear_gradients(dy, x, weight), self.wanted)]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * inputs[0].size * inputs[1].shape[-1] * sum(self.wanted[:2])


def _linear_gradients(dy: Tensor, x: Tensor, weight: Tensor) -> tuple[Callable[[], Tensor], ...]:
    return lambda: dy @ weight, lambda: as_rows(dy).T @ as_rows(x), lambda: unbroadcast(dy, weight.shape[:1])


def numpy_matmul(a: Array, b: Array) -> Array:
    """a @ b, in float64 if the sums are long: NumPy may add their terms one after another."""
    dtype = dtypes.accumulator(a.dtype, a.shape[-1])
    return np.asarray(a.astype(dtype, copy=False) @ b.astype(dtype, copy=False))


def as_rows(x: _Array) -> _Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
