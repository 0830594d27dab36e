"""Matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._engine.core import Array, Grads, Spec, Tensor, dtypes
from lionet._engine.core.op import Sample, primitive
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.precision import Gemm, as_mixed_gemm
from lionet._engine.ops.views import broadcast_shapes, unbroadcast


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
        for_bias = [lambda: unbroadcast(dy, weight.shape[:1]) for _ in bias]
        return lambda: dy @ weight, lambda: as_rows(dy).T @ as_rows(x), *for_bias

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * results[0].size * inputs[0].shape[-1]


def numpy_matmul(a: Array, b: Array) -> Array:
    """a @ b, in float64 if the sums are long: NumPy may add their terms one after another."""
    dtype = dtypes.accumulator(a.dtype, a.shape[-1])
    return np.asarray(a.astype(dtype, copy=False) @ b.astype(dtype, copy=False))


def as_rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
