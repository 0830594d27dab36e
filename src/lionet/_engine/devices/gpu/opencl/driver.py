"""The driver for OpenCL, on pyopencl."""

import atexit
import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from lionet._engine.core import Array
from lionet._engine.devices.gpu.driver import Action, Driver, Event, ForkGuard
from lionet._engine.devices.gpu.kernels import dialects
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, GpuTarget, KernelSource
from lionet._engine.devices.planned.memory import Chunk
from lionet._host import system
from lionet._host.errors import DeviceError, OutOfMemoryError
from lionet._host.extras import require

OFFSET_BITS = 38  # OpenCL hides addresses, so ours are the number of a buffer and then an offset into it
KERNELS_PER_PROGRAM = 48  # each program has a fixed cost, but some compilers process all of it for each kernel
_SCALAR_TYPES = {"i32": np.int32, "i64": np.int64}
_fork_guard = ForkGuard("OpenCL")


def load_opencl() -> Any:
    pyopencl = require("pyopencl", "opencl", "an OpenCL device")
    _fork_guard.enter()
    return pyopencl


class _BufferOwner:
    """pyopencl's own objects take no weak references."""

    __slots__ = ("__weakref__", "buffer")

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer


class OpenCLDriver(Driver):
    recordings = "recorded launches"
    fork_guard = _fork_guard

    def __init__(self, device: Any) -> None:
        self._cl = cl = load_opencl()
        self._device = device
        self.description = f"{device.name.strip()} ({device.platform.name.strip()})"
        self.version = device.driver_version
        self.total_bytes = device.global_mem_size
        self.target = GpuTarget(
            is_cpu=device.type & (cl.device_type.CPU | cl.device_type.GPU) == cl.device_type.CPU,
            max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            has_float64="cl_khr_fp64" in device.extensions.split(),
        )
        self._owners: weakref.WeakValueDictionary[int, _BufferOwner] = weakref.WeakValueDictionary()
        self._numbers = itertools.count(1)
        self._recording: list[Action] | None = None
        with self._calling("opening the device"):
            self._context = cl.Context([device])
            self.queue = cl.CommandQueue(self._context)
        atexit.register(self._finish)
        system.around_fork(self._finish, lambda: None, lambda: None)

    def _finish(self) -> None:
        """A driver's threads must not be compiling or running a kernel while the process ends.

        Nor may a forked child inherit an unfinished copy, for which pyopencl would wait for ever at the child's exit.
        """
        with suppress(DeviceError, OutOfMemoryError):
            self.synchronize()

    @contextmanager
    def _calling(self, doing: str) -> Iterator[None]:
        _fork_guard.enter()
        try:
            yield
        except self._cl.Error as error:
            codes = self._cl.status_code
            is_memory = error.code in (codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_HOST_MEMORY)
            is_memory |= doing == "allocating" and error.code == codes.OUT_OF_RESOURCES
            kind = OutOfMemoryError if is_memory else DeviceError
            raise kind(f"{self.description} failed in {doing}: {error}") from None

    # Memory

    def allocate(self, nbytes: int) -> Chunk:
        largest = min(self._device.max_mem_alloc_size, 1 << OFFSET_BITS - 1)
        if nbytes > largest:
            raise OutOfMemoryError(f"its driver allows at most {largest / 1e9:.3g} GB in one allocation")
        if nbytes > self.free_bytes():
            raise OutOfMemoryError(f"it has {self.total_bytes / 1e9:.3g} GB")
        with self._calling("allocating"):
            memory = _BufferOwner(self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, nbytes))
            # Drivers allocate at the first use, which might otherwise come when state is half written.
            self._cl.enqueue_copy(self.queue, memory.buffer, np.zeros(1, np.uint8))
        number = next(self._numbers)
        self._owners[number] = memory
        return Chunk(memory, number << OFFSET_BITS, nbytes)

    def free_bytes(self) -> int:
        """OpenCL does not tell what other programs hold."""
        return int(self.total_bytes - sum(memory.buffer.size for memory in self._owners.values()))

    def find(self, address: int) -> tuple[Any, int]:
        """The buffer in which an address lies, and its offset there."""
        number, offset = divmod(address, 1 << OFFSET_BITS)
        return self._owners[number].buffer, offset

    def start_write(self, address: int, source: Array) -> Event:
        buffer, offset = self.find(address)
        return self._start_copy("copying from the host", buffer, source, dst_offset=offset, is_blocking=False)

    def start_read(self, address: int, target: Array) -> Event:
        buffer, offset = self.find(address)
        return self._start_copy("copying to the host", target, buffer, src_offset=offset, is_blocking=False)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        (to, dst_offset), (of, src_offset) = self.find(target), self.find(source)
        self._start_copy("copying", to, of, byte_count=nbytes, dst_offset=dst_offset, src_offset=src_offset)

    def _start_copy(self, doing: str, target: Any, source: Any, **options: int) -> Event:
        with self._calling(doing):
            event = self._cl.enqueue_copy(self.queue, target, source, **options)
            self.queue.flush()
        return event

    def is_done(self, event: Event) -> bool:
        """A negative status is an error, which `wait_for` raises."""
        with self._calling("copying"):
            return bool(event.command_execution_status <= self._cl.command_execution_status.COMPLETE)

    def wait_for(self, event: Event) -> None:
        with self._calling("running kernels and copies"):
            event.wait()

    # Kernels

    def compile(self, sources: Sequence[KernelSource]) -> Sequence[Any]:
        starts = range(0, len(sources), KERNELS_PER_PROGRAM)
        return [kernel for start in starts for kernel in self._build(sources[start : start + KERNELS_PER_PROGRAM])]

    def _build(self, sources: Sequence[KernelSource]) -> list[Any]:
        """pyopencl, or else the driver, keeps what it compiles on disk."""
        cl, options = self._cl, ["-w"]
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        dialect = dialects.OPENCL if self.target.has_float64 else dialects.OPENCL_WITHOUT_FLOAT64
        with self._calling("compiling"):
            program = cl.Program(self._context, "\n".join([dialect, *(source.text for source in sources)])).build(
                options
            )
            return [(program, cl.Kernel(program, source.name)) for source in sources]

    def launch(self, kernel: Any, launch: GpuLaunch, addresses: Sequence[int]) -> None:
        program, function = kernel
        arguments = [each for buffer, offset in map(self.find, addresses) for each in (buffer, np.int64(offset))]
        arguments += [_SCALAR_TYPES[kind](number) for kind, number in launch.scalars]
        with self._calling(launch.name):
            if self._recording is not None:
                function = self._cl.Kernel(program, launch.source.name)  # a new object, which keeps these arguments
            for place, argument in enumerate(arguments):
                function.set_arg(place, argument)
            sizes = (launch.tasks * launch.threads,), (launch.threads,)
            self.submit(partial(self._cl.enqueue_nd_range_kernel, self.queue, function, *sizes))

    def submit(self, enqueue: Action) -> None:
        if self._recording is None:
            enqueue()
        else:
            self._recording.append(enqueue)

    def record(self, action: Action) -> Action:
        """OpenCL has no graphs, but setting the arguments is most of what a launch costs in Python."""
        recorded: list[Action] = []
        self._recording = recorded
        try:
            action()
        finally:
            self._recording = None

        def replay() -> None:
            with self._calling("replaying"):
                for enqueue in recorded:
                    enqueue()
                self.queue.flush()

        return replay

    def synchronize(self) -> None:
        with self._calling("running kernels"):
            self.queue.finish()
