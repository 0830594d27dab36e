"""Depthwise convolution, where each channel has a filter of its own, and its two gradients."""

from collections.abc import Iterator

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Lowered, unravel
from lionet._engine.devices.cpu.kernels.pointwise import split_sum
from lionet._engine.devices.cpu.kernels.windows.channelwise import (
    OutputRow,
    RowBlock,
    RowBlocking,
    Tap,
    channels_last,
    channelwise_kernel,
)
from lionet._engine.devices.cpu.kernels.windows.stencil import Stencil, stencil_axes
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


def applies(op: ConvOp, fusion: Fusion) -> bool:
    weight = fusion.epilogue if isinstance(op, ConvWeightGrad) else fusion.operands[1]
    images = fusion.epilogue if isinstance(op, ConvInputGrad) else fusion.operands[0]
    paddings = map(sum, zip(op.window.before, op.window.after, strict=True))
    fits_scratch = all(padding <= 2 * size + 16 for padding, size in zip(paddings, images.shape[2:], strict=True))
    return op.groups > 1 and weight.shape[:2] == (op.groups, 1) and fits_scratch


def forward(lowered: Lowered, op: Conv, fusion: Fusion) -> None:
    stencil = stencil_axes(op.window, fusion.operands[0].shape[2:])
    _gather(lowered, "depthwise conv", fusion, stencil, flops=2 * fusion.epilogue.size * op.window.taps)


def input_gradient(lowered: Lowered, op: ConvInputGrad, fusion: Fusion) -> None:
    stencil, flops = stencil_axes(op.window, op.size, backwards=True), 2 * fusion.operands[0].size * op.window.taps
    _gather(lowered, "depthwise conv input gradient", fusion, stencil, flops, is_transposed=True)


def _gather(
    lowered: Lowered, name: str, fusion: Fusion, stencil: Stencil, flops: int, *, is_transposed: bool = False
) -> None:
    source, target = map(channels_last, (fusion.operands[0], fusion.epilogue))
    weight = _by_tap(fusion.operands[1])
    with channelwise_kernel(lowered, name, flops, target, stencil, source.dtype) as (block, target):
        k, filters = block.k, _Filters(block)
        for pointer, at in filters.vectors():
            pointer.store(loop_bodies.read(k, weight, at))
        pixels = block.load(source, padding=0)
        # An input gradient has no terms beyond the edges of dy. Zeros can stand in for them only under finite weights.
        is_finite = None
        if is_transposed and not all(axis.is_unpadded for axis in stencil):
            is_finite = ~filters.has_non_finite()
            with k.when(~is_finite, unlikely=True):
                _convolve(block, pixels, filters, target, skips_padding=True)
        with k.when(is_finite):
            _convolve(block, pixels, filters, target)


def _convolve(
    block: RowBlock, pixels: Pointer, filters: "_Filters", target: LoopBody, *, skips_padding: bool = False
) -> None:
    k = block.k
    for row, at, corner, write in block.outputs(target):
        total = k.variable(block.constant(0))
        for taps in row.tap_sets():
            part = block.constant(0)  # a chain of its own, which the processor overlaps with the next
            for tap in taps:
                pixel = tap.load(pixels, corner, at.lanes).or_zero(tap.exists)
                weight = filters.weight(row, tap).or_zero(row.has_source(at, tap) if skips_padding else None)
                part = k.fma(pixel, weight, part)
            total.set(total.get() + part)
        write(at.start, [total.get()])


def weight_gradient(lowered: Lowered, op: ConvWeightGrad, fusion: Fusion) -> None:
    x, dy = map(channels_last, fusion.operands)
    blocking = RowBlocking(lowered, dy, stencil_axes(op.window, x.shape[1:3]), x.dtype)
    name, flops = "depthwise conv weight gradient", 2 * dy.size * op.window.taps
    dw = _by_tap(fusion.epilogue)
    with split_sum(lowered, dw, blocking.parts) as terms, lowered.kernel(name, blocking.tasks, flops) as k:
        block = RowBlock(k, blocking)
        sums, lanes = _Filters(block), blocking.lanes
        for pointer, _ in sums.vectors():
            pointer.store(block.constant(0))
        pixels = block.load(x, padding=0)
        for row in block.output_rows():
            _accumulate_row(row, pixels, dy, sums)
        for pointer, at in sums.vectors():
            loop_bodies.write(k, terms, at._replace(start=[block.part, *at.start]), [pointer.load(lanes)])


def _accumulate_row(row: OutputRow, pixels: Pointer, dy: LoopBody, sums: "_Filters") -> None:
    k, blocking = row.block.k, row.block.blocking
    dtype = dtypes.accumulator(blocking.dtype, blocking.across.steps)
    for taps in row.tap_sets():
        totals = [(tap, k.variable(row.block.constant(0, dtype))) for tap in taps]
        for at, corner in row.pixels(dy):
            gradient = elementwise.convert(loop_bodies.read(k, dy, at), dtype)
            for tap, total in totals:
                pixel = elementwise.convert(tap.load(pixels, corner, blocking.lanes), dtype)
                total.set(k.fma(gradient, pixel, total.get()))
        for tap, total in totals:
            pointer = sums.at(tap.number, row.channel)
            pointer.store(pointer.load(blocking.lanes) + elementwise.convert(total.get(), blocking.dtype))


def _by_tap(weight: LoopBody) -> LoopBody:
    channels, _, height, width = weight.shape
    return weight.reshaped(channels, height, width).transposed(1, 2, 0)


class _Filters:
    """Scratch for one number for each tap and each of a block's channels."""

    def __init__(self, block: RowBlock) -> None:
        self.block = block
        self.size = (block.blocking.down.window, block.blocking.across.window)
        self.stride = block.blocking.channels.size + block.blocking.lanes
        self.memory = block.k.scratch(self.size[0] * self.size[1] * self.stride, block.blocking.dtype)

    def at(self, tap: Index, channel: Index) -> Pointer:
        return self.memory.moved(tap * self.stride, channel)

    def weight(self, row: OutputRow, tap: Tap) -> Register:
        """It is loaded once for the whole row."""
        k = self.block.k
        number = tap.number if tap.exists is None else k.select(tap.exists, tap.number, 0)
        return self.at(number, row.channel).load(self.block.blocking.lanes, invariant=True).or_zero(tap.exists)

    def has_non_finite(self) -> Register:
        """It may also hold for huge weights."""
        total = self.block.k.variable(self.block.constant(0))
        for pointer, at in self.vectors():
            total.set(total.get() + pointer.load(at.lanes).or_zero(at.mask))
        return (~total.get().is_finite()).any()

    def vectors(self) -> Iterator[tuple[Pointer, At]]:
        """Each vector, and its index as (y, x, channel)."""
        block = self.block
        for tap in block.k.loop(self.size[0] * self.size[1]):
            y, x = unravel(tap, self.size)
            for channel, mask in block.vectors():
                at = block.at(y, x, channel, mask)
                yield self.at(tap, channel), at._replace(start=at.start[1:])
