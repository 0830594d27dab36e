"""A strided convolution over few channels, as a dense one over more: each square of pixels becomes one pixel.

That opens the first layer of most networks to Winograd's algorithm. Backwards, it makes one convolution of the many
that a long stride would need. Shapes are those of `conv`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lionet._engine.core import dtypes
from lionet._engine.core.layout import dense_strides
from lionet._engine.core.value import Shape
from lionet._engine.devices.cpu.codegen.values import both
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Lowered, Options, unravel
from lionet._engine.devices.cpu.kernels.pointwise import MOST_TASKS, pointwise, stand_in
from lionet._engine.devices.cpu.kernels.windows import winograd
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Access, LoopBody
from lionet._engine.ops.window import Window

FEWEST_TAPS = 3  # after folding; with fewer, too many of the folded weights are padding
LONGEST_STRIDE = 4
MOST_PHASES = 9  # of an input gradient that is not folded
UNROLLED = 16


def applies(options: Options, window: Window, channels: int) -> bool:
    is_long = all(
        ceil_div(size, stride) >= FEWEST_TAPS for size, stride in zip(window.size, window.stride, strict=True)
    )
    fills_vectors = channels < winograd.FEWEST_CHANNELS <= channels * math.prod(window.stride)
    is_plain = window.dilation == (1, 1) and max(window.stride) <= LONGEST_STRIDE
    return options.winograd and is_long and fills_vectors and is_plain


def applies_backwards(options: Options, window: Window) -> bool:
    pairs = list(zip(window.size, window.stride, strict=True))
    needs_no_zeros = all(size % stride == 0 for size, stride in pairs)
    is_plain = window.dilation == (1, 1) and all(size >= stride for size, stride in pairs)
    return math.prod(window.stride) > MOST_PHASES and is_plain and (options.winograd or needs_no_zeros)


def dense(sweeps: tuple[Sweep, Sweep]) -> tuple[Sweep, Sweep]:
    """The sweeps over the folded images, which include their padding."""

    def folded(sweep: Sweep) -> Sweep:
        taps = ceil_div(sweep.size, sweep.stride)
        pixels = max(sweep.places + taps - 1, ceil_div(sweep.pixels - sweep.start, sweep.stride))
        return Sweep.over(pixels, sweep.places, taps, 1, 1, 0)

    return folded(sweeps[0]), folded(sweeps[1])


def images(lowered: Lowered, x: LoopBody, sweeps: tuple[Sweep, Sweep]) -> LoopBody:
    pairs = zip(sweeps, dense(sweeps), strict=True)
    return _fold(
        lowered, x, *(Sweep.over(old.pixels, new.pixels, old.stride, old.stride, 1, old.start) for old, new in pairs)
    )


def weight(lowered: Lowered, weight: LoopBody, sweeps: tuple[Sweep, Sweep]) -> LoopBody:
    squares = (
        Sweep.over(each.size, ceil_div(each.size, each.stride), each.stride, each.stride, 1, 0) for each in sweeps
    )
    return _fold(lowered, weight.transposed(0, 4, 1, 2, 3), *squares).transposed(0, 2, 3, 4, 1)


@contextmanager
def weight_gradient(lowered: Lowered, epilogue: LoopBody, sweeps: tuple[Sweep, Sweep]) -> Iterator[LoopBody]:
    """Gives the epilogue that stores the folded gradient. The real one follows the block."""
    (groups, _, _, inputs, outputs), (down, across) = epilogue.shape, sweeps
    rows, columns = (sweep.size for sweep in dense(sweeps))
    storing, folded = stand_in(
        lowered, epilogue, (groups, rows, columns, down.stride * across.stride * inputs, outputs)
    )
    yield storing
    unfolded = _unfold(lowered, LoopBody(storing.shape, (folded,)), groups, (rows, columns), sweeps)
    strides = dense_strides((groups, rows * down.stride, columns * across.stride, inputs, outputs))
    pointwise(lowered, epilogue.fed_by(replace(unfolded, strides=strides)))


@contextmanager
def input_gradient(lowered: Lowered, epilogue: LoopBody, sweeps: tuple[Sweep, Sweep]) -> Iterator[LoopBody]:
    """The same for the gradient of the images, whose padding is then left out."""
    (groups, count, _, _, channels), (down, across) = epilogue.shape, sweeps
    rows, columns = (sweep.pixels for sweep in dense(sweeps))
    storing, folded = stand_in(
        lowered, epilogue, (groups, count, rows, columns, down.stride * across.stride * channels)
    )
    yield storing
    unfolded = _unfold(lowered, LoopBody(storing.shape, (folded,)), groups * count, (rows, columns), sweeps)
    strides = dense_strides((groups, count, rows * down.stride, columns * across.stride, channels))
    inside = replace(unfolded, strides=strides, offset=-down.start * strides[2] - across.start * strides[3])
    pointwise(lowered, epilogue.fed_by(inside), (1, 2, 3, 0, 4))


def _unfold(lowered: Lowered, folded: LoopBody, count: int, size: Shape, sweeps: tuple[Sweep, Sweep]) -> Access:
    """A dense copy of `count` folded images in which each pixel is a square again."""
    square = [sweep.stride for sweep in sweeps]
    squares = folded.reshaped(count, *size, *square, folded.size // math.prod((count, *size, *square)))
    squares = squares.transposed(0, 1, 3, 2, 4, 5)
    unfolded = lowered.dense_temporary(squares.shape, folded.dtype)
    pointwise(lowered, squares.stored_to(unfolded), name="unfold")
    return unfolded


def _fold(lowered: Lowered, source: LoopBody, down: Sweep, across: Sweep) -> LoopBody:
    """Each place of a window as a pixel, with all that is under the window as its channels."""
    groups, count, _, _, channels = source.shape
    shape = (groups, count, down.places, across.places, down.size * across.size * channels)
    access = lowered.dense_temporary(shape, dtypes.working(source.dtype))
    target, lines = LoopBody(shape, (access,)), groups * count * down.places
    share = ceil_div(lines, MOST_TASKS)
    with lowered.kernel("fold", ceil_div(lines, share)) as k:
        loop = range if across.size * channels <= UNROLLED else k.loop
        for line in k.loop(k.task * share, k.least((k.task + 1) * share, lines)):
            group, image, y = unravel(line, shape[:3])
            for tap_y in k.loop(down.size):
                pixel_y, is_inside_y = down.pixel(k, y, tap_y)
                for x in k.loop(across.places):
                    for tap_x in loop(across.size):
                        pixel_x, is_inside_x = across.pixel(k, x, tap_x)
                        for channel in loop(channels):
                            number = loop_bodies.read(k, source, At([group, image, pixel_y, pixel_x, channel], 1))
                            at = At([group, image, y, x, (tap_y * across.size + tap_x) * channels + channel], 1)
                            loop_bodies.store(k, target, access, at, number.or_zero(both(is_inside_y, is_inside_x)))
    return target
