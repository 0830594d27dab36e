"""Element-wise operators."""

import functools
from collections.abc import Callable
from typing import Any

import lionet as ln
from lionet._array.operands import as_float
from lionet._host.errors import ArgumentError
from lionet._layers import activations
from lionet.nn import functional as F
from lionet.singa import _formulas, _types
from lionet.singa._operators.registry import on_device_of, operator
from lionet.singa._tensor import Tensor
from lionet.singa._types import Native


@ln.custom_grad
def _acosh(x: Native) -> tuple[Native, Callable[[Native], Native]]:
    """With a gradient that is NaN wherever the value is."""
    return ln.acosh(x), lambda dy: dy / ((x - 1).sqrt() * (x + 1).sqrt())


def _softsign(x: Native) -> Native:
    return x / (1 + x.abs())


_SAME_AS_NATIVE = (
    *("Abs", "Acos", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log"),
    *("Negative", "Reciprocal", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
)
# By the name of the class, which in lower case is that of the function.
_UNARY: dict[str, Callable[[Native], Native]] = {
    **{name: getattr(ln, name.lower()) for name in _SAME_AS_NATIVE},
    "Acosh": _acosh,
    "Identity": Native.copy,
    "Round": _formulas.round_half_away,
    "Rounde": ln.round,
    "SoftPlus": F.softplus,
    "SoftSign": _softsign,
}
_ARITHMETIC = {"Add": ln.add, "Sub": ln.subtract, "Mul": ln.multiply, "Div": ln.divide, "Pow": ln.pow}
_COMPARISONS = {"Less": ln.less, "Greater": ln.greater, "Equal": ln.equal}
_LOGIC = {"And": ln.logical_and, "Or": ln.logical_or, "Xor": ln.logical_xor}


def _unary(function: Callable[[Native], Native]) -> Callable[..., Native]:
    def formula(x: Native) -> Native:
        return function(x)

    return formula


def _binary(function: Callable[..., Native]) -> Callable[..., Native]:
    def formula(a: Native, b: Native) -> Native:
        return _types.combine(function, a, b)

    return formula


for _name, _function in _UNARY.items():
    operator(_name, _name.lower())(_unary(_function))
for _name, _pairwise in {**_ARITHMETIC, **_COMPARISONS, **_LOGIC}.items():
    _prefix = "_" if _name in _LOGIC else ""  # since `and` and `or` are taken
    operator(_name, _prefix + _name.lower(), differentiable=_name in _ARITHMETIC)(_binary(_pairwise))


@operator("Not", differentiable=False)
def _not(x: Native) -> Native:
    return (x == 0).astype(x.dtype)


@operator("ReLU")
def relu(x: Native) -> Native:
    return x.relu()


@operator("LeakyRelu")
def leakyrelu(x: Native, a: float = 0.01) -> Native:
    return F.leaky_relu(x, a)


@operator("Elu")
def elu(x: Native, alpha: float = 1) -> Native:
    return F.elu(x, alpha)


@operator("SeLU")
def selu(x: Native, alpha: float = 1.67326, gamma: float = 1.0507) -> Native:
    return gamma * F.elu(x, alpha)


@operator("PRelu")
def prelu(x: Native, slope: Native) -> Native:
    return activations.prelu(x, slope)


@operator("HardSigmoid")
def hardsigmoid(x: Native, alpha: float = 0.2, gamma: float = 0.5) -> Native:
    line = alpha * x + gamma
    return ln.where(line <= 0, 0, ln.where(line >= 1, 1, line))


@operator("Clip")
def clip(x: Native, min: float | None = None, max: float | None = None) -> Native:
    return ln.clip(x, *(on_device_of(x, bound) if isinstance(bound, Tensor) else bound for bound in (min, max)))


@operator("Where")
def where(x: Native, y: Native, condition: Any) -> Native:
    """`x` where the condition, a list or an array, holds, and `y` elsewhere."""
    return ln.where(on_device_of(x, condition) != 0, x, y)


@operator("Cast", differentiable=False)
def cast(x: Native, to: int) -> Native:
    return x.astype(_types.dtype_of(to))


# Across several tensors


def _fold(function: Callable[[Native, Native], Native], tensors: tuple[Native, ...]) -> Native:
    if not tensors:
        raise ArgumentError("this needs at least one tensor")
    return functools.reduce(function, tensors)


@operator("Sum")
def sum(*ts: Native) -> Native:
    return _fold(ln.add, ts)


@operator("Mean")
def mean(*ts: Native) -> Native:
    return as_float(_fold(ln.add, ts)) / len(ts)


@operator("Max")
def max(*ts: Native) -> Native:
    """A tie goes to the earlier tensor."""
    return _fold(lambda a, b: ln.where((b > a) | ln.isnan(b), b, a), ts)


@operator("Min")
def min(*ts: Native) -> Native:
    return _fold(lambda a, b: ln.where((b < a) | ln.isnan(b), b, a), ts)
