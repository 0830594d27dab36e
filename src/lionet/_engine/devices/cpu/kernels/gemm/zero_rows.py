"""Skipping whole rows of zeros in A, such as the gradients of padding and of tokens that the loss ignores.

Rows are those of A as it is stored, so they run along K if it is transposed. Nothing is skipped if the block of B holds
a NaN or infinity. So the result has the same bits, but for the sign of a sum that has underflowed to zero.
"""

import functools
from dataclasses import dataclass

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.values import INT16, Index, IRType, Mask, Pointer, Register
from lionet._engine.devices.cpu.kernels import bfloat16

VECTORS = 4  # that are summed at once, to hide the latency of addition


@dataclass(frozen=True)
class ZeroRowSearch:
    """Marks each `group` of rows in a block of A with 1, or with 0 if it can be skipped.

    void (a, lda, rows, columns, b, panel_stride, panel_size, panels, marks, runs)

    `runs` gets the number of runs of marked groups, and then the start and the stop of each. It leaves out a last
    group that is not whole. What lies in the padding of B's panels may keep rows from being skipped.
    """

    dtype: DType
    lanes: int
    group: int
    interleave: int  # of A's rows

    @functools.cache  # noqa: B019  (there are few of them, and they are meant to stay)
    def text(self) -> str:
        k = IRBuilder()
        a = k.pointer_parameter(self.dtype)
        lda, rows, columns = (k.integer_parameter() for _ in range(3))
        b = k.pointer_parameter(self.dtype)
        panel_stride, panel_size, panels = (k.integer_parameter() for _ in range(3))
        marks, runs = (k.pointer_parameter(dtypes.int64) for _ in range(2))

        with k.when(self._mark(k, marks, a, lda, rows, columns)):
            for panel in k.loop(panels):
                with k.when((~self._magnitudes(k, b + panel * panel_stride, panel_size).is_finite()).any()):
                    for first in k.loop(0, rows, self.group):
                        (marks + first // self.group).store(1)
        _list_runs(k, marks, rows // self.group, runs)
        return k.text()

    def _mark(self, k: IRBuilder, marks: Pointer, a: Pointer, lda: Index, rows: Index, columns: Index) -> Register:
        """Gives whether any group is all zeros."""
        all_marked, length = k.variable(k.index(1)), columns * self.interleave
        for first in k.loop(0, rows, self.group):
            is_nonzero = k.variable(_load(a + first * lda, 1, None).differs(0))  # which nearly always settles it
            with k.when(~is_nonzero.get()):
                for row in k.loop(first, k.min(first + self.group, rows), self.interleave):
                    is_nonzero.set(is_nonzero.get() | self._magnitudes(k, a + row * lda, length).differs(0).any())
            mark = is_nonzero.get().converted("zext", dtypes.int64)
            (marks + first // self.group).store(mark)
            all_marked.set(all_marked.get() & mark)
        return all_marked.get().equals(0)

    def _magnitudes(self, k: IRBuilder, start: Pointer, count: Index) -> Register:
        """Partial sums of the absolute values of `count` elements."""
        lanes = VECTORS * self.lanes
        total = k.variable(k.constant(0, IRType.of(dtypes.float32 if self.dtype == INT16 else self.dtype, lanes)))
        for first, inside in k.vectors(count, lanes):
            total.set(total.get() + k.intrinsic("fabs", _load(start + first, lanes, inside)))
        return total.get()


def _list_runs(k: IRBuilder, marks: Pointer, groups: Index, runs: Pointer) -> None:
    bounds, count = runs + 1, k.variable(k.index(0))  # of the bounds so far, which is odd within a run
    for group in k.loop(groups):
        (bounds + count.get()).store(k.index(group))
        count.set(count.get() + ((marks + group).load() ^ (count.get() & 1)))
    (bounds + count.get()).store(k.index(groups))
    runs.store((count.get() + 1) // 2)


def _load(pointer: Pointer, lanes: int, mask: Mask) -> Register:
    values = pointer.load(lanes, mask)
    return bfloat16.widen(values) if pointer.dtype == INT16 else values
