"""Convolution and its two gradients, as blocked products.

    forward          result (pixels, out)         = patches (pixels, taps x in)   x weight (taps x in, out)
    weight gradient  result (taps x in, out)      = patches, transposed           x dy (pixels, out)
    input gradient   a forward convolution of dy with the weight flipped, one for each phase of the stride

The patches are never stored: each task gathers the few that it needs. Where Winograd's algorithm applies, it is
offered as well, and `multiply` takes the way that promises to be fastest. Inputs and results are formulas, so the
element-wise work before and after a convolution happens as they are read and written.

Two awkward kinds are first made ordinary: strided stems by `folding`, and narrow groups by `widening`. Those two and
Winograd's algorithm would spread a NaN or infinity, so they fall back on the `definition` wherever they meet one.

Images here are (groups, batch, height, width, channels), and weights (groups, height, width, in, out).
"""

import itertools
import math
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.kernels.pointwise import for_part, in_parts, pointwise
from lionet._engine.devices.cpu.kernels.products.factors import Factor, Matrix
from lionet._engine.devices.cpu.kernels.products.product import Product, multiply
from lionet._engine.devices.cpu.kernels.recipe import Recipe
from lionet._engine.devices.cpu.kernels.windows import folding, widening, winograd
from lionet._engine.devices.cpu.kernels.windows.definition import Convolution, with_negative_zeros
from lionet._engine.devices.cpu.kernels.windows.patches import Patches
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep, sweeps_of
from lionet._engine.graph.formula import Formula, Fusion
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


class _Choices(NamedTuple):
    """What the choice of algorithm depends on, besides the shapes."""

    allows_winograd: bool
    has_steady_weight: bool


def forward(recipe: Recipe, op: Conv, fusion: Fusion) -> None:
    x, weight = fusion.operands
    flops = 2 * fusion.epilogue.size * math.prod(weight.shape[1:])
    groups, sweeps = widening.fewer_groups(recipe, weight.shape, op.groups), sweeps_of(op.window, x.shape[2:])
    images, result = _as_images(x, groups), _as_images(fusion.epilogue, groups)
    folds = folding.applies(recipe.options, op.window, images.shape[-1])
    choices = _Choices(winograd.is_allowed(recipe.options, sweeps), fusion.steady[1])
    weight, is_padded = _rewritten_weight(recipe, op, weight, groups, sweeps if folds else None)
    if folds:
        images, sweeps = folding.images(recipe, images, sweeps), folding.dense(sweeps)
    conv = Convolution(images, weight, sweeps, is_padded)
    multiply(recipe, _convolutions(recipe, "conv", conv, result, choices), flops)


def input_gradient(recipe: Recipe, op: ConvInputGrad, fusion: Fusion) -> None:
    dy, weight = fusion.operands
    flops = 2 * dy.size * math.prod(weight.shape[1:])
    groups, sweeps = widening.fewer_groups(recipe, weight.shape, op.groups), sweeps_of(op.window, op.size)
    dy, dx = _as_images(dy, groups), _as_images(fusion.epilogue, groups)
    folds = folding.applies_backwards(recipe.options, op.window)
    choices = _Choices(winograd.is_allowed(recipe.options, sweeps), fusion.steady[1])
    weight, is_padded = _rewritten_weight(recipe, op, weight, groups, sweeps if folds else None)
    with ExitStack() as afterwards:
        if folds:
            dx, sweeps = afterwards.enter_context(folding.input_gradient(recipe, dx, sweeps)), folding.dense(sweeps)
        conv = Convolution(dy, weight.transposed(0, 1, 2, 4, 3), sweeps, is_padded, is_transposed=True)
        _by_phases(recipe, conv, dx, choices, flops)


def _by_phases(recipe: Recipe, conv: Convolution, dx: Formula, choices: _Choices, flops: int) -> None:
    """Every `stride`th pixel is met by the same taps, so those pixels are a dense convolution of dy."""
    down, across = conv.sweeps
    phases = list(itertools.product(*(range(min(sweep.stride, sweep.pixels)) for sweep in conv.sweeps)))
    with in_parts(recipe, dx, len(phases)) as dx:
        for part, (top, left) in enumerate(phases):
            result = for_part(dx, part).sliced(2, range(top, down.pixels, down.stride))
            result = result.sliced(3, range(left, across.pixels, across.stride))
            (up, tap_rows), (back, tap_columns) = down.backwards(top), across.backwards(left)
            if tap_rows and tap_columns:
                phase = replace(conv, weight=conv.weight.sliced(1, tap_rows).sliced(2, tap_columns), sweeps=(up, back))
                ways = _convolutions(recipe, "conv input gradient", phase, result, choices)
                multiply(recipe, ways, flops * up.taps * back.taps // (down.taps * across.taps))
            else:
                pointwise(recipe, result.fed_zeros(), (1, 2, 3, 0, 4), "conv input gradient: untouched pixels")


def weight_gradient(recipe: Recipe, op: ConvWeightGrad, fusion: Fusion) -> None:
    groups = widening.fewer_groups(recipe, fusion.epilogue.shape, op.groups)
    x, dy = (_as_images(formula, groups) for formula in fusion.operands)
    sweeps, flops = sweeps_of(op.window, x.shape[2:4]), 2 * dy.size * math.prod(fusion.epilogue.shape[1:])
    allows_winograd = winograd.is_allowed(recipe.options, sweeps)
    with ExitStack() as afterwards:
        dw = afterwards.enter_context(widening.weight_gradient(recipe, _as_weight(fusion.epilogue, op.groups), groups))
        if folding.applies(recipe.options, op.window, x.shape[-1]):
            dw = afterwards.enter_context(folding.weight_gradient(recipe, dw, sweeps))
            x, sweeps = folding.images(recipe, x, sweeps), folding.dense(sweeps)
        multiply(recipe, _weight_gradients(recipe, x, dy, dw, sweeps, allows_winograd), flops)


def _rewritten_weight(
    recipe: Recipe, op: ConvOp, weight: Formula, groups: int, folded: tuple[Sweep, Sweep] | None
) -> tuple[Formula, bool]:
    """The weight widened to `groups`, and folded if there are sweeps for that; and whether either added zeros."""
    is_padded = groups != op.groups or any(sweep.taps % sweep.stride for sweep in folded or ())
    weight = _as_weight(with_negative_zeros(weight) if is_padded else weight, op.groups)
    weight = widening.weight(recipe, weight, groups)
    return folding.weight(recipe, weight, folded) if folded else weight, is_padded


def _convolutions(recipe: Recipe, name: str, conv: Convolution, y: Formula, choices: _Choices) -> list[Product]:
    lanes = recipe.target.lanes(dtypes.working(conv.x.dtype))
    left, right = _patches(conv.x, conv.sweeps, lanes), Matrix(conv.weight, lanes)
    direct = Product(name, left, right, Matrix(y, lanes), terms=conv.terms_of_patch if conv.has_extra_zeros else None)
    fast = winograd.convolutions(name, conv, y, lanes) if choices.allows_winograd else ()
    return [replace(product, steady=(False, choices.has_steady_weight)) for product in (direct, *fast)]


def _weight_gradients(
    recipe: Recipe, x: Formula, dy: Formula, dw: Formula, sweeps: tuple[Sweep, Sweep], allows_winograd: bool
) -> list[Product]:
    name, lanes = "conv weight gradient", recipe.target.lanes(dtypes.working(x.dtype))
    direct = Product(name, _patches(x, sweeps, lanes), Matrix(dy, lanes), Matrix(dw, lanes), left_is_transposed=True)
    fast = winograd.weight_gradients(name, x, dy, dw, sweeps, lanes) if allows_winograd else ()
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
