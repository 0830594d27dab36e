"""Max pooling and its gradients. Average pooling is a depthwise convolution."""

import math

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.windows.channelwise import RowBlock, Tap, channels_last, channelwise_kernel
from lionet._engine.devices.cpu.kernels.windows.stencil import stencil_axes
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.pool import GatherArgmax, MaxPool, Unpool


def max_pool(lowered: Lowered, op: MaxPool, fusion: Fusion) -> None:
    x, y = channels_last(fusion.operands[0]), channels_last(fusion.epilogue)
    stencil, flops = stencil_axes(op.window, x.shape[1:3]), y.size * op.window.taps
    with channelwise_kernel(lowered, "max pool", flops, y, stencil, x.dtype) as (block, y):
        k, pixels = block.k, block.load(x, padding=-math.inf)
        for row, at, corner, write in block.outputs(y):
            best, index = k.variable(block.constant(-math.inf)), k.variable(block.constant(0, dtypes.int32))
            for tap in row.taps():
                pixel, so_far = tap.load(pixels, corner, at.lanes), best.get()
                is_greater = ~(pixel <= so_far) & so_far.equals(so_far)  # the first NaN wins, and stays
                best.set(k.select(is_greater, pixel, so_far))
                index.set(k.select(is_greater, _argmax_index(block, tap), index.get()))
            write(at.start, [best.get(), elementwise.convert(index.get(), op.argmax_dtype)])


def unpool(lowered: Lowered, op: Unpool, fusion: Fusion) -> None:
    pooled, argmax, x = map(channels_last, (*fusion.operands, fusion.epilogue))
    stencil, flops = stencil_axes(op.window, op.size, backwards=True), pooled.size * op.window.taps
    with channelwise_kernel(lowered, "max pool gradient", flops, x, stencil, pooled.dtype) as (block, x):
        k, values, numbers = block.k, block.load(pooled, padding=0), block.load(argmax, 0, dtypes.int32)
        for row, at, corner, write in block.outputs(x):
            total = k.variable(block.constant(0))
            for tap in row.taps():
                is_argmax = tap.load(numbers, corner, at.lanes).equals(_argmax_index(block, tap))
                total.set(total.get() + tap.load(values, corner, at.lanes).or_zero(is_argmax))
            write(at.start, [total.get()])


def gather_argmax(lowered: Lowered, op: GatherArgmax, fusion: Fusion) -> None:
    x, argmax, y = map(channels_last, (*fusion.operands, fusion.epilogue))
    stencil, flops = stencil_axes(op.window, x.shape[1:3]), y.size * op.window.taps
    with channelwise_kernel(lowered, "gather argmax", flops, y, stencil, x.dtype) as (block, y):
        k, pixels = block.k, block.load(x, padding=0)
        for row, at, corner, write in block.outputs(y):
            index = elementwise.convert(loop_bodies.read(k, argmax, at), dtypes.int32)
            picked = k.variable(block.constant(0))
            for tap in row.taps():
                pixel = tap.load(pixels, corner, at.lanes)
                picked.set(k.select(index.equals(_argmax_index(block, tap)), pixel, picked.get()))
            write(at.start, [picked.get()])


def _argmax_index(block: RowBlock, tap: Tap) -> Register:
    """The tap's argmax index. A tap that does not exist gets -1."""
    k = block.k
    number = k.index(tap.number) if tap.exists is None else k.select(tap.exists, tap.number, -1)
    return number.converted("trunc", dtypes.int32)
