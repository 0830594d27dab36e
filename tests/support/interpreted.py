"""A device that plans as the CPU does, and then carries out each loop body in NumPy.

It compiles nothing, so it tries the passes on many times as many programs, and tells their faults from a kernel's.
"""

import ctypes
import functools
from dataclasses import dataclass

import numpy as np

from lionet._compile.call import Call
from lionet._engine.core import get_device
from lionet._engine.core.dispatch import infer
from lionet._engine.core.value import Spec
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._engine.devices.planned.storage import ARENA, extent, strided_array
from lionet._engine.devices.reference import run_in_numpy
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access, Fusion, RootOutput


@functools.cache
def interpreting_device():
    device = CpuDevice(threads=1)
    device.name = "interpreted"
    device.backend.lower = _lower
    device.runner = _Runner
    return device


def plan_of(step, *arguments):
    """The plan by which a compiled function runs, on any device that plans."""
    return step._captures.capture_for(Call(arguments, {})).program.plan


@dataclass(frozen=True, eq=False)
class _Interpreted(Work):
    fusion: Fusion


def _loads(body):
    return [step for step in body.steps if isinstance(step, Access) and step.slot is not None]


def _lower(fusion):
    reads = tuple({load.slot: None for body in (*fusion.operands, fusion.epilogue) for load in _loads(body)})
    writes = tuple(store.target.slot for body in fusion.outputs or [fusion.epilogue] for store in body.stores)
    return [_Interpreted("interpreted", 1, reads, writes, 0, fusion.epilogue.size, fusion)], []


def _results(op, operands, specs):
    """The reference device decomposes a composite that has a kernel but no reference."""
    device = get_device("reference")
    return [value.data for value in device.run(op, list(map(device.upload, operands)), specs)]


@dataclass
class _Runner:
    jobs: list
    arena: object
    table: object

    def run(self, times):
        memory = np.full(self.arena.nbytes, 0xFF, np.uint8)  # NaN, to whoever reads before anyone has written
        self.table.words[ARENA] = memory.ctypes.data
        for job in self.jobs:
            self._run(job, job.work.fusion)

    def _run(self, job, fusion):
        given, epilogue = (), fusion.epilogue
        if fusion.op is not None:
            operands = [self._values(job, each)[-1] for each in fusion.operands]
            specs = infer(fusion.op, [Spec(x.shape, x.dtype) for x in operands])
            given = _results(fusion.op, operands, specs)
        values, results = self._values(job, epilogue, given), []
        for store in epilogue.stores:
            result = values[store.step]
            if store.reduce:
                (result,) = run_in_numpy(store.reduce, [result], [Spec((), store.target.dtype)])
            results.append((self._array(job, result.shape, store.target), result.copy()))
        for body, result in zip(fusion.outputs, given, strict=False):  # which may differ from the epilogue in shape
            results.append((self._array(job, body.shape, body.stores[0].target), result.copy()))
        for target, result in results:
            self._check_apart(job, fusion, target)
            target[...] = result

    def _check_apart(self, job, fusion, target):
        """A kernel stores as it goes, so it may overwrite only the very element that it has just loaded."""
        if fusion.in_place:
            whole = fusion.operands[0]
            assert self._array(job, whole.shape, whole.plain).__array_interface__ == target.__array_interface__
        for body in (*fusion.operands[fusion.in_place :], fusion.epilogue):
            for load in _loads(body):
                source = self._array(job, body.shape, load)
                is_in_step = body is fusion.epilogue and source.__array_interface__ == target.__array_interface__
                assert is_in_step or not np.shares_memory(source, target), f"{fusion} overwrites what it reads"

    def _values(self, job, body, given=()):
        values = []
        for step in body.steps:
            if isinstance(step, RootOutput):
                values.append(given[step.output])
            elif not isinstance(step, Access):
                inputs = [values[each] for each in step.inputs]
                values += run_in_numpy(step.op, inputs, [Spec(body.shape, step.dtype)])
            elif step.slot is None:
                places = zip(np.indices(body.shape, sparse=True)[::-1], step.strides[::-1], strict=False)
                values.append(np.broadcast_to(sum(index * stride for index, stride in places), body.shape))
            else:
                values.append(self._array(job, body.shape, step))
        return values

    def _array(self, job, shape, access):
        spec = Spec(shape, access.dtype)
        if not spec.size:
            return np.empty(shape, access.dtype)
        buffer, start = job.slots[access.slot]
        before, nbytes = extent(spec, access.strides)
        assert not buffer.nbytes or buffer.external or before <= start <= buffer.nbytes - nbytes + before
        place, offset = self.table.locate((buffer, start), self.arena)
        memory = (ctypes.c_uint8 * nbytes).from_address(self.table.words[place] + offset - before)
        return strided_array(np.frombuffer(memory, np.uint8), before, spec, access.strides)
