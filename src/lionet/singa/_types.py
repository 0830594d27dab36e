"""SINGA's three element types, and how they combine."""

from collections.abc import Callable
from typing import TypeAlias

import lionet as ln
from lionet._array.operands import cast
from lionet._engine.core.dtypes import DType, is_float
from lionet._host.errors import DTypeError

Native: TypeAlias = ln.Tensor  # as against SINGA's tensor

float32, float16, int32 = 0, 1, 2

DTYPES: dict[int, DType] = {float32: ln.float32, float16: ln.float16, int32: ln.int32}
CODES = {dtype: code for code, dtype in DTYPES.items()}
_NAMED = {"float": float32, "int": int32}


def dtype_of(code: object) -> DType:
    known = _NAMED.get(code) if isinstance(code, str) else code
    if not isinstance(known, int) or known not in DTYPES:
        raise DTypeError(f"a type is tensor.float32, tensor.float16, tensor.int32, 'float' or 'int'; not {code!r}")
    return DTYPES[known]


def nearest(dtype: DType) -> DType:
    """The type in which SINGA keeps such elements."""
    if dtype in CODES:
        return dtype
    return ln.float32 if is_float(dtype) or dtype == ln.bool else ln.int32


def combine(function: Callable[..., Native], a: Native | float, b: Native | float) -> Native:
    """`function` of two operands. The result has their type if they share one, and else is float32."""
    types = {x.dtype for x in (a, b) if isinstance(x, Native)}
    has_number = not (isinstance(a, Native) and isinstance(b, Native))
    dtype = ln.float32 if len(types) > 1 or (has_number and ln.int32 in types) else types.pop()
    return cast(function(*(cast(x, dtype) if isinstance(x, Native) else x for x in (a, b))), dtype)
