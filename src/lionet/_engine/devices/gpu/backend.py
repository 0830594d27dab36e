"""Which kernel carries out which op, and what each needs of its inputs."""

from collections.abc import Container, Sequence
from dataclasses import replace

from lionet._engine.core import Node, Spec, Symbol, dtypes
from lionet._engine.core.layout import Order, Strides, dense_strides, order_of, row_major
from lionet._engine.core.op import Op
from lionet._engine.devices.gpu.kernels import conv, copying, elementwise, matmul, pooling
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, GpuLowered, GpuTarget
from lionet._engine.devices.gpu.kernels.pointwise import MAX_BUFFERS, pointwise
from lionet._engine.devices.gpu.library import LibraryCall
from lionet._engine.devices.gpu.vendors import VendorPaths
from lionet._engine.devices.planned.backend import CHANNELS_LAST, OpKernel, TableBackend
from lionet._engine.devices.planned.work import fallback
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access, Fusion, LoopBody, RootOutput, Store
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.lookup import AddRows, CheckRange, IndexPut, SetRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.pool import GatherArgmax, MaxPool, PoolOp, Unpool
from lionet._engine.ops.reductions import CumulativeSum
from lionet._engine.ops.views import Overwrite

KERNELS: dict[object, OpKernel] = {
    MatMul: OpKernel(matmul.matmul, takes_epilogue=True),
    Conv: OpKernel(conv.forward, takes_epilogue=True),
    ConvInputGrad: OpKernel(conv.input_gradient, takes_epilogue=True),
    ConvWeightGrad: OpKernel(conv.weight_gradient, takes_epilogue=True),
    MaxPool: OpKernel(pooling.max_pool, takes_epilogue=True),
    Unpool: OpKernel(pooling.unpool, takes_epilogue=True),
    GatherArgmax: OpKernel(pooling.gather_argmax, takes_epilogue=True),
    Overwrite: OpKernel(copying.overwrite),
    CheckRange: OpKernel(copying.check_range),
    Take: OpKernel(copying.take, takes_epilogue=True),
    AddRows: OpKernel(copying.scatter),
    SetRows: OpKernel(copying.scatter),
    IndexPut: OpKernel(copying.scatter),
    CumulativeSum: OpKernel(copying.cumulative_sum),
}


class GpuBackend(TableBackend):
    kernels = KERNELS
    has_code = staticmethod(elementwise.has_code)

    def __init__(self, target: GpuTarget, vendors: VendorPaths) -> None:
        self.target = target
        self.vendors = vendors

    def is_native(self, node: Node) -> bool:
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
        return [None] * len(strides), row_major(node.outputs[0].ndim)

    def lower(self, fusion: Fusion) -> tuple[Sequence[Work], Sequence[int]]:
        op, lowered = fusion.op, GpuLowered(self.target, fusion)
        if op is None:
            pointwise(lowered, fusion.epilogue, fusion.order)
        elif not fusion.is_native:
            lowered.works.append(fallback(op, fusion))
        elif not (isinstance(op, MatMul | ConvOp) and self._call_library(lowered, op, fusion)):
            if fusion.slots > MAX_BUFFERS:
                _in_steps(lowered, op, fusion)
            else:
                KERNELS[op.table_key].lower(lowered, op, fusion)
        return lowered.works, lowered.temporaries

    def _call_library(self, lowered: GpuLowered, op: Op, fusion: Fusion) -> bool:
        """A library fuses nothing, so its operands are computed before it and its epilogue after it."""
        dtype, epilogue = fusion.operands[0].dtype, fusion.epilogue
        flops = op.flops([Spec(x.shape, dtype) for x in fusion.operands], [Spec(epilogue.shape, dtype)])
        library = self.vendors.library_for(fusion, flops) if dtypes.is_float(dtype) else None
        if library is None:
            return False
        operands = [
            LoopBody.loading(slot, dtype, x.shape, dense_strides(x.shape, _library_order(op, x)))
            for slot, x in enumerate(fusion.operands)
        ]
        result = Access(2, dtype, dense_strides(epilogue.shape, fusion.order))
        problem = Fusion(op, tuple(operands), _storing(epilogue, [result]), fusion.order, 3, True, (False, False))
        generated = GpuLowered(self.target, problem)
        KERNELS[op.table_key].lower(generated, op, problem)
        routine = self.vendors.routine_for(library, problem, generated)
        if routine is None:
            return False

        a, b = (_in_memory(lowered, x, _library_order(op, x)).slot or 0 for x in fusion.operands)
        target = epilogue.stores[0].target if len(epilogue.steps) == len(epilogue.stores) == 1 else None
        is_final = target is not None and (target.dtype, target.strides) == (dtype, result.strides)
        if target is None or not is_final:
            target = lowered.dense_temporary(epilogue.shape, dtype, fusion.order)
        writes = (target.slot or 0, *map(lowered.temporary, (*generated.temporaries, routine.workspace_bytes)))
        launches = tuple(work for work in generated.works if isinstance(work, GpuLaunch))
        name, nbytes = f"{launches[0].name.removesuffix(', tiled')}, {library.name}", launches[0].nbytes
        work = LibraryCall(name, 1, (a, b), writes, flops, nbytes, library.name, routine, launches, (a, b, *writes))
        lowered.works.append(work)
        if not is_final:
            pointwise(lowered, epilogue.fed_by(target), fusion.order)
        return True


def _library_order(op: Op, operand: LoopBody) -> Order:
    """A matrix stays as it lies, since libraries take it transposed."""
    if isinstance(op, ConvOp):
        return CHANNELS_LAST
    return order_of(operand.plain.strides) if operand.plain else row_major(len(operand.shape))


def _in_memory(lowered: GpuLowered, body: LoopBody, order: Order) -> Access:
    """Where a loop body's elements lie, dense and in `order`, if need be after computing them."""
    if body.plain and body.plain.strides == dense_strides(body.shape, order):
        return body.plain
    target = lowered.dense_temporary(body.shape, body.dtype, order)
    pointwise(lowered, body.stored_to(target), order)
    return target


def _storing(epilogue: LoopBody, targets: Sequence[Access]) -> LoopBody:
    """An epilogue of the same shape that only stores the fusion root's results."""
    steps = tuple(RootOutput(output, target.dtype) for output, target in enumerate(targets))
    return LoopBody(epilogue.shape, steps, tuple(map(Store, range(len(targets)), targets)))


def _in_steps(lowered: GpuLowered, op: Op, fusion: Fusion) -> None:
    """Take apart a fusion that has more buffers than one kernel can."""
    epilogue = fusion.epilogue
    operands = tuple(
        LoopBody(x.shape, (x.plain or _in_memory(lowered, x, row_major(len(x.shape))),)) for x in fusion.operands
    )
    given = [step for step in epilogue.steps if isinstance(step, RootOutput)]
    results = [lowered.dense_temporary(epilogue.shape, step.dtype, fusion.order) for step in given]
    KERNELS[op.table_key].lower(lowered, op, replace(fusion, operands=operands, epilogue=_storing(epilogue, results)))
    steps = tuple(results[step.output] if isinstance(step, RootOutput) else step for step in epilogue.steps)
    pointwise(lowered, replace(epilogue, steps=steps), fusion.order)
