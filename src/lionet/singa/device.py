"""SINGA's devices, each of which stands for one of Lionet's."""

import functools
from collections.abc import Sequence
from typing import Any

import lionet as ln
from lionet._array.operands import as_integer, as_integers
from lionet._checks import as_count
from lionet._engine.core import device as engine
from lionet._engine.core.context import changed, context
from lionet._host import settings, system
from lionet._host.errors import ArgumentError, CaptureError, LionetError
from lionet.singa._deferred import DeferredGraph
from lionet.singa._errors import DeviceAssertionError
from lionet.singa._timing import Timings

__all__ = [
    "Device", "create_cpu_device", "create_cuda_gpu", "create_cuda_gpu_on", "create_cuda_gpus", "create_cuda_gpus_on",
    "create_opencl_device", "device_query", "enable_lazy_alloc", "get_default_device", "get_gpu_ids",
    "get_gpu_mem_size", "get_num_gpus", "get_num_opencl_devices", "get_num_opencl_platforms",
]  # fmt: skip


class Device:
    """Get one from the functions of this module."""

    def __init__(self, number: int, name: str | None) -> None:
        self._number = number
        self._name = name  # None for the host, which is Lionet's default device
        self._queue: DeferredGraph | None = None
        self._timings = Timings()

    @property
    def _native(self) -> engine.Device:
        """The device of Lionet's that does the work."""
        return engine.get_device(self._name)

    def id(self) -> int:
        """-1 for the host, or the number of the GPU."""
        return self._number

    def host(self) -> "Device":
        return get_default_device()

    def Sync(self) -> None:
        """Wait for the work that was started so far."""
        self._native.synchronize()

    def Reset(self) -> None:
        """Forget the graph and the times."""
        self.EnableGraph(False)
        self.ResetGraph()
        self._timings.clear()

    def SetRandSeed(self, seed: int) -> None:
        """Make fills, new layers' weights and dropout repeatable, on all devices."""
        with changed(recorder=None if isinstance(context.recorder, DeferredGraph) else context.recorder):
            ln.seed(seed)

    def EnableGraph(self, flag: bool) -> None:
        """While the graph is enabled, operations are queued for `RunGraph`."""
        if bool(flag) == self.graph_enabled():
            return
        if not flag:
            assert self._queue is not None
            context.recorder = None
            self._queue.materialize()
        elif context.recorder is None:
            context.recorder = self._queue = self._queue or DeferredGraph()
        else:
            raise CaptureError("a graph is being recorded already, by a model or by another device")

    def graph_enabled(self) -> bool:
        return self._queue is not None and context.recorder is self._queue

    def RunGraph(self, serial: bool = False) -> None:
        """Run what was queued, on the present values of the tensors. The compiler chooses the order."""
        if self._queue is not None:
            times = self._timings.new_record()
            self._queue.run(self._native, times)
            self._timings.add(times)

    def ResetGraph(self) -> None:
        """Drop what was queued."""
        was_enabled = self.graph_enabled()
        self.EnableGraph(False)
        self._queue = None
        self.EnableGraph(was_enabled)

    def SetVerbosity(self, verbosity: int) -> None:
        """What to time in graph mode: 0 nothing, 1 the parts of a step, 2 each kernel, 3 communication."""
        if as_integer(verbosity, "the verbosity") not in range(4):
            raise ArgumentError(f"the verbosity is 0, 1, 2 or 3, not {verbosity!r}")
        self._timings.verbosity = verbosity

    def SetSkipIteration(self, count: int) -> None:
        """Leave this many of the first iterations out of the times."""
        self._timings.skipped = as_count(count, "the number of iterations to skip", least=0)

    def PrintTimeProfiling(self) -> None:
        if self._timings.verbosity:
            print(self._timings.report())

    def __repr__(self) -> str:
        return f"Device({self._number}, on {self._native})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _device, (self._number, self._name)


@functools.cache
def _device(number: int, name: str | None) -> Device:
    return Device(number, name)


def _count_gpus() -> int:
    return 1 if settings.cuda_stand_in() else engine.count_devices("cuda")


def _why_unavailable(kind: str) -> str:
    """Such as a missing extra or driver."""
    try:
        engine.get_device(f"{kind}:0")
    except LionetError as error:
        return error.message
    return "`lionet doctor` says why."


def get_default_device() -> Device:
    """The host."""
    return _device(-1, None)


create_cpu_device = get_default_device


def get_num_gpus() -> int:
    if not (count := _count_gpus()):
        raise DeviceAssertionError(
            f"this program asks for a CUDA GPU, and none can be used here: {_why_unavailable('cuda')}\n"
            "To run it on the processor, start it with `lionet run --cuda-as cpu`, or set LIONET_CUDA_AS=cpu."
        )
    return count


def get_gpu_ids() -> list[int]:
    return list(range(get_num_gpus()))


def create_cuda_gpu_on(device_id: int) -> Device:
    """That GPU, or under `--cuda-as` the device that stands in for all of them."""
    number, count = as_count(device_id, "the id of a GPU", least=0), get_num_gpus()
    if number >= count and not settings.cuda_stand_in():
        raise DeviceAssertionError(f"there is no GPU {number} among the {count} here; see `lionet run --cuda-as`")
    name = settings.cuda_stand_in() or f"cuda:{number}"
    engine.get_device(name)  # so that a wrong name fails here
    return _device(number, name)


def create_cuda_gpu() -> Device:
    return create_cuda_gpu_on(0)


def create_cuda_gpus_on(device_ids: Sequence[int]) -> list[Device]:
    return [create_cuda_gpu_on(number) for number in as_integers(device_ids, "the id of a GPU")]


def create_cuda_gpus(num: int) -> list[Device]:
    return create_cuda_gpus_on(range(as_count(num, "the number of GPUs")))


def get_gpu_mem_size(id: int) -> tuple[int, int]:
    """The free and the total bytes. Of a stand-in that cannot tell, both are the size of the host's memory."""
    total = system.physical_memory() or 0
    return create_cuda_gpu_on(id)._native.memory_info() or (total, total)


def device_query(id: int, verbose: bool = False) -> str:
    """A description of a GPU, which `verbose` also prints."""
    free, total = get_gpu_mem_size(id)
    native = create_cuda_gpu_on(id)._native
    name = native.driver.description if hasattr(native, "driver") else native
    text = f"Device id: {id}\nName: {name}\nTotal memory: {total}\nFree memory: {free}"
    if verbose:
        print(text)
    return text


def get_num_opencl_devices() -> int:
    if not (count := engine.count_devices("opencl")):
        raise DeviceAssertionError(f"no OpenCL device can be used here: {_why_unavailable('opencl')}")
    return count


def get_num_opencl_platforms() -> int:
    from lionet._engine.devices.gpu.opencl.discovery import count_platforms

    get_num_opencl_devices()
    return count_platforms()


def create_opencl_device() -> Device:
    get_num_opencl_devices()
    return _device(0, "opencl")


def enable_lazy_alloc(enable: bool) -> None:
    """Accepted and ignored: a fresh tensor takes no memory until it is written."""
