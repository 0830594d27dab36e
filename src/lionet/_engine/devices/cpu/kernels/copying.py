"""The kernels that move elements about: overwriting, and rows by index."""

import math
from collections.abc import Iterator
from functools import partial

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Register
from lionet._engine.devices.cpu.kernels import formulas
from lionet._engine.devices.cpu.kernels.formulas import At
from lionet._engine.devices.cpu.kernels.pointwise import MOST_TASKS, pointwise
from lionet._engine.devices.cpu.kernels.recipe import Kernel, Recipe, unravel
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.formula import Formula, Fusion
from lionet._engine.ops.lookup import AddRows, CheckRange, Scatter, Take
from lionet._engine.ops.views import Overwrite, Region

TASK_ELEMENTS = 1 << 13


def overwrite(recipe: Recipe, op: Overwrite, fusion: Fusion) -> None:
    whole, patch = fusion.operands
    _copy_into(recipe, fusion, whole)
    _copy_into(recipe, fusion, patch, op.region)


def _copy_into(recipe: Recipe, fusion: Fusion, source: Formula, region: Region = ()) -> None:
    result = fusion.epilogue
    for axis, taken in enumerate(region):
        result = result.sliced(axis, taken)
    pointwise(recipe, source.stored_to(result.stores[0].target), fusion.order)


def check_range(recipe: Recipe, op: CheckRange, fusion: Fusion) -> None:
    numbers, result = (formula.reshaped(*formula.shape, 1) for formula in (*fusion.operands, fusion.epilogue))
    with recipe.kernel("check range", tasks=1) as k:
        k.is_generic = True
        lengths: list[Index] = [k.argument(length) for length in numbers.shape[:-1]]
        low, high, last = (k.argument(each) for each in (op.allowed.start, op.allowed.stop, numbers.size - 1))
        for from_end in k.loop(last + 1):  # backwards, so that the first fault is the one that stays
            position = last - from_end
            at = At(unravel(position, [*lengths, 1]), 1)
            number = formulas.read(k, numbers, at)
            with k.when((number < low) | (number >= high)):
                k.record_fault(number, position, partial(op.error, shape=fusion.epilogue.shape))
            formulas.write(k, result, at, [number])


def take(recipe: Recipe, op: Take, fusion: Fusion) -> None:
    table, rows = fusion.operands
    table, result = _with_columns(table), _with_columns(fusion.epilogue)
    count = result.shape[0]
    share = max(TASK_ELEMENTS * count // result.size, ceil_div(count, MOST_TASKS), 1)
    with recipe.kernel("take rows", ceil_div(count, share)) as k:
        first = k.task * k.argument(share)
        for place in k.loop(first, k.least(first + k.argument(share), k.argument(count))):
            row = _row_number(k, rows, place, table)
            for at in _row_vectors(k, table):
                value = formulas.read(k, table, at._replace(start=[row, *at.start]))
                formulas.write(k, result, at._replace(start=[place, *at.start]), [value])


def scatter(recipe: Recipe, op: Scatter, fusion: Fusion) -> None:
    """Tasks divide the table's rows, and each goes through all the values in order. So no two write to one row."""
    table, rows, values = fusion.operands
    _copy_into(recipe, fusion, table)
    values, result = _with_columns(values), _with_columns(fusion.epilogue)
    target = result.stores[0].target
    height, width = result.shape[0], values.size // values.shape[0]
    worthwhile = max(width // 8, recipe.options.threads)  # since each task reads all the row numbers
    share = ceil_div(height, max(min(values.size // TASK_ELEMENTS, worthwhile, MOST_TASKS), 1))
    with recipe.kernel("scatter rows", ceil_div(height, share)) as k:
        for place in k.loop(k.argument(values.shape[0])):
            row = _row_number(k, rows, place, result)
            with k.when((row // share).equals(k.task)):
                for at in _row_vectors(k, values):
                    value = formulas.read(k, values, at._replace(start=[place, *at.start]))
                    at = at._replace(start=[row, *at.start])
                    if isinstance(op, AddRows):
                        value += formulas.load(k, result, target, at, is_target=True)
                    formulas.store(k, result, target, at, value)


def _with_columns(formula: Formula) -> Formula:
    return formula.reshaped(*formula.shape, 1) if len(formula.shape) == 1 else formula


def _row_number(k: Kernel, rows: Formula, place: Index, table: Formula) -> Register:
    """The numbers have been checked; holding them within the table is a second line of defence."""
    return k.intrinsic("umin", formulas.read(k, rows, At([place], 1)), table.shape[0] - 1)


def _row_vectors(k: Kernel, table: Formula) -> Iterator[At]:
    """Go through one row. The indices leave out the row's own."""
    _, *middle, width = table.shape
    lanes = k.target.lanes(dtypes.float32) if width > 1 else 1
    for flat in k.loop(math.prod(middle)):
        for start, mask in k.vectors(width, lanes):
            yield At([*unravel(flat, middle), start], lanes, mask)
