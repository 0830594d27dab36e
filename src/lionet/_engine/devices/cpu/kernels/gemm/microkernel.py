"""The GEMM micro-kernel: an MR x NR tile of C, accumulated in registers by rank-1 updates.

It is a function of its own, compiled once for each variant and shared by all the kernels that need it.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE, Target
from lionet._engine.devices.cpu.codegen.units import Unit
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer, Register
from lionet._engine.devices.cpu.kernels.bfloat16 import PAIR, with_half
from lionet._engine.devices.cpu.kernels.elementwise import stored_as

UNROLL = 4  # steps along K, each of as many terms as the unit takes, in one iteration of the loop
MR_MULTIPLE = 24  # every MR divides it


def mr_by_width(target: Target, unit: Unit | None = None) -> dict[int, int]:
    """For each NR, in vectors, the largest MR that fits the registers."""
    widths = range(1, 5 if target.registers >= 32 else 4)
    heights = [mr for mr in (4, 6, 8, 12) if unit is None or mr <= unit.max_mr]
    return {w: max(mr for mr in heights if (mr + 1) * w + 1 <= target.registers) for w in widths}


class PrefetchRate(NamedTuple):
    """Cache lines that an iteration prefetches: from each of the two prefetch lists, and from the next A and B."""

    to_read: int
    to_write: int
    a: int
    b: int


@dataclass(frozen=True)
class MicroKernel:
    """C = A x B, or C += A x B.

    void (a, b, c, ldc, kc, accumulate, to_read, to_write, next_a, next_b[, runs])

    The unit gives the types and the interleave of K. If it takes pairs, the two terms of one lie side by side in A and
    in B. Where `kc` is odd, the other half of A's last pair is not read, and that of B's may hold anything.
    With `has_gaps`, its unrolled loop does only the iterations in the `runs` that a `ZeroRowSearch` has listed.
    """

    unit: Unit
    lanes: int
    mr: int
    nr_vectors: int
    a_strides: tuple[int, int]  # along M, and along K
    b_stride: int  # along K
    prefetch_rate: PrefetchRate
    has_gaps: bool = False
    prefetches_tiles: bool = False  # its own of C, and the next one's rows of A, into the first-level cache

    @functools.cache  # noqa: B019  (there are few of them, and they are meant to stay)
    def text(self) -> str:
        k, unit, interleave = IRBuilder(), self.unit, self.unit.interleave
        a, b, c = (k.pointer_parameter(stored_as(dtype)) for dtype in (unit.operand, unit.operand, unit.accumulator))
        ldc, kc, accumulate = (k.integer_parameter() for _ in range(3))
        lists = [k.pointer_parameter(dtypes.int64) for _ in range(2)]
        ahead = [k.pointer_parameter(dtypes.uint8) for _ in range(2)]
        row_stride, k_stride = self.a_strides
        zero = k.constant(0, IRType.of(unit.accumulator, self.lanes))
        tile = {(row, vector): k.variable(zero) for row in range(self.mr) for vector in range(self.nr_vectors)}

        lane = PAIR if interleave > 1 else unit.operand

        def update(first: Index, offset: int, *, is_half: bool = False) -> None:
            a_now, b_now = a + first * k_stride, b + first * self.b_stride
            starts = (offset * self.b_stride + vector * self.lanes * interleave for vector in range(self.nr_vectors))
            columns = [(b_now + start).to(lane).load(self.lanes) for start in starts]
            columns = [column & 0xFFFF for column in columns] if is_half else columns
            for row in range(self.mr):
                pointer = a_now + (row * row_stride + offset * k_stride)
                element = pointer.load().converted("zext", lane) if is_half else pointer.to(lane).load()
                for vector, column in enumerate(columns):
                    tile[row, vector].set(unit.multiply_add(column, element, tile[row, vector].get()))

        unrolled, paired = UNROLL * interleave, kc - kc % interleave
        pointers = {(row, vector): c + row * ldc + vector * self.lanes for row, vector in tile}
        for row in range(self.mr) if self.prefetches_tiles else ():
            for vector in {0, self.nr_vectors - 1}:
                pointers[row, vector].prefetch(to_l1=True)
        for iteration in _iterations_in_runs(k) if self.has_gaps else k.loop(kc // unrolled):
            start = iteration * unrolled
            entries = [each + iteration * count for each, count in zip(lists, self.prefetch_rate[:2], strict=True)]
            lines = lines_to_prefetch(k, self.prefetch_rate, iteration, entries, ahead)
            for step in range(UNROLL):
                for line, to_write in lines[step::UNROLL]:
                    line.prefetch(to_write=to_write)
                if self.prefetches_tiles and step < self.mr:
                    (a + start * k_stride + (self.mr + step) * row_stride).prefetch(to_l1=True)
                update(start, step * interleave)
        for first in k.loop(kc - kc % unrolled, paired, interleave):
            update(first, 0)
        if interleave > 1:
            with k.when(paired < kc):
                update(k.pinned(paired), 0, is_half=True)

        # Adding at the end, rather than starting from C, keeps long sums accurate.
        with k.when(accumulate.differs(0)):
            for key, pointer in pointers.items():
                tile[key].set(tile[key].get() + pointer.load(self.lanes))
        for key, pointer in pointers.items():
            pointer.store(tile[key].get())
        return k.text()


def _iterations_in_runs(k: IRBuilder) -> Iterator[Index]:
    """A loop within each run. To look up every iteration in a list would delay its loads."""
    runs = k.pointer_parameter(dtypes.int64)
    for run in k.loop(runs.load()):
        yield from k.loop((runs + 2 * run + 1).load(), (runs + 2 * run + 2).load())


def lines_to_prefetch(
    k: IRBuilder, rate: PrefetchRate, iteration: Index, entries: list[Pointer], ahead: list[Pointer]
) -> list[tuple[Pointer, bool]]:
    """What an iteration prefetches, and for each line whether it will be written. `entries` are its own."""
    lines = []
    for first, count, to_write in zip(entries, rate[:2], (False, True), strict=True):
        lines += [(k.pointer((first + each).load(), dtypes.uint8), to_write) for each in range(count)]
    for start, count in zip(ahead, rate[2:], strict=True):
        lines += [(start.moved(iteration * (count * CACHE_LINE), each * CACHE_LINE), False) for each in range(count)]
    return lines


def running_sums(
    k: IRBuilder, unit: Unit, terms: Iterator[tuple[Register, Register]], zero: Register
) -> Iterator[Register]:
    """For each of the `terms`, from A and B, the bits that the micro-kernel would give if K ended there."""
    total = k.variable(zero)
    if unit.interleave == 1:
        for a, b in terms:
            total.set(unit.multiply_add(b, a, total.get()))
            yield total.get()
        return
    count, pairs = k.variable(k.index(0)), [k.variable(zero.bits_as(PAIR)) for _ in range(2)]
    for term in terms:
        position = count.get()
        is_second = (position % 2).equals(1)
        for pair, number in zip(pairs, term, strict=True):
            pair.set(with_half(pair.get().or_zero(is_second), number, position))
        so_far = unit.multiply_add(pairs[1].get(), pairs[0].get(), total.get())
        total.set(k.select(is_second, so_far, total.get()))
        count.set(position + 1)
        yield so_far
