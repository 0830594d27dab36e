"""The interface to a vendor's GEMM or convolution library, and matmuls in the terms of BLAS."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import DType
from lionet._engine.core.op import Op
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._host.errors import DeviceError

ALIGNMENT = 16  # bytes; a library gets no address that is not a multiple


class NotSupportedError(DeviceError):
    """A working library does not support one problem, such as bfloat16 on an older GPU."""


class Routine(NamedTuple):
    call: Callable[[int, int, int, int], None]  # with the addresses of both operands, the result and the workspace
    workspace_bytes: int = 0


@dataclass(frozen=True, eq=False)
class LibraryCall(Work):
    library: str
    routine: Routine
    generated: tuple[GpuLaunch, ...]  # the generated kernels for the same problem
    buffers: tuple[int, ...]  # the slots of the operands, the result, those kernels' temporaries and the workspace


class Library(ABC):
    name: str
    op: type[Op]  # the ops that it is offered
    min_flops = 1 << 24  # for less, fusing saves more than a library could

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def prepare(self, problem: Fusion) -> Routine | None:
        """None if it has no routine. A problem has nothing fused, its tensors are dense, and images channels last."""


class BlasLayout(NamedTuple):
    """A batch of matrices that are row-major, unless `is_transposed`."""

    is_transposed: bool
    leading: int  # the stride between rows, or between columns if it is transposed
    batch_stride: int


class BlasGemm(NamedTuple):
    dtype: DType
    batch: int
    m: int
    n: int
    k: int
    a: BlasLayout
    b: BlasLayout
    result: BlasLayout

    @staticmethod
    def of(problem: Fusion) -> "BlasGemm | None":
        """A matmul problem, if it takes no more than a stride for the batch and one for each matrix."""
        result = problem.epilogue
        a, b = (each.broadcast(result.shape[:-2] + each.shape[-2:]) for each in problem.operands)
        batch, m, n, k = math.prod(result.shape[:-2]), *result.shape[-2:], a.shape[-1]
        batch_axes, row_axes = range(len(result.shape) - 2), range(len(result.shape) - 1)
        if b.size == batch * problem.operands[1].size and a.can_merge(row_axes) and result.can_merge(row_axes):
            b, batch, m = problem.operands[1], 1, batch * m
        elif not all(each.can_merge(batch_axes) for each in (a, b, result)):
            return None
        left, right, out = _layout(a, batch, m, k), _layout(b, batch, k, n), _layout(result, batch, m, n)
        if not left or not right or not out or out.is_transposed or max(a.size, b.size, result.size) >> 31:
            return None
        return BlasGemm(a.dtype, batch, m, n, k, left, right, out)


def _layout(body: LoopBody, batch: int, rows: int, columns: int) -> BlasLayout | None:
    batch_stride, row_stride, column_stride = next(body.reshaped(batch, rows, columns).accesses()).strides
    if column_stride == 1 or columns == 1:
        return BlasLayout(False, row_stride or columns, batch_stride)
    return BlasLayout(True, column_stride, batch_stride) if row_stride == 1 or rows == 1 else None
