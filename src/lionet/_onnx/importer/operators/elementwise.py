"""Arithmetic, logic, activations and conversions."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from lionet._array import elementwise as array
from lionet._array import functions
from lionet._array.creation import zeros_like
from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.functions import MathFunction
from lionet._layers import activations
from lionet._onnx.importer.registry import Coefficient, ElementType, Fixed, Weight, operator
from lionet._onnx.importer.values import converted, element_type
from lionet.nn import functional

_MATH_OPS = [op for op in MathFunction.__subclasses__() if op.__module__ == MathFunction.__module__]

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{op.__name__: getattr(functions, op.__name__.lower()) for op in _MATH_OPS},
    "Abs": array.abs,
    "BitwiseNot": array.bitwise_invert,
    "Ceil": array.ceil,
    "Floor": array.floor,
    "HardSwish": functional.hardswish,
    "IsNaN": array.isnan,
    "Neg": array.negative,
    "Not": array.logical_not,
    "Reciprocal": array.reciprocal,
    "Relu": array.relu,
    "Round": array.round,
    "Sign": array.sign,
    "Softplus": functional.softplus,
}
_COMBINING: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": array.add,
    "Max": array.maximum,
    "Min": array.minimum,
    "Mul": array.multiply,
    "Sub": array.subtract,
    "Sum": array.add,
}
_COMPARING: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "And": array.logical_and,
    "BitwiseAnd": array.bitwise_and,
    "BitwiseOr": array.bitwise_or,
    "BitwiseXor": array.bitwise_xor,
    "Equal": array.equal,
    "Greater": array.greater,
    "GreaterOrEqual": array.greater_equal,
    "Less": array.less,
    "LessOrEqual": array.less_equal,
    "Or": array.logical_or,
    "Xor": array.logical_xor,
}
BROADCASTING = {*_COMBINING, *_COMPARING, "Div", "Mean", "Mod", "PRelu", "Pow", "Where"}


def _combined(function: Callable[[Tensor, Tensor], Tensor], /, *inputs: Tensor) -> Tensor:
    return functools.reduce(function, inputs)


def _compared(function: Callable[[Tensor, Tensor], Tensor], /, *inputs: Fixed) -> Tensor:
    return functools.reduce(function, inputs)


for _kind, _function in UNARY.items():
    operator(_kind)(_function)
for _form, _functions in ((_combined, _COMBINING), (_compared, _COMPARING)):
    for _kind, _pairwise in _functions.items():
        operator(_kind)(functools.partial(_form, _pairwise))

# Arithmetic


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    if dtypes.is_float(a.dtype):
        return a / b
    return (a - mod(a, b, fmod=1)) // b  # rounded towards zero


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    if not fmod:
        return a % b
    if dtypes.is_float(a.dtype):
        return array.copysign(abs(a) % abs(b), a)
    rest = a % b
    return array.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@operator("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return _combined(array.add, *inputs) / len(inputs)


@operator("Pow")
def power(base: Tensor, exponent: Coefficient) -> Tensor:
    if not dtypes.is_float(base.dtype) and dtypes.is_float(exponent.dtype):
        base = cast(base, dtypes.float64)
    is_number = isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= base.ndim
    return base ** (exponent.item() if is_number and dtypes.is_float(base.dtype) else exponent)


@operator("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << count if direction == "LEFT" else x >> count


@operator("Where")
def where(condition: Fixed, a: Tensor, b: Tensor) -> Tensor:
    return array.where(condition, a, b)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    signs = [sign for sign, wanted in ((-1, detect_negative), (1, detect_positive)) if wanted]
    return _combined(array.logical_or, zeros_like(x, dtypes.bool_), *(x == sign * math.inf for sign in signs))


@operator("Clip")
def clip(x: Tensor, min: Coefficient | None = None, max: Coefficient | None = None) -> Tensor:
    low, high = (bound.item() if isinstance(bound, np.ndarray) else bound for bound in (min, max))
    if isinstance(low, float) and isinstance(high, float) and (low, high) == (0, 6):
        return functional.relu6(x)
    return array.clip(x, low, high)


# Activations


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return functional.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Weight) -> Tensor:
    return activations.prelu(x, slope)


@operator("Elu", "Selu")
def elu(x: Tensor, *, alpha: float, gamma: float = 1.0) -> Tensor:
    return activations.elu(x, alpha=alpha, scale=gamma)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return functional.gelu(x, approximate=approximate)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    if (alpha, beta) == (float(np.float32(1 / 6)), 0.5):
        return functional.hardsigmoid(x)
    return array.clip(alpha * x + beta, 0, 1)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return array.where(x > alpha, x, 0)


# Conversions. The attributes that are not used apply only to 8-bit floats.


@operator("Cast")
def cast_to(x: Tensor, *, to: ElementType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, to)


@operator("CastLike")
def cast_like(x: Tensor, like: Fixed, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, element_type(like))
