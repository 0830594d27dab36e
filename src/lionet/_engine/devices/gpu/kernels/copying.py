"""Kernels that move data: slice assignment, bounds checks, gather and scatter, and cumulative sums."""

import math
from functools import partial

from lionet._engine.core import dtypes
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.lowered import STATUS, GpuLowered
from lionet._engine.devices.gpu.kernels.pointwise import pointwise
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.arithmetic import Add
from lionet._engine.ops.lookup import AddRows, CheckRange, IndexPut, Scatter, Take
from lionet._engine.ops.reductions import CumulativeSum
from lionet._engine.ops.views import Overwrite

STATUS_BYTES = 16


def overwrite(lowered: GpuLowered, op: Overwrite, fusion: Fusion) -> None:
    _copy_whole(lowered, fusion)
    pointwise(lowered, fusion.operands[1].stored_to(fusion.epilogue.within(op.region).stores[0].target), fusion.order)


def _copy_whole(lowered: GpuLowered, fusion: Fusion) -> None:
    if not fusion.in_place:
        pointwise(lowered, fusion.operands[0].stored_to(fusion.epilogue.stores[0].target), fusion.order)


def check_range(lowered: GpuLowered, op: CheckRange, fusion: Fusion) -> None:
    """One work-group copies the indices, and its first thread writes the status."""
    (numbers,), result = fusion.operands, fusion.epilogue
    with lowered.kernel("check range", 1, numbers.size, make_error=partial(op.error, shape=result.shape)) as k:
        low, high = k.argument(op.allowed.start, "i64"), k.argument(op.allowed.stop, "i64")
        count = k.argument(result.size)
        first, firsts = k.let(count), k.array("idx", k.threads, shared=True)
        with k.loop(count, "THREAD", k.threads) as position:
            index = k.unravel(position, result.shape)
            number = loop_bodies.read(k, numbers, index)
            loop_bodies.write(k, result, index, [number])
            with k.when(f"({number} < {low} || {number} >= {high})", f"{position} < {first}"):
                k.do(f"{first} = {position}")
        k.do(f"{firsts}[THREAD] = {first}")
        k.barrier()
        with k.when("THREAD == 0"):
            with k.loop(k.threads) as thread, k.when(f"{firsts}[{thread}] < {first}"):
                k.do(f"{first} = {firsts}[{thread}]")
            status = k.buffer(STATUS, "i64", STATUS_BYTES, written=True)
            k.do(f"{status}[0] = {first} < {count} ? {first} : -1")
            with k.when(f"{first} < {count}"):
                k.do(f"{status}[1] = {loop_bodies.read(k, numbers, k.unravel(first, result.shape))}")


def take(lowered: GpuLowered, op: Take, fusion: Fusion) -> None:
    (table, rows), result = fusion.operands, fusion.epilogue
    with lowered.each("take rows", result.size) as (k, flat):
        position, *column = k.unravel(flat, result.shape)
        value = loop_bodies.read(k, table, [_row_number(k, rows, position, table.shape[0]), *column])
        loop_bodies.write(k, result, [position, *column], [value])


def scatter(lowered: GpuLowered, op: Scatter | IndexPut, fusion: Fusion) -> None:
    """A thread owns one column of a strided set of rows, and goes through all the values in order.

    So no two threads write to one element, and sums need no atomic additions, whose order would be left to chance.
    """
    (table, rows, values), result = fusion.operands, fusion.epilogue
    if isinstance(op, AddRows) and dtypes.accumulator(table.dtype, rows.size) != table.dtype:
        _segmented_sum(lowered, fusion)
        return
    _copy_whole(lowered, fusion)
    indexed = result.shape[:1]
    if isinstance(op, IndexPut):
        result = result.within(op.region).transposed(*op.order)
        indexed = result.shape[: len(op.axes)]
    target, height, width = result.stores[0].target, math.prod(indexed), values.size // rows.size
    partitions = _count_partitions(lowered, rows, height, width)
    with lowered.each("scatter rows", partitions * width, values.size) as (k, flat):
        own, *column = k.unravel(flat, [partitions, *values.shape[1:]])
        with k.loop(k.argument(rows.size)) as position:
            row = _row_number(k, rows, position, height)
            with k.when(f"{row} % {k.number(partitions)} == {own}"):
                value = loop_bodies.read(k, values, [position, *column])
                place = [*k.unravel(row, indexed), *column]
                if isinstance(op, AddRows):
                    old = loop_bodies.load(k, result, target, place)
                    value = elementwise.apply(k, Add(), target.dtype, old, value)
                loop_bodies.store(k, result, target, place, value)


def _count_partitions(lowered: GpuLowered, rows: LoopBody, height: int, width: int) -> int:
    """Into how many partitions the rows are divided, if each takes `width` threads."""
    threads = 1 if lowered.target.is_cpu else lowered.target.saturating_groups * lowered.target.threads
    return max(min(threads // width, height, rows.size), 1)


def _segmented_sum(lowered: GpuLowered, fusion: Fusion) -> None:
    """For sums that need a wider accumulator. Each row gets a linked list of the positions that index it.

    Then a thread for each element of the result follows its row's list, and rounds its sum once.
    """
    (table, rows, values), result = fusion.operands, fusion.epilogue
    height, count = table.shape[0], rows.size
    nbytes = (height + count) * dtypes.int64.itemsize
    links = lowered.temporary(nbytes)  # each row's first position, then each position's successor; -1 ends a list
    lowered.allow_indices(height + count)
    partitions = _count_partitions(lowered, rows, height, lowered.target.threads)
    with lowered.each("group rows", partitions, count) as (k, own):
        firsts = k.buffer(links, "i64", nbytes, written=True)
        successors, last = f"({firsts} + {k.argument(height)})", k.argument(count - 1)
        with k.loop(k.argument(height), own, k.number(partitions)) as row:
            k.do(f"{firsts}[{row}] = -1")
        with k.loop(k.argument(count)) as from_end:
            position = k.let(f"{last} - {from_end}")
            row = _row_number(k, rows, position, height)
            with k.when(f"{row} % {k.number(partitions)} == {own}"):
                k.do(f"{successors}[{position}] = {firsts}[{row}]")
                k.do(f"{firsts}[{row}] = {position}")
    with lowered.each("sum rows", result.size, values.size) as (k, flat):
        firsts = k.buffer(links, "i64", nbytes)
        row, *column = index = k.unravel(flat, result.shape)
        total = elementwise.Total(k, table.dtype, loop_bodies.read(k, table, index))
        with k.traverse(f"{firsts}[{row}]", f"({firsts} + {k.argument(height)})") as position:
            total.add(loop_bodies.read(k, values, [position, *column]))
        loop_bodies.write(k, result, index, [total.value])


def _row_number(k: GpuKernel, rows: LoopBody, position: str, height: int) -> str:
    """A failed check is reported only after later kernels have run, so these must stay within the table."""
    row = loop_bodies.read(k, rows, [position])
    return k.let(f"{row} >= 0 && {row} < {k.argument(height)} ? {row} : 0")


def cumulative_sum(lowered: GpuLowered, op: CumulativeSum, fusion: Fusion) -> None:
    (x,), result = fusion.operands, fusion.epilogue
    is_widened = dtypes.is_float(x.dtype) and lowered.target.has_float64
    dtype, axis = dtypes.float64 if is_widened else dtypes.working(x.dtype), op.axis % len(x.shape)
    with lowered.each("cumulative sum", x.size // x.shape[axis], x.size) as (k, flat):
        index = k.unravel(flat, [1 if each == axis else length for each, length in enumerate(x.shape)])
        total = elementwise.Total(k, dtype, "0")
        with k.loop(k.argument(x.shape[axis])) as index[axis]:
            total.add(loop_bodies.read(k, x, index))
            loop_bodies.write(k, result, index, [total.value])
