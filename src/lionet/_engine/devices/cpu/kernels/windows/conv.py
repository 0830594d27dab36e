"""Convolution and its two gradients, as blocked products.

    forward          result (pixels, out)         = patches (pixels, taps x in)   x weight (taps x in, out)
    weight gradient  result (taps x in, out)      = patches, transposed           x dy (pixels, out)
    input gradient   a forward convolution of dy with the weight flipped, one for each phase of the stride

The patches are never stored: each task gathers the few that it needs. Where Winograd's algorithm applies, it is
offered as well, and `multiply` takes the way that promises to be fastest. Inputs and results are formulas, so the
element-wise work before and after a convolution happens as they are read and written.

Two awkward kinds are first made ordinary: strided stems by `folding`, and narrow groups by `widening`.

Images here are (groups, batch, height, width, channels), and weights (groups, height, width, in, out).
"""

import itertools
import math
from contextlib import ExitStack
from dataclasses import replace

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.kernels.pointwise import for_part, in_parts, pointwise
from lionet._engine.devices.cpu.kernels.products.factors import Factor, Matrix
from lionet._engine.devices.cpu.kernels.products.product import Product, multiply
from lionet._engine.devices.cpu.kernels.recipe import Recipe
from lionet._engine.devices.cpu.kernels.windows import folding, widening, winograd
from lionet._engine.devices.cpu.kernels.windows.patches import Patches
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep, sweeps_of
from lionet._engine.graph.formula import Formula, Fusion
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad


def forward(recipe: Recipe, op: Conv, fusion: Fusion) -> None:
    x, weight = fusion.operands
    flops = 2 * fusion.epilogue.size * math.prod(weight.shape[1:])
    groups, sweeps = widening.fewer_groups(recipe, weight.shape, op.groups), sweeps_of(op.window, x.shape[2:])
    images, result = _as_images(x, groups), _as_images(fusion.epilogue, groups)
    weight = widening.weight(recipe, _as_weight(weight, op.groups), groups)
    if folding.applies(recipe.options, op.window, images.shape[-1]):
        images, weight = folding.images(recipe, images, sweeps), folding.weight(recipe, weight, sweeps)
        sweeps = folding.dense(sweeps)
    multiply(recipe, _convolutions(recipe, "conv", images, weight, result, sweeps, fusion.steady[1]), flops)


def input_gradient(recipe: Recipe, op: ConvInputGrad, fusion: Fusion) -> None:
    dy, weight = fusion.operands
    flops = 2 * dy.size * math.prod(weight.shape[1:])
    groups, sweeps = widening.fewer_groups(recipe, weight.shape, op.groups), sweeps_of(op.window, op.size)
    dy, dx = _as_images(dy, groups), _as_images(fusion.epilogue, groups)
    weight = widening.weight(recipe, _as_weight(weight, op.groups), groups)
    with ExitStack() as afterwards:
        if folding.applies_backwards(recipe.options, op.window):
            dx = afterwards.enter_context(folding.input_gradient(recipe, dx, sweeps))
            weight, sweeps = folding.weight(recipe, weight, sweeps), folding.dense(sweeps)
        _by_phases(recipe, dy, weight.transposed(0, 1, 2, 4, 3), dx, sweeps, fusion.steady[1], flops)


def _by_phases(
    recipe: Recipe, dy: Formula, weight: Formula, dx: Formula, sweeps: tuple[Sweep, Sweep], is_steady: bool, flops: int
) -> None:
    """Every `stride`th pixel is met by the same taps, so those pixels are a dense convolution of dy."""
    down, across = sweeps
    phases = list(itertools.product(*(range(min(sweep.stride, sweep.pixels)) for sweep in sweeps)))
    with in_parts(recipe, dx, len(phases)) as dx:
        for part, (top, left) in enumerate(phases):
            result = for_part(dx, part).sliced(2, range(top, down.pixels, down.stride))
            result = result.sliced(3, range(left, across.pixels, across.stride))
            (up, tap_rows), (back, tap_columns) = down.backwards(top), across.backwards(left)
            if tap_rows and tap_columns:
                flipped = weight.sliced(1, tap_rows).sliced(2, tap_columns)
                ways = _convolutions(recipe, "conv input gradient", dy, flipped, result, (up, back), is_steady)
                multiply(recipe, ways, flops * up.taps * back.taps // (down.taps * across.taps))
            else:
                pointwise(recipe, result.fed_zeros(), (1, 2, 3, 0, 4), "conv input gradient: untouched pixels")


def weight_gradient(recipe: Recipe, op: ConvWeightGrad, fusion: Fusion) -> None:
    groups = widening.fewer_groups(recipe, fusion.epilogue.shape, op.groups)
    x, dy = (_as_images(formula, groups) for formula in fusion.operands)
    sweeps, flops = sweeps_of(op.window, x.shape[2:4]), 2 * dy.size * math.prod(fusion.epilogue.shape[1:])
    with ExitStack() as afterwards:
        dw = afterwards.enter_context(widening.weight_gradient(recipe, _as_weight(fusion.epilogue, op.groups), groups))
        if folding.applies(recipe.options, op.window, x.shape[-1]):
            dw = afterwards.enter_context(folding.weight_gradient(recipe, dw, sweeps))
            x, sweeps = folding.images(recipe, x, sweeps), folding.dense(sweeps)
        multiply(recipe, _weight_gradients(recipe, x, dy, dw, sweeps), flops)


def _convolutions(
    recipe: Recipe, name: str, x: Formula, weight: Formula, y: Formula, sweeps: tuple[Sweep, Sweep], is_steady: bool
) -> list[Product]:
    lanes = recipe.target.lanes(dtypes.working(x.dtype))
    direct = Product(name, _patches(x, sweeps, lanes), Matrix(weight, lanes), Matrix(y, lanes))
    fast = winograd.convolutions(name, x, weight, y, sweeps, lanes) if recipe.options.winograd else ()
    return [replace(product, steady=(False, is_steady)) for product in (direct, *fast)]


def _weight_gradients(
    recipe: Recipe, x: Formula, dy: Formula, dw: Formula, sweeps: tuple[Sweep, Sweep]
) -> list[Product]:
    name, lanes = "conv weight gradient", recipe.target.lanes(dtypes.working(x.dtype))
    direct = Product(name, _patches(x, sweeps, lanes), Matrix(dy, lanes), Matrix(dw, lanes), left_is_transposed=True)
    fast = winograd.weight_gradients(name, x, dy, dw, sweeps, lanes) if recipe.options.winograd else ()
    return [direct, *fast]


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
