"""The innermost loop of every matrix product: a tile of the result, kept in registers.

It is a function of its own, compiled once for each form and shared by all the kernels that need it.
"""

import functools
from dataclasses import dataclass

from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.builder import Builder
from lionet._engine.devices.cpu.codegen.target import Target
from lionet._engine.devices.cpu.codegen.values import Index, Type

UNROLL = 4


def tile_heights(target: Target) -> dict[int, int]:
    """For each width of a tile, in vectors, the most rows for which there are registers. They all divide 24."""
    widths = range(1, 5 if target.registers >= 32 else 4)
    return {w: max(rows for rows in (4, 6, 8, 12) if (rows + 1) * w + 1 <= target.registers) for w in widths}


@dataclass(frozen=True)
class MicroKernel:
    """void (left, right, result, result_stride, depth, accumulate): result (+)= left x right."""

    dtype: DType
    lanes: int
    rows: int
    vectors: int
    left_strides: tuple[int, int]  # from row to row, and along the depth
    right_stride: int  # along the depth

    @functools.cache  # noqa: B019  (there are few of them, and they are meant to stay)
    def text(self) -> str:
        k = Builder()
        left, right, result = (k.pointer_parameter(self.dtype) for _ in range(3))
        result_stride, depth, accumulate = (k.integer_parameter() for _ in range(3))
        row_stride, depth_stride = self.left_strides
        zero = k.constant(0, Type.of(self.dtype, self.lanes))
        tile = {(row, vector): k.variable(zero) for row in range(self.rows) for vector in range(self.vectors)}

        def add_products(first: Index, count: int) -> None:
            left_now, right_now = left + first * depth_stride, right + first * self.right_stride
            for step in range(count):
                starts = (step * self.right_stride + vector * self.lanes for vector in range(self.vectors))
                columns = [(right_now + start).load(self.lanes) for start in starts]
                for row in range(self.rows):
                    factor = (left_now + (row * row_stride + step * depth_stride)).load()
                    for vector, column in enumerate(columns):
                        tile[row, vector].set(k.multiply_add(column, factor, tile[row, vector].get()))

        unrolled = depth - depth % UNROLL
        for first in k.loop(0, unrolled, UNROLL):
            add_products(first, UNROLL)
        for first in k.loop(unrolled, depth):
            add_products(first, 1)

        # Adding at the end, rather than starting from the result, keeps long sums accurate.

        places = {(row, vector): result + row * result_stride + vector * self.lanes for row, vector in tile}
        with k.when(accumulate.differs(0)):
            for key, place in places.items():
                tile[key].set(tile[key].get() + place.load(self.lanes))
        for key, place in places.items():
            place.store(tile[key].get())
        return k.text()
