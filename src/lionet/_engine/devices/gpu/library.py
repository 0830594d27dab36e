"""What a vendor's library of products must do, and matrix products in the terms of such libraries."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core.dtypes import DType
from lionet._engine.core.op import Op
from lionet._engine.core.value import Shape
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._host.errors import DeviceError

ALIGNMENT = 16  # bytes; a library gets no address that is not a multiple


class DeclinedError(DeviceError):
    """A sound library declines one problem, such as bfloat16 on an older GPU."""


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
    op: type[Op]  # what it is asked about
    min_flops = 1 << 24  # for less, fusing saves more than a library could

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def prepare(self, problem: Fusion) -> Routine | None:
        """None if it has no routine. A problem has nothing fused, its tensors are dense, and images channels last."""


class Matrices(NamedTuple):
    """A batch of matrices that are row-major, unless `is_transposed`."""

    is_transposed: bool
    leading: int  # the stride between rows, or between columns if it is transposed
    batch_stride: int


class Gemm(NamedTuple):
    dtype: DType
    batch: int
    rows: int
    columns: int
    depth: int
    left: Matrices
    right: Matrices
    result: Matrices

    @staticmethod
    def of(problem: Fusion) -> "Gemm | None":
        """A matmul problem, if it takes no more than a stride for the batch and one for each matrix."""
        result = problem.epilogue
        a, b = (each.broadcast(result.shape[:-2] + each.shape[-2:]) for each in problem.operands)
        batch, rows, columns, depth = math.prod(result.shape[:-2]), *result.shape[-2:], a.shape[-1]
        batch_axes, row_axes = range(len(result.shape) - 2), range(len(result.shape) - 1)
        if b.size == batch * problem.operands[1].size and a.can_merge(row_axes) and result.can_merge(row_axes):
            b, batch, rows = problem.operands[1], 1, batch * rows
        elif not all(each.can_merge(batch_axes) for each in (a, b, result)):
            return None
        left, right = _matrices(a, (batch, rows, depth)), _matrices(b, (batch, depth, columns))
        product = _matrices(result, (batch, rows, columns))
        if not left or not right or not product or product.is_transposed or max(a.size, b.size, result.size) >> 31:
            return None
        return Gemm(a.dtype, batch, rows, columns, depth, left, right, product)


def _matrices(body: LoopBody, shape: Shape) -> Matrices | None:
    (_, rows, columns), (between, down, across) = shape, next(body.reshaped(*shape).accesses()).strides
    if across == 1 or columns == 1:
        return Matrices(False, down or columns, between)
    return Matrices(True, across, between) if down == 1 or rows == 1 else None
