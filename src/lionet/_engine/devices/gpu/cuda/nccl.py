"""All-reduce by NCCL, through CuPy."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from lionet._engine.core import Spec, dtypes
from lionet._engine.devices.gpu.collectives import Collectives
from lionet._engine.devices.gpu.cuda.driver import CudaDriver
from lionet._host.errors import DeviceError


class Nccl(Collectives):
    name = "NCCL"

    def __init__(self, driver: CudaDriver) -> None:
        self.driver = driver

    @cached_property
    def _nccl(self) -> Any:
        return importlib.import_module("cupy.cuda.nccl")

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

    def all_reduce(self, source: int, target: int, vector: Spec) -> None:
        kind = self._nccl.NCCL_FLOAT64 if vector.dtype == dtypes.float64 else self._nccl.NCCL_FLOAT32
        with self._calling():
            self._communicator.allReduce(source, target, vector.size, kind, self._nccl.NCCL_SUM, self.driver.stream.ptr)
