"""Merges convolution groups that are too narrow to fill a vector into wider ones, with block-diagonal weights.

Shapes are those of `conv`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lionet._engine.core import Shape, dtypes
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.pointwise import pointwise, redirected
from lionet._engine.graph.loop_body import Access, LoopBody, Zero


def merged_groups(lowered: Lowered, weight: Shape, groups: int) -> int:
    """How many groups to compute with, given the weight's shape as the op has it."""
    narrowest, lanes = min(weight[0] // groups, weight[1]), max(lowered.target.lanes(dtypes.float32), 8)
    if not lowered.options.winograd or narrowest >= lanes:
        return groups
    divisors = [count for count in range(1, 2 * lanes // narrowest + 1) if groups % count == 0]
    return groups // next((count for count in divisors if count * narrowest >= lanes), divisors[-1])


def weight(lowered: Lowered, narrow: LoopBody, groups: int) -> LoopBody:
    if groups == narrow.shape[0]:
        return narrow
    shape, dtype = _merged_shape(narrow.shape, groups), narrow.dtype
    wide = lowered.dense_temporary(shape, dtype)
    pointwise(lowered, LoopBody(shape, (Zero(dtype),)).stored_to(wide), name="merge groups")
    pointwise(lowered, _by_block(narrow, groups).stored_to(_diagonal(wide, narrow.shape)), name="merge groups")
    return LoopBody(shape, (wide,))


@contextmanager
def weight_gradient(lowered: Lowered, epilogue: LoopBody, groups: int) -> Iterator[LoopBody]:
    """Gives the epilogue that stores the wide gradient. The real one follows the block."""
    if groups == epilogue.shape[0]:
        yield epilogue
        return
    storing, wide = redirected(lowered, epilogue, _merged_shape(epilogue.shape, groups))
    yield storing
    pointwise(lowered, _by_block(epilogue, groups).fed_by(_diagonal(wide, epilogue.shape)))


def _merged_shape(narrow: Shape, groups: int) -> Shape:
    count, height, width, inputs, outputs = narrow
    return groups, height, width, inputs * count // groups, outputs * count // groups


def _by_block(narrow: LoopBody, groups: int) -> LoopBody:
    return narrow.reshaped(groups, narrow.shape[0] // groups, *narrow.shape[1:])


def _diagonal(wide: Access, narrow: Shape) -> Access:
    """The blocks on the diagonals, with the index that `_by_block` has."""
    (group, down, across, row, column), (*_, inputs, outputs) = wide.strides, narrow
    return replace(wide, strides=(group, inputs * row + outputs * column, down, across, row, column))
