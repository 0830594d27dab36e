"""SINGA's TensorProto, a protobuf message of a shape, a type, an order in memory and the values in that order."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from lionet._engine.core.dtypes import Array, DType
from lionet._records import varints
from lionet.singa._files import limits

_SHAPE, _TYPE, _STRIDES, _FLOATS, _DOUBLES, _INTS = range(1, 7)
_VARINT, _FIXED64, _PACKED, _FIXED32 = 0, 1, 2, 5

TYPES: dict[DType, tuple[int, int]] = {  # the code of each, and its field
    np.dtype("<f4"): (0, _FLOATS),
    np.dtype("<i4"): (2, _INTS),
    np.dtype("<f8"): (4, _DOUBLES),
}

_FIXED: dict[int, tuple[int, DType]] = {_FLOATS: (_FIXED32, np.dtype("<f4")), _DOUBLES: (_FIXED64, np.dtype("<f8"))}
_ONE_NUMBER = {_VARINT: rb"[\x80-\xff]{0,9}[\x00-\x7f]", _FIXED32: rb".{4}", _FIXED64: rb".{8}"}
_MAX_PIECES = 100  # SINGA writes four


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes from the outermost to the innermost."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def serialize(array: Array, *, packed: bool) -> bytes:
    """A transposed view keeps its order in memory. Without `packed` this is the encoding of SINGA 1.0."""
    code, field = TYPES[array.dtype]
    is_transposed = not array.flags.c_contiguous and (packed or array.ndim == 2)
    order = memory_order(array.strides) if is_transposed else list(range(array.ndim))
    layout = _strides(array.shape, order) if packed else [int(order != sorted(order))]
    head = _one_by_one(_SHAPE, array.shape) + _one_by_one(_TYPE, [code]) + _one_by_one(_STRIDES, layout)
    values = array.transpose(order).ravel()
    if not packed or not values.size:
        return head + _one_by_one(field, values)
    content = values.tobytes() if field in _FIXED else varints.encode_all(values)
    return head + bytes([field << 3 | _PACKED]) + varints.encode(len(content)) + content


def parse(message: bytes) -> Array:
    """A view with the stored order in memory. ValueError with the cause if it is not such a message."""
    pieces: dict[int, list[Array]] = defaultdict(list)
    for field, numbers in _pieces(message):
        pieces[field].append(numbers)
    fields = defaultdict(lambda: np.zeros(0, np.int64), {key: np.concatenate(parts) for key, parts in pieces.items()})
    code = int(fields[_TYPE][-1]) if fields[_TYPE].size else 0
    dtype = next((dtype for dtype in TYPES if TYPES[dtype][0] == code), None)
    if dtype is None:
        raise ValueError(f"its data type is {code}, and a snapshot holds only float32 (0), int32 (2) and double (4)")
    values: Array = fields[TYPES[dtype][1]].astype(dtype, copy=False)
    shape = fields[_SHAPE].tolist() or [min(len(values), 1)]
    limits.check_shape(shape, len(values))
    order = _stored_order(shape, fields[_STRIDES].tolist())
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


def _one_by_one(field: int, numbers: Sequence[int] | Array) -> bytes:
    """Numbers that each follow a tag of their own."""
    if field not in _FIXED:
        return varints.encode_all(
            np.stack([np.full(len(numbers), field << 3), np.asarray(numbers, np.int64)], 1).ravel()
        )
    kind, dtype = _FIXED[field]
    tagged = np.empty(len(numbers), [("tag", "u1"), ("number", dtype)])
    tagged["tag"], tagged["number"] = field << 3 | kind, numbers
    return tagged.tobytes()


def _pieces(message: bytes) -> Iterator[tuple[int, Array]]:
    """Each run of numbers with its field. A run is decoded at once, since it may be all of a layer's weights."""
    place = 0
    for _ in range(_MAX_PIECES):
        if place == len(message):
            return
        field, kind = divmod(message[place], 8)
        own_kind, dtype = _FIXED.get(field, (_VARINT, None))
        if not _SHAPE <= field <= _INTS or kind not in (own_kind, _PACKED):
            raise ValueError("it is not a tensor")
        if kind == _PACKED:
            length, start = varints.read(message, place + 1)
            place = start + length
            if not start <= place <= len(message) or (dtype is not None and length % dtype.itemsize):
                raise ValueError("it is cut short")
            content = message[start:place]
            yield field, varints.read_all(content) if dtype is None else np.frombuffer(content, dtype)
            continue
        run = re.compile(rb"(?:\x%02x%s)++" % (message[place], _ONE_NUMBER[kind]), re.DOTALL).match(message, place)
        if run is None:
            raise ValueError("it is cut short")
        place = run.end()
        if dtype is None:
            yield field, varints.read_all(run[0])[1::2]
        else:
            yield field, np.frombuffer(run[0], [("tag", "u1"), ("number", dtype)])["number"]
    raise ValueError(f"it has more than {_MAX_PIECES} parts")
