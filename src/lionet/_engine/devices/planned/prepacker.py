"""Runs a plan's prepacking jobs, but for those whose results are in the packed-weight cache."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lionet._engine.core import Tensor, Value
from lionet._engine.devices.planned.memory import MAPPED_FROM
from lionet._engine.devices.planned.packed_only import PackedOnly
from lionet._engine.devices.planned.packed_weights import PackedWeight, independent_groups
from lionet._engine.devices.planned.pooled import PooledDevice
from lionet._engine.devices.planned.storage import HELD_BY_ONE_HANDLE, AddressTable, Pooled, reference_counts
from lionet._engine.graph.jobs import Buffer, Job
from lionet._engine.graph.plan import Plan, PlanPort

COMPARED_SIZE = 64  # constants up to this many elements are told apart by those, since each plan folds its own


class _Group(NamedTuple):
    jobs: list[Job]
    layout: Hashable  # equal for groups that compute the same from the same state
    state: list[int]  # the places of what it reads
    results: list[Buffer]
    replaces: bool  # whether its result can be the only copy of its one weight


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
        self._ports = plan.state
        self._read_later = {buffer for job in plan.jobs for buffer in job.reads}
        readers = Counter(buffer for job in plan.prepack for buffer in job.reads)
        self._groups = []
        for jobs in independent_groups(plan.prepack):
            buffers = list(dict.fromkeys(buffer for job in jobs for buffer in (*job.reads, *job.writes)))
            kernels = tuple(_wiring(job, buffers) for job in jobs)
            layout = kernels, tuple((each.nbytes, each in prepacked, inputs.get(each)) for each in buffers)
            state = [places[buffer] for buffer in buffers if buffer in places]
            results = [buffer for buffer in buffers if buffer in prepacked]
            is_sole_reader = len(jobs) == len(state) == len(results) == readers[buffers[0]] == 1
            replaces = (
                is_sole_reader and buffers[0] not in self._read_later and _keeps_all(jobs[0], plan.state[state[0]])
            )
            self._groups.append(_Group(jobs, layout, state, results, replaces))
        self._entries: list[PackedWeight] = []  # which the cache holds only weakly

    def unpacks(self, place: int, value: Value) -> bool:
        """Whether `bind` sets the address of this state, since it is to be unpacked only while it is packed anew."""
        port = self._ports[place]
        is_source_only = port.buffer in self.sources and port.buffer not in self._read_later
        return type(value.data) is PackedOnly and is_source_only and value.data.strides == port.strides

    def bind(self, state: Sequence[Tensor], values: list[Value]) -> None:
        """Point the table at packed weights that are made from the state's present values, which it may replace."""
        if not self.is_due and self._version == self._cache.version:
            return
        keys = [(group.layout, tuple(id(state[place]) for place in group.state)) for group in self._groups]
        self._entries = self._cache.claim(keys)
        references = reference_counts(values)
        outdated: dict[PackedWeight, Hashable] = {}
        jobs: list[Job] = []
        for group, entry in zip(self._groups, self._entries, strict=True):
            stamps = tuple(values[place].stamp for place in group.state)
            is_new, is_outdated = not entry.leases, entry.stamps != stamps and entry not in outdated
            if is_outdated:
                self._cache.version += 1
                entry.stamps = None
                if is_new or entry.is_only_copy:
                    entry.leases = [self._memory.allocate(buffer.nbytes) for buffer in group.results]
                    entry.is_only_copy = False
            for buffer, lease in zip(group.results, entry.leases, strict=True):
                self._point(buffer, lease.address)
            if not is_outdated:
                continue
            # Only at the first packing: a weight that has changed once is likely to be trained.
            if is_new and group.replaces and self._is_own(group.state[0], values, references):
                self._pack_alone(group, values)
                self._replace_original(group, entry, state[group.state[0]], values)
            elif any(self.unpacks(place, values[place]) for place in group.state):
                self._pack_alone(group, values)
                entry.stamps = stamps
            else:
                outdated[entry] = stamps
                jobs += group.jobs
        if outdated:
            self._runner_for(tuple(jobs)).run(None)
        for entry, current in outdated.items():
            entry.stamps = current
        self.is_due, self._version = False, self._cache.version

    def _point(self, buffer: Buffer, address: int) -> None:
        self._table.words[self._table.places[buffer]] = address

    def _is_own(self, place: int, values: list[Value], references: list[int]) -> bool:
        """Whether a value's memory would be freed with it, and is what the table points at."""
        value = values[place]
        is_alone = type(value.data) is Pooled and value.base is None and references[place] <= HELD_BY_ONE_HANDLE
        return is_alone and value.data.strides == self._ports[place].strides

    def _pack_alone(self, group: _Group, values: list[Value]) -> None:
        """So that no more than one weight at a time is in memory twice."""
        unpacked = {place: values[place].data.unpacked() for place in group.state if self.unpacks(place, values[place])}
        for place, data in unpacked.items():
            self._point(self._ports[place].buffer, data.address)
        self._runner_for(tuple(group.jobs)).run(None)

    def _replace_original(self, group: _Group, entry: PackedWeight, handle: Tensor, values: list[Value]) -> None:
        """Free a weight that has just been packed. Its new value has a new stamp, so no program keeps its address."""
        (place,), layout = group.state, group.jobs[0].work.packed_layout
        assert layout is not None
        port = self._ports[place]
        data = PackedOnly(port.spec, port.strides, entry, layout, self._memory)
        value = Value(port.spec.shape, port.spec.dtype, values[place].device, data)
        entry.is_only_copy = True
        if handle._value is values[place]:  # unless another thread has assigned to it meanwhile
            handle._value = value
        values[place], entry.stamps = value, (value.stamp,)
        self._memory.release_spare()


def _keeps_all(job: Job, port: PlanPort) -> bool:
    """Whether a job packs all of a weight without loss, and the weight is large enough to be worth freeing."""
    layout = job.work.packed_layout
    return layout is not None and math.prod(layout.shape) == port.spec.size and port.spec.nbytes >= MAPPED_FROM


def _wiring(job: Job, buffers: list[Buffer]) -> Hashable:
    slots = (job.slots[slot] for slot in (*job.work.reads, *job.work.writes))
    return job.work.identity, tuple((buffers.index(buffer), offset) for buffer, offset in slots)


def _identity(constant: Value) -> Hashable:
    if constant.size > COMPARED_SIZE:
        return constant.stamp
    return constant.shape, constant.data.strides, constant.device.download(constant).tobytes()
