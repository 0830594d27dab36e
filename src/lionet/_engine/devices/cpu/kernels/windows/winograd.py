"""Winograd's convolution, which for 3x3 weights needs about a quarter of the multiplications.

The images are cut into overlapping tiles. Tiles and weights are transformed; then each of a tile's elements is a
*plane* with a matrix product of its own over the channels; and the products are transformed back:

    forward          y tiles  = outputs^T [ pixels(x tiles)             x weights(w)        ]
    weight gradient  dw       = weights^T [ pixels(x tiles), transposed x outputs(dy tiles) ]

All of it happens block by block inside the cache, as the factors and the result of a blocked product.

The transforms mix all the pixels of a tile. So a tile that comes out huge or not finite is computed again by the
`definition`, and each output's rounding error depends on pixels outside its window.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from lionet._engine.devices.cpu.kernels.gemm.blocked import Product
from lionet._engine.devices.cpu.kernels.gemm.operands import lies_transposed
from lionet._engine.devices.cpu.kernels.lowered import Options
from lionet._engine.devices.cpu.kernels.windows import toom_cook
from lionet._engine.devices.cpu.kernels.windows.definition import Convolution, weight_gradient_terms
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep
from lionet._engine.devices.cpu.kernels.windows.tiles import Tiles, Tiling, TransposedWeightTiles
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import LoopBody

SIZES = (4, 5, 6, 7, 8)  # the points of a tile along one axis; more lose too many digits
MOST_OUTPUTS = 6
MOST_PLANES = 100
FEWEST_CHANNELS = 8


class _Tilings(NamedTuple):
    """Down and across."""

    pixels: list[Tiling]
    weights: list[Tiling]
    outputs: list[Tiling]

    @property
    def label(self) -> str:
        return ", Winograd {}x{}".format(*(tiling.sweep.size for tiling in self.outputs))


def is_allowed(options: Options, sweeps: tuple[Sweep, Sweep]) -> bool:
    """Never in one dimension: not even the last bit of a causal convolution may depend on later steps."""
    return options.winograd and all(min(sweep.size, sweep.places, sweep.pixels) > 1 for sweep in sweeps)


def convolutions(name: str, conv: Convolution, y: LoopBody, lanes: int) -> Iterator[Product]:
    for each in _tilings(conv.x, conv.sweeps):
        left, right = Tiles(conv.x, lanes, each.pixels), _weight_tiles(conv.weight, lanes, each.weights)
        yield Product(name + each.label, left, right, Tiles(y, lanes, each.outputs), terms=conv.terms_of_channels)


def weight_gradients(
    name: str, x: LoopBody, dy: LoopBody, dw: LoopBody, sweeps: tuple[Sweep, Sweep], lanes: int
) -> Iterator[Product]:
    for each in _tilings(x, sweeps):
        left, right = Tiles(x, lanes, each.pixels), Tiles(dy, lanes, each.outputs)
        result = _weight_tiles(dw, lanes, each.weights)
        terms = partial(weight_gradient_terms, x, dy, sweeps, [tiling.sweep for tiling in each.outputs])
        yield Product(name + each.label, left, right, result, left_is_transposed=True, terms=terms)


def _tilings(x: LoopBody, sweeps: tuple[Sweep, Sweep]) -> Iterator[_Tilings]:
    """Those for each size of tile that applies."""
    is_dilated = any(sweep.dilation > 1 and sweep.size > 1 for sweep in sweeps)
    most_taps = max(ceil_div(sweep.size, sweep.stride) for sweep in sweeps)  # of one phase of the stride
    if is_dilated or most_taps == 1 or x.shape[-1] < FEWEST_CHANNELS:
        return
    for size in (size for size in SIZES if size > most_taps):
        tilings = _Tilings([], [], [])
        for sweep in sweeps:
            taps = ceil_div(sweep.size, sweep.stride)
            step = min(size - taps + 1, MOST_OUTPUTS) if taps > 1 and sweep.places > 1 else 1
            method, tiles = toom_cook.strided(step, sweep.size, sweep.stride), ceil_div(sweep.places, step)
            pixels = Sweep.over(sweep.pixels, tiles, len(method.pixels[0]), step * sweep.stride, 1, sweep.start)
            tilings.pixels.append(Tiling(pixels, method.pixels))
            tilings.weights.append(Tiling(Sweep.over(sweep.size, 1, sweep.size, sweep.size, 1, 0), method.weights))
            tilings.outputs.append(Tiling(Sweep.over(sweep.places, tiles, step, step, 1, 0), method.outputs))
        if tilings.pixels[0].planes * tilings.pixels[1].planes <= MOST_PLANES:
            yield tilings


def _weight_tiles(weight: LoopBody, lanes: int, tilings: list[Tiling]) -> Tiles:
    """A weight is like a batch of images, one for each input channel, that are each a single tile."""
    kind = TransposedWeightTiles if lies_transposed(weight) and not weight.stores else Tiles
    return kind(weight.transposed(0, 3, 1, 2, 4), lanes, tilings)
