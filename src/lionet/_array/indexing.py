"""Reading by index, with NumPy's rules for integers, slices, masks and index arrays."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.operands import as_axis, as_integer, as_shape, as_tensor, cast
from lionet._engine.core import DTypeLike, Shape, Tensor, TensorLike, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.handles import elements_of
from lionet._engine.core.ranges import sliced, span
from lionet._engine.core.symbolic import if_negative
from lionet._engine.ops.lookup import CheckRange, Take
from lionet._engine.ops.views import BasicIndex, Region, Slice, broadcast_shapes
from lionet._host.errors import ArgumentError, BoundsError, DTypeError, ShapeError

_BOUND_TYPES = frozenset({int, type(None)})


@dataclass(frozen=True)
class Selection:
    """A key, taken apart. First `region` is cut out and given `shape`; then `arrays` index some of its axes."""

    region: Region
    shape: Shape
    arrays: dict[int, Tensor]  # by axis of `shape`; checked, and not negative
    indexed: tuple[int, ...]  # the same axes, as those of `region`
    place: int  # where the arrays' common shape goes among the remaining axes

    @property
    def other_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.arrays]

    @property
    def row_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.other_axes)

    def cut(self, x: Tensor) -> Tensor:
        return Slice(self.region)(x).reshape(self.shape)

    def table(self, x: Tensor) -> Tensor:
        """The region of `x` with all the axes that arrays index joined into the first."""
        rows = math.prod(self.shape[axis] for axis in self.arrays)
        return self.cut(x).transpose([*self.arrays, *self.other_axes]).reshape(rows, *self.row_shape)

    def rows(self) -> Tensor:
        """The selected rows of the table, in the arrays' common shape."""
        broadcast_shapes("indexing", *(array.shape for array in self.arrays.values()))
        (_, rows), *others = self.arrays.items()
        for axis, array in others:
            rows = rows * self.shape[axis] + array
        return rows

    def result_order(self, rows: Tensor) -> list[int]:
        """The axes of (*rows.shape, *row_shape), in the order that the user sees."""
        others = list(range(rows.ndim, rows.ndim + len(self.other_axes)))
        return [*others[: self.place], *range(rows.ndim), *others[self.place :]]


def select(x: Tensor, key: Any) -> Selection:
    return _select(x.shape, [_key_item(item, x) for item in (key if isinstance(key, tuple) else (key,))])


def _select(lengths: Shape, items: list[Any]) -> Selection:
    ellipses = sum(item is Ellipsis for item in items)
    spare = len(lengths) - sum(map(_axes_taken, items))
    if ellipses > 1:
        raise BoundsError("an index can hold only one ellipsis (...)")
    if spare < 0:
        raise BoundsError(f"too many indices: {len(lengths) - spare} for a tensor of shape {lengths}")

    region: list[range] = []
    shape: list[int] = []
    arrays: dict[int, Tensor] = {}
    indexed: list[int] = []
    advanced: list[tuple[int, int]] = []  # for each integer and array, its place in the key and in `shape`

    def keep(taken: range) -> None:
        region.append(taken)
        shape.append(len(taken))

    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(region)
        if isinstance(item, int | Tensor):
            advanced.append((place, len(shape)))
        if isinstance(item, Tensor):
            indexed += range(axis, axis + _axes_taken(item))
        if item is None:
            shape.append(1)
        elif item is Ellipsis:
            for length in lengths[axis : axis + spare]:
                keep(span(length))
        elif isinstance(item, slice):
            keep(_sliced(lengths[axis], item))
        elif isinstance(item, int):
            if not -lengths[axis] <= item < lengths[axis]:
                raise BoundsError(f"index {item} is out of range for axis {axis} of shape {lengths}")
            region.append(span(1, if_negative(item, item + lengths[axis], item)))
        elif item.dtype == dtypes.bool_:
            if item.shape != lengths[axis : axis + item.ndim]:
                raise BoundsError(f"a mask of shape {item.shape} does not fit shape {lengths} from axis {axis} on")
            region += map(range, item.shape)
            (arrays[len(shape)],) = nonzero(item.flatten())
            shape.append(item.size)
        else:
            arrays[len(shape)] = checked_indices(item, lengths[axis])
            keep(span(lengths[axis]))

    adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(tuple(region), tuple(shape), arrays, tuple(indexed), advanced[0][1] if adjacent else 0)


def _key_item(item: Any, x: Tensor) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return item if type(item) is int else as_integer(item, "an index")
    if isinstance(item, Tensor | np.ndarray | np.bool_ | bool | list | tuple | range):
        is_empty_list = isinstance(item, list | tuple | range) and not item
        array = as_tensor(item, x.device, dtypes.int64 if is_empty_list else None)
        if not dtypes.is_float(array.dtype):
            return array
    kind = f"{type(item).__name__} of {item.dtype}" if hasattr(item, "dtype") else repr(item)
    raise DTypeError(f"an index is an integer, a slice, None, ..., or an array of integers or booleans; not {kind}")


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == dtypes.bool_:
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def _sliced(length: int, taken: slice) -> range:
    bounds = (taken.start, taken.stop, taken.step)
    start, stop, step = (None if bound is None else as_integer(bound, "a slice's bound") for bound in bounds)
    if step == 0:
        raise ArgumentError("a slice's step cannot be 0")
    places = sliced(length, start, stop, step)
    return places if type(places) is not range or len(places) > 1 else span(len(places), places.start)


def checked_indices(indices: Tensor, length: int) -> Tensor:
    """Indices into an axis of `length`, with negative ones counted from its end."""
    if indices.dtype not in dtypes.INTEGERS:
        raise DTypeError(f"indices must be integers, not {indices.dtype}")
    checked = CheckRange(span(2 * length, -length))(cast(indices, dtypes.int64))
    return where(checked < 0, checked + length, checked)


def _basic_key(key: Any) -> tuple[Any, ...] | None:
    """A key of plain integers, slices, None and ..., with a tuple for each slice so that it has a hash; else None."""
    items = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _BOUND_TYPES.issuperset(map(type, item)):
                return None
        elif not (type(item) is int or item is None or item is Ellipsis):
            return None
        items.append(item)
    return tuple(items)


@functools.lru_cache(maxsize=1024)
def _basic_index(lengths: Shape, key: tuple[Any, ...]) -> BasicIndex:
    selection = _select(lengths, [slice(*item) if type(item) is tuple else item for item in key])
    return BasicIndex(selection.region, selection.shape)


def getitem(x: Tensor, key: Any) -> Tensor:
    if context.recorder is None and context.paused is None and (basic_key := _basic_key(key)) is not None:
        return _basic_index(x.shape, basic_key)(x)
    selection = select(x, key)
    if not selection.arrays:
        return selection.cut(x)
    rows = selection.rows()
    is_lookup = not isinstance(key, tuple) and selection.indexed == (0,)  # with no views, its gradient can stay sparse
    taken = Take()(x if is_lookup else selection.table(x), rows.flatten())
    return taken.reshape(rows.shape + selection.row_shape).transpose(selection.result_order(rows))


def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """The slices at `indices` along one axis; with no axis, elements of the flattened tensor."""
    x = as_tensor(x).flatten() if axis is None else as_tensor(x)
    return x[(slice(None),) * as_axis(axis or 0, x.ndim) + (integer_array(indices, x),)]


def take_along_axis(x: TensorLike, indices: TensorLike, axis: int = -1) -> Tensor:
    """For each place of `indices`, the element that it names along `axis`."""
    x = as_tensor(x)
    indices, axis = integer_array(indices, x), as_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis needs indices with as many axes as {x.shape}, not {indices.shape}")
    return gather(x, checked_indices(indices, x.shape[axis]), axis)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` for indices that are known to be in range."""
    places = flat_places(x.shape, indices, axis, x.shape)
    return Take()(x.flatten(), places.flatten()).reshape(places.shape)


def flat_places(shape: Shape, indices: Tensor, axis: int, lengths: Shape) -> Tensor:
    """Row-major positions within `shape`: at `indices` along `axis`, and the first `lengths` along the other axes."""
    places = indices * math.prod(shape[axis + 1 :])
    for other in range(len(shape)):
        if other != axis:
            along = positions((lengths[other],) + (1,) * (len(shape) - 1 - other), indices.device)
            places = places + along * math.prod(shape[other + 1 :])
    return places


def integer_array(indices: TensorLike, x: Tensor) -> Tensor:
    array = as_tensor(indices, x.device)
    if array.dtype not in dtypes.INTEGERS and array.size:
        raise DTypeError(f"indices must be integers, not {array.dtype}")
    return cast(array, dtypes.int64)


def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero. Their number depends on the data."""
    x = as_tensor(x)
    elements = elements_of(x, "made a tensor whose shape depends on data (by a mask, or nonzero)")
    return tuple(as_tensor(places, x.device) for places in np.nonzero(np.atleast_1d(elements)))


def one_hot(labels: TensorLike, num_classes: int, *, dtype: DTypeLike = dtypes.float32) -> Tensor:
    """A new last axis of `num_classes` elements, with a one at each label. A label out of range raises."""
    labels, classes = as_tensor(labels), as_shape([num_classes])[0]
    checked = CheckRange(span(classes), "label")(integer_array(labels, labels))
    return (checked.reshape(*labels.shape, 1) == positions((classes,), labels.device)).astype(dtype)
