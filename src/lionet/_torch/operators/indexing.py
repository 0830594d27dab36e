"""Gather, scatter and embeddings."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lionet._array import scattering, shapes
from lionet._array.creation import positions
from lionet._array.elementwise import isnan, maximum, where
from lionet._array.indexing import checked_indices, flat_places, take
from lionet._array.operands import cast
from lionet._array.writing import setitem
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.context import context
from lionet._engine.ops.lookup import AddRows, SetRows, Take
from lionet._engine.ops.views import filled
from lionet._host.errors import UnsupportedError
from lionet._torch.operators.elementwise import masked_fill
from lionet._torch.operators.gradients import pullback, with_gradient_of
from lionet._torch.operators.operands import Operand, at_least_1d, axis_of, promoted, scaled
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional

_Write: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_BAG_MODES = ("sum", "mean", "max")


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """uint8 is an older way to write a mask."""
    return tuple(slice(None) if x is None else x != 0 if x.dtype == dtypes.uint8 else x for x in indices)


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_key(indices)]


@converts("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    key, values = _key(indices), cast(values, x.dtype)
    *leading, last = key
    is_last_alone = isinstance(last, Tensor) and all(isinstance(item, slice) for item in leading)
    if is_last_alone and last.dtype == dtypes.bool_:
        return _masked_put(x, len(leading), last, values, accumulate)
    if not accumulate:

        def put(x: Tensor, values: Tensor) -> Tensor:
            setitem(result := x.copy(), key, values)
            return result

        return _overwritten(put, lambda x, values: index_put(x, indices, values, accumulate=True), x, values)
    if is_last_alone and last.ndim == 1:
        return scattering.index_add(_summable(x), len(leading), last, values)
    places = positions(x.shape, x.device)[key]
    return _added(x, places.flatten(), shapes.broadcast_to(values, places.shape).flatten())


def _overwritten(put: _Write, add: _Write, x: Tensor, values: Tensor) -> Tensor:
    """`put(x, values)`. Where an index repeats, each of its values gets the gradient, as in PyTorch."""
    result = put(x, values.detach())
    return with_gradient_of(result, add(result, values)) if values.requires_grad and context.taping else result


def _masked_put(x: Tensor, axis: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`x[:, ..., mask] = values` with no shape that depends on the data."""
    rest = x.shape[axis + mask.ndim :]
    table = x.reshape(*x.shape[:axis], mask.size, *rest)
    values = values.reshape(((1,) * table.ndim + values.shape)[-table.ndim :])
    if values.shape[axis] != 1:
        values = _in_order(values, mask.flatten(), axis)
    chosen = mask.reshape(mask.size, *[1] * len(rest))
    return where(chosen, table + values if accumulate else values, table).reshape(x.shape)


def _in_order(values: Tensor, mask: Tensor, axis: int) -> Tensor:
    """The slices of `values` one after another at the places where the vector `mask` holds."""
    if not values.shape[axis]:
        values = filled(0, values, (*values.shape[:axis], 1, *values.shape[axis + 1 :]))
    return take(values, maximum(mask.cumsum(0) - 1, 0), axis)


@converts("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = shapes.broadcast_arrays(x, mask)
    return where(mask, _in_order(source.flatten(), mask.flatten(), 0).reshape(x.shape), x)


@converts("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return take(x, indices.flatten(), dim) if x.ndim else take(x, indices).reshape(())


converts("take")(take)


@converts("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(x: Tensor, dim: int, indices: Tensor, value: Operand) -> Tensor:
    rows, axis = at_least_1d(x), axis_of(x, dim)
    is_chosen = filled(0, indices, rows.shape[axis : axis + 1]) != 0
    setitem(is_chosen, indices.flatten(), True)
    return masked_fill(rows, is_chosen.reshape(len(is_chosen), *[1] * (rows.ndim - 1 - axis)), value).reshape(x.shape)


@converts("index_add")
def index_add(x: Tensor, dim: int, indices: Tensor, source: Tensor, *, alpha: float) -> Tensor:
    return scattering.index_add(_summable(at_least_1d(x)), dim, indices.flatten(), scaled(source, alpha)).reshape(
        x.shape
    )


def _places(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    """Where in the flattened `x` each index points, as a vector."""
    shape, indices, axis = at_least_1d(x).shape, at_least_1d(indices), axis_of(x, dim)
    if 0 in indices.shape:
        return cast(indices.flatten(), dtypes.int64)
    return flat_places(shape, checked_indices(indices, shape[axis]), axis, indices.shape).flatten()


def _values(x: Tensor, indices: Tensor, source: Operand) -> Tensor:
    """One for each index. The source may be larger."""
    if not isinstance(source, Tensor) or 0 in indices.shape:
        return filled(0 if isinstance(source, Tensor) else source, x, (indices.size,))
    return at_least_1d(source)[tuple(map(slice, at_least_1d(indices).shape))].flatten()


def _summable(x: Tensor) -> Tensor:
    return cast(x, dtypes.int64) if x.dtype == dtypes.bool_ else x


def _added(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return AddRows()(_summable(x).flatten(), places, _summable(values)).reshape(x.shape)


@converts("gather")
def gather(x: Tensor, dim: int, indices: Tensor, *, sparse_grad: bool) -> Tensor:
    return Take()(x.flatten(), _places(x, dim, indices)).reshape(indices.shape)


@converts("scatter.src", "scatter.value")
def scatter(x: Tensor, dim: int, indices: Tensor, source: Operand) -> Tensor:
    places = _places(x, dim, indices)

    def put(x: Tensor, values: Tensor) -> Tensor:
        return SetRows()(x.flatten(), places, values).reshape(x.shape)

    return _overwritten(put, lambda x, values: _added(x, places, values), x, _values(x, indices, source))


@converts("scatter_add")
def scatter_add(x: Tensor, dim: int, indices: Tensor, source: Operand) -> Tensor:
    return _added(x, _places(x, dim, indices), _values(x, indices, source))


@converts("scatter.reduce", "scatter.value_reduce")
def scatter_and_combine(x: Tensor, dim: int, indices: Tensor, source: Operand, *, reduce: str) -> Tensor:
    return scatter_reduce(x, dim, indices, source, "sum" if reduce == "add" else "prod", include_self=True)


@converts("scatter_reduce.two")
def scatter_reduce(x: Tensor, dim: int, indices: Tensor, source: Operand, reduce: str, *, include_self: bool) -> Tensor:
    flat, places, values = _summable(x).flatten(), _places(x, dim, indices), _summable(_values(x, indices, source))
    if include_self:
        places, values = shapes.concat([positions(flat.shape, x.device), places]), shapes.concat([flat, values])
    zeros = filled(0, flat)
    counts = _added(filled(0, places, flat.shape), places, filled(1, places))
    if reduce in ("amax", "amin"):
        result = _extremes(zeros, places, values, is_max=reduce == "amax")
    elif reduce == "prod":
        result = _products(zeros, places, values)
    else:
        result = _added(zeros, places, values)
    if reduce == "mean":
        result = result / maximum(counts, 1) if dtypes.is_float(x.dtype) else result // maximum(counts, 1)
    return where(counts > 0, result, flat).reshape(x.shape)


def _extremes(zeros: Tensor, places: Tensor, values: Tensor, *, is_max: bool) -> Tensor:
    """The values are written in order, so the extreme one stays. NaN wins, and ties share the gradient."""
    order = values.argsort() if is_max else (-values if dtypes.is_float(values.dtype) else ~values).argsort()
    result = SetRows()(zeros, Take()(places, order), Take()(values.detach(), order))
    if not values.requires_grad:
        return result
    wins = (values == Take()(result, places)) | isnan(values)
    winners = _added(zeros, places, cast(wins, zeros.dtype))
    return with_gradient_of(result, _added(zeros, places, where(wins, values, 0)) / maximum(winners, 1))


def _products(zeros: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """A segmented prefix scan over the values, sorted by place. The last of each segment is written last."""
    order = places.argsort()
    places, values, reach = Take()(places, order), Take()(values, order), 1
    while reach < len(values):
        earlier = where(places[reach:] == places[:-reach], values[:-reach], 1)
        values, reach = shapes.concat([values[:reach], values[reach:] * earlier]), reach * 2
    return SetRows()(zeros, places, values)


@converts("searchsorted.Tensor")
def searchsorted(
    sequence: Tensor, x: Tensor, *, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    """By counting, so the order of the sequence does not matter."""
    sequence, x = promoted(sequence, x)
    bounds = sequence if sequence.ndim == 1 else sequence[..., None, :]
    is_after: Tensor = bounds > x[..., None] if right or side == "right" else bounds >= x[..., None]
    return (~is_after).sum(-1)


@converts("bucketize.Tensor")
def bucketize(x: Tensor, boundaries: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(boundaries, x, out_int32=out_int32, right=right, side=None, sorter=None)


# Embeddings


@converts("embedding")
def embedding(weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool) -> Tensor:
    if scale_grad_by_freq:
        rows = checked_indices(indices.flatten(), len(weight))
        counts = _added(filled(0, weight, (len(weight),)), rows, filled(1, weight, rows.shape))
        weight = with_gradient_of(weight, weight / maximum(counts, 1)[:, None])
    return functional.embedding(indices, weight, padding_idx=None if padding_idx < 0 else padding_idx)


@converts("embedding_dense_backward")
def embedding_backward(dy: Tensor, indices: Tensor, count: int, padding_idx: int, scale_grad_by_freq: bool) -> Tensor:
    def forward(weight: Tensor) -> Tensor:
        return embedding(weight, indices, padding_idx, scale_grad_by_freq, sparse=False)

    return pullback(forward, dy, filled(0, dy, (count, dy.shape[-1])))[0]


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> Results:
    """The other results serve only PyTorch's own backward kernel."""
    if scale_grad_by_freq:
        raise UnsupportedError("embedding_bag has no scale_grad_by_freq")
    bags = functional.embedding_bag(
        indices,
        weight,
        offsets,
        mode=_BAG_MODES[mode],
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=None if padding_idx < 0 else padding_idx,
    )
    return (bags,)
