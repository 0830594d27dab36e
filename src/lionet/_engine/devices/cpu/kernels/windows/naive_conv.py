"""Naive convolution, term by term: the fallback for the results that a NaN or infinity may have reached.

Zero times either is NaN. So the zeros that a kernel adds for its own convenience must be left out here, while the
zeros in the data, and in the padding that the op asks for, count like any other number. Shapes are those of `conv`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lionet._engine.devices.cpu.codegen.values import Index, Mask, Register, both
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import Span
from lionet._engine.devices.cpu.kernels.gemm.operands import runs
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, unravel
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxes, ImageAxis
from lionet._engine.graph.loop_body import Compute, LoopBody, Zero
from lionet._engine.ops.arithmetic import Negative, Subtract

Pairs = Iterator[tuple[Register, Register]]


@dataclass(frozen=True)
class ConvOperands:
    x: LoopBody
    weight: LoopBody
    axes: ImageAxes
    has_padded_weight: bool  # by space-to-depth or group merging; see `with_negative_zeros`
    is_transposed: bool = False  # an input gradient, which has no terms at all beyond the edges of `x`

    @property
    def has_extra_zeros(self) -> bool:
        """Whether even the im2col GEMM has more terms than the op."""
        return self.has_padded_weight or (self.is_transposed and not all(each.is_unpadded for each in self.axes))

    def im2col_terms(self, k: Kernel, at: At, k_span: Span) -> Pairs:
        """K is taps x channels."""
        height, width, channels = self.weight.shape[1:4]
        for tap, start, stop in runs(k, k_span, channels, height * width * channels):
            yield from self._terms_of_tap(k, at, tap, start, stop)

    def winograd_terms(self, k: Kernel, at: At, k_span: Span) -> Pairs:
        """K is the channels, each with all its taps."""
        height, width = self.weight.shape[1:3]
        for tap in k.loop(height * width):
            yield from self._terms_of_tap(k, at, tap, k_span.start, k_span.stop)

    def _terms_of_tap(self, k: Kernel, at: At, tap: Index, start: Index, stop: Index) -> Pairs:
        group, image, *position, output = at.start
        taps = unravel(tap, self.weight.shape[1:3])
        pixel, is_inside = _input_pixel(k, self.axes, position, taps)
        for channel in k.loop(start, stop):
            x = loop_bodies.read(k, self.x, At([group, image, *pixel, channel], 1)).or_zero(is_inside)
            weight = loop_bodies.read(k, self.weight, at._replace(start=[group, *taps, channel, output]))
            if self.has_padded_weight:
                x = k.select(weight.equals(0) & (k.intrinsic("copysign", k.constant(1, x.type), weight) > 0), 0, x)
            yield x, weight.or_zero(is_inside if self.is_transposed else None)


def with_negative_zeros(weight: LoopBody) -> LoopBody:
    """-(0 - weight): the same numbers, but with zeros that can be told from those that it will be padded with."""
    last, dtype = len(weight.steps) - 1, weight.dtype
    steps = Zero(dtype), Compute(Subtract(), (last + 1, last), dtype), Compute(Negative(), (last + 2,), dtype)
    return replace(weight, steps=(*weight.steps, *steps))


def weight_gradient_terms(
    x: LoopBody, dy: LoopBody, axes: Sequence[ImageAxis], tiles: Sequence[ImageAxis], k: Kernel, at: At, k_span: Span
) -> Pairs:
    """K is the `tiles` of dy, and the result is (groups, in, height, width, out)."""
    (down, across), (group, channel, *taps, output), images = tiles, at.start, dy.shape[1]
    for line, first, stop in runs(k, k_span, across.outputs, images * down.outputs * across.outputs):
        image, tile_y = unravel(line, (images, down.outputs))
        for row in k.loop(tile_y * down.stride, k.min((tile_y + 1) * down.stride, down.pixels)):
            for column in k.loop(first * across.stride, k.min(stop * across.stride, across.pixels)):
                pixel, is_inside = _input_pixel(k, axes, (row, column), taps)
                number = loop_bodies.read(k, x, At([group, image, *pixel, channel], 1)).or_zero(is_inside)
                yield number, loop_bodies.read(k, dy, at._replace(start=[group, image, row, column, output]))


def _input_pixel(
    k: Kernel, axes: Sequence[ImageAxis], position: Sequence[Index], tap: Sequence[Index]
) -> tuple[list[Index], Mask]:
    """`ImageAxis.pixel` along both axes."""
    (y, is_inside_y), (x, is_inside_x) = (axes[axis].pixel(k, position[axis], tap[axis]) for axis in (0, 1))
    return [y, x], both(is_inside_y, is_inside_x)
