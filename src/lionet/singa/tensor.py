"""SINGA's tensors, and the functions of them that record no gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lionet as ln
from lionet._array.operands import as_shape
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError
from lionet.singa import _formulas, _types
from lionet.singa import singa_wrap as raws
from lionet.singa._checks import listed
from lionet.singa._errors import DTypeAssertionError, ShapeAssertionError
from lionet.singa._raw import Raw, operand, require_raw
from lionet.singa._tensor import Tensor, as_number, native, require_tensor, wrap
from lionet.singa._types import Native, float16, float32, int32
from lionet.singa.device import Device

__all__ = [
    "CTensor", "PlaceHolder", "Tensor", "abs", "add", "add_column", "add_row", "average", "axpy", "bernoulli", "ceil",
    "concatenate", "contiguous", "copy_data_to_from", "div", "einsum", "eltwise_mult", "eq", "exp", "float16",
    "float32", "from_numpy", "from_raw_tensor", "from_raw_tensors", "gaussian", "ge", "gt", "int32", "le", "log", "lt",
    "mult", "ones", "ones_like", "pow", "product", "random", "relu", "repeat", "reshape", "sigmoid", "sign", "sizeof",
    "softmax", "sqrt", "square", "sub", "sum", "sum_columns", "sum_rows", "tanh", "tensordot", "to_host", "to_numpy",
    "transpose", "uniform", "zeros", "zeros_like",
]  # fmt: skip

CTensor, PlaceHolder = Raw, Tensor

_ARRAY_TYPES = (np.float16, np.float32, np.float64, np.int32, np.int64)


def product(shape: Sequence[int]) -> int:
    return math.prod(as_shape(shape))


def sizeof(dtype: int) -> int:
    return _types.dtype_of(dtype).itemsize


# Making and converting


def from_numpy(np_array: Array, dev: Device | None = None) -> Tensor:
    """A copy of an array, in which float64 becomes float32 and int64 becomes int32."""
    if not isinstance(np_array, np.ndarray) or np_array.dtype not in _ARRAY_TYPES:
        given = f"one of {np_array.dtype}" if isinstance(np_array, np.ndarray) else type(np_array).__name__
        raise DTypeAssertionError(f"from_numpy takes an array of floats, int32 or int64, not {given}")
    return Tensor(data=Raw._of_array(np_array, dev, _types.nearest(np_array.dtype)))


def to_numpy(t: Tensor) -> Array:
    return native(t).numpy()


def to_host(t: Tensor) -> Tensor:
    copy = require_tensor(t).clone()
    copy.to_host()
    return copy


def from_raw_tensor(t: Raw) -> Tensor:
    return Tensor(data=require_raw(t))


def from_raw_tensors(tt: Sequence[Raw]) -> list[Tensor]:
    return [from_raw_tensor(t) for t in listed(tt)]


def _call_singa_func(function: Callable[..., Raw], *args: Any) -> Tensor:
    """The result of a function of `singa_wrap` as a Tensor. Private in SINGA too, but its programs call it."""
    return from_raw_tensor(function(*args))


def zeros(shape: Sequence[int], device: Device | None = None) -> Tensor:
    return Tensor(shape, device)


def ones(shape: Sequence[int], device: Device | None = None) -> Tensor:
    return Tensor(shape, device).set_value(1)


def random(shape: Sequence[int], device: Device | None = None) -> Tensor:
    """Numbers spread evenly from 0 to 1."""
    return Tensor(shape, device).uniform(0, 1)


def zeros_like(t: Tensor) -> Tensor:
    return Tensor(require_tensor(t).shape, t.device, t.dtype)


def ones_like(t: Tensor) -> Tensor:
    return zeros_like(t).set_value(1)


def bernoulli(p: float, t: Tensor) -> Tensor:
    return require_tensor(t).bernoulli(p)


def gaussian(mean: float, std: float, t: Tensor) -> Tensor:
    return require_tensor(t).gaussian(mean, std)


def uniform(low: float, high: float, t: Tensor) -> Tensor:
    return require_tensor(t).uniform(low, high)


def copy_data_to_from(dst: Tensor, src: Tensor, size: int, dst_offset: int = 0, src_offset: int = 0) -> None:
    """Copy `size` elements, counted as if both tensors were flat."""
    raws.CopyDataToFrom(require_tensor(dst).data, require_tensor(src).data, size, dst_offset, src_offset)


# Shapes


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return require_tensor(tensor).reshape(shape)


def transpose(t: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return require_tensor(t).transpose(axes)


def contiguous(tensor: Tensor) -> Tensor:
    return require_tensor(tensor).contiguous()


def repeat(t: Tensor, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    return require_tensor(t).repeat(repeats, axis)


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    parts = listed(tensors)
    return wrap(ln.concat([native(t) for t in parts], axis), parts[0].device)


# Element by element


def _output(result: Native, like: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return wrap(result, like.device)
    require_tensor(out).data._write(result)
    return out


def _unary(function: Callable[[Native], Native]) -> Callable[[Tensor], Tensor]:
    return lambda t: wrap(function(native(t)), t.device)


def _combined(function: Callable[..., Native], t: Tensor, x: Tensor | float) -> Native:
    return _types.combine(function, native(t), operand(x.data if isinstance(x, Tensor) else x))


def _arithmetic(function: Callable[..., Native]) -> Callable[..., Tensor]:
    return lambda lhs, rhs, ret=None: _output(_combined(function, lhs, rhs), lhs, ret)


def _comparison(function: Callable[..., Native]) -> Callable[..., Tensor]:
    return lambda t, x: as_number(wrap(_combined(function, t, x), t.device))


abs, ceil, exp, log, sigmoid = map(_unary, (ln.abs, ln.ceil, ln.exp, ln.log, ln.sigmoid))
relu, sign, sqrt, square, tanh = map(_unary, (ln.relu, ln.sign, ln.sqrt, ln.square, ln.tanh))
add, sub, eltwise_mult, div = map(_arithmetic, (ln.add, ln.subtract, ln.multiply, ln.divide))
lt, le, gt, ge, eq = map(_comparison, (ln.less, ln.less_equal, ln.greater, ln.greater_equal, ln.equal))


def pow(t: Tensor, x: Tensor | float, out: Tensor | None = None) -> Tensor:
    return _output(_combined(ln.pow, t, x), t, out)


def softmax(t: Tensor, out: Tensor | None = None) -> Tensor:
    """Over axis 1: of each row, or of the classes in scores shaped (N, C, 1, 1)."""
    return _output(_formulas.softmax(native(t)), t, out)


def axpy(alpha: float, x: Tensor, y: Tensor) -> Tensor:
    """y += alpha * x."""
    y = require_tensor(y)
    y += require_tensor(x) * alpha
    return y


def add_row(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Make each row of `M` alpha * v + beta * itself."""
    raws.AddRowWithScale(alpha, beta, require_tensor(v).data, require_tensor(M).data)
    return M


def add_column(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    raws.AddColumnWithScale(alpha, beta, require_tensor(v).data, require_tensor(M).data)
    return M


# Sums and products


def _scalar_as_matrix(x: Native) -> Native:
    return x if x.ndim else x.reshape(1, 1)


def _matrix(t: Tensor) -> Native:
    if require_tensor(t).ndim() != 2:
        raise ShapeAssertionError(f"expected a matrix, but got shape {t.shape}")
    return native(t)


def sum(t: Tensor, axis: int | Sequence[int] | None = None, out: Tensor | None = None) -> Tensor:
    """The summed axes vanish. If none remains, the shape is (1, 1)."""
    total = _output(_scalar_as_matrix(native(t).sum(axis)), t, out)
    return as_number(total) if out is None else total


def average(t: Tensor, axis: int | None = None) -> Tensor | float:
    """A number for a vector or without an axis, and else a tensor."""
    mean = native(t).mean(axis)
    return wrap(mean, t.device) if mean.ndim else float(mean)


def sum_rows(M: Tensor) -> Tensor:
    return wrap(_matrix(M).sum(0, keepdims=True), M.device)


def sum_columns(M: Tensor) -> Tensor:
    return wrap(_matrix(M).sum(1, keepdims=True), M.device)


def mult(A: Tensor, B: Tensor, C: Tensor | None = None, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    """The matrix product. Given `C`, make that alpha * AB + beta * C; without it `alpha` is ignored."""
    if C is None:
        return wrap(native(A) @ native(B), A.device)
    raws.MultWithScale(alpha, require_tensor(A).data, require_tensor(B).data, beta, require_tensor(C).data)
    return C


def tensordot(A: Tensor, B: Tensor, axes: Any = 2) -> Tensor:
    return wrap(_scalar_as_matrix(ln.tensordot(native(A), native(B), axes)), A.device)


def einsum(ops: str, *args: Tensor) -> Tensor:
    if len(args) != 2 or "->" not in str(ops):
        raise ArgumentError(f"einsum takes two tensors and subscripts like 'ij,jk->ik', not {len(args)} and {ops!r}")
    return wrap(_scalar_as_matrix(ln.einsum(ops, *map(native, args))), args[0].device)
