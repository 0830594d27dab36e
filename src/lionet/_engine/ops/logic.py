"""Comparisons, and ops on bits."""

import numpy as np

from lionet._engine.core import Array, DType, Spec, dtypes
from lionet._engine.core.op import RandomInput, Sample, primitive
from lionet._engine.ops.elementwise import BINARY, UNARY, Elementwise


class Comparison(Elementwise):
    samples = BINARY
    differentiable_outputs = 0

    def result_dtype(self, *inputs: Spec) -> DType:
        self.common_dtype(*inputs)
        return dtypes.bool_


@primitive
class Equal(Comparison):
    function = np.equal


@primitive
class NotEqual(Comparison):
    function = np.not_equal


@primitive
class Less(Comparison):
    function = np.less


@primitive
class LessEqual(Comparison):
    function = np.less_equal


class Bitwise(Elementwise):
    accepts = (dtypes.bool_, *dtypes.INTEGERS)
    samples = BINARY


@primitive
class And(Bitwise):
    function = np.bitwise_and


@primitive
class Or(Bitwise):
    function = np.bitwise_or


@primitive
class Xor(Bitwise):
    function = np.bitwise_xor


@primitive
class Invert(Bitwise):
    function = np.invert
    samples = UNARY


class Shift(Elementwise):
    """A count that is negative, or as large as the type is wide, shifts every bit out."""

    accepts = dtypes.INTEGERS
    samples = (Sample(RandomInput((3, 37), -100, 100), RandomInput((37,), -2, 70)),)


@primitive
class ShiftLeft(Shift):
    function = np.left_shift


@primitive
class ShiftRight(Shift):
    function = np.right_shift


@primitive
class SplitMix64(Elementwise):
    """SplitMix64's output function, which turns a counter into random bits."""

    accepts = (dtypes.int64,)
    samples = (Sample(RandomInput((3, 37), -1e18, 1e18)),)
    cost = 24
    rounds = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))  # shift, then multiplier

    def reference(self, counter: Array) -> Array:
        bits = counter.astype(np.uint64)
        for shift, multiplier in self.rounds:
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
        return bits.astype(np.int64)
