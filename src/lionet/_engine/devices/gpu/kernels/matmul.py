"""Matrix multiplication, lowered to a GEMM."""

import math

from lionet._engine.core import dtypes
from lionet._engine.devices.gpu.kernels import loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.gemm import FusedGemm, OperandLoader, lower_gemm
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.matmul import MatMul


def matmul(lowered: GpuLowered, op: MatMul, fusion: Fusion) -> None:
    result = fusion.epilogue
    a, b = (each.broadcast(result.shape[:-2] + each.shape[-2:]) for each in fusion.operands)
    # If the whole batch shares `b`, the batch folds into M.
    batch_axes = 0 if math.prod(fusion.operands[1].shape[:-2]) == 1 else len(result.shape) - 2
    batch_shape, row_shape = result.shape[:batch_axes], result.shape[batch_axes:-1]

    def line(k: GpuKernel, batch: str, row: str) -> list[str]:
        return [*k.unravel(batch, batch_shape), *k.unravel(row, row_shape)]

    def load_a(k: GpuKernel, batch: str, row: str, k_index: str) -> str:
        return loop_bodies.read(k, a, [*line(k, batch, row), k_index])

    def load_b(k: GpuKernel, batch: str, column: str, k_index: str) -> str:
        return loop_bodies.read(k, b, [*k.unravel(batch, batch_shape), *["0"] * (len(row_shape) - 1), k_index, column])

    def store(k: GpuKernel, batch: str, row: str, column: str, value: str) -> None:
        loop_bodies.write(k, result, [*line(k, batch, row), column], [value])

    sizes = math.prod(batch_shape), math.prod(row_shape), result.shape[-1], a.shape[-1]
    operands = OperandLoader(load_a, is_inner_axis(a, -1, -2)), OperandLoader(load_b, is_inner_axis(b, -2, -1))
    lower_gemm(lowered, FusedGemm("matmul", dtypes.working(a.dtype), *sizes, *operands, store, 2 * math.prod(sizes)))


def is_inner_axis(body: LoopBody, axis: int, other: int) -> bool:
    """Whether `axis` is at least as near to contiguous as `other`."""
    streams = body.streams()
    return not streams or not 0 < abs(streams[0].strides[other]) < abs(streams[0].strides[axis])
