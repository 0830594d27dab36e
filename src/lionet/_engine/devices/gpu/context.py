"""A driver with its memory pool and its compiled kernels: all that is needed to run work on a GPU."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lionet._engine.core import Array, Spec
from lionet._engine.core.layout import Strides, order_of
from lionet._engine.devices.gpu.driver import Driver
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch
from lionet._engine.devices.gpu.library import LibraryCall
from lionet._engine.devices.gpu.transfers import Transfers
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.storage import extent, strided_array
from lionet._engine.graph.debugging import dump
from lionet._engine.graph.jobs import Work
from lionet._host import settings


class GpuContext:
    """Callers hold the device's lock."""

    def __init__(self, name: str, driver: Driver) -> None:
        self.name, self.driver = name, driver
        self.memory = MemoryPool(driver.allocate, driver.total_bytes, name)
        self.transfers = Transfers(driver)
        self._kernels: dict[str, Any] = {}

    def read(self, address: int, spec: Spec, strides: Strides) -> Array:
        """A copy on the host, with the same strides."""
        if not spec.size:
            return np.empty(spec.shape, spec.dtype)
        before, nbytes = extent(spec, strides)
        memory = np.empty(nbytes, np.uint8)
        self.driver.read(address - before, memory)
        return strided_array(memory, before, spec, strides)

    def write(self, address: int, array: Array, strides: Strides) -> None:
        """The strides must be dense. This does not wait for the queue, and the array may change afterwards."""
        if array.size:
            self.transfers.upload(address, array.transpose(order_of(strides)).ravel().view(np.uint8))

    def compile(self, works: Iterable[Work]) -> None:
        """All new kernels go to the driver at once, which can batch them or compile them in parallel."""
        launches = (each for work in works for each in (work.generated if isinstance(work, LibraryCall) else [work]))
        sources = {launch.source: launch.name for launch in launches if isinstance(launch, GpuLaunch)}
        if settings.debugging("llvm"):
            for source, name in sources.items():
                dump(f"C source of {name}", [source.text])
        if new := [source for source in sources if source.name not in self._kernels]:
            self._kernels.update(zip([source.name for source in new], self.driver.compile(new), strict=True))

    def launch(self, launch: GpuLaunch, addresses: Sequence[int]) -> None:
        self.driver.launch(self._kernels[launch.source.name], launch, addresses)

    def launch_all(self, launches: Sequence[Work], slots: Sequence[int]) -> None:
        """Launch the kernels of one fusion, given the address of each of its slots."""
        for launch in launches:
            assert isinstance(launch, GpuLaunch)
            self.launch(launch, [slots[slot] for slot in launch.buffers])
