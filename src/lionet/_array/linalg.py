"""Products of matrices and tensors, and norms."""

import math
from collections.abc import Sequence

from lionet._array.elementwise import where
from lionet._array.operands import as_axes, as_float, as_integer, cast, mixed, promoted
from lionet._array.shapes import diagonal, moveaxis, squeeze
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Axes, Tensor, TensorLike
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.matmul import MatMul
from lionet._host.errors import ShapeError


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """The matrix product over the last two axes; the others broadcast. A vector counts as a row or a column."""
    a, b = mixed(a, b)
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ShapeError(f"matmul needs (..., m, k) and (..., k, n) with the same k, but got {a.shape} and {b.shape}")
    if a.dtype == dtypes.bool_:
        return matmul(cast(a, dtypes.int64), b) > 0
    if a.ndim > 1 and b.ndim > 1:
        return MatMul()(a, b)
    product = MatMul()(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return squeeze(product, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def tensordot(a: TensorLike, b: TensorLike, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    a, b = mixed(a, b)
    if not isinstance(axes, Sequence):
        count = as_integer(axes, "axes")
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise ShapeError(f"tensordot cannot sum over {count} axes of shapes {a.shape} and {b.shape}")
        axes = (range(-count, 0), range(count))
    if len(axes) != 2:
        raise ShapeError("tensordot's axes are a count, or one list of axes for each tensor")
    summed_a, summed_b = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    lengths = [a.shape[axis] for axis in summed_a]
    if lengths != [b.shape[axis] for axis in summed_b]:
        raise ShapeError(f"tensordot needs axes {summed_a} of {a.shape} to match axes {summed_b} of {b.shape}")
    a = moveaxis(a, summed_a, range(-len(lengths), 0))
    b = moveaxis(b, summed_b, range(len(lengths)))
    rows, columns, depth = a.shape[: a.ndim - len(lengths)], b.shape[len(lengths) :], math.prod(lengths)
    return matmul(a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns))).reshape(rows + columns)


def dot(a: TensorLike, b: TensorLike) -> Tensor:
    """NumPy's dot: over the last axis of `a` and the last but one of `b`."""
    a, b = promoted(a, b)
    return a * b if a.ndim == 0 or b.ndim == 0 else tensordot(a, b, (-1, max(b.ndim - 2, 0)))


def vecdot(a: TensorLike, b: TensorLike, *, axis: int = -1) -> Tensor:
    """Dot products along one axis; the others broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in promoted(a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot needs vectors of one length, but got {a.shape[-1]} and {b.shape[-1]}")
    return cast((widened(a) * b).sum(-1), a.dtype)


def outer(a: TensorLike, b: TensorLike) -> Tensor:
    """The matrix of the products of each element of `a` with each of `b`. Both are flattened first."""
    a, b = promoted(a, b)
    return a.flatten()[:, None] * b.flatten()


def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of the `diagonal` with these settings."""
    return diagonal(x, offset, axis1, axis2).sum(-1)


def vector_norm(x: TensorLike, axis: Axes = None, *, ord: float = 2, keepdims: bool = False) -> Tensor:
    """The `ord`-norm over the given axes. Its gradient at zero is zero."""
    x = as_float(x)
    sizes = widened(x).abs()
    if ord == math.inf:
        norm = sizes.max(axis, keepdims=keepdims)
    elif ord == -math.inf:
        norm = sizes.min(axis, keepdims=keepdims)
    elif ord == 0:
        norm = (sizes != 0).sum(axis, keepdims=keepdims)
    else:
        sizes = where(sizes == 0, 0, sizes) if ord < 1 else sizes  # the power has no finite gradient there
        total = (sizes**ord).sum(axis, keepdims=keepdims)
        norm = where(total == 0, 0, where(total == 0, 1, total) ** (1 / ord))
    return cast(norm, x.dtype)
