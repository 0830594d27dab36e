"""Turning host data into tensors."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.context import context
from lionet._engine.core.device import Device
from lionet._engine.core.dispatch import apply
from lionet._engine.core.dtypes import Array, DType
from lionet._engine.core.op import Op
from lionet._engine.core.symbolic import SYMBOLIC
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Spec, Value
from lionet._host.errors import DTypeError


def from_value(value: Value) -> Tensor:
    """A handle on `value`. Under capture it starts from that value at every call."""
    return Tensor._of(value if context.recorder is None else context.recorder.constant(value))


def from_array(array: Array, device: Device) -> Tensor:
    """A tensor with a copy of an array, whose type must be supported."""
    return from_value(device.upload(array))


@dataclass(frozen=True)
class SymbolicScalar(Op):
    """A number that depends on symbolic lengths. It is only ever recorded, for export."""

    number: float
    dtype: DType

    def infer(self) -> Spec:
        return Spec((), self.dtype)


def scalar(number: float, dtype: DType, device: Device) -> Tensor:
    if type(number) in SYMBOLIC and context.recorder:
        return apply(SymbolicScalar(number, dtype), device=device)[0]
    negative_zero = number == 0 and math.copysign(1, number) < 0  # equal to 0.0, so not told apart as a key
    return from_value(_scalar_value(number, negative_zero, dtype, device))


@functools.lru_cache(maxsize=512)
def _scalar_value(number: float, negative_zero: bool, dtype: DType, device: Device) -> Value:
    if dtype in dtypes.INTEGERS:
        low, high = dtypes.limits(dtype)
        if not low <= number <= high:
            raise DTypeError(f"{number} does not fit in {dtype}")
    elif isinstance(number, int) and number.bit_length() > 1023:
        raise DTypeError(f"an integer of {number.bit_length()} bits does not fit in {dtype}")
    with np.errstate(over="ignore"):
        return device.upload(np.array(float(number) if dtypes.is_float(dtype) else number, dtype))
