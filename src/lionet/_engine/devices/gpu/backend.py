"""Which kernel or library carries out which op, and what each needs of its inputs."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial

from lionet._engine.core import Node, Symbol, dtypes
from lionet._engine.core.layout import Order, Strides, row_major
from lionet._engine.core.op import Op
from lionet._engine.devices.gpu.kernels import elementwise
from lionet._engine.devices.gpu.kernels.attention import stored, tiles
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered, GpuTarget
from lionet._engine.devices.gpu.kernels.pointwise import MAX_BUFFERS, in_memory, pointwise
from lionet._engine.devices.gpu.kernels.table import KERNELS
from lionet._engine.devices.gpu.library_calls import call_library
from lionet._engine.devices.gpu.vendors import VendorPaths
from lionet._engine.devices.planned import attention
from lionet._engine.devices.planned.backend import CHANNELS_LAST, TableBackend
from lionet._engine.devices.planned.work import fallback
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion, LoopBody, RootOutput
from lionet._engine.ops.attention import Attention, AttentionGrad
from lionet._engine.ops.conv import ConvOp
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.pool import PoolOp


class GpuBackend(TableBackend):
    kernels = KERNELS
    has_code = staticmethod(elementwise.has_code)

    def __init__(self, target: GpuTarget, vendors: VendorPaths) -> None:
        self.target = target
        self.vendors = vendors

    def is_native(self, node: Node) -> bool:
        if isinstance(node.op, Attention | AttentionGrad) and not tiles.can_run_on(self.target):
            return False
        symbols = (*node.inputs, *node.outputs)
        lacks_type = not self.target.has_float64 and any(symbol.dtype == dtypes.float64 for symbol in symbols)
        return super().is_native(node) and (not lacks_type or isinstance(node.op, Copy))

    def takes_reduction(self, node: Node, axes: tuple[int, ...], order: Order) -> bool:
        return False

    def orders(
        self, node: Node, strides: Sequence[Strides], invariant: Container[Symbol]
    ) -> tuple[Sequence[Order | None], Order]:
        if isinstance(node.op, ConvOp | PoolOp):
            return [None if each[1] in (0, 1) else CHANNELS_LAST for each in strides], CHANNELS_LAST
        if isinstance(node.op, Attention | AttentionGrad):
            return attention.orders(node, strides)
        return [None] * len(strides), row_major(node.outputs[0].ndim)

    def lower(self, fusion: Fusion) -> tuple[Sequence[Work], Sequence[int]]:
        op, lowered = fusion.op, GpuLowered(self.target, fusion)
        if op is None:
            pointwise(lowered, fusion.epilogue, fusion.order)
        elif not fusion.is_native:
            lowered.works.append(fallback(op, fusion))
        else:
            self._lower_root(lowered, fusion)
        return lowered.works, lowered.temporaries

    def _lower_root(self, lowered: GpuLowered, fusion: Fusion) -> None:
        op = fusion.op
        assert op is not None
        if isinstance(op, MatMul | ConvOp) and call_library(lowered, self.vendors, fusion):
            return
        if fusion.slots > MAX_BUFFERS:
            _in_steps(lowered, op, fusion)
        elif isinstance(op, Attention | AttentionGrad) and stored.is_faster(op, fusion, self._has_library):
            stored.lower(lowered, op, fusion, partial(self._lower_root, lowered))
        else:
            KERNELS[op.table_key].lower(lowered, op, fusion)

    def _has_library(self, matmul: Fusion, flops: int) -> bool:
        """Whether there is one for half-precision operands, as there is with tensor cores."""
        library = self.vendors.library_for(matmul, flops)
        return library is not None and library.has_wide_results


def _in_steps(lowered: GpuLowered, op: Op, fusion: Fusion) -> None:
    """Take apart a fusion that has more buffers than one kernel can."""
    epilogue, kernel = fusion.epilogue, KERNELS[op.table_key]
    operands = (
        LoopBody(x.shape, (x.plain or in_memory(lowered, x, row_major(len(x.shape))),)) for x in fusion.operands
    )
    fusion = replace(fusion, operands=tuple(operands))
    if not kernel.takes_epilogue:
        kernel.lower(lowered, op, fusion)
        return
    given = [step for step in epilogue.steps if isinstance(step, RootOutput)]
    results = [lowered.dense_temporary(epilogue.shape, step.dtype, fusion.order) for step in given]
    kernel.lower(lowered, op, replace(fusion, epilogue=LoopBody.storing(epilogue.shape, *results)))
    steps = tuple(results[step.output] if isinstance(step, RootOutput) else step for step in epilogue.steps)
    pointwise(lowered, replace(epilogue, steps=steps), fusion.order)
