"""im2col as a GEMM's operand A. The matrix is implicit: only the blocks that a task packs ever exist."""

import math
from collections.abc import Iterator

from lionet._engine.devices.cpu.codegen.values import Index, Register, both
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import BlockView, Span
from lionet._engine.devices.cpu.kernels.gemm.operands import GemmOperand, runs
from lionet._engine.devices.cpu.kernels.gemm.prefetch import PrefetchLists
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, unravel
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxes
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import LoopBody


class Im2col(GemmOperand):
    """A row for each output pixel, with the pixels under it side by side.

    A row is copied in *segments*. A segment is one pixel's channels or, when there are too few of them to fill
    vectors, all the pixels under one row of the window, which lie together in memory.
    """

    algorithm = "im2col GEMM"

    def __init__(self, images: LoopBody, axes: ImageAxes, lanes: int) -> None:
        self.down, self.across = down, across = axes
        self.batches, self.images, height, width, self.channels = images.shape
        self.rows = self.images * down.outputs * across.outputs
        self.columns = down.size * across.size * self.channels
        self.joins_pixels = bool(self.channels % lanes) and across.dilation == 1 and images.can_merge((3, 4))
        self.segment = self.channels * (across.size if self.joins_pixels else 1)
        if self.joins_pixels:
            images = images.reshaped(self.batches, self.images, height, 1, width * self.channels)
        super().__init__(images, lanes)

    @property
    def cycles(self) -> float:
        vectors = ceil_div(self.segment, self.lanes)
        return (vectors * super().cycles + 3) * self.lanes / self.segment

    def overrun(self, columns: int) -> int:
        """Each segment is written in whole vectors, from wherever in a vector of the block it happens to begin."""
        return self.lanes if self.segment % self.lanes else self.lanes - math.gcd(columns, self.lanes)

    def prefetch(self, k: Kernel, batch: Index, rows: Span, columns: Span, prefetches: PrefetchLists) -> None:
        if self.joins_pixels:  # so few bytes that the processor's own prefetching keeps up
            return
        down, across = self.down, self.across
        for line, first_x, stop_x in runs(k, rows, across.outputs, self.rows):
            image, y = unravel(line, (self.images, down.outputs))
            for tap, start, stop in runs(k, columns, self.channels, self.columns):
                tap_y, tap_x = unravel(tap, (down.size, across.size))
                for x in k.loop(first_x, stop_x):
                    pixel = [down.pixel(k, y, tap_y)[0], across.pixel(k, x, tap_x)[0]]
                    prefetches.add(self.body, [batch, image, *pixel, start], stop - start)

    def prefetch_bytes(self, rows: int, columns: int) -> int:
        return 0 if self.joins_pixels else super().prefetch_bytes(rows, columns)

    def pack(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        down, across = self.down, self.across
        segments_across = 1 if self.joins_pixels else across.size
        tail = 0 if columns.tail == 0 and self.segment % self.lanes == 0 else None
        for line, first_x, stop_x in runs(k, rows, across.outputs, self.rows):
            image, y = unravel(line, (self.images, down.outputs))
            for segment, start, stop in runs(k, columns, self.segment, self.columns):
                tap_y, tap_x = unravel(segment, (down.size, segments_across))
                pixel_y, is_inside = down.pixel(k, y, tap_y)
                target = segment * self.segment + start - columns.start
                for first, last, is_at_edge in self._edges_and_interior(k, first_x, stop_x):
                    for x in k.loop(first, last):
                        for offset, mask in k.vectors(stop - start, self.lanes, tail):
                            at = At([batch, image, pixel_y, 0, start + offset], self.lanes, mask)
                            vector = self._read(k, at, x, tap_x, is_at_edge).or_zero(is_inside)
                            view.store(line * across.outputs + x - rows.start, target + offset, vector)

    def _edges_and_interior(self, k: Kernel, first: Index, stop: Index) -> Iterator[tuple[Index, Index, bool]]:
        """Splits the outputs from `first` to `stop` by whether their windows reach into the padding."""
        if self.across.is_unpadded or not self.joins_pixels:
            yield first, stop, not self.across.is_unpadded
            return
        left, right = self.across.interior
        yield first, k.min(stop, left), True
        yield k.max(first, left), k.min(stop, right), False
        yield k.max(first, right), stop, True

    def _read(self, k: Kernel, at: At, x: Index, tap_x: Index, is_at_edge: bool) -> Register:
        """`at` has the row of the image, and the offset in the segment."""
        across, (*line, _, offset) = self.across, at.start
        if not self.joins_pixels:
            pixel_x, is_inside = across.pixel(k, x, tap_x)
            return loop_bodies.read(k, self.body, at._replace(start=[*line, pixel_x, offset])).or_zero(is_inside)
        first, is_inside = k.index((across.start + x * across.stride) * self.channels + offset), None
        if is_at_edge:
            before_end = k.first_lanes(across.pixels * self.channels - first, self.lanes)
            is_inside = both(at.mask, before_end & ~k.first_lanes(-first, self.lanes))
            at = at._replace(mask=is_inside)
        return loop_bodies.read(k, self.body, at._replace(start=[*line, 0, first])).or_zero(is_inside)
