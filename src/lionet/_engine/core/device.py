"""What a device must provide, and the devices by name."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from lionet._engine.core.dtypes import Array
from lionet._engine.core.value import Spec, Value
from lionet._host import ranks, settings
from lionet._host.errors import DeviceError, MissingExtraError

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


PreparedOp: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]  # from an op's inputs to its outputs


class Device(ABC):
    """A place where tensors are kept and ops are run."""

    name: str
    lock: threading.RLock  # held while a program runs, so whoever holds it can read and write state undisturbed
    has_generic_kernels = False  # whether they take lengths at run time, so that a new shape compiles nothing
    has_float64 = True  # without it, whatever computes in that type runs in NumPy, on the host
    scatters_quickly = True  # whether adding rows to a table by index costs less than a product with those rows
    prepares_ops = False  # whether dispatch should keep what `prepare` gives. The data of values then have `strides`
    stops_at_failed_check = False  # whether a program ends there at once, and nothing else can interrupt its kernels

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

    def prepare(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> PreparedOp:
        """`run` for any inputs of these shapes, types, strides and kinds of data. It must not keep the given ones."""
        return lambda inputs: self.run(op, inputs, results)

    @abstractmethod
    def build(self, graph: Graph, memory_limit: int | None = None) -> Program:
        """Prepare a whole graph."""

    def write_in_place(self, ops: Sequence[Op], targets: Sequence[Tensor], operands: Sequence[Sequence[Value]]) -> bool:
        """Give each target the result of its op on it and its operands, as a program would. False declines that."""
        return False

    def peak_flops(self) -> float | None:
        """The measured best rate of float32 operations a second, where the device can tell."""
        return None

    def memory_info(self) -> tuple[int, int] | None:
        """The free and the total bytes of a device that has memory of its own."""
        return None

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all that has been started. Only a clock needs this: reading a tensor waits by itself."""

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.name == other or (self.name.startswith(f"{other}:") and self.name == _full_name(other))
        return self is other or (isinstance(other, Device) and self.name == other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (self.name,)


DeviceLike: TypeAlias = Device | str | None


class DeviceType(NamedTuple):
    """Devices that are numbered, such as `cuda:1`. The bare name means the first, or in a job each rank's own."""

    open: Callable[[int], Device]
    count_all: Callable[[], int]  # raises if the extra or the driver is missing
    count_alike: Callable[[], int]  # those, from the first on, that the ranks on a machine share out


_factories: dict[str, Callable[[], Device]] = {}
_kinds: dict[str, DeviceType] = {}
_devices: dict[str, Device] = {}
_opening = threading.Lock()


def register_device(name: str, factory: Callable[[], Device]) -> None:
    _factories[name] = factory


def register_kind(name: str, kind: DeviceType) -> None:
    _kinds[name] = kind


def count_devices(kind: str) -> int:
    """How many devices of a kind, such as "cuda", can be used: none where its extra or its driver is missing."""
    if kind in _factories:
        return 1
    if kind not in _kinds:
        raise DeviceError(f"there is no kind of device {kind!r}; choose from {', '.join([*_factories, *_kinds])}")
    try:
        return _kinds[kind].count_all()
    except (DeviceError, MissingExtraError):
        return 0


def get_device(device: DeviceLike = None) -> Device:
    """The device with that name; with none, the one that LIONET_DEVICE names."""
    if isinstance(device, Device):
        return device
    name = settings.device_name() if device is None else device
    if isinstance(name, str) and name in _devices:
        return _devices[name]
    full_name = _full_name(name) if isinstance(name, str) else None
    if full_name is None:
        origin = " (from LIONET_DEVICE)" if device is None else ""
        choices = ", ".join([*_factories, *(f"{kind}[:N]" for kind in _kinds)])
        raise DeviceError(f"there is no device {name!r}{origin}; choose from {choices}")
    with _opening:
        if full_name not in _devices:
            _devices[full_name] = _open(full_name)
        return _devices.setdefault(name, _devices[full_name])


def _full_name(name: str) -> str | None:
    if name in _factories:
        return name
    match = re.fullmatch(r"(\w+)(?::([0-9]{1,9}))?", name)
    if not match or match[1] not in _kinds:
        return None
    index = int(match[2] or ranks.rank_info().local_rank % max(_kinds[match[1]].count_alike(), 1))
    return f"{match[1]}:{index}"


def _open(name: str) -> Device:
    if name in _factories:
        return _factories[name]()
    kind, _, index = name.partition(":")
    count = _kinds[kind].count_all()
    if int(index) >= count:
        found = ", ".join(f"{kind}:{each}" for each in range(count)) or f"no {kind} device"
        raise DeviceError(f"there is no device {name!r}; this machine has {found}")
    return _kinds[kind].open(int(index))
