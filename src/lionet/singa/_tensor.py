"""SINGA's Tensor: a raw tensor with a name, and a place in the tape."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import lionet as ln
from lionet._array.operands import as_integer, as_shape
from lionet._engine.core.dtypes import Array
from lionet._engine.core.state import Guarded
from lionet._engine.core.tape import Entry, Source
from lionet._engine.core.value import Shape
from lionet._host.errors import UnsupportedError
from lionet.singa import _types
from lionet.singa._arithmetic import Arithmetic
from lionet.singa._errors import DeviceAssertionError, DTypeAssertionError
from lionet.singa._raw import Raw, require_raw
from lionet.singa._types import Native
from lionet.singa.device import Device

if TYPE_CHECKING:
    from lionet.singa._operators.base import Operator

_next_number = itertools.count().__next__
_DUMMY_NAME = re.compile(r"Dummy#\d+")
_LEAF: Any = "leaf"  # in the place of a Dummy, which would refer back to its tensor and delay freeing it


class Dummy:
    """The creator of a tensor that no operator made."""

    requires_grad = False
    src = ()

    def __init__(self, tensor: Tensor, name: str | None = None) -> None:
        self.tensor = tensor
        self.name = name or tensor.name


class Tensor(Arithmetic, Guarded):
    """An array on a device. Only the functions of `autograd`, and layers, record gradients."""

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
            self._source: Source = (Entry(), 0)  # its place on Lionet's tape, which starts here until a call moves it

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

    def ndim(self) -> int:
        return self.data.nDim()

    def size(self) -> int:
        return self.data.Size()

    def memsize(self) -> int:
        return self.size() * _types.dtype_of(self.dtype).itemsize

    def is_empty(self) -> bool:
        return self.ndim() == 0

    def is_transpose(self) -> bool:
        return self.data._axes is not None

    def is_dummy(self) -> bool:
        """Whether the tensor still has the name that it got by default."""
        return bool(_DUMMY_NAME.fullmatch(str(self.name)))

    def __repr__(self) -> str:
        elements = self.data._read().numpy()
        return f"{elements}, {elements.dtype}"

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
        axis = None if axis is None else as_integer(axis, "an axis")
        return wrap(ln.repeat(self.data._read(), repeats, axis), self.device)

    def _like(self, x: Native) -> Tensor:
        return wrap(x, self.device)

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


def require_tensor(t: object) -> Tensor:
    if not isinstance(t, Tensor):
        hint = "; make one with tensor.from_numpy" if isinstance(t, np.ndarray) else ""
        raise DTypeAssertionError(f"expected a SINGA Tensor, but got {type(t).__name__}{hint}")
    return t


def native(t: Tensor) -> Native:
    """The present elements of one of SINGA's tensors."""
    return require_tensor(t).data._read()


def raw_of(t: Tensor | Raw) -> Raw:
    return t.data if isinstance(t, Tensor) else require_raw(t)


def move_to_first(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors[1:]:
        require_tensor(tensor).to_device(require_tensor(tensors[0]).device)


def _require_inplace(inplace: bool) -> None:
    if not inplace:
        raise UnsupportedError("a fill works in place only; clone() the tensor first")
