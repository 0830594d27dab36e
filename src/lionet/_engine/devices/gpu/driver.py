"""What a GPU's driver must do. Everything above this is the same for OpenCL and CUDA."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lionet._engine.core import Array
from lionet._engine.devices.gpu.collectives import Collectives
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, GpuTarget, KernelSource
from lionet._engine.devices.gpu.library import Library
from lionet._engine.devices.planned.memory import Chunk, new_chunk
from lionet._host import system
from lionet._host.errors import DeviceError
from lionet._host.interrupts import uninterrupted

Action: TypeAlias = Callable[[], object]
Event: TypeAlias = Any  # a point in the queue, as the driver marks it


class Driver(ABC):
    """One in-order queue (CUDA's stream). Addresses are integers.

    A failure is a DeviceError, or an OutOfMemoryError.
    """

    description: str
    version: str
    fork_guard: "ForkGuard"
    target: GpuTarget
    total_bytes: int
    recordings: str  # what `record` makes, as messages call it
    libraries: Sequence[Library] = ()
    collectives: Collectives | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> Chunk:
        """Memory that is freed with the chunk, once the queue has no more use for it."""

    def allocate_pinned(self, nbytes: int) -> Chunk:
        """Memory of the host, as an array of bytes, which the device can copy while the host goes on."""
        return new_chunk(nbytes)

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def start_write(self, address: int, source: Array) -> Event:
        """Enqueue a copy from a vector of bytes on the host, which must stay as it is until the event."""

    @abstractmethod
    def start_read(self, address: int, target: Array) -> Event:
        """Enqueue a copy to a vector of bytes on the host, which must be left alone until the event."""

    @abstractmethod
    def is_done(self, event: Event) -> bool: ...

    @abstractmethod
    def wait_for(self, event: Event) -> None: ...

    def write(self, address: int, source: Array) -> None:
        with uninterrupted():
            self.wait_for(self.start_write(address, source))

    def read(self, address: int, target: Array) -> None:
        with uninterrupted():
            self.wait_for(self.start_read(address, target))

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Enqueue a copy within the device."""

    @abstractmethod
    def compile(self, sources: Sequence[KernelSource]) -> Sequence[Any]:
        """A kernel for each source."""

    @abstractmethod
    def launch(self, kernel: Any, launch: GpuLaunch, addresses: Sequence[int]) -> None:
        """Start a kernel, given the address of each of the launch's buffers."""

    @abstractmethod
    def record(self, action: Action) -> Action:
        """Capture the launches that `action` makes without running them, and return a function that replays them."""

    @abstractmethod
    def synchronize(self) -> None: ...


class ForkGuard:
    """Drivers do not survive a fork: in the child, their calls would fail obscurely or wait for ever."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_inherited = self._is_started = False
        system.around_fork(lambda: None, lambda: None, self._forked)

    def _forked(self) -> None:
        self.is_inherited = self._is_started

    def enter(self) -> None:
        if self.is_inherited:
            raise DeviceError(
                f"{self.name} cannot be used in a process that was forked after its parent had used it. Start the "
                'process first, or with multiprocessing.get_context("spawn").'
            )
        self._is_started = True
