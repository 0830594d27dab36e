"""New tensors, copies and casts. Uninitialised tensors hold zeros."""

import math
from functools import partial
from typing import Any

import torch

from lionet._array import creation, shapes
from lionet._array.operands import alias, cast
from lionet._engine.core import Device, DType, Tensor, dtypes
from lionet._engine.core.constants import scalar
from lionet._torch.operators.operands import Ints, Operand
from lionet._torch.operators.registry import CONVERTERS, converts


@converts("_to_copy")
def converted(x: Tensor, *, dtype: DType, device: Device | None = None) -> Tensor:
    if dtypes.is_float(x.dtype) and dtype == dtypes.uint8:  # PyTorch wraps around where Lionet saturates
        x = cast(x, dtypes.int64)
    return cast(x, dtype)


CONVERTERS[torch.ops.prims.convert_element_type.default] = lambda x, dtype: converted(x, dtype=dtype)


@converts("copy")
def copy(x: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return full(x.shape, source, dtype=x.dtype, device=x.device)
    return shapes.broadcast_to(converted(source, dtype=x.dtype), x.shape)


converts("fill.Scalar", "fill.Tensor")(copy)
converts("zero")(partial(copy, source=0))
converts("clone", "alias", "lift_fresh", "lift_fresh_copy")(alias)
converts("detach")(Tensor.detach)


@converts("full")
def full(size: Ints, value: float, *, dtype: DType, device: Device) -> Tensor:
    if isinstance(value, float) and dtype in dtypes.INTEGERS:
        value = math.trunc(value)
    return shapes.broadcast_to(scalar(value, dtype, device), size)


@converts("full_like")
def full_like(x: Tensor, value: float, **options: Any) -> Tensor:
    return full(x.shape, value, **options)


@converts("new_full")
def new_full(x: Tensor, size: Ints, value: float, **options: Any) -> Tensor:
    return full(size, value, **options)


for _name, _value in (("empty", 0), ("zeros", 0), ("ones", 1)):
    converts("empty.memory_format" if _name == "empty" else _name)(partial(full, value=_value))
    converts(f"{_name}_like")(partial(full_like, value=_value))
    converts(f"new_{_name}")(partial(new_full, value=_value))


@converts("empty_strided", "empty_permuted")
def empty_strided(size: Ints, layout: Ints, **options: Any) -> Tensor:
    return full(size, 0, **options)


@converts("new_empty_strided")
def new_empty_strided(x: Tensor, size: Ints, strides: Ints, **options: Any) -> Tensor:
    return full(size, 0, **options)


@converts("scalar_tensor")
def scalar_tensor(value: float, **options: Any) -> Tensor:
    return full((), value, **options)


@converts("arange", "arange.start", "arange.start_step")
def arange(*bounds: float, dtype: DType, device: Device) -> Tensor:
    start, stop, step = (*((0, *bounds) if len(bounds) == 1 else bounds), 1)[:3]
    if dtype == dtypes.int64:
        start, stop, step = map(math.trunc, (start, stop, step))
    is_whole = all(isinstance(number, int) for number in (start, stop, step))
    count = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
    places = creation.positions((count,), device)
    if bounds == (stop,):
        return places
    return converted(cast(places, dtypes.int64 if is_whole else dtypes.float64) * step + start, dtype=dtype)
