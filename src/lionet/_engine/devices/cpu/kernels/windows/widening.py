"""Groups too narrow to fill a vector, as fewer and wider ones whose weights are zero off the diagonal.

Shapes are those of `conv`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lionet._engine.core import dtypes
from lionet._engine.core.value import Shape
from lionet._engine.devices.cpu.kernels.pointwise import pointwise, stand_in
from lionet._engine.devices.cpu.kernels.recipe import Recipe
from lionet._engine.graph.formula import Access, Formula, Zero


def fewer_groups(recipe: Recipe, weight: Shape, groups: int) -> int:
    """How many groups to compute with, given the weight's shape as the op has it."""
    narrowest, lanes = min(weight[0] // groups, weight[1]), max(recipe.target.lanes(dtypes.float32), 8)
    if not recipe.options.winograd or narrowest >= lanes:
        return groups
    joined = [count for count in range(1, 2 * lanes // narrowest + 1) if groups % count == 0]
    return groups // next((count for count in joined if count * narrowest >= lanes), joined[-1])


def weight(recipe: Recipe, narrow: Formula, groups: int) -> Formula:
    if groups == narrow.shape[0]:
        return narrow
    shape, dtype = _widened(narrow.shape, groups), dtypes.working(narrow.dtype)
    wide = recipe.dense_temporary(shape, dtype)
    pointwise(recipe, Formula(shape, (Zero(dtype),)).stored_to(wide), name="widen groups")
    pointwise(recipe, _by_block(narrow, groups).stored_to(_diagonal(wide, narrow.shape)), name="widen groups")
    return Formula(shape, (wide,))


@contextmanager
def weight_gradient(recipe: Recipe, epilogue: Formula, groups: int) -> Iterator[Formula]:
    """Gives the epilogue that stores the wide gradient. The real one follows the block."""
    if groups == epilogue.shape[0]:
        yield epilogue
        return
    storing, wide = stand_in(recipe, epilogue, _widened(epilogue.shape, groups))
    yield storing
    pointwise(recipe, _by_block(epilogue, groups).fed_by(_diagonal(wide, epilogue.shape)))


def _widened(narrow: Shape, groups: int) -> Shape:
    count, height, width, inputs, outputs = narrow
    return groups, height, width, inputs * count // groups, outputs * count // groups


def _by_block(narrow: Formula, groups: int) -> Formula:
    return narrow.reshaped(groups, narrow.shape[0] // groups, *narrow.shape[1:])


def _diagonal(wide: Access, narrow: Shape) -> Access:
    """The blocks on the diagonals, with the index that `_by_block` has."""
    (group, down, across, row, column), (*_, inputs, outputs) = wide.strides, narrow
    return replace(wide, strides=(group, inputs * row + outputs * column, down, across, row, column))
