"""The C for each element-wise op. Variables hold half-precision numbers as float32."""

import math
from collections.abc import Callable

import numpy as np

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.ops import arithmetic, functions, logic
from lionet._engine.ops.elementwise import Cast, Copy, Elementwise, Where

_NAMES = {"bool": "bool", "uint8": "u8", "int32": "i32", "int64": "i64", "float32": "f32", "float64": "f64"}


def has_code(op: Elementwise) -> bool:
    return isinstance(op, Cast) or type(op) in _EMITTERS


def apply(k: GpuKernel, op: Elementwise, dtype: DType, *inputs: str, source: DType | None = None) -> str:
    """`dtype` is the result's, and `source` that of a cast's input."""
    if isinstance(op, Cast):
        assert source is not None
        expression = _converted(inputs[0], source, dtype)
    elif not isinstance(emitter := _EMITTERS[type(op)], str):
        expression = emitter(k, dtype, *inputs)
    elif dtype in dtypes.INTEGERS and type(op) in _WRAPPING:
        expression = _wrapped(emitter, dtype, *inputs)
    else:
        expression = emitter.format(*inputs)
    if dtype in dtypes.HALVES:  # as it would be after a store, so that it is the same whether kept or computed again
        expression = from_memory(to_memory(expression, dtype), dtype)
    return k.let(expression, kind(dtype))


# Types


def kind(dtype: DType) -> str:
    """The C type of a variable."""
    return _NAMES[dtypes.working(dtype).name]


def stored_kind(dtype: DType) -> str:
    return "u8" if dtype == dtypes.bool_ else "u16" if dtype in dtypes.HALVES else kind(dtype)


def from_memory(stored: str, dtype: DType) -> str:
    if dtype in dtypes.HALVES:
        return f"from_{dtype.name}({stored})"
    return f"{stored} != 0" if dtype == dtypes.bool_ else stored


def to_memory(x: str, dtype: DType) -> str:
    return f"to_{dtype.name}({x})" if dtype in dtypes.HALVES else x


def literal(number: float, dtype: DType) -> str:
    if dtype == dtypes.float64 and math.isfinite(number):
        return f"({float(number)!r})"
    if dtypes.is_float(dtype):
        return f"({kind(dtype)})FLOAT_OF({int(np.float32(number).view(np.uint32)):#x})"
    # C has no negative literals, and the least integer has no positive counterpart.
    return f"({kind(dtype)})({int(number) + 1} - 1)" if number < 0 else f"({kind(dtype)}){int(number)}"


def _converted(x: str, source: DType, dtype: DType) -> str:
    if dtype == dtypes.bool_:
        return f"{x} != 0"
    if dtypes.is_float(source) and dtype in dtypes.INTEGERS:
        low, high = (literal(limit, dtype) for limit in dtypes.limits(dtype))
        return f"{x} >= {high} ? {high} : {x} <= {low} ? {low} : {x} != {x} ? 0 : ({kind(dtype)}){x}"
    return f"({kind(dtype)}){x}"


def _wrapped(form: str, dtype: DType, *inputs: str) -> str:
    """Integer arithmetic that wraps around, which C promises only for unsigned types."""
    unsigned = "u64" if dtype == dtypes.int64 else "u32"
    return f"({kind(dtype)})({form.format(*(f'({unsigned}){x}' for x in inputs))})"


def multiply_add(a: str, b: str, total: str, dtype: DType) -> str:
    return f"fma({a}, {b}, {total})" if dtypes.is_float(dtype) else _wrapped("{0} * {1} + {2}", dtype, a, b, total)


class Total:
    """A running sum. In float32 it is Kahan's, which stays accurate over any number of terms without float64."""

    def __init__(self, k: GpuKernel, dtype: DType, start: str) -> None:
        self.k, self.dtype = k, dtypes.working(dtype)
        self.value = k.let(start, kind(dtype))
        self.excess = k.let("0", kind(dtype)) if self.dtype == dtypes.float32 else None

    def add(self, term: str) -> None:
        k = self.k
        term = k.let(f"{term} - {self.excess}", "f32") if self.excess else term
        total = apply(k, arithmetic.Add(), self.dtype, self.value, term)
        if self.excess:  # which only a finite sum has: that of an infinity would be NaN
            k.do(f"{self.excess} = {total} - {total} == 0 ? ({total} - {self.value}) - {term} : 0")
        k.do(f"{self.value} = {total}")


# Ops that take more than a line


def _divide_whole(k: GpuKernel, dtype: DType, a: str, b: str) -> tuple[str, str]:
    """The quotient rounded down, and the remainder."""
    number = kind(dtype)
    if dtypes.is_float(dtype):
        rest = k.let(f"fmod({a}, {b})", number)
        is_below = k.let(f"{rest} != 0 && ({b} < 0) != ({rest} < 0)", "bool")
        quotient = k.let(f"rint(({a} - {rest}) / {b} - ({is_below} ? 1 : 0))", number)
        return (
            f"{b} == 0 ? {a} / {b} : {quotient} == 0 ? copysign({quotient}, {a} / {b}) : {quotient}",
            f"{is_below} ? {rest} + {b} : {rest} == 0 ? copysign({rest}, {b}) : {rest}",
        )
    # A processor traps on a division by zero, and on that of the least integer by -1.
    is_risky = k.let(f"{b} == 0 || {b} == -1", "bool")
    divisor = k.let(f"{is_risky} ? 1 : {b}", number)
    rest = k.let(f"{a} % {divisor}", number)
    is_below = k.let(f"{rest} != 0 && ({b} < 0) != ({rest} < 0)", "bool")
    return (
        f"{is_risky} ? {_wrapped('{0} * {1}', dtype, a, b)} : {a} / {divisor} - ({is_below} ? 1 : 0)",
        f"{is_below} ? {rest} + {b} : {rest}",
    )


def _power(k: GpuKernel, dtype: DType, base: str, exponent: str) -> str:
    if dtypes.is_float(dtype):
        return f"pow({base}, {exponent})"
    result, square = k.let("1", "u64"), k.let(base, "u64")
    with k.loop(8 * dtype.itemsize) as bit:
        k.do(f"{result} *= {exponent} >> {bit} & 1 ? {square} : 1")
        k.do(f"{square} *= {square}")
    return f"{exponent} < 0 && {base} != 1 && {base} != -1 ? 0 : ({kind(dtype)}){result}"


def _absolute(k: GpuKernel, dtype: DType, x: str) -> str:
    return f"fabs({x})" if dtypes.is_float(dtype) else f"{x} < 0 ? {_wrapped('-{0}', dtype, x)} : {x}"


def _shift_left(k: GpuKernel, dtype: DType, x: str, count: str) -> str:
    return f"{count} >= 0 && {count} < {8 * dtype.itemsize} ? {_wrapped('{0} << {1}', dtype, x, count)} : 0"


def _shift_right(k: GpuKernel, dtype: DType, x: str, count: str) -> str:
    return f"{count} >= 0 && {count} < {8 * dtype.itemsize} ? {x} >> {count} : {x} < 0 ? -1 : 0"


def _split_mix(k: GpuKernel, dtype: DType, counter: str) -> str:
    bits = k.let(counter, "u64")
    for shift, multiplier in logic.SplitMix64.rounds:
        k.do(f"{bits} = ({bits} ^ {bits} >> {shift}) * {multiplier:#x}")
    return f"(i64){bits}"


_WRAPPING = (arithmetic.Add, arithmetic.Subtract, arithmetic.Multiply, arithmetic.Negative)

# An expression in the inputs, or a function that writes one.
_EMITTERS: dict[type[Elementwise], str | Callable[..., str]] = {
    Copy: "{0}",
    Where: "{0} ? {1} : {2}",
    arithmetic.Add: "{0} + {1}",
    arithmetic.Subtract: "{0} - {1}",
    arithmetic.Multiply: "{0} * {1}",
    arithmetic.Divide: "{0} / {1}",
    arithmetic.Maximum: "{0} > {1} || {0} != {0} ? {0} : {1}",
    arithmetic.Minimum: "{0} < {1} || {0} != {0} ? {0} : {1}",
    arithmetic.Negative: "-{0}",
    arithmetic.Relu: "{0} < 0 ? 0 : {0}",
    arithmetic.ReluGrad: "{1} <= 0 ? 0 : {0}",
    arithmetic.Sign: "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    arithmetic.Round: "rint({0})",
    arithmetic.FloorDivide: lambda *given: _divide_whole(*given)[0],
    arithmetic.Remainder: lambda *given: _divide_whole(*given)[1],
    arithmetic.Power: _power,
    arithmetic.Abs: _absolute,
    arithmetic.Floor: "floor({0})",
    arithmetic.Ceil: "ceil({0})",
    arithmetic.Trunc: "trunc({0})",
    functions.Sigmoid: "({0} < 0 ? exp(-fabs({0})) : 1) / (1 + exp(-fabs({0})))",
    functions.Atan2: "atan2({0}, {1})",
    functions.Sqrt: "sqrt({0})",
    functions.Exp: "exp({0})",
    functions.Expm1: "expm1({0})",
    functions.Log: "log({0})",
    functions.Log1p: "log1p({0})",
    functions.Erf: "erf({0})",
    functions.Sin: "sin({0})",
    functions.Cos: "cos({0})",
    functions.Tan: "tan({0})",
    functions.Asin: "asin({0})",
    functions.Acos: "acos({0})",
    functions.Atan: "atan({0})",
    functions.Sinh: "sinh({0})",
    functions.Cosh: "cosh({0})",
    functions.Tanh: "tanh({0})",
    functions.Asinh: "asinh({0})",
    functions.Acosh: "acosh({0})",
    functions.Atanh: "atanh({0})",
    logic.Equal: "{0} == {1}",
    logic.NotEqual: "{0} != {1}",
    logic.Less: "{0} < {1}",
    logic.LessEqual: "{0} <= {1}",
    logic.And: "{0} & {1}",
    logic.Or: "{0} | {1}",
    logic.Xor: "{0} ^ {1}",
    logic.Invert: lambda k, dtype, x: f"!{x}" if dtype == dtypes.bool_ else f"~{x}",
    logic.ShiftLeft: _shift_left,
    logic.ShiftRight: _shift_right,
    logic.SplitMix64: _split_mix,
}
