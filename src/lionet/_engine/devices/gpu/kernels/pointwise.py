"""Element-wise kernels and reductions."""

import math
from dataclasses import replace

from lionet._engine.core import Order, dtypes
from lionet._engine.core.layout import dense_strides
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies, vectors
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Access, Compute, Instruction, LoopBody, Store

MAX_BUFFERS = 40  # of one kernel; OpenCL promises only 1,024 bytes for its arguments
PER_THREAD = 64  # the most elements that one thread reduces


def pointwise(lowered: GpuLowered, body: LoopBody, order: Order) -> None:
    """`order` is that of the axes in memory. Adjacent threads take adjacent elements, so accesses coalesce."""
    body = _limit_buffers(lowered, body, order)
    if body.reductions:
        _reduce(lowered, body, order)
    elif chosen := vectors.choose(lowered, body, order):
        vectors.pointwise(lowered, body, order, chosen)
    else:
        with lowered.each("element-wise", body.size) as (k, flat):
            loop_bodies.write(k, body, loop_bodies.index_of(body, loop_bodies.locate(k, body, flat, order)))


def in_memory(lowered: GpuLowered, body: LoopBody, order: Order) -> Access:
    """Where a loop body's elements lie, dense and in `order`, if need be after computing them."""
    strides = dense_strides(body.shape, order)
    if body.plain and body.plain.strides == strides:
        return body.plain
    in_order = body.transposed(*order)  # so that a matrix and its transpose share one copy
    if in_order not in lowered.copies:
        target = lowered.dense_temporary(body.shape, body.dtype, order)
        pointwise(lowered, body.stored_to(target), order)
        lowered.copies[in_order] = target.slot or 0
    return Access(lowered.copies[in_order], body.dtype, strides)


def _reduce(lowered: GpuLowered, body: LoopBody, order: Order) -> None:
    """A multi-pass reduction: each thread reduces a few elements, and further passes reduce the partial results.

    No thread waits for another, and the order of the additions follows from the shape alone.
    """
    reductions = [(store, store.reduce) for store in body.stores if store.reduce]
    axes, long = reductions[0][1].axes, [axis for axis in order if body.shape[axis] > 1]
    reduced, kept = [axis for axis in order if axis in axes], [axis for axis in order if axis not in axes]
    length = math.prod(body.shape[axis] for axis in reduced)
    parts, results = ceil_div(length, PER_THREAD), body.size // length
    is_innermost = bool(long) and long[-1] in axes

    # Partial results have the loop body's axes, with the parts along one of those that are reduced.
    part_axis = long[-1] if is_innermost else next((axis for axis in long if axis in axes), None)
    shape = tuple(parts if axis == part_axis else 1 if axis in axes else n for axis, n in enumerate(body.shape))
    next_order = (*kept, *reduced) if is_innermost else (*reduced, *kept)
    targets = [store.target for store, _ in reductions]
    if parts > 1:
        targets = [lowered.dense_temporary(shape, dtypes.working(target.dtype), next_order) for target in targets]
    partial = LoopBody(shape, tuple(targets))

    with lowered.each("reduction", results * parts, body.size) as (k, flat):
        result, part = k.unravel(flat, [results, parts]) if is_innermost else k.unravel(flat, [parts, results])[::-1]
        outer = loop_bodies.locate(k, body, result, kept)
        kinds = [dtypes.working(store.target.dtype) for store, _ in reductions]
        totals = [
            k.let(elementwise.literal(op.start(dtype), dtype), elementwise.kind(dtype))
            for (_, op), dtype in zip(reductions, kinds, strict=True)
        ]
        with k.loop(k.argument(length), part, k.number(parts)) as place:
            index = loop_bodies.index_of(body, outer | loop_bodies.locate(k, body, place, reduced))
            values = loop_bodies.write(k, body, index)
            for (store, op), dtype, total in zip(reductions, kinds, totals, strict=True):
                k.do(f"{total} = {elementwise.apply(k, op.combine, dtype, total, values[store.step])}")
        index = loop_bodies.index_of(body, outer if part_axis is None else outer | {part_axis: part})
        for target, total in zip(targets, totals, strict=True):
            loop_bodies.store(k, partial, target, index, total)
    if parts > 1:
        stores = tuple(replace(store, step=step) for step, (store, _) in enumerate(reductions))
        _reduce(lowered, replace(partial, stores=stores), next_order)


def _limit_buffers(lowered: GpuLowered, body: LoopBody, order: Order) -> LoopBody:
    """Materialise subexpressions while the loop body has too many buffers, as in a sum of hundreds of tensors."""
    while len({access.slot for access in body.accesses()}) > MAX_BUFFERS:
        needs: list[set[int | None]] = []
        for step in body.steps:
            earlier = [needs[each] for each in step.inputs] if isinstance(step, Compute) else []
            needs.append({step.slot} if isinstance(step, Access) else set().union(*earlier))
        fitting = [n for n, step in enumerate(body.steps) if isinstance(step, Compute) and len(needs[n]) < MAX_BUFFERS]
        chosen = max(fitting, key=lambda n: (len(needs[n]), n))
        target = lowered.dense_temporary(body.shape, body.steps[chosen].dtype, order)
        pointwise(lowered, _pruned(replace(body, stores=(Store(chosen, target),))), order)
        body = _pruned(replace(body, steps=(*body.steps[:chosen], target, *body.steps[chosen + 1 :])))
    return body


def _pruned(body: LoopBody) -> LoopBody:
    """Dead code elimination."""
    needed = {store.step for store in body.stores}
    for number, step in reversed(list(enumerate(body.steps))):
        if number in needed and isinstance(step, Compute):
            needed.update(step.inputs)
    places = {old: new for new, old in enumerate(sorted(needed))}

    def moved(step: Instruction) -> Instruction:
        return replace(step, inputs=tuple(places[each] for each in step.inputs)) if isinstance(step, Compute) else step

    stores = tuple(replace(store, step=places[store.step]) for store in body.stores)
    return LoopBody(body.shape, tuple(moved(body.steps[old]) for old in places), stores)
