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
from lionet._engine.devices.cpu.kernels.gemm.blocked import Product, multiply
from lionet._engine.devices.cpu.kernels.gemm.operands import Factor, Matrix
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.pointwise import for_part, in_parts, pointwise
from lionet._engine.devices.cpu.kernels.windows import space_to_depth, widening, winograd
from lionet._engine.devices.cpu.kernels.windows.definition import Convolution, with_negative_zeros
from lionet._engine.devices.cpu.kernels.windows.im2col import Patches
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep, sweeps_of
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


class _Choices(NamedTuple):
    """What the choice of algorithm depends on, besides the shapes."""

    allows_winograd: bool
    has_invariant_weight: bool


def forward(lowered: Lowered, op: Conv, fusion: Fusion) -> None:
    x, weight = fusion.operands
    flops = 2 * fusion.epilogue.size * math.prod(weight.shape[1:])
    groups, sweeps = widening.fewer_groups(lowered, weight.shape, op.groups), sweeps_of(op.window, x.shape[2:])
    images, result = _as_images(x, groups), _as_images(fusion.epilogue, groups)
    folds = space_to_depth.applies(lowered.options, op.window, images.shape[-1])
    choices = _Choices(winograd.is_allowed(lowered.options, sweeps), fusion.invariant[1])
    weight, is_padded = _rewritten_weight(lowered, op, weight, groups, sweeps if folds else None)
    if folds:
        images, sweeps = space_to_depth.images(lowered, images, sweeps), space_to_depth.dense(sweeps)
    conv = Convolution(images, weight, sweeps, is_padded)
    multiply(lowered, _convolutions(lowered, "conv", conv, result, choices), flops)


def input_gradient(lowered: Lowered, op: ConvInputGrad, fusion: Fusion) -> None:
    dy, weight = fusion.operands
    flops = 2 * dy.size * math.prod(weight.shape[1:])
    groups, sweeps = widening.fewer_groups(lowered, weight.shape, op.groups), sweeps_of(op.window, op.size)
    dy, dx = _as_images(dy, groups), _as_images(fusion.epilogue, groups)
    folds = space_to_depth.applies_backwards(lowered.options, op.window)
    choices = _Choices(winograd.is_allowed(lowered.options, sweeps), fusion.invariant[1])
    weight, is_padded = _rewritten_weight(lowered, op, weight, groups, sweeps if folds else None)
    with ExitStack() as afterwards:
        if folds:
            dx, sweeps = (
                afterwards.enter_context(space_to_depth.input_gradient(lowered, dx, sweeps)),
                space_to_depth.dense(sweeps),
            )
        conv = Convolution(dy, weight.transposed(0, 1, 2, 4, 3), sweeps, is_padded, is_transposed=True)
        _by_phases(lowered, conv, dx, choices, flops)


def _by_phases(lowered: Lowered, conv: Convolution, dx: LoopBody, choices: _Choices, flops: int) -> None:
    """Every `stride`th pixel is met by the same taps, so those pixels are a dense convolution of dy."""
    down, across = conv.sweeps
    phases = list(itertools.product(*(range(min(sweep.stride, sweep.pixels)) for sweep in conv.sweeps)))
    with in_parts(lowered, dx, len(phases)) as dx:
        for part, (top, left) in enumerate(phases):
            result = for_part(dx, part).sliced(2, range(top, down.pixels, down.stride))
            result = result.sliced(3, range(left, across.pixels, across.stride))
            (up, tap_rows), (back, tap_columns) = down.backwards(top), across.backwards(left)
            if tap_rows and tap_columns:
                phase = replace(conv, weight=conv.weight.sliced(1, tap_rows).sliced(2, tap_columns), sweeps=(up, back))
                ways = _convolutions(lowered, "conv input gradient", phase, result, choices)
                multiply(lowered, ways, flops * up.size * back.size // (down.size * across.size))
            else:
                pointwise(lowered, result.fed_zeros(), (1, 2, 3, 0, 4), "conv input gradient: untouched pixels")


def weight_gradient(lowered: Lowered, op: ConvWeightGrad, fusion: Fusion) -> None:
    groups = widening.fewer_groups(lowered, fusion.epilogue.shape, op.groups)
    x, dy = (_as_images(body, groups) for body in fusion.operands)
    sweeps, flops = sweeps_of(op.window, x.shape[2:4]), 2 * dy.size * math.prod(fusion.epilogue.shape[1:])
    allows_winograd = winograd.is_allowed(lowered.options, sweeps)
    with ExitStack() as afterwards:
        dw = afterwards.enter_context(widening.weight_gradient(lowered, _as_weight(fusion.epilogue, op.groups), groups))
        if space_to_depth.applies(lowered.options, op.window, x.shape[-1]):
            dw = afterwards.enter_context(space_to_depth.weight_gradient(lowered, dw, sweeps))
            x, sweeps = space_to_depth.images(lowered, x, sweeps), space_to_depth.dense(sweeps)
        multiply(lowered, _weight_gradients(lowered, x, dy, dw, sweeps, allows_winograd), flops)


def _rewritten_weight(
    lowered: Lowered, op: ConvOp, weight: LoopBody, groups: int, folded: tuple[Sweep, Sweep] | None
) -> tuple[LoopBody, bool]:
    """The weight widened to `groups`, and folded if there are sweeps for that; and whether either added zeros."""
    is_padded = groups != op.groups or any(sweep.size % sweep.stride for sweep in folded or ())
    weight = _as_weight(with_negative_zeros(weight) if is_padded else weight, op.groups)
    weight = widening.weight(lowered, weight, groups)
    return space_to_depth.weight(lowered, weight, folded) if folded else weight, is_padded


def _convolutions(lowered: Lowered, name: str, conv: Convolution, y: LoopBody, choices: _Choices) -> list[Product]:
    lanes = lowered.target.lanes(dtypes.working(conv.x.dtype))
    left, right = _patches(conv.x, conv.sweeps, lanes), Matrix(conv.weight, lanes)
    direct = Product(name, left, right, Matrix(y, lanes), terms=conv.terms_of_patch if conv.has_extra_zeros else None)
    fast = winograd.convolutions(name, conv, y, lanes) if choices.allows_winograd else ()
    return [replace(product, invariant=(False, choices.has_invariant_weight)) for product in (direct, *fast)]


def _weight_gradients(
    lowered: Lowered, x: LoopBody, dy: LoopBody, dw: LoopBody, sweeps: tuple[Sweep, Sweep], allows_winograd: bool
) -> list[Product]:
    name, lanes = "conv weight gradient", lowered.target.lanes(dtypes.working(x.dtype))
    direct = Product(name, _patches(x, sweeps, lanes), Matrix(dy, lanes), Matrix(dw, lanes), left_is_transposed=True)
    fast = winograd.weight_gradients(name, x, dy, dw, sweeps, lanes) if allows_winograd else ()
    return [direct, *fast]


def _as_images(body: LoopBody, groups: int) -> LoopBody:
    batch, channels, height, width = body.shape
    return body.reshaped(batch, groups, channels // groups, height, width).transposed(1, 0, 3, 4, 2)


def _as_weight(body: LoopBody, groups: int) -> LoopBody:
    outputs, inputs, height, width = body.shape
    return body.reshaped(groups, outputs // groups, inputs, height, width).transposed(0, 3, 4, 2, 1)


def _patches(images: LoopBody, sweeps: tuple[Sweep, Sweep], lanes: int) -> Factor:
    if any(sweep.size > 1 or not sweep.stays_inside for sweep in sweeps):
        return Patches(images, sweeps, lanes)
    for axis, sweep in enumerate(sweeps, 2):  # each patch is one pixel
        images = images.sliced(axis, range(sweep.start, sweep.start + sweep.span(sweep.places), sweep.stride))
    return Matrix(images, lanes)
