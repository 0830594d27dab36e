"""The CPU device."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from lionet._engine.core import Array, Spec, Value
from lionet._engine.core.device import PreparedOp
from lionet._engine.core.layout import Strides, dense_strides
from lionet._engine.core.op import Op
from lionet._engine.core.timing import KernelTime
from lionet._engine.devices.cpu.backend import CpuBackend
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.codegen.target import Target, host_target
from lionet._engine.devices.cpu.kernels.lowered import CpuOptions, Lowered
from lionet._engine.devices.cpu.kernels.peak import fma_loop
from lionet._engine.devices.cpu.runtime.runner import CpuRunner
from lionet._engine.devices.cpu.runtime.storage import InNumPy
from lionet._engine.devices.cpu.runtime.thread_pool import ThreadPool
from lionet._engine.devices.planned.cache import DiskCache
from lionet._engine.devices.planned.device import PlannedDevice, is_small
from lionet._engine.devices.planned.memory import MemoryPool, new_chunk
from lionet._engine.devices.planned.storage import AddressTable
from lionet._engine.devices.reference import run_in_numpy
from lionet._engine.graph.arena import Arena, place
from lionet._engine.graph.jobs import Job
from lionet._engine.ops.views import View
from lionet._host import settings, system
from lionet._host.interrupts import uninterrupted

NUMPY_BELOW = 1 << 12  # elements; for an eager op on less, calling NumPy is quicker than compiling or even launching
POOLED_FROM = 32 << 10  # bytes


class CpuDevice(PlannedDevice):
    name = "cpu"
    stops_at_failed_check = True
    backend: CpuBackend
    has_generic_kernels = True

    def __init__(self, target: Target | None = None, threads: int | None = None) -> None:
        super().__init__(MemoryPool(new_chunk, system.physical_memory()))
        with uninterrupted():
            options = CpuOptions(target or host_target(), threads or settings.threads(), settings.winograd())
            compiler = Compiler(DiskCache(settings.cache_folder() / "kernels"), options.threads)
        self.backend = CpuBackend(options, compiler)
        self.pool = ThreadPool(options.threads, compiler)
        system.around_fork(self._before_fork, self._after_fork, self._after_fork_in_child)

    def _before_fork(self) -> None:
        self.lock.acquire()
        self.memory.lock.acquire()

    def _after_fork(self) -> None:
        self.memory.lock.release()
        self.lock.release()

    def _after_fork_in_child(self) -> None:
        self.lock, self.memory.lock = threading.RLock(), threading.RLock()
        self.pool.reset()

    def upload(self, array: Array) -> Value:
        if array.nbytes < POOLED_FROM:
            return Value(array.shape, array.dtype, self, InNumPy(np.array(array, order="C")))
        value = self._fresh(Spec(array.shape, array.dtype), dense_strides(array.shape))
        value.data.array(value)[...] = array
        return value

    def borrow(self, array: Array) -> Value:
        flags = array.flags
        if flags.c_contiguous and flags.aligned:
            return Value(array.shape, array.dtype, self, InNumPy(array))
        return self.upload(array)

    def download(self, value: Value) -> Array:
        with self.lock:
            return np.array(value.data.array(value), order="C")

    def relayout(self, value: Value, strides: Strides) -> Value:
        if value.size >= 1 << 20:
            return super().relayout(value, strides)
        copy = self._fresh(value, strides)
        copy.data.array(copy)[...] = value.data.array(value)
        return copy

    def prepare(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> PreparedOp:
        if isinstance(op, View):
            if type(inputs[0].data) is InNumPy:
                return partial(self._view_in_numpy, op, results[0])
        elif is_small(op, inputs, results, NUMPY_BELOW):
            return partial(self._run_in_numpy, op, results)
        return super().prepare(op, inputs, results)

    def _run_in_numpy(self, op: Op, results: Sequence[Spec], inputs: Sequence[Value]) -> list[Value]:
        outputs = []
        with self.lock:
            for array in run_in_numpy(op, [value.data.array(value) for value in inputs], results):
                # A reference may give a view of its input, whose memory can be used again.
                data = InNumPy(array if array.base is None else array.copy())
                outputs.append(Value(array.shape, array.dtype, self, data))
        return outputs

    def _view_in_numpy(self, op: View, result: Spec, inputs: Sequence[Value]) -> list[Value]:
        (x,) = inputs
        return [Value(result.shape, result.dtype, self, InNumPy(op.reference(x.data.array(x))), x.base or x)]

    def runner(self, jobs: Sequence[Job], arena: Arena, table: AddressTable) -> CpuRunner:
        return CpuRunner(self.pool, self.memory, jobs, arena, table)

    def peak_flops(self) -> float:
        with self.lock:
            lowered = Lowered(self.backend.options, self.backend.compiler, slots=0)
            fma_loop(lowered)
            jobs = [Job(lowered.works[0], [], "")] * 10
            times: list[KernelTime] = []
            self.runner(jobs, place(jobs), AddressTable([])).run(times)
        return max(each.flops / each.seconds for each in times)
