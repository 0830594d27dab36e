"""Winograd's convolution, which for 3x3 weights needs about a quarter of the multiplications.

The images are cut into overlapping tiles. Tiles and weights are transformed; then each of a tile's elements is a
*plane* with a matrix product of its own over the channels; and the products are transformed back:

    forward          y tiles  = outputs^T [ pixels(x tiles)             x weights(w)        ]
    weight gradient  dw       = weights^T [ pixels(x tiles), transposed x outputs(dy tiles) ]

All of it happens block by block inside the cache, as the factors and the result of a blocked product.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Mask, Register, both
from lionet._engine.devices.cpu.kernels import formulas, toom_cook
from lionet._engine.devices.cpu.kernels.factors import Factor, PartOf, Place, Result, Span, lies_transposed, read_square
from lionet._engine.devices.cpu.kernels.formulas import At
from lionet._engine.devices.cpu.kernels.product import Product
from lionet._engine.devices.cpu.kernels.recipe import Kernel, ceil_div, unravel
from lionet._engine.devices.cpu.kernels.sweep import Sweep
from lionet._engine.devices.cpu.kernels.toom_cook import Transform
from lionet._engine.graph.formula import Formula

SIZES = (4, 5, 6, 7, 8)  # of a tile; larger ones lose too many digits
FEWEST_CHANNELS = 8


@dataclass(frozen=True)
class Tiling:
    """Along one axis: where the tiles lie, and the transform between a tile's pixels and its planes."""

    sweep: Sweep
    transform: Transform


def convolutions(
    name: str, x: Formula, weight: Formula, y: Formula, sweeps: tuple[Sweep, Sweep], lanes: int
) -> list[Product]:
    return [
        Product(name + label, Tiles(x, lanes, pixels), _weight_tiles(weight, lanes, weights), Tiles(y, lanes, outputs))
        for label, pixels, weights, outputs in _tilings(x, sweeps)
    ]


def weight_gradients(
    name: str, x: Formula, dy: Formula, dw: Formula, sweeps: tuple[Sweep, Sweep], lanes: int
) -> list[Product]:
    return [
        Product(
            name + label, Tiles(x, lanes, pixels), Tiles(dy, lanes, outputs), _weight_tiles(dw, lanes, weights), True
        )
        for label, pixels, weights, outputs in _tilings(x, sweeps)
    ]


def _tilings(x: Formula, sweeps: tuple[Sweep, Sweep]) -> Iterator[tuple[str, list[Tiling], list[Tiling], list[Tiling]]]:
    """For each size of tile that applies: a label, and the tilings of the images, the weights and the outputs."""
    is_dense = all(sweep.stride == 1 and (sweep.dilation == 1 or sweep.taps == 1) for sweep in sweeps)
    most_taps = max(sweep.taps for sweep in sweeps)
    if not is_dense or most_taps == 1 or x.shape[-1] < FEWEST_CHANNELS:
        return
    for size in (size for size in SIZES if size > most_taps):
        pixels, weights, outputs = [], [], []
        for sweep in sweeps:
            extent = size if sweep.taps > 1 else 1
            method = toom_cook.algorithm(extent, sweep.taps)
            tiles, step = ceil_div(sweep.places, method.step), method.step
            pixels.append(Tiling(Sweep(sweep.pixels, tiles, extent, step, 1, sweep.start), method.pixels))
            weights.append(Tiling(Sweep(sweep.taps, 1, sweep.taps, 1, 1, 0), method.weights))
            outputs.append(Tiling(Sweep(sweep.places, tiles, step, step, 1, 0), method.outputs))
        yield f", Winograd {outputs[0].sweep.taps}x{outputs[1].sweep.taps}", pixels, weights, outputs


def _weight_tiles(weight: Formula, lanes: int, tilings: list[Tiling]) -> "Tiles":
    """A weight is like a batch of images, one for each input channel, that are each a single tile."""
    kind = _TransposedWeightTiles if lies_transposed(weight) and not weight.stores else Tiles
    return kind(weight.transposed(0, 3, 1, 2, 4), lanes, tilings)


class Tiles(Factor, Result):
    """Images (groups, batch, height, width, channels) as planes, with a row for each tile."""

    def __init__(self, images: Formula, lanes: int, tilings: Sequence[Tiling]) -> None:
        super().__init__(images, lanes)
        self.down, self.across = down, across = tilings
        self.batches, self.images, *_, self.columns = images.shape
        self.rows = self.images * down.sweep.places * across.sweep.places
        self.planes = len(down.transform) * len(across.transform)

    def with_formula(self, formula: Formula) -> "Tiles":
        return Tiles(formula, self.lanes, (self.down, self.across))

    @property
    def cycles(self) -> float:
        pixels = self.down.sweep.taps * self.across.sweep.taps
        return 1.5 + pixels / self.planes * (super().cycles + 0.2 * len(self.down.transform))

    def _vectors(self, k: Kernel, rows: Span, columns: Span) -> Iterator[tuple[Index, list[Index], Index, Mask]]:
        """For each vector of channels of each tile: its row, its (image, y, x), its column, and its mask."""
        for row in k.loop(rows.length):
            tile = unravel(rows.start + row, (self.images, self.down.sweep.places, self.across.sweep.places))
            for column, mask in k.masked_vectors(columns.length, self.lanes, ragged=columns.ragged):
                yield row, tile, column, mask

    def fill(self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place) -> None:
        for row, (image, tile_y, tile_x), column, mask in self._vectors(k, rows, columns):

            def read(y: Index, x: Index) -> Register:
                pixel_y, is_inside_y = self.down.sweep.pixel(k, tile_y, y)
                pixel_x, is_inside_x = self.across.sweep.pixel(k, tile_x, x)
                at = At([batch, image, pixel_y, pixel_x, columns.start + column], self.lanes, mask)
                vector, is_inside = formulas.read(k, self.formula, at), both(is_inside_y, is_inside_x)
                return vector if is_inside is None else k.select(is_inside, vector, 0)

            self.transform(k, read, place, row, column)

    def transform(
        self, k: Kernel, read: Callable[[Index, Index], Register], place: Place, row: Index, column: Index
    ) -> None:
        """Transform a tile's columns and then its rows. The loops stay rolled, which keeps the code short."""
        down, across, lanes = self.down, self.across, self.lanes
        width, planes_across = across.sweep.taps, len(across.transform)
        halfway = k.scratch(len(down.transform) * width * lanes, dtypes.working(self.formula.dtype))
        for x in k.loop(width):
            for y, vector in enumerate(toom_cook.applied(down.transform, [read(y, x) for y in range(down.sweep.taps)])):
                halfway.moved(y * width * lanes, x * lanes).store(vector)
        for y in k.loop(len(down.transform)):
            vectors = [halfway.moved(y * width * lanes, x * lanes).load(lanes) for x in range(width)]
            for x, vector in enumerate(toom_cook.applied(across.transform, vectors)):
                place(y * planes_across + x, row, column).store(vector)

    def drain(self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place, part_of: PartOf) -> None:
        down, across, lanes = self.down, self.across, self.lanes
        width = len(across.transform)
        halfway = k.scratch(down.sweep.taps * width * lanes, dtypes.working(self.formula.steps[0].dtype))
        for row, (image, tile_y, tile_x), column, mask in self._vectors(k, rows, columns):
            for x in k.loop(width):
                vectors = [place(y * width + x, row, column).load(lanes) for y in range(len(down.transform))]
                for y, vector in enumerate(toom_cook.applied_transposed(down.transform, vectors)):
                    halfway.moved(y * width * lanes, x * lanes).store(vector)
            top, left = tile_y * down.sweep.stride, tile_x * across.sweep.stride
            for y in k.loop(
                down.sweep.taps if down.sweep.stays_inside else k.least(down.sweep.pixels - top, down.sweep.taps)
            ):
                vectors = [halfway.moved(y * width * lanes, x * lanes).load(lanes) for x in range(width)]
                for x, vector in enumerate(toom_cook.applied_transposed(across.transform, vectors)):
                    is_always_inside = (across.sweep.places - 1) * across.sweep.stride + x < across.sweep.pixels
                    with k.when(None if is_always_inside else k.index(left + x) < across.sweep.pixels):
                        at = At([batch, image, top + y, left + x, columns.start + column], lanes, mask)
                        formulas.write(k, self.formula, at, [vector], part_of(rows.start + row))


class _TransposedWeightTiles(Tiles):
    """Weights whose elements lie side by side along the rows, as the input gradient sees them."""

    @property
    def cycles(self) -> float:
        return super().cycles + 1.5

    def fill(self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place) -> None:
        weight, lanes = self.formula.transposed(0, 2, 3, 1, 4), self.lanes
        height, width = weight.shape[1:3]
        square = lanes * lanes + lanes
        squares = k.scratch(height * width * square, dtypes.working(weight.dtype))
        for column in k.loop(0, columns.length, lanes):
            for first in k.loop(0, rows.length, lanes):
                for tap in k.loop(height * width):
                    corner = [batch, *unravel(tap, (height, width)), rows.start + first, columns.start + column]
                    read_square(k, weight, corner, rows.length - first, lanes, squares + tap * square)
                for step in k.loop(k.least(rows.length - first, lanes)):

                    def read(y: Index, x: Index) -> Register:
                        return squares.moved(y * width * square, x * square, step * lanes).load(lanes)

                    self.transform(k, read, place, first + step, column)
