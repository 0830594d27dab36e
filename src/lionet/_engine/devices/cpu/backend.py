"""Which kernel carries out which op, and what each needs of its inputs."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from lionet._engine.core import dtypes
from lionet._engine.core.ir import Node, Symbol
from lionet._engine.core.layout import Order, Strides, row_major
from lionet._engine.core.op import Op
from lionet._engine.core.value import Value
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.kernels import copying, elementwise
from lionet._engine.devices.cpu.kernels.gemm import matmul
from lionet._engine.devices.cpu.kernels.lowered import Lowered, Options
from lionet._engine.devices.cpu.kernels.pointwise import pointwise
from lionet._engine.devices.cpu.kernels.windows import conv, depthwise, pooling, space_to_depth
from lionet._engine.devices.cpu.lowering_cache import LoweringCache
from lionet._engine.devices.planned.work import fallback
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad
from lionet._engine.ops.elementwise import Elementwise, Iota
from lionet._engine.ops.lookup import AddRows, CheckRange, SetRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.pool import GatherArgmax, MaxPool, PoolOp, Unpool
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import Overwrite

CHANNELS_LAST: Order = (0, 2, 3, 1)
OUTPUTS_LAST: Order = (2, 3, 1, 0)  # for the weights of convolutions

_Lowering = Callable[[Lowered, Any, Fusion], None]

_KERNELS: dict[type[Op], _Lowering] = {
    MatMul: matmul.matmul,
    Conv: conv.forward,
    ConvInputGrad: conv.input_gradient,
    ConvWeightGrad: conv.weight_gradient,
    MaxPool: pooling.max_pool,
    Unpool: pooling.unpool,
    GatherArgmax: pooling.gather_argmax,
    Overwrite: copying.overwrite,
    CheckRange: copying.check_range,
    Take: copying.take,
    AddRows: copying.scatter,
    SetRows: copying.scatter,
}
_DEPTHWISE_KERNELS: dict[type[Op], _Lowering] = {
    Conv: depthwise.forward,
    ConvInputGrad: depthwise.input_gradient,
    ConvWeightGrad: depthwise.weight_gradient,
}


class CpuBackend:
    def __init__(self, options: Options, compiler: Compiler) -> None:
        self.options = options
        self.compiler = compiler
        self.lowering_cache = LoweringCache(options, compiler, _lower)

    def strides_of(self, value: Value) -> Strides:
        strides: Strides = value.data.strides
        return strides

    def is_native(self, node: Node) -> bool:
        op = node.op
        if any(0 in symbol.shape for symbol in (*node.inputs, *node.outputs)):
            return False
        if isinstance(op, Elementwise):
            return isinstance(op, Iota) or elementwise.has_code(op)
        if isinstance(op, MatMul):
            return dtypes.is_float(node.outputs[0].dtype)
        return isinstance(op, Reduce) or type(op) in _KERNELS

    def takes_epilogue(self, node: Node) -> bool:
        return isinstance(node.op, MatMul | ConvOp | PoolOp | Take) and self.is_native(node)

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
        if not isinstance(op, ConvOp | PoolOp):
            return unchanged, row_major(node.outputs[0].ndim)
        wanted = [None if each[1] in (0, 1) else CHANNELS_LAST for each in strides]
        if isinstance(op, Conv | ConvWeightGrad) and space_to_depth.applies(
            self.options, op.window, node.inputs[0].shape[1]
        ):
            wanted[0] = None  # folding copies the images anyway
        if isinstance(op, Conv | ConvInputGrad):
            wanted[1] = None if strides[1][0] in (0, 1) or strides[1][1] == 1 else OUTPUTS_LAST
        if isinstance(op, Conv) and op.groups == 1 and node.inputs[1] in invariant:
            wanted[1] = None  # it is packed once, and a copy would have to be kept for the tiles that are redone
        return wanted, OUTPUTS_LAST if isinstance(op, ConvWeightGrad) else CHANNELS_LAST

    def lower(self, fusion: Fusion) -> tuple[Sequence[Work], Sequence[int]]:
        lowered = self.lowering_cache.lowered_for(fusion)
        return lowered.works, lowered.temporaries


def _lower(lowered: Lowered, fusion: Fusion) -> None:
    op = fusion.op
    if op is None:
        pointwise(lowered, fusion.epilogue, fusion.order)
    elif not fusion.is_native:
        lowered.works.append(fallback(op, fusion))
    elif isinstance(op, ConvOp) and depthwise.applies(op, fusion):
        _DEPTHWISE_KERNELS[type(op)](lowered, op, fusion)
    else:
        _KERNELS[type(op)](lowered, op, fusion)
