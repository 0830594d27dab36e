"""Ops that move, pick and combine elements."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lionet._array import statistics
from lionet._engine.core import dtypes
from lionet._engine.ops import reductions
from lionet._engine.ops.lookup import AddRows, SetRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.views import Broadcast, Concat, Overwrite, Slice, Transpose
from lionet.onnx._export.builder import Builder
from lionet.onnx._export.overlay import (
    Form,
    Length,
    Lengths,
    Operand,
    SizeBound,
    Step,
    as_length,
    by_recording,
    computed,
    fixed,
    is_fixed,
    product,
)
from lionet.onnx._export.rules.table import Result, function_of, rule, settings

_END = 2**63 - 1
_FOLDED_SIZE = 4096  # elements of a constant that is broadcast here and now
_REDUCTIONS = {reductions.Sum: "Sum", reductions.Product: "Prod", reductions.Max: "Max", reductions.Min: "Min"}


def only_number(x: Operand) -> Any:
    """The number that `x` is filled with, if it is known to be so, and otherwise None."""
    while step := x.made_by(Broadcast) or x.made_by(Slice):
        x = step.inputs[0]
    source = x.source
    if source.values and not source.name and product(source.shape) == 1 and len(arrays := source.arrays()) == 1:
        return arrays[0].item()
    return None


@rule(Transpose)
def _transpose(b: Builder, step: Step, x: Operand) -> Result:
    return b.add("Transpose", x, perm=step.op.axes) if x.ndim else b.name(x)


@rule(Broadcast, is_sized=True)
def _broadcast(b: Builder, step: Step, x: Operand) -> Result:
    shape, number = step.outputs[0].shape, only_number(x)
    if shape == x.shape:
        return b.name(x)
    if number is not None and is_fixed(shape) and fixed([product(shape)])[0] <= _FOLDED_SIZE:
        return b.constant(np.full(fixed(shape), number), x.dtype)
    return b.add("Expand", x, b.vector([1 if old == new else new for old, new in zip(x.shape, shape, strict=True)]))


@rule(Concat)
def _concat(b: Builder, step: Step, *parts: Operand) -> Result:
    return b.add("Concat", *parts, axis=step.op.axis) if len(parts) > 1 else b.name(parts[0])


def _bounds(length: Length, taken: Sequence[range]) -> tuple[Length, Length, Length]:
    """The start, stop and step of these rising ranges, as fixed numbers counted from either end where that works."""
    pairs = [(each, total) for each, (total,) in zip(taken, by_recording(length, count=len(taken)), strict=True)]
    if not (filled := [(each, total) for each, total in pairs if each]):
        return 0, 0, 1
    steps = {each.step for each in taken if len(each) > 1} or {1}
    step = min(steps) if len(steps) == 1 else as_length(max(each.step, 1) for each in taken)
    starts: list[Length] = [max(each[0] for each, _ in filled), min(each[0] - total for each, total in filled)]
    stops: list[Length] = [_END, max(each[-1] + 1 for each, _ in filled), max(r[-1] + 1 - total for r, total in filled)]
    starts.append(as_length(each.start for each in taken))
    stops.append(as_length(each.stop for each in taken))
    for start, stop in itertools.product(starts, stops):
        cuts = by_recording(length, start, stop, step, count=len(taken))
        if min(steps) > 0 and [range(total)[slice(*cut)] for total, *cut in cuts] == list(taken):
            return start, stop, step
    raise SizeBound("the elements that it takes change")


def _sliced(b: Builder, x: str, shape: Lengths, step: Step) -> str:
    """Axes that are taken backwards are flipped first, since ONNX and Python clamp such bounds differently."""
    flips: dict[int, tuple[Length, ...]] = {}
    cuts: dict[int, tuple[Length, ...]] = {}
    for axis, length in enumerate(shape):
        taken = [op.region[axis] for op in step.ops]
        if any(len(each) > 1 and each.step < 0 for each in taken):
            flips[axis] = (-1, -_END, -1)
            lasts = (total - 1 for (total,) in by_recording(length, count=len(taken)))
            taken = [_mirrored(each, last) for each, last in zip(taken, lasts, strict=True)]
        if (cut := _bounds(length, taken)) != (0, _END, 1):
            cuts[axis] = cut
    for bounds in filter(None, (flips, cuts)):
        starts, stops, steps = (b.vector(numbers) for numbers in zip(*bounds.values(), strict=True))
        x = b.add("Slice", x, starts, stops, b.constant(list(bounds)), steps)
    return x


def _mirrored(taken: range, last: int) -> range:
    start = last - taken.start
    return range(start, last - taken.stop, -taken.step) if len(taken) > 1 else range(start, start + len(taken))


@rule(Slice, is_sized=True)
def _slice(b: Builder, step: Step, x: Operand) -> Result:
    return _sliced(b, b.name(x), x.shape, step)


@rule(Overwrite, is_sized=True)
def _overwrite(b: Builder, step: Step, x: Operand, patch: Operand) -> Result:
    if patch.shape == x.shape and all(taken.step == 1 for op in step.ops for taken in op.region):
        return b.name(patch)
    number = only_number(x)
    is_block = all(taken and taken.step == 1 for op in step.ops for taken in op.region)
    if number is not None and is_block and x.dtype != dtypes.bool_:
        before = [as_length(op.region[axis].start for op in step.ops) for axis in range(x.ndim)]
        ends = [computed(operator.add, *pair) for pair in zip(before, patch.shape, strict=True)]
        after = [computed(operator.sub, *pair) for pair in zip(x.shape, ends, strict=True)]
        return b.add("Pad", patch, b.vector([*before, *after]), b.constant(number, x.dtype))
    size, count = product(x.shape), product(patch.shape)
    places = _sliced(b, b.reshaped(Form(b.positions(size), (size,)), x.shape), x.shape, step)
    flat_places = b.reshaped(Form(places, patch.shape), (count,))
    return [Form(b.add("ScatterElements", b.name(x, [size]), flat_places, b.name(patch, [count])), (size,))]


@rule(Take)
def _take(b: Builder, step: Step, table: Operand, rows: Operand) -> Result:
    indices, shape = b.forms(rows.source)[0]  # as they were before they were flattened
    return [Form(b.add("Gather", table, indices), shape + table.shape[1:])]


@rule(AddRows, SetRows)
def _scatter(b: Builder, step: Step, table: Operand, rows: Operand, values: Operand) -> Result:
    # Of the two scatters this one works through its indices in order, which matters where a row is named twice.
    column = b.name(rows, rows.shape + (1,) * (table.ndim - 1))
    indices = b.add("Expand", column, b.add("Shape", values))
    if isinstance(step.op, SetRows):
        return b.add("ScatterElements", table, indices, values)
    wide = dtypes.working(table.dtype)
    total = b.add("ScatterElements", b.cast(table, wide), indices, b.cast(values, wide), reduction="add")
    return total if wide == table.dtype else b.cast(total, table.dtype)


@rule(MatMul)
def _matmul(b: Builder, step: Step, first: Operand, second: Operand) -> Result:
    return b.add("MatMul", first, second)


def _both_ways(x: Operand, axes: Sequence[int], kept: str, dropped: str) -> list[Form]:
    """The result of a reduction with and without its axes. The node that nothing reads is left out in the end."""
    return [
        Form(kept, tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))),
        Form(dropped, tuple(length for axis, length in enumerate(x.shape) if axis not in axes)),
    ]


def reduced(b: Builder, name: str, x: Operand, axes: Sequence[int]) -> list[Form]:
    if not axes:
        return [Form(b.name(x), x.shape)]
    return _both_ways(x, axes, *(b.add(name, x, b.constant(axes), keepdims=keep) for keep in (1, 0)))


@rule(*_REDUCTIONS)
def _reduce(b: Builder, step: Step, x: Operand) -> Result:
    return reduced(b, f"Reduce{_REDUCTIONS[type(step.op)]}", x, step.op.axes)


@rule(
    function_of(statistics._place_of_extreme),
    when=lambda op, x: len(settings(op)["axes"]) == 1 and x.dtype not in (dtypes.bool_, dtypes.int64),
)
def _arg_extreme(b: Builder, step: Step, x: Operand) -> Result:
    name, axes = f"Arg{_REDUCTIONS[settings(step.op)['op']]}", settings(step.op)["axes"]
    return _both_ways(x, axes, *(b.add(name, x, axis=axes[0], keepdims=keep) for keep in (1, 0)))


@rule(reductions.CumulativeSum)
def _cumulative_sum(b: Builder, step: Step, x: Operand) -> Result:
    return b.add("CumSum", x, b.constant(step.op.axis))


@rule(reductions.ArgSort)
def _arg_sort(b: Builder, step: Step, x: Operand) -> Result:
    return b.add_with(2, "TopK", x, b.vector([x.shape[step.op.axis]]), axis=step.op.axis, largest=0)[1]
