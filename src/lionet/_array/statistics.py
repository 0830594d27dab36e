"""Sums, extremes, moments, orderings and softmax. An `axis` of None means all axes."""

import builtins
import math

from lionet._array.creation import positions
from lionet._array.elementwise import isclose, isfinite, isnan, where
from lionet._array.indexing import gather
from lionet._array.operands import alias, as_axes, as_axis, as_float, as_integer, as_number, as_tensor, cast, promoted
from lionet._array.shapes import concat, squeeze
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Axes, Tensor, TensorLike
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.norms import LogSoftmax, Softmax
from lionet._engine.ops.reductions import ArgSort, CumulativeSum, Max, Min, Product, Reduce, Sum
from lionet._host.errors import ArgumentError


def _reduce(op: type[Reduce], x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = tuple(sorted(as_axes(axis, x.ndim)))
    if not axes:
        return alias(x)
    result = op(axes)(x)
    return result if keepdims else squeeze(result, axes)


def _summable(x: TensorLike) -> Tensor:
    """Truth values and small integers are counted in int64, as in NumPy."""
    x = as_tensor(x)
    return x if dtypes.is_float(x.dtype) else cast(x, dtypes.int64)


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod(x.shape[each] for each in as_axes(axis, x.ndim))


def sum(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum over the given axes, or over all. Integers and truth values give int64."""
    return _reduce(Sum, _summable(x), axis, keepdims)


def prod(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The product over the given axes, or over all. Integers and truth values give int64."""
    return _reduce(Product, _summable(x), axis, keepdims)


def max(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element over the given axes, or over all. NaN wins, and ties share the gradient."""
    return _reduce(Max, as_tensor(x), axis, keepdims)


def min(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element over the given axes, or over all. NaN wins, and ties share the gradient."""
    return _reduce(Min, as_tensor(x), axis, keepdims)


def count_nonzero(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are other than zero, over the given axes or over all."""
    return sum(cast(as_tensor(x), dtypes.bool_), axis, keepdims=keepdims)


def any(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is other than zero, over the given axes or over all."""
    return count_nonzero(x, axis, keepdims=keepdims) > 0


def all(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is other than zero, over the given axes or over all."""
    return count_nonzero(as_tensor(x) == 0, axis, keepdims=keepdims) == 0


def allclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool."""
    return bool(all(isclose(a, b, rtol, atol)))


def array_equal(a: TensorLike, b: TensorLike) -> bool:
    """Whether two tensors have the same shape and equal elements."""
    a, b = promoted(a, b)
    return a.shape == b.shape and bool(all(a == b))


def mean(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean over the given axes, or over all. Integers give float32, and no elements give NaN."""
    x = as_float(x)
    return cast(sum(widened(x), axis, keepdims=keepdims) / _count(x, axis), x.dtype)


def var(x: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the count less `ddof` as its divisor."""
    x = as_float(x)
    wide = widened(x)
    squares = sum((wide - mean(wide, axis, keepdims=True)).square(), axis, keepdims=keepdims)
    return cast(squares / builtins.max(_count(x, axis) - as_number(ddof, "ddof"), 0), x.dtype)


def std(x: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The root of `var`. Where all elements are equal, its gradient is zero."""
    x = as_float(x)
    variance = var(widened(x), axis, ddof=ddof, keepdims=keepdims)
    is_zero = variance == 0
    return cast(where(is_zero, 0, where(is_zero, 1, variance).sqrt()), x.dtype)


def logsumexp(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = as_float(x)
    axes = as_axes(axis, x.ndim)
    result = _logsumexp(x, axes=axes)
    return result if keepdims else squeeze(result, axes)


@fused
def _logsumexp(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    wide = widened(x)
    greatest = max(wide.detach(), axes, keepdims=True)
    shift = where(isfinite(greatest), greatest, 0)
    return cast(sum((wide - shift).exp(), axes, keepdims=True).log() + shift, x.dtype)


def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`, without overflow."""
    x = as_float(x)
    return Softmax(as_axis(axis, x.ndim))(x)


def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    x = as_float(x)
    return LogSoftmax(as_axis(axis, x.ndim))(x)


def argmax(x: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the greatest element lies: the first, in a tie. With no axis, its place in row-major order."""
    return _arg_extreme(Max, as_tensor(x), axis, keepdims)


def argmin(x: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the least element lies: the first, in a tie. With no axis, its place in row-major order."""
    return _arg_extreme(Min, as_tensor(x), axis, keepdims)


def _arg_extreme(op: type[Reduce], x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axes = as_axes(axis if axis is None else as_integer(axis, "an axis"), x.ndim)
    result = arg_extreme(x.detach(), op=op, axes=axes)
    return result if keepdims else squeeze(result, axes)


@fused
def arg_extreme(x: Tensor, *, op: type[Reduce], axes: tuple[int, ...]) -> Tensor:
    places = positions(tuple(length if each in axes else 1 for each, length in enumerate(x.shape)), x.device)
    is_extreme = (x == _reduce(op, x, axes, keepdims=True)) | isnan(x)
    return min(where(is_extreme, places, places.size), axes, keepdims=True)


def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Running sums; with no axis, over the flattened tensor."""
    x = _summable(x)
    return CumulativeSum(0)(x.flatten()) if axis is None else CumulativeSum(as_axis(axis, x.ndim))(x)


def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    """Running products; with no axis, over the flattened tensor."""
    x = _summable(x).flatten() if axis is None else _summable(x)
    axis = as_axis(axis or 0, x.ndim)
    leading = (slice(None),) * axis
    result, reach = alias(widened(x)), 1
    while reach < x.shape[axis]:  # each round doubles how far back the products reach
        later = result[(*leading, slice(reach, None))] * result[(*leading, slice(-reach))]
        result, reach = concat([result[(*leading, slice(reach))], later], axis), reach * 2
    return cast(result, x.dtype)


def diff(x: TensorLike, n: int = 1, axis: int = -1) -> Tensor:
    """Differences between neighbours, taken `n` times."""
    x = alias(as_tensor(x))
    leading = (slice(None),) * as_axis(axis, x.ndim)
    if as_integer(n, "n") < 0:
        raise ArgumentError(f"diff needs an order of 0 or more, not {n}")
    for _ in range(builtins.min(n, x.shape[axis])):
        later, earlier = x[(*leading, slice(1, None))], x[(*leading, slice(-1))]
        x = later != earlier if x.dtype == dtypes.bool_ else later - earlier
    return x


def argsort(x: TensorLike, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The positions that put an axis in order. Equal elements keep their order, and NaN counts as greatest."""
    x = as_tensor(x).detach()
    return ArgSort(as_axis(axis, x.ndim), bool(descending))(x)


def sort(x: TensorLike, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The elements in order along an axis. NaN counts as greatest."""
    x = as_tensor(x)
    return gather(x, argsort(x, axis, descending=descending), as_axis(axis, x.ndim))


def unique(x: TensorLike) -> Tensor:
    """The distinct elements in rising order, with NaN at most once. Their number depends on the data."""
    ordered = sort(as_tensor(x).flatten())
    later, earlier = ordered[1:], ordered[:-1]
    return concat([ordered[:1], later[(later != earlier) & ~isnan(earlier)]])


def topk(x: TensorLike, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` greatest elements along an axis, greatest first, and their positions."""
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    if not 0 <= as_integer(k, "k") <= x.shape[axis]:
        raise ArgumentError(f"topk needs k from 0 to {x.shape[axis]} for axis {axis} of {x.shape}, not {k}")
    places = ArgSort(axis, descending=True, count=as_integer(k, "k"))(x.detach())
    return gather(x, places, axis), places
