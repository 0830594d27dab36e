"""SINGA's Tensor: a raw tensor with a name, and a place in the tape."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import lionet as ln
from lionet._array.operands import as_integer, as_shape
from lionet._engine.core import Array, Shape
from lionet._engine.core.state import Guarded
from lionet._engine.core.tape import Entry, Source
from lionet._host.errors import DTypeError, UnsupportedError
from lionet.singa import _formulas, _types
from lionet.singa import singa_wrap as raws
from lionet.singa._errors import DeviceAssertionError, DTypeAssertionError, IndexValueError
from lionet.singa._raw import Raw, operand, require_raw
from lionet.singa._types import Native
from lionet.singa.device import Device

if TYPE_CHECKING:
    from lionet.singa._operators.base import Operator

_next_number = itertools.count().__next__
_DUMMY_NAME = re.compile(r"Dummy#\d+")
_LEAF: Any = "leaf"  # stands for a Dummy, which would form a reference cycle with its tensor


def _binary(function: Callable[..., Native], *, reflected: bool = False) -> Callable[[Tensor, object], Tensor]:
    def method(self: Tensor, other: object) -> Tensor:
        pair = self.data._read(), operand(_unwrapped(other))
        return wrap(_types.combine(function, *(pair[::-1] if reflected else pair)), self.device)

    return method


def _comparison(function: Callable[..., Native]) -> Callable[[Tensor, object], Tensor]:
    return lambda self, other: as_number(_binary(function)(self, other))


def _equality(function: Callable[..., Native]) -> Callable[[Tensor, object], Any]:
    def method(self: Tensor, other: object) -> Any:
        is_comparable = isinstance(other, Tensor | int | float | np.number)
        return _comparison(function)(self, other) if is_comparable else NotImplemented

    return method


def _in_place(method: Callable[[Raw, Any], Raw]) -> Callable[[Tensor, Any], Any]:
    def change(self: Tensor, other: Any) -> Tensor:
        method(self.data, _unwrapped(other))
        return self

    return change


def _with_vector(function: Callable[[Raw, Raw], None]) -> Callable[[Tensor, Tensor], None]:
    return lambda self, v: function(require_tensor(v).data, self.data)


class Dummy:
    """The creator of a tensor that no operator made."""

    requires_grad = False
    src = ()

    def __init__(self, tensor: Tensor, name: str | None = None) -> None:
        self.tensor = tensor
        self.name = name or tensor.name


class Tensor(Guarded):
    """An array on a device. Only the functions of `autograd`, and layers, record gradients."""

    __array_ufunc__ = None  # so that `np.float32(2) * t` is left to the tensor
    __hash__ = None  # type: ignore[assignment]

    data: Raw
    _is_number = False  # whether, if it has one element, that decides its truth

    def __init__(
        self,
        shape: Sequence[int] = (),
        device: Device | None = None,
        dtype: int = _types.float32,
        data: Array | Raw | None = None,
        requires_grad: bool = True,
        stores_grad: bool = False,
        creator: Operator | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(data, Raw):
            if device is not None and device._native is not data.device()._native:
                raise DeviceAssertionError(f"a tensor on {device} cannot share data that is on {data.device()}")
            self.data = data
        elif isinstance(data, np.ndarray):
            self.data = Raw._of_array(data, device, _types.dtype_of(dtype))
        elif data is None:
            self.data = Raw(shape, device, dtype)
        else:
            raise DTypeAssertionError(f"a tensor's data is a NumPy array or a raw tensor, not {type(data).__name__}")
        self.requires_grad = requires_grad
        self.stores_grad = stores_grad
        self.name = f"Dummy#{_next_number()}" if name is None else name
        self.creator = _LEAF if creator is None else creator

    @property
    def creator(self) -> Any:
        return Dummy(self) if self._creator is _LEAF else self._creator

    @creator.setter
    def creator(self, creator: Operator | Dummy | None) -> None:
        if creator is not vars(self).get("_creator", self):
            self._creator = _LEAF if isinstance(creator, Dummy) else creator
            self._index = 0  # which of its creator's outputs it is
            self._tape_source: Source = (Entry(), 0)  # a leaf of Lionet's tape, until an operator sets it

    @property
    def shape(self) -> Shape:
        return self.data.shape()

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        fits = math.prod(as_shape(shape) or (0,)) == self.size()
        self.data = self.data._reshaped(shape) if fits else Raw(shape, self.device, self.dtype)

    @property
    def device(self) -> Device:
        return self.data.device()

    @device.setter
    def device(self, device: Device) -> None:
        self.to_device(device)

    @property
    def dtype(self) -> int:
        return self.data.data_type()

    @dtype.setter
    def dtype(self, dtype: int) -> None:
        self.to_type(dtype)

    @property
    def singa_tensor(self) -> Raw:
        """SINGA 1.1's name for `data`."""
        return self.data

    @singa_tensor.setter
    def singa_tensor(self, data: Raw) -> None:
        self.data = data

    def ndim(self) -> int:
        return self.data.nDim()

    def size(self) -> int:
        return self.data.Size()

    def memsize(self) -> int:
        return self.data.MemSize()

    def is_empty(self) -> bool:
        return self.ndim() == 0

    def is_transpose(self) -> bool:
        return self.data.transpose()

    def is_dummy(self) -> bool:
        """Whether the tensor still has the name that it got by default."""
        return bool(_DUMMY_NAME.fullmatch(str(self.name)))

    def __repr__(self) -> str:
        elements = self.data._read().numpy()
        return f"{elements}, {elements.dtype}"

    # SINGA 1's `tensor.sum` gives a number, which its programs print, compare and compute with.

    def __bool__(self) -> bool:
        """Later versions' tensors are all true, and `if self.b:` must remain a test for None."""
        return not self._is_number or self.size() != 1 or float(self) != 0

    def __float__(self) -> float:
        if self.size() != 1:
            raise DTypeError(f"only a tensor of one element is a number, and this one has shape {self.shape}")
        return float(self.data._read().item())

    def __int__(self) -> int:
        return int(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __neg__(self) -> float:
        return -float(self)

    def __abs__(self) -> float:
        return abs(float(self))

    def __pow__(self, exponent: float) -> float:
        return math.pow(self, exponent)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, ((), None, self.dtype, self.data, self.requires_grad, self.stores_grad, None, self.name)

    # Views and copies

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return Tensor(data=self.data._reshaped(shape))

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        return Tensor(data=self.data._transposed(axes))

    def T(self) -> Tensor:
        return self.transpose()

    def contiguous(self) -> Tensor:
        return self.reshape(self.shape)

    def copy(self) -> Tensor:
        """Another tensor on the same memory."""
        return Tensor(data=self.data._shared())

    def clone(self) -> Tensor:
        return Tensor(data=self.data.Clone())

    deepcopy = clone

    def as_type(self, dtype: int | str) -> Tensor:
        return Tensor(data=self.data.AsType(dtype))

    def repeat(self, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
        return Tensor(data=self.data.Repeat(repeats, axis))

    # Indexing and arithmetic

    def __getitem__(self, keys: Any) -> Tensor:
        """A copy of some elements. An integer keeps its axis."""
        keys, shape = keys if isinstance(keys, tuple) else (keys,), self.data.shape()
        if len(keys) > len(shape):
            raise IndexValueError(f"{len(keys)} indices are too many for shape {shape}")
        return wrap(self.data._read()[tuple(map(_as_slice, keys, shape))], self.device)

    add_row, mult_row, div_row = map(_with_vector, (raws.AddRow, raws.MultRow, raws.DivRow))
    add_column, mult_column, div_column = map(_with_vector, (raws.AddColumn, raws.MultColumn, raws.DivColumn))

    def l1(self) -> float:
        """The mean of the absolute values."""
        return self.data.L1()

    def l2(self) -> float:
        """The Euclidean norm, divided by the number of elements."""
        return self.data.L2()

    __add__, __radd__ = _binary(ln.add), _binary(ln.add, reflected=True)
    __sub__, __rsub__ = _binary(ln.subtract), _binary(ln.subtract, reflected=True)
    __mul__, __rmul__ = _binary(ln.multiply), _binary(ln.multiply, reflected=True)
    __truediv__, __rtruediv__ = _binary(ln.divide), _binary(ln.divide, reflected=True)
    __floordiv__ = _binary(_formulas.floor_quotient)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (ln.less, ln.less_equal, ln.greater, ln.greater_equal))
    __eq__, __ne__ = _equality(ln.equal), _equality(ln.not_equal)
    __iadd__, __isub__, __imul__ = map(_in_place, (Raw.__iadd__, Raw.__isub__, Raw.__imul__))
    __itruediv__ = _in_place(Raw.__itruediv__)

    # Changes in place

    def to_type(self, dtype: int | str) -> Self:
        self.data._convert(self.device, _types.dtype_of(dtype))
        return self

    def to_device(self, device: Device) -> None:
        self.data.ToDevice(device)

    def to_host(self) -> None:
        self.data.ToHost()

    def reset_like(self, t: Tensor) -> None:
        self.data = Raw(require_tensor(t).shape, t.device, t.dtype)

    def set_value(self, x: float, inplace: bool = True) -> Self:
        _require_inplace(inplace)
        self.data.SetFloatValue(x)
        return self

    def gaussian(self, mean: float, std: float, inplace: bool = True) -> Self:
        _require_inplace(inplace)
        self.data._fill(ln.random.normal, mean=mean, std=std)
        return self

    def uniform(self, low: float, high: float, inplace: bool = True) -> Self:
        _require_inplace(inplace)
        self.data._fill(ln.random.uniform, low=low, high=high)
        return self

    def bernoulli(self, p: float, inplace: bool = True) -> Self:
        _require_inplace(inplace)
        self.data._fill(ln.random.bernoulli, p=p)
        return self

    def copy_from_numpy(self, np_array: Array, offset: int = 0) -> None:
        """Take on the elements of an array of any shape that has as many."""
        self.data.CopyFloatDataFromHostPtr(np_array)

    def copy_data(self, t: Tensor) -> None:
        self.data._write(native(t))

    def copy_from(self, t: Tensor | Array, offset: int = 0) -> None:
        self.data._write(t if isinstance(t, np.ndarray) else native(t))


def wrap(x: Native, device: Device | None = None) -> Tensor:
    """One of Lionet's tensors as a leaf of SINGA's. `device` must stand for its device."""
    return Tensor(data=Raw._of(x, device))


def as_number(t: Tensor) -> Tensor:
    """Let the result of a sum or a comparison be false, if it is a single zero."""
    t._is_number = True
    return t


def require_tensor(t: object) -> Tensor:
    if not isinstance(t, Tensor):
        hint = "; make one with tensor.from_numpy" if isinstance(t, np.ndarray) else ""
        raise DTypeAssertionError(f"expected a SINGA Tensor, but got {type(t).__name__}{hint}")
    return t


def native(t: Tensor) -> Native:
    """The current elements of one of SINGA's tensors."""
    return require_tensor(t).data._read()


def raw_of(t: Tensor | Raw) -> Raw:
    return t.data if isinstance(t, Tensor) else require_raw(t)


def move_to_first(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors[1:]:
        require_tensor(tensor).to_device(require_tensor(tensors[0]).device)


def _require_inplace(inplace: bool) -> None:
    if not inplace:
        raise UnsupportedError("a fill works in place only; clone() the tensor first")


def _unwrapped(item: object) -> object:
    return item.data if isinstance(item, Tensor) else item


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
