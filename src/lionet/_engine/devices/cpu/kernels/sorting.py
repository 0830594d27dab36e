"""Kernels that run along one axis: sorting, top-k and cumulative sums. Lengths and strides are arguments."""

import math
from collections.abc import Iterator

from lionet._engine.core import Shape, dtypes
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered, unravel
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.reductions import ArgSort, CumulativeSum

TASK_ELEMENTS = 1 << 12
TASKS_PER_THREAD = 4
MIN_CANDIDATES = 32  # that top-k collects between two sorts
ENTRY = 2  # words: a key, and its position


def cumulative_sum(lowered: Lowered, op: CumulativeSum, fusion: Fusion) -> None:
    """Floats are summed in float64. Along an outer axis, a vector of neighbouring sums advances together."""
    x, result = (_axis_last(body, op.axis) for body in (*fusion.operands, fusion.epilogue))
    *outer, length = x.shape
    is_vectorised = op.axis % len(x.shape) < len(outer) and outer[-1] > 1
    lanes = lowered.target.lanes(dtypes.float32) if is_vectorised else 1
    width = outer[-1] if is_vectorised else 1
    lines = (*outer[:-1], ceil_div(width, lanes)) if is_vectorised else tuple(outer)
    wide = dtypes.float64 if dtypes.is_float(x.dtype) else x.dtype
    tasks = _count_tasks(lowered, lines, x.size)
    with lowered.kernel("cumulative sum", tasks, x.size) as k:
        k.is_generic = True
        for index in _own_lines(k, lines, tasks):
            at = At((), 1)
            if is_vectorised:
                index[-1] *= lanes
                at = At((), lanes, k.first_lanes(k.argument(width) - index[-1], lanes), axis=-2)
            total = k.variable(k.constant(0, IRType.of(wide, lanes)))
            for position in k.loop(k.argument(length)):
                at = at._replace(start=[*index, position])
                total.set(total.get() + elementwise.convert(loop_bodies.read(k, x, at), wide))
                loop_bodies.write(k, result, at, [elementwise.convert(total.get(), dtypes.working(x.dtype))])


def arg_sort(lowered: Lowered, op: ArgSort, fusion: Fusion) -> None:
    """Collect candidates until a buffer is full, sort it, keep the first `count`, and go on.

    From then on only what beats the last of those is a candidate, so top-k takes about linear time. For a whole sort
    the buffer holds the whole line.
    """
    x, result = (_axis_last(body, op.axis) for body in (*fusion.operands, fusion.epilogue))
    lines, length, count = x.shape[:-1], x.shape[-1], result.shape[-1]
    capacity, tasks = min(count + max(count, MIN_CANDIDATES), length), _count_tasks(lowered, lines, x.size)
    nbytes = tasks * 2 * capacity * ENTRY * dtypes.int64.itemsize
    buffers = lowered.temporary(nbytes)
    with lowered.kernel("sort", tasks, x.size) as k:
        k.is_generic = True
        stop, kept, room = (k.argument(each) for each in (length, count, capacity))
        entries = k.buffer(buffers, dtypes.int64, nbytes, written=True) + k.task * room * (2 * ENTRY)
        inverter = k.argument(-int(op.descending))
        for index in _own_lines(k, lines, tasks):
            position, filled, half, bound = (k.variable(k.index(0)) for _ in range(4))
            with k.while_true() as finish_if:
                with k.while_true() as sort_if:
                    here = position.get()
                    key = _sort_key(loop_bodies.read(k, x, At([*index, here], 1))) ^ inverter
                    with k.when((here < room) | (key < bound.get())):
                        _store_entry(entries + (half.get() + filled.get()) * ENTRY, key, here)
                        filled.set(filled.get() + 1)
                    position.set(here + 1)
                    sort_if((here + 1 >= stop) | (filled.get() >= room))
                half.set(_merge_sort(k, entries, half.get(), room, filled.get()))
                filled.set(kept)
                bound.set((entries + (half.get() + kept - 1) * ENTRY).load())
                finish_if(position.get() >= stop)
            for place in k.loop(kept):
                found = (entries + (half.get() + place) * ENTRY + 1).load()
                loop_bodies.write(k, result, At([*index, place], 1), [found])


def _sort_key(x: Register) -> Register:
    """An int64 that is ordered as the numbers are, with both zeros equal and every NaN greatest."""
    if not x.type.is_float:
        return elementwise.convert(x, dtypes.int64)
    integer = dtypes.int64 if x.type.dtype == dtypes.float64 else dtypes.int32
    bits, greatest = x.bits_as(integer), dtypes.limits(integer)[1]
    signed = x.k.select(bits < 0, -(bits & greatest), bits)
    return elementwise.convert(x.k.select(x.differs(x), greatest, signed), dtypes.int64)


def _store_entry(entry: Pointer, key: Register, position: Register) -> None:
    entry.store(key)
    (entry + 1).store(position)


def _merge_sort(k: Kernel, entries: Pointer, start: Register, room: Register, count: Register) -> Register:
    """A stable, bottom-up sort between two halves of `room` entries. Takes and gives the start of the full half."""
    half, width = k.variable(start), k.variable(k.index(1))
    with k.while_true() as break_if:
        run = width.get()
        break_if(run >= count)
        source, target = entries + half.get() * ENTRY, entries + (room - half.get()) * ENTRY
        for first in k.loop(0, count, run * 2):
            _merge(k, source, target, first, k.min(first + run, count), k.min(first + run * 2, count))
        half.set(room - half.get())
        width.set(run * 2)
    return half.get()


def _merge(k: Kernel, source: Pointer, target: Pointer, first: Index, middle: Index, stop: Index) -> None:
    """Merge two sorted runs that lie side by side, without a branch on the keys, which could not be predicted."""
    left, right = k.variable(k.index(first)), k.variable(k.index(middle))
    for place in k.loop(first, stop):
        a, b = left.get(), right.get()
        left_key, right_key = ((source + k.min(each, stop - 1) * ENTRY).load() for each in (a, b))
        step = ((b < stop) & ((a >= middle) | (right_key < left_key))).converted("zext", dtypes.int64)
        (target + place * ENTRY).store((source + (a + (b - a) * step) * ENTRY).load(ENTRY))
        left.set(a + 1 - step)
        right.set(b + step)


def _axis_last(body: LoopBody, axis: int) -> LoopBody:
    axes = list(range(len(body.shape)))
    axes.append(axes.pop(axis))
    return body.transposed(*axes)


def _count_tasks(lowered: Lowered, lines: Shape, elements: int) -> int:
    return max(min(math.prod(lines), elements // TASK_ELEMENTS, TASKS_PER_THREAD * lowered.options.threads), 1)


def _own_lines(k: Kernel, lines: Shape, tasks: int) -> Iterator[list[Index]]:
    """Go through this task's share of the indices of `lines`."""
    count, parts = k.argument(math.prod(lines)), k.argument(tasks)
    lengths = [k.argument(length) for length in lines]
    for flat in k.loop(k.task * count // parts, (k.task + 1) * count // parts):
        yield unravel(flat, lengths)
