"""Element-wise work and reductions."""

import math
from dataclasses import replace

from lionet._engine.core import dtypes
from lionet._engine.core.layout import Order
from lionet._engine.devices.gpu.kernels import elements, formulas
from lionet._engine.devices.gpu.kernels.recipe import Recipe
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.formula import Access, Apply, Formula, Step, Store

MOST_BUFFERS = 40  # of one kernel; OpenCL promises only 1,024 bytes for its arguments
SHARE = 64  # the most elements that one thread combines


def pointwise(recipe: Recipe, formula: Formula, order: Order) -> None:
    """`order` is that of the axes in memory. Neighbouring threads take neighbouring elements."""
    formula = _with_few_buffers(recipe, formula, order)
    if formula.reductions:
        _reduce(recipe, formula, order)
        return
    with recipe.each("element-wise", formula.size) as (k, flat):
        formulas.write(k, formula, formulas.index_of(formula, formulas.locate(k, formula, flat, order)))


def _reduce(recipe: Recipe, formula: Formula, order: Order) -> None:
    """Each thread combines a few elements, and further passes combine what they leave.

    No thread waits for another, and the order of the additions follows from the shape alone.
    """
    reductions = [(store, store.reduce) for store in formula.stores if store.reduce]
    axes, long = reductions[0][1].axes, [axis for axis in order if formula.shape[axis] > 1]
    reduced, kept = [axis for axis in order if axis in axes], [axis for axis in order if axis not in axes]
    length = math.prod(formula.shape[axis] for axis in reduced)
    parts, results = ceil_div(length, SHARE), formula.size // length
    is_innermost = bool(long) and long[-1] in axes

    # Partial results have the formula's axes, with the parts along one of those that are reduced.
    part_axis = long[-1] if is_innermost else next((axis for axis in long if axis in axes), None)
    shape = tuple(parts if axis == part_axis else 1 if axis in axes else n for axis, n in enumerate(formula.shape))
    next_order = (*kept, *reduced) if is_innermost else (*reduced, *kept)
    targets = [store.target for store, _ in reductions]
    if parts > 1:
        targets = [recipe.dense_temporary(shape, dtypes.working(target.dtype), next_order) for target in targets]
    partial = Formula(shape, tuple(targets))

    with recipe.each("reduction", results * parts, formula.size) as (k, flat):
        result, part = k.unravel(flat, [results, parts]) if is_innermost else k.unravel(flat, [parts, results])[::-1]
        outer = formulas.locate(k, formula, result, kept)
        kinds = [dtypes.working(store.target.dtype) for store, _ in reductions]
        totals = [
            k.let(elements.literal(op.start(dtype), dtype), elements.kind(dtype))
            for (_, op), dtype in zip(reductions, kinds, strict=True)
        ]
        with k.loop(k.argument(length), part, k.number(parts)) as place:
            index = formulas.index_of(formula, outer | formulas.locate(k, formula, place, reduced))
            values = formulas.write(k, formula, index)
            for (store, op), dtype, total in zip(reductions, kinds, totals, strict=True):
                k.do(f"{total} = {elements.apply(k, op.combine, dtype, total, values[store.step])}")
        index = formulas.index_of(formula, outer if part_axis is None else outer | {part_axis: part})
        for target, total in zip(targets, totals, strict=True):
            formulas.store(k, partial, target, index, total)
    if parts > 1:
        stores = tuple(replace(store, step=step) for step, (store, _) in enumerate(reductions))
        _reduce(recipe, replace(partial, stores=stores), next_order)


def _with_few_buffers(recipe: Recipe, formula: Formula, order: Order) -> Formula:
    """Compute parts of a formula ahead, for as long as it has too many buffers: say, a sum of hundreds of tensors."""
    while len({access.slot for access in formula.accesses()}) > MOST_BUFFERS:
        needs: list[set[int | None]] = []
        for step in formula.steps:
            earlier = [needs[each] for each in step.inputs] if isinstance(step, Apply) else []
            needs.append({step.slot} if isinstance(step, Access) else set().union(*earlier))
        fitting = [
            n for n, step in enumerate(formula.steps) if isinstance(step, Apply) and len(needs[n]) < MOST_BUFFERS
        ]
        chosen = max(fitting, key=lambda n: (len(needs[n]), n))
        target = recipe.dense_temporary(formula.shape, formula.steps[chosen].dtype, order)
        pointwise(recipe, _pruned(replace(formula, stores=(Store(chosen, target),))), order)
        formula = _pruned(replace(formula, steps=(*formula.steps[:chosen], target, *formula.steps[chosen + 1 :])))
    return formula


def _pruned(formula: Formula) -> Formula:
    """Without the steps that no store needs."""
    needed = {store.step for store in formula.stores}
    for number, step in reversed(list(enumerate(formula.steps))):
        if number in needed and isinstance(step, Apply):
            needed.update(step.inputs)
    places = {old: new for new, old in enumerate(sorted(needed))}

    def moved(step: Step) -> Step:
        return replace(step, inputs=tuple(places[each] for each in step.inputs)) if isinstance(step, Apply) else step

    stores = tuple(replace(store, step=places[store.step]) for store in formula.stores)
    return Formula(formula.shape, tuple(moved(formula.steps[old]) for old in places), stores)
