"""A program in two stages, on memory that its caller owns."""

from collections.abc import Sequence

from lionet._engine.core.timing import KernelTime
from lionet._engine.devices.planned.pooled import PooledDevice
from lionet._engine.devices.planned.storage import ARENA, AddressTable
from lionet._engine.graph import stages
from lionet._engine.graph.arena import place
from lionet._engine.graph.plan import Plan


class StagedProgram:
    """It keeps nothing between runs, not even packed weights, so the caller may change any buffer at any other time.

    The second stage needs the `saved_bytes` that the first wrote, and those of the first one's arguments that are in
    `kept`. It changes neither, so it may run more than once.
    """

    def __init__(self, device: PooledDevice, plan: Plan) -> None:
        first, second, saved = stages.split(plan.jobs)
        self._device, self._constants = device, plan.constants
        ports = [*plan.arguments, *plan.outputs, *(port for port, _ in plan.constants)]
        self._table = table = AddressTable([saved, *(port.buffer for port in ports)])
        for port, value in plan.constants:
            table.words[table.places[port.buffer]] = value.data.address
        self._runners = [device.runner(jobs, place(jobs), table) for jobs in (first, second)]

        read = {buffer for job in second for buffer in job.reads}
        self.kept = frozenset(index for index, port in enumerate(plan.arguments) if port.buffer in read)
        self.saved_bytes = saved.nbytes
        self.costs = [sum(job.work.cost for job in jobs) for jobs in (first, second)]

    def run(self, stage: int, addresses: Sequence[int], times: list[KernelTime] | None) -> None:
        """The addresses are those of the saved bytes, the arguments and the outputs. Unused ones may be 0."""
        words = self._table.words
        with self._device.lock:
            for word, address in enumerate(addresses, ARENA + 1):
                words[word] = address
            self._runners[stage].run(times)
