"""Element-wise ops, activations, and other ops that are one ONNX node."""

import math
from typing import Any

import onnx

from lionet._engine.core import Symbol, dtypes
from lionet._engine.core.constants import SymbolicScalar
from lionet._engine.core.symbolic import bounds, is_symbolic
from lionet._engine.ops import arithmetic, functions, logic
from lionet._engine.ops.elementwise import Cast, Copy, Iota, Where
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.reductions import Sum
from lionet._layers import activations
from lionet._onnx.exporter.builder import GraphBuilder
from lionet._onnx.exporter.ir import ExportNode, Operand, ShapedName
from lionet._onnx.exporter.rules.arrays import fill_value, reduced
from lionet._onnx.exporter.rules.layers import biased_conv_transpose
from lionet._onnx.exporter.rules.table import Result, function_of, rule, settings

_OPERATORS: dict[object, str] = {
    **{op: op.__name__ for op in (arithmetic.Abs, arithmetic.Relu, arithmetic.Sign)},
    **{op: op.__name__ for op in (arithmetic.Floor, arithmetic.Ceil, arithmetic.Round)},
    arithmetic.Subtract: "Sub",
    arithmetic.Multiply: "Mul",
    arithmetic.Power: "Pow",
    arithmetic.Maximum: "Max",
    arithmetic.Minimum: "Min",
    arithmetic.Negative: "Neg",
    logic.Equal: "Equal",
    logic.Less: "Less",
    logic.LessEqual: "LessOrEqual",
    Where: "Where",
    MatMul: "MatMul",
}
_LOGIC: dict[object, str] = {logic.And: "And", logic.Or: "Or", logic.Xor: "Xor", logic.Invert: "Not"}


@rule(*_OPERATORS)
def _same_name(b: GraphBuilder, step: ExportNode, *xs: Operand) -> Result:
    return b.add(_OPERATORS[type(step.op)], *xs)


@rule(functions.MathFunction, when=lambda op, x: onnx.defs.has(op.name))
def _math_function(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.add(step.op.name, x)


@rule(arithmetic.Add)
def _add(b: GraphBuilder, step: ExportNode, x: Operand, other: Operand) -> Result:
    return biased_conv_transpose(b, x, other) or b.add("Add", x, other)


@rule(*_LOGIC)
def _logic(b: GraphBuilder, step: ExportNode, *xs: Operand) -> Result:
    operator = _LOGIC[type(step.op)]
    return b.add(operator if xs[0].dtype == dtypes.bool_ else f"Bitwise{operator}", *xs)


@rule(Copy, CheckRange)
def _unchanged(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.name(x)


@rule(Iota)
def _iota(b: GraphBuilder, step: ExportNode) -> Result:
    count = math.prod(step.outputs[0].shape)
    return [ShapedName(b.positions(count), (count,))]


@rule(SymbolicScalar)
def _symbolic_scalar(b: GraphBuilder, step: ExportNode) -> Result:
    return b.number(step.op.number, step.op.dtype)


@rule(Cast)
def _cast(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    dtype = step.op.dtype
    if not (dtypes.is_float(x.dtype) and dtype in dtypes.INTEGERS):
        return b.cast(x, dtype)
    # ONNX leaves open what becomes of NaN, and of numbers that the type cannot hold.
    real, (low, high) = dtypes.working(x.dtype), dtypes.limits(dtype)
    wide = b.cast(x, real)
    number = b.add("Where", b.add("IsNaN", wide), b.constant(0, real), wide)
    whole = b.cast(b.add("Max", number, b.constant(low, real)), dtype)
    return b.add("Where", b.add("Less", number, b.constant(high, real)), whole, b.constant(high, dtype))


@rule(arithmetic.Divide)
def _divide(b: GraphBuilder, step: ExportNode, x: Operand, divisor: Operand) -> Result:
    """A sum over its count is a mean."""
    total = x.producer(Sum)
    if total and not divisor.shape:
        (terms,), axes = total.inputs, total.op.axes
        if fill_value(divisor) == (count := math.prod(terms.shape[axis] for axis in axes)) and bounds(count)[0] > 0:
            if terms.ndim == 4 and axes == (2, 3) and terms.dtype != dtypes.float64:
                return [ShapedName(b.add("GlobalAveragePool", terms), x.source.shape)]
            return reduced(b, "ReduceMean", terms, axes)
    return b.add("Div", x, divisor)


@rule(arithmetic.Remainder, arithmetic.FloorDivide)
def _remainder(b: GraphBuilder, step: ExportNode, x: Operand, divisor: Operand) -> Result:
    zero = b.constant(0, x.dtype)
    if dtypes.is_float(x.dtype):  # of floats ONNX has only the remainder with the sign of `x`
        rest = b.add("Mod", x, divisor, fmod=1)
        is_opposite = b.add("Less", b.add("Mul", b.add("Sign", rest), b.add("Sign", divisor)), zero)
        return b.add("Where", is_opposite, b.add("Add", rest, divisor), rest)
    is_zero = None if (number := fill_value(divisor)) and not is_symbolic(number) else b.add("Equal", divisor, zero)
    safe = divisor if is_zero is None else b.add("Where", is_zero, b.constant(1, x.dtype), divisor)
    rest = b.add("Mod", x, safe)
    if isinstance(step.op, arithmetic.Remainder):
        return rest
    quotient = b.add("Div", b.add("Sub", x, rest), safe)
    return quotient if is_zero is None else b.add("Where", is_zero, zero, quotient)


# Activations. Runtimes lack most of them for float64, which is therefore decomposed.


def _not_double(_: Any, x: Symbol, *others: Symbol) -> bool:
    return x.dtype != dtypes.float64


def _activation(formula: Any, operator: str, **attributes: Any) -> None:
    rule(function_of(formula), when=_not_double)(lambda b, step, *xs: b.add(operator, *xs, **attributes))


rule(activations.Gelu, when=_not_double)(lambda b, step, x: b.add("Gelu", x))
_activation(activations.tanh_gelu, "Gelu", approximate="tanh")
_activation(activations.hardsigmoid, "HardSigmoid", alpha=1 / 6, beta=0.5)
_activation(activations.hardswish, "HardSwish")
_activation(activations.prelu, "PRelu")


@rule(function_of(activations.relu6))
def _relu6(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.add("Clip", x, b.constant(0, x.dtype), b.constant(6, x.dtype))


@rule(function_of(activations.leaky_relu), when=_not_double)
def _leaky_relu(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.add("LeakyRelu", x, alpha=float(settings(step.op)["slope"]))


@rule(function_of(activations.elu), when=_not_double)
def _elu(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    alpha, scale = (float(settings(step.op)[name]) for name in ("alpha", "scale"))
    return b.add("Elu", x, alpha=alpha) if scale == 1 else b.add("Selu", x, alpha=alpha, gamma=scale)


@rule(function_of(activations.softplus), when=_not_double)
def _softplus(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    if (beta := settings(step.op)["beta"]) == 1:
        return b.add("Softplus", x)
    factor = b.constant(beta, x.dtype)
    return b.add("Div", b.add("Softplus", b.add("Mul", x, factor)), factor)
