"""Winograd's input and filter transforms as a GEMM's packing, and its output transform as the epilogue."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.core.sizes import is_static
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Mask, Pointer, Register
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import BlockLayout, BlockView, Span
from lionet._engine.devices.cpu.kernels.gemm.operands import (
    GemmOperand,
    GemmOutput,
    Matrix,
    NaiveDot,
    is_column_major,
    read_square,
    runs,
)
from lionet._engine.devices.cpu.kernels.gemm.prefetch import PrefetchLists
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, unravel
from lionet._engine.devices.cpu.kernels.windows import toom_cook
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxis
from lionet._engine.devices.cpu.kernels.windows.toom_cook import Transform
from lionet._engine.devices.planned.rounding import round_up
from lionet._engine.graph.loop_body import LoopBody

CHANNEL_BLOCK = 64

# The vector at a row of a line of tiles, a column of the image, and a channel.
Reader: TypeAlias = Callable[[int, Index, Index, Mask], Register]


@dataclass(frozen=True)
class AxisTransform:
    """Along one axis: where the tiles lie, and the transform between a tile's pixels and its planes."""

    axis: ImageAxis
    matrix: Transform

    @property
    def planes(self) -> int:
        return len(self.matrix)

    @property
    def covering_pixels(self) -> list[int]:
        """A few of a tile's pixels that, when it is transformed back, depend on all its planes between them."""
        ends = {0, self.axis.size - 1}
        missed = [row for row in self.matrix if not any(row[end] for end in ends)]
        return sorted(ends | {pixel for row in missed for pixel, weight in enumerate(row) if weight})


class WinogradTiles(GemmOperand, GemmOutput):
    """Images (groups, batch, height, width, channels) as planes, with a row for each tile."""

    algorithm = "batched GEMM"
    row_step = 2

    def __init__(self, images: LoopBody, lanes: int, transforms: Sequence[AxisTransform]) -> None:
        super().__init__(images, lanes)
        self.down, self.across = down, across = transforms
        self.batches, self.images, *_, self.columns = images.shape
        self.rows = self.images * down.axis.outputs * across.axis.outputs
        self.planes = down.planes * across.planes

    def with_body(self, body: LoopBody) -> "WinogradTiles":
        return WinogradTiles(body, self.lanes, (self.down, self.across))

    @property
    def cycles(self) -> float:
        pixels = self.down.axis.size * self.across.axis.stride
        return 1.5 + pixels / self.planes * (0.7 * super().cycles + 0.2 * self.down.planes)

    def prefetch(self, k: Kernel, batch: Index, rows: Span, columns: Span, prefetches: PrefetchLists) -> None:
        down, across = self.down.axis, self.across.axis
        is_whole = isinstance(columns.length, int) and columns.length == self.columns
        joins_pixels = is_whole and self.body.has_merged_streams(3, 4)
        for line, first, stop in runs(k, rows, across.outputs, self.rows):
            image, tile_y = unravel(line, (self.images, down.outputs))
            left, right = across.pixel(k, first, 0)[0], across.pixel(k, stop - 1, across.size - 1)[0] + 1
            for y in k.loop(down.size):
                for x in [left] if joins_pixels else k.loop(left, right):
                    start = [batch, image, down.pixel(k, tile_y, y)[0], x, columns.start]
                    prefetches.add(self.body, start, columns.length * (right - left if joins_pixels else 1))

    def prefetch_bytes(self, rows: int, columns: int) -> int:
        return self.down.axis.size * self.across.axis.stride * super().prefetch_bytes(rows, columns)

    def pack(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        down, across = self.down.axis, self.across.axis
        channels = min(round_up(self.columns, self.lanes), CHANNEL_BLOCK)
        pixel_bytes = self.down.planes * channels * dtypes.working(self.body.dtype).itemsize
        tiles = max(k.target.l1_bytes // pixel_bytes // across.stride, 1)
        tiles = min(tiles, across.outputs) if is_static(across.outputs) else tiles

        def read(image: Index, tile_y: Index, y: int, x: Index, channel: Index, mask: Mask) -> Register:
            pixel_y, is_inside = down.pixel(k, tile_y, y)
            at = At([batch, image, pixel_y, x, columns.start + channel], self.lanes, mask)
            return loop_bodies.read(k, self.body, at).or_zero(is_inside)

        for line, first, stop in runs(k, rows, across.outputs, self.rows):
            image, tile_y = unravel(line, (self.images, down.outputs))
            for tile in k.loop(first, stop, tiles):
                run = Span(tile, k.min(stop - tile, tiles) if tiles > 1 else 1)
                row = line * across.outputs + tile - rows.start
                for channel in k.loop(0, columns.length, channels):
                    some = Span(channel, k.min(columns.length - channel, channels), columns.tail)
                    self.transform(k, partial(read, image, tile_y), run, some, (tiles, channels), view, row)

    def transform(
        self, k: Kernel, read: Reader, tiles: Span, channels: Span, most: tuple[int, int], view: BlockView, row: Index
    ) -> None:
        """Transform adjacent tiles to the rows from `row` on. `most` bounds the number of tiles and of channels.

        Down the columns of pixels first, since neighbouring tiles share some of those, and then across.
        """
        down, across, lanes = self.down, self.across.axis, self.lanes
        dtype = dtypes.working(self.body.dtype)
        block = BlockLayout.of(down.planes, across.span(most[0]), most[1], dtype, panel_columns=most[1])
        staging = k.scratch(block.size, dtype)

        for x in k.loop((tiles.length - 1) * across.stride + across.size):
            pixel_x, is_inside = across.pixel(k, tiles.start, x)
            with k.when(is_inside):
                for channel, mask in k.vectors(channels.length, lanes, channels.tail):
                    pixels = [read(y, pixel_x, channels.start + channel, mask) for y in range(down.axis.size)]
                    for y, vector in enumerate(toom_cook.applied(down.matrix, pixels)):
                        block.at(staging, y, x, channel).store(vector)
            if is_inside is not None:
                with k.when(~is_inside):
                    for channel in k.loop(0, channels.length, lanes):
                        for y in range(down.planes):
                            block.at(staging, y, x, channel).store(k.constant(0, IRType.of(dtype, lanes)))

        for plane_y in k.loop(down.planes):
            for tile in k.loop(tiles.length):
                for channel in k.loop(0, channels.length, lanes):
                    corner = block.at(staging, plane_y, tile * across.stride, channel)
                    vectors = [(corner + x * block.row_stride).load(lanes) for x in range(across.size)]
                    first = view(plane_y * self.across.planes, row + tile, channels.start + channel)
                    for plane_x, vector in enumerate(toom_cook.applied(self.across.matrix, vectors)):
                        (first + plane_x * view.plane_stride).store(vector)

    def apply_epilogue(
        self, k: Kernel, batch: Index, rows: Span, columns: Span, acc: BlockView, part_rows: int, naive: NaiveDot | None
    ) -> None:
        assert naive
        down, across, lanes = self.down.axis, self.across.axis, self.lanes
        staging = k.scratch(down.size * self.across.planes * lanes, dtypes.working(self.body.steps[0].dtype))
        for row in k.loop(rows.length):
            image, tile_y, tile_x = unravel(rows.start + row, (self.images, down.outputs, across.outputs))
            for column, mask in k.vectors(columns.length, lanes, columns.tail):
                squares = self._output_transform_down(k, acc(0, row, column), acc.plane_stride, staging)
                is_affected = (~squares.is_finite()).any(mask)
                corner = [batch, image, tile_y * down.stride, tile_x * across.stride, columns.start + column]
                at, part = At(corner, lanes, mask), (rows.start + row) // part_rows
                with k.when(is_affected, unlikely=True):
                    self._recompute_tile(k, naive, at, part)
                with k.when(~is_affected):
                    self._write_tile(k, staging, at, part)

    def _output_transform_down(self, k: Kernel, planes: Pointer, plane_stride: int, staging: Pointer) -> Register:
        """Gives a sum of squares that is finite only if all planes are, and are far from overflowing a transform."""
        lanes, width = self.lanes, self.across.planes
        squares = {y: k.variable(k.constant(0, IRType.of(staging.dtype, lanes))) for y in self.down.covering_pixels}
        for plane_x in k.loop(width):
            first = planes + plane_x * plane_stride
            vectors = [(first + y * width * plane_stride).load(lanes) for y in range(self.down.planes)]
            for y, vector in enumerate(toom_cook.applied_transposed(self.down.matrix, vectors)):
                staging.moved(y * width * lanes, plane_x * lanes).store(vector)
                if y in squares:
                    squares[y].set(k.fma(vector, vector, squares[y].get()))
        return reduce(operator.add, (each.get() for each in squares.values()))

    def _recompute_tile(self, k: Kernel, naive: NaiveDot, corner: At, part: Index) -> None:
        down, across = self.down.axis, self.across.axis
        batch, image, top, left, channel = map(k.pinned, corner.start)
        for y in k.loop(top, k.min(top + down.size, down.pixels)):
            for x in k.loop(left, k.min(left + across.size, across.pixels)):
                at = corner._replace(start=[batch, image, y, x, channel])
                loop_bodies.write(k, self.body, at, [naive(at)], part)

    def _write_tile(self, k: Kernel, staging: Pointer, corner: At, part: Index) -> None:
        """Transform back across, and run the epilogue on the pixels that lie inside the image."""
        down, across, lanes, width = self.down.axis, self.across.axis, self.lanes, self.across.planes
        batch, image, top, left, channel = corner.start
        with loop_bodies.writing(k, self.body, corner, part) as write:
            for y in k.loop(down.size if down.is_unpadded else k.min(down.pixels - top, down.size)):
                vectors = [staging.moved(y * width * lanes, x * lanes).load(lanes) for x in range(width)]
                for x, vector in enumerate(toom_cook.applied_transposed(self.across.matrix, vectors)):
                    last = (across.outputs - 1) * across.stride + x
                    is_always_inside = x == 0 or (is_static(last, across.pixels) and last < across.pixels)
                    with k.when(None if is_always_inside else k.index(left + x) < across.pixels):
                        write([batch, image, top + y, left + x, channel], [vector])


class TransposedFilterTiles(WinogradTiles):
    """Weights whose elements lie side by side along the rows, as the input gradient sees them."""

    row_step = 16

    @property
    def cycles(self) -> float:
        return super().cycles + 1.5

    def prefetch(self, k: Kernel, batch: Index, rows: Span, columns: Span, prefetches: PrefetchLists) -> None:
        height, width = self.body.shape[2:4]
        for column in k.loop(columns.start, columns.stop):
            for tap in k.loop(height * width):
                start = [batch, rows.start, *unravel(tap, (height, width)), column]
                prefetches.add(self.body, start, rows.length, axis=1)

    def pack(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        """Transpose a few squares of each tap into scratch, and transform them from there."""
        weight, lanes = self.body.transposed(0, 2, 3, 1, 4), self.lanes
        height, width = weight.shape[1:3]
        channels, dtype = 2 * lanes, dtypes.working(weight.dtype)
        block = BlockLayout.of(height * width, lanes, channels, dtype, panel_columns=lanes)
        squares = block.view(k.scratch(block.size, dtype))

        def read(row: Index, first: Index, y: int, x: Index, channel: Index, _: Mask) -> Register:
            return squares(y * width + x, row, channel - first).load(lanes)

        for column in k.loop(0, columns.length, channels):
            some = Span(column, k.min(columns.length - column, channels), tail=0)
            for top in k.loop(0, rows.length, lanes):
                for offset in k.loop(0, some.length, lanes):
                    for tap in k.loop(height * width):
                        y, x = unravel(tap, (height, width))
                        corner = [batch, y, x, rows.start + top, columns.start + column + offset]
                        read_square(k, weight, corner, rows.length - top, lanes, squares(tap, 0, offset))
                for row in k.loop(k.min(rows.length - top, lanes)):
                    self.transform(k, partial(read, row, column), Span(0, 1), some, (1, channels), view, top + row)


class RowMajorFilterTiles(WinogradTiles):
    """Weights as they are saved: each output channel has its inputs' taps side by side."""

    row_step = 16

    def __init__(self, images: LoopBody, lanes: int, transforms: Sequence[AxisTransform]) -> None:
        super().__init__(images, lanes, transforms)
        self.taps = images.shape[2] * images.shape[3]
        self.matrix = Matrix(_with_taps_in_rows(images), lanes)

    @property
    def cycles(self) -> float:
        return super().cycles + self.matrix.cycles * self.taps / self.planes

    def _taps_of(self, first: Index, count: Index) -> Span:
        return Span(first * self.taps, count * self.taps)

    def prefetch(self, k: Kernel, batch: Index, rows: Span, columns: Span, prefetches: PrefetchLists) -> None:
        self.matrix.prefetch(k, batch, self._taps_of(rows.start, rows.length), columns, prefetches)

    def pack(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        """Transpose the taps of a few rows into scratch, and transform them from there."""
        lanes, dtype = self.lanes, dtypes.working(self.body.dtype)
        channels = min(round_up(self.columns, lanes), CHANNEL_BLOCK)
        block = BlockLayout.of(1, lanes * self.taps, channels, dtype)
        staged = block.view(k.scratch(block.size, dtype))
        for column in k.loop(0, columns.length, channels):
            some = Span(columns.start + column, k.min(columns.length - column, channels))
            for top in k.loop(0, rows.length, lanes):
                count = k.min(rows.length - top, lanes)
                self.matrix.pack(k, batch, self._taps_of(rows.start + top, count), some, staged)
                for row in k.loop(count):
                    for channel in k.loop(0, some.length, lanes):
                        taps, target = staged(0, row * self.taps, channel), view(0, top + row, column + channel)
                        for plane, vector in enumerate(self._transformed(taps, block.row_stride)):
                            (target + plane * view.plane_stride).store(vector)

    def _transformed(self, taps: Pointer, stride: int) -> Iterator[Register]:
        """Each plane of a vector of filters. Tiles share no taps, so all of it stays in registers."""
        height, width = self.body.shape[2:4]
        columns = ([(taps + (y * width + x) * stride).load(self.lanes) for y in range(height)] for x in range(width))
        for row in zip(*(toom_cook.applied(self.down.matrix, column) for column in columns), strict=True):
            yield from toom_cook.applied(self.across.matrix, row)


def _with_taps_in_rows(images: LoopBody) -> LoopBody:
    groups, inputs, height, width, outputs = images.shape
    return images.reshaped(groups, inputs * height * width, outputs)


def filter_tiles(weight: LoopBody, lanes: int, transforms: list[AxisTransform]) -> WinogradTiles:
    """A weight is like a batch of images, one for each input channel, that are each a single tile."""
    images, kind = weight.transposed(0, 3, 1, 2, 4), WinogradTiles
    if is_column_major(weight) and not weight.stores:
        kind = TransposedFilterTiles
    elif images.can_merge((1, 2, 3)) and is_column_major(_with_taps_in_rows(images)) and not weight.stores:
        kind = RowMajorFilterTiles
    return kind(images, lanes, transforms)
