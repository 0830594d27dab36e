"""The code for each element-wise op. Registers hold half-precision numbers as float32."""

import functools
import operator
from collections.abc import Callable
from typing import TypeAlias

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.compiler import Code
from lionet._engine.devices.cpu.codegen.values import INT16, IRType, Register
from lionet._engine.devices.cpu.kernels import bfloat16, float16, transcendental
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.ops import arithmetic, functions, logic
from lionet._engine.ops.elementwise import Cast, Copy, Elementwise, Where

Emitter: TypeAlias = Callable[..., Register]

# Their result is zero or, but for its sign, one of their inputs.
_EXACT = (Where, arithmetic.Relu, arithmetic.ReluGrad, arithmetic.Negative, arithmetic.Abs)


def has_code(op: Elementwise) -> bool:
    return isinstance(op, Cast) or type(op) in _EMITTERS


def apply(k: Kernel, op: Elementwise, dtype: DType, *inputs: Register) -> Register:
    """`dtype` is the result's."""
    if isinstance(op, Cast):
        return rounded(convert(inputs[0], dtypes.working(dtype)), dtype)
    inputs = tuple(k.unify(*inputs)) if not isinstance(op, Where) else inputs
    result = _EMITTERS[type(op)](*inputs)
    is_exact = isinstance(op, _EXACT) and all(isinstance(x, bfloat16.Widened) for x in inputs if x.type.is_float)
    return bfloat16.exact(result) if is_exact and dtype == dtypes.bfloat16 else rounded(result, dtype)


# Types


def stored_as(dtype: DType) -> DType:
    """The type that memory is read and written in."""
    return dtypes.uint8 if dtype == dtypes.bool_ else INT16 if dtype in dtypes.HALVES else dtype


def from_memory(stored: Register, dtype: DType) -> Register:
    if dtype == dtypes.bool_:
        return stored.differs(0)
    if dtype == dtypes.float16:
        return float16.widen(stored)
    if dtype == dtypes.bfloat16:
        return bfloat16.widen(stored)
    return stored


def to_memory(x: Register, dtype: DType) -> Register:
    if dtype == dtypes.bool_:
        return x.converted("zext", dtypes.uint8)
    if dtype == dtypes.float16:
        return float16.narrow(x)
    if dtype == dtypes.bfloat16:
        return bfloat16.narrow(x)
    return x


def rounded(x: Register, dtype: DType) -> Register:
    """As it would be after a store, so that a value is the same whether it is kept or computed again."""
    if dtype == dtypes.bfloat16:
        return bfloat16.rounded(x)
    return float16.widen(float16.narrow(x)) if dtype == dtypes.float16 else x


def convert(x: Register, dtype: DType) -> Register:
    source, k = x.type, x.k
    if source.dtype == dtype:
        return x
    if dtype == dtypes.bool_:
        return x.differs(0)
    widens = dtype.itemsize > source.dtype.itemsize or source.dtype == dtypes.bool_
    if dtypes.is_float(dtype):
        if source.is_float:
            return x.converted("fpext" if widens else "fptrunc", dtype)
        return x.converted("sitofp" if source.is_signed else "uitofp", dtype)
    if not source.is_float:
        return x.converted("trunc" if not widens else "sext" if source.is_signed else "zext", dtype)
    low, high = dtypes.limits(dtype)
    inside = k.select((x > low) & (x < high), x, 0).converted("fptoui" if dtype == dtypes.uint8 else "fptosi", dtype)
    return k.select(x >= high, high, k.select(x <= low, low, inside))


# Ops


def _call_libm(name: str, *inputs: Register) -> Register:
    """A function of the C library, lane by lane: for those too rare to deserve vector code."""
    k, kind = inputs[0].k, inputs[0].type
    assert isinstance(k, Kernel)
    name += "f" if kind.dtype == dtypes.float32 else ""
    function, scalar = k.argument(Code(name, is_generated=False), key=name), IRType.of(kind.dtype, 1)
    if kind.lanes == 1:
        return k.call(function, *inputs, result=scalar)
    result = k.constant(0, kind)
    for lane in range(kind.lanes):
        element = k.call(function, *(x.lane(lane) for x in inputs), result=scalar)
        result = k.effect(f"insertelement {result}, {element}, i32 {lane}", kind)
    return result


def _divmod(a: Register, b: Register) -> tuple[Register, Register]:
    """The quotient rounded down, and the remainder."""
    k = a.k
    if a.type.is_float:
        truncated = _call_libm("fmod", a, b)
        is_below = truncated.differs(0) & ((b < 0) ^ (truncated < 0))
        exact = (a - truncated) / b
        quotient = k.intrinsic("rint", k.select(is_below, exact - 1, exact))
        quotient = k.select(quotient.equals(0), k.intrinsic("copysign", quotient, a / b), quotient)
        remainder = k.select(truncated.equals(0), k.intrinsic("copysign", truncated, b), truncated)
        return k.select(b.equals(0), a / b, quotient), k.select(is_below, truncated + b, remainder)
    # The processor traps on a division by zero, and on that of the least integer by -1.
    is_risky = b.equals(0) | b.equals(-1) if a.type.is_signed else b.equals(0)
    divisor = k.select(is_risky, 1, b)
    quotient = a.binary("sdiv" if a.type.is_signed else "udiv", divisor)
    truncated = a - quotient * divisor
    is_below = truncated.differs(0) & ((b < 0) ^ (truncated < 0))
    quotient = k.select(is_risky, a * b, k.select(is_below, quotient - 1, quotient))
    return quotient, k.select(is_below, truncated + b, truncated)


def _power(base: Register, exponent: Register) -> Register:
    if base.type.dtype == dtypes.float64:
        return _call_libm("pow", base, exponent)
    if base.type.is_float:
        return transcendental.power(base, exponent)
    k = base.k
    assert isinstance(k, Kernel)
    result, square, bits = (k.variable(x) for x in (k.constant(1, base.type), base, exponent))
    for _ in k.loop(8 * base.type.dtype.itemsize):
        result.set(k.select((bits.get() & 1).equals(1), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return k.select((exponent < 0) & _absolute(base).differs(1), 0, result.get())


def _maximum(a: Register, b: Register) -> Register:
    return a.k.select((a > b) | a.differs(a), a, b)


def _minimum(a: Register, b: Register) -> Register:
    return a.k.select((a < b) | a.differs(a), a, b)


def _absolute(x: Register) -> Register:
    return x.k.intrinsic("fabs", x) if x.type.is_float else x.k.select(x < 0, -x, x)


def _sign(x: Register) -> Register:
    return x.k.select(x > 0, 1, x.k.select(x < 0, -1, x.k.select(x.equals(0), 0, x)))


def _relu(x: Register) -> Register:
    return x.k.select(x < 0, 0, x)


def _relu_grad(x: Register, gate: Register) -> Register:
    return x.k.select(gate <= 0, 0, x)


def _where(condition: Register, a: Register, b: Register) -> Register:
    return condition.k.select(condition, a, b)


def _shift(shift: Emitter, x: Register, count: Register) -> Register:
    k, width = x.k, 8 * x.type.dtype.itemsize
    is_within = (count >= 0) & (count < width)
    return k.select(is_within, shift(x, count & (width - 1)), shift(shift(x, width - 1), 1))


def _scramble(bits: Register) -> Register:
    for shift, multiplier in logic.SplitMix64.rounds:
        bits = (bits ^ bits.binary("lshr", shift)) * multiplier
    return bits


def _libm(name: str) -> Emitter:
    return functools.partial(_call_libm, name)


def _intrinsic(name: str) -> Emitter:
    return lambda x: x.k.intrinsic(name, x)


_EMITTERS: dict[type[Elementwise], Emitter] = {
    Copy: lambda x: x,
    Where: _where,
    arithmetic.Add: operator.add,
    arithmetic.Subtract: operator.sub,
    arithmetic.Multiply: operator.mul,
    arithmetic.Divide: operator.truediv,
    arithmetic.FloorDivide: lambda a, b: _divmod(a, b)[0],
    arithmetic.Remainder: lambda a, b: _divmod(a, b)[1],
    arithmetic.Power: _power,
    arithmetic.Maximum: _maximum,
    arithmetic.Minimum: _minimum,
    arithmetic.Negative: operator.neg,
    arithmetic.Abs: _absolute,
    arithmetic.Relu: _relu,
    arithmetic.ReluGrad: _relu_grad,
    arithmetic.Sign: _sign,
    arithmetic.Floor: _intrinsic("floor"),
    arithmetic.Ceil: _intrinsic("ceil"),
    arithmetic.Trunc: _intrinsic("trunc"),
    arithmetic.Round: _intrinsic("rint"),
    functions.Sqrt: _intrinsic("sqrt"),
    functions.Exp: transcendental.exp,
    functions.Expm1: transcendental.expm1,
    functions.Log: transcendental.log,
    functions.Log1p: transcendental.log1p,
    functions.Tanh: transcendental.tanh,
    functions.Sigmoid: transcendental.sigmoid,
    functions.Erf: lambda x: _call_libm("erf", x) if x.type.dtype == dtypes.float64 else transcendental.erf(x),
    functions.Sin: _libm("sin"),
    functions.Cos: _libm("cos"),
    functions.Tan: _libm("tan"),
    functions.Asin: _libm("asin"),
    functions.Acos: _libm("acos"),
    functions.Atan: _libm("atan"),
    functions.Atan2: _libm("atan2"),
    functions.Sinh: _libm("sinh"),
    functions.Cosh: _libm("cosh"),
    functions.Asinh: _libm("asinh"),
    functions.Acosh: _libm("acosh"),
    functions.Atanh: _libm("atanh"),
    logic.Equal: Register.equals,
    logic.NotEqual: Register.differs,
    logic.Less: operator.lt,
    logic.LessEqual: operator.le,
    logic.And: operator.and_,
    logic.Or: operator.or_,
    logic.Xor: operator.xor,
    logic.Invert: operator.invert,
    logic.ShiftLeft: functools.partial(_shift, operator.lshift),
    logic.ShiftRight: functools.partial(_shift, operator.rshift),
    logic.SplitMix64: _scramble,
}
