"""Reductions, running sums, orderings and softmax."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

from lionet._array import shapes, statistics
from lionet._array.creation import full, full_like, positions
from lionet._array.elementwise import square, where
from lionet._array.indexing import take_along_axis
from lionet._array.linalg import vector_norm
from lionet._array.operands import as_axes, as_axis, cast
from lionet._engine.core import Tensor, dtypes
from lionet._host.errors import ArgumentError
from lionet._onnx.importer.operators.shapes import along, flatten
from lionet._onnx.importer.registry import Int, Ints, operator
from lionet._onnx.importer.values import element_type

_Axes = tuple[int, ...]


def _exact(x: Tensor) -> Tensor:
    """`x` in a floating-point type in which sums lose little."""
    return cast(x, dtypes.working(x.dtype) if dtypes.is_float(x.dtype) else dtypes.float64)


def _with_empty_identity(reduce: Callable[..., Tensor], end: int) -> Callable[..., Tensor]:
    """A reduction that gives one of the type's limits where there are no elements."""

    def total(x: Tensor, axes: _Axes, *, keepdims: bool) -> Tensor:
        if x.size:
            return reduce(x, axes, keepdims=keepdims)
        return full(x.sum(axes, keepdims=keepdims).shape, dtypes.limits(element_type(x))[end], x.dtype, device=x.device)

    return total


def _after(prepare: Callable[[Tensor], Tensor], reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, *, keepdims: reduce(prepare(x), axes, keepdims=keepdims)


def _mean(x: Tensor, axes: _Axes, *, keepdims: bool) -> Tensor:
    return (x if dtypes.is_float(x.dtype) else _exact(x)).mean(axes, keepdims=keepdims)


def _log_of_sum(x: Tensor, axes: _Axes, *, keepdims: bool) -> Tensor:
    return _exact(x).sum(axes, keepdims=keepdims).log()


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": _after(abs, statistics.sum),
    "ReduceL2": _after(_exact, vector_norm),
    "ReduceLogSum": _log_of_sum,
    "ReduceLogSumExp": _with_empty_identity(_after(_exact, statistics.logsumexp), 0),
    "ReduceMax": _with_empty_identity(statistics.max, 0),
    "ReduceMean": _mean,
    "ReduceMin": _with_empty_identity(statistics.min, 1),
    "ReduceProd": statistics.prod,
    "ReduceSum": statistics.sum,
    "ReduceSumSquare": _after(square, statistics.sum),
}


def _reduced(
    reduce: Callable[..., Tensor],
    /,
    x: Tensor,
    axes: Ints | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    return reduce(x, as_axes(axes or (() if noop_with_empty_axes else None), x.ndim), keepdims=bool(keepdims))


def _arg_reduced(
    find: Callable[..., Tensor], /, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - find(shapes.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


def _cumulative(
    accumulate: Callable[..., Tensor], start: int, /, x: Tensor, axis: Int, *, exclusive: int, reverse: int
) -> Tensor:
    x = shapes.flip(x, axis) if reverse else x
    if exclusive:
        x = shapes.concat([full_like(along(x, axis, slice(1)), start), along(x, axis, slice(-1))], axis)
    totals = accumulate(x, axis)
    return shapes.flip(totals, axis) if reverse else totals


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = as_axis(axis, x.ndim)
    return x.argmax(axis, keepdims=True) == positions((x.shape[axis],) + (1,) * (x.ndim - 1 - axis), x.device)


def _over_one_axis(function: Callable[[Tensor, int], Tensor], /, x: Tensor, *, axis: int, version: int) -> Tensor:
    """Before opset 13 it works on all the axes from `axis` on together."""
    if x.size == 0:
        return x
    axis = as_axis(axis, x.ndim)
    if version >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return function(x, axis)
    return function(flatten(x, axis=axis), 1).reshape(x.shape)


for _kind, _reduce in _REDUCTIONS.items():
    operator(_kind)(partial(_reduced, _reduce))
operator("ArgMax")(partial(_arg_reduced, statistics.argmax))
operator("ArgMin")(partial(_arg_reduced, statistics.argmin))
operator("CumSum")(partial(_cumulative, statistics.cumsum, 0))
operator("CumProd")(partial(_cumulative, statistics.cumprod, 1))
operator("Softmax")(partial(_over_one_axis, statistics.softmax))
operator("LogSoftmax")(partial(_over_one_axis, statistics.log_softmax))
operator("Hardmax")(partial(_over_one_axis, _hardmax))


@operator("TopK")
def top_k(x: Tensor, k: Int, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    if not 0 <= k <= x.shape[as_axis(axis, x.ndim)]:
        raise ArgumentError(f"axis {axis} of shape {x.shape} does not have {k} elements")
    places = along(x.argsort(axis, descending=bool(largest)), axis, slice(k))
    return take_along_axis(x, places, axis), places


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    norm = vector_norm(x, axis, ord=p, keepdims=True)
    return x / where(norm == 0, 1, norm)
