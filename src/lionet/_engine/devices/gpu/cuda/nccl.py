"""All-reduce by NCCL, through CuPy."""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from lionet._engine.core import Spec, dtypes
from lionet._engine.devices.gpu.collectives import Collectives
from lionet._engine.devices.gpu.cuda.binding import not_loaded
from lionet._engine.devices.gpu.cuda.driver import CudaDriver
from lionet._engine.devices.gpu.driver import Action
from lionet._host.errors import DeviceError


class Nccl(Collectives):
    name = "NCCL"

    def __init__(self, driver: CudaDriver) -> None:
        self.driver = driver

    @cached_property
    def _nccl(self) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                nccl = importlib.import_module("cupy.cuda.nccl")
            if not nccl.available:  # it has swallowed the error, which this raises again
                importlib.import_module("cupy_backends.cuda.libs.nccl")
        except Exception as error:
            raise not_loaded(error) from None
        return nccl

    def is_installed(self) -> bool:
        return bool(self._nccl.available)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with self.driver.calling("NCCL"):
                yield
        except self._nccl.NcclError as error:
            raise DeviceError(f"NCCL failed with {error}") from None

    def new_unique_id(self) -> bytes:
        with self._calling():
            return bytes(self._nccl.get_unique_id())

    def join(self, unique_id: bytes, rank: int, size: int) -> None:
        with self._calling():
            self._communicator = self._nccl.NcclCommunicator(size, unique_id, rank)
        self._stream = self.driver.new_urgent_stream()

    def all_reduce(self, address: int, vector: Spec) -> Action:
        driver, stream = self.driver, self._stream
        kind = self._nccl.NCCL_FLOAT64 if vector.dtype == dtypes.float64 else self._nccl.NCCL_FLOAT32
        with self._calling():
            stream.wait_event(driver.event_on(driver.stream))
            self._communicator.allReduce(address, address, vector.size, kind, self._nccl.NCCL_SUM, stream.ptr)
            summed = driver.event_on(stream)

        def join() -> None:
            with self._calling():
                driver.stream.wait_event(summed)

        return join
