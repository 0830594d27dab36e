"""The GEMM micro-kernel: an MR x NR tile of C, accumulated in registers by rank-1 updates.

It is a function of its own, compiled once for each variant and shared by all the kernels that need it.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE, Target
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer

UNROLL = 4  # steps along K in one iteration of the loop
MR_MULTIPLE = 24  # every MR divides it


def mr_by_width(target: Target) -> dict[int, int]:
    """For each NR, in vectors, the largest MR that fits the registers."""
    widths = range(1, 5 if target.registers >= 32 else 4)
    return {w: max(mr for mr in (4, 6, 8, 12) if (mr + 1) * w + 1 <= target.registers) for w in widths}


class PrefetchRate(NamedTuple):
    """Cache lines that an iteration prefetches: from each of the two prefetch lists, and from the next A and B."""

    to_read: int
    to_write: int
    a: int
    b: int


@dataclass(frozen=True)
class MicroKernel:
    """C = A x B, or C += A x B.

    void (a, b, c, ldc, kc, accumulate, to_read, to_write, next_a, next_b)
    """

    dtype: DType
    lanes: int
    mr: int
    nr_vectors: int
    a_strides: tuple[int, int]  # along M, and along K
    b_stride: int  # along K
    prefetch_rate: PrefetchRate

    @functools.cache  # noqa: B019  (there are few of them, and they are meant to stay)
    def text(self) -> str:
        k = IRBuilder()
        a, b, c = (k.pointer_parameter(self.dtype) for _ in range(3))
        ldc, kc, accumulate = (k.integer_parameter() for _ in range(3))
        lists = [k.pointer_parameter(dtypes.int64) for _ in range(2)]
        ahead = [k.pointer_parameter(dtypes.uint8) for _ in range(2)]
        row_stride, k_stride = self.a_strides
        zero = k.constant(0, IRType.of(self.dtype, self.lanes))
        tile = {(row, vector): k.variable(zero) for row in range(self.mr) for vector in range(self.nr_vectors)}

        def rank_one_update(first: Index, step: int) -> None:
            a_now, b_now = a + first * k_stride, b + first * self.b_stride
            starts = (step * self.b_stride + vector * self.lanes for vector in range(self.nr_vectors))
            columns = [(b_now + start).load(self.lanes) for start in starts]
            for row in range(self.mr):
                element = (a_now + (row * row_stride + step * k_stride)).load()
                for vector, column in enumerate(columns):
                    tile[row, vector].set(k.fma(column, element, tile[row, vector].get()))

        for iteration in k.loop(kc // UNROLL):
            lines = self._lines_for(k, iteration, lists, ahead)
            for step in range(UNROLL):
                for line, to_write in lines[step::UNROLL]:
                    line.prefetch(to_write=to_write)
                rank_one_update(iteration * UNROLL, step)
        for first in k.loop(kc - kc % UNROLL, kc):
            rank_one_update(first, 0)

        # Adding at the end, rather than starting from C, keeps long sums accurate.
        pointers = {(row, vector): c + row * ldc + vector * self.lanes for row, vector in tile}
        with k.when(accumulate.differs(0)):
            for key, pointer in pointers.items():
                tile[key].set(tile[key].get() + pointer.load(self.lanes))
        for key, pointer in pointers.items():
            pointer.store(tile[key].get())
        return k.text()

    def _lines_for(
        self, k: IRBuilder, iteration: Index, lists: list[Pointer], ahead: list[Pointer]
    ) -> list[tuple[Pointer, bool]]:
        """What an iteration prefetches, and for each line whether it will be written."""
        lines = []
        for entries, count, to_write in zip(lists, self.prefetch_rate[:2], (False, True), strict=True):
            addresses = (entries.moved(iteration * count, each).load() for each in range(count))
            lines += [(k.pointer(address, dtypes.uint8), to_write) for address in addresses]
        for start, count in zip(ahead, self.prefetch_rate[2:], strict=True):
            lines += [
                (start.moved(iteration * (count * CACHE_LINE), each * CACHE_LINE), False) for each in range(count)
            ]
        return lines
