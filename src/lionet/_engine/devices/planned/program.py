"""A compiled plan, which binds each call's arguments, state and outputs to its kernels."""

import sys
import threading
from abc import abstractmethod
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Protocol

from lionet._engine.core import Strides, Tensor
from lionet._engine.core.device import Device, Program
from lionet._engine.core.timing import KernelTime
from lionet._engine.core.value import Value, next_stamp
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.packed_weights import PackedWeightCache
from lionet._engine.devices.planned.storage import AddressTable, Pooled
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Job
from lionet._engine.graph.plan import Plan
from lionet._host.errors import DeviceError


def _references(values: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, values))


_HELD_BY_ONE_HANDLE = _references([object()])[0] + 1
_value_of, _stamp_of = attrgetter("_value"), attrgetter("stamp")  # a small step spends much of its time in `run`


class Runner(Protocol):
    def run(self, times: list[KernelTime] | None) -> None: ...


class PooledDevice(Device):
    """What a program needs of its device."""

    def __init__(self, memory: MemoryPool) -> None:
        self.lock = threading.RLock()  # held while anything is compiled, run or read
        self.memory = memory
        self.packed_weights = PackedWeightCache()

    @abstractmethod
    def runner(self, jobs: Sequence[Job], arena: Arena, table: AddressTable) -> Runner:
        """Make jobs ready to run at the addresses that the table then holds."""

    @abstractmethod
    def relayout(self, value: Value, strides: Strides) -> Value:
        """A copy of `value` in memory of its own, with the given dense strides."""


class PlannedProgram(Program):
    def __init__(self, device: PooledDevice, plan: Plan) -> None:
        self.device = device
        self.plan = plan
        ports = [*plan.arguments, *plan.state, *(port for port, _ in plan.constants), *plan.outputs]
        per_call = {port.buffer for port in (*plan.arguments, *plan.outputs)}
        self.table = table = AddressTable([*(port.buffer for port in ports), *plan.prepacked], per_call)
        self._prepack = device.runner(plan.prepack, plan.prepack_arena, table) if plan.prepack else None
        self._main = device.runner(plan.jobs, plan.arena, table)
        self._prepack_is_due = False

        self._arguments = [(port, table.places[port.buffer]) for port in plan.arguments]
        self._outputs = [(port, table.places[port.buffer], port.buffer.nbytes) for port in plan.outputs]
        self._updated = [index for index, port in enumerate(plan.state) if port.is_updated]
        self._stamps = [0] * len(plan.state)  # of the values that the table points at
        self._copies: dict[int, Value] = {}  # of read-only state whose strides differ from the plan's
        self._feeds_prepack = {buffer for job in plan.prepack for buffer in job.reads}
        for port, value in plan.constants:
            table.words[table.places[port.buffer]] = value.data.address

    def run(
        self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None = None
    ) -> list[Value]:
        device, words = self.device, self.table.words
        with device.lock:
            held = self._bind_state(state) if state else []
            for (port, place), value in zip(self._arguments, arguments, strict=True):
                if value.data.strides != port.strides:
                    value = device.relayout(value, port.strides)
                    held.append(value)
                words[place] = value.data.address
            outputs = []
            for port, place, nbytes in self._outputs:
                lease = device.memory.allocate(nbytes)
                words[place] = lease.address
                outputs.append(Value(port.symbol.shape, port.symbol.dtype, device, Pooled(lease, port.strides)))
            if self._prepack is not None:
                self._run_prepack(self._prepack, state)
            self._main.run(times)
        return outputs

    def _bind_state(self, state: Sequence[Tensor]) -> list[Any]:
        """Point the table at the state, and give its values, which must be held during the run."""
        values: list[Any] = list(map(_value_of, state))
        stamps, references = self._stamps, _references(values)
        if list(map(_stamp_of, values)) != stamps or max(references) > _HELD_BY_ONE_HANDLE:
            for index, port in enumerate(self.plan.state):
                is_shared = references[index] > _HELD_BY_ONE_HANDLE
                if values[index].stamp != stamps[index] or (is_shared and port.is_updated):
                    self._bind(index, state[index], values, is_shared)
        for index in self._updated:
            stamps[index] = values[index].stamp = next_stamp()  # it is about to be overwritten
        return values

    def _bind(self, index: int, handle: Tensor, values: list[Any], is_shared: bool) -> None:
        port = self.plan.state[index]
        value = bound = values[index]
        if (value.shape, value.dtype, value.device) != (port.symbol.shape, port.symbol.dtype, self.device):
            raise DeviceError(f"state that was captured as {port.symbol} is now {value} on {value.device}")
        self._copies.pop(index, None)
        if port.is_updated:
            is_own = type(value.data) is Pooled and value.base is None and not is_shared
            if not is_own or value.data.strides != port.strides:
                value = bound = handle._value = values[index] = self.device.relayout(value, port.strides)
        elif value.data.strides != port.strides:
            bound = self._copies[index] = self.device.relayout(value, port.strides)
        self.table.words[self.table.places[port.buffer]] = bound.data.address
        self._prepack_is_due |= port.buffer in self._feeds_prepack
        self._stamps[index] = value.stamp

    def _run_prepack(self, prepack: Runner, state: Sequence[Tensor]) -> None:
        packed_weights, buffers = self.device.packed_weights, self.plan.prepacked
        if not packed_weights.touch(self):
            self._prepack_is_due = True
            ports = zip(state, self.plan.state, strict=True)
            sources = {id(handle) for handle, port in ports if port.buffer in self._feeds_prepack}
            packed_weights.make_room(sources, sum(buffer.nbytes for buffer in buffers))
            leases = [self.device.memory.allocate(buffer.nbytes) for buffer in buffers]
            for buffer, lease in zip(buffers, leases, strict=True):
                self.table.words[self.table.places[buffer]] = lease.address
            packed_weights.put(self, sources, leases)
        if self._prepack_is_due:
            prepack.run(None)
            self._prepack_is_due = False
