"""Ops that move, pick and combine elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lionet._array import statistics
from lionet._engine.core import Shape, dtypes
from lionet._engine.core.constants import SymbolicScalar
from lionet._engine.core.symbolic import is_symbolic
from lionet._engine.ops import reductions
from lionet._engine.ops.lookup import AddRows, SetRows, Take
from lionet._engine.ops.views import Broadcast, Concat, Overwrite, Slice, Transpose
from lionet._onnx.exporter.builder import GraphBuilder
from lionet._onnx.exporter.ir import ExportNode, Operand, ShapedName
from lionet._onnx.exporter.rules.table import Result, function_of, rule, settings

_END = 2**63 - 1
_FOLDED_SIZE = 4096  # elements of a constant that is broadcast here and now
_REDUCTIONS = {reductions.Sum: "Sum", reductions.Product: "Prod", reductions.Max: "Max", reductions.Min: "Min"}


def fill_value(x: Operand) -> Any:
    """The number that `x` is filled with, if it is known to be so, and otherwise None."""
    while step := x.producer(Broadcast) or x.producer(Slice):
        x = step.inputs[0]
    if step := x.producer(SymbolicScalar):
        return step.op.number
    source = x.source
    return source.array().item() if source.value and not source.name and source.value.size == 1 else None


@rule(Transpose)
def _transpose(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.add("Transpose", x, perm=step.op.axes) if x.ndim else b.name(x)


@rule(Broadcast)
def _broadcast(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    shape, number = step.outputs[0].shape, fill_value(x)
    narrow = (1,) * (len(shape) - x.ndim) + x.shape
    if shape == narrow:
        return b.name(x, shape)
    if number is not None and not is_symbolic(number, *shape) and math.prod(shape) <= _FOLDED_SIZE:
        return b.constant(np.full(shape, number), x.dtype)
    return b.add("Expand", x, b.vector([1 if old == new else new for old, new in zip(narrow, shape, strict=True)]))


@rule(Concat)
def _concat(b: GraphBuilder, step: ExportNode, *parts: Operand) -> Result:
    return b.add("Concat", *parts, axis=step.op.axis) if len(parts) > 1 else b.name(parts[0])


def _sliced(b: GraphBuilder, x: str, shape: Shape, step: ExportNode) -> str:
    """Axes that are taken backwards are flipped first, since ONNX and Python clamp such bounds differently."""
    flips: dict[int, Shape] = {}
    cuts: dict[int, Shape] = {}
    for axis, (length, taken) in enumerate(zip(shape, step.op.region, strict=True)):
        start, count, stride = taken.start, len(taken), taken.step
        if stride < 0:
            flips[axis] = (-1, -_END, -1)
            start, stride = length - 1 - start, -stride
        stop = start + count * stride
        cut = (_from_either_end(start, length), _from_either_end(stop, length), stride)
        if cut != (0, _END, 1):
            cuts[axis] = cut
    for cut_axes in filter(None, (flips, cuts)):
        starts, stops, steps = (b.vector(numbers) for numbers in zip(*cut_axes.values(), strict=True))
        x = b.add("Slice", x, starts, stops, b.constant(list(cut_axes)), steps)
    return x


def _from_either_end(place: int, length: int) -> int:
    """A bound of a slice, as a plain number if it lies at a fixed distance from the end."""
    distance = place - length
    if is_symbolic(distance) or (distance < 0 and not is_symbolic(place)):
        return place
    return distance if distance < 0 else _END


@rule(Slice)
def _slice(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return _sliced(b, b.name(x), x.shape, step)


@rule(Overwrite)
def _overwrite(b: GraphBuilder, step: ExportNode, x: Operand, patch: Operand) -> Result:
    number, is_block = fill_value(x), all(taken.step == 1 and len(taken) != 0 for taken in step.op.region)
    if patch.shape == x.shape and is_block:
        return b.name(patch)
    if number is not None and is_block and x.dtype != dtypes.bool_:
        before = [taken.start for taken in step.op.region]
        after = [length - taken.stop for length, taken in zip(x.shape, step.op.region, strict=True)]
        return b.add("Pad", patch, b.vector([*before, *after]), b.number(number, x.dtype))
    size, count = math.prod(x.shape), math.prod(patch.shape)
    places = _sliced(b, b.reshaped(ShapedName(b.positions(size), (size,)), x.shape), x.shape, step)
    flat_places = b.reshaped(ShapedName(places, patch.shape), (count,))
    return [ShapedName(b.add("ScatterElements", b.name(x, [size]), flat_places, b.name(patch, [count])), (size,))]


@rule(Take)
def _take(b: GraphBuilder, step: ExportNode, table: Operand, rows: Operand) -> Result:
    indices, shape = b.forms(rows.source)[0]  # as they were before they were flattened
    return [ShapedName(b.add("Gather", table, indices), shape + table.shape[1:])]


@rule(AddRows, SetRows)
def _scatter(b: GraphBuilder, step: ExportNode, table: Operand, rows: Operand, values: Operand) -> Result:
    # Of the two scatters this one works through its indices in order, which matters where a row is named twice.
    column = b.name(rows, rows.shape + (1,) * (table.ndim - 1))
    indices = b.add("Expand", column, b.add("Shape", values))
    if isinstance(step.op, SetRows):
        return b.add("ScatterElements", table, indices, values)
    wide = dtypes.working(table.dtype)
    total = b.add("ScatterElements", b.cast(table, wide), indices, b.cast(values, wide), reduction="add")
    return total if wide == table.dtype else b.cast(total, table.dtype)


def _with_and_without_axes(x: Operand, axes: Sequence[int], kept: str, dropped: str) -> list[ShapedName]:
    """The result of a reduction with and without its axes. The node that nothing reads is left out in the end."""
    return [
        ShapedName(kept, tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))),
        ShapedName(dropped, tuple(length for axis, length in enumerate(x.shape) if axis not in axes)),
    ]


def reduced(b: GraphBuilder, name: str, x: Operand, axes: Sequence[int]) -> list[ShapedName]:
    if not axes:
        return [ShapedName(b.name(x), x.shape)]
    return _with_and_without_axes(x, axes, *(b.add(name, x, b.constant(axes), keepdims=keep) for keep in (1, 0)))


@rule(*_REDUCTIONS)
def _reduce(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return reduced(b, f"Reduce{_REDUCTIONS[type(step.op)]}", x, step.op.axes)


@rule(
    function_of(statistics.arg_extreme),
    when=lambda op, x: len(settings(op)["axes"]) == 1 and x.dtype not in (dtypes.bool_, dtypes.int64),
)
def _arg_extreme(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    name, axes = f"Arg{_REDUCTIONS[settings(step.op)['op']]}", settings(step.op)["axes"]
    return _with_and_without_axes(x, axes, *(b.add(name, x, axis=axes[0], keepdims=keep) for keep in (1, 0)))


@rule(reductions.CumulativeSum)
def _cumulative_sum(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.add("CumSum", x, b.constant(step.op.axis))


@rule(reductions.ArgSort)
def _arg_sort(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    count = b.vector([step.outputs[0].shape[step.op.axis]])
    return b.add_with(2, "TopK", x, count, axis=step.op.axis, largest=int(step.op.descending))[1]
