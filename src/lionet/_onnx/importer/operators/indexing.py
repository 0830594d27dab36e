"""Reading and writing by index."""

import math
from typing import Literal, TypeAlias

import numpy as np

from lionet._array import elementwise, indexing, shapes, statistics
from lionet._array.creation import ones_like, positions, zeros
from lionet._array.operands import as_axis, as_shape, cast
from lionet._engine.core import Array, Tensor, dtypes
from lionet._engine.ops.lookup import AddRows, SetRows, Take
from lionet._host.errors import ShapeError
from lionet._onnx.importer.operators.shapes import along
from lionet._onnx.importer.registry import Elements, Fixed, Int, Operand, operator
from lionet._onnx.importer.values import to_host

_Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


def _iota(shape: tuple[int, ...], axis: int, like: Tensor) -> Tensor:
    """Each element's place along one axis, in a shape that broadcasts to `shape`."""
    return positions((shape[axis],) + (1,) * (len(shape) - 1 - axis), like.device)


def _flat_indices(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in the flattened `x` the elements lie that `indices` names along `axis`."""
    axis = as_axis(axis, x.ndim)
    others = [other for other in range(x.ndim) if other != axis]
    if indices.ndim != x.ndim or any(indices.shape[other] > x.shape[other] for other in others):
        raise ShapeError(f"indices of shape {indices.shape} do not fit shape {x.shape}")
    return indexing.flat_places(x.shape, indexing.checked_indices(indices, x.shape[axis]), axis, indices.shape)


def _table_and_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with the axes that each tuple of `indices` names joined into one, and those tuples as its rows."""
    batch, named = indices.shape[:-1], batch_dims + indices.shape[-1]
    if named > x.ndim or not 0 <= batch_dims <= len(batch) or batch[:batch_dims] != x.shape[:batch_dims]:
        raise ShapeError(f"indices of shape {indices.shape} do not fit shape {x.shape}")
    rows = zeros(batch, dtypes.int64, device=x.device)
    for axis, length in enumerate(x.shape[:named]):
        if axis < batch_dims:
            rows = rows * length + _iota(batch, axis, x)
        else:
            rows = rows * length + indexing.checked_indices(indices[..., axis - batch_dims], length)
    return x.reshape(math.prod(x.shape[:named]), *x.shape[named:]), rows


@operator("Gather")
def gather(x: Tensor, indices: Operand, *, axis: int) -> Tensor:
    if isinstance(indices, np.ndarray) and indices.ndim == 0:
        return along(x, axis, indices.item())
    return indexing.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Fixed, *, axis: int) -> Tensor:
    return Take()(x.flatten(), _flat_indices(x, indices, axis).flatten()).reshape(indices.shape)


@operator("GatherND")
def gather_slices(x: Tensor, indices: Fixed, *, batch_dims: int = 0) -> Tensor:
    table, rows = _table_and_rows(x, indices, batch_dims)
    return Take()(table, rows.flatten()).reshape(rows.shape + table.shape[1:])


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Fixed, updates: Tensor, *, axis: int, reduction: _Reduction = "none"
) -> Tensor:
    if updates.shape != indices.shape:
        raise ShapeError(f"indices of shape {indices.shape} need such updates, not {updates.shape}")
    places = _flat_indices(x, indices, axis)
    return _scattered(x.flatten(), places.flatten(), updates.flatten(), reduction).reshape(x.shape)


@operator("ScatterND")
def scatter_slices(x: Tensor, indices: Fixed, updates: Tensor, *, reduction: _Reduction = "none") -> Tensor:
    table, rows = _table_and_rows(x, indices)
    if updates.shape != rows.shape + table.shape[1:]:
        raise ShapeError(f"updates of shape {updates.shape} do not fit indices {indices.shape} into {x.shape}")
    if reduction in ("max", "min"):  # each element is reduced by itself
        width = math.prod(table.shape[1:])
        table, rows = x.flatten(), rows.reshape(rows.size, 1) * width + positions((width,), x.device)
    return _scattered(table, rows.flatten(), updates.reshape(rows.size, *table.shape[1:]), reduction).reshape(x.shape)


def _scattered(table: Tensor, rows: Tensor, values: Tensor, reduction: _Reduction) -> Tensor:
    if reduction == "none":
        return SetRows()(table, rows, values)
    if table.dtype == dtypes.bool_:
        return _scattered(cast(table, dtypes.int32), rows, cast(values, dtypes.int32), reduction) != 0
    if reduction == "add":
        return AddRows()(table, rows, values)
    if reduction == "mean":
        wide = dtypes.float64 if dtypes.is_float(table.dtype) else dtypes.int64  # so that the sums cannot overflow
        sums, terms = cast(table, wide), cast(values, wide)
        sums, counts = AddRows()(sums, rows, terms), AddRows()(ones_like(sums), rows, ones_like(terms))
        return sums / counts if dtypes.is_float(wide) else sums // counts
    if reduction == "mul":
        return _multiplied(table, to_host(rows, "multiplied rows by indices that may repeat"), values)
    rising = values if reduction == "max" else -values if dtypes.is_float(values.dtype) else ~values
    order = statistics.argsort(rising)  # the extreme, or a NaN, is written last
    extreme = elementwise.maximum if reduction == "max" else elementwise.minimum
    return extreme(table, SetRows()(table, rows[order], values[order]))


def _multiplied(table: Tensor, rows: Array, values: Tensor) -> Tensor:
    table, waiting = table.copy(), np.arange(len(rows))
    while waiting.size:  # each round takes every row at most once
        distinct, first = np.unique(rows[waiting], return_index=True)
        table[distinct] = table[distinct] * values[waiting[first]]
        waiting = np.delete(waiting, first)
    return table


@operator("TensorScatter")
def write_cache(
    cache: Tensor, update: Tensor, starts: Fixed | None = None, *, axis: int, mode: Literal["linear", "circular"]
) -> Tensor:
    axis = as_axis(axis, cache.ndim)
    places = _iota(update.shape, axis, cache)
    if starts is not None:
        places = places + starts.reshape((len(cache),) + (1,) * (cache.ndim - 1))
    places = places % cache.shape[axis] if mode == "circular" else places
    return scatter_elements(cache, shapes.broadcast_to(places, update.shape), update, axis=axis)


@operator("OneHot")
def one_hot(indices: Fixed, depth: Int, values: Fixed, *, axis: int) -> Tensor:
    (classes,), labels = as_shape(int(depth)), cast(indices, dtypes.int64)
    labels = elementwise.where(labels < 0, labels + classes, labels)
    is_hot = shapes.moveaxis(labels[..., None] == positions((classes,), labels.device), -1, axis)
    return elementwise.where(is_hot, values[1], values[0])


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Fixed, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]) -> Tensor:
    steps = _iota(x.shape, time_axis, x)
    ends = lengths.reshape((x.shape[batch_axis],) + (1,) * (x.ndim - 1 - batch_axis))
    return indexing.take_along_axis(x, elementwise.where(steps < ends, ends - 1 - steps, steps), time_axis)


# The shapes that these give depend on data.


@operator("NonZero")
def nonzero(x: Elements) -> Array:
    return np.array(np.nonzero(np.atleast_1d(x)), np.int64)[: x.ndim]


@operator("Compress")
def compress(x: Tensor, condition: Elements, *, axis: int | None = None) -> Tensor:
    return indexing.take(x, np.flatnonzero(condition), axis)


@operator("Unique")
def unique(x: Fixed, *, sorted: int, axis: int | None = None) -> tuple[Tensor, Array, Array, Array]:
    elements = to_host(x)
    comparable = elements.astype(dtypes.working(elements.dtype))
    _, firsts, inverse, counts = np.unique(comparable, True, True, True, axis=axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    return indexing.take(x, firsts[order], axis), firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
