"""Runs a plan's prepacking jobs, but for those whose results are in the packed-weight cache."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lionet._engine.core import Tensor, Value
from lionet._engine.devices.planned.packed_weights import PackedWeight, independent_groups
from lionet._engine.devices.planned.pooled import PooledDevice
from lionet._engine.devices.planned.storage import AddressTable
from lionet._engine.graph.jobs import Buffer, Job
from lionet._engine.graph.plan import Plan

COMPARED_SIZE = 64  # constants up to this many elements are told apart by those, since each plan folds its own


class _Group(NamedTuple):
    jobs: list[Job]
    layout: Hashable  # equal for groups that compute the same from the same state
    state: list[int]  # the places of what it reads
    results: list[Buffer]


class Prepacker:
    def __init__(self, device: PooledDevice, plan: Plan, table: AddressTable) -> None:
        self._table, self._memory, self._cache = table, device.memory, device.packed_weights
        self._runner_for = functools.lru_cache(2)(lambda jobs: device.runner(jobs, plan.prepack_arena, table))
        self.is_due, self._version = True, 0  # it is due when a source has changed
        places = {port.buffer: place for place, port in enumerate(plan.state)}
        inputs: dict[Buffer, Hashable] = {port.buffer: port.strides for port in plan.state}
        self.sources = {buffer for job in plan.prepack for buffer in job.reads}
        inputs |= {port.buffer: _identity(value) for port, value in plan.constants if port.buffer in self.sources}
        prepacked = set(plan.prepacked)
        self._groups = []
        for jobs in independent_groups(plan.prepack):
            buffers = list(dict.fromkeys(buffer for job in jobs for buffer in (*job.reads, *job.writes)))
            kernels = tuple(_wiring(job, buffers) for job in jobs)
            layout = kernels, tuple((each.nbytes, each in prepacked, inputs.get(each)) for each in buffers)
            state = [places[buffer] for buffer in buffers if buffer in places]
            self._groups.append(_Group(jobs, layout, state, [buffer for buffer in buffers if buffer in prepacked]))
        self._entries: list[PackedWeight] = []  # which the cache holds only weakly

    def bind(self, state: Sequence[Tensor], values: Sequence[Value]) -> None:
        """Point the table at packed weights that are made from the state's present values."""
        if not self.is_due and self._version == self._cache.version:
            return
        keys = [(group.layout, tuple(id(state[place]) for place in group.state)) for group in self._groups]
        self._entries = self._cache.claim(keys)
        outdated: dict[PackedWeight, Hashable] = {}
        jobs: list[Job] = []
        for group, entry in zip(self._groups, self._entries, strict=True):
            entry.leases = entry.leases or [self._memory.allocate(buffer.nbytes) for buffer in group.results]
            for buffer, lease in zip(group.results, entry.leases, strict=True):
                self._table.words[self._table.places[buffer]] = lease.address
            stamps = tuple(values[place].stamp for place in group.state)
            if entry.stamps != stamps and entry not in outdated:
                entry.stamps, outdated[entry] = None, stamps
                jobs += group.jobs
        if outdated:
            self._cache.version += 1
            self._runner_for(tuple(jobs)).run(None)
        for entry, current in outdated.items():
            entry.stamps = current
        self.is_due, self._version = False, self._cache.version


def _wiring(job: Job, buffers: list[Buffer]) -> Hashable:
    slots = (job.slots[slot] for slot in (*job.work.reads, *job.work.writes))
    return job.work.identity, tuple((buffers.index(buffer), offset) for buffer, offset in slots)


def _identity(constant: Value) -> Hashable:
    if constant.size > COMPARED_SIZE:
        return constant.stamp
    return constant.shape, constant.data.strides, constant.device.download(constant).tobytes()
