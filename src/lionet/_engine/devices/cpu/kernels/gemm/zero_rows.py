"""Skipping whole rows of zeros in A, such as the gradients of padding and of tokens that the loss ignores.

Rows are those of A as it is stored, so they run along K if it is transposed. Nothing is skipped if the block of B holds
a NaN or infinity. So the result has the same bits, but for the sign of a sum that has underflowed to zero.
"""

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import INT16, Index, IRType, Mask, Pointer, Register
from lionet._engine.devices.cpu.kernels import bfloat16
from lionet._engine.devices.cpu.kernels.blocks import BlockView
from lionet._engine.devices.cpu.kernels.lowered import Kernel

VECTORS = 4  # that are summed at once, to hide the latency of addition


def mark_nonzero_groups(
    k: Kernel, marks: Pointer, a: BlockView, rows: Index, columns: Index, group: int, lanes: int
) -> Register:
    """Mark each `group` of rows with 1, or with 0 if it is all zeros. Return whether any is."""
    all_marked, length = k.variable(k.index(1)), columns * a.interleave
    for first in k.loop(0, rows, group):
        is_nonzero = k.variable(_load(a(0, first, 0), 1, None).differs(0))  # which nearly always settles it
        with k.when(~is_nonzero.get()):
            for row in k.loop(first, k.min(first + group, rows), a.interleave):
                is_nonzero.set(is_nonzero.get() | _magnitudes(k, a(0, row, 0), length, lanes).differs(0).any())
        mark = is_nonzero.get().converted("zext", dtypes.int64)
        (marks + first // group).store(mark)
        all_marked.set(all_marked.get() & mark)
    return all_marked.get().equals(0)


def may_not_be_finite(k: Kernel, b: BlockView, kc: Index, columns: Index, nr: int, lanes: int) -> Register:
    """Of a packed block of B. What lies in its padding may cause a false alarm."""
    rows = (kc + b.interleave - 1) // b.interleave * b.interleave
    is_found = k.variable(k.constant(0, IRType.of(dtypes.bool_, 1)))
    for column in k.loop(0, columns, nr):
        is_found.set(is_found.get() | (~_magnitudes(k, b(0, 0, column), rows * nr, lanes).is_finite()).any())
    return is_found.get()


def list_marked(k: Kernel, marks: Pointer, groups: Index) -> Register:
    """Replace the marks by the numbers of the marked groups, and return how many those are."""
    count = k.variable(k.index(0))
    for group in k.loop(groups):
        mark = (marks + group).load()
        (marks + count.get()).store(k.index(group))
        count.set(count.get() + mark)
    return count.get()


def _magnitudes(k: Kernel, start: Pointer, count: Index, lanes: int) -> Register:
    """Partial sums of the absolute values of `count` elements."""
    dtype = dtypes.float32 if start.dtype == INT16 else start.dtype
    total = k.variable(k.constant(0, IRType.of(dtype, VECTORS * lanes)))
    for first, inside in k.vectors(count, VECTORS * lanes):
        total.set(total.get() + k.intrinsic("fabs", _load(start + first, VECTORS * lanes, inside)))
    return total.get()


def _load(pointer: Pointer, lanes: int, mask: Mask) -> Register:
    values = pointer.load(lanes, mask)
    return bfloat16.widen(values) if pointer.dtype == INT16 else values
