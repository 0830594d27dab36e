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
    """How many cache lines a round prefetches: from a list of addresses, and onward from each of two addresses."""

    wishes: int
    left: int
    right: int


@dataclass(frozen=True)
class MicroKernel:
    """result (+)= left x right.

    void (left, right, result, result_stride, depth, accumulate, wishes, left_ahead, right_ahead)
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
        wishes, *ahead = (k.pointer_parameter(dtype) for dtype in (dtypes.int64, dtypes.uint8, dtypes.uint8))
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
            lines = self._lines_for(turn, wishes, ahead)
            for step in range(UNROLL):
                for line in lines[step::UNROLL]:
                    line.prefetch()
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

    def _lines_for(self, turn: Index, wishes: Pointer, ahead: list[Pointer]) -> list[Pointer]:
        listed, *onward = self.appetite
        lines = [wishes.k.pointer(wishes.moved(turn * listed, each).load(), dtypes.uint8) for each in range(listed)]
        for start, count in zip(ahead, onward, strict=True):
            lines += [start.moved(turn * (count * LINE), each * LINE) for each in range(count)]
        return lines
