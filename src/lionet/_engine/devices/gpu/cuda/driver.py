"""The driver for CUDA, on CuPy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from lionet._engine.core import Array
from lionet._engine.devices.gpu.cuda import nvrtc
from lionet._engine.devices.gpu.driver import Action, Driver, Event, ForkGuard
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, GpuTarget, KernelSource
from lionet._engine.devices.planned.memory import Chunk
from lionet._host.errors import DeviceError, OutOfMemoryError
from lionet._host.extras import require

_OUT_OF_MEMORY = 2  # the same status in CUDA's runtime and in its driver
_fork_guard = ForkGuard("CUDA")


def load_cuda() -> Any:
    cupy = require("cupy", "cuda", "a CUDA device")
    _fork_guard.enter()
    return cupy.cuda


class CudaDriver(Driver):
    recordings = "CUDA graphs"
    fork_guard = _fork_guard
    target = GpuTarget(local_bytes=48 << 10)  # the most that a kernel can declare, on any NVIDIA GPU

    def __init__(self, index: int) -> None:
        self._cuda = cuda = load_cuda()
        self._index = index
        with self.calling("opening the device"):
            properties = cuda.runtime.getDeviceProperties(index)
            self.version = str(cuda.runtime.driverGetVersion())
            self.stream = cuda.Stream(non_blocking=True)
        architecture = f"sm_{properties['major']}{properties['minor']}"
        self.description = f"{properties['name'].decode()} ({architecture})"
        self.total_bytes = properties["totalGlobalMem"]
        self._compiler = nvrtc.NvrtcCompiler(architecture)

    @contextmanager
    def calling(self, doing: str) -> Iterator[None]:
        """Each thread has a current device of its own, which another library or driver may have changed."""
        _fork_guard.enter()
        try:
            self._cuda.runtime.setDevice(self._index)
            yield
        except (self._cuda.runtime.CUDARuntimeError, self._cuda.driver.CUDADriverError) as error:
            kind = OutOfMemoryError if error.status == _OUT_OF_MEMORY else DeviceError
            raise kind(f"cuda:{self._index} failed in {doing}: {error}") from None

    # Streams and events

    def new_urgent_stream(self) -> Any:
        """Its kernels get the multiprocessors that fall free before those of the device's queue do."""
        with self.calling("creating a stream"):
            return self._cuda.Stream(non_blocking=True, priority=-1)

    def event_on(self, stream: Any) -> Event:
        with self.calling("recording an event"):
            return stream.record(self._cuda.Event(disable_timing=True))

    def is_done(self, event: Event) -> bool:
        with self.calling("asking for an event"):
            return bool(event.done)

    def wait_for(self, event: Event) -> None:
        with self.calling("running kernels and copies"):
            event.synchronize()

    # Memory

    def allocate(self, nbytes: int) -> Chunk:
        with self.calling("allocating"):
            memory = self._cuda.Memory(nbytes)  # cudaMalloc, and cudaFree, which waits for the device, at its end
        return Chunk(memory, memory.ptr, nbytes)

    def allocate_pinned(self, nbytes: int) -> Chunk:
        with self.calling("pinning memory"):
            pointer = self._cuda.PinnedMemoryPointer(self._cuda.PinnedMemory(nbytes), 0)
        return Chunk(np.frombuffer(pointer, np.uint8), pointer.ptr, nbytes)

    def free_bytes(self) -> int:
        with self.calling("asking for its free memory"):
            return int(self._cuda.runtime.memGetInfo()[0])

    def start_write(self, address: int, source: Array) -> Event:
        self._copy(address, source.ctypes.data, source.nbytes, self._cuda.runtime.memcpyHostToDevice)
        return self.event_on(self.stream)

    def start_read(self, address: int, target: Array) -> Event:
        self._copy(target.ctypes.data, address, target.nbytes, self._cuda.runtime.memcpyDeviceToHost)
        return self.event_on(self.stream)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._copy(target, source, nbytes, self._cuda.runtime.memcpyDeviceToDevice)

    def _copy(self, target: int, source: int, nbytes: int, kind: int) -> None:
        with self.calling("copying"):
            self._cuda.runtime.memcpyAsync(target, source, nbytes, kind, self.stream.ptr)

    # Kernels

    def compile(self, sources: Sequence[KernelSource]) -> Sequence[Any]:
        cubins, driver = self._compiler.cubins(sources), self._cuda.driver
        with self.calling("loading kernels"):
            modules = {cubin: driver.moduleLoadData(cubin) for cubin in set(cubins)}  # which stay loaded for ever
            pairs = zip(sources, cubins, strict=True)
            return [driver.moduleGetFunction(modules[cubin], source.name) for source, cubin in pairs]

    def launch(self, kernel: Any, launch: GpuLaunch, addresses: Sequence[int]) -> None:
        parameters, grid, block = nvrtc.parameters(launch, addresses), (launch.tasks, 1, 1), (launch.threads, 1, 1)
        with self.calling(launch.name):
            self._cuda.driver.launchKernel(kernel, *grid, *block, 0, self.stream.ptr, parameters.ctypes.data, 0)

    def record(self, action: Action) -> Action:
        with self.calling("capturing a graph"):
            self.stream.begin_capture()
            try:
                action()
            except BaseException:
                with suppress(self._cuda.runtime.CUDARuntimeError):
                    self.stream.end_capture()  # or the stream would run nothing ever again
                raise
            graph = self.stream.end_capture()

        def replay() -> None:
            with self.calling("launching a graph"):
                graph.launch(self.stream)

        return replay

    def synchronize(self) -> None:
        with self.calling("running kernels"):
            self.stream.synchronize()
