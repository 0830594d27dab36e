"""Values: the immutable arrays that tensors are handles on."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, TypeAlias

from lionet._engine.core.dtypes import DType

if TYPE_CHECKING:
    from lionet._engine.core.device import Device

Shape: TypeAlias = tuple[int, ...]

next_stamp = itertools.count(1).__next__


class Spec:
    """A shape and a type: all that a shape rule sees of a tensor."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Placed(Spec):
    """A spec on a device. By itself it stands for a tensor whose elements were not kept."""

    __slots__ = ("device",)

    def __init__(self, shape: Shape, dtype: DType, device: Device) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device


class Value(Placed):
    """Elements on a device.

    Nothing that can see a value ever sees it change. A device may overwrite one only while a single handle
    refers to it, and then gives it a new `stamp`. So a view must keep its source as its `base`.
    """

    __slots__ = ("base", "data", "stamp")

    def __init__(self, shape: Shape, dtype: DType, device: Device, data: Any, base: object = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.data = data
        self.base = base
        self.stamp = next_stamp()
