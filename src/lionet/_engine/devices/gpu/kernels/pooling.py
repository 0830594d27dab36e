"""Max pooling and its gradients, with a thread for each result. Average pooling is a depthwise convolution."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.devices.gpu.kernels.windows import TransposedWindow, input_pixel
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.pool import GatherArgmax, MaxPool, Unpool


def max_pool(lowered: GpuLowered, op: MaxPool, fusion: Fusion) -> None:
    (x,), y, window = fusion.operands, fusion.epilogue, op.window
    lowest = elementwise.literal(-math.inf, x.dtype)
    with _each_pixel(lowered, "max pool", y, y.size * window.taps) as (k, index):
        best, best_tap = k.let(lowest, elementwise.kind(x.dtype)), k.let("0")
        with k.loop(k.number(window.size[0])) as row, k.loop(k.number(window.size[1])) as column:
            pixel = input_pixel(k, window, x.shape[2:], index[2:], [row, column])
            with k.when(*pixel.conditions):
                value = loop_bodies.read(k, x, [*index[:2], *pixel.at])
                with k.when(f"!({value} <= {best})", f"{best} == {best}"):  # the first NaN wins, and stays
                    k.do(f"{best} = {value}")
                    k.do(f"{best_tap} = {row} * {k.number(window.size[1])} + {column}")
        loop_bodies.write(k, y, index, [best, best_tap])


def unpool(lowered: GpuLowered, op: Unpool, fusion: Fusion) -> None:
    (pooled, argmax), x, back = fusion.operands, fusion.epilogue, TransposedWindow(op.window, op.size)
    with _each_pixel(lowered, "max pool gradient", x, pooled.size * op.window.taps) as (k, index):
        total = k.let("0", elementwise.kind(pooled.dtype))
        with k.loop(k.number(back.phase_taps[0])) as row, k.loop(k.number(back.phase_taps[1])) as column:
            tap = back.tap(k, index[2:], [row, column])
            place = back.output_pixel(k, index[2:], tap)
            with k.when(*place.conditions):
                source = [*index[:2], *place.at]
                number = f"{tap.at[0]} * {k.number(op.window.size[1])} + {tap.at[1]}"
                with k.when(f"{loop_bodies.read(k, argmax, source)} == {number}"):
                    k.do(f"{total} += {loop_bodies.read(k, pooled, source)}")
        loop_bodies.write(k, x, index, [total])


def gather_argmax(lowered: GpuLowered, op: GatherArgmax, fusion: Fusion) -> None:
    (x, argmax), y, window = fusion.operands, fusion.epilogue, op.window
    with _each_pixel(lowered, "gather argmax", y, y.size) as (k, index):
        tap = k.let(loop_bodies.read(k, argmax, index))
        pixel = input_pixel(k, window, x.shape[2:], index[2:], k.unravel(tap, window.size))
        exists = [f"{tap} >= 0 && {tap} < {k.number(window.taps)}", *pixel.conditions]
        value = loop_bodies.read_if(k, exists, x.dtype, partial(loop_bodies.read, k, x, [*index[:2], *pixel.at]))
        loop_bodies.write(k, y, index, [value])


@contextmanager
def _each_pixel(lowered: GpuLowered, name: str, images: LoopBody, flops: int) -> Iterator[tuple[GpuKernel, list[str]]]:
    batch, channels, height, width = images.shape
    with lowered.each(name, images.size, flops) as (k, flat):
        image, row, column, channel = k.unravel(flat, [batch, height, width, channels])
        yield k, [image, channel, row, column]
