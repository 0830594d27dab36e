"""Winograd's convolution, which for 3x3 weights needs about a quarter of the multiplications.

The images are cut into overlapping tiles. Tiles and weights are transformed; then each of a tile's elements is a
*plane* with a GEMM of its own over the channels; and the results are transformed back:

    forward          y tiles  = output^T [ input(x tiles)             x filter(w)        ]
    weight gradient  dw       = filter^T [ input(x tiles), transposed x output(dy tiles) ]

All of it happens block by block inside the cache, in the GEMM's packing and epilogue.

The transforms mix all the pixels of a tile. So a tile that comes out huge or not finite is computed again by
`naive_conv`, and each output's rounding error depends on pixels outside its window.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from lionet._engine.devices.cpu.kernels.gemm.driver import GemmDesc
from lionet._engine.devices.cpu.kernels.lowered import CpuOptions
from lionet._engine.devices.cpu.kernels.windows import toom_cook
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxes, ImageAxis
from lionet._engine.devices.cpu.kernels.windows.naive_conv import ConvOperands, weight_gradient_terms
from lionet._engine.devices.cpu.kernels.windows.winograd_transforms import AxisTransform, WinogradTiles, filter_tiles
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import LoopBody

SIZES = (4, 5, 6, 7, 8)  # the points of a tile along one axis; more lose too many digits
MAX_OUTPUTS = 6
MAX_PLANES = 100
MIN_CHANNELS = 8


class _Transforms(NamedTuple):
    """Each for the height, then the width."""

    input: list[AxisTransform]
    filter: list[AxisTransform]
    output: list[AxisTransform]

    @property
    def label(self) -> str:
        return ", Winograd {}x{}".format(*(transform.axis.size for transform in self.output))


def is_allowed(options: CpuOptions, axes: ImageAxes) -> bool:
    """Never in one dimension: not even the last bit of a causal convolution may depend on later steps."""
    return options.winograd and all(axis.size > 1 and axis.outputs > 1 and axis.pixels > 1 for axis in axes)


def convolutions(name: str, conv: ConvOperands, y: LoopBody, lanes: int) -> Iterator[GemmDesc]:
    for each in _transforms(conv.x, conv.axes):
        a, b = WinogradTiles(conv.x, lanes, each.input), filter_tiles(conv.weight, lanes, each.filter)
        yield GemmDesc(name + each.label, a, b, WinogradTiles(y, lanes, each.output), terms=conv.winograd_terms)


def weight_gradients(
    name: str, x: LoopBody, dy: LoopBody, dw: LoopBody, axes: ImageAxes, lanes: int
) -> Iterator[GemmDesc]:
    for each in _transforms(x, axes):
        a, b = WinogradTiles(x, lanes, each.input), WinogradTiles(dy, lanes, each.output)
        c = filter_tiles(dw, lanes, each.filter)
        terms = partial(weight_gradient_terms, x, dy, axes, [transform.axis for transform in each.output])
        yield GemmDesc(name + each.label, a, b, c, trans_a=True, terms=terms)


def _transforms(x: LoopBody, axes: ImageAxes) -> Iterator[_Transforms]:
    """Those for each size of tile that applies."""
    is_dilated = any(axis.dilation > 1 and axis.size > 1 for axis in axes)
    max_taps = max(ceil_div(axis.size, axis.stride) for axis in axes)  # of one phase of the stride
    if is_dilated or max_taps == 1 or x.shape[-1] < MIN_CHANNELS:
        return
    for size in (size for size in SIZES if size > max_taps):
        transforms = _Transforms([], [], [])
        for axis in axes:
            taps = ceil_div(axis.size, axis.stride)
            step = min(size - taps + 1, MAX_OUTPUTS) if taps > 1 and axis.outputs > 1 else 1
            matrices, tiles = toom_cook.strided(step, axis.size, axis.stride), ceil_div(axis.outputs, step)
            pixels = ImageAxis.over(axis.pixels, tiles, len(matrices.input[0]), step * axis.stride, 1, axis.start)
            transforms.input.append(AxisTransform(pixels, matrices.input))
            transforms.filter.append(AxisTransform(ImageAxis.tiled(axis.size, axis.size), matrices.filter))
            transforms.output.append(AxisTransform(ImageAxis.tiled(axis.outputs, step), matrices.output))
        if transforms.input[0].planes * transforms.input[1].planes <= MAX_PLANES:
            yield transforms
