"""The raw tensor: `singa_wrap.Tensor`, which is what `Tensor.data` holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

import lionet as ln
from lionet._array.operands import as_axes, as_integer, as_shape, cast, host_array
from lionet._engine.core import Array, DType, Shape, Value
from lionet._engine.core.constants import from_array, from_value
from lionet._engine.core.context import changed, context, eagerly
from lionet._engine.core.device import Device as NativeDevice
from lionet._engine.core.handles import rebind, value_of
from lionet._engine.core.state import Guarded
from lionet._host.errors import DTypeError
from lionet.singa import _types
from lionet.singa._checks import as_instance
from lionet.singa._deferred import DeferredGraph
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._types import Native
from lionet.singa.device import Device, get_default_device

Operand: TypeAlias = "Raw | float"


def _in_place(function: Callable[..., Native]) -> Callable[[Raw, Operand], Raw]:
    def method(self: Raw, other: Operand) -> Raw:
        result = _types.combine(function, self._read(), operand(other))
        if result.size != self.Size():
            raise ShapeAssertionError(f"an in-place operation on shape {self.shape()} cannot give {result.shape}")
        self._write(result)
        return self

    return method


class Raw(Guarded):
    """A view of some memory, which other raw tensors may share. It has no history for gradients.

    The memory is a handle of Lionet's, so a write rebinds it, and graph mode sees it as state.
    """

    _memory: Native
    _shape: Shape  # before `_axes` permutes it; () for no elements
    _axes: tuple[int, ...] | None
    _device: Device

    def __init__(self, shape: Sequence[int] = (), device: Device | None = None, dtype: int = _types.float32) -> None:
        device, lengths = _as_device(device), as_shape(shape)
        with changed(recorder=None, paused=None):  # a constant, which no graph has to compute
            zeros = value_of(ln.zeros(lengths or (0,), _types.dtype_of(dtype), device=device._native))
        assert isinstance(zeros, Value)
        self._set_view(from_value(zeros), lengths, None, device)

    def _set_view(self, memory: Native, shape: Shape, axes: tuple[int, ...] | None, device: Device) -> Self:
        self._memory, self._shape, self._axes, self._device = memory, shape, axes, device
        if isinstance(context.recorder, DeferredGraph):
            context.recorder.created[id(memory)] = memory
        return self

    @staticmethod
    def _view(memory: Native, shape: Shape, axes: tuple[int, ...] | None, device: Device) -> Raw:
        """A raw tensor whose writes go to this same handle."""
        return object.__new__(Raw)._set_view(memory, shape, axes, device)

    @staticmethod
    def _of(x: Native, device: Device | None = None) -> Raw:
        """A raw tensor with the elements of `x`, in one of SINGA's types and with at least one axis."""
        memory = cast(x.detach(), _types.nearest(x.dtype))
        return Raw._view(memory, x.shape or (1,), None, _as_device(device))

    @staticmethod
    def _of_array(array: Array, device: Device | None, dtype: DType) -> Raw:
        device = _as_device(device)
        return Raw._of(ln.tensor(array, dtype, device._native), device)

    def _read(self) -> Native:
        """The current elements."""
        x = self._memory.detach()
        if self._shape and x.shape != self._shape:
            x = x.reshape(self._shape)
        return x if self._axes is None else x.transpose(self._axes)

    def _write(self, x: Native | Array) -> None:
        """Take on as many elements as there are, in row-major order, converted to this type and device."""
        memory = self._memory
        if x.size != memory.size:
            raise ShapeAssertionError(f"cannot copy the {x.size} elements of shape {x.shape} into shape {self.shape()}")
        if (
            not isinstance(x, Native)
            and isinstance(context.recorder, DeferredGraph)
            and isinstance(value_of(memory), Value)
        ):
            with changed(recorder=None):  # a copy from the host is not queued
                self._write(x)
            return
        if isinstance(x, Native):
            x = cast(moved(x.detach(), memory.device), memory.dtype)
        else:
            x = ln.tensor(x if self._axes else np.reshape(x, memory.shape), memory.dtype, memory.device)
        if self._axes is not None:
            x = x.reshape(self.shape()).transpose(np.argsort(self._axes).tolist())
        rebind(memory, x if x.shape == memory.shape else x.reshape(memory.shape))

    def _fill(self, make: Callable[..., Native], **settings: float) -> None:
        """Write what a function like those of `ln.random` makes."""
        numbers = {name: number(setting) for name, setting in settings.items()}
        self._write(make(self._memory.shape, **numbers, device=self._memory.device))

    def _convert(self, device: Device, dtype: DType) -> None:
        """Move to other memory, unless this is of that device and type."""
        if self._memory.device is not device._native or self._memory.dtype != dtype:
            is_concrete = isinstance(value_of(self._memory), Value)  # and must have elements after a capture, too
            with eagerly() if is_concrete else changed():
                self._set_view(
                    cast(moved(self._memory.detach(), device._native), dtype), self._shape, self._axes, device
                )
        self._device = device

    def _shared(self) -> Raw:
        return Raw._view(self._memory, self._shape, self._axes, self._device)

    def _reshaped(self, shape: Sequence[int]) -> Raw:
        lengths = as_shape(shape)
        if math.prod(lengths or (0,)) != self.Size():
            raise ShapeAssertionError(f"cannot reshape {self.shape()} to {lengths}")
        return Raw._view(self._read() if self._axes else self._memory, lengths, None, self._device)

    def _transposed(self, axes: Sequence[int] | None = None) -> Raw:
        rank = self.nDim()
        order = range(rank)[::-1] if axes is None else as_axes(axes, rank)
        if len(order) != rank:
            raise ShapeAssertionError(f"{axes} is not a permutation of the axes of shape {self.shape()}")
        combined = tuple((self._axes or range(rank))[axis] for axis in order)
        return Raw._view(self._memory, self._shape, None if combined == tuple(range(rank)) else combined, self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Raw._view, (self._memory, self._shape, self._axes, self._device)

    # SINGA's names

    def shape(self) -> Shape:
        return self._shape if self._axes is None else tuple(self._shape[axis] for axis in self._axes)

    def nDim(self) -> int:
        return len(self._shape)

    def Size(self) -> int:
        return self._memory.size

    def MemSize(self) -> int:
        return self.Size() * _types.dtype_of(self.data_type()).itemsize

    def transpose(self) -> bool:
        """Whether the axes are permuted."""
        return self._axes is not None

    def L1(self) -> float:
        """The mean of the absolute values."""
        return float(self._read().astype(ln.float32).abs().mean())

    def L2(self) -> float:
        """The Euclidean norm, divided by the number of elements."""
        return float(ln.vector_norm(self._read().astype(ln.float32)) / self.Size())

    def device(self) -> Device:
        return self._device

    def data_type(self) -> int:
        return _types.CODES[_types.nearest(self._memory.dtype)]

    def Clone(self) -> Raw:
        return Raw._view(self._read(), self.shape(), None, self._device)

    def AsType(self, code: int | str) -> Raw:
        return Raw._view(cast(self._read(), _types.dtype_of(code)), self.shape(), None, self._device)

    def SetFloatValue(self, x: float) -> None:
        memory = self._memory
        element = host_array(number(x), memory.dtype).item()
        self._write(ln.full(memory.shape, element, memory.dtype, device=memory.device))

    def _first_elements(self, count: int) -> Array:
        if not 0 <= as_integer(count, "the count") <= self.Size():
            raise ShapeAssertionError(f"cannot read {count} elements of shape {self.shape()}")
        return self._read().numpy().ravel()[:count]

    def GetFloatValue(self, count: int) -> Array:
        return self._first_elements(count).astype(np.float32)

    def GetIntValue(self, count: int) -> Array:
        return self._first_elements(count).astype(np.int32)

    def CopyData(self, other: Raw) -> None:
        self._write(require_raw(other)._read())

    def Repeat(self, repeats: int | Sequence[int], axis: int | None) -> Raw:
        axis = None if axis is None else as_integer(axis, "an axis")
        return Raw._of(ln.repeat(self._read(), repeats, axis), self._device)

    def ResetLike(self, other: Raw) -> None:
        fresh = Raw(require_raw(other).shape(), other.device(), other.data_type())
        self._set_view(fresh._memory, fresh._shape, None, fresh._device)

    def CopyFloatDataFromHostPtr(self, flat: Array) -> None:
        self._write(flat if isinstance(flat, np.ndarray) else host_array(flat))

    CopyIntDataFromHostPtr = CopyFloatDataFromHostPtr

    def ToDevice(self, device: Device) -> None:
        self._convert(_as_device(device), self._memory.dtype)

    def ToHost(self) -> None:
        self.ToDevice(get_default_device())

    __iadd__ = _in_place(ln.add)
    __isub__ = _in_place(ln.subtract)
    __imul__ = _in_place(ln.multiply)
    __itruediv__ = _in_place(ln.divide)


def _as_device(device: Device | None) -> Device:
    return get_default_device() if device is None else as_instance(device, Device, "a device from singa.device")


def moved(x: Native, device: NativeDevice) -> Native:
    """`x` on a device. Unlike `to`, this also moves the constants of a graph."""
    return x if x.device is device else from_array(x.numpy(), device)


def require_raw(x: object) -> Raw:
    return as_instance(x, Raw, "a raw tensor, such as the .data of a Tensor")


def number(item: object, wanted: str = "a number") -> float:
    """Also from an array of one element, which NumPy took for a number in SINGA's day."""
    is_numeric = isinstance(item, np.generic | np.ndarray) and item.dtype.kind in "biuf" and item.size == 1
    if not (is_numeric or isinstance(item, int | float)):
        raise DTypeError(f"expected {wanted}, but got {type(item).__name__}")
    return float(np.asarray(item).item())


def operand(item: object) -> Native | float:
    """The elements of a raw tensor, or a number."""
    return item._read() if isinstance(item, Raw) else number(item, "a tensor or a number")
