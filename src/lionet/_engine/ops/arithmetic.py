"""Element-wise arithmetic."""

import numpy as np

from lionet._engine.core import Array, Grads, Tensor, dtypes
from lionet._engine.core.op import RandomInput, Sample, Saves, primitive
from lionet._engine.ops.elementwise import BINARY, UNARY, Elementwise, only_where
from lionet._engine.ops.functions import Log
from lionet._engine.ops.precision import in_float32
from lionet._engine.ops.views import filled

_DIVISIONS = (
    Sample(RandomInput((3, 37), -9, 9), RandomInput((37,), 1, 4)),
    Sample(RandomInput((20,), -9, 9), RandomInput((), -4, -1)),
)


class Arithmetic(Elementwise):
    accepts = dtypes.NUMBERS
    samples = BINARY


@primitive
class Add(Arithmetic):
    function = np.add
    saves = Saves.NOTHING

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        return dy, dy


@primitive
class Subtract(Arithmetic):
    function = np.subtract
    saves = Saves.NOTHING

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        return dy, lambda: -dy


@primitive
class Multiply(Arithmetic):
    function = np.multiply

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        return lambda: dy * b, lambda: dy * a


@primitive
class Divide(Arithmetic):
    function = np.divide
    accepts = dtypes.FLOATS
    saves = Saves.BOTH
    samples = _DIVISIONS
    cost = 10

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        return lambda: dy / b, lambda: -(dy / b) * y


@primitive
class FloorDivide(Arithmetic):
    """The quotient rounded down. As in NumPy, an integer divided by zero gives 0."""

    function = np.floor_divide
    samples = _DIVISIONS
    differentiable_outputs = 0
    cost = 100


@primitive
class Remainder(Arithmetic):
    """What `FloorDivide` leaves over, with the sign of the divisor."""

    function = np.remainder
    samples = _DIVISIONS
    cost = 100

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        return dy, lambda: -dy * (a // b)


@primitive
class Power(Arithmetic):
    """For integers, a negative exponent gives the reciprocal rounded towards zero."""

    saves = Saves.BOTH
    samples = (Sample(RandomInput((3, 37), 0.2, 3), RandomInput((37,), -3, 3)),)
    cost = 60
    autocast = in_float32

    def reference(self, base: Array, exponent: Array) -> Array:
        if dtypes.is_float(base.dtype):
            return np.asarray(np.power(base, exponent))
        whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
        return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)

    def grad(self, dy: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Grads:
        return (
            lambda: only_where(exponent != 0, dy * exponent * base ** (exponent - 1)),
            lambda: only_where(base != 0, dy * y * Log()(base)),
        )


class Extreme(Elementwise):
    """NaN wins, and a tie shares the gradient."""

    saves = Saves.BOTH
    samples = BINARY

    def grad(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Grads:
        share = dy - only_where(a == b, dy * 0.5)
        return lambda: only_where(a == y, share), lambda: only_where(b == y, share)


@primitive
class Maximum(Extreme):
    function = np.maximum


@primitive
class Minimum(Extreme):
    function = np.minimum


@primitive
class Negative(Arithmetic):
    function = np.negative
    saves = Saves.NOTHING
    samples = UNARY

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (-dy,)


@primitive
class Abs(Arithmetic):
    function = np.abs
    samples = UNARY

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (dy * Sign()(x),)


@primitive
class Relu(Arithmetic):
    saves = Saves.OUTPUTS
    samples = UNARY

    def reference(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (ReluGrad()(dy, y),)


@primitive
class ReluGrad(Arithmetic):
    """`x` where `activation` is positive, and 0 elsewhere: the gradient of `Relu`."""

    def reference(self, x: Array, activation: Array) -> Array:
        return np.where(activation <= 0, 0, x)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, activation: Tensor) -> Grads:
        return ReluGrad()(dy, activation), None


class PiecewiseConstant(Elementwise):
    """Constant between its jumps, so its gradient is zero."""

    accepts = dtypes.FLOATS
    saves = Saves.NOTHING
    samples = UNARY

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        return (filled(0, x),)


@primitive
class Sign(PiecewiseConstant):
    function = np.sign
    accepts = dtypes.NUMBERS


@primitive
class Floor(PiecewiseConstant):
    function = np.floor


@primitive
class Ceil(PiecewiseConstant):
    function = np.ceil


@primitive
class Trunc(PiecewiseConstant):
    function = np.trunc


@primitive
class Round(PiecewiseConstant):
    """To the nearest whole number; halves go to the even one."""

    function = np.rint
