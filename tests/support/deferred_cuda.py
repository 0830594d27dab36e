"""Lionet's CUDA driver over a stand-in for CuPy, whose streams run nothing until something waits for it.

So a missing wait gives a wrong result, as it might on a GPU. The kernels are those of the emulation.
"""

import ctypes
import sys
from collections import Counter, deque
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
from support import gpu

from lionet._engine.devices.gpu.cuda import nvrtc
from lionet._engine.devices.gpu.cuda.driver import CudaDriver
from lionet._engine.devices.gpu.cuda.nccl import Nccl

UP, DOWN, WITHIN = "bytes up", "bytes down", "bytes within"


class Stream:
    def __init__(self, cuda, non_blocking, priority=0):
        self.cuda, self.ptr, self.waiting, self.ran, self.captured = cuda, len(cuda.streams), deque(), 0, None
        self.runs_at_once = priority < 0 and cuda.urgent_streams_run_at_once
        cuda.streams.append(self)

    def enqueue(self, work):
        (self.waiting if self.captured is None else self.captured).append(work)
        if self.runs_at_once:
            self.run_to(self.ran + len(self.waiting))

    def run_to(self, position):
        while self.ran < position:
            self.ran += 1
            self.waiting.popleft()()

    def record(self, event):
        assert self.captured is None
        event.stream, event.position = self, self.ran + len(self.waiting)
        return event

    def wait_event(self, event):
        self.enqueue(partial(event.stream.run_to, event.position))

    def synchronize(self):
        self.record(Event(True)).synchronize()

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        graph, self.captured = self.captured, None
        return SimpleNamespace(launch=lambda stream: list(map(stream.enqueue, graph)))


class Event:
    def __init__(self, disable_timing):
        pass

    @property
    def done(self):
        return self.stream.ran >= self.position

    def synchronize(self):
        self.stream.cuda.counts["waits"] += not self.done
        self.stream.run_to(self.position)


class Allocation(np.ndarray):
    ptr = property(lambda self: self.ctypes.data)


class StandIn:
    """`cupy.cuda`. It counts the bytes copied, and the times that the host waited for work that had not run."""

    Event = Event
    CUDARuntimeError = CUDADriverError = type("CudaError", (RuntimeError,), {"status": 2})  # out of memory
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = UP, DOWN, WITHIN

    def __init__(self, urgent_streams_run_at_once):
        self.runtime = self.driver = self
        self.urgent_streams_run_at_once = urgent_streams_run_at_once
        self.streams, self.allocations, self.pinned, self.counts = [], [], [], Counter()
        self.Stream = partial(Stream, self)

    def setDevice(self, index):
        pass

    def getDeviceProperties(self, index):
        return {"name": b"stand-in", "major": 9, "minor": 0, "totalGlobalMem": 1 << 34}

    def driverGetVersion(self):
        return 13000

    def memGetInfo(self):
        return 1 << 34, 1 << 34

    def Memory(self, nbytes):
        self.allocations.append(np.full(nbytes, 255, np.uint8).view(Allocation))  # NaN, and never freed
        return self.allocations[-1]

    def PinnedMemory(self, nbytes):
        self.pinned.append(self.Memory(nbytes))
        return self.pinned[-1]

    def PinnedMemoryPointer(self, memory, offset):
        return memory[offset:]

    def memcpyAsync(self, target, source, nbytes, kind, stream):
        """With pageable memory, CUDA may wait for the stream."""
        self.counts[kind] += nbytes
        self.streams[stream].enqueue(partial(ctypes.memmove, target, source, nbytes))
        on_host = source if kind == UP else target
        if kind != WITHIN and not any(0 <= on_host - each.ptr <= each.size - nbytes for each in self.pinned):
            self.streams[stream].synchronize()


class DeferredCuda(CudaDriver):
    def __init__(self, urgent_streams_run_at_once=False):
        self.cuda, self._emulation = StandIn(urgent_streams_run_at_once), gpu.EmulatedCuda()
        with _installed(self.cuda):
            super().__init__(0)

    def compile(self, sources):
        return self._emulation.compile(sources)

    def launch(self, kernel, launch, addresses):
        self.stream.enqueue(partial(self._emulation.launch, kernel, launch, list(addresses)))

    def add_nccl(self, sum_in_place):
        """Lionet's NCCL binding, over a function that gets each vector when its turn comes."""

        def all_reduce(source, target, count, kind, op, stream):
            assert (source, kind, op) == (target, "float32", "sum")
            vector = np.ctypeslib.as_array((ctypes.c_float * count).from_address(source))
            self.cuda.streams[stream].enqueue(partial(sum_in_place, vector))

        self.collectives = Nccl(self)
        self.collectives._nccl = SimpleNamespace(
            available=True,
            NcclError=type("NcclError", (RuntimeError,), {}),
            NCCL_FLOAT32="float32",
            NCCL_SUM="sum",
            get_unique_id=lambda: b"token",
            NcclCommunicator=lambda size, unique_id, rank: SimpleNamespace(allReduce=all_reduce),
        )
        return self.collectives


@contextmanager
def _installed(cuda):
    with mock.patch.dict(sys.modules, cupy=SimpleNamespace(cuda=cuda)), mock.patch.object(nvrtc, "NvrtcCompiler"):
        yield


def device(**options):
    return gpu.emulated_cuda_device(DeferredCuda, **options)
