"""The GPU device, for any driver."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from lionet._engine.core import Array, Graph, Spec, Tensor, Value
from lionet._engine.core.device import PreparedOp, Program
from lionet._engine.core.layout import Strides, dense_strides
from lionet._engine.core.op import Op
from lionet._engine.core.timing import KernelTime
from lionet._engine.devices.gpu.backend import GpuBackend
from lionet._engine.devices.gpu.collectives import QueuedAction
from lionet._engine.devices.gpu.context import GpuContext
from lionet._engine.devices.gpu.driver import Driver
from lionet._engine.devices.gpu.runner import GpuRunner
from lionet._engine.devices.gpu.transfers import Transfer
from lionet._engine.devices.gpu.vendors import VendorPaths
from lionet._engine.devices.planned.device import PlannedDevice, is_small
from lionet._engine.devices.planned.memory import Lease
from lionet._engine.devices.planned.program import PlannedProgram
from lionet._engine.devices.planned.storage import AddressTable, Pooled, extent, strided_array
from lionet._engine.devices.reference import run_in_numpy
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Job
from lionet._engine.ops.elementwise import Copy

NUMPY_BELOW = 1 << 12  # elements; less than this stays on the host until a kernel needs it


class _Staged:
    """A small array that is uploaded lazily, so that scalars, learning rates and counters cost no launch or wait."""

    __slots__ = ("_device", "_pooled", "array", "strides")

    def __init__(self, device: "GpuDevice", array: Array) -> None:
        self.array = np.array(array, order="C")
        self.strides = dense_strides(array.shape)
        self._device = device
        self._pooled: Pooled | None = None

    @property
    def pooled(self) -> Pooled:
        with self._device.lock:
            if self._pooled is None:
                self._pooled = self._device.pooled_copy(self.array, self.strides)
        return self._pooled

    @property
    def address(self) -> int:
        return self.pooled.address

    @property
    def lease(self) -> Lease:
        return self.pooled.lease


class _Downloaded(Pooled):
    """An output whose copy on the host is on its way. It stays right, since no subclass of Pooled is overwritten."""

    __slots__ = ("transfer",)

    def __init__(self, data: Pooled, transfer: Transfer) -> None:
        super().__init__(data.lease, data.strides)
        self.transfer = transfer


class _GpuProgram(PlannedProgram):
    def run(
        self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None = None
    ) -> list[Value]:
        with self.device.lock:
            outputs, downloads = super().run(arguments, state, times), cast(GpuRunner, self._main).downloads
            for port, value in zip(self.plan.outputs, outputs, strict=True):
                if port.buffer in downloads:
                    value.data = _Downloaded(value.data, downloads[port.buffer])
        return outputs


class GpuDevice(PlannedDevice):
    program_type = _GpuProgram
    scatters_quickly = False  # each thread of that kernel goes through all the indices in turn

    def __init__(self, name: str, driver: Driver) -> None:
        self.name, self.driver, self.context = name, driver, GpuContext(name, driver)
        super().__init__(self.context.memory)
        self.has_float64 = driver.target.has_float64
        self.vendors = VendorPaths(self.context)
        self.backend = GpuBackend(driver.target, self.vendors)

    def memory_info(self) -> tuple[int, int]:
        with self.lock:
            return self.driver.free_bytes() + self.memory.spare_bytes(), self.driver.total_bytes

    def synchronize(self) -> None:
        with self.lock:
            self.driver.synchronize()

    # Transfers

    def upload(self, array: Array) -> Value:
        if array.size < NUMPY_BELOW:
            return Value(array.shape, array.dtype, self, _Staged(self, array))
        return Value(array.shape, array.dtype, self, self.pooled_copy(array, dense_strides(array.shape)))

    def download(self, value: Value) -> Array:
        if type(value.data) is _Staged:
            return value.data.array.copy()
        if type(value.data) is _Downloaded:
            with self.lock:
                return np.array(strided_array(value.data.transfer.finish(), 0, value, value.data.strides), order="C")
        if extent(value, value.data.strides)[1] > 4 * value.nbytes + NUMPY_BELOW:  # a sparse view of a large buffer
            value = self._run_natively(Copy(), [value], [value])[0]
        with self.lock:
            array = self.context.read(value.data.address, value, value.data.strides)
        return array if array.flags.c_contiguous else np.array(array, order="C")

    def pooled_copy(self, array: Array, strides: Strides) -> Pooled:
        with self.lock:
            data = Pooled(self.memory.allocate(array.nbytes), strides)
            self.context.write(data.address, array, strides)
        return data

    def relayout(self, value: Value, strides: Strides) -> Value:
        if type(value.data) is _Staged:
            return Value(value.shape, value.dtype, self, self.pooled_copy(value.data.array, strides))
        return super().relayout(value, strides)

    # Running

    def _program(self, graph: Graph, memory_limit: int | None, *, exact: bool) -> Program:
        """A plan counts on the libraries, and is made again if one of its calls does not pass its trial."""
        while True:
            withdrawn = self.vendors.withdrawn
            program = super()._program(graph, memory_limit, exact=exact)
            self.vendors.run_trials()
            if self.vendors.withdrawn == withdrawn:
                return program

    def prepare(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> PreparedOp:
        if isinstance(op, QueuedAction):  # which is new at each eager step, and so not worth compiling
            return partial(self._enqueue, op, results[0])
        if all(type(value.data) is _Staged for value in inputs) and is_small(op, inputs, results, NUMPY_BELOW):
            return partial(self._run_in_numpy, op, results)
        return super().prepare(op, inputs, results)

    def _enqueue(self, op: QueuedAction, spec: Spec, inputs: Sequence[Value]) -> list[Value]:
        result = self._fresh(spec, dense_strides(spec.shape))
        with self.lock:
            op.enqueue(*(value.data.address for value in (*inputs, result)))
        return [result]

    def _run_in_numpy(self, op: Op, results: Sequence[Spec], inputs: Sequence[Value]) -> list[Value]:
        return [self.upload(y) for y in run_in_numpy(op, [value.data.array for value in inputs], results)]

    def runner(self, jobs: Sequence[Job], arena: Arena, table: AddressTable) -> GpuRunner:
        return GpuRunner(self.vendors, jobs, arena, table)
