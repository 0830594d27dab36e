"""Sums, means and maxima of bags of embeddings."""

from lionet._array.creation import positions
from lionet._array.elementwise import maximum, where
from lionet._array.indexing import gather, integer_array
from lionet._array.operands import as_tensor, cast
from lionet._array.shapes import broadcast_to, concat, flip
from lionet._array.statistics import argsort, cumsum
from lionet._checks import as_choice
from lionet._engine.core import Tensor, TensorLike
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import AddRows, CheckRange, SetRows, Take
from lionet._engine.ops.views import filled
from lionet._host.errors import ArgumentError, ShapeError
from lionet.nn.functional._weighted import embedding, padding_row

MODES = ("sum", "mean", "max")

_OFFSETS_CHECK = CheckRange(range(1), message="offsets must start at 0, never fall, and stay within the indices")


def embedding_bag(
    indices: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: TensorLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    sparse: bool = False,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag's rows of a weight (count, width), as (bags, width).

    `indices` is (bags, length), or a vector in which bag i starts at `offsets[i]`. With `include_last_offset`, one
    more offset ends the last bag. `per_sample_weights` has the shape of `indices`, and scales the terms of a sum.
    Row `padding_idx` is left out, and an empty bag gives zeros.
    """
    mode = as_choice(mode, "mode", MODES)
    weight = as_tensor(weight, indices.device if isinstance(indices, Tensor) else None)
    indices = as_tensor(indices, weight.device)
    vectors = widened(embedding(indices, weight, padding_idx=padding_idx, sparse=sparse))
    bags, count = _bag_numbers(indices, offsets, include_last_offset)
    if per_sample_weights is not None:
        factors = cast(as_tensor(per_sample_weights, weight.device, vectors.dtype), vectors.dtype)
        if mode != "sum":
            raise ArgumentError(f'per_sample_weights needs mode="sum", not {mode!r}')
        if factors.shape != indices.shape:
            raise ShapeError(f"per_sample_weights needs the indices' shape {indices.shape}, not {factors.shape}")
        vectors = vectors * factors[..., None]
    if padding_idx is not None:
        bags = where(indices.flatten() == padding_row(padding_idx, len(weight)), count, bags)

    # One more bag takes whatever is left out.
    vectors = vectors.reshape(indices.size, weight.shape[1])
    result = (_maxima if mode == "max" else _sums)(vectors, bags, count + 1)[:count]
    if mode == "mean":
        result = result / maximum(_sums(filled(1, bags), bags, count + 1)[:count, None], 1)
    return cast(result, weight.dtype)


def _bag_numbers(indices: Tensor, offsets: TensorLike | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each of the flattened indices, and the number of bags."""
    if indices.ndim == 2 and offsets is None:
        return broadcast_to(positions((len(indices), 1), indices.device), indices.shape).flatten(), len(indices)
    starts = None if offsets is None else integer_array(offsets, indices)
    if starts is None or indices.ndim != 1 or starts.ndim != 1 or starts.size < include_last_offset:
        raise ShapeError(
            "embedding_bag needs indices (bags, length) and no offsets, or a vector of each; but got shape "
            f"{indices.shape} and {'no offsets' if starts is None else starts.shape}"
        )
    ends = concat([starts[1:], filled(indices.size, starts, (1,))])
    _OFFSETS_CHECK((ends < starts).sum() + (starts[:1] != 0).sum())
    marks = _sums(filled(1, starts), starts.clip(0, indices.size), indices.size + 1)
    return maximum(cumsum(marks)[:-1] - 1, 0), len(starts) - include_last_offset


def _sums(x: Tensor, bags: Tensor, count: int) -> Tensor:
    return AddRows()(filled(0, x, (count, *x.shape[1:])), bags, x)


def _maxima(x: Tensor, bags: Tensor, count: int) -> Tensor:
    """Each column's positions are written to their bags in rising order, so that of the first maximum stays."""
    length, width = x.shape
    order = flip(argsort(x, 0, descending=True), 0).flatten()
    places = Take()(bags, order).reshape(length, width) * width + positions((width,), x.device)
    argmax = SetRows()(filled(length, bags, (count * width,)), places.flatten(), order)
    return gather(concat([x, filled(0, x, (1, width))]), argmax.reshape(count, width), 0)
