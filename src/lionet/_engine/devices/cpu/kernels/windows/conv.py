"""Convolution and its two gradients, as implicit GEMMs.

    forward          y (pixels, out)      = im2col(x) (pixels, taps x in)  x weight (taps x in, out)
    weight gradient  dw (taps x in, out)  = im2col(x), transposed          x dy (pixels, out)
    input gradient   a forward convolution of dy with the weight flipped, one for each phase of the stride

The im2col matrix is never stored: each task packs the blocks that it needs. Where Winograd's algorithm applies, it is
a candidate too, and the cost model chooses. Inputs and results are loop bodies, so the
element-wise work before and after a convolution happens as they are read and written.

Strided stems are first rewritten by `space_to_depth`, and narrow groups by `group_merging`. Those two and Winograd's
algorithm would spread a NaN or infinity, so they fall back on `naive_conv` wherever they meet one.

Images here are (groups, batch, height, width, channels), and weights (groups, height, width, in, out).
"""

import itertools
import math
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.kernels.gemm.driver import GemmDesc, lower_gemm
from lionet._engine.devices.cpu.kernels.gemm.operands import GemmOperand, Matrix
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.pointwise import for_partial, partial_reductions, pointwise
from lionet._engine.devices.cpu.kernels.windows import group_merging, space_to_depth, winograd
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxes, image_axes
from lionet._engine.devices.cpu.kernels.windows.im2col import Im2col
from lionet._engine.devices.cpu.kernels.windows.naive_conv import ConvOperands, with_negative_zeros
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


class _ConvHints(NamedTuple):
    """What the choice of algorithm depends on, besides the shapes."""

    allows_winograd: bool
    has_invariant_weight: bool
    has_sparse_images: bool


def forward(lowered: Lowered, op: Conv, fusion: Fusion) -> None:
    x, weight = fusion.operands
    flops = 2 * fusion.epilogue.size * math.prod(weight.shape[1:])
    groups, axes = group_merging.merged_groups(lowered, weight.shape, op.groups), image_axes(op.window, x.shape[2:])
    images, result = _as_images(x, groups), _as_images(fusion.epilogue, groups)
    uses_s2d = space_to_depth.applies(lowered.options, op.window, images.shape[-1])
    hints = _ConvHints(winograd.is_allowed(lowered.options, axes), fusion.invariant[1], fusion.sparse[0])
    weight, is_padded = _rewritten_weight(lowered, op, weight, groups, axes if uses_s2d else None)
    if uses_s2d:
        images, axes = space_to_depth.images(lowered, images, axes), space_to_depth.dense(axes)
    conv = ConvOperands(images, weight, axes, is_padded)
    lower_gemm(lowered, _candidates(lowered, "conv", conv, result, hints), flops)


def input_gradient(lowered: Lowered, op: ConvInputGrad, fusion: Fusion) -> None:
    dy, weight = fusion.operands
    flops = 2 * dy.size * math.prod(weight.shape[1:])
    groups, axes = group_merging.merged_groups(lowered, weight.shape, op.groups), image_axes(op.window, op.size)
    dy, dx = _as_images(dy, groups), _as_images(fusion.epilogue, groups)
    uses_s2d = space_to_depth.applies_backwards(lowered.options, op.window)
    hints = _ConvHints(winograd.is_allowed(lowered.options, axes), fusion.invariant[1], fusion.sparse[0])
    weight, is_padded = _rewritten_weight(lowered, op, weight, groups, axes if uses_s2d else None)
    with ExitStack() as stack:
        if uses_s2d:
            dx = stack.enter_context(space_to_depth.input_gradient(lowered, dx, axes))
            axes = space_to_depth.dense(axes)
        conv = ConvOperands(dy, weight.transposed(0, 1, 2, 4, 3), axes, is_padded, is_transposed=True)
        _by_phases(lowered, conv, dx, hints, flops)


def _by_phases(lowered: Lowered, conv: ConvOperands, dx: LoopBody, hints: _ConvHints, flops: int) -> None:
    """Every `stride`th pixel is met by the same taps, so those pixels are a dense convolution of dy."""
    down, across = conv.axes
    phases = list(itertools.product(*(range(min(axis.stride, axis.pixels)) for axis in conv.axes)))
    with partial_reductions(lowered, dx, len(phases)) as dx:
        for part, (top, left) in enumerate(phases):
            (up, tap_rows), (back, tap_columns) = down.backwards(top), across.backwards(left)
            result = for_partial(dx, part).stepped(2, top, ceil_div(down.pixels - top, down.stride), down.stride)
            result = result.stepped(3, left, ceil_div(across.pixels - left, across.stride), across.stride)
            if tap_rows and tap_columns:
                phase = replace(conv, weight=conv.weight.sliced(1, tap_rows).sliced(2, tap_columns), axes=(up, back))
                candidates = _candidates(lowered, "conv input gradient", phase, result, hints)
                lower_gemm(lowered, candidates, flops * up.size * back.size // (down.size * across.size))
            else:
                pointwise(lowered, result.fed_zeros(), (1, 2, 3, 0, 4), "conv input gradient: zero fill")


def weight_gradient(lowered: Lowered, op: ConvWeightGrad, fusion: Fusion) -> None:
    groups = group_merging.merged_groups(lowered, fusion.epilogue.shape, op.groups)
    x, dy = (_as_images(body, groups) for body in fusion.operands)
    axes, flops = image_axes(op.window, x.shape[2:4]), 2 * dy.size * math.prod(fusion.epilogue.shape[1:])
    allows_winograd, dw = winograd.is_allowed(lowered.options, axes), _as_weight(fusion.epilogue, op.groups)
    with group_merging.weight_gradient(lowered, dw, groups) as dw, ExitStack() as stack:
        if space_to_depth.applies(lowered.options, op.window, x.shape[-1]):
            dw = stack.enter_context(space_to_depth.weight_gradient(lowered, dw, axes))
            x, axes = space_to_depth.images(lowered, x, axes), space_to_depth.dense(axes)
        name, lanes = "conv weight gradient", lowered.target.lanes(dtypes.working(x.dtype))
        direct = GemmDesc(
            name, _im2col(x, axes, lanes), Matrix(dy, lanes), Matrix(dw, lanes), trans_a=True, sparse_a=fusion.sparse[0]
        )
        fast = winograd.weight_gradients(name, x, dy, dw, axes, lanes) if allows_winograd else ()
        lower_gemm(lowered, [direct, *fast], flops)


def _rewritten_weight(
    lowered: Lowered, op: ConvOp, weight: LoopBody, groups: int, s2d_axes: ImageAxes | None
) -> tuple[LoopBody, bool]:
    """The weight merged to `groups`, after space-to-depth if there are `s2d_axes`; and whether either added zeros."""
    is_padded = groups != op.groups or any(axis.size % axis.stride for axis in s2d_axes or ())
    weight = _as_weight(with_negative_zeros(weight) if is_padded else weight, op.groups)
    weight = group_merging.weight(lowered, weight, groups)
    return space_to_depth.weight(lowered, weight, s2d_axes) if s2d_axes else weight, is_padded


def _candidates(lowered: Lowered, name: str, conv: ConvOperands, y: LoopBody, hints: _ConvHints) -> list[GemmDesc]:
    lanes = lowered.target.lanes(dtypes.working(conv.x.dtype))
    a, b = _im2col(conv.x, conv.axes, lanes), Matrix(conv.weight, lanes)
    terms = conv.im2col_terms if conv.has_extra_zeros else None
    direct = GemmDesc(name, a, b, Matrix(y, lanes), sparse_a=hints.has_sparse_images, terms=terms)
    fast = winograd.convolutions(name, conv, y, lanes) if hints.allows_winograd else ()
    return [replace(gemm, invariant=(False, hints.has_invariant_weight)) for gemm in (direct, *fast)]


def _as_images(body: LoopBody, groups: int) -> LoopBody:
    batch, channels, height, width = body.shape
    return body.reshaped(batch, groups, channels // groups, height, width).transposed(1, 0, 3, 4, 2)


def _as_weight(body: LoopBody, groups: int) -> LoopBody:
    outputs, inputs, height, width = body.shape
    return body.reshaped(groups, outputs // groups, inputs, height, width).transposed(0, 3, 4, 2, 1)


def _im2col(images: LoopBody, axes: ImageAxes, lanes: int) -> GemmOperand:
    if any(axis.size > 1 or axis.has_padding for axis in axes):
        return Im2col(images, axes, lanes)
    for number, axis in enumerate(axes, 2):  # a 1x1 window needs no im2col
        images = images.stepped(number, axis.start, axis.outputs, axis.stride)
    return Matrix(images, lanes)
