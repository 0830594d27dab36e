"""Matmuls and convolutions as calls of a vendor's library, with their operands in the types and layouts that it takes.

A library fuses nothing, so its operands are computed before it and its epilogue after it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lionet._engine.core import DType, Spec, dtypes
from lionet._engine.core.layout import Order, dense_strides, order_of, row_major
from lionet._engine.devices.gpu.kernels.gemm import MIN_TILED
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, GpuLowered
from lionet._engine.devices.gpu.kernels.pointwise import in_memory, pointwise
from lionet._engine.devices.gpu.kernels.table import KERNELS
from lionet._engine.devices.gpu.library import BlasGemm, LibraryCall
from lionet._engine.devices.gpu.vendors import VendorPaths
from lionet._engine.devices.planned.backend import CHANNELS_LAST
from lionet._engine.graph.loop_body import Access, Compute, Fusion, LoopBody, RootOutput
from lionet._engine.ops.conv import Conv, ConvOp, ConvWeightGrad
from lionet._engine.ops.elementwise import Cast
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.precision import Gemm


def call_library(lowered: GpuLowered, vendors: VendorPaths, fusion: Fusion) -> bool:
    """Whether a library takes this matmul or convolution. If none does, nothing has been added."""
    fusion = _before_widening(fusion)
    matmul = _as_matmul(fusion)
    return (matmul is not None and _call(lowered, vendors, matmul)) or _call(lowered, vendors, fusion)


def _call(lowered: GpuLowered, vendors: VendorPaths, fusion: Fusion) -> bool:
    op, operands, epilogue, dtype = fusion.op, fusion.operands, fusion.epilogue, _result_dtype(fusion)
    assert isinstance(op, Gemm)
    flops = op.flops([Spec(x.shape, x.dtype) for x in operands], [Spec(epilogue.shape, dtype)])
    library = vendors.library_for(fusion, flops) if dtypes.is_float(dtype) else None
    if library is None or operands[0].dtype != operands[1].dtype:
        return False
    op = replace(op, wide=operands[0].dtype != dtype)
    if op.wide and not library.has_wide_results:
        operands = tuple(x.cast(dtype) for x in operands)

    orders = [CHANNELS_LAST] * 3 if isinstance(op, ConvOp) else [*map(_order_in_memory, operands), fusion.order]
    problem = _problem(op, operands, orders, Spec(epilogue.shape, dtype))
    if isinstance(op, MatMul) and BlasGemm.of(problem) is None:
        if min(epilogue.shape[-2:]) < MIN_TILED:  # the copies would take longer than the generated kernel
            return False
        operands = tuple(_over_batch(x, epilogue) for x in operands)
        orders = [*map(_batch_first, operands), row_major(len(epilogue.shape))]
        problem = _problem(op, operands, orders, Spec(epilogue.shape, dtype))
    generated = GpuLowered(lowered.target, problem)
    KERNELS[op.table_key].lower(generated, op, problem)
    routine = vendors.routine_for(library, problem, generated)
    if routine is None:
        return False

    a, b = (in_memory(lowered, x, order).slot or 0 for x, order in zip(operands, orders, strict=False))
    final = _final_target(epilogue, problem.epilogue.stores[0].target)
    target = final or lowered.dense_temporary(epilogue.shape, dtype, problem.order)
    writes = (target.slot or 0, *map(lowered.temporary, (*generated.temporaries, routine.workspace_bytes)))
    launches = tuple(work for work in generated.works if isinstance(work, GpuLaunch))
    name, nbytes = f"{launches[0].name.removesuffix(', tiled')}, {library.name}", launches[0].nbytes
    work = LibraryCall(name, 1, (a, b), writes, flops, nbytes, library.name, routine, launches, (a, b, *writes))
    lowered.works.append(work)
    if not final:
        pointwise(lowered, epilogue.fed_by(target), fusion.order)
    return True


def _problem(op: Gemm, operands: Sequence[LoopBody], orders: Sequence[Order], result: Spec) -> Fusion:
    """The op alone, on dense tensors in slots 0 to 2. `orders` are those of the operands and the result."""
    loads = tuple(
        LoopBody.loading(slot, x.dtype, x.shape, dense_strides(x.shape, orders[slot]))
        for slot, x in enumerate(operands)
    )
    epilogue = LoopBody.storing(result.shape, Access(2, result.dtype, dense_strides(result.shape, orders[2])))
    return Fusion(op, loads, epilogue, orders[2], 3, True, (False, False))


def _final_target(epilogue: LoopBody, result: Access) -> Access | None:
    """Where the epilogue stores, if that is all it does and the library's result lies in the same way."""
    target = epilogue.stores[0].target if len(epilogue.steps) == len(epilogue.stores) == 1 else None
    return target if target and replace(target, slot=result.slot) == result else None


# Types


def _result_dtype(fusion: Fusion) -> DType:
    return next(step.dtype for step in fusion.epilogue.steps if isinstance(step, RootOutput))


def _before_widening(fusion: Fusion) -> Fusion:
    """Float32 copies of half-precision operands have the same products as those, which tensor cores can take."""

    def source(x: LoopBody) -> LoopBody:
        last = x.steps[-1]
        if isinstance(last, Compute) and last.op == Cast(dtypes.float32):
            return replace(x, steps=x.steps[: last.inputs[0] + 1])
        return x

    a, b = map(source, fusion.operands)
    return replace(fusion, operands=(a, b)) if a.dtype == b.dtype in dtypes.HALVES else fusion


def _as_matmul(fusion: Fusion) -> Fusion | None:
    """A 1x1 convolution with a wide result, as a matmul over its pixels: cuBLAS has such results, and cuDNN has not."""
    op, bodies = fusion.op, (*fusion.operands, fusion.epilogue)
    if not isinstance(op, ConvOp) or _result_dtype(fusion) == fusion.operands[0].dtype:
        return None
    window = op.window
    is_dense = op.groups == 1 and window.size == window.stride == (1, 1) and window.before == window.after == (0, 0)
    if not is_dense or not all(x.can_merge((0, 2, 3)) for x in bodies):
        return None
    first, second, result = (x.transposed(*CHANNELS_LAST).reshaped(x.size // x.shape[1], x.shape[1]) for x in bodies)
    if isinstance(op, ConvWeightGrad):
        operands = second.mT, first
    else:
        operands = first, second.mT if isinstance(op, Conv) else second
    return replace(fusion, op=MatMul(), operands=operands, epilogue=result, order=(0, 1))


# Layouts of matrices


def _order_in_memory(operand: LoopBody) -> Order:
    """A matrix stays as it lies, since libraries take it transposed."""
    streams = operand.streams()
    return order_of(streams[0].strides) if streams else row_major(len(operand.shape))


def _batch_first(operand: LoopBody) -> Order:
    """An order in which the axes of the batch merge."""
    batch_axes = row_major(len(operand.shape) - 2)
    return (*batch_axes, *(axis for axis in _order_in_memory(operand) if axis not in batch_axes))


def _over_batch(operand: LoopBody, result: LoopBody) -> LoopBody:
    """A matrix for each index of the batch, unless one serves them all."""
    is_shared = math.prod(operand.shape[:-2]) == 1
    return operand if is_shared else operand.broadcast(result.shape[:-2] + operand.shape[-2:])
