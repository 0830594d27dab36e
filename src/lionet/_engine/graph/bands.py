"""A slice along one axis, and how it carries over between the inputs and the result of an op."""

import math
from dataclasses import replace
from typing import NamedTuple

from lionet._engine.core import Node, Shape, Symbol
from lionet._engine.core.op import Op
from lionet._engine.ops.elementwise import Elementwise
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import Broadcast, Region, Reshape, Slice, Transpose, region_along


class Band(NamedTuple):
    """Some positions along an axis, which a reshape may have merged with its neighbours.

    With the axis split into (outer, `length`, `inner`), they are those `taken` from the middle.
    """

    axis: int  # negative, so that broadcasting leaves it as it is
    length: int
    inner: int
    taken: range

    @staticmethod
    def of(region: Region, shape: Shape) -> "Band | None":
        cut = [axis for axis in range(-len(shape), 0) if region[axis] != range(shape[axis])]
        if len(cut) != 1 or 0 in shape or not region[cut[0]]:
            return None
        return Band(cut[0], shape[cut[0]], 1, region[cut[0]])

    def crosses(self, shape: Shape) -> bool:
        """Whether a tensor of this shape varies along the axis, rather than being broadcast."""
        return len(shape) >= -self.axis and shape[self.axis] > 1

    def _with_axis(self, shape: Shape, *lengths: int) -> Shape:
        return *shape[: self.axis], *lengths, *shape[len(shape) + self.axis + 1 :]

    def narrow_shape(self, shape: Shape) -> Shape:
        return self._with_axis(shape, shape[self.axis] // self.length * len(self.taken))

    def split(self, shape: Shape) -> tuple[Shape, Region]:
        """A shape in which the band is a plain slice, and that slice."""
        if shape[self.axis] == self.length:
            return shape, region_along(shape, len(shape) + self.axis, self.taken)
        lengths = self._with_axis(shape, shape[self.axis] // (self.length * self.inner), self.length, self.inner)
        return lengths, region_along(lengths, len(shape) + self.axis + 1, self.taken)

    def reshaped(self, old: Shape, new: Shape) -> "Band | None":
        """The same elements, if they still lie along one axis."""
        step = self.inner * math.prod(old[len(old) + self.axis + 1 :])
        for axis, length in enumerate(new):
            inner, rest = divmod(step, math.prod(new[axis + 1 :]))
            if not rest and length % (self.length * inner) == 0:
                return self._replace(axis=axis - len(new), inner=inner)
        return None


def input_bands(node: Node, band: Band) -> list[Band | None] | None:
    """What a band of the result needs of each input, with None for all of it. None if the op cannot be narrowed."""
    op, inputs = node.op, node.inputs
    if not inputs or not all(x.size for x in inputs):
        return None
    x = inputs[0]
    if isinstance(op, Reshape):
        before = band.reshaped(op.shape, x.shape)
        return [before] if before else None
    if isinstance(op, Transpose):
        return [band._replace(axis=op.axes[band.axis] - x.ndim)]
    if isinstance(op, MatMul) and band.axis >= -2:
        return [band, None] if band.axis == -2 else [None, band]
    if isinstance(op, Slice):
        return [band] if op.region[band.axis] == range(x.shape[band.axis]) else None
    if isinstance(op, Elementwise | Broadcast | MatMul | Reduce):  # a reduced axis has no band, with its length of 1
        return [band if band.crosses(x.shape) else None for x in inputs]
    return None


def result_band(node: Node, x: Symbol, band: Band) -> Band | None:
    """Where a band of an input would lie in the result."""
    if isinstance(node.op, Reshape):
        return band.reshaped(x.shape, node.op.shape)
    if isinstance(node.op, Transpose):
        return band._replace(axis=node.op.axes.index(x.ndim + band.axis) - x.ndim)
    return band if band.crosses(node.outputs[0].shape) else None


def narrowed_op(node: Node, band: Band) -> Op:
    """The op that gives a band of the result from its `input_bands`."""
    op, shape = node.op, band.narrow_shape(node.outputs[0].shape)
    if isinstance(op, Slice):
        region = list(op.region)
        region[band.axis] = range(shape[band.axis])
        return Slice(tuple(region))
    return replace(op, shape=shape) if isinstance(op, Reshape | Broadcast) else op
