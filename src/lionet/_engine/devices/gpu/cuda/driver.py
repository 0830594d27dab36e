"""The driver for CUDA, on CuPy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from lionet._engine.core import Array
from lionet._engine.devices.gpu.cuda import nvrtc
from lionet._engine.devices.gpu.driver import Action, Driver, ForkGuard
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
    target = GpuTarget(local_bytes=48 << 10)  # the most that a kernel can declare, on any NVIDIA GPU

    def __init__(self, index: int) -> None:
        self._cuda = cuda = load_cuda()
        self._index = index
        with self.calling("opening the device"):
            properties = cuda.runtime.getDeviceProperties(index)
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

    # Memory

    def allocate(self, nbytes: int) -> Chunk:
        with self.calling("allocating"):
            memory = self._cuda.Memory(nbytes)  # cudaMalloc, and cudaFree, which waits for the device, at its end
        return Chunk(memory, memory.ptr, nbytes)

    def free_bytes(self) -> int:
        with self.calling("asking for its free memory"):
            return int(self._cuda.runtime.memGetInfo()[0])

    def write(self, address: int, source: Array) -> None:
        """The array may be in pinned memory, which CUDA would read only later. Hence the wait."""
        runtime = self._cuda.runtime
        with self.calling("copying from the host"):
            runtime.memcpyAsync(address, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice, self.stream.ptr)
            self.stream.synchronize()

    def read(self, address: int, target: Array) -> None:
        runtime = self._cuda.runtime
        with self.calling("copying to the host"):
            runtime.memcpyAsync(target.ctypes.data, address, target.nbytes, runtime.memcpyDeviceToHost, self.stream.ptr)
            self.stream.synchronize()

    # Kernels

    def compile(self, sources: Sequence[KernelSource]) -> Sequence[Any]:
        cubin, driver = self._compiler.cubin(sources), self._cuda.driver
        with self.calling("loading kernels"):
            module = driver.moduleLoadData(cubin)  # which stays for as long as the process
            return [driver.moduleGetFunction(module, source.name) for source in sources]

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
