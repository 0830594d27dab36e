"""Reductions, scans and sorting."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lionet._array import linalg, statistics
from lionet._array.creation import positions
from lionet._array.indexing import take_along_axis
from lionet._array.operands import cast
from lionet._engine.core import DType, Tensor, dtypes
from lionet._engine.ops.elementwise import widened
from lionet._torch.operators.operands import Ints, at_least_1d, axis_of, floating, key_along
from lionet._torch.operators.registry import Converter, Results, converts


def _axes(x: Tensor, dims: int | Ints | None) -> Ints | None:
    """No axes mean all of them."""
    return ([dims] if isinstance(dims, int) else dims or None) if x.ndim else None


def _reduction(function: Callable[..., Tensor]) -> Converter:
    def convert(x: Tensor, dims: int | Ints | None = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
        return function(x if dtype is None else cast(x, dtype), _axes(x, dims), keepdims=keepdim)

    return convert


def _logical(function: Callable[..., Tensor]) -> Converter:
    """Unlike in the other reductions, no axes mean none."""

    def convert(x: Tensor, dims: int | Ints | None = None, keepdim: bool = False) -> Tensor:
        return function(x, dims if x.ndim else None, keepdims=keepdim)

    return convert


converts("sum", "sum.dim_IntList")(_reduction(statistics.sum))
converts("mean", "mean.dim")(_reduction(statistics.mean))
converts("prod", "prod.dim_int")(_reduction(statistics.prod))
converts("amax", "max")(_reduction(statistics.max))
converts("amin", "min")(_reduction(statistics.min))
converts("any", "any.dim", "any.dims", "_is_any_true")(_logical(statistics.any))
converts("all", "all.dim", "all.dims", "_is_all_true")(_logical(statistics.all))


@converts("logsumexp")
def logsumexp(x: Tensor, dims: Ints, keepdim: bool) -> Tensor:
    if 0 in x.shape:
        return floating(x).sum(_axes(x, dims), keepdims=keepdim).log()
    return statistics.logsumexp(floating(x), _axes(x, dims), keepdims=keepdim)


@converts("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, dims: Ints | None, keepdim: bool, *, dtype: DType) -> Tensor:
    return linalg.vector_norm(cast(x, dtype), _axes(x, dims), ord=order, keepdims=keepdim)


def _spread(
    function: Callable[..., Tensor], x: Tensor, dims: Ints | None, *, correction: float | None, keepdim: bool
) -> Tensor:
    return function(x, _axes(x, dims), ddof=1 if correction is None else correction, keepdims=keepdim)


def _spread_and_mean(
    function: Callable[..., Tensor], x: Tensor, dims: Ints | None, *, correction: float | None, keepdim: bool
) -> Results:
    spread = _spread(function, x, dims, correction=correction, keepdim=keepdim)
    return spread, lambda: x.mean(_axes(x, dims), keepdims=keepdim)


for _name in ("var", "std"):
    converts(f"{_name}.correction")(partial(_spread, getattr(statistics, _name)))
    converts(f"{_name}_mean.correction")(partial(_spread_and_mean, getattr(statistics, _name)))


def _arg_extreme(function: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return function(x, dim if x.ndim else None, keepdims=keepdim)


def _extreme_and_index(function: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool) -> Results:
    """The whole gradient goes to the element that the index names."""
    rows, axis = at_least_1d(x), axis_of(x, dim)
    index = function(rows, axis, keepdims=True)
    results = (take_along_axis(rows, index, axis), index)
    return tuple(each if keepdim and x.ndim else each.squeeze(axis) for each in results)


for _name in ("max", "min"):
    converts(f"arg{_name}")(partial(_arg_extreme, getattr(statistics, f"arg{_name}")))
    converts(f"{_name}.dim")(partial(_extreme_and_index, getattr(statistics, f"arg{_name}")))


def _scan(function: Callable[..., Tensor], x: Tensor, dim: int, *, dtype: DType) -> Tensor:
    return function(widened(cast(at_least_1d(x), dtype)), dim).reshape(x.shape)


converts("cumsum")(partial(_scan, statistics.cumsum))
converts("cumprod")(partial(_scan, statistics.cumprod))


@converts("sort", "sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool | None = True) -> Results:
    rows = at_least_1d(x)
    order = rows.argsort(dim, descending=descending)
    return lambda: take_along_axis(rows, order, dim).reshape(x.shape), order.reshape(x.shape)


@converts("topk")
def topk(x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> Results:
    if not x.ndim:
        return sort(x, dim, largest)
    if largest:
        return statistics.topk(x, k, dim)
    order = x.argsort(dim)[key_along(axis_of(x, dim), slice(k))]
    return take_along_axis(x, order, dim), order


@converts("histc")
def histc(x: Tensor, bins: int, low: Any, high: Any) -> Tensor:
    """Equal bounds stand for those of the elements."""
    x = widened(x.detach().reshape(-1))
    if low == high and x.size:
        margin = cast(x.min() == x.max(), x.dtype)
        low, high = x.min() - margin, x.max() + margin
    places = cast((x - low) * bins / (high - low), dtypes.int64).clip(0, bins - 1)
    return statistics.sum((places == positions((bins, 1), x.device)) & (x >= low) & (x <= high), 1)
