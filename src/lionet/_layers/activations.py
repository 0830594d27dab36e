"""The activations that take several ops. Each runs as one kernel, in eager mode too.

An input never reaches a branch of `where` that would overflow on it, since that would make its gradient NaN.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lionet._array.elementwise import relu, where
from lionet._array.functions import erf, expm1, log1p
from lionet._array.operands import cast
from lionet._engine.core import Grads, Tensor
from lionet._engine.ops.composite import Composite, fused
from lionet._engine.ops.elementwise import widened


def _activation(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a formula one op, which rounds to half precision only at its end."""

    @functools.wraps(formula)
    def rounded_once(x: Tensor, *others: Tensor, **settings: Any) -> Tensor:
        return cast(formula(widened(x), *others, **settings), x.dtype)

    return fused(rounded_once)


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clip`, this passes no gradient at the bounds, which is PyTorch's choice for these activations."""
    return where(x <= low, low, where(x >= high, high, x))


@_activation
def relu6(x: Tensor) -> Tensor:
    return where(x >= 6, 6, relu(x))  # the compiler knows that a ReLU's result is sparse


@_activation
def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return where(x > 0, x, x * slope)


@_activation
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@_activation
def elu(x: Tensor, *, alpha: float, scale: float) -> Tensor:
    positive = x > 0
    y = where(positive, x, alpha * expm1(where(positive, 0, x)))
    return y if scale == 1 else scale * y


def _gelu_and_slope(x: Tensor) -> tuple[Tensor, Tensor]:
    share = 0.5 * erf(x * math.sqrt(0.5)) + 0.5
    return x * share, share + x * (x * x * -0.5).exp() * (1 / math.sqrt(2 * math.pi))


@dataclass(frozen=True)
class Gelu(Composite):
    """The slope is dead code in its decomposition, until that of its gradient turns out to have it in common.

    So a compiled step computes the slope in the forward kernel, and saves nothing else for the backward pass.
    """

    def decompose(self, x: Tensor) -> Tensor:
        return cast(_gelu_and_slope(widened(x))[0], x.dtype)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (_gelu_grad(dy, x),)


@_activation
def _gelu_grad(dy: Tensor, x: Tensor) -> Tensor:
    return dy * _gelu_and_slope(widened(x))[1]


@_activation
def tanh_gelu(x: Tensor) -> Tensor:
    inner = clamp(x, -30, 30)  # the gate is 0 or 1 long before, and the cube cannot overflow
    return x * (math.sqrt(8 / math.pi) * (inner + 0.044715 * inner**3)).sigmoid()  # (1 + tanh(u)) / 2 = sigmoid(2u)


@_activation
def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@_activation
def softplus(x: Tensor, *, beta: float) -> Tensor:
    positive = x > 0
    return where(positive, x, 0) + log1p((where(positive, -x, x) * beta).exp()) / beta


@_activation
def logsigmoid(x: Tensor) -> Tensor:
    return -softplus(-x, beta=1.0)


@_activation
def mish(x: Tensor) -> Tensor:
    return x * softplus(x, beta=1.0).tanh()


@_activation
def hardsigmoid(x: Tensor) -> Tensor:
    return (clamp(x, -3, 3) + 3) / 6


@_activation
def hardswish(x: Tensor) -> Tensor:
    return x * ((clamp(x, -3, 3) + 3) / 6)


@_activation
def dropout(x: Tensor, kept: Tensor, *, scale: float) -> Tensor:
    return where(kept, x * scale, 0)
