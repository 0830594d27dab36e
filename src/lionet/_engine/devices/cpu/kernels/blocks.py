"""Cache blocking: partitioning a length into blocks, and a block's layout in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from lionet._engine.core import DType
from lionet._engine.core.sizes import is_multiple, is_static
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE
from lionet._engine.devices.cpu.codegen.values import INT16, Index, Pointer, Register
from lionet._engine.devices.cpu.kernels import bfloat16
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.devices.planned.rounding import ceil_div, round_up


class Span(NamedTuple):
    start: Index
    length: Index
    tail: int | None = None  # if it ends in a partial vector, the length of that, where known; 0 if it never does

    @property
    def stop(self) -> Index:
        return self.start + self.length


@dataclass(frozen=True)
class Partition:
    """A length, cut into blocks of which only the last may be shorter."""

    length: int
    size: int
    lanes: int

    @property
    def count(self) -> int:
        return ceil_div(self.length, self.size)

    def span(self, k: Kernel, block: Index) -> Span:
        if not is_static(self.length, self.size):
            is_whole = is_multiple(self.length, self.lanes) and is_multiple(self.size, self.lanes)
            return Span(block * self.size, k.min(self.length - block * self.size, self.size), 0 if is_whole else None)
        tail = None if self.count > 1 and self.size % self.lanes else self.length % self.lanes
        if self.count == 1:
            return Span(0, self.length, tail)
        start = block * self.size
        return Span(start, k.min(self.length - start, self.size) if self.length % self.size else self.size, tail)

    def pieces(self, piece: int) -> list[int]:
        """All the lengths that come up when each block is cut further into pieces.

        Under a dynamic length, a short piece is computed as a whole one, so blocks must hold whole pieces.
        """
        if not is_static(self.length, self.size):
            return [piece]
        blocks = {self.size, self.length - (self.count - 1) * self.size}
        return sorted({min(block, piece) for block in blocks} | {block % piece for block in blocks} - {0})


@dataclass(frozen=True)
class BlockView:
    """Where the elements of a block are. Call it with a plane, a row and a column."""

    locate: Callable[[Index, Index, Index], Pointer]
    plane_stride: int = 0
    interleave: int = 1  # see `BlockLayout`

    def __call__(self, plane: Index, row: Index, column: Index) -> Pointer:
        return self.locate(plane, row, column)

    def store(self, row: Index, column: Index, vector: Register) -> None:
        """Store a vector of the first plane, in the block's type: of one row, or of pairs from two interleaved rows."""
        if self.interleave > 1 and vector.type.dtype != bfloat16.PAIR:
            pairs = self(0, row - row % self.interleave, column).to(bfloat16.PAIR)
            pairs.store(bfloat16.with_half(pairs.load(vector.type.lanes), vector, row))
        else:
            pointer = self(0, row, column)
            pointer.store(bfloat16.narrow(vector) if pointer.dtype == INT16 and vector.type.is_float else vector)


@dataclass(frozen=True)
class BlockLayout:
    """Planes of rows, with the columns in panels that are each contiguous.

    With an `interleave` of 2 the elements of two rows alternate, as (rows / 2, columns, 2). Only even rows are located.
    """

    planes: int
    rows: int
    panels: int
    panel_columns: int
    row_stride: int
    plane_stride: int
    interleave: int = 1

    @classmethod
    def of(
        cls, planes: int, rows: int, columns: int, dtype: DType, panel_columns: int | None = None, interleave: int = 1
    ) -> Self:
        line, rows = CACHE_LINE // dtype.itemsize, round_up(rows, interleave)
        panels = 1 if panel_columns is None else ceil_div(columns, panel_columns)
        # Strides are odd numbers of cache lines, so that rows and planes spread over the sets of the cache.
        row_stride = panel_columns or (ceil_div(columns * interleave, line) | 1) * line // interleave
        plane_stride = ((ceil_div(panels * rows * row_stride, line) + 1) | 1) * line
        return cls(planes, rows, panels, panel_columns or columns, row_stride, plane_stride, interleave)

    @property
    def size(self) -> int:
        return self.planes * self.plane_stride

    def at(self, start: Pointer, plane: Index, row: Index, column: Index) -> Pointer:
        panel, column = (column // self.panel_columns, column % self.panel_columns) if self.panels > 1 else (0, column)
        column = panel * (self.rows * self.row_stride) + column * self.interleave
        return start.moved(row * self.row_stride, column, plane * self.plane_stride)

    def view(self, start: Pointer) -> BlockView:
        return BlockView(partial(self.at, start), self.plane_stride, self.interleave)
