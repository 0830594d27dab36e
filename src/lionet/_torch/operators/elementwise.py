"""Arithmetic, comparisons, logic and functions of single elements."""

import math
from collections.abc import Callable
from typing import Any

from lionet._array import elementwise, functions
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.views import filled
from lionet._host.errors import ShapeError
from lionet._torch.operators.operands import Operand, floating, promoted, scaled
from lionet._torch.operators.registry import Converter, converts


def _of_floats(function: Callable[[Tensor], Tensor]) -> Converter:
    return lambda x: function(floating(x))


def _of_promoted(function: Callable[..., Tensor], *, floating: bool = False) -> Converter:
    return lambda *operands: function(*promoted(*operands, floating=floating))


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "expm1", "log", "log1p"),
    *("sigmoid", "sin", "sinh", "sqrt", "tan", "tanh"),
):
    converts(_name)(_of_floats(getattr(functions, _name)))
for _name in ("log2", "log10", "reciprocal"):
    converts(_name)(_of_floats(getattr(elementwise, _name)))
for _name in ("abs", "ceil", "floor", "trunc", "round", "round.decimals", "isnan", "isinf", "isfinite", "logical_not"):
    converts(_name)(getattr(elementwise, _name.partition(".")[0]))
for _name in ("maximum", "minimum", "logical_and", "logical_or", "logical_xor"):
    converts(_name)(_of_promoted(getattr(elementwise, _name)))
for _name in ("atan2", "hypot", "logaddexp"):
    converts(_name)(_of_promoted(getattr(elementwise, _name), floating=True))
for _name, _function in {
    "mul": elementwise.multiply,
    "remainder": elementwise.remainder,
    "eq": elementwise.equal,
    "ne": elementwise.not_equal,
    "lt": elementwise.less,
    "le": elementwise.less_equal,
    "gt": elementwise.greater,
    "ge": elementwise.greater_equal,
    "bitwise_and": elementwise.bitwise_and,
    "bitwise_or": elementwise.bitwise_or,
    "bitwise_xor": elementwise.bitwise_xor,
    "__lshift__": elementwise.bitwise_left_shift,
    "__rshift__": elementwise.bitwise_right_shift,
}.items():
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(_of_promoted(_function))

converts("neg")(elementwise.negative)
converts("bitwise_not")(elementwise.bitwise_invert)
converts("bitwise_left_shift.Tensor")(_of_promoted(elementwise.bitwise_left_shift))
converts("bitwise_right_shift.Tensor")(_of_promoted(elementwise.bitwise_right_shift))
converts("remainder.Scalar_Tensor")(_of_promoted(elementwise.remainder))
converts("floor_divide", "floor_divide.Scalar")(_of_promoted(elementwise.floor_divide))
converts("copysign.Tensor", "copysign.Scalar")(_of_promoted(elementwise.copysign, floating=True))


@converts("add.Tensor", "add.Scalar")
def add(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    a, b = promoted(a, b)
    return elementwise.add(a, scaled(b, alpha))


@converts("sub.Tensor", "sub.Scalar")
def sub(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    a, b = promoted(a, b)
    return elementwise.subtract(a, scaled(b, alpha))


@converts("rsub.Tensor", "rsub.Scalar")
def rsub(a: Operand, b: Operand, alpha: float) -> Tensor:
    return sub(b, a, alpha)


@converts("div.Tensor", "div.Scalar", "true_divide.Tensor", "div.Tensor_mode", "div.Scalar_mode")
def div(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    a, b = promoted(a, b, floating=rounding_mode is None)
    if rounding_mode is None:
        return elementwise.divide(a, b)
    if rounding_mode == "floor":
        return elementwise.floor_divide(a, b)
    quotient: Tensor = a // b
    if dtypes.is_float(quotient.dtype):
        return elementwise.trunc(a / b)
    return where((quotient < 0) & (a % b != 0), quotient + 1, quotient)


@converts("fmod.Tensor", "fmod.Scalar")
def fmod(a: Any, b: Any) -> Tensor:
    """The remainder with the sign of `a`."""
    a, b = promoted(a, b)
    rest = elementwise.remainder(where(a < 0, -a, a), abs(b))
    return where(a < 0, -rest, rest)


@converts("pow.Tensor_Tensor", "pow.Scalar")
def tensor_power(base: Operand, exponent: Tensor) -> Tensor:
    """In half precision, the exponent's gradient would be rounded three times before it is summed."""
    base, exponent = promoted(base, exponent)
    return elementwise.pow(widened(base) if isinstance(base, Tensor) else base, widened(exponent))


@converts("ldexp.Tensor")
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    x, exponent = map(widened, promoted(x, exponent, floating=True))
    return x * elementwise.pow(2, exponent)


@converts("pow.Tensor_Scalar")
def power(x: Tensor, exponent: float) -> Tensor:
    return elementwise.pow(*promoted(x, exponent))


@converts("rsqrt")
def rsqrt(x: Tensor) -> Tensor:
    return 1 / widened(floating(x)).sqrt()


@converts("exp2")
def exp2(x: Tensor) -> Tensor:
    return 2 ** floating(x)


@converts("erfc")
def erfc(x: Tensor) -> Tensor:
    """In float64, so that the difference keeps float32's digits down to about 1e-9."""
    return 1 - functions.erf(cast(x, dtypes.float64))


@converts("sign", "sgn")
def sign(x: Tensor) -> Tensor:
    return x.copy() if x.dtype == dtypes.bool_ else where(elementwise.isnan(x), 0, elementwise.sign(x))


@converts("signbit")
def signbit(x: Tensor) -> Tensor:
    return elementwise.copysign(1, x) < 0


@converts("nan_to_num")
def nan_to_num(x: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Tensor:
    return elementwise.nan_to_num(x, nan or 0.0, posinf, neginf)


@converts("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor")
def clamp(x: Tensor, low: Operand | None, high: Operand | None = None) -> Tensor:
    return elementwise.clip(*promoted(x, low, high))


@converts("clamp_max", "clamp_max.Tensor")
def clamp_max(x: Tensor, high: Operand) -> Tensor:
    return clamp(x, None, high)


@converts("where.self")
def choose(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return where(condition, *promoted(a, b))


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, cast(value, x.dtype) if isinstance(value, Tensor) else filled(value, x, ()), x)


@converts("xlogy.Tensor")
def xlogy(x: Any, y: Any) -> Tensor:
    """x * log(y), and 0 where x is. There too, x gets the gradient log(y) if that is finite."""
    x, y = promoted(x, y, floating=True)
    return elementwise.multiply(x, functions.log(where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y)))


@converts("_assert_async", "_assert_async.msg")
def check(condition: Tensor, message: str = "an assertion of the PyTorch model failed") -> None:
    CheckRange(range(1), message=message)(cast(condition == 0, dtypes.int64))


@converts("_assert_scalar")
def check_scalar(condition: bool, message: str) -> None:
    if not condition:
        raise ShapeError(message)
