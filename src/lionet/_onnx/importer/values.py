"""What flows along a graph's edges: tensors, arrays that are known on the host, sequences and absent values."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import onnx

from lionet._array.operands import cast
from lionet._array.shapes import broadcast_to
from lionet._engine.core import Array, Device, DType, Tensor, dispatch, dtypes
from lionet._engine.core.constants import from_array
from lionet._engine.core.handles import detached_as, elements_of
from lionet._host.errors import OutOfMemoryError
from lionet._onnx.tracing import shape_arithmetic

OnnxValue: TypeAlias = Tensor | Array | list["OnnxValue"] | None

MAX_HOST_ELEMENTS = 4096  # a constant up to this size stays on the host, where it can decide shapes

_STORAGE_DTYPES: dict[DType, DType] = {
    np.dtype(np.int8): dtypes.int32,
    np.dtype(np.int16): dtypes.int32,
    np.dtype(np.uint16): dtypes.int32,
    np.dtype(np.uint32): dtypes.int64,
}
ELEMENT_TYPES = frozenset((*dtypes.ALL, *_STORAGE_DTYPES))


class NarrowIntTensor(Tensor):
    """Integers of a type that tensors do not have, carried in a wider one."""

    __slots__ = ("element",)
    element: DType


def storage_dtype(element: DType) -> DType:
    """The type of the tensors that hold such elements."""
    return _STORAGE_DTYPES.get(element, element)


def element_type(x: Tensor | Array) -> DType:
    return x.element if isinstance(x, NarrowIntTensor) else x.dtype


def numpy_type(code: int) -> DType:
    """The type that ONNX means by a number."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is not the number of an element type")
    found: DType = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    return dtypes.as_dtype(found) if found in dtypes.ALL else found


def type_name(element: DType) -> str:
    return "string" if element.kind == "O" else str(element)


def with_element_type(x: Tensor, element: DType) -> Tensor:
    """`x`, whose elements are known to fit `element`, as a tensor of that type."""
    if element not in _STORAGE_DTYPES:
        return x
    narrow = detached_as(NarrowIntTensor, x)
    narrow.element = element
    return narrow


def converted(x: Tensor, element: DType) -> Tensor:
    """`x` in any element type. Integers that do not fit wrap around."""
    if element_type(x) == element:
        return x
    if element not in _STORAGE_DTYPES:
        return x.detach() if x.dtype == element else cast(x, element)
    low, high = dtypes.limits(element)
    return with_element_type(((cast(x, storage_dtype(element)) - low) & (high - low)) + low, element)


def to_device(array: Array, device: Device, element: DType) -> Tensor:
    """A tensor with the elements of `array`. Along axes that only repeat, it is a view too."""
    compact = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    x = from_array(compact.astype(storage_dtype(element), copy=False), device)
    return with_element_type(broadcast_to(x, array.shape), element)


def to_host(x: Tensor | Array, purpose: str = "needed a tensor's elements to decide a shape") -> Array:
    """The elements of `x`. Under capture this raises if they can change from call to call."""
    if (array := shape_arithmetic(x)) is not None:
        return array
    return elements_of(x, purpose).astype(element_type(x), copy=False) if isinstance(x, Tensor) else x


def check_total(sizes: Iterable[int]) -> None:
    """Refuse weights that cannot all be held. Many may name the same few bytes, so a file's size does not tell."""
    total = sum(map(abs, sizes))
    if total * dtypes.float32.itemsize > dispatch.MAX_BYTES:
        raise OutOfMemoryError(f"its weights have {total:,} elements, which is more than this machine can hold")


def checked_arange(name: str, count: int) -> Array:
    """0, 1, ... count - 1, for a count that comes from a file."""
    dispatch.check_size(name, (count,), 8 * dtypes.int64.itemsize)  # callers make several arrays of this size
    return np.arange(count)
