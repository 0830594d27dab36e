"""Matrix multiplication as a blocked product."""

from collections.abc import Sequence

from lionet._engine.core import dtypes
from lionet._engine.core.ir import Node
from lionet._engine.core.layout import Order, Strides, row_major
from lionet._engine.devices.cpu.kernels.gemm.blocked import Product, multiply
from lionet._engine.devices.cpu.kernels.gemm.operands import Matrix, lies_transposed
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.matmul import MatMul

FEW_ROWS = 256


def result_order(node: Node, strides: Sequence[Strides]) -> Order:
    """Column-major when a small batch meets a large weight that is stored (out, in).

    The product is then computed transposed, with the weight as its left factor, which needs no packing.
    """
    (result,) = node.outputs
    is_column_major = strides[1][-2] == 1 and strides[1][-1] > 1
    if result.ndim == 2 and is_column_major and 1 < result.shape[0] < min(result.shape[1], FEW_ROWS):
        return (1, 0)
    return row_major(result.ndim)


def matmul(lowered: Lowered, op: MatMul, fusion: Fusion) -> None:
    (a, b), result, invariant = fusion.operands, fusion.epilogue, fusion.invariant
    flops = 2 * result.size * a.shape[-1]
    if fusion.order == (1, 0):
        a, b, result, invariant = _swapped(b), _swapped(a), _swapped(result), invariant[::-1]
    if len(b.shape) == 2:  # one right factor for all, so the batches of `a` are just more rows
        a, b, result = (body.reshaped(1, *body.shape) for body in (a, b, result))
        batch_axes = 1
    else:
        a, b = (body.broadcast(result.shape[:-2] + body.shape[-2:]) for body in (a, b))
        batch_axes = len(result.shape) - 2

    lanes = lowered.target.lanes(dtypes.working(a.dtype))
    left_is_transposed = lies_transposed(a) and len(a.shape) == batch_axes + 2
    factors = (_swapped(a) if left_is_transposed else a, b, result)
    left, right, product = (Matrix(body, lanes, batch_axes) for body in factors)
    whole = Product("matmul", left, right, product, left_is_transposed, (invariant[0], invariant[1]), fusion.in_loop)
    multiply(lowered, [whole], flops)


def _swapped(body: LoopBody) -> LoopBody:
    *batch, rows, columns = range(len(body.shape))
    return body.transposed(*batch, columns, rows)
