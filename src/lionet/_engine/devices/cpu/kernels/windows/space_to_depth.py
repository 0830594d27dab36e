"""Space-to-depth: a strided convolution over few channels becomes one of stride 1 over more channels.

That opens the first layer of most networks to Winograd's algorithm. Backwards, it makes one convolution of the many
that a long stride would need. Shapes are those of `conv`.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from lionet._engine.core.layout import Order, dense_strides
from lionet._engine.core.sizes import maximum
from lionet._engine.devices.cpu.codegen.values import both
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import CpuOptions, Lowered, unravel
from lionet._engine.devices.cpu.kernels.pointwise import MAX_TASKS, pointwise, redirected
from lionet._engine.devices.cpu.kernels.windows import winograd
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxes, ImageAxis
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import LoopBody
from lionet._engine.ops.window import Window

MIN_TAPS = 3  # after space-to-depth; with fewer, too many of the new weights are padding
MAX_STRIDE = 4
MAX_PHASES = 9  # of an input gradient without space-to-depth
UNROLLED = 16


def applies(options: CpuOptions, window: Window, channels: int) -> bool:
    is_long = all(ceil_div(size, stride) >= MIN_TAPS for size, stride in zip(window.size, window.stride, strict=True))
    fills_vectors = channels < winograd.MIN_CHANNELS <= channels * math.prod(window.stride)
    is_plain = window.dilation == (1, 1) and max(window.stride) <= MAX_STRIDE
    return options.winograd and is_long and fills_vectors and is_plain


def applies_backwards(options: CpuOptions, window: Window) -> bool:
    pairs = list(zip(window.size, window.stride, strict=True))
    needs_no_zeros = all(size % stride == 0 for size, stride in pairs)
    is_plain = window.dilation == (1, 1) and all(size >= stride for size, stride in pairs)
    return math.prod(window.stride) > MAX_PHASES and is_plain and (options.winograd or needs_no_zeros)


def dense(axes: ImageAxes) -> ImageAxes:
    """The window's axes over the rewritten images, which include their padding."""

    def stacked(axis: ImageAxis) -> ImageAxis:
        taps = ceil_div(axis.size, axis.stride)
        pixels = maximum(axis.outputs + taps - 1, ceil_div(axis.pixels - axis.start, axis.stride))
        return ImageAxis.over(pixels, axis.outputs, taps, 1, 1, 0)

    return stacked(axes[0]), stacked(axes[1])


def images(lowered: Lowered, x: LoopBody, axes: ImageAxes) -> LoopBody:
    return _space_to_depth(lowered, x, *_squares(axes))


def weight(lowered: Lowered, weight: LoopBody, axes: ImageAxes) -> LoopBody:
    squares = (ImageAxis.tiled(axis.size, axis.stride) for axis in axes)
    return _space_to_depth(lowered, weight.transposed(0, 4, 1, 2, 3), *squares).transposed(0, 2, 3, 4, 1)


def weight_gradient(lowered: Lowered, epilogue: LoopBody, axes: ImageAxes) -> AbstractContextManager[LoopBody]:
    """Gives the epilogue that stores the rewritten weight's gradient. The real one follows the block."""
    return _depth_to_space(lowered, epilogue, 1, [ImageAxis.tiled(axis.size, axis.stride) for axis in axes])


def input_gradient(lowered: Lowered, epilogue: LoopBody, axes: ImageAxes) -> AbstractContextManager[LoopBody]:
    """The same for the gradient of the images, whose padding is then left out."""
    return _depth_to_space(lowered, epilogue, 2, _squares(axes), order=(1, 2, 3, 0, 4))


def _squares(axes: ImageAxes) -> list[ImageAxis]:
    """The squares of the padded images that each become one pixel."""
    pairs = zip(axes, dense(axes), strict=True)
    return [ImageAxis.over(old.pixels, new.pixels, old.stride, old.stride, 1, old.start) for old, new in pairs]


@contextmanager
def _depth_to_space(
    lowered: Lowered, epilogue: LoopBody, y_axis: int, squares: list[ImageAxis], order: Order | None = None
) -> Iterator[LoopBody]:
    """Gives an epilogue with a pixel for each of the `squares`. The real one follows, with its height at `y_axis`."""
    outer, (channels, *inner), (down, across) = epilogue.shape[:y_axis], epilogue.shape[y_axis + 2 :], squares
    shape = (*outer, down.outputs, across.outputs, down.size * across.size * channels, *inner)
    storing, stacked = redirected(lowered, epilogue, shape)
    yield storing
    split = math.prod(outer), down.outputs, across.outputs, down.size, across.size, channels * math.prod(inner)
    pixels = LoopBody(shape, (stacked,)).reshaped(*split).transposed(0, 1, 3, 2, 4, 5)
    spread = lowered.dense_temporary(pixels.shape, stacked.dtype)
    pointwise(lowered, pixels.stored_to(spread), name="depth-to-space")
    strides = dense_strides((*outer, down.outputs * down.size, across.outputs * across.size, channels, *inner))
    offset = down.before * strides[y_axis] + across.before * strides[y_axis + 1]
    pointwise(lowered, epilogue.fed_by(replace(spread, strides=strides, offset=offset)), order)


def _space_to_depth(lowered: Lowered, source: LoopBody, down: ImageAxis, across: ImageAxis) -> LoopBody:
    """Each position of a window as a pixel, with all that is under the window as its channels."""
    groups, count, _, _, channels = source.shape
    shape = (groups, count, down.outputs, across.outputs, down.size * across.size * channels)
    access = lowered.dense_temporary(shape, source.dtype)
    target, lines = LoopBody(shape, (access,)), groups * count * down.outputs
    share = ceil_div(lines, MAX_TASKS)
    with lowered.kernel("space-to-depth", ceil_div(lines, share)) as k:
        loop = range if across.size * channels <= UNROLLED else k.loop
        for line in k.loop(k.task * share, k.min((k.task + 1) * share, lines)):
            group, image, y = unravel(line, shape[:3])
            for tap_y in k.loop(down.size):
                pixel_y, is_inside_y = down.pixel(k, y, tap_y)
                for x in k.loop(across.outputs):
                    for tap_x in loop(across.size):
                        pixel_x, is_inside_x = across.pixel(k, x, tap_x)
                        for channel in loop(channels):
                            number = loop_bodies.read(k, source, At([group, image, pixel_y, pixel_x, channel], 1))
                            at = At([group, image, y, x, (tap_y * across.size + tap_x) * channels + channel], 1)
                            loop_bodies.store(k, target, access, at, number.or_zero(both(is_inside_y, is_inside_x)))
    return target
