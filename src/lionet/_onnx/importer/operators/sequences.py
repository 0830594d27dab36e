"""Sequences and optional values. A sequence is a list of tensors, which is never changed."""

from collections.abc import Sequence

import numpy as np

from lionet._array import shapes
from lionet._array.operands import as_axis
from lionet._engine.core import Array, Tensor
from lionet._host.errors import BoundsError, DataError, DTypeError, ShapeError, UnsupportedError
from lionet._onnx.importer.operators.shapes import along, split
from lionet._onnx.importer.registry import AnyValue, Elements, Int, RunContext, operator
from lionet._onnx.importer.values import OnnxValue, element_type, with_element_type


def _as_sequence(x: OnnxValue) -> list[OnnxValue]:
    if not isinstance(x, list):
        raise DTypeError(f"it needs a sequence, but got {'nothing' if x is None else 'a tensor'}")
    return x


def _as_item(x: OnnxValue) -> OnnxValue:
    if x is None or isinstance(x, list):
        raise DTypeError("a sequence can hold only tensors")
    return x


def _as_place(position: int, count: int, *, may_append: bool = False) -> int:
    if not -count <= position < count + may_append:
        raise BoundsError(f"position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 0) -> list[OnnxValue]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: AnyValue) -> list[OnnxValue]:
    return list(map(_as_item, items))


@operator("SequenceLength")
def sequence_length(sequence: AnyValue) -> Array:
    return np.array(len(_as_sequence(sequence)), np.int64)


@operator("SequenceAt")
def sequence_at(sequence: AnyValue, position: Int) -> OnnxValue:
    items = _as_sequence(sequence)
    return items[_as_place(position, len(items))]


@operator("SequenceInsert")
def sequence_insert(sequence: AnyValue, item: AnyValue, position: Int | None = None) -> list[OnnxValue]:
    items = _as_sequence(sequence)
    place = len(items) if position is None else _as_place(position, len(items), may_append=True)
    return [*items[:place], _as_item(item), *items[place:]]


@operator("SequenceErase")
def sequence_erase(sequence: AnyValue, position: Int = -1) -> list[OnnxValue]:
    items = _as_sequence(sequence)
    place = _as_place(position, len(items))
    return [*items[:place], *items[place + 1 :]]


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: AnyValue, *, axis: int, new_axis: int, run: RunContext) -> Tensor:
    parts = list(map(run.tensor, _as_sequence(sequence)))
    if not parts:
        raise UnsupportedError("it has nothing to join, so the shape of its result is unknown")
    return with_element_type((shapes.stack if new_axis else shapes.concat)(parts, axis), element_type(parts[0]))


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, sizes: Elements | None = None, *, axis: int, keepdims: int, run: RunContext
) -> list[OnnxValue]:
    parts: Sequence[Tensor]
    if sizes is not None and sizes.ndim:
        run.count_iterations(len(sizes))
        parts = split(x, sizes.tolist(), axis=axis, outputs=len(sizes))
    else:
        size = 1 if sizes is None else int(sizes)
        if size < 1:
            raise ShapeError(f"it cannot cut parts of {size} from shape {x.shape}")
        starts = range(0, x.shape[as_axis(axis, x.ndim)], size)
        run.count_iterations(len(starts))
        drops_axis = sizes is None and not keepdims
        parts = [along(x, axis, start if drops_axis else slice(start, start + size)) for start in starts]
    return [with_element_type(part, element_type(x)) for part in parts]


@operator("Optional")
def optional(x: AnyValue = None, *, type: object = None) -> OnnxValue:
    return x


@operator("OptionalHasElement")
def optional_has_element(x: AnyValue = None) -> Array:
    return np.array(x is not None)


@operator("OptionalGetElement")
def optional_get_element(x: AnyValue) -> OnnxValue:
    if x is None:
        raise DataError("its input holds nothing")
    return x
