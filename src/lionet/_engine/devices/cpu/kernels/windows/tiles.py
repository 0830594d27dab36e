"""Images and weights as Winograd's algorithm sees them: cut into tiles, each transformed into planes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Mask, Pointer, Register, Type
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import Block, Place, Span
from lionet._engine.devices.cpu.kernels.gemm.operands import Factor, PartOf, Redo, Result, read_square, runs
from lionet._engine.devices.cpu.kernels.gemm.prefetch import Stretch, Wishes
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, unravel
from lionet._engine.devices.cpu.kernels.windows import toom_cook
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep
from lionet._engine.devices.cpu.kernels.windows.toom_cook import Transform
from lionet._engine.devices.planned.rounding import round_up
from lionet._engine.graph.loop_body import LoopBody

CHANNELS_AT_ONCE = 64

# The vector at a row of a line of tiles, a column of the image, and a channel.
Reader: TypeAlias = Callable[[int, Index, Index, Mask], Register]


@dataclass(frozen=True)
class Tiling:
    """Along one axis: where the tiles lie, and the transform between a tile's pixels and its planes."""

    sweep: Sweep
    transform: Transform

    @property
    def planes(self) -> int:
        return len(self.transform)

    @property
    def covering_pixels(self) -> list[int]:
        """A few of a tile's pixels that, when it is transformed back, depend on all its planes between them."""
        ends = {0, self.sweep.size - 1}
        missed = [row for row in self.transform if not any(row[end] for end in ends)]
        return sorted(ends | {pixel for row in missed for pixel, weight in enumerate(row) if weight})


class Tiles(Factor, Result):
    """Images (groups, batch, height, width, channels) as planes, with a row for each tile."""

    row_step = 4

    def __init__(self, images: LoopBody, lanes: int, tilings: Sequence[Tiling]) -> None:
        super().__init__(images, lanes)
        self.down, self.across = down, across = tilings
        self.batches, self.images, *_, self.columns = images.shape
        self.rows = self.images * down.sweep.places * across.sweep.places
        self.planes = down.planes * across.planes

    def with_body(self, body: LoopBody) -> "Tiles":
        return Tiles(body, self.lanes, (self.down, self.across))

    @property
    def cycles(self) -> float:
        pixels = self.down.sweep.size * self.across.sweep.stride
        return 1.5 + pixels / self.planes * (0.7 * super().cycles + 0.2 * self.down.planes)

    def wish(self, k: Kernel, batch: Index, rows: Span, columns: Span, wishes: Wishes) -> None:
        down, across = self.down.sweep, self.across.sweep
        is_whole = isinstance(columns.length, int) and columns.length == self.columns
        joins_pixels = is_whole and self.body.has_merged_streams(3, 4)
        for line, first, stop in runs(k, rows, across.places, self.rows):
            image, tile_y = unravel(line, (self.images, down.places))
            left, right = across.pixel(k, first, 0)[0], across.pixel(k, stop - 1, across.size - 1)[0] + 1
            for y in k.loop(down.size):
                for x in [left] if joins_pixels else k.loop(left, right):
                    start = [batch, image, down.pixel(k, tile_y, y)[0], x, columns.start]
                    wishes.add(self.body, Stretch(start, columns.length * (right - left if joins_pixels else 1)))

    def wished_bytes(self, rows: int, columns: int) -> int:
        return self.down.sweep.size * self.across.sweep.stride * super().wished_bytes(rows, columns)

    def fill(self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place) -> None:
        down, across = self.down.sweep, self.across.sweep
        channels = min(round_up(self.columns, self.lanes), CHANNELS_AT_ONCE)
        pixel_bytes = self.down.planes * channels * dtypes.working(self.body.dtype).itemsize
        tiles = min(max(k.target.l1_bytes // pixel_bytes // across.stride, 1), across.places)
        for line, first, stop in runs(k, rows, across.places, self.rows):
            image, tile_y = unravel(line, (self.images, down.places))
            read = partial(self._read, k, batch, image, tile_y, columns.start)
            for tile in k.loop(first, stop, tiles):
                run = Span(tile, k.least(stop - tile, tiles) if tiles > 1 else 1)
                row = line * across.places + tile - rows.start
                for channel in k.loop(0, columns.length, channels):
                    some = Span(channel, k.least(columns.length - channel, channels), columns.tail)
                    self.transform(k, read, run, some, (tiles, channels), place, row)

    def _read(
        self,
        k: Kernel,
        batch: Index,
        image: Index,
        tile_y: Index,
        first: Index,
        y: int,
        x: Index,
        channel: Index,
        mask: Mask,
    ) -> Register:
        pixel_y, is_inside = self.down.sweep.pixel(k, tile_y, y)
        at = At([batch, image, pixel_y, x, first + channel], self.lanes, mask)
        return loop_bodies.read(k, self.body, at).or_zero(is_inside)

    def transform(
        self, k: Kernel, read: Reader, tiles: Span, channels: Span, most: tuple[int, int], place: Place, row: Index
    ) -> None:
        """Transform some tiles that lie side by side, at `most` so many tiles and channels, to the rows from `row`.

        Down the columns of pixels first, since neighbouring tiles share some of those, and then across.
        """
        down, across, lanes = self.down, self.across.sweep, self.lanes
        dtype = dtypes.working(self.body.dtype)
        block = Block.of(down.planes, across.span(most[0]), most[1], dtype, panel_columns=most[1])
        halfway = k.scratch(block.size, dtype)

        for x in k.loop((tiles.length - 1) * across.stride + across.size):
            pixel_x, is_inside = across.pixel(k, tiles.start, x)
            with k.when(is_inside):
                for channel, mask in k.vectors(channels.length, lanes, channels.tail):
                    pixels = [read(y, pixel_x, channels.start + channel, mask) for y in range(down.sweep.size)]
                    for y, vector in enumerate(toom_cook.applied(down.transform, pixels)):
                        block.at(halfway, y, x, channel).store(vector)
            if is_inside is not None:
                with k.when(~is_inside):
                    for channel in k.loop(0, channels.length, lanes):
                        for y in range(down.planes):
                            block.at(halfway, y, x, channel).store(k.constant(0, Type.of(dtype, lanes)))

        for plane_y in k.loop(down.planes):
            for tile in k.loop(tiles.length):
                for channel in k.loop(0, channels.length, lanes):
                    corner = block.at(halfway, plane_y, tile * across.stride, channel)
                    vectors = [(corner + x * block.row_stride).load(lanes) for x in range(across.size)]
                    first = place(plane_y * self.across.planes, row + tile, channels.start + channel)
                    for plane_x, vector in enumerate(toom_cook.applied(self.across.transform, vectors)):
                        (first + plane_x * place.plane_stride).store(vector)

    def drain(
        self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place, part_of: PartOf, redo: Redo | None
    ) -> None:
        assert redo
        down, across, lanes = self.down.sweep, self.across.sweep, self.lanes
        halfway = k.scratch(down.size * self.across.planes * lanes, dtypes.working(self.body.steps[0].dtype))
        for row in k.loop(rows.length):
            image, tile_y, tile_x = unravel(rows.start + row, (self.images, down.places, across.places))
            for column, mask in k.vectors(columns.length, lanes, columns.tail):
                squares = self._transform_back_down(k, place(0, row, column), place.plane_stride, halfway)
                is_affected = (~squares.is_finite()).any(mask)
                corner = [batch, image, tile_y * down.stride, tile_x * across.stride, columns.start + column]
                at, part = At(corner, lanes, mask), part_of(rows.start + row)
                with k.when(is_affected, unlikely=True):
                    self._redo_tile(k, redo, at, part)
                with k.when(~is_affected):
                    self._write_tile(k, halfway, at, part)

    def _transform_back_down(self, k: Kernel, planes: Pointer, plane_stride: int, halfway: Pointer) -> Register:
        """Gives a sum of squares that is finite only if all planes are, and are far from overflowing a transform."""
        lanes, width = self.lanes, self.across.planes
        squares = {y: k.variable(k.constant(0, Type.of(halfway.dtype, lanes))) for y in self.down.covering_pixels}
        for plane_x in k.loop(width):
            first = planes + plane_x * plane_stride
            vectors = [(first + y * width * plane_stride).load(lanes) for y in range(self.down.planes)]
            for y, vector in enumerate(toom_cook.applied_transposed(self.down.transform, vectors)):
                halfway.moved(y * width * lanes, plane_x * lanes).store(vector)
                if y in squares:
                    squares[y].set(k.multiply_add(vector, vector, squares[y].get()))
        return reduce(operator.add, (each.get() for each in squares.values()))

    def _redo_tile(self, k: Kernel, redo: Redo, corner: At, part: Index) -> None:
        down, across = self.down.sweep, self.across.sweep
        batch, image, top, left, channel = map(k.pinned, corner.start)
        for y in k.loop(top, k.least(top + down.size, down.pixels)):
            for x in k.loop(left, k.least(left + across.size, across.pixels)):
                at = corner._replace(start=[batch, image, y, x, channel])
                loop_bodies.write(k, self.body, at, [redo(at)], part)

    def _write_tile(self, k: Kernel, halfway: Pointer, corner: At, part: Index) -> None:
        """Transform back across, and run the epilogue on the pixels that lie inside the image."""
        down, across, lanes, width = self.down.sweep, self.across.sweep, self.lanes, self.across.planes
        batch, image, top, left, channel = corner.start
        with loop_bodies.writing(k, self.body, corner, part) as write:
            for y in k.loop(down.size if down.stays_inside else k.least(down.pixels - top, down.size)):
                vectors = [halfway.moved(y * width * lanes, x * lanes).load(lanes) for x in range(width)]
                for x, vector in enumerate(toom_cook.applied_transposed(self.across.transform, vectors)):
                    is_always_inside = (across.places - 1) * across.stride + x < across.pixels
                    with k.when(None if is_always_inside else k.index(left + x) < across.pixels):
                        write([batch, image, top + y, left + x, channel], [vector])


class TransposedWeightTiles(Tiles):
    """Weights whose elements lie side by side along the rows, as the input gradient sees them."""

    row_step = 16

    @property
    def cycles(self) -> float:
        return super().cycles + 1.5

    def wish(self, k: Kernel, batch: Index, rows: Span, columns: Span, wishes: Wishes) -> None:
        height, width = self.body.shape[2:4]
        for column in k.loop(columns.start, columns.stop):
            for tap in k.loop(height * width):
                start = [batch, rows.start, *unravel(tap, (height, width)), column]
                wishes.add(self.body, Stretch(start, rows.length, axis=1))

    def fill(self, k: Kernel, batch: Index, rows: Span, columns: Span, place: Place) -> None:
        """Transpose a few squares of each tap into scratch, and transform them from there."""
        weight, lanes = self.body.transposed(0, 2, 3, 1, 4), self.lanes
        height, width = weight.shape[1:3]
        channels, dtype = 2 * lanes, dtypes.working(weight.dtype)
        block = Block.of(height * width, lanes, channels, dtype, panel_columns=lanes)
        squares = block.placed(k.scratch(block.size, dtype))

        def read(row: Index, first: Index, y: int, x: Index, channel: Index, _: Mask) -> Register:
            return squares(y * width + x, row, channel - first).load(lanes)

        for column in k.loop(0, columns.length, channels):
            some = Span(column, k.least(columns.length - column, channels), tail=0)
            for top in k.loop(0, rows.length, lanes):
                for offset in k.loop(0, some.length, lanes):
                    for tap in k.loop(height * width):
                        corner = [
                            batch,
                            *unravel(tap, (height, width)),
                            rows.start + top,
                            columns.start + column + offset,
                        ]
                        read_square(k, weight, corner, rows.length - top, lanes, squares(tap, 0, offset))
                for row in k.loop(k.least(rows.length - top, lanes)):
                    self.transform(k, partial(read, row, column), Span(0, 1), some, (1, channels), place, top + row)
