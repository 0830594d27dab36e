"""Large GEMMs by CLBlast, where it is installed."""

import ctypes
import ctypes.util
import functools
import sys
from ctypes import c_double, c_float, c_size_t, c_void_p

from lionet._engine.core import dtypes
from lionet._engine.devices.gpu.library import BlasGemm, BlasLayout, Library, Routine
from lionet._engine.devices.gpu.opencl.driver import OpenCLDriver
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.matmul import MatMul
from lionet._host.errors import DeviceError

_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112
_TYPES = {dtypes.float32: ("S", c_float), dtypes.float64: ("D", c_double)}


@functools.cache
def _load() -> ctypes.CDLL | None:
    path = ctypes.util.find_library("clblast")
    try:
        return ctypes.CDLL(path) if path else None
    except OSError as error:
        raise DeviceError(f"it does not load: {error}") from None


class CLBlast(Library):
    name = "CLBlast"
    op = MatMul
    min_flops = 1 << 28  # its first call compiles for many seconds

    def __init__(self, driver: OpenCLDriver) -> None:
        self.driver = driver
        if driver.target.is_cpu:  # where the generated kernel is the faster
            self.min_flops = sys.maxsize

    def is_installed(self) -> bool:
        return _load() is not None

    def prepare(self, problem: Fusion) -> Routine | None:
        gemm = BlasGemm.of(problem)
        if gemm is None or gemm.batch * len(gemm.starts) > 1 or gemm.dtype not in _TYPES:
            return None
        return Routine(lambda a, b, result, _: self.driver.submit(lambda: self.multiply(gemm, a, b, result)))

    def multiply(self, gemm: BlasGemm, a: int, b: int, result: int) -> None:
        def matrix(address: int, layout: BlasLayout) -> tuple[c_void_p, c_size_t, c_size_t]:
            buffer, offset = self.driver.find(address)
            return c_void_p(buffer.int_ptr), c_size_t(offset // gemm.dtype.itemsize), c_size_t(layout.leading)

        letter, number = _TYPES[gemm.dtype]
        status = getattr(_load(), f"CLBlast{letter}gemm")(
            _ROW_MAJOR,
            *(_TRANSPOSED if operand.is_transposed else _PLAIN for operand in (gemm.a, gemm.b)),
            *map(c_size_t, (gemm.m, gemm.n, gemm.k)),
            number(1),
            *matrix(a, gemm.a),
            *matrix(b, gemm.b),
            number(0),
            *matrix(result, gemm.result),
            ctypes.byref(c_void_p(self.driver.queue.int_ptr)),
            None,
        )
        if status:
            raise DeviceError(f"CLBlast{letter}gemm failed with status {status}")
