"""Runs a plan's jobs: lists of launches on the thread pool, with any NumPy fallbacks between them."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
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
        return _Segment(self, jobs).run if isinstance(jobs[0].work, Launch) else partial(self._fall_back, jobs[0])

    def _timed(self) -> list[KernelTime]:
        steps = [self._step([job]) for job in self.jobs]
        instants = [time.perf_counter()]
        for step in steps:
            step()
            instants.append(time.perf_counter())
        spans = zip(self.jobs, itertools.pairwise(instants), strict=True)
        return [job.work.timed(job.scope, end - start) for job, (start, end) in spans]

    def _fall_back(self, job: Job) -> None:
        work = cast(Fallback, job.work)
        inputs = [self._array(job, shape, access) for shape, access in work.inputs]
        outputs = [self._array(job, shape, access) for shape, access in work.outputs]
        results = run_in_numpy(work.op, inputs, [Spec(output.shape, output.dtype) for output in outputs])
        for output, result in zip(outputs, results, strict=True):
            output[...] = result

    def _array(self, job: Job, shape: Shape, access: Access) -> Array:
        assert access.slot is not None
        entry, offset = self.locate(job, access.slot)
        before, nbytes = extent(Spec(shape, access.dtype), access.strides)
        memory = (ctypes.c_uint8 * nbytes).from_address(self.table.words[entry] + offset - before)
        return strided_array(np.ctypeslib.as_array(memory), before, Spec(shape, access.dtype), access.strides)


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
