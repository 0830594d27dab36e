"""PyTorch's conventions for operands: type promotion, axes, and optional batch axes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from lionet._array.operands import as_axis, as_tensor, cast
from lionet._engine.core import DType, Tensor, dtypes
from lionet._torch.tensors import DTYPES

Operand: TypeAlias = Tensor | float
Ints: TypeAlias = Sequence[int]


def _category(dtype: DType) -> int:
    return 2 if dtypes.is_float(dtype) else int(dtype != dtypes.bool_)


def default_float() -> DType:
    return DTYPES[torch.get_default_dtype()]


def result_type(*operands: Operand | None) -> DType:
    """Tensors without axes, and after them numbers, count only if they are of a higher category than the others."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    numbers = [x for x in operands if isinstance(x, int | float) and not isinstance(x, bool)]
    groups = (
        [x.dtype for x in tensors if x.ndim],
        [x.dtype for x in tensors if not x.ndim],
        [default_float() if isinstance(x, float) else dtypes.int64 for x in numbers],
    )
    return max((functools.reduce(dtypes.promote, group, dtypes.bool_) for group in groups), key=_category)


def promoted(*operands: Operand | None, floating: bool = False) -> list[Any]:
    """The tensors in the common type. Numbers stay numbers, unless there is no tensor."""
    dtype = result_type(*operands)
    dtype = default_float() if floating and not dtypes.is_float(dtype) else dtype
    if not any(isinstance(x, Tensor) for x in operands):
        return [x if x is None else as_tensor(x, dtype=dtype) for x in operands]
    return [cast(x, dtype) if isinstance(x, Tensor) else x for x in operands]


def floating(x: Tensor) -> Tensor:
    return x if dtypes.is_float(x.dtype) else cast(x, default_float())


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def axis_of(x: Tensor, dim: int) -> int:
    """A tensor without axes has the axis 0, as far as PyTorch's arguments go."""
    return as_axis(dim, max(x.ndim, 1))


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


def key_along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def per_axis(numbers: Ints, rank: int) -> tuple[int, ...]:
    """One number may stand for all the axes."""
    return tuple(numbers) * (rank // len(numbers))


def batched(function: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """Apply a function of (batch, channels) and `rank` more axes to a tensor that may lack the batch."""
    return function(x) if x.ndim == rank + 2 else function(x[None])[0]
