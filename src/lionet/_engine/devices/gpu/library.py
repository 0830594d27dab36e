"""The interface to a vendor's GEMM or convolution library, and matmuls in the terms of BLAS."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import DType
from lionet._engine.core.op import Op
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._host.errors import DeviceError

ALIGNMENT = 16  # bytes; an operand or a result that starts at no multiple goes to the generated kernels
MAX_CALLS = 64  # of a library, for one batch of matmuls
MIN_CALL_FLOPS = 1 << 29  # of each of several calls; smaller ones take longer to launch than their operands to copy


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


class VendorLibrary(ABC):
    name: str

    @abstractmethod
    def is_installed(self) -> bool:
        """Raises a DeviceError with the cause if it should be there, but does not load."""

    @property
    def version(self) -> str:
        """Empty if it does not tell, and then its trials are repeated at each start."""
        return ""


class Library(VendorLibrary):
    op: type[Op]  # the ops that it is offered
    min_flops = 1 << 24  # for less, fusing saves more than a library could
    has_wide_results = False  # whether half-precision operands can give float32 results

    @abstractmethod
    def prepare(self, problem: Fusion) -> Routine | None:
        """None if it has no routine. A problem has nothing fused, its tensors are dense, and images channels last.

        Without `has_wide_results`, a `wide` op comes with float32 copies of its half-precision operands.
        """


class BlasLayout(NamedTuple):
    """A batch of matrices that are row-major, unless `is_transposed`."""

    is_transposed: bool
    leading: int  # the stride between rows, or between columns if it is transposed
    batch_stride: int


class BlasGemm(NamedTuple):
    """A strided batch of GEMMs, which is repeated from each of the `starts`."""

    dtype: DType  # of the operands
    result_dtype: DType
    batch: int
    m: int
    n: int
    k: int
    a: BlasLayout
    b: BlasLayout
    result: BlasLayout
    starts: tuple[tuple[int, ...], ...]  # in bytes, from the addresses of the operands and the result

    @staticmethod
    def of(problem: Fusion) -> "BlasGemm | None":
        """A matmul problem, if its matrices are row- or column-major, and it takes one call or a few large ones."""
        result, (own_a, own_b) = problem.epilogue, problem.operands
        a, b = (each.broadcast(result.shape[:-2] + each.shape[-2:]) for each in problem.operands)
        batch, m, n, k = math.prod(result.shape[:-2]), *result.shape[-2:], a.shape[-1]
        if max(a.size, b.size, result.size) >> 31:
            return None
        rows, looped = range(len(result.shape) - 1), _looped_axes(a, b, result)
        if b.size == batch * own_b.size and a.size == own_a.size and a.can_merge(rows) and result.can_merge(rows):
            b, batch, m, looped = own_b, 1, batch * m, []
        calls = math.prod(result.shape[axis] for axis in looped)
        if calls > 1 and (calls > MAX_CALLS or 2 * result.size * k < calls * MIN_CALL_FLOPS):
            return None
        indices = itertools.product(*(range(result.shape[axis]) for axis in looped))
        starts = tuple(tuple(_start(each, looped, index) for each in (a, b, result)) for index in indices)
        for axis in looped:
            a, b, result = (each.sliced(axis, range(1)) for each in (a, b, result))
        batch //= calls
        left, right, out = _layout(a, batch, m, k), _layout(b, batch, k, n), _layout(result, batch, m, n)
        if not left or not right or not out or out.is_transposed:
            return None
        return BlasGemm(a.dtype, result.dtype, batch, m, n, k, left, right, out, starts)


def _looped_axes(*bodies: LoopBody) -> list[int]:
    """The axes of the batch outside its longest run that has one stride, as heads cut from a projection have not."""
    batch = bodies[0].shape[:-2]
    runs = (range(*ends) for ends in itertools.combinations_with_replacement(range(len(batch) + 1), 2))
    merging = (run for run in runs if all(body.can_merge(run) for body in bodies))
    longest = max(merging, key=lambda run: math.prod(batch[axis] for axis in run))
    return [axis for axis in range(len(batch)) if axis not in longest]


def _start(body: LoopBody, axes: Sequence[int], index: Sequence[int]) -> int:
    access = next(body.accesses())
    return sum(access.strides[axis] * at for axis, at in zip(axes, index, strict=True)) * access.dtype.itemsize


def _layout(body: LoopBody, batch: int, rows: int, columns: int) -> BlasLayout | None:
    batch_stride, row_stride, column_stride = next(body.reshaped(batch, rows, columns).accesses()).strides
    if column_stride == 1 or columns == 1:
        return BlasLayout(False, row_stride or columns, batch_stride)
    return BlasLayout(True, column_stride, batch_stride) if row_stride == 1 or rows == 1 else None
