"""Values on the CPU that do not lie in the memory pool."""

import ctypes
import functools

from lionet._engine.core import Array, Shape, Spec, Strides


class InNumPy:
    """Elements in a NumPy array: the small results of eager ops, and borrowed arguments."""

    __slots__ = ("_array", "strides")

    def __init__(self, array: Array) -> None:
        self._array = array
        self.strides = _in_elements(array.strides, array.shape, array.itemsize)

    def array(self, spec: Spec) -> Array:
        return self._array

    @property
    def address(self) -> int:
        # What `PyArray_DATA` reads in NumPy's C interface. `array.ctypes.data` takes five times as long.
        return ctypes.c_int64.from_address(id(self._array) + object.__basicsize__).value


@functools.lru_cache(maxsize=4096)
def _in_elements(byte_strides: tuple[int, ...], shape: Shape, itemsize: int) -> Strides:
    return tuple(stride // itemsize if length > 1 else 0 for stride, length in zip(byte_strides, shape, strict=True))
