"""The innermost loop of every matrix product: a tile of the result, kept in registers.

It is a function of its own, compiled once for each form and shared by all the kernels that need it.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.builder import Builder
from lionet._engine.devices.cpu.codegen.target import LINE, Target
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Type

UNROLL = 4  # steps along the depth in one round of the loop


def tile_heights(target: Target) -> dict[int, int]:
    """For each width of a tile, in vectors, the most rows for which there are registers. They all divide 24."""
    widths = range(1, 5 if target.registers >= 32 else 4)
    return {w: max(rows for rows in (4, 6, 8, 12) if (rows + 1) * w + 1 <= target.registers) for w in widths}


class Appetite(NamedTuple):
    """How many cache lines a round prefetches: from each of two lists, and onward from each of two addresses."""

    to_read: int
    to_write: int
    left: int
    right: int


@dataclass(frozen=True)
class MicroKernel:
    """result (+)= left x right.

    void (left, right, result, result_stride, depth, accumulate, to_read, to_write, left_ahead, right_ahead)
    """

    dtype: DType
    lanes: int
    rows: int
    vectors: int
    left_strides: tuple[int, int]  # from row to row, and along the depth
    right_stride: int  # along the depth
    appetite: Appetite

    @functools.cache  # noqa: B019  (there are few of them, and they are meant to stay)
    def text(self) -> str:
        k = Builder()
        left, right, result = (k.pointer_parameter(self.dtype) for _ in range(3))
        result_stride, depth, accumulate = (k.integer_parameter() for _ in range(3))
        lists = [k.pointer_parameter(dtypes.int64) for _ in range(2)]
        ahead = [k.pointer_parameter(dtypes.uint8) for _ in range(2)]
        row_stride, depth_stride = self.left_strides
        zero = k.constant(0, Type.of(self.dtype, self.lanes))
        tile = {(row, vector): k.variable(zero) for row in range(self.rows) for vector in range(self.vectors)}

        def add_products(first: Index, step: int) -> None:
            left_now, right_now = left + first * depth_stride, right + first * self.right_stride
            starts = (step * self.right_stride + vector * self.lanes for vector in range(self.vectors))
            columns = [(right_now + start).load(self.lanes) for start in starts]
            for row in range(self.rows):
                factor = (left_now + (row * row_stride + step * depth_stride)).load()
                for vector, column in enumerate(columns):
                    tile[row, vector].set(k.multiply_add(column, factor, tile[row, vector].get()))

        for turn in k.loop(depth // UNROLL):
            lines = self._lines_for(k, turn, lists, ahead)
            for step in range(UNROLL):
                for line, to_write in lines[step::UNROLL]:
                    line.prefetch(to_write=to_write)
                add_products(turn * UNROLL, step)
        for first in k.loop(depth - depth % UNROLL, depth):
            add_products(first, 0)

        # Adding at the end, rather than starting from the result, keeps long sums accurate.
        places = {(row, vector): result + row * result_stride + vector * self.lanes for row, vector in tile}
        with k.when(accumulate.differs(0)):
            for key, place in places.items():
                tile[key].set(tile[key].get() + place.load(self.lanes))
        for key, place in places.items():
            place.store(tile[key].get())
        return k.text()

    def _lines_for(
        self, k: Builder, turn: Index, lists: list[Pointer], ahead: list[Pointer]
    ) -> list[tuple[Pointer, bool]]:
        """What a round prefetches, and for each line whether it will be written."""
        lines = []
        for entries, count, to_write in zip(lists, self.appetite[:2], (False, True), strict=True):
            addresses = (entries.moved(turn * count, each).load() for each in range(count))
            lines += [(k.pointer(address, dtypes.uint8), to_write) for address in addresses]
        for start, count in zip(ahead, self.appetite[2:], strict=True):
            lines += [(start.moved(turn * (count * LINE), each * LINE), False) for each in range(count)]
        return lines
