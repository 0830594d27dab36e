"""The element types, and the rules by which they combine."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from lionet._host.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = npt.DTypeLike
Array: TypeAlias = npt.NDArray[Any]

bool_: DType = np.dtype(np.bool_)
uint8: DType = np.dtype(np.uint8)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

INTEGERS: tuple[DType, ...] = (uint8, int32, int64)
HALVES: tuple[DType, ...] = (float16, bfloat16)
FLOATS: tuple[DType, ...] = (*HALVES, float32, float64)
AUTOCAST: tuple[DType, ...] = (*HALVES, float32)  # those that autocast converts between
NUMBERS: tuple[DType, ...] = (*INTEGERS, *FLOATS)
ALL: tuple[DType, ...] = (bool_, *NUMBERS)

LONGEST_SUM = 2048  # terms that float32 adds one after another; a longer sum uses partial sums or float64

_RANK = {dtype: rank for rank, dtype in enumerate(ALL)}
_FLOATS = frozenset(FLOATS)
_HALVES = frozenset(HALVES)


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def as_dtype(dtype: DTypeLike) -> DType:
    """The supported type that `dtype` names."""
    try:
        found = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found not in _RANK:
        is_length = isinstance(dtype, int)
        hint = "a shape is a tuple, as in ln.zeros((2, 3))" if is_length else f"choose from {', '.join(map(str, ALL))}"
        raise DTypeError(f"{dtype!r} is not a tensor type; {hint}")
    return ALL[_RANK[found]]


def default_for(source: DType) -> DType:
    """The type that an array of type `source` gets when none is asked for."""
    if source in _RANK and source != float64:
        return source
    if source.kind == "f":
        return float16 if source.itemsize == 2 else float32
    if source.kind in "iu":
        return int32 if np.can_cast(source, int32) else int64
    raise DTypeError(f"a tensor holds booleans, integers or real numbers, not {source}")


def promote(first: DType, second: DType) -> DType:
    """The type of a result that combines two types. Integers never widen floats."""
    if first is second:
        return first
    if first in _HALVES and second in _HALVES and first != second:
        return float32
    return first if _RANK[first] >= _RANK[second] else second


def promote_with_scalar(dtype: DType, scalar: float) -> DType:
    """The type of a result that combines a tensor with a Python number, which only changes its kind."""
    if isinstance(scalar, float):
        return dtype if dtype in _FLOATS else float32
    if dtype == bool_ and not isinstance(scalar, bool):
        return int64
    return dtype


def working(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return float32 if dtype in _HALVES else dtype


def accumulator(dtype: DType, terms: int) -> DType:
    """The accumulator type in which this many terms of `dtype` can be added sequentially without losing precision."""
    return float64 if dtype in _FLOATS and terms > LONGEST_SUM else working(dtype)


def greatest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a type."""
    if dtype in _FLOATS:
        return -np.inf, np.inf
    if dtype == bool_:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
