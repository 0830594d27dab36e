"""Values on the CPU that do not lie in the memory pool."""

from lionet._engine.core import Array, Spec, Strides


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
