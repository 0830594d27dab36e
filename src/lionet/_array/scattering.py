"""Adding values at given indices, where an index may repeat."""

from lionet._array.indexing import checked_indices, flat_places, integer_array
from lionet._array.operands import as_axis, promoted
from lionet._array.shapes import broadcast_to, moveaxis
from lionet._engine.core import Tensor, TensorLike
from lionet._engine.ops.lookup import AddRows
from lionet._engine.ops.views import broadcasts_to
from lionet._host.errors import ShapeError


def scatter_add(x: TensorLike, axis: int, index: TensorLike, source: TensorLike) -> Tensor:
    """A copy of `x` with each element of `source` added at the place that `index` names along `axis`.

    For axis 0 of a matrix, `result[index[i, j], j] += source[i, j]`. `index` has as many axes as `x`, and off `axis`
    is no longer. `source` broadcasts to the shape of `index`. Repeated indices add up, in a fixed order.
    """
    x, source = promoted(x, source)
    index, axis = integer_array(index, x), as_axis(axis, x.ndim)
    if index.ndim != x.ndim or any(index.shape[each] > x.shape[each] for each in range(x.ndim) if each != axis):
        raise ShapeError(
            f"scatter_add needs an index with the axes of {x.shape}, none longer but axis {axis}; not {index.shape}"
        )
    if not broadcasts_to(source.shape, index.shape):
        raise ShapeError(f"scatter_add needs a source for an index of shape {index.shape}, not {source.shape}")
    places = flat_places(x.shape, checked_indices(index, x.shape[axis]), axis, index.shape)
    return AddRows()(x.flatten(), places.flatten(), broadcast_to(source, index.shape).flatten()).reshape(x.shape)


def index_add(x: TensorLike, axis: int, index: TensorLike, source: TensorLike) -> Tensor:
    """A copy of `x` with each slice of `source` along `axis` added to the slice that the vector `index` names.

    For axis 0, `result[index[i]] += source[i]`. Repeated indices add up, in a fixed order.
    """
    x, source = promoted(x, source)
    index, axis = integer_array(index, x), as_axis(axis, x.ndim)
    if index.ndim != 1:
        raise ShapeError(f"index_add needs a vector of indices, not shape {index.shape}")
    shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    if not broadcasts_to(source.shape, shape):
        raise ShapeError(f"index_add needs a source of shape {shape}, not {source.shape}")
    rows, values = checked_indices(index, x.shape[axis]), broadcast_to(source, shape)
    return moveaxis(AddRows()(moveaxis(x, axis, 0), rows, moveaxis(values, axis, 0)), 0, axis)
