"""Lowers matmul to a GEMM."""

from collections.abc import Sequence
from dataclasses import replace

from lionet._engine.core import Node, dtypes
from lionet._engine.core.layout import Order, Strides, row_major
from lionet._engine.devices.cpu.kernels.gemm.driver import GemmDesc, lower_gemm
from lionet._engine.devices.cpu.kernels.gemm.operands import Matrix, is_column_major
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.matmul import MatMul

FEW_ROWS = 256


def result_order(node: Node, strides: Sequence[Strides]) -> Order:
    """Column-major when a small batch meets a large weight that is stored (out, in).

    The GEMM is then computed transposed, with the weight as A, which needs no packing.
    """
    (c,) = node.outputs
    is_out_in = strides[1][-2] == 1 and strides[1][-1] > 1
    if c.ndim == 2 and is_out_in and 1 < c.shape[0] < min(c.shape[1], FEW_ROWS):
        return (1, 0)
    return row_major(c.ndim)


def matmul(lowered: Lowered, op: MatMul, fusion: Fusion) -> None:
    (a, b), c, invariant, sparse = fusion.operands, fusion.epilogue, fusion.invariant, fusion.sparse
    flops = 2 * c.size * a.shape[-1]
    if fusion.order == (1, 0):
        a, b, c, invariant, sparse = b.mT, a.mT, c.mT, invariant[::-1], sparse[::-1]
    if len(b.shape) == 2:  # one B for all, so the batches of `a` are just more rows
        a, b, c = (body.reshaped(1, *body.shape) for body in (a, b, c))
        batch_axes = 1
    else:
        a, b = (body.broadcast(c.shape[:-2] + body.shape[-2:]) for body in (a, b))
        batch_axes = len(c.shape) - 2

    lanes = lowered.target.lanes(dtypes.working(a.dtype))
    trans_a = is_column_major(a) and len(a.shape) == batch_axes + 2
    op_a, op_b, output = (Matrix(body, lanes, batch_axes) for body in (a.mT if trans_a else a, b, c))
    gemm = GemmDesc("matmul", op_a, op_b, output, trans_a, (invariant[0], invariant[1]), fusion.in_loop)
    lower_gemm(lowered, [replace(gemm, sparse_a=sparse[0], may_have_zero_rows=not invariant[0])], flops)
