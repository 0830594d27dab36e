"""Smooth functions of real numbers."""

import math

import numpy as np

from lionet._engine.core import Array, Grads, Tensor, dtypes
from lionet._engine.core.op import RandomInput, Sample, Saves, primitive
from lionet._engine.ops.elementwise import BINARY, UNARY, Elementwise, Where
from lionet._engine.ops.precision import in_float32

_POSITIVE = (Sample(RandomInput((3, 37), 0.1, 9)),)
_WITHIN_ONE = (Sample(RandomInput((3, 37), -0.9, 0.9)),)


class MathFunction(Elementwise):
    """A function of one real number. Each subclass here becomes a public function, with its name and docstring.

    It is exported as the ONNX operator of its name. If there is none, it defines `decompose(x)` in other ops.
    """

    accepts = dtypes.FLOATS
    samples = UNARY
    cost = 20

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy * self.derivative(x, y),)


@primitive
class Sqrt(MathFunction):
    """The square root; NaN for a negative number."""

    function = np.sqrt
    saves = Saves.OUTPUTS
    samples = _POSITIVE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 0.5 / y


@primitive
class Exp(MathFunction):
    """e ** x."""

    function = np.exp
    autocast = in_float32
    saves = Saves.OUTPUTS

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y


@primitive
class Expm1(MathFunction):
    """exp(x) - 1, which keeps its digits near zero."""

    function = np.expm1
    autocast = in_float32
    saves = Saves.OUTPUTS

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y + 1

    def decompose(self, x: Tensor) -> Tensor:
        half = (x / 2).tanh()  # which keeps the digits that exp(x) - 1 loses near 0
        return Where()(x.abs() < 0.5, 2 * half / (1 - half), x.exp() - 1)


@primitive
class Log(MathFunction):
    """The natural logarithm; -inf for zero, and NaN for a negative number."""

    function = np.log
    autocast = in_float32
    samples = _POSITIVE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / x


@primitive
class Log1p(MathFunction):
    """log(1 + x), which keeps its digits near zero."""

    function = np.log1p
    autocast = in_float32
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 + x)

    def decompose(self, x: Tensor) -> Tensor:
        rounded = 1 + x  # the quotient below undoes this rounding
        return Where()((rounded == 1) | (x == math.inf), x, rounded.log() * (x / (rounded - 1)))


@primitive
class Tanh(MathFunction):
    """The hyperbolic tangent."""

    function = np.tanh
    saves = Saves.OUTPUTS

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 - y * y


@primitive
class Sigmoid(MathFunction):
    """1 / (1 + exp(-x)), without overflow."""

    saves = Saves.OUTPUTS

    def reference(self, x: Array) -> Array:
        return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y * (1 - y)


@primitive
class Erf(MathFunction):
    """The error function."""

    function = np.vectorize(math.erf, otypes=[np.float64])

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return (-x * x).exp() * (2 / math.sqrt(math.pi))


@primitive
class Sin(MathFunction):
    """The sine of angles in radians."""

    function = np.sin

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return Cos()(x)


@primitive
class Cos(MathFunction):
    """The cosine of angles in radians."""

    function = np.cos

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -Sin()(x)


@primitive
class Tan(MathFunction):
    """The tangent of angles in radians."""

    function = np.tan
    saves = Saves.OUTPUTS
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 + y * y


@primitive
class Asin(MathFunction):
    """The inverse sine, from -pi / 2 to pi / 2."""

    function = np.arcsin
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 - x * x).sqrt()


@primitive
class Acos(MathFunction):
    """The inverse cosine, from 0 to pi."""

    function = np.arccos
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -1 / (1 - x * x).sqrt()


@primitive
class Atan(MathFunction):
    """The inverse tangent, from -pi / 2 to pi / 2."""

    function = np.arctan

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 + x * x)


@primitive
class Sinh(MathFunction):
    """The hyperbolic sine."""

    function = np.sinh

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return Cosh()(x)


@primitive
class Cosh(MathFunction):
    """The hyperbolic cosine."""

    function = np.cosh

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return Sinh()(x)


@primitive
class Asinh(MathFunction):
    """The inverse hyperbolic sine."""

    function = np.arcsinh

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (x * x + 1).sqrt()


@primitive
class Acosh(MathFunction):
    """The inverse hyperbolic cosine; NaN below 1."""

    function = np.arccosh
    samples = (Sample(RandomInput((3, 37), 1.2, 9)),)

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (x * x - 1).sqrt()


@primitive
class Atanh(MathFunction):
    """The inverse hyperbolic tangent; NaN beyond -1 and 1."""

    function = np.arctanh
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 - x * x)


@primitive
class Atan2(Elementwise):
    function = np.arctan2
    accepts = dtypes.FLOATS
    samples = BINARY
    cost = 100

    def grad(self, dy: Tensor, y: Tensor, rise: Tensor, run: Tensor) -> Grads:
        scale = dy / (rise * rise + run * run)
        return lambda: scale * run, lambda: -scale * rise
