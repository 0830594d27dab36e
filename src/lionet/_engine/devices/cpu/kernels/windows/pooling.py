"""Max pooling and its gradients. Average pooling is a depthwise convolution."""

import math

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.pointwise import in_parts
from lionet._engine.devices.cpu.kernels.windows.bands import Band, Bands, Tap, channels_last, under
from lionet._engine.devices.cpu.kernels.windows.walk import walks_of
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.pool import GatherArgmax, MaxPool, Unpool


def max_pool(lowered: Lowered, op: MaxPool, fusion: Fusion) -> None:
    x, y = channels_last(fusion.operands[0]), channels_last(fusion.epilogue)
    bands = Bands(lowered, y, walks_of(op.window, x.shape[1:3]), x.dtype)
    with in_parts(lowered, y, bands.parts) as y, bands.kernel(lowered, "max pool", y.size * op.window.taps) as band:
        k, pixels = band.k, band.load(x, padding=-math.inf)
        for line, at, corner, write in band.outputs(y):
            best, index = k.variable(band.constant(-math.inf)), k.variable(band.constant(0, dtypes.int32))
            for tap in line.taps():
                pixel, so_far = under(pixels, corner, tap, at.lanes), best.get()
                wins = ~(pixel <= so_far) & so_far.equals(so_far)  # the first NaN wins, and stays
                best.set(k.select(wins, pixel, so_far))
                index.set(k.select(wins, _number(band, tap), index.get()))
            write(at.start, [best.get(), elementwise.convert(index.get(), op.argmax_dtype)])


def unpool(lowered: Lowered, op: Unpool, fusion: Fusion) -> None:
    pooled, argmax, x = map(channels_last, (*fusion.operands, fusion.epilogue))
    bands = Bands(lowered, x, walks_of(op.window, op.size, backwards=True), pooled.dtype)
    flops = pooled.size * op.window.taps
    with in_parts(lowered, x, bands.parts) as x, bands.kernel(lowered, "max pool gradient", flops) as band:
        k, values, numbers = band.k, band.load(pooled, padding=0), band.load(argmax, 0, dtypes.int32)
        for line, at, corner, write in band.outputs(x):
            total = k.variable(band.constant(0))
            for tap in line.taps():
                has_won = under(numbers, corner, tap, at.lanes).equals(_number(band, tap))
                total.set(total.get() + under(values, corner, tap, at.lanes).or_zero(has_won))
            write(at.start, [total.get()])


def gather_argmax(lowered: Lowered, op: GatherArgmax, fusion: Fusion) -> None:
    x, argmax, y = map(channels_last, (*fusion.operands, fusion.epilogue))
    bands = Bands(lowered, y, walks_of(op.window, x.shape[1:3]), x.dtype)
    with in_parts(lowered, y, bands.parts) as y, bands.kernel(lowered, "pick winners", y.size * op.window.taps) as band:
        k, pixels = band.k, band.load(x, padding=0)
        for line, at, corner, write in band.outputs(y):
            index = elementwise.convert(loop_bodies.read(k, argmax, at), dtypes.int32)
            picked = k.variable(band.constant(0))
            for tap in line.taps():
                pixel = under(pixels, corner, tap, at.lanes)
                picked.set(k.select(index.equals(_number(band, tap)), pixel, picked.get()))
            write(at.start, [picked.get()])


def _number(band: Band, tap: Tap) -> Register:
    """As winners are numbered. A tap that does not exist gets a number that none has."""
    k = band.k
    number = k.index(tap.number) if tap.exists is None else k.select(tap.exists, tap.number, -1)
    return number.converted("trunc", dtypes.int32)
