"""Python's operators and indexing for SINGA's Tensor. None of them records a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import lionet as ln
from lionet._array.operands import as_integer
from lionet._host.errors import DTypeError
from lionet.singa import _formulas, _types
from lionet.singa._errors import DTypeAssertionError, IndexValueError, ShapeAssertionError
from lionet.singa._raw import Raw, operand
from lionet.singa._types import Native

if TYPE_CHECKING:
    from lionet.singa._tensor import Tensor


def _binary(function: Callable[..., Native], *, reflected: bool = False) -> Callable[[Arithmetic, object], Tensor]:
    def method(self: Arithmetic, other: object) -> Tensor:
        pair = self.data._read(), operand(_unwrapped(other))
        return self._like(_types.combine(function, *(pair[::-1] if reflected else pair)))

    return method


def _equality(function: Callable[..., Native]) -> Callable[[Arithmetic, object], Any]:
    def method(self: Arithmetic, other: object) -> Any:
        is_comparable = isinstance(other, Arithmetic | int | float | np.number)
        return _binary(function)(self, other) if is_comparable else NotImplemented

    return method


def _in_place(method: Callable[[Raw, Any], Raw]) -> Callable[[Arithmetic, Any], Any]:
    def change(self: Arithmetic, other: Any) -> Arithmetic:
        method(self.data, _unwrapped(other))
        return self

    return change


def _along(function: Callable[..., Native], axis: int) -> Callable[[Arithmetic, Arithmetic], None]:
    def method(self: Arithmetic, v: Arithmetic) -> None:
        self.data._write(_types.combine(function, self.data._read(), vector_for(self, v, axis)))

    return method


class Arithmetic:
    """The part of a Tensor that needs only its elements."""

    __array_ufunc__ = None  # so that `np.float32(2) * t` is left to the tensor
    __hash__ = None  # type: ignore[assignment]

    data: Raw

    def _like(self, x: Native) -> Tensor:
        """A new leaf with these elements, on this device."""
        raise NotImplementedError

    def __getitem__(self, keys: Any) -> Tensor:
        """A copy of some elements. An integer keeps its axis."""
        keys, shape = keys if isinstance(keys, tuple) else (keys,), self.data.shape()
        if len(keys) > len(shape):
            raise IndexValueError(f"{len(keys)} indices are too many for shape {shape}")
        return self._like(self.data._read()[tuple(map(_as_slice, keys, shape))])

    add_row, mult_row, div_row = (_along(function, 1) for function in (ln.add, ln.multiply, ln.divide))
    add_column, mult_column, div_column = (_along(function, 0) for function in (ln.add, ln.multiply, ln.divide))

    def l1(self) -> float:
        """The mean of the absolute values."""
        return float(self.data._read().astype(ln.float32).abs().mean())

    def l2(self) -> float:
        """The Euclidean norm, divided by the number of elements."""
        return float(ln.vector_norm(self.data._read().astype(ln.float32)) / self.data.Size())

    __add__, __radd__ = _binary(ln.add), _binary(ln.add, reflected=True)
    __sub__, __rsub__ = _binary(ln.subtract), _binary(ln.subtract, reflected=True)
    __mul__, __rmul__ = _binary(ln.multiply), _binary(ln.multiply, reflected=True)
    __truediv__, __rtruediv__ = _binary(ln.divide), _binary(ln.divide, reflected=True)
    __floordiv__ = _binary(_formulas.floor_quotient)
    __lt__, __le__, __gt__, __ge__ = map(_binary, (ln.less, ln.less_equal, ln.greater, ln.greater_equal))
    __eq__, __ne__ = _equality(ln.equal), _equality(ln.not_equal)
    __iadd__, __isub__, __imul__ = map(_in_place, (Raw.__iadd__, Raw.__isub__, Raw.__imul__))
    __itruediv__ = _in_place(Raw.__itruediv__)


def _unwrapped(item: object) -> object:
    return item.data if isinstance(item, Arithmetic) else item


def vector_for(matrix: Arithmetic, v: Arithmetic, axis: int) -> Native:
    """The elements of `v`, laid along one axis of a matrix."""
    if not isinstance(matrix, Arithmetic) or not isinstance(v, Arithmetic):
        raise DTypeAssertionError(f"expected two SINGA Tensors, not {type(matrix).__name__} and {type(v).__name__}")
    shape = matrix.data.shape()
    if len(shape) != 2 or v.data.Size() != shape[axis]:
        raise ShapeAssertionError(f"shape {v.data.shape()} is no {'row' if axis else 'column'} of shape {shape}")
    return v.data._read().reshape((1, -1) if axis else (-1, 1))


def _as_slice(key: Any, length: int) -> slice:
    if isinstance(key, slice):
        bounds = [as_integer(bound, "a bound of a slice") for bound in (key.start, key.stop) if bound is not None]
        has_step = key.step is None or as_integer(key.step, "the step of a slice") != 0
        if has_step and range(length)[key] and all(abs(bound) <= length for bound in bounds):
            return key
    elif not isinstance(key, int | np.integer):
        raise DTypeError(f"a tensor is indexed by integers and slices, not by {type(key).__name__}")
    elif -length <= key < length:
        return slice(key % length, key % length + 1)
    raise IndexValueError(f"the index {key} is empty or out of range for an axis of length {length}")
