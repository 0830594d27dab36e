"""What autocast does to ops. An op names one of the rules here as its `autocast`, or else runs in its inputs' types."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lionet._engine.core import Array, DType, Grads, Spec, Tensor, dtypes
from lionet._engine.core.context import Precision, changed, context
from lionet._engine.core.op import Autocasted, Op
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.elementwise import Cast, widened


def are_eligible(inputs: Sequence[Tensor]) -> bool:
    """Autocast leaves float64 and integers alone."""
    return all(x.dtype in dtypes.AUTOCAST for x in inputs)


def in_float32(op: Op, precision: Precision, inputs: tuple[Tensor, ...]) -> Autocasted:
    """For sums, and for results that need more range or more digits than half precision has."""
    return op, tuple(map(widened, inputs))


def in_half_precision(op: Op, precision: Precision, inputs: tuple[Tensor, ...]) -> Autocasted:
    return op, as_operands(*inputs)


def as_mixed_gemm(op: Op, precision: Precision, inputs: tuple[Tensor, ...]) -> Autocasted:
    """For an op that is a GEMM on its first two inputs, and perhaps adds a bias."""
    return MixedGemm(op, precision) if are_eligible(inputs) else op, inputs


@dataclass(frozen=True)
class Gemm(Op):
    """Sums of products of two operands. With `wide`, half-precision operands give their float32 sums unrounded."""

    wide: bool = field(default=False, kw_only=True)
    autocast = as_mixed_gemm

    def result_dtype(self, a: Spec, b: Spec) -> DType:
        dtype = self.common_dtype(a, b)
        return dtypes.working(dtype) if self.wide else dtype


@dataclass(frozen=True)
class MixedGemm(Composite):
    """`op` with its operands rounded to half precision. A bias is added to the float32 sums, which are rounded last.

    The casts are a part of this op, so that they fuse with the GEMM in eager mode too, and the tape keeps no copy of
    a weight.
    """

    op: Op
    precision: Precision

    @property
    def name(self) -> str:
        return self.op.name

    def infer(self, *inputs: Any) -> Spec:
        result = self.op.infer(*(Spec(x.shape, self.precision.operands) for x in inputs))
        assert isinstance(result, Spec)
        return Spec(result.shape, self.precision.result)

    def reference(self, a: Array, b: Array, *bias: Array) -> Any:
        return self.op.reference(*(rounded(x, self.precision.operands) for x in (a, b)), *bias)

    def decompose(self, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        operands, result = self.precision
        if isinstance(self.op, Gemm):
            return _cast(replace(self.op, wide=result != operands)(_cast(a, operands), _cast(b, operands)), result)
        assert isinstance(self.op, Composite)
        with changed(autocast=Precision(operands, dtypes.float32 if bias else result)):
            y = self.op.decompose(a, b, *bias)
        assert isinstance(y, Tensor)
        return _cast(y, result)

    def grad(self, dy: Tensor, y: Tensor, *inputs: Tensor) -> Grads:
        """Each gradient goes from the float32 sums straight to its input's type, so a weight's is never rounded."""

        def gradient(compute: Callable[[], Tensor], dtype: DType) -> Tensor:
            with changed(autocast=Precision(self.precision.operands, dtype)):
                return _cast(compute(), dtype)

        lazy = self.op.grad(dy, y, *inputs)
        return [partial(gradient, compute, x.dtype) for compute, x in zip(lazy, inputs, strict=True)]  # type: ignore[arg-type]

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return self.op.flops(inputs, results)


def as_operands(*tensors: Tensor) -> tuple[Tensor, ...]:
    """In the type that GEMMs take under autocast, if that is on."""
    if context.autocast is None or any(x.dtype == dtypes.float64 for x in tensors):
        return tensors
    return tuple(_cast(x, context.autocast.operands) if dtypes.is_float(x.dtype) else x for x in tensors)


def unrounded() -> AbstractContextManager[None]:
    """Inside this block, GEMMs under autocast give their float32 sums."""
    return changed(autocast=context.autocast and context.autocast._replace(result=dtypes.float32))


def rounded(x: Array, dtype: DType | None) -> Array:
    """The nearest numbers that `dtype` has, in the type of `x`."""
    return x if dtype is None else x.astype(dtype).astype(x.dtype)


def _cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else Cast(dtype)(x)
