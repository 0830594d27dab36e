"""Convolution and its two gradients as implicit GEMMs: the im2col matrix is read straight from the images."""

import math
from functools import partial

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.gemm import FusedGemm, OperandLoader, lower_gemm
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.devices.gpu.kernels.matmul import is_inner_axis
from lionet._engine.devices.gpu.kernels.windows import TransposedWindow, input_pixel
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad


class _ImplicitGemm:
    """Maps GEMM indices to the output's pixels, and to the taps of a group's filter with their channels."""

    def __init__(self, op: ConvOp, images: LoopBody, weight: LoopBody, result: LoopBody, dtype: DType) -> None:
        self.op, self.images = op, images
        self.dtype = dtypes.working(dtype)
        self.inputs, self.outputs = weight.shape[1], weight.shape[0] // op.groups  # channels of a group
        self.pixels = (result.shape[0], *result.shape[2:])
        self.taps = (*op.window.size, self.inputs)
        self.flops = 2 * result.size * math.prod(self.taps)

    def channel(self, k: GpuKernel, group: str, within: str, count: int) -> str:
        return within if group == "0" else k.let(f"{group} * {k.number(count)} + {within}")

    def im2col(self, k: GpuKernel, group: str, pixel: str, tap: str) -> str:
        (image, *place), (*at, channel) = k.unravel(pixel, self.pixels), k.unravel(tap, self.taps)
        found = input_pixel(k, self.op.window, self.images.shape[2:], place, at)
        index = [image, self.channel(k, group, channel, self.inputs), *found.at]
        return loop_bodies.read_if(k, found.conditions, self.dtype, partial(loop_bodies.read, k, self.images, index))

    def in_weight(self, k: GpuKernel, group: str, output: str, tap: str) -> list[str]:
        row, column, channel = k.unravel(tap, self.taps)
        return [self.channel(k, group, output, self.outputs), channel, row, column]

    def in_result(self, k: GpuKernel, group: str, output: str, pixel: str) -> list[str]:
        image, row, column = k.unravel(pixel, self.pixels)
        return [image, self.channel(k, group, output, self.outputs), row, column]


def forward(lowered: GpuLowered, op: Conv, fusion: Fusion) -> None:
    (x, weight), y = fusion.operands, fusion.epilogue
    shape = _ImplicitGemm(op, x, weight, y, x.dtype)

    def load_b(k: GpuKernel, group: str, output: str, tap: str) -> str:
        return loop_bodies.read(k, weight, shape.in_weight(k, group, output, tap))

    def store(k: GpuKernel, group: str, pixel: str, output: str, value: str) -> None:
        loop_bodies.write(k, y, shape.in_result(k, group, output, pixel), [value])

    sizes = op.groups, math.prod(shape.pixels), shape.outputs, math.prod(shape.taps)
    operands = OperandLoader(shape.im2col, is_inner_axis(x, 1, 3)), OperandLoader(load_b, is_inner_axis(weight, 1, 0))
    lower_gemm(lowered, FusedGemm("convolution", shape.dtype, *sizes, *operands, store, shape.flops))


def weight_gradient(lowered: GpuLowered, op: ConvWeightGrad, fusion: Fusion) -> None:
    (x, dy), dw = fusion.operands, fusion.epilogue
    shape = _ImplicitGemm(op, x, dw, dy, x.dtype)

    def load_a(k: GpuKernel, group: str, tap: str, pixel: str) -> str:
        return shape.im2col(k, group, pixel, tap)

    def load_b(k: GpuKernel, group: str, output: str, pixel: str) -> str:
        return loop_bodies.read(k, dy, shape.in_result(k, group, output, pixel))

    def store(k: GpuKernel, group: str, tap: str, output: str, value: str) -> None:
        loop_bodies.write(k, dw, shape.in_weight(k, group, output, tap), [value])

    sizes = op.groups, math.prod(shape.taps), shape.outputs, math.prod(shape.pixels)
    operands = OperandLoader(load_a, not is_inner_axis(x, 1, 3)), OperandLoader(load_b, not is_inner_axis(dy, 1, 3))
    lower_gemm(lowered, FusedGemm("convolution, weight gradient", shape.dtype, *sizes, *operands, store, shape.flops))


def input_gradient(lowered: GpuLowered, op: ConvInputGrad, fusion: Fusion) -> None:
    """The pixels of one phase share their taps, so each phase of each group is one GEMM of the batch."""
    (dy, weight), dx = fusion.operands, fusion.epilogue
    shape, back = _ImplicitGemm(op, dx, weight, dy, dy.dtype), TransposedWindow(op.window, op.size)
    batches = (*map(min, back.steps, op.size), op.groups)
    pixels = (dx.shape[0], *map(ceil_div, op.size, back.steps))
    phase_taps = (*back.phase_taps, shape.outputs)

    def pixel_of(k: GpuKernel, phase: list[str], pixel: str) -> tuple[str, list[str]]:
        image, *coarse = k.unravel(pixel, pixels)
        return image, [k.let(f"{coarse[axis]} * {k.number(back.steps[axis])} + {phase[axis]}") for axis in (0, 1)]

    def source_of(k: GpuKernel, batch: str, pixel: str, k_index: str) -> tuple[list[str], list[str]]:
        """An index of dy, and the conditions under which it exists."""
        (*phase, group), (*phase_tap, output) = k.unravel(batch, batches), k.unravel(k_index, phase_taps)
        image, at = pixel_of(k, phase, pixel)
        place = back.output_pixel(k, at, back.tap(k, phase, phase_tap))
        return [image, shape.channel(k, group, output, shape.outputs), *place.at], place.conditions

    def load_a(k: GpuKernel, batch: str, pixel: str, k_index: str) -> str:
        index, conditions = source_of(k, batch, pixel, k_index)
        return loop_bodies.read_if(k, conditions, shape.dtype, partial(loop_bodies.read, k, dy, index))

    def load_b(k: GpuKernel, batch: str, channel: str, k_index: str) -> str:
        (*phase, group), (*phase_tap, output) = k.unravel(batch, batches), k.unravel(k_index, phase_taps)
        tap = back.tap(k, phase, phase_tap)
        index = [shape.channel(k, group, output, shape.outputs), channel, *tap.at]
        return loop_bodies.read_if(k, tap.conditions, shape.dtype, partial(loop_bodies.read, k, weight, index))

    def redo_if_nan(k: GpuKernel, batch: str, pixel: str, channel: str, value: str) -> str:
        """`load_a` gives zero where no window covers the pixel, which a non-finite weight would turn into NaN."""
        total = k.let(value, elementwise.kind(shape.dtype))
        with k.when(f"{total} != {total}"):
            k.do(f"{total} = 0")
            with k.loop(k.number(math.prod(phase_taps))) as k_index:
                k.do(f"if ({total} != {total}) break")
                with k.when(*source_of(k, batch, pixel, k_index)[1]):
                    a, b = load_a(k, batch, pixel, k_index), load_b(k, batch, channel, k_index)
                    k.do(f"{total} = {elementwise.multiply_add(a, b, total, shape.dtype)}")
        return total

    def store(k: GpuKernel, batch: str, pixel: str, channel: str, value: str) -> None:
        value = redo_if_nan(k, batch, pixel, channel, value)
        *phase, group = k.unravel(batch, batches)
        image, at = pixel_of(k, phase, pixel)
        uneven = [axis for axis in (0, 1) if op.size[axis] % back.steps[axis]]
        with k.when(*(f"{at[axis]} < {k.number(op.size[axis])}" for axis in uneven)):
            loop_bodies.write(k, dx, [image, shape.channel(k, group, channel, shape.inputs), *at], [value])

    sizes = math.prod(batches), math.prod(pixels), shape.inputs, math.prod(phase_taps)
    operands = OperandLoader(load_a, is_inner_axis(dy, 1, 3)), OperandLoader(load_b, not is_inner_axis(weight, 1, 0))
    lower_gemm(lowered, FusedGemm("convolution, input gradient", shape.dtype, *sizes, *operands, store, shape.flops))
