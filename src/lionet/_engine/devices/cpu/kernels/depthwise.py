"""Depthwise convolution, where each channel has a filter of its own, and its two gradients."""

from collections.abc import Iterator

from lionet._engine.devices.cpu.codegen.values import Index, Pointer
from lionet._engine.devices.cpu.kernels import formulas
from lionet._engine.devices.cpu.kernels.bands import Band, Bands, channels_last
from lionet._engine.devices.cpu.kernels.formulas import At
from lionet._engine.devices.cpu.kernels.pointwise import in_parts, summed_first
from lionet._engine.devices.cpu.kernels.recipe import Recipe, unravel
from lionet._engine.devices.cpu.kernels.sweep import sweeps_of
from lionet._engine.graph.formula import Formula, Fusion
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


def applies(op: ConvOp, fusion: Fusion) -> bool:
    weight = fusion.epilogue if isinstance(op, ConvWeightGrad) else fusion.operands[1]
    return op.groups > 1 and weight.shape[:2] == (op.groups, 1)


def forward(recipe: Recipe, op: Conv, fusion: Fusion) -> None:
    x, y = channels_last(fusion.operands[0]), channels_last(fusion.epilogue)
    bands = Bands(recipe, x, sweeps_of(op.window, x.shape[1:3]))
    with (
        in_parts(recipe, y, bands.parts) as y,
        bands.kernel(recipe, "depthwise conv", 2 * y.size * op.window.taps) as band,
    ):
        k, filters = band.k, _Filters(band)
        filters.load(fusion.operands[1])
        band.load(x, padding=0)
        band.clear_sums(y)
        for at, taps in band.own_windows():
            total = k.variable(band.constant(0))
            for tap in taps():
                total.set(
                    k.multiply_add(tap.pixel.load(at.lanes), filters.at(tap.number, at).load(at.lanes), total.get())
                )
            formulas.write(k, y, at, [total.get()], band.part)


def input_gradient(recipe: Recipe, op: ConvInputGrad, fusion: Fusion) -> None:
    dy, dx = channels_last(fusion.operands[0]), channels_last(fusion.epilogue)
    bands = Bands(recipe, dx, sweeps_of(op.window, op.size), backwards=True)
    name, flops = "depthwise conv input gradient", 2 * dy.size * op.window.taps
    with in_parts(recipe, dx, bands.parts) as dx, bands.kernel(recipe, name, flops) as band:
        k, filters = band.k, _Filters(band)
        filters.load(fusion.operands[1])
        for at, taps in band.reaching_windows():
            gradient = formulas.read(k, dy, at)
            for tap in taps():
                tap.pixel.store(
                    k.multiply_add(gradient, filters.at(tap.number, at).load(at.lanes), tap.pixel.load(at.lanes))
                )
        band.store(dx)


def weight_gradient(recipe: Recipe, op: ConvWeightGrad, fusion: Fusion) -> None:
    x, dy = map(channels_last, fusion.operands)
    bands = Bands(recipe, x, sweeps_of(op.window, x.shape[1:3]))
    name, flops = "depthwise conv weight gradient", 2 * dy.size * op.window.taps
    with (
        summed_first(recipe, _by_tap(fusion.epilogue), bands.parts) as terms,
        bands.kernel(recipe, name, flops) as band,
    ):
        k, sums = band.k, _Filters(band)
        for place, _ in sums.vectors():
            place.store(band.constant(0))
        band.load(x, padding=0)
        for at, taps in band.own_windows():
            gradient = formulas.read(k, dy, at)
            for tap in taps():
                place = sums.at(tap.number, at)
                place.store(k.multiply_add(gradient, tap.pixel.load(at.lanes), place.load(at.lanes)))
        for place, at in sums.vectors():
            formulas.write(k, terms, at._replace(start=[band.part, *at.start]), [place.load(at.lanes)])


def _by_tap(weight: Formula) -> Formula:
    channels, _, height, width = weight.shape
    return weight.reshaped(channels, height, width).transposed(1, 2, 0)


class _Filters:
    """Scratch for one number for each tap and each of a band's channels."""

    def __init__(self, band: Band) -> None:
        self.band = band
        self.size = (band.bands.down.taps, band.bands.across.taps)
        self.stride = band.bands.channels.size + band.bands.lanes
        self.memory = band.k.scratch(self.size[0] * self.size[1] * self.stride, band.bands.dtype)

    def at(self, tap: Index, at: At) -> Pointer:
        return self.memory.moved(tap * self.stride, at.start[-1], -self.band.channels.start)

    def vectors(self) -> Iterator[tuple[Pointer, At]]:
        """Each vector, and its index as (y, x, channel)."""
        for tap in self.band.k.loop(self.size[0] * self.size[1]):
            for at, _ in self.band.vectors(*unravel(tap, self.size)):
                yield self.at(tap, at), at._replace(start=at.start[1:])

    def load(self, weight: Formula) -> None:
        for place, at in self.vectors():
            place.store(formulas.read(self.band.k, _by_tap(weight), at))
