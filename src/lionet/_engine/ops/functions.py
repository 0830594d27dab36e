"""Smooth functions of real numbers."""

import math

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import Array
from lionet._engine.core.op import RandomInput, Sample, Saves, primitive
from lionet._engine.core.tape import Grads
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.elementwise import BINARY, UNARY, Elementwise

_POSITIVE = (Sample(RandomInput((3, 37), 0.1, 9)),)
_WITHIN_ONE = (Sample(RandomInput((3, 37), -0.9, 0.9)),)


class Function(Elementwise):
    """A function of one number, with its derivative as `slope`."""

    accepts = dtypes.FLOATS
    samples = UNARY
    cost = 20

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy * self.derivative(x, y),)


@primitive
class Sqrt(Function):
    function = np.sqrt
    saves = Saves.OUTPUTS
    samples = _POSITIVE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 0.5 / y


@primitive
class Exp(Function):
    function = np.exp
    saves = Saves.OUTPUTS

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y


@primitive
class Expm1(Function):
    function = np.expm1
    saves = Saves.OUTPUTS

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y + 1


@primitive
class Log(Function):
    function = np.log
    samples = _POSITIVE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / x


@primitive
class Log1p(Function):
    function = np.log1p
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 + x)


@primitive
class Tanh(Function):
    function = np.tanh
    saves = Saves.OUTPUTS

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 - y * y


@primitive
class Sigmoid(Function):
    saves = Saves.OUTPUTS

    def reference(self, x: Array) -> Array:
        return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y * (1 - y)


@primitive
class Erf(Function):
    function = np.vectorize(math.erf, otypes=[np.float64])

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return (-x * x).exp() * (2 / math.sqrt(math.pi))


@primitive
class Sin(Function):
    function = np.sin

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return Cos()(x)


@primitive
class Cos(Function):
    function = np.cos

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -Sin()(x)


@primitive
class Tan(Function):
    function = np.tan
    saves = Saves.OUTPUTS
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 + y * y


@primitive
class Asin(Function):
    function = np.arcsin
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 - x * x).sqrt()


@primitive
class Acos(Function):
    function = np.arccos
    samples = _WITHIN_ONE

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -1 / (1 - x * x).sqrt()


@primitive
class Atan(Function):
    function = np.arctan

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 + x * x)


@primitive
class Sinh(Function):
    function = np.sinh

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return Cosh()(x)


@primitive
class Cosh(Function):
    function = np.cosh

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return Sinh()(x)


@primitive
class Asinh(Function):
    function = np.arcsinh

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (x * x + 1).sqrt()


@primitive
class Acosh(Function):
    function = np.arccosh
    samples = (Sample(RandomInput((3, 37), 1.2, 9)),)

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (x * x - 1).sqrt()


@primitive
class Atanh(Function):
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
