"""Ops that ONNX lacks, or that runtimes lack for some types, in terms of others."""

import math
from typing import Any

import numpy as np

from lionet._array.elementwise import copysign, isinf, where
from lionet._array.operands import as_tensor, cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.op import Op
from lionet._engine.ops import arithmetic, functions, logic, reductions
from lionet._engine.ops.elementwise import Where, widened
from lionet._engine.ops.lookup import AddRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._onnx.exporter.rules.table import substitute

_NARROW = (dtypes.bool_, dtypes.uint8)
_ON_NUMBERS = (
    *arithmetic.Arithmetic.__subclasses__(),
    *(arithmetic.Maximum, arithmetic.Minimum, arithmetic.Sign, logic.Less, logic.LessEqual, MatMul, AddRows),
    *(reductions.Sum, reductions.Product, reductions.Max, reductions.Min, reductions.CumulativeSum, reductions.ArgSort),
)


@substitute(*_ON_NUMBERS, logic.Equal, when=lambda _, x, *others: x.dtype in _NARROW)
def _in_int32(op: Op, *xs: Tensor) -> Tensor:
    y = op(*(cast(x, dtypes.int32) if x.dtype in _NARROW else x for x in xs))
    return cast(y, xs[0].dtype) if y.dtype == dtypes.int32 else y


@substitute(Where, when=lambda _, condition, a, b: a.dtype == dtypes.bool_)
def _boolean_where(_: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (condition & a) | (~condition & b)


@substitute(arithmetic.Relu, when=lambda _, x: x.dtype in dtypes.INTEGERS)
def _integer_relu(_: Op, x: Tensor) -> Tensor:
    return where(x > 0, x, 0)


substitute(logic.NotEqual)(lambda _, a, b: ~(a == b))
substitute(arithmetic.ReluGrad)(lambda _, x, activation: where(activation <= 0, 0, x))
substitute(arithmetic.Trunc)(lambda _, x: where(x < 0, arithmetic.Ceil()(x), arithmetic.Floor()(x)))


@substitute(arithmetic.FloorDivide, when=lambda _, a, b: dtypes.is_float(a.dtype))
def _floor_divide(_: Op, a: Tensor, b: Tensor) -> Tensor:
    top, bottom = widened(a), widened(b)
    rest = top % bottom
    return cast(where(b == 0, top / bottom, where(isinf(rest), -1, arithmetic.Round()((top - rest) / bottom))), a.dtype)


@substitute(functions.MathFunction, when=lambda op, x: hasattr(op, "decompose"))
def _decomposed(op: Any, x: Tensor) -> Tensor:
    return cast(op.decompose(widened(x)), x.dtype)


@substitute(functions.Atan2)
def _atan2(_: Op, rise: Tensor, run: Tensor) -> Tensor:
    y, x = widened(rise), widened(run)
    slope = where(y.abs() == x.abs(), cast(y != 0, y.dtype), (y / x).abs())
    angle = functions.Atan()(slope)
    return cast(copysign(where(copysign(1.0, x) < 0, math.pi - angle, angle), y), rise.dtype)


@substitute(logic.ShiftLeft, logic.ShiftRight)
def _shift(op: Any, x: Tensor, count: Tensor) -> Tensor:
    """ONNX shifts only unsigned numbers."""
    is_left, wide = isinstance(op, logic.ShiftLeft), cast(x, dtypes.int64)
    limit = min(8 * x.dtype.itemsize, 64 if is_left else 63)
    is_within = (count >= 0) & (count < limit)
    rows = cast(where(is_within, count, 0), dtypes.int64)
    powers = Take()(as_tensor(1 << np.arange(64), x.device), rows.flatten()).reshape(rows.shape)
    shifted = (
        where(is_within, wide * powers, 0) if is_left else where(is_within, wide // powers, where(wide < 0, -1, 0))
    )
    return cast(shifted, x.dtype)
