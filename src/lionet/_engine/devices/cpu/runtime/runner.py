"""Runs a plan's jobs: lists of launches on the thread pool, with any NumPy fallbacks between them."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from lionet._engine.core import Array, Shape, Spec
from lionet._engine.core.timing import KernelTime
from lionet._engine.devices.cpu.codegen.compiler import Code
from lionet._engine.devices.cpu.kernels.lowered import FAULT_WORDS, BufferAddress, Launch
from lionet._engine.devices.cpu.runtime import work_stealing
from lionet._engine.devices.cpu.runtime.thread_pool import ThreadPool
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.storage import ARENA, AddressTable, extent, strided_array
from lionet._engine.devices.planned.work import Fallback
from lionet._engine.devices.reference import run_in_numpy
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Job
from lionet._engine.graph.loop_body import Access
from lionet._host.interrupts import uninterrupted


class CpuRunner:
    def __init__(
        self, pool: ThreadPool, memory: MemoryPool, jobs: Sequence[Job], arena: Arena, table: AddressTable
    ) -> None:
        self.pool, self.memory, self.jobs, self.arena, self.table = pool, memory, jobs, arena, table
        self._steps: list[Callable[[], None]] = []
        for is_native, group in itertools.groupby(jobs, lambda job: isinstance(job.work, Launch)):
            run = list(group)
            self._steps += [self._step(run)] if is_native else [self._step([job]) for job in run]

    def locate(self, job: Job, slot: int) -> tuple[int, int]:
        return self.table.locate(job.slots[slot], self.arena)

    def run(self, times: list[KernelTime] | None) -> None:
        if self.arena.nbytes:
            # Borrowed for the run, so that programs which take turns, such as training and testing, share it.
            arena = self.memory.allocate(self.arena.nbytes, any_larger=True)
            self.table.words[ARENA] = arena.address
        if times is None:
            # State is written after the last fallback, in one native call, so Ctrl-C cannot land in the middle.
            for step in self._steps:
                step()
        else:
            with uninterrupted():
                times += self._timed()

    def _step(self, jobs: list[Job]) -> Callable[[], None]:
        """For some launches, or for one fallback."""
        return _Segment(self, jobs).run if isinstance(jobs[0].work, Launch) else _HostStep(self, jobs[0]).run

    def _timed(self) -> list[KernelTime]:
        steps = [self._step([job]) for job in self.jobs]
        instants = [time.perf_counter()]
        for step in steps:
            step()
            instants.append(time.perf_counter())
        spans = zip(self.jobs, itertools.pairwise(instants), strict=True)
        return [job.work.timed(job.scope, end - start) for job, (start, end) in spans]


class _HostStep:
    """A job that runs in NumPy. Its arrays are slow to make, so they are kept while no address changes."""

    def __init__(self, runner: CpuRunner, job: Job) -> None:
        self.work, self.table = cast(Fallback, job.work), runner.table
        self.operands = [*self.work.inputs, *self.work.outputs]
        self.places = [runner.locate(job, cast(int, access.slot)) for _, access in self.operands]
        self.results = [Spec(shape, access.dtype) for shape, access in self.work.outputs]
        self.addresses: list[int] = []
        self.arrays: list[Array] = []

    def run(self) -> None:
        addresses = [self.table.words[entry] + offset for entry, offset in self.places]
        if addresses != self.addresses:
            arrays = [_array_at(address, *operand) for address, operand in zip(addresses, self.operands, strict=True)]
            self.arrays, self.addresses = arrays, addresses
        inputs, outputs = self.arrays[: len(self.work.inputs)], self.arrays[len(self.work.inputs) :]
        for output, result in zip(outputs, run_in_numpy(self.work.op, inputs, self.results), strict=True):
            output[...] = result


def _array_at(address: int, shape: Shape, access: Access) -> Array:
    spec = Spec(shape, access.dtype)
    before, nbytes = extent(spec, access.strides)
    memory = (ctypes.c_uint8 * nbytes).from_address(address - before)
    return strided_array(np.ctypeslib.as_array(memory), before, spec, access.strides)


class _Segment:
    """Launches that run in one call to the thread pool."""

    def __init__(self, runner: CpuRunner, jobs: list[Job]) -> None:
        self.pool = runner.pool
        self.table = runner.table
        self.most_tasks = max(job.work.tasks for job in jobs)
        self.checks: dict[int, Launch] = {}  # by where their arguments begin
        compiler = self.pool.compiler
        words: list[int] = []
        for job in jobs:
            launch = cast(Launch, job.work)
            arguments: list[int] = []
            for argument in launch.arguments:
                if isinstance(argument, BufferAddress):
                    arguments += runner.locate(job, argument.slot)
                else:
                    arguments.append(compiler.address(argument) if isinstance(argument, Code) else argument)
            if launch.explain_fault:
                self.checks[len(words) + work_stealing.ARGUMENTS] = launch
            words += [compiler.address(launch.code), launch.tasks, work_stealing.ARGUMENTS + len(arguments), *arguments]
            self.pool.reserve_scratch(launch.scratch_bytes)
        self.words = np.array([*words, 0], np.int64)
        self.address = self.words.ctypes.data

    def run(self) -> None:
        table = self.table.words
        table[work_stealing.FAULT] = 0
        self.pool.run(self.address, self.table.address, self.most_tasks)
        if table[work_stealing.FAULT]:
            arguments, value, position = table[:FAULT_WORDS]
            explain = self.checks[(arguments - self.address) // 8].explain_fault
            assert explain is not None
            raise explain(value, position)
