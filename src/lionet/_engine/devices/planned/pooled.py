"""What a planned program needs of its device."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

from lionet._engine.core import Strides
from lionet._engine.core.device import Device
from lionet._engine.core.timing import KernelTime
from lionet._engine.core.value import Value
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.packed_weights import PackedWeightCache
from lionet._engine.devices.planned.storage import AddressTable
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Job
from lionet._engine.graph.pass_cache import PassCache


class Runner(Protocol):
    def run(self, times: list[KernelTime] | None) -> None: ...


class PooledDevice(Device):
    def __init__(self, memory: MemoryPool) -> None:
        self.lock = threading.RLock()  # held while anything is compiled, run or read
        self.memory = memory
        self.packed_weights = PackedWeightCache()
        self.pass_cache = PassCache()

    @abstractmethod
    def runner(self, jobs: Sequence[Job], arena: Arena, table: AddressTable) -> Runner:
        """Make jobs ready to run at the addresses that the table then holds."""

    @abstractmethod
    def relayout(self, value: Value, strides: Strides) -> Value:
        """A copy of `value` in memory of its own, with the given dense strides."""
