"""Runs jobs as sequences of launches, between the few points at which the host must synchronise."""

import itertools
import time
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from lionet._engine.core import Spec
from lionet._engine.core.timing import KernelTime
from lionet._engine.devices.gpu.collectives import QueuedAction
from lionet._engine.devices.gpu.driver import Action
from lionet._engine.devices.gpu.early_outputs import early_outputs
from lionet._engine.devices.gpu.kernels.copying import STATUS_BYTES
from lionet._engine.devices.gpu.kernels.lowered import STATUS, GpuLaunch
from lionet._engine.devices.gpu.library import LibraryCall
from lionet._engine.devices.gpu.transfers import Transfer
from lionet._engine.devices.gpu.vendors import VendorPaths
from lionet._engine.devices.planned.storage import ARENA, AddressTable
from lionet._engine.devices.planned.work import Fallback
from lionet._engine.devices.reference import run_in_numpy
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Buffer, Job
from lionet._host.interrupts import uninterrupted

STATUSES = 0  # their place in the table
MIN_RECORDED = 3  # launches


class GpuRunner:
    def __init__(self, vendors: VendorPaths, jobs: Sequence[Job], arena: Arena, table: AddressTable) -> None:
        self.context, self.vendors, self.jobs, self.arena, self.table = vendors.context, vendors, jobs, arena, table
        self.context.compile(job.work for job in jobs)
        self.checks = [job for job in jobs if isinstance(job.work, GpuLaunch) and job.work.make_error]
        self._statuses = self.context.memory.allocate(len(self.checks) * STATUS_BYTES) if self.checks else None
        self._status_offsets = {job: place * STATUS_BYTES for place, job in enumerate(self.checks)}

        self._early_outputs = early_outputs(jobs, table.per_call)
        self.downloads: dict[Buffer, Transfer] = {}  # of those outputs, in the last run

        self._steps: list[Action] = []
        self._waits = 0  # the steps up to the last for which the host waits
        for is_fallback, group in itertools.groupby(jobs, lambda job: isinstance(job.work, Fallback)):
            if is_fallback:
                self._steps += [partial(self._fall_back, job) for job in group]
                self._waits = len(self._steps)
            else:
                self._add_launches(list(group))

    def _add_launches(self, jobs: list[Job]) -> None:
        """State is written only after the last check, so the host reads all statuses once, right there."""
        checks = [job for job in jobs if job in self._status_offsets]
        if checks:
            count = jobs.index(checks[-1]) + 1
            self._steps += [*self._sequences(jobs[:count]), partial(self._raise_errors, checks)]
            self._waits, jobs = len(self._steps), jobs[count:]
        self._steps += self._sequences(jobs)

    def _sequences(self, jobs: list[Job]) -> list[Action]:
        """A recording has its addresses built in, so launches that use arguments or outputs stay out of it."""

        def has_fixed_addresses(job: Job) -> bool:
            return not any(buffer in self.table.per_call for buffer in (*job.reads, *job.writes))

        steps: list[Action] = []
        for is_fixed, group in itertools.groupby(jobs, has_fixed_addresses):
            if is_fixed:
                steps.append(_Launches(self, list(group), True).run)
                continue
            for job in group:
                steps.append(_Launches(self, [job], False).run)
                steps += [partial(self._download, output) for output in self._early_outputs.get(job, ())]
        return steps

    def _download(self, output: Buffer) -> None:
        if transfer := self.context.transfers.download(self.table.words[self.table.places[output]], output.nbytes):
            self.downloads[output] = transfer

    def locate(self, job: Job, slot: int) -> tuple[int, int]:
        if slot == STATUS:
            return STATUSES, self._status_offsets[job]
        return self.table.locate(job.slots[slot], self.arena)

    def run(self, times: list[KernelTime] | None) -> None:
        self.downloads.clear()
        if self.arena.offsets:
            # It can go back to the pool with the device still at work, since its next user comes later in the queue.
            arena = self.context.memory.allocate(self.arena.nbytes, any_larger=True)
            self.table.words[ARENA] = arena.address
        if self._statuses:
            self.table.words[STATUSES] = self._statuses.address
        if times is not None:
            with uninterrupted():
                times += [job.work.timed(job.scope, self._seconds_for(job)) for job in self.jobs]
            return
        for step in self._steps[: self._waits]:
            step()
        with uninterrupted():  # these write the state
            for step in self._steps[self._waits :]:
                step()

    def _seconds_for(self, job: Job) -> float:
        step = partial(self._fall_back, job) if isinstance(job.work, Fallback) else _Launches(self, [job], False).run
        self.context.driver.synchronize()
        started = time.perf_counter()
        step()
        self.context.driver.synchronize()
        seconds = time.perf_counter() - started
        if job in self._status_offsets:
            self._raise_errors([job])
        return seconds

    def _raise_errors(self, checks: list[Job]) -> None:
        statuses = np.empty((len(checks), 2), np.int64)
        self.context.driver.read(self._address(checks[0], STATUS), statuses.reshape(-1).view(np.uint8))
        for job, (position, number) in zip(checks, statuses.tolist(), strict=True):
            if position >= 0 and (make_error := cast(GpuLaunch, job.work).make_error):
                raise make_error(number, position)

    def _fall_back(self, job: Job) -> None:
        work = cast(Fallback, job.work)
        if isinstance(work.op, QueuedAction):
            work.op.enqueue(*(self._address(job, slot) for slot in (*work.reads, *work.writes)))
            return
        inputs = [
            self.context.read(self._address(job, access.slot or 0), Spec(shape, access.dtype), access.strides)
            for shape, access in work.inputs
        ]
        results = run_in_numpy(work.op, inputs, [Spec(shape, access.dtype) for shape, access in work.outputs])
        for (shape, access), result in zip(work.outputs, results, strict=True):
            self.context.write(self._address(job, access.slot or 0), np.broadcast_to(result, shape), access.strides)

    def _address(self, job: Job, slot: int) -> int:
        place, offset = self.locate(job, slot)
        return int(self.table.words[place]) + offset


class _Launches:
    """Consecutive launches. Once they run twice in a row at the same addresses, they are recorded and replayed."""

    def __init__(self, runner: GpuRunner, jobs: list[Job], has_fixed_addresses: bool) -> None:
        self.context, self.vendors, self.words = runner.context, runner.vendors, runner.table.words
        works = {job: cast(GpuLaunch | LibraryCall, job.work) for job in jobs}
        self.launches = [(work, [runner.locate(job, slot) for slot in work.buffers]) for job, work in works.items()]
        self.is_recorded = has_fixed_addresses and len(jobs) >= MIN_RECORDED
        self._places = sorted({place for _, buffers in self.launches for place, _ in buffers})
        self._key: list[int] = []
        self._replay: Action | None = None

    def run(self) -> None:
        if self.is_recorded:
            key = [len(self.vendors.failures), *map(self.words.__getitem__, self._places)]
            if key != self._key:
                self._key, self._replay = key, None
            elif self._replay is None:
                self._replay = self.vendors.record(self._launch)
        (self._replay or self._launch)()

    def _launch(self) -> None:
        for work, buffers in self.launches:
            addresses = [self.words[place] + offset for place, offset in buffers]
            if isinstance(work, LibraryCall):
                self.vendors.call(work, addresses)
            else:
                self.context.launch(work, addresses)
