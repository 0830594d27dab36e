"""Data movement kernels: slice assignment, and gather and scatter of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import Shape, dtypes
from lionet._engine.core.sizes import maximum, minimum, opaque
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered, unravel
from lionet._engine.devices.cpu.kernels.pointwise import MANY_TASKS, MAX_TASKS, pointwise
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.lookup import AddRows, CheckRange, IndexPut, Scatter, Take
from lionet._engine.ops.views import Overwrite

TASK_ELEMENTS = 1 << 13
NARROW_BELOW = 16  # columns
CACHED_ELEMENTS = 1 << 18
_bit_length = opaque(int.bit_length)
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)  # 2**64 over the golden ratio, as a signed number


def overwrite(lowered: Lowered, op: Overwrite, fusion: Fusion) -> None:
    _copy_whole(lowered, fusion)
    pointwise(lowered, fusion.operands[1].stored_to(fusion.epilogue.within(op.region).stores[0].target), fusion.order)


def index_put(lowered: Lowered, op: IndexPut, fusion: Fusion) -> None:
    (_, rows, values), result = fusion.operands, fusion.epilogue.within(op.region).transposed(*op.order)
    if len(values.shape) == 1:
        values, result = _with_columns(values), result.reshaped(*result.shape, 1)
    _copy_whole(lowered, fusion)
    _scatter_in_order(lowered, op, rows, values, result)


def _copy_whole(lowered: Lowered, fusion: Fusion) -> None:
    if not fusion.in_place:
        pointwise(lowered, fusion.operands[0].stored_to(fusion.epilogue.stores[0].target), fusion.order)


@dataclass(frozen=True)
class _RangeFault:
    """A record and no closure, so that a template fills in the shape."""

    op: CheckRange
    shape: Shape

    def __call__(self, value: int, position: int) -> Exception:
        return self.op.error(value, position, self.shape)


def check_range(lowered: Lowered, op: CheckRange, fusion: Fusion) -> None:
    numbers, result = (body.reshaped(*body.shape, 1) for body in (*fusion.operands, fusion.epilogue))
    with lowered.kernel("check range", tasks=1) as k:
        k.is_generic = True
        lengths: list[Index] = [k.argument(length) for length in numbers.shape[:-1]]
        low, high, last = (k.argument(each) for each in (op.allowed.start, op.allowed.stop, numbers.size - 1))
        for from_end in k.loop(last + 1):  # backwards, so that the first fault is the one that stays
            position = last - from_end
            at = At(unravel(position, [*lengths, 1]), 1)
            number = loop_bodies.read(k, numbers, at)
            with k.when((number < low) | (number >= high)):
                k.record_fault(number, position, _RangeFault(op, fusion.epilogue.shape))
            loop_bodies.write(k, result, at, [number])


def take(lowered: Lowered, op: Take, fusion: Fusion) -> None:
    table, rows = fusion.operands
    table, result = _with_columns(table), _with_columns(fusion.epilogue)
    count = result.shape[0]
    share = maximum(TASK_ELEMENTS * count // result.size, ceil_div(count, MAX_TASKS), 1)
    with lowered.kernel("take rows", ceil_div(count, share)) as k:
        first = k.task * k.argument(share)
        for position in k.loop(first, k.min(first + k.argument(share), k.argument(count))):
            row = _row_number(k, rows, position, table.shape[0])
            for at in _row_vectors(k, table):
                value = loop_bodies.read(k, table, at._replace(start=[row, *at.start]))
                loop_bodies.write(k, result, at._replace(start=[position, *at.start]), [value])


def scatter(lowered: Lowered, op: Scatter, fusion: Fusion) -> None:
    """Sums that the table's own type would spoil are made in a wider copy of it, or else one row at a time."""
    table, rows, values = fusion.operands
    values, result = _with_columns(values), _with_columns(fusion.epilogue)
    dtype = dtypes.accumulator(table.dtype, rows.size) if isinstance(op, AddRows) else table.dtype
    if dtype == table.dtype:
        _copy_whole(lowered, fusion)
        _scatter_in_order(lowered, op, rows, values, result)
    elif _is_cheap_to_widen(result.shape[0], result.size, values.size):
        sums = lowered.dense_temporary(result.shape, dtype)
        widened = _with_columns(table).cast(dtype).stored_to(sums)
        pointwise(lowered, widened)
        _scatter_in_order(lowered, op, rows, values.cast(dtype), widened)
        pointwise(lowered, LoopBody(result.shape, (sums,)).cast(table.dtype).stored_to(result.stores[0].target))
    else:
        _copy_whole(lowered, fusion)
        _add_row_by_row(lowered, rows, values.cast(dtype), result)


@opaque
def _is_cheap_to_widen(height: int, table_size: int, values_size: int) -> bool:
    """Whether that costs less than to group the values by row, which narrow rows do not repay."""
    is_narrow = table_size < NARROW_BELOW * height
    return table_size <= (8 * values_size if is_narrow else min(values_size, CACHED_ELEMENTS))


def _scatter_in_order(
    lowered: Lowered, op: Scatter | IndexPut, rows: LoopBody, values: LoopBody, result: LoopBody
) -> None:
    """Tasks divide the table's rows, and each goes through all the values in order. So no two write to one row."""
    target, indexed = result.stores[0].target, result.shape[: 1 - len(values.shape)]
    height, width = math.prod(indexed), math.prod(values.shape[1:])
    worthwhile = maximum(width // 8, lowered.options.threads)  # since each task reads all the row numbers
    share = ceil_div(height, maximum(minimum(values.size // TASK_ELEMENTS, worthwhile, MAX_TASKS), 1))
    with lowered.kernel("scatter rows", ceil_div(height, share)) as k:
        for position in k.loop(k.argument(values.shape[0])):
            row = _row_number(k, rows, position, height)
            with k.when((row // share).equals(k.task)):
                for at in _row_vectors(k, values):
                    value = loop_bodies.read(k, values, at._replace(start=[position, *at.start]))
                    at = at._replace(start=[*unravel(row, indexed), *at.start])
                    if isinstance(op, AddRows):
                        value += loop_bodies.load(k, result, target, at, is_target=True)
                    loop_bodies.store(k, result, target, at, value)


def _add_row_by_row(lowered: Lowered, rows: LoopBody, values: LoopBody, result: LoopBody) -> None:
    """Each row's values are summed in registers, in their own type, and rounded once to the table's."""
    count, target = rows.size, result.stores[0].target
    lists = _link_positions(lowered, rows, result)
    tasks = maximum(minimum(values.size // TASK_ELEMENTS, result.shape[0], count, MANY_TASKS), 1)
    with lowered.kernel("sum rows", tasks) as k:
        following, firsts = lists.pointers(k)
        for number in k.loop(k.task, firsts.load(), k.argument(tasks)):
            first = (firsts + number + 1).load()
            row = _row_number(k, rows, first, result.shape[0])
            for at in _row_vectors(k, values):
                in_table = at._replace(start=[row, *at.start])
                old = loop_bodies.load(k, result, target, in_table, is_target=True)
                total, position = k.variable(elementwise.convert(old.splat(at.lanes), values.dtype)), k.variable(first)
                with k.while_true() as break_if:
                    value = loop_bodies.read(k, values, at._replace(start=[position.get(), *at.start]))
                    total.set(total.get() + value)
                    position.set((following + position.get()).load())
                    break_if(position.get() < 0)
                loop_bodies.store(k, result, target, in_table, elementwise.convert(total.get(), old.type.dtype))


class _RowLists(NamedTuple):
    """For each row that is indexed, a linked list of its positions among the indices, in ascending order."""

    following: int  # the slot that holds each position's successor, or -1
    firsts: int  # the slot that holds the number of lists, and then the first position of each
    positions: int

    def pointers(self, k: Kernel, *, written: bool = False) -> list[Pointer]:
        nbytes = self.positions * dtypes.int64.itemsize
        return [k.buffer(slot, dtypes.int64, nbytes, written=written) for slot in (self.following, self.firsts)]


def _link_positions(lowered: Lowered, rows: LoopBody, table: LoopBody) -> _RowLists:
    """A hash table finds each row's latest position, so time and memory do not grow with the height of the table."""
    count, most_rows, word = rows.size, minimum(rows.size, table.shape[0]), dtypes.int64.itemsize
    lists = _RowLists(lowered.temporary(count * word), lowered.temporary((most_rows + 1) * word), count)
    bits = _bit_length(2 * most_rows)
    buckets = lowered.temporary(word << bits)
    with lowered.kernel("group rows", tasks=1) as k:
        following, firsts = lists.pointers(k, written=True)
        latest, size = k.buffer(buckets, dtypes.int64, word << bits, written=True), k.argument(1 << bits)
        for each in k.loop(size):
            (latest + each).store(-1)
        found = k.variable(k.index(0))
        for position in k.loop(k.argument(count)):
            row = _row_number(k, rows, position, table.shape[0])
            bucket = k.variable((row * _HASH_MULTIPLIER).binary("lshr", k.argument(64 - bits)))
            with k.while_true() as break_if:
                occupant = (latest + bucket.get()).load()
                break_if(occupant < 0)
                break_if(_row_number(k, rows, occupant, table.shape[0]).equals(row))
                bucket.set((bucket.get() + 1) & (size - 1))
            previous = (latest + bucket.get()).load()
            with k.when(previous < 0):
                found.set(found.get() + 1)
                (firsts + found.get()).store(position)
            with k.when(previous >= 0):
                (following + previous).store(position)
            (following + position).store(-1)
            (latest + bucket.get()).store(position)
        firsts.store(found.get())
    return lists


def _with_columns(body: LoopBody) -> LoopBody:
    return body.reshaped(*body.shape, 1) if len(body.shape) == 1 else body


def _row_number(k: Kernel, rows: LoopBody, position: Index, height: int) -> Register:
    """The indices have been checked; clamping them to the table is a second line of defence."""
    return k.intrinsic("umin", loop_bodies.read(k, rows, At([position], 1)), height - 1)


def _row_vectors(k: Kernel, table: LoopBody) -> Iterator[At]:
    """Go through one row. The indices leave out the row's own."""
    _, *middle, width = table.shape
    lanes = k.target.lanes(dtypes.float32) if width > 1 else 1
    for flat in k.loop(math.prod(middle)):
        for start, mask in k.vectors(width, lanes):
            yield At([*unravel(flat, middle), start], lanes, mask)
