"""Where the elements of a value on the CPU lie."""

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._engine.core.layout import Strides
from lionet._engine.core.value import Spec
from lionet._engine.devices.cpu.runtime.memory import Block


class Pooled:
    """Elements in a block of the memory pool. Only these are ever overwritten."""

    __slots__ = ("address", "block", "strides")

    def __init__(self, block: Block, strides: Strides, offset: int = 0) -> None:
        self.block = block
        self.strides = strides
        self.address = block.address + offset

    def array(self, spec: Spec) -> Array:
        """A NumPy view, which must not outlive this object."""
        return strided_array(self.block.chunk.memory, self.address - self.block.address, spec, self.strides)


class InNumPy:
    """Elements in a NumPy array: the small results of eager ops, and borrowed arguments."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    def array(self, spec: Spec) -> Array:
        return self._array

    @property
    def address(self) -> int:
        return self._array.ctypes.data

    @property
    def strides(self) -> Strides:
        array = self._array
        lengths = zip(array.strides, array.shape, strict=True)
        return tuple([stride // array.itemsize if length > 1 else 0 for stride, length in lengths])


def strided_array(memory: Array, offset: int, spec: Spec, strides: Strides) -> Array:
    if 0 in spec.shape:
        return np.empty(spec.shape, spec.dtype)
    itemsize = spec.dtype.itemsize
    return np.ndarray(spec.shape, spec.dtype, memory, offset, [stride * itemsize for stride in strides])
