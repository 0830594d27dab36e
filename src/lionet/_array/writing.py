"""Giving a handle new elements: `assign`, `+=` and `t[key] = value`."""

from typing import Any

import numpy as np

from lionet._array.elementwise import where
from lionet._array.indexing import select
from lionet._array.operands import alias, as_tensor, cast
from lionet._array.shapes import broadcast_to
from lionet._engine.core import Shape, Tensor, TensorLike, dtypes
from lionet._engine.core.handles import rebind
from lionet._engine.core.symbolic import size_oblivious
from lionet._engine.core.writes import Write, apply_writes
from lionet._engine.ops.lookup import IndexPut
from lionet._engine.ops.views import Overwrite, broadcasts_to
from lionet._host.errors import DeviceError, DTypeError, ShapeError


@size_oblivious
def _fitted(value: TensorLike, target: Tensor, shape: Shape) -> Tensor:
    """`value` with the type and device of `target`, broadcast to `shape`."""
    x = cast(as_tensor(value, target.device, target.dtype), target.dtype)
    if x.device is not target.device:
        raise DeviceError(f"cannot write a tensor on {x.device} to one on {target.device}; move it with .to(device)")
    extra = max(x.ndim - len(shape), 0)
    if not broadcasts_to(x.shape, (1,) * extra + shape):
        raise ShapeError(f"cannot write elements of shape {x.shape} to a place of shape {shape}")
    return alias(x) if x.shape == shape else broadcast_to(x.reshape(x.shape[extra:]), shape)


def assign(target: Tensor, value: TensorLike) -> None:
    rebind(target, _fitted(value, target, target.shape))


def assign_result(target: Tensor, result: Tensor) -> Tensor:
    """Finish `target += ...`, which may change neither the shape nor the kind of number."""
    if result.shape != target.shape:
        raise ShapeError(f"an in-place operation on shape {target.shape} cannot give shape {result.shape}")
    if result.dtype != target.dtype and (target.dtype == dtypes.bool_ or _loses_fraction(result, target)):
        raise DTypeError(f"an in-place operation on {target.dtype} cannot give {result.dtype}")
    rebind(target, cast(result, target.dtype))
    return target


def _loses_fraction(result: Tensor, target: Tensor) -> bool:
    return dtypes.is_float(result.dtype) and not dtypes.is_float(target.dtype)


def setitem(target: Tensor, key: Any, value: TensorLike) -> None:
    if _is_leading_mask(key, target) and np.ndim(value) == 0:
        # No shape depends on the data here, so this form works in compiled functions too.
        mask = key.reshape(key.shape + (1,) * (target.ndim - key.ndim))
        rebind(target, where(mask, _fitted(value, target, ()), target))
        return

    selection = select(target, key)
    if selection.arrays:
        rows = selection.rows()
        order, shape = selection.result_order(rows), rows.shape + selection.row_shape
        values = _fitted(value, target, tuple(shape[axis] for axis in order)).transpose(_inverse(order))
        op = IndexPut(selection.region, selection.indexed)
        apply_writes([Write(op, target, (rows.flatten(), values.reshape(rows.size, *op.table_shape[1:])))])
    else:
        patch = _fitted(value, target, selection.shape).reshape(tuple(map(len, selection.region)))
        apply_writes([Write(Overwrite(selection.region), target, (patch,))])


def _is_leading_mask(key: Any, target: Tensor) -> bool:
    is_mask = isinstance(key, Tensor | np.ndarray) and key.dtype == dtypes.bool_
    return is_mask and key.shape == target.shape[: key.ndim]


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
