"""What a device must provide, and the devices by name."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lionet._engine.core.dtypes import Array
from lionet._engine.core.value import Spec, Value
from lionet._host import settings
from lionet._host.errors import DeviceError

if TYPE_CHECKING:
    from lionet._engine.core.ir import Graph
    from lionet._engine.core.op import Op
    from lionet._engine.core.tensor import Tensor
    from lionet._engine.core.timing import KernelTime


class Program(ABC):
    """A graph, made ready to run again and again on one device."""

    @abstractmethod
    def run(
        self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None = None
    ) -> list[Value]:
        """Compute the graph's outputs and write its updates to `state`: all of them or, on an error, none.

        Given a list as `times`, add to it how long each kernel took.
        """


class Device(ABC):
    """A place where tensors are kept and ops are run."""

    name: str

    @abstractmethod
    def upload(self, array: Array) -> Value:
        """A value with a copy of the array's elements."""

    def borrow(self, array: Array) -> Value:
        """A value to be used only while the caller keeps `array` unchanged. It may share the memory."""
        return self.upload(array)

    @abstractmethod
    def download(self, value: Value) -> Array:
        """A fresh row-major array with the value's elements."""

    @abstractmethod
    def run(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> Sequence[Value]:
        """Run one op now. Its shape rule has accepted `inputs` and given `results`."""

    @abstractmethod
    def build(self, graph: Graph, memory_limit: int | None = None) -> Program:
        """Prepare a whole graph."""

    def peak_flops(self) -> float | None:
        """The measured best rate of float32 operations a second, where the device can tell."""
        return None

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is other or self.name == other

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (self.name,)


DeviceLike: TypeAlias = Device | str | None

_factories: dict[str, Callable[[], Device]] = {}
_devices: dict[str, Device] = {}
_opening = threading.Lock()


def register_device(name: str, factory: Callable[[], Device]) -> None:
    _factories[name] = factory


def get_device(device: DeviceLike = None) -> Device:
    """The device with that name; with none, the one that LIONET_DEVICE names."""
    if isinstance(device, Device):
        return device
    name = settings.device_name() if device is None else device
    if not isinstance(name, str) or name not in _factories:
        origin = " (from LIONET_DEVICE)" if device is None else ""
        raise DeviceError(f"there is no device {name!r}{origin}; choose from {', '.join(_factories)}")
    if name not in _devices:
        with _opening:
            if name not in _devices:
                _devices[name] = _factories[name]()
    return _devices[name]
