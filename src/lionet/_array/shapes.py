"""Functions that rearrange elements."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from lionet._array.creation import positions
from lionet._array.operands import (
    alias,
    as_axes,
    as_axis,
    as_integer,
    as_integers,
    as_shape,
    as_tensor,
    beside,
    promoted,
)
from lionet._engine.core import Array, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.ranges import sliced, span
from lionet._engine.core.symbolic import is_symbolic, size_oblivious
from lionet._engine.core.tensor import Axes, Tensor, TensorLike
from lionet._engine.ops.elementwise import only_where
from lionet._engine.ops.views import (
    Broadcast,
    Concat,
    Overwrite,
    Reshape,
    Slice,
    Transpose,
    broadcast_shapes,
    filled,
    region_along,
)
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

MAX_PARTS = 1 << 20  # that `split` and `unstack` make, each a tensor of its own


@size_oblivious
def reshape(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """The same elements in another shape. One length may be -1, and is then worked out."""
    x, lengths = as_tensor(x), as_integers(shape, "a length in a shape")
    if -1 in lengths:
        known = -math.prod(lengths)
        if lengths.count(-1) > 1 or known <= 0 or x.size % known > 0:
            raise ShapeError(f"cannot reshape {x.shape}, which has {x.size} elements, to {lengths}")
        lengths = tuple(x.size // known if length == -1 else length for length in lengths)
    return alias(x) if lengths == x.shape else Reshape(as_shape(lengths))(x)


def flatten(x: TensorLike, start: int = 0, end: int = -1) -> Tensor:
    """Join the axes from `start` to `end`, both included, into one."""
    x = as_tensor(x)
    shape = x.shape or (1,)
    first, last = as_axis(start, len(shape)), as_axis(end, len(shape))
    if first > last:
        raise ShapeError(f"flatten cannot start at axis {start} and end at axis {end} of shape {x.shape}")
    return reshape(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in the given order, or reversed."""
    x = as_tensor(x)
    order = tuple(reversed(range(x.ndim))) if axes is None else as_axes(axes, x.ndim)
    if len(order) == 2 < x.ndim:
        raise ShapeError(f"transpose needs each axis of shape {x.shape} once; to swap two, use swapaxes{order}")
    return alias(x) if order == tuple(range(x.ndim)) else Transpose(order)(x)


def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Two axes in each other's places. This is what PyTorch calls `transpose`."""
    x = as_tensor(x)
    order = list(range(x.ndim))
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return transpose(x, order)


def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move axes to new places, while the others keep their order."""
    x = as_tensor(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError(f"moveaxis needs a destination for each source, but got {source} and {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """Drop the given axes, or all that have length 1."""
    x = as_tensor(x)
    axes = [each for each in as_axes(axis, x.ndim) if axis is not None or x.shape[each] == 1]
    if any(x.shape[each] != 1 for each in axes):
        raise ShapeError(f"only axes of length 1 can be squeezed, not axis {axis} of shape {x.shape}")
    return reshape(x, [length for each, length in enumerate(x.shape) if each not in axes])


def expand_dims(x: TensorLike, axis: int | Sequence[int] = 0) -> Tensor:
    """Insert axes of length 1, which get these places in the result."""
    x = as_tensor(x)
    ndim = x.ndim + len(as_integers(axis, "an axis"))
    axes, lengths = as_axes(axis, ndim), iter(x.shape)
    return reshape(x, [1 if each in axes else next(lengths) for each in range(ndim)])


@size_oblivious
def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """Repeat axes of length 1, and add leading ones, to give `shape`. It takes no memory."""
    x, shape = as_tensor(x), as_shape(shape)
    return alias(x) if x.shape == shape else Broadcast(shape)(x)


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """The tensors, each broadcast to the shape that they give together."""
    tensors = [beside(x, *arrays) for x in arrays]
    shape = broadcast_shapes("broadcast_arrays", (), *(x.shape for x in tensors))
    return [broadcast_to(x, shape) for x in tensors]


def _to_join(arrays: Sequence[TensorLike]) -> list[Tensor]:
    if not isinstance(arrays, Iterable) or getattr(arrays, "ndim", None) == 0:
        raise DTypeError(f"the tensors to join must come in a list or a tuple, not as {arrays!r}")
    parts = promoted(*arrays)
    if not parts:
        raise ArgumentError("there must be at least one tensor to join")
    return parts


def concat(arrays: Sequence[TensorLike], axis: int | None = 0) -> Tensor:
    """Join along an existing axis; with None, after flattening each."""
    parts = _to_join(arrays)
    if axis is None:
        return Concat(0)(*map(flatten, parts))
    return Concat(as_axis(axis, parts[0].ndim))(*parts)


def stack(arrays: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _to_join(arrays)
    if others := [part.shape for part in parts if part.shape != parts[0].shape]:
        raise ShapeError(f"stack needs tensors of one shape, but got {parts[0].shape} and {others[0]}")
    return concat([expand_dims(part, axis) for part in parts], axis)


def _along(x: Tensor, axis: int, taken: slice) -> Tensor:
    return Slice(region_along(x.shape, axis, sliced(x.shape[axis], taken.start, taken.stop)))(x)


def split(x: TensorLike, sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Split into the given number of equal parts, or at the given positions."""
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    cuts = as_integers(sections, "sections")
    if np.ndim(sections) == 0:
        count = cuts[0]
        if count < 1 or x.shape[axis] % count:
            raise ShapeError(f"axis {axis} of shape {x.shape} does not split into {count} equal parts")
        _check_parts(count)
        cuts = tuple(part * x.shape[axis] // count for part in range(1, count))
    return [_along(x, axis, slice(start, stop)) for start, stop in itertools.pairwise((0, *cuts, None))]


def unstack(x: TensorLike, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, each without that axis."""
    moved = moveaxis(x, axis, 0)
    _check_parts(len(moved))
    return tuple(moved)


def _check_parts(count: int) -> None:
    if count > MAX_PARTS:
        raise ShapeError(f"a tensor can be cut into at most {MAX_PARTS} parts, not {count}")


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    """The elements in reverse order along the given axes, or along all."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return Slice(tuple(sliced(length, step=-1 if each in axes else 1) for each, length in enumerate(x.shape)))(x)


def roll(x: TensorLike, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Move elements along; those that leave at one end come back at the other."""
    x = alias(as_tensor(x))
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), x.shape)
    shifts, axes = as_integers(shift, "a shift"), as_integers(axis, "an axis")
    broadcast_shapes("roll", (len(shifts),), (len(axes),))
    for count, each in zip(*np.broadcast_arrays(shifts, axes), strict=True):
        each = as_axis(each, x.ndim)
        cut = -as_integer(count, "a shift") % max(x.shape[each], 1)
        x = concat([_along(x, each, slice(cut, None)), _along(x, each, slice(cut))], each)
    return x


def tile(x: TensorLike, repetitions: int | Sequence[int]) -> Tensor:
    """Repeat the whole tensor along each axis."""
    x, counts = as_tensor(x), as_shape(repetitions)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape, strict=True))
    spaced = reshape(x, [each for _, length in pairs for each in (1, length)])
    spread = broadcast_to(spaced, [each for pair in pairs for each in pair])
    return reshape(spread, [count * length for count, length in pairs])


def repeat(x: TensorLike, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    """Repeat each element, all the same number of times or each its own."""
    x = flatten(x) if axis is None else as_tensor(x)
    axis, counts = as_axis(axis or 0, x.ndim), as_shape(repeats)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) == 1:
        spread = broadcast_to(expand_dims(x, axis + 1), (*before, length, counts[0], *after))
        return reshape(spread, (*before, length * counts[0], *after))
    if len(counts) != length:
        raise ShapeError(f"repeat needs 1 or {length} counts for axis {axis} of {x.shape}, but got {len(counts)}")
    check_size("repeat", (*before, sum(counts), *after), dtypes.int64.itemsize)
    return x[(slice(None),) * axis + (np.repeat(np.arange(length), counts),)]


def pad(
    x: TensorLike,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]] | Array,
    mode: str = "constant",
    *,
    constant_values: float = 0,
) -> Tensor:
    """Add elements around each axis: one count for all sides, one (before, after) for all axes, or one for each.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap". `constant_values` is one number.
    """
    x = as_tensor(x)
    if not isinstance(constant_values, int | float | np.generic):
        raise DTypeError(f"pad fills with one number, not {constant_values!r}")
    try:
        widths = np.broadcast_to(pad_width, (x.ndim, 2))
    except ValueError:
        raise ShapeError(f"pad needs (before, after) for each axis of shape {x.shape}, not {pad_width}") from None
    pairs = widths.tolist()
    if widths.dtype == dtypes.bool_ or not all(isinstance(n, int) and n >= 0 for pair in pairs for n in pair):
        raise ArgumentError(f"pad needs widths that are whole numbers and not negative, but got {pad_width}")
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, pairs, strict=True))
    if mode == "constant":
        region = tuple(span(length, before) for length, (before, _) in zip(x.shape, pairs, strict=True))
        return Overwrite(region)(filled(constant_values, x, shape), x)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise ArgumentError(f"pad's mode is constant, edge, reflect, symmetric or wrap, not {mode!r}")
    check_size("pad", shape, dtypes.int64.itemsize)
    x = alias(x)
    for axis, pair in enumerate(pairs):
        if any(pair):
            if x.shape[axis] == 0:
                raise ShapeError(f"pad has no elements to repeat along axis {axis} of shape {x.shape}")
            x = _padded_from_itself(x, axis, *pair, mode=mode)
    return x


def _padded_from_itself(x: Tensor, axis: int, before: int, after: int, *, mode: str) -> Tensor:
    length = x.shape[axis]
    if is_symbolic(length, before, after) or max(before, after) >= length:
        sources = np.pad(np.arange(length), (before, after), mode)  # type: ignore[call-overload]
        return x[(slice(None),) * axis + (sources,)]
    # Slices keep the layout in memory, which a gather along one axis does not.
    if mode == "edge":
        edges = (_along(x, axis, slice(1)), before), (_along(x, axis, slice(-1, None)), after)
        first, last = (repeat(edge, count, axis) for edge, count in edges)
    elif mode == "wrap":
        first, last = _along(x, axis, slice(length - before, None)), _along(x, axis, slice(after))
    else:
        skipped = int(mode == "reflect")
        ends = slice(skipped, skipped + before), slice(length - skipped - after, length - skipped)
        first, last = (flip(_along(x, axis, end), axis) for end in ends)
    return concat([part for part in (first, x, last) if part.shape[axis]], axis)


def _above_diagonal(x: Tensor) -> Tensor:
    """How far each element of the last two axes lies above the main diagonal."""
    if x.ndim < 2:
        raise ShapeError(f"a triangle needs a tensor with two axes or more, but got shape {x.shape}")
    return positions(x.shape[-1:], x.device) - positions((x.shape[-2], 1), x.device)


def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Zeros above the diagonal that lies `k` above the main one."""
    x = as_tensor(x)
    return only_where(_above_diagonal(x) <= as_integer(k, "k"), x)


def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Zeros below the diagonal that lies `k` above the main one."""
    x = as_tensor(x)
    return only_where(_above_diagonal(x) >= as_integer(k, "k"), x)


def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, as the last axis of the result."""
    matrices = moveaxis(x, (axis1, axis2), (-2, -1))
    (rows, columns), offset = matrices.shape[-2:], as_integer(offset, "an offset")
    top, left = max(-offset, 0), max(offset, 0)
    count = max(min(rows - top, columns - left), 0)
    return flatten(matrices, -2)[..., top * columns + left :: columns + 1][..., :count]


def diag(x: TensorLike, k: int = 0) -> Tensor:
    """A matrix with a vector on the diagonal that lies `k` above the main one; of a matrix, that diagonal."""
    x, k = as_tensor(x), as_integer(k, "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"diag needs a vector or a matrix, but got shape {x.shape}")
    side, first = len(x) + abs(k), k if k >= 0 else -k * (len(x) - k)
    places = sliced(side * side, first, first + len(x) * (side + 1), side + 1)
    return reshape(Overwrite((places,))(filled(0, x, (side * side,)), x), (side, side))


def meshgrid(*vectors: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """For each vector, its coordinate at every point of their grid. With "xy" the first two axes change places."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    count = len(vectors)
    tensors = [beside(x, *vectors) for x in vectors]
    grids = broadcast_arrays(*(reshape(x, (-1,) + (1,) * (count - 1 - axis)) for axis, x in enumerate(tensors)))
    return [swapaxes(grid, 0, 1) for grid in grids] if indexing == "xy" and count > 1 else grids
