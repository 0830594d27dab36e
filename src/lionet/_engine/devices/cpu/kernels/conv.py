"""Convolution and its two gradients, as blocked products.

    forward          result (pixels, out)         = patches (pixels, taps x in)   x weight (taps x in, out)
    weight gradient  result (taps x in, out)      = patches, transposed           x dy (pixels, out)
    input gradient   a forward convolution of dy with the weight flipped, one for each phase of the stride

The patches are never stored: each task gathers the few that it needs. Where Winograd's algorithm applies, it is
offered as well, and the cost model chooses.

Images here are (groups, batch, height, width, channels), and weights (groups, height, width, in, out).
"""

import itertools
from dataclasses import replace

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Mask, Register, both
from lionet._engine.devices.cpu.kernels import formulas, winograd
from lionet._engine.devices.cpu.kernels.factors import Factor, Matrix, Place, Span, runs
from lionet._engine.devices.cpu.kernels.formulas import At
from lionet._engine.devices.cpu.kernels.pointwise import for_part, in_parts, pointwise
from lionet._engine.devices.cpu.kernels.product import Product, multiply
from lionet._engine.devices.cpu.kernels.recipe import Kernel, Recipe, ceil_div, unravel
from lionet._engine.devices.cpu.kernels.sweep import Sweep, sweeps_of
from lionet._engine.graph.formula import Formula, Fusion
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad


def forward(recipe: Recipe, op: Conv, fusion: Fusion) -> None:
    x, weight = fusion.operands
    images, result = _as_images(x, op.groups), _as_images(fusion.epilogue, op.groups)
    sweeps = sweeps_of(op.window, x.shape[2:])
    _convolve(recipe, "conv", images, _as_weight(weight, op.groups), result, sweeps, fusion.steady[1])


def input_gradient(recipe: Recipe, op: ConvInputGrad, fusion: Fusion) -> None:
    dy = _as_images(fusion.operands[0], op.groups)
    weight = _as_weight(fusion.operands[1], op.groups).transposed(0, 1, 2, 4, 3)
    down, across = sweeps_of(op.window, op.size)
    phases = list(itertools.product(*(range(min(sweep.stride, sweep.pixels)) for sweep in (down, across))))
    with in_parts(recipe, _as_images(fusion.epilogue, op.groups), len(phases)) as dx:
        for part, (top, left) in enumerate(phases):
            result = for_part(dx, part).sliced(2, range(top, down.pixels, down.stride))
            result = result.sliced(3, range(left, across.pixels, across.stride))
            (up, tap_rows), (back, tap_columns) = down.backwards(top), across.backwards(left)
            if tap_rows and tap_columns:
                flipped = weight.sliced(1, tap_rows).sliced(2, tap_columns)
                _convolve(recipe, "conv input gradient", dy, flipped, result, (up, back), fusion.steady[1])
            else:
                pointwise(recipe, result.fed_zeros(), (1, 2, 3, 0, 4), "conv input gradient: untouched pixels")


def weight_gradient(recipe: Recipe, op: ConvWeightGrad, fusion: Fusion) -> None:
    x, dy = (_as_images(formula, op.groups) for formula in fusion.operands)
    result, sweeps = _as_weight(fusion.epilogue, op.groups), sweeps_of(op.window, x.shape[2:4])
    name, lanes = "conv weight gradient", recipe.target.lanes(dtypes.working(x.dtype))
    direct = Product(
        name, _patches(x, sweeps, lanes), Matrix(dy, lanes), Matrix(result, lanes), left_is_transposed=True
    )
    fast = winograd.weight_gradients(name, x, dy, result, sweeps, lanes) if recipe.options.winograd else []
    multiply(recipe, [direct, *fast], flops=2 * dy.size * direct.result.rows)


def _convolve(
    recipe: Recipe, name: str, x: Formula, weight: Formula, y: Formula, sweeps: tuple[Sweep, Sweep], is_steady: bool
) -> None:
    lanes = recipe.target.lanes(dtypes.working(x.dtype))
    direct = Product(name, _patches(x, sweeps, lanes), Matrix(weight, lanes), Matrix(y, lanes))
    fast = winograd.convolutions(name, x, weight, y, sweeps, lanes) if recipe.options.winograd else []
    candidates = [replace(product, steady=(False, is_steady)) for product in (direct, *fast)]
    multiply(recipe, candidates, flops=2 * y.size * direct.right.rows)


def _as_images(formula: Formula, groups: int) -> Formula:
    batch, channels, height, width = formula.shape
    return formula.reshaped(batch, groups, channels // groups, height, width).transposed(1, 0, 3, 4, 2)


def _as_weight(formula: Formula, groups: int) -> Formula:
    outputs, inputs, height, width = formula.shape
    return formula.reshaped(groups, outputs // groups, inputs, height, width).transposed(0, 3, 4, 2, 1)


def _patches(images: Formula, sweeps: tuple[Sweep, Sweep], lanes: int) -> Factor:
    if any(sweep.taps > 1 or not sweep.stays_inside for sweep in sweeps):
        return Patches(images, sweeps, lanes)
    for axis, sweep in enumerate(sweeps, 2):  # each patch is one pixel
        images = images.sliced(axis, range(sweep.start, sweep.start + sweep.covered(sweep.places), sweep.stride))
    return Matrix(images, lanes)


class Patches(Factor):
    """A row for each place of the window, with the pixels under it side by side.

    A row is copied in *segments*. A segment is one pixel's channels or, when there are too few of them to fill
    vectors, all the pixels under one row of the window, which lie together in memory.
    """

    def __init__(self, images: Formula, sweeps: tuple[Sweep, Sweep], lanes: int) -> None:
        self.down, self.across = down, across = sweeps
        self.batches, self.images, height, width, self.channels = images.shape
        self.rows = self.images * down.places * across.places
        self.columns = down.taps * across.taps * self.channels
        self.joins_pixels = bool(self.channels % lanes) and across.dilation == 1 and images.can_merge((3, 4))
        self.segment = self.channels * (across.taps if self.joins_pixels else 1)
        self.overrun = lanes if self.segment % lanes else 0
        if self.joins_pixels:
            images = images.reshaped(self.batches, self.images, height, 1, width * self.channels)
        super().__init__(images, lanes)

    @property
    def cycles(self) -> float:
        vectors = ceil_div(self.segment, self.lanes)
        return (vectors * super().cycles + 3) * self.lanes / self.segment

    def fill(self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place) -> None:
        down, across = self.down, self.across
        segments_across = 1 if self.joins_pixels else across.taps
        ragged = columns.ragged or bool(self.segment % self.lanes)
        for line, first_x, stop_x in runs(k, rows, across.places, self.rows):
            image, y = unravel(line, (self.images, down.places))
            for segment, start, stop in runs(k, columns, self.segment, self.columns):
                tap_y, tap_x = unravel(segment, (down.taps, segments_across))
                pixel_y, is_inside = down.pixel(k, y, tap_y)
                for x in k.loop(first_x, stop_x):
                    row = line * across.places + x - rows.start
                    for offset, mask in k.vectors(stop - start, self.lanes, ragged=ragged):
                        vector = self._read(k, [batch, image, pixel_y], is_inside, x, tap_x, start + offset, mask)
                        place(0, row, segment * self.segment + start - columns.start + offset).store(vector)

    def _read(
        self, k: Kernel, line: list[Index], is_inside: Mask, x: Index, tap_x: Index, offset: Index, mask: Mask
    ) -> Register:
        across = self.across
        if not self.joins_pixels:
            pixel_x, is_inside_x = across.pixel(k, x, tap_x)
            at, is_inside = At([*line, pixel_x, offset], self.lanes, mask), both(is_inside, is_inside_x)
        else:
            first = (across.start + x * across.stride) * self.channels + offset
            if not across.stays_inside:
                lanes_inside = k.first_lanes(across.pixels * self.channels - first, self.lanes)
                mask = both(mask, lanes_inside & ~k.first_lanes(-first, self.lanes))
                is_inside = both(is_inside, mask)
            at = At([*line, 0, first], self.lanes, mask)
        vector = formulas.read(k, self.formula, at)
        return vector if is_inside is None else k.select(is_inside, vector, 0)
