"""Views, their inverses, and other rearrangements. Lionet chooses layouts itself, so strides mean nothing here."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from lionet._array import shapes
from lionet._array.creation import positions
from lionet._array.indexing import take
from lionet._array.operands import cast
from lionet._array.writing import setitem
from lionet._engine.core import Tensor
from lionet._engine.core.symbolic import size_oblivious
from lionet._engine.ops.views import filled
from lionet._host.errors import UnsupportedError
from lionet._torch.operators.gradients import pullback
from lionet._torch.operators.operands import Ints, axis_of, key_along, result_type
from lionet._torch.operators.registry import converts

_OPEN_END = 2**63 - 1  # as the end of a slice

converts("view", "_unsafe_view")(shapes.reshape)
converts("permute", "t")(shapes.transpose)
converts("unsqueeze")(shapes.expand_dims)
converts("repeat")(shapes.tile)
converts("diagonal")(shapes.diagonal)
converts("tril")(shapes.tril)
converts("triu")(shapes.triu)
converts("unbind.int")(shapes.unstack)


@converts("sym_size.int")
def size(x: Tensor, dim: int) -> int:
    return x.shape[dim]


@converts("sym_numel")
def numel(x: Tensor) -> int:
    return x.size


@converts("_reshape_alias")
def reshape_alias(x: Tensor, size: Ints, strides: Ints) -> Tensor:
    return x.reshape(size)


@converts("transpose.int")
def transpose(x: Tensor, first: int, second: int) -> Tensor:
    return x.swapaxes(first, second) if x.ndim else x


@converts("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(x: Tensor, dims: int | Ints | None = None) -> Tensor:
    dims = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return x.squeeze([dim for dim in dims if x.ndim and x.shape[dim] == 1])


@converts("expand")
@size_oblivious
def expand(x: Tensor, size: Ints, *, implicit: bool) -> Tensor:
    old = (1,) * (len(size) - x.ndim) + x.shape
    return shapes.broadcast_to(x, [length if new == -1 else new for length, new in zip(old, size, strict=True)])


@converts("flip")
def flip(x: Tensor, dims: Ints) -> Tensor:
    return shapes.flip(x, dims) if x.ndim else x


@converts("roll")
def roll(x: Tensor, shifts: Ints, dims: Ints) -> Tensor:
    return shapes.roll(x, shifts, dims or None)


@converts("cat")
def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector may be joined to anything."""
    dtype = result_type(*tensors)
    parts = [x for x in tensors if x.ndim > 1 or x.shape != (0,)]
    return shapes.concat([cast(x, dtype) for x in parts], dim) if parts else tensors[0]


converts("stack")(shapes.stack)


@size_oblivious
def _slice_key(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> tuple[Any, ...]:
    return key_along(axis_of(x, dim), slice(start, None if end == _OPEN_END else end, step))


@converts("slice.Tensor")
def sliced(x: Tensor, *bounds: Any) -> Tensor:
    return x[_slice_key(x, *bounds)]


@converts("select.int")
def select(x: Tensor, dim: int, index: int) -> Tensor:
    return x[key_along(axis_of(x, dim), index)]


@converts("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: Ints, dim: int) -> list[Tensor]:
    return [sliced(x, dim, sum(sizes[:index]), sum(sizes[: index + 1]), 1) for index in range(len(sizes))]


def _overwritten(x: Tensor, key: Any, source: Tensor) -> Tensor:
    result = x.copy()
    setitem(result, key, source)
    return result


@converts("slice_scatter")
def slice_scatter(x: Tensor, source: Tensor, *bounds: Any) -> Tensor:
    return _overwritten(x, _slice_key(x, *bounds), source)


@converts("select_scatter")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    return _overwritten(x, key_along(axis_of(x, dim), index), source)


@converts("diagonal_scatter")
def diagonal_scatter(x: Tensor, source: Tensor, *settings: int) -> Tensor:
    return _overwritten(x.flatten(), shapes.diagonal(positions(x.shape, x.device), *settings), source).reshape(x.shape)


@converts("unfold")
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """Sliding windows along an axis, whose elements become the last axis."""
    if not x.ndim:
        return x.reshape(1)[:size]
    axis = axis_of(x, dim)
    starts = positions(((x.shape[axis] - size) // step + 1, 1), x.device) * step
    return shapes.moveaxis(take(x, starts + positions((size,), x.device), axis), axis + 1, -1)


@converts("unfold_backward")
def unfold_backward(dy: Tensor, input_size: Ints, *settings: int) -> Tensor:
    return pullback(lambda x: unfold(x, *settings), dy, filled(0, dy, tuple(input_size)))[0]


@converts("as_strided")
def as_strided(x: Tensor, size: Ints, strides: Ints, offset: int | None) -> Tensor:
    """The interpreter lets only a contiguous tensor at the start of its storage come here."""
    if 0 in size:
        return filled(0, x, tuple(size))
    if (offset or 0) + sum((length - 1) * stride for length, stride in zip(size, strides, strict=True)) >= x.size:
        raise UnsupportedError("as_strided reaches beyond its input, into the rest of that one's storage")
    steps = (
        positions((length,) + (1,) * (len(size) - 1 - axis), x.device) * stride
        for axis, (length, stride) in enumerate(zip(size, strides, strict=True))
    )
    return take(x, functools.reduce(operator.add, steps, offset or 0))
