"""Operators that make tensors from settings, or only rearrange elements."""

import itertools
import math
from typing import Literal

import numpy as np

from lionet._array import shapes
from lionet._array.creation import arange, eye, full, ones_like
from lionet._array.elementwise import where
from lionet._array.operands import as_axes, as_axis, as_shape, as_tensor
from lionet._engine.core import Array, Shape, Tensor, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.ranges import sliced, span
from lionet._engine.core.symbolic import is_symbolic, size_oblivious
from lionet._engine.ops.views import Slice, broadcast_shapes
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers import pixel_shuffle
from lionet._onnx.importer.registry import (
    AnyValue,
    Coefficient,
    Elements,
    ElementType,
    Fixed,
    Int,
    Ints,
    Operand,
    Reals,
    operator,
)
from lionet._onnx.importer.values import OnnxValue, checked_arange, converted, element_type

# Creation


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Reals | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Array:
    floats: list[Array] = [np.array(given, np.float32) for given in (value_float, value_floats) if given is not None]
    integers: list[Array] = [np.array(given, np.int64) for given in (value_int, value_ints) if given is not None]
    (only,) = floats + integers if value is None else [value]
    return only


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None) -> OnnxValue:
    element = np.zeros((), np.float32) if value is None else value.reshape(())
    check_size("it", as_shape(shape), element.itemsize)
    return full(shape, element, element.dtype) if is_symbolic(*shape) else np.broadcast_to(element, shape)


@operator("Range")
def number_range(start: Elements, limit: Elements, delta: Elements, *, stash_type: int = 1) -> OnnxValue:
    first, stop, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ArgumentError("a range needs a step other than 0")
    if is_symbolic(first, stop, step):
        return arange(first, stop, step, next((x.dtype for x in (start, limit, delta) if x.dtype != object), None))
    count = math.ceil((stop - first) / step) if isinstance(step, float) else len(range(first, stop, step))
    return np.asarray(first + checked_arange("the range", max(count, 0)) * step).astype(start.dtype)


@operator("EyeLike")
def eye_like(x: Fixed, *, k: int, dtype: ElementType | None = None) -> Tensor:
    rows, columns = x.shape
    return converted(eye(rows, columns, k, device=x.device), element_type(x) if dtype is None else dtype)


@operator("Shape")
def shape_of(x: Operand, *, start: int = 0, end: int | None = None) -> OnnxValue:
    return _lengths(x.shape[start:end], x)


@operator("Size")
def size_of(x: Operand) -> OnnxValue:
    return _lengths((x.size,), x).reshape(())


def _lengths(lengths: Shape, like: Tensor | Array) -> Tensor | Array:
    """On the host, unless they are symbolic."""
    return as_tensor(lengths, like.device, dtypes.int64) if is_symbolic(*lengths) else np.array(lengths, np.int64)


@operator("Identity")
def identity(x: AnyValue) -> OnnxValue:
    return x


# Changing the shape


@operator("Reshape")
@size_oblivious
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if length == 0 and not allowzero else length for axis, length in enumerate(shape)])


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return x.squeeze(axes or None)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return shapes.expand_dims(x, axes)


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return shapes.transpose(x, perm or None)


@operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    return shapes.broadcast_to(x, broadcast_shapes("Expand", x.shape, as_shape(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise ShapeError(f"shape {x.shape} needs {x.ndim} repeats, not {repeats}")
    return shapes.tile(x, repeats)


operator("DepthToSpace")(pixel_shuffle.depth_to_space)
operator("SpaceToDepth")(pixel_shuffle.space_to_depth)


# Concatenation, slicing and padding


def along(x: Tensor, axis: int, key: object) -> Tensor:
    return x[(slice(None),) * as_axis(axis, x.ndim) + (key,)]


@operator("Concat")
@size_oblivious
def concat(*parts: Tensor, axis: int) -> Tensor:
    return shapes.concat([part for part in parts if part.shape != (0,)] or parts, axis)


@operator("Split")
def split(
    x: Tensor, split: Ints | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    length = x.shape[as_axis(axis, x.ndim)]
    if (count := len(split) if split else num_outputs) not in (None, outputs):
        raise ShapeError(f"it has {outputs} outputs for {count} parts")
    if not split:
        if num_outputs is None and length % outputs:
            raise ShapeError(f"axis {axis} of shape {x.shape} does not split into {outputs} equal parts")
        each = -(-length // outputs)
        return tuple(along(x, axis, slice(part * each, (part + 1) * each)) for part in range(outputs))
    if min(split) < 0 or sum(split) != length:
        raise ShapeError(f"axis {axis} of shape {x.shape} does not split into parts of {split}")
    return tuple(shapes.split(x, list(itertools.accumulate(split[:-1])), axis))


@operator("Slice")
def slice_of(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    region = list(map(span, x.shape))
    named = as_axes(axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(named, starts, ends, steps or [1] * len(starts), strict=True):
        if step == 0:
            raise ArgumentError("a slice's step cannot be 0")
        start = start if step > 0 else max(start, -x.shape[axis])  # going back, it starts at 0 at the least
        taken = sliced(x.shape[axis], start, end, step)
        region[axis] = span(len(taken), max(taken.start, 0)) if type(taken) is range and len(taken) <= 1 else taken
    return Slice(tuple(region))(x)


@operator("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Coefficient | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    named = as_axes(axes, x.ndim)
    if len(pads) != 2 * len(named):
        raise ShapeError(f"it needs two pads for each of {len(named)} axes, not {pads}")
    given = dict(zip(named, zip(pads[: len(named)], pads[len(named) :], strict=True), strict=True))
    kept, widths = [], []  # what negative pads leave of each axis, and what is then to be added
    for axis, length in enumerate(x.shape):
        before, after = given.get(axis, (0, 0))
        if (total := before + length + after) < 0:
            raise ShapeError(f"the pads {pads} take away more than shape {x.shape} has")
        kept.append(slice(max(-before, 0), after if after < 0 else None))
        leading = min(max(before, 0), total)
        widths.append((leading, total - leading - len(sliced(length, kept[-1].start, kept[-1].stop))))
    x = x[tuple(kept)]
    if not any(map(any, widths)):
        return x
    if mode != "constant" or value is None:
        return shapes.pad(x, widths, mode)
    if not isinstance(value, Tensor):
        return shapes.pad(x, widths, constant_values=np.asarray(value).item())
    return where(shapes.pad(ones_like(x, dtypes.bool_), widths), shapes.pad(x, widths), value.reshape(()))


@operator("Trilu")
def triangle(x: Tensor, k: Int = 0, *, upper: int) -> Tensor:
    return shapes.triu(x, k) if upper else shapes.tril(x, k)
