"""Element-wise functions. They broadcast, and a Python scalar takes the type of the tensor operand."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._array.functions import exp, log, log1p, sqrt
from lionet._array.operands import alias, as_float, as_integer, as_tensor, beside, cast, promoted, promoted_pair
from lionet._engine.core import DType, Tensor, TensorLike, dtypes
from lionet._engine.core.handles import value_of
from lionet._engine.core.op import Op
from lionet._engine.ops import arithmetic, functions, logic
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import Where, widened
from lionet._host.errors import ArgumentError

# Arithmetic


def _numbers(*operands: TensorLike) -> list[Tensor]:
    """Operands of one type, with truth values counted as 0 and 1."""
    tensors = promoted(*operands)
    return [cast(x, dtypes.int64) for x in tensors] if tensors[0].dtype == dtypes.bool_ else tensors


def add(a: TensorLike, b: TensorLike) -> Tensor:
    """a + b. As in NumPy, the sum of two truth values is their `or`."""
    a, b = promoted_pair(a, b)
    return logic.Or()(a, b) if a.dtype == dtypes.bool_ else arithmetic.Add()(a, b)


def subtract(a: TensorLike, b: TensorLike) -> Tensor:
    """a - b."""
    return arithmetic.Subtract()(*promoted_pair(a, b))


def multiply(a: TensorLike, b: TensorLike) -> Tensor:
    """a * b. As in NumPy, the product of two truth values is their `and`."""
    x, y = promoted_pair(a, b)
    return logic.And()(x, y) if x.dtype == dtypes.bool_ else _scaled(arithmetic.Multiply(), (a, b), (x, y))


def divide(a: TensorLike, b: TensorLike) -> Tensor:
    """a / b. Integers give float32."""
    return _scaled(arithmetic.Divide(), (a, b), promoted_pair(a, b, floating=True))


def _scaled(op: Op, given: Sequence[TensorLike], operands: Sequence[Tensor]) -> Tensor:
    """A factor or a count may not fit in half precision where the result does, so it takes part as float32."""
    dtype, device = value_of(operands[0]).dtype, value_of(operands[0]).device
    if dtype not in dtypes.HALVES or not any(map(_is_number_or_count, given)):
        return op(*operands)
    exact = (
        promoted(item, at_least=dtypes.float32, device=device)[0] if _is_number_or_count(item) else operand
        for item, operand in zip(given, operands, strict=True)
    )
    return _in_float32(*exact, op=op, dtype=dtype)


def _is_number_or_count(x: TensorLike) -> bool:
    if isinstance(x, Tensor | np.ndarray):
        return x.dtype in (dtypes.int32, dtypes.int64)
    return isinstance(x, int | float | np.number)


@fused
def _in_float32(a: Tensor, b: Tensor, *, op: Op, dtype: DType) -> Tensor:
    return cast(op(widened(a), widened(b)), dtype)


def floor_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """a // b, the quotient rounded down. An integer divided by zero gives 0."""
    return arithmetic.FloorDivide()(*_numbers(a, b))


def remainder(a: TensorLike, b: TensorLike) -> Tensor:
    """a % b, with the sign of `b`."""
    return arithmetic.Remainder()(*_numbers(a, b))


def pow(base: TensorLike, exponent: TensorLike) -> Tensor:
    """base ** exponent. Integers to a negative power raise if that is a number, and else round towards zero."""
    x, power = _numbers(base, exponent)
    if isinstance(exponent, int | float):
        if exponent < 0 and not dtypes.is_float(x.dtype):
            raise ArgumentError(f"integers have no power of {exponent}; convert them to a floating-point type first")
        if exponent == 2:
            return x * x
        if exponent == 3:
            return x * x * x
        if exponent == 0.5:
            return sqrt(x)
        if exponent == -0.5:
            return 1 / sqrt(x)
    return arithmetic.Power()(x, power)


def negative(x: TensorLike) -> Tensor:
    """-x."""
    return arithmetic.Negative()(as_tensor(x))


def positive(x: TensorLike) -> Tensor:
    """+x, which is another handle on the same elements."""
    return alias(as_tensor(x))


def abs(x: TensorLike) -> Tensor:
    """The size of each element. Its gradient at zero is zero."""
    x = as_tensor(x)
    return alias(x) if x.dtype == dtypes.bool_ else arithmetic.Abs()(x)


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    return arithmetic.Sign()(as_tensor(x))


def copysign(size: TensorLike, sign: TensorLike) -> Tensor:
    """The size of one number with the sign of another. -0.0 counts as negative, and NaN as positive."""
    size, sign = promoted(size, sign, floating=True)
    return where((sign < 0) | (1 / sign.detach() < 0), -abs(size), abs(size))


def square(x: TensorLike) -> Tensor:
    """x * x."""
    x = as_tensor(x)
    return x * x


def reciprocal(x: TensorLike) -> Tensor:
    """1 / x. Unlike in NumPy, integers give float32."""
    return divide(1, x)


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """The greater of each pair. NaN wins, and a tie shares the gradient."""
    return arithmetic.Maximum()(*promoted(a, b))


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """The lesser of each pair. NaN wins, and a tie shares the gradient."""
    return arithmetic.Minimum()(*promoted(a, b))


def relu(x: TensorLike) -> Tensor:
    """max(x, 0). NaN stays, and the gradient at zero is zero."""
    return arithmetic.Relu()(as_tensor(x))


def clip(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`x` held between two bounds. The gradient passes to `x` at the bounds as well."""
    result = alias(beside(x, min, max))
    for bound, is_within in ((min, greater_equal), (max, less_equal)):
        if bound is not None:
            result = where(is_within(result, bound) | isnan(result), result, bound)
    return result


def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """`a` where the condition holds, and `b` elsewhere."""
    device = next((x.device for x in (condition, a, b) if isinstance(x, Tensor)), None)
    return Where()(cast(as_tensor(condition, device), dtypes.bool_), *promoted(a, b, device=device))


# Rounding


def _rounded(op: Op, x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return op(x) if dtypes.is_float(x.dtype) else alias(x)


def floor(x: TensorLike) -> Tensor:
    """Round down to a whole number, in the same type."""
    return _rounded(arithmetic.Floor(), x)


def ceil(x: TensorLike) -> Tensor:
    """Round up to a whole number, in the same type."""
    return _rounded(arithmetic.Ceil(), x)


def trunc(x: TensorLike) -> Tensor:
    """Round towards zero to a whole number, in the same type."""
    return _rounded(arithmetic.Trunc(), x)


def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """Round to the given number of decimals. Ties go to the even neighbour."""
    x, decimals = as_tensor(x), as_integer(decimals, "decimals")
    if decimals == 0 or (decimals > 0 and not dtypes.is_float(x.dtype)):
        return _rounded(arithmetic.Round(), x)
    if not -308 <= decimals <= 308:
        raise ArgumentError(f"round takes from -308 to 308 decimals, not {decimals}")
    scale = 10.0**decimals
    wide = cast(x, dtypes.working(x.dtype) if dtypes.is_float(x.dtype) else dtypes.float64)
    whole = arithmetic.Round()(wide * scale if decimals > 0 else wide / 10.0**-decimals)
    return cast(whole / scale if decimals > 0 else whole * 10.0**-decimals, x.dtype)


# Smooth functions


def log2(x: TensorLike) -> Tensor:
    """The logarithm to base 2."""
    return _logarithm(x, 2)


def log10(x: TensorLike) -> Tensor:
    """The logarithm to base 10."""
    return _logarithm(x, 10)


def _logarithm(x: TensorLike, base: int) -> Tensor:
    x = as_float(x)
    return cast(log(cast(x, dtypes.float64)) / math.log(base), x.dtype)  # wide, so that powers come out whole


def atan2(rise: TensorLike, run: TensorLike) -> Tensor:
    """The angle of the point (run, rise), from -pi to pi."""
    return functions.Atan2()(*promoted(rise, run, floating=True))


def hypot(a: TensorLike, b: TensorLike) -> Tensor:
    """sqrt(a * a + b * b), without overflow."""
    a, b = map(abs, promoted(a, b, floating=True))
    larger = maximum(a, b).detach()
    scale = where((larger > 0) & isfinite(larger), larger, 1)  # so that the squares cannot overflow
    return where(isinf(a) | isinf(b), math.inf, scale * sqrt(square(a / scale) + square(b / scale)))


def logaddexp(a: TensorLike, b: TensorLike) -> Tensor:
    """log(exp(a) + exp(b)), without overflow."""
    a, b = promoted(a, b, floating=True)
    first_wins = a >= b
    larger, smaller = where(first_wins, a, b), where(first_wins, b, a)
    return larger + log1p(exp(where(isinf(larger) & ~isnan(smaller), -math.inf, smaller - larger)))


# Comparisons


def _comparable(a: TensorLike, b: TensorLike) -> list[Tensor]:
    """Operands of one type, widened if a Python integer would not fit in it."""
    for x, number in ((a, b), (b, a)):
        if isinstance(x, Tensor) and isinstance(number, int) and x.dtype in dtypes.INTEGERS:
            low, high = dtypes.limits(x.dtype)
            if not low <= number <= high:
                return promoted(a, b, at_least=dtypes.int64)
    return promoted(a, b)


def equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a == b, for each element."""
    return logic.Equal()(*_comparable(a, b))


def not_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a != b, for each element. NaN differs from everything."""
    return logic.NotEqual()(*_comparable(a, b))


def less(a: TensorLike, b: TensorLike) -> Tensor:
    """a < b, for each element."""
    return logic.Less()(*_comparable(a, b))


def less_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a <= b, for each element."""
    return logic.LessEqual()(*_comparable(a, b))


def greater(a: TensorLike, b: TensorLike) -> Tensor:
    """a > b, for each element."""
    return logic.Less()(*_comparable(b, a))


def greater_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a >= b, for each element."""
    return logic.LessEqual()(*_comparable(b, a))


def isnan(x: TensorLike) -> Tensor:
    """Whether each element is NaN."""
    x = as_tensor(x)
    return x != x


def isinf(x: TensorLike) -> Tensor:
    """Whether each element is infinite, of either sign."""
    return abs(as_float(x)) == math.inf


def isfinite(x: TensorLike) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return abs(as_float(x)) < math.inf


def nan_to_num(x: TensorLike, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and infinities by finite numbers. Infinities become the extremes of the type, unless given."""
    x = as_tensor(x)
    if not dtypes.is_float(x.dtype):
        return alias(x)
    greatest = dtypes.greatest_finite(x.dtype)
    finite = where(x == math.inf, greatest if posinf is None else posinf, where(isnan(x), nan, x))
    return where(x == -math.inf, -greatest if neginf is None else neginf, finite)


def isclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """Whether abs(a - b) <= atol + rtol * abs(b). An infinity is close only to itself, and NaN to nothing."""
    a, b = promoted(a, b, floating=True)
    return (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b))


# Truth values and bits


def _truths(*operands: TensorLike) -> list[Tensor]:
    return [cast(x, dtypes.bool_) for x in promoted(*operands)]


def logical_and(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether both are other than zero."""
    return logic.And()(*_truths(a, b))


def logical_or(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether either is other than zero."""
    return logic.Or()(*_truths(a, b))


def logical_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether just one of the two is other than zero."""
    return logic.Xor()(*_truths(a, b))


def logical_not(x: TensorLike) -> Tensor:
    """Whether each element is zero."""
    return logic.Invert()(*_truths(x))


def bitwise_and(a: TensorLike, b: TensorLike) -> Tensor:
    """a & b, for integers and truth values."""
    return logic.And()(*promoted(a, b))


def bitwise_or(a: TensorLike, b: TensorLike) -> Tensor:
    """a | b, for integers and truth values."""
    return logic.Or()(*promoted(a, b))


def bitwise_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """a ^ b, for integers and truth values."""
    return logic.Xor()(*promoted(a, b))


def bitwise_left_shift(a: TensorLike, b: TensorLike) -> Tensor:
    """a << b. A count that is negative, or as large as the type is wide, gives 0."""
    return logic.ShiftLeft()(*promoted(a, b))


def bitwise_right_shift(a: TensorLike, b: TensorLike) -> Tensor:
    """a >> b, which keeps the sign. A count that is negative or too large shifts every bit out."""
    return logic.ShiftRight()(*promoted(a, b))


def bitwise_invert(x: TensorLike) -> Tensor:
    """~x, which for truth values is `not`."""
    return logic.Invert()(as_tensor(x))
