"""The kernel for a loop body without a fusion root: element-wise work, with any reductions along the way."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lionet._engine.core import Shape, dtypes
from lionet._engine.core.dtypes import LONGEST_SUM
from lionet._engine.core.layout import dense_strides
from lionet._engine.core.sizes import maximum, opaque
from lionet._engine.devices.cpu.codegen.values import Index, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered, unravel
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import Access, Compute, LoopBody, RootOutput, Store
from lionet._engine.ops.reductions import Sum

TASK_CYCLES = 6000  # a smaller task is not worth handing to another thread
MANY_TASKS = 64
MAX_TASKS = 256
FEWEST_TERMS = 32


def pointwise(
    lowered: Lowered,
    body: LoopBody,
    order: Sequence[int] | None = None,
    name: str = "",
    fewest_terms: int = FEWEST_TERMS,
    root_parts: int | None = None,
) -> None:
    """Run `body` at every index, going through the axes in `order`. A task sums `fewest_terms` rows, if it can.

    With `root_parts`, the fusion root's result is the sum of as many dense tensors. The last step loads the first.
    """
    if not body.stores:
        return
    body = _coalesced(body if order is None else body.transposed(*order))
    lanes = lowered.target.lanes(dtypes.float32) if body.size > 1 else 1
    nest = _LoopNest.of(body, lanes, fewest_terms, 0 if root_parts is None else root_parts)
    flops = body.size * sum(isinstance(step, Compute) for step in body.steps)
    with (
        partial_reductions(lowered, body, nest.parts) as body,
        lowered.kernel(name or _name_of(body), nest.tasks, flops) as k,
    ):
        k.is_generic = True
        _PointwiseTask(k, body, nest, lanes, root_parts).emit()


def _name_of(body: LoopBody) -> str:
    ops = [step.op for step in body.steps if isinstance(step, Compute)] + [each.reduce for each in body.stores]
    names = list(dict.fromkeys(op.name.lower() for op in ops if op))
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "") or "copy"


def _coalesced(body: LoopBody) -> LoopBody:
    body = body.reshaped(*([length for length in body.shape if length != 1] or [1]))
    shape = [body.shape[0]]
    for axis in range(1, len(body.shape)):
        outer = shape.pop() if body.can_merge((axis - 1, axis)) else 1
        shape.append(outer * body.shape[axis])
    return body.reshaped(*shape)


@dataclass(frozen=True)
class _FlatLoop:
    """Some axes collapsed into one loop, and the iterations that a task takes."""

    axes: tuple[int, ...]
    length: int
    share: int

    @property
    def pieces(self) -> int:
        return ceil_div(self.length, self.share)


@dataclass(frozen=True)
class _LoopNest:
    """Three loops: over the outer axes that reductions keep, over those they reduce, and over the last axis."""

    kept: _FlatLoop
    reduced: _FlatLoop
    last: _FlatLoop
    reduces_last: bool

    @staticmethod
    def of(body: LoopBody, lanes: int, fewest_terms: int, root_parts: int) -> "_LoopNest":
        shape = body.shape
        *outer, last = range(len(shape))
        strides = body.reductions[0].target.strides if body.reductions else (1,) * len(shape)
        kept, reduced = (tuple(axis for axis in outer if bool(strides[axis]) == keeps) for keeps in (True, False))
        kept_length, reduced_length = (math.prod(shape[axis] for axis in axes) for axes in (kept, reduced))

        gathers = sum(access.strides[last] not in (0, 1) for access in body.accesses())
        cycles = body.cost / 2 + 3 * (len(body.streams()) + root_parts) + lanes * gathers
        rows, terms, width = _task_shape(
            body.size,
            reduced_length,
            shape[last],
            lanes,
            cycles,
            bool(gathers and outer),
            not strides[last],
            fewest_terms,
        )
        loops = (
            _FlatLoop(kept, kept_length, rows),
            _FlatLoop(reduced, reduced_length, terms),
            _FlatLoop((last,), shape[last], width),
        )
        return _LoopNest(*loops, reduces_last=not strides[last])

    @property
    def tasks(self) -> int:
        return self.kept.pieces * self.reduced.pieces * self.last.pieces

    @property
    def parts(self) -> int:
        return self.reduced.pieces * (self.last.pieces if self.reduces_last else 1)


@opaque
def _task_shape(
    size: int,
    reduced: int,
    last: int,
    lanes: int,
    cycles: float,
    gathers_rows: bool,
    reduces_last: bool,
    fewest_terms: int,
) -> tuple[int, int, int]:
    """How many iterations of each of the three loops a task takes."""
    per_task = max(int(TASK_CYCLES / cycles) * lanes, size // MAX_TASKS, lanes)
    widest = per_task
    if gathers_rows:
        widest = 4 * lanes  # so that the lines which one row gathers from are still cached for the next
    elif reduces_last:
        widest = min(per_task, LONGEST_SUM * lanes)
    elif reduced > 1:
        most = max(per_task, size // MANY_TASKS)  # wide strips, since memory is read fastest in order
        narrowest = 256 if reduced >= 8 * fewest_terms else 4 * lanes  # with many rows, those make the tasks
        widest = min(max(most // min(reduced, fewest_terms), narrowest), 1024)
    width = round_up(ceil_div(last, ceil_div(last, widest)), lanes)
    longest = max(LONGEST_SUM * lanes // width, 1) if reduces_last else LONGEST_SUM
    terms = min(max(per_task // width, 1 if reduces_last else fewest_terms), longest, reduced)
    return max(per_task // (width * terms), 1), terms, width


class _PointwiseTask:
    """All lengths are arguments, so that a new shape seldom needs new code."""

    def __init__(self, k: Kernel, body: LoopBody, nest: _LoopNest, lanes: int, root_parts: int | None) -> None:
        self.k, self.body, self.nest, self.lanes, self.root_parts = k, body, nest, lanes, root_parts
        loops = (nest.kept, nest.reduced, nest.last)
        counts = [k.argument(loop.pieces) if loop.axes else 1 for loop in loops]
        pieces = k.task_parts(*counts)
        self.kept, self.reduced, self.last = (self._bounds(*pair) for pair in zip(loops, pieces, strict=True))
        self.part = pieces[1] * counts[2] + pieces[2] if nest.reduces_last else pieces[1]

    def _bounds(self, loop: _FlatLoop, piece: Index) -> tuple[Index, Index]:
        if not loop.axes:
            return 0, 1
        share = self.k.argument(loop.share)
        return piece * share, self.k.min((piece + 1) * share, self.k.argument(loop.length))

    def _indices(self, loop: _FlatLoop, bounds: tuple[Index, Index]) -> Iterator[dict[int, Index]]:
        for flat in self.k.loop(*bounds):
            lengths = [self.k.argument(self.body.shape[axis], key=("length", axis)) for axis in loop.axes]
            yield dict(zip(loop.axes, unravel(flat, lengths), strict=True))

    def _vectors(self, outer: dict[int, Index]) -> Iterator[At]:
        index = [outer.get(axis, 0) for axis in range(len(self.body.shape) - 1)]
        first, stop = self.last
        if self.lanes == 1:
            yield At([*index, 0], 1)
            return
        # Parts lie far apart, and would evict a cache line before its second vector is read.
        gains = self.root_parts is not None or loop_bodies.has_long_chains(self.body)
        width = 2 if gains and not self.body.reductions else 1  # the order of their sums depends on the lanes
        tail = self.nest.last.length % self.lanes
        for start, lanes, mask in self.k.wide_vectors(stop - first, self.lanes, tail, width):
            yield At([*index, first + start], lanes, mask)

    def _root_results(self, at: At) -> list[Register]:
        k, body, first = self.k, self.body, self.body.steps[-1]
        if self.root_parts is None:
            return []
        assert isinstance(first, Access)
        total = k.variable(loop_bodies.load(k, body, first, at).splat(at.lanes))
        for part in k.loop(1, k.argument(self.root_parts, key="parts")):
            total.set(total.get() + loop_bodies.load(k, body, first, at, part * k.argument(body.size, key="size")))
        return [total.get()]

    def emit(self) -> None:
        for kept in self._indices(self.nest.kept, self.kept):
            if self.nest.reduces_last:
                self._reduce_in_registers(kept)
                continue
            for at in self._vectors(kept) if self.body.reductions else ():
                loop_bodies.clear(self.k, self.body, at, self.part)
            for reduced in self._indices(self.nest.reduced, self.reduced):
                for at in self._vectors(kept | reduced):
                    loop_bodies.write(self.k, self.body, at, self._root_results(at), self.part)

    def _reduce_in_registers(self, kept: dict[int, Index]) -> None:
        k, body = self.k, self.body
        totals = {each: k.variable(loop_bodies.start_of(k, each, self.lanes)) for each in body.reductions}
        for reduced in self._indices(self.nest.reduced, self.reduced):
            for at in self._vectors(kept | reduced):
                values = loop_bodies.evaluate(k, body, at, self._root_results(at))
                for each in body.stores:
                    value = values[each.step].splat(self.lanes)
                    if each.reduce:
                        total = _combined(k, each, totals[each].get(), value)
                        totals[each].set(total if at.mask is None else k.select(at.mask, total, totals[each].get()))
                    else:
                        loop_bodies.store(k, body, each.target, at, value)
        place = At([kept.get(axis, 0) for axis in range(len(body.shape))], 1)
        for each, variable in totals.items():
            total, lanes = variable.get(), self.lanes
            while lanes > 1:
                lanes //= 2
                total = _combined(k, each, total, total.shuffled(total, [lane + lanes for lane in range(self.lanes)]))
            loop_bodies.store_part(k, body, each, place, total, self.part)


def _combined(k: Kernel, reduction: Store, a: Register, b: Register) -> Register:
    assert reduction.reduce is not None
    return elementwise.apply(k, reduction.reduce.combine, a.type.dtype, a, b)


@contextmanager
def partial_reductions(lowered: Lowered, body: LoopBody, parts: int) -> Iterator[LoopBody]:
    """The loop body with its reductions going to `parts` partial results each, which are combined after the block.

    How a sum is divided depends on its shape alone, so the bits are the same on any number of threads.
    """
    reductions = body.reductions
    if not reductions or (parts == 1 and all(each.target.dtype not in dtypes.HALVES for each in reductions)):
        yield body
        return
    size = body.span(reductions[0].target)
    partial = {}
    for each in reductions:
        dtype = dtypes.working(each.target.dtype)
        partial[each] = Access(lowered.temporary(parts * size * dtype.itemsize), dtype, each.target.strides)
    yield replace(body, stores=tuple(replace(each, target=partial.get(each, each.target)) for each in body.stores))

    loads = tuple(replace(access, strides=dense_strides((parts, size))) for access in partial.values())
    stores = tuple(
        Store(step, replace(each.target, strides=dense_strides((1, size))), each.reduce if parts > 1 else None)
        for step, each in enumerate(reductions)
    )
    pointwise(lowered, LoopBody((parts, size), loads, stores), name="reduce partials", fewest_terms=MAX_TASKS)


def for_partial(body: LoopBody, part: int) -> LoopBody:
    """A loop body from `partial_reductions`, with its reductions going to one given part."""
    stores = [
        replace(each, target=replace(each.target, offset=part * body.span(each.target))) if each.reduce else each
        for each in body.stores
    ]
    return replace(body, stores=tuple(stores))


def redirected(lowered: Lowered, epilogue: LoopBody, shape: Shape) -> tuple[LoopBody, Access]:
    """An epilogue that only stores the fusion root's result, in another shape, and where it puts it."""
    dtype = dtypes.working(epilogue.steps[0].dtype)
    temporary = lowered.dense_temporary(shape, dtype)
    return LoopBody(shape, (RootOutput(0, dtype),)).stored_to(temporary), temporary


@contextmanager
def split_sum(lowered: Lowered, epilogue: LoopBody, parts: int) -> Iterator[LoopBody]:
    """For a fusion root whose result is a sum of `parts` terms from different tasks, as under split-K.

    Gives the epilogue that stores them, with the part as an extra first axis. The real one follows the block.
    """
    storing, terms = redirected(lowered, epilogue, (maximum(parts, 2), *epilogue.shape))  # so one part needs no guard
    yield storing

    if parts <= LONGEST_SUM:
        first_part = replace(terms, strides=terms.strides[1:])
        summing = replace(epilogue, steps=(*epilogue.steps, first_part))
        pointwise(lowered, summing, name="sum of parts", root_parts=parts)
    else:  # too many to add one after another
        total = lowered.dense_temporary(epilogue.shape, terms.dtype)
        summing = LoopBody(storing.shape, (terms,)).stored_to(replace(total, strides=(0, *total.strides)), Sum((0,)))
        pointwise(lowered, summing, name="reduce partials")
        pointwise(lowered, epilogue.fed_by(total))
