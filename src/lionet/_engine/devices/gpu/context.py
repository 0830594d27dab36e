"""A driver with its memory pool and its compiled kernels: all that is needed to run work on a GPU."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lionet._engine.core import Array, Spec
from lionet._engine.core.layout import Strides, order_of
from lionet._engine.devices.gpu.driver import Driver
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch
from lionet._engine.devices.gpu.library import LibraryCall
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.storage import extent, strided_array
from lionet._engine.graph.debugging import dump
from lionet._engine.graph.jobs import Work
from lionet._host import settings

KERNELS_PER_PROGRAM = 48  # some compilers process the whole program again for each of its kernels


class GpuContext:
    """Callers hold the device's lock."""

    def __init__(self, name: str, driver: Driver) -> None:
        self.name, self.driver = name, driver
        self.memory = MemoryPool(driver.allocate, driver.total_bytes, name)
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
        """The strides must be dense."""
        if array.size:
            self.driver.write(address, array.transpose(order_of(strides)).ravel().view(np.uint8))

    def compile(self, works: Iterable[Work]) -> None:
        """Compile the new kernels in batches, since each program has a fixed cost."""
        launches = (each for work in works for each in (work.generated if isinstance(work, LibraryCall) else [work]))
        sources = {launch.source: launch.name for launch in launches if isinstance(launch, GpuLaunch)}
        if settings.debugging("llvm"):
            for source, name in sources.items():
                dump(f"C source of {name}", [source.text])
        new = [source for source in sources if source.name not in self._kernels]
        for start in range(0, len(new), KERNELS_PER_PROGRAM):
            batch = new[start : start + KERNELS_PER_PROGRAM]
            self._kernels.update(zip([source.name for source in batch], self.driver.compile(batch), strict=True))

    def launch(self, launch: GpuLaunch, addresses: Sequence[int]) -> None:
        self.driver.launch(self._kernels[launch.source.name], launch, addresses)
