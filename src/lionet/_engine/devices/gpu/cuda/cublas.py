"""GEMM by cuBLAS. The constants are from cublas_api.h and library_types.h."""

from ctypes import c_longlong, c_size_t, c_void_p
from functools import cached_property

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.cuda import binding
from lionet._engine.devices.gpu.cuda.driver import CudaDriver
from lionet._engine.devices.gpu.library import BlasGemm, BlasLayout, Library, Routine
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.matmul import MatMul

_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _GEMM_DEFAULT, _NO_REDUCED_PRECISION_REDUCTION = 68, 70, -1, 16
_UNSUPPORTED = 8, 15  # ARCH_MISMATCH and NOT_SUPPORTED
WORKSPACE_BYTES = 32 << 20


class CuBLAS(Library):
    name = "cuBLAS"
    op = MatMul
    has_wide_results = True

    def __init__(self, driver: CudaDriver) -> None:
        self.driver = driver

    @cached_property
    def _call(self) -> binding.Binding:
        return binding.load("cublas", "cublasGetStatusString", _UNSUPPORTED)

    def is_installed(self) -> bool:
        return bool(self._call)

    @property
    def version(self) -> str:
        return self._call.version

    @cached_property
    def _handle(self) -> c_void_p:
        self._workspace = self.driver.allocate(WORKSPACE_BYTES)  # or it would allocate inside a graph
        with self.driver.calling("opening cuBLAS"):
            handle = self._call.create("cublasCreate_v2")
            self._call("cublasSetMathMode", handle, _NO_REDUCED_PRECISION_REDUCTION)
            self._call("cublasSetStream_v2", handle, c_void_p(self.driver.stream.ptr))  # which resets the workspace
            self._call("cublasSetWorkspace_v2", handle, c_void_p(self._workspace.address), c_size_t(WORKSPACE_BYTES))
        return handle

    def prepare(self, problem: Fusion) -> Routine | None:
        gemm, call = BlasGemm.of(problem), self._call
        if gemm is None:
            return None
        handle, (one, zero) = self._handle, binding.one_and_zero(gemm.dtype)

        def matrices(address: int, dtype: DType, layout: BlasLayout) -> tuple[c_void_p, int, int, c_longlong]:
            return c_void_p(address), _TYPES[dtype], layout.leading, c_longlong(layout.batch_stride)

        def multiply(a: int, b: int, result: int) -> None:
            # cuBLAS is column-major, and so sees each matrix transposed. It makes the result's transpose as B'A'.
            with self.driver.calling("cuBLAS"):
                call(
                    "cublasGemmStridedBatchedEx",
                    handle,
                    *(int(gemm.b.is_transposed), int(gemm.a.is_transposed)),
                    *(gemm.n, gemm.m, gemm.k),
                    one,
                    *matrices(b, gemm.dtype, gemm.b),
                    *matrices(a, gemm.dtype, gemm.a),
                    zero,
                    *matrices(result, gemm.result_dtype, gemm.result),
                    gemm.batch,
                    _COMPUTE_64F if gemm.dtype == dtypes.float64 else _COMPUTE_32F,
                    _GEMM_DEFAULT,
                )

        def multiply_all(a: int, b: int, result: int, _: int) -> None:
            for a_start, b_start, result_start in gemm.starts:
                multiply(a + a_start, b + b_start, result + result_start)

        return Routine(multiply_all)
