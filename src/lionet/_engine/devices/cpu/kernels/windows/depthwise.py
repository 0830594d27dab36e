"""Depthwise convolution, where each channel has a filter of its own, and its two gradients."""

from collections.abc import Iterator

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Lowered, unravel
from lionet._engine.devices.cpu.kernels.pointwise import in_parts, summed_first
from lionet._engine.devices.cpu.kernels.windows.bands import Band, Bands, Line, Tap, channels_last, under
from lionet._engine.devices.cpu.kernels.windows.walk import Walk, walks_of
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


def applies(op: ConvOp, fusion: Fusion) -> bool:
    weight = fusion.epilogue if isinstance(op, ConvWeightGrad) else fusion.operands[1]
    images = fusion.epilogue if isinstance(op, ConvInputGrad) else fusion.operands[0]
    paddings = map(sum, zip(op.window.before, op.window.after, strict=True))
    fits_a_band = all(padding <= 2 * size + 16 for padding, size in zip(paddings, images.shape[2:], strict=True))
    return op.groups > 1 and weight.shape[:2] == (op.groups, 1) and fits_a_band


def forward(lowered: Lowered, op: Conv, fusion: Fusion) -> None:
    walks = walks_of(op.window, fusion.operands[0].shape[2:])
    _gather(lowered, "depthwise conv", fusion, walks, flops=2 * fusion.epilogue.size * op.window.taps)


def input_gradient(lowered: Lowered, op: ConvInputGrad, fusion: Fusion) -> None:
    walks, flops = walks_of(op.window, op.size, backwards=True), 2 * fusion.operands[0].size * op.window.taps
    _gather(lowered, "depthwise conv input gradient", fusion, walks, flops, is_transposed=True)


def _gather(
    lowered: Lowered, name: str, fusion: Fusion, walks: tuple[Walk, Walk], flops: int, *, is_transposed: bool = False
) -> None:
    source, weight, target = (
        channels_last(fusion.operands[0]),
        _by_tap(fusion.operands[1]),
        channels_last(fusion.epilogue),
    )
    bands = Bands(lowered, target, walks, source.dtype)
    with in_parts(lowered, target, bands.parts) as target, bands.kernel(lowered, name, flops) as band:
        k, filters = band.k, _Filters(band)
        for place, at in filters.vectors():
            place.store(loop_bodies.read(k, weight, at))
        pixels = band.load(source, padding=0)
        # An input gradient has no terms beyond the edges of dy. Zeros can stand in for them only under finite weights.
        is_finite = None
        if is_transposed and not all(walk.stays_inside for walk in walks):
            is_finite = ~filters.has_non_finite()
            with k.when(~is_finite, unlikely=True):
                _convolve(band, pixels, filters, target, skips_padding=True)
        with k.when(is_finite):
            _convolve(band, pixels, filters, target)


def _convolve(
    band: Band, pixels: Pointer, filters: "_Filters", target: LoopBody, *, skips_padding: bool = False
) -> None:
    k = band.k
    for line, at, corner, write in band.outputs(target):
        total = k.variable(band.constant(0))
        for taps in line.tap_sets():
            part = band.constant(0)  # a chain of its own, which the processor overlaps with the next
            for tap in taps:
                pixel = under(pixels, corner, tap, at.lanes).or_zero(tap.exists)
                weight = filters.weight(line, tap).or_zero(line.has_source(at, tap) if skips_padding else None)
                part = k.multiply_add(pixel, weight, part)
            total.set(total.get() + part)
        write(at.start, [total.get()])


def weight_gradient(lowered: Lowered, op: ConvWeightGrad, fusion: Fusion) -> None:
    x, dy = map(channels_last, fusion.operands)
    bands = Bands(lowered, dy, walks_of(op.window, x.shape[1:3]), x.dtype)
    name, flops = "depthwise conv weight gradient", 2 * dy.size * op.window.taps
    with (
        summed_first(lowered, _by_tap(fusion.epilogue), bands.parts) as terms,
        bands.kernel(lowered, name, flops) as band,
    ):
        k, sums, lanes = band.k, _Filters(band), bands.lanes
        for place, _ in sums.vectors():
            place.store(band.constant(0))
        pixels = band.load(x, padding=0)
        for line in band.lines():
            _add_line(line, pixels, dy, sums)
        for place, at in sums.vectors():
            loop_bodies.write(k, terms, at._replace(start=[band.part, *at.start]), [place.load(lanes)])


def _add_line(line: Line, pixels: Pointer, dy: LoopBody, sums: "_Filters") -> None:
    k, bands = line.band.k, line.band.bands
    dtype = dtypes.accumulator(bands.dtype, bands.across.steps)
    for taps in line.tap_sets():
        totals = [(tap, k.variable(line.band.constant(0, dtype))) for tap in taps]
        for at, corner in line.pixels(dy):
            gradient = elementwise.convert(loop_bodies.read(k, dy, at), dtype)
            for tap, total in totals:
                pixel = elementwise.convert(under(pixels, corner, tap, bands.lanes), dtype)
                total.set(k.multiply_add(gradient, pixel, total.get()))
        for tap, total in totals:
            place = sums.at(tap.number, line.channel)
            place.store(place.load(bands.lanes) + elementwise.convert(total.get(), bands.dtype))


def _by_tap(weight: LoopBody) -> LoopBody:
    channels, _, height, width = weight.shape
    return weight.reshaped(channels, height, width).transposed(1, 2, 0)


class _Filters:
    """Scratch for one number for each tap and each of a band's channels."""

    def __init__(self, band: Band) -> None:
        self.band = band
        self.size = (band.bands.down.window, band.bands.across.window)
        self.stride = band.bands.channels.size + band.bands.lanes
        self.memory = band.k.scratch(self.size[0] * self.size[1] * self.stride, band.bands.dtype)

    def at(self, tap: Index, channel: Index) -> Pointer:
        return self.memory.moved(tap * self.stride, channel)

    def weight(self, line: Line, tap: Tap) -> Register:
        """It is loaded once for the whole line."""
        k = self.band.k
        number = tap.number if tap.exists is None else k.select(tap.exists, tap.number, 0)
        return self.at(number, line.channel).load(self.band.bands.lanes, invariant=True).or_zero(tap.exists)

    def has_non_finite(self) -> Register:
        """It may also hold for huge weights."""
        total = self.band.k.variable(self.band.constant(0))
        for place, at in self.vectors():
            total.set(total.get() + place.load(at.lanes).or_zero(at.mask))
        return (~total.get().is_finite()).any()

    def vectors(self) -> Iterator[tuple[Pointer, At]]:
        """Each vector, and its index as (y, x, channel)."""
        band = self.band
        for tap in band.k.loop(self.size[0] * self.size[1]):
            y, x = unravel(tap, self.size)
            for channel, mask in band.vectors():
                at = band.at(y, x, channel, mask)
                yield self.at(tap, channel), at._replace(start=at.start[1:])
