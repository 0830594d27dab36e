"""Functions of Lionet's tensors that SINGA's raw tensors, tensors and operators share."""

import math

import lionet as ln
from lionet._array.operands import as_integer
from lionet._host.errors import ShapeError
from lionet.singa._types import Native


def as_matrix(x: Native, axis: int) -> Native:
    """The axes before `axis` as rows, and the others as columns."""
    if not -x.ndim <= as_integer(axis, "an axis") <= x.ndim:
        raise ShapeError(f"axis {axis} is out of range for shape {x.shape}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def softmax(x: Native, axis: int | None = None) -> Native:
    """Normalise over all the axes from `axis` on, taken together. Without one, over the classes along axis 1."""
    if axis is None:
        return x.softmax(min(x.ndim - 1, 1))
    return _softmax_rows(x, axis).softmax(-1).reshape(x.shape)


def softmax_gradient(dy: Native, y: Native, axis: int) -> Native:
    grads, rows = _softmax_rows(dy, axis), _softmax_rows(y, axis)
    return (rows * (grads - (grads * rows).sum(-1, keepdims=True))).reshape(y.shape)


def _softmax_rows(x: Native, axis: int) -> Native:
    """`x` with the axes from `axis` on joined into the last. A vector is one row."""
    is_last = as_integer(axis, "an axis") in (-1, x.ndim - 1) or (x.ndim, axis) == (1, 1)
    return x if is_last else as_matrix(x, axis)


def round_half_away(x: Native) -> Native:
    whole = ln.trunc(x)
    return ln.where((x - whole).abs() >= 0.5, whole + ln.sign(x), whole)


def floor_quotient(a: Native, b: Native | float) -> Native:
    return ln.floor(a / b)
