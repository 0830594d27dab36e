"""A compiled plan, which binds each call's arguments, state and outputs to its kernels."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from lionet._engine.core import Tensor
from lionet._engine.core.device import Program
from lionet._engine.core.timing import KernelTime
from lionet._engine.core.value import Value, next_stamp
from lionet._engine.devices.planned.pooled import PooledDevice
from lionet._engine.devices.planned.prepacker import Prepacker
from lionet._engine.devices.planned.storage import HELD_BY_ONE_HANDLE, AddressTable, Pooled, reference_counts
from lionet._engine.graph.plan import Plan
from lionet._host.errors import DeviceError

_value_of, _stamp_of = attrgetter("_value"), attrgetter("stamp")  # a small step spends much of its time in `run`


class PlannedProgram(Program):
    def __init__(self, device: PooledDevice, plan: Plan) -> None:
        self.device = device
        self.plan = plan
        ports = [*plan.arguments, *plan.state, *(port for port, _ in plan.constants), *plan.outputs]
        per_call = {port.buffer for port in (*plan.arguments, *plan.outputs)}
        self.table = table = AddressTable([*(port.buffer for port in ports), *plan.prepacked], per_call)
        self._prepacker = Prepacker(device, plan, table) if plan.prepack else None
        self._main = device.runner(plan.jobs, plan.arena, table)

        self._arguments = [(port, table.places[port.buffer]) for port in plan.arguments]
        self._outputs = [(port, table.places[port.buffer], port.buffer.nbytes) for port in plan.outputs]
        self._updated = [index for index, port in enumerate(plan.state) if port.is_updated]
        self._stamps = [0] * len(plan.state)  # of the values that the table points at
        self._copies: dict[int, Value] = {}  # of read-only state whose strides differ from the plan's
        self._is_running = False
        for port, value in plan.constants:
            table.words[table.places[port.buffer]] = value.data.address

    def run(
        self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None = None
    ) -> list[Value]:
        with self.device.lock:
            if self._is_running:
                return self._with_own_table().run(arguments, state, times)
            try:
                self._is_running = True
                return self._run(arguments, state, times)
            finally:
                self._is_running = False

    def _with_own_table(self) -> Program:
        """For a signal handler or a finaliser that has interrupted a run, whose addresses must stay in the table."""
        if self._updated:
            raise DeviceError(
                "a step that writes state was called again while it was running, as from a signal handler. "
                "Set a flag in the handler, and make the call between steps."
            )
        return PlannedProgram(self.device, self.plan)

    def _run(self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None) -> list[Value]:
        device, words = self.device, self.table.words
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
            outputs.append(Value(port.spec.shape, port.spec.dtype, device, Pooled(lease, port.strides)))
        if self._prepacker is not None:
            self._prepacker.bind(state, held)
        self._main.run(times)
        return outputs

    def _bind_state(self, state: Sequence[Tensor]) -> list[Any]:
        """Point the table at the state, and give its values, which must be held during the run."""
        values: list[Any] = list(map(_value_of, state))
        stamps, references = self._stamps, reference_counts(values)
        if list(map(_stamp_of, values)) != stamps or max(references) > HELD_BY_ONE_HANDLE:
            for index, port in enumerate(self.plan.state):
                is_shared = references[index] > HELD_BY_ONE_HANDLE
                if values[index].stamp != stamps[index] or (is_shared and port.is_updated):
                    self._bind(index, state[index], values, is_shared)
        for index in self._updated:
            stamps[index] = values[index].stamp = next_stamp()  # it is about to be overwritten
        return values

    def _bind(self, index: int, handle: Tensor, values: list[Any], is_shared: bool) -> None:
        port = self.plan.state[index]
        value = bound = values[index]
        if (value.shape, value.dtype, value.device) != (port.spec.shape, port.spec.dtype, self.device):
            raise DeviceError(f"state that was captured as {port.spec} is now {value} on {value.device}")
        self._stamps[index] = 0  # should the rest fail, the table points at nothing
        self._copies.pop(index, None)
        if port.is_updated:
            is_own = type(value.data) is Pooled and value.base is None and not is_shared
            if not is_own or value.data.strides != port.strides:
                value = bound = handle._value = values[index] = self.device.relayout(value, port.strides)
        elif value.data.strides != port.strides:
            bound = self._copies[index] = self.device.relayout(value, port.strides)
        if self._prepacker is None or not self._prepacker.unpacks(index, bound):
            self.table.words[self.table.places[port.buffer]] = bound.data.address
        if self._prepacker is not None and port.buffer in self._prepacker.sources:
            self._prepacker.is_due = True
        self._stamps[index] = value.stamp
