"""The CPU's table of kernels, and the memory layouts that they need."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from lionet._engine.core import Node, Symbol, dtypes
from lionet._engine.core.layout import Order, Strides, row_major
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.kernels import copying, elementwise, sorting
from lionet._engine.devices.cpu.kernels.attention import backward, forward
from lionet._engine.devices.cpu.kernels.gemm import matmul
from lionet._engine.devices.cpu.kernels.lowered import CpuOptions, Lowered
from lionet._engine.devices.cpu.kernels.pointwise import pointwise
from lionet._engine.devices.cpu.kernels.windows import conv, depthwise, pooling, space_to_depth
from lionet._engine.devices.cpu.lowering_cache import LoweringCache
from lionet._engine.devices.planned import attention
from lionet._engine.devices.planned.backend import CHANNELS_LAST, OpKernel, TableBackend
from lionet._engine.devices.planned.work import fallback
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.attention import Attention, AttentionGrad
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad
from lionet._engine.ops.lookup import AddRows, CheckRange, IndexPut, SetRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.pool import GatherArgmax, MaxPool, PoolOp, Unpool
from lionet._engine.ops.reductions import ArgSort, CumulativeSum
from lionet._engine.ops.views import Overwrite

OUTPUTS_LAST: Order = (2, 3, 1, 0)  # for the weights of convolutions

_Lowering = Callable[[Lowered, Any, Fusion], None]


def _by_shape(dense: _Lowering, per_channel: _Lowering) -> _Lowering:
    return lambda lowered, op, fusion: (per_channel if depthwise.applies(op, fusion) else dense)(lowered, op, fusion)


KERNELS: dict[object, OpKernel] = {
    MatMul: OpKernel(matmul.matmul, takes_epilogue=True, applies=lambda node: dtypes.is_float(node.outputs[0].dtype)),
    Conv: OpKernel(_by_shape(conv.forward, depthwise.forward), takes_epilogue=True),
    ConvInputGrad: OpKernel(_by_shape(conv.input_gradient, depthwise.input_gradient), takes_epilogue=True),
    ConvWeightGrad: OpKernel(_by_shape(conv.weight_gradient, depthwise.weight_gradient), takes_epilogue=True),
    MaxPool: OpKernel(pooling.max_pool, takes_epilogue=True),
    Unpool: OpKernel(pooling.unpool, takes_epilogue=True),
    GatherArgmax: OpKernel(pooling.gather_argmax, takes_epilogue=True),
    Attention: OpKernel(forward.attention, applies=attention.has_kernel),
    AttentionGrad: OpKernel(backward.attention_grad, applies=attention.has_kernel),
    Overwrite: OpKernel(copying.overwrite),
    CheckRange: OpKernel(copying.check_range),
    Take: OpKernel(copying.take, takes_epilogue=True),
    AddRows: OpKernel(copying.scatter),
    SetRows: OpKernel(copying.scatter),
    IndexPut: OpKernel(copying.index_put),
    CumulativeSum: OpKernel(sorting.cumulative_sum),
    ArgSort: OpKernel(sorting.arg_sort),
}


class CpuBackend(TableBackend):
    kernels = KERNELS
    has_code = staticmethod(elementwise.has_code)

    def __init__(self, options: CpuOptions, compiler: Compiler) -> None:
        self.options = options
        self.compiler = compiler
        self.lowering_cache = LoweringCache(options, compiler, self._lowered)

    def takes_reduction(self, node: Node, axes: tuple[int, ...], order: Order) -> bool:
        """Kernels keep a sum for each column, as batch norm and the gradient of a bias need."""
        op, shape = node.op, node.outputs[0].shape
        if isinstance(op, MatMul):
            column = order[-1] if node.inputs[1].ndim == 2 else None
        else:
            column = 1 if isinstance(op, Conv | ConvInputGrad | PoolOp) else None
        return column is not None and all(
            (axis in axes) != (axis == column) for axis, length in enumerate(shape) if length > 1
        )

    def orders(
        self, node: Node, strides: Sequence[Strides], invariant: Container[Symbol]
    ) -> tuple[Sequence[Order | None], Order]:
        op, unchanged = node.op, [None] * len(strides)
        if isinstance(op, MatMul):
            return unchanged, matmul.result_order(node, strides)
        if isinstance(op, Attention | AttentionGrad):
            return attention.orders(node, strides)
        if not isinstance(op, ConvOp | PoolOp):
            return unchanged, row_major(node.outputs[0].ndim)
        wanted = [None if each[1] in (0, 1) else CHANNELS_LAST for each in strides]
        if isinstance(op, Conv | ConvWeightGrad) and space_to_depth.applies(
            self.options, op.window, node.inputs[0].shape[1]
        ):
            wanted[0] = None  # space-to-depth copies the images anyway
        if isinstance(op, Conv | ConvInputGrad):
            wanted[1] = None if strides[1][0] in (0, 1) or strides[1][1] == 1 else OUTPUTS_LAST
        if isinstance(op, Conv) and op.groups == 1 and node.inputs[1] in invariant:
            wanted[1] = None  # it is packed once, and a copy would have to be kept for the non-finite fallback
        return wanted, OUTPUTS_LAST if isinstance(op, ConvWeightGrad) else CHANNELS_LAST

    def lower(self, fusion: Fusion) -> tuple[Sequence[Work], Sequence[int]]:
        if fusion.op is not None and fusion.op.has_effects:  # it belongs to one trace, and no cache should keep it
            return [fallback(fusion.op, fusion)], []
        return self.lowering_cache.kernels_for(fusion)

    def _lowered(self, fusion: Fusion) -> Lowered:
        op, lowered = fusion.op, Lowered(self.options, self.compiler, fusion.slots)
        if op is None:
            pointwise(lowered, fusion.epilogue, fusion.order)
        elif not fusion.is_native:
            lowered.works.append(fallback(op, fusion))
        else:
            KERNELS[op.table_key].lower(lowered, op, fusion)
        return lowered
