"""SINGA's TensorProto, a protobuf message of a shape, a type, an order in memory and the values in that order."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._checkpoint import limits
from lionet._engine.core import Array, DType
from lionet._host.errors import UnsupportedError
from lionet._host.protobuf import Schema, unknown_fields

TYPES: dict[DType, tuple[int, str]] = {  # the code of each, and its field
    np.dtype("<f4"): (0, "floats"),
    np.dtype("<i4"): (2, "ints"),
    np.dtype("<f8"): (4, "doubles"),
}

_MAX_BYTES = (2 << 30) - 1024  # protobuf's limit, less room for the shape
_HEAD = "1 shape int64[]; 2 type int64; 3 strides int64[];"
_SCHEMA = Schema(
    "singa",
    {
        "Tensor": _HEAD + "4 floats float[]; 5 doubles double[]; 6 ints int32[]",  # parses packed numbers too
        # Packed floats are encoded like their bytes, which are ten times faster to set.
        "PackedTensor": _HEAD + "4 floats bytes; 5 doubles bytes; 6 ints int32[packed]",
    },
)


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes from the outermost to the innermost."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def serialize(array: Array, *, packed: bool) -> bytes:
    """A transposed view keeps its order in memory. Without `packed` this is the encoding of SINGA 1.0."""
    if array.size * (array.itemsize + (not packed)) > _MAX_BYTES:
        raise UnsupportedError(f"a tensor of shape {array.shape} is over a snapshot's limit of 2 GiB; use save_states")
    code, field = TYPES[array.dtype]
    is_transposed = not array.flags.c_contiguous and (packed or array.ndim == 2)
    order = memory_order(array.strides) if is_transposed else list(range(array.ndim))
    layout = _strides(array.shape, order) if packed else [int(order != sorted(order))]
    tensor = {"shape": array.shape, "type": code, "strides": layout}
    if (values := array.transpose(order).ravel()).size:
        tensor[field] = values.tolist() if field == "ints" else values.tobytes()
    content: bytes = _SCHEMA["PackedTensor"](**tensor).SerializeToString()
    return content if packed else bytes(_SCHEMA.parse("Tensor", content).SerializeToString())


def parse(message: bytes) -> Array:
    """A view with the stored order in memory. ValueError with the cause if it is not such a message."""
    tensor = _SCHEMA.parse("Tensor", message)
    if unknown_fields(tensor):
        raise ValueError("it is not a tensor")
    code = tensor.type
    dtype = next((dtype for dtype in TYPES if TYPES[dtype][0] == code), None)
    if dtype is None:
        raise ValueError(f"its data type is {code}, and a snapshot holds only float32 (0), int32 (2) and double (4)")
    values: Array = np.array(getattr(tensor, TYPES[dtype][1]), dtype)
    shape = list(tensor.shape) or [min(len(values), 1)]
    limits.check_shape(shape, len(values))
    order = _stored_order(shape, list(tensor.strides))
    return values.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    return [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]


def _stored_order(shape: list[int], layout: list[int]) -> list[int]:
    axes = list(range(len(shape)))
    if len(shape) < 2 or 0 in shape or layout in ([], [0]):
        return axes
    if layout == [1]:  # the flag that came before strides
        return axes[::-1]
    if len(layout) == len(shape):
        order = memory_order(layout)
        if all(stride == layout[axis] or shape[axis] == 1 for axis, stride in enumerate(_strides(shape, order))):
            return order
    raise ValueError(f"its strides {tuple(layout[:32])} do not fit the shape {tuple(shape)}")
