"""Branches, loops, sequences and optional values. Under capture, loops are unrolled."""

import itertools
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lionet._array import shapes
from lionet._array.elementwise import where
from lionet._engine.core.context import context
from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.scan import parted
from lionet._host.errors import BoundsError, CaptureError, DataError, ShapeError, UnsupportedError
from lionet.onnx._import.operators.shapes import along, split
from lionet.onnx._import.table import Anything, Elements, Int, Ints, Operand, Running, operator
from lionet.onnx._import.values import Flow, element_type, marked, to_host

MAX_TURNS = 100_000  # so that a loop which never ends is an error


@operator("If")
def branch(condition: Operand, *, then_branch: Any, else_branch: Any, run: Running) -> tuple[Flow, ...]:
    recorder = context.recorder
    if not isinstance(condition, Tensor) or recorder is None or recorder.is_constant(recorder.read(condition)):
        return tuple((then_branch if to_host(condition).item() else else_branch)())
    holds = condition.reshape(())
    results: list[Flow] = []
    for first, second in zip(_gated(then_branch, holds)(), _gated(else_branch, ~holds)(), strict=True):
        if isinstance(first, list) or np.shape(first) != np.shape(second):
            raise CaptureError("its branches give different shapes and data chooses one, so it runs only uncompiled")
        a, b = run.tensor(first), run.tensor(second)
        results.append(marked(where(holds, a, b), element_type(a)))
    return tuple(results)


def _gated(body: Any, is_taken: Tensor) -> Any:
    """A branch that gives no gradient, not even NaN, unless it is the one that counts."""
    outer = {name: body.scope[name] for name in body.graph.captured}
    taped = {name: x for name, x in outer.items() if isinstance(x, Tensor) and x.requires_grad}
    return replace(body, scope=ChainMap({name: where(is_taken, x, x.detach()) for name, x in taped.items()}, outer))


@operator("Loop")
def loop(
    limit: Int | None = None, condition: Elements | None = None, *carried: Anything, body: Any, run: Running
) -> tuple[Flow, ...]:
    going, count = condition is None or bool(condition.item()), len(carried)
    states: Sequence[Flow] = carried
    rows = []
    for turn in itertools.count() if limit is None else range(limit):
        if not going:
            break
        if turn == MAX_TURNS:
            raise DataError(f"it has not ended after {MAX_TURNS:,} turns")
        (again,), states, row = parted(body(np.array(turn, np.int64), np.array(True), *states), 1, count)
        going = bool(to_host(again, "asked data whether a loop goes on").item())
        rows.append(row)
    scanned = len(body.graph.outputs) - 1 - count
    return *states, *(_stacked([row[place] for row in rows], 0, run) for place in range(scanned))


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Any,
    run: Running,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Flow, ...]:
    count = len(inputs) - num_scan_inputs
    states, given = parted(inputs, count)
    sequences = [
        shapes.moveaxis(x, _setting(scan_input_axes, place), 0)[:: -1 if _setting(scan_input_directions, place) else 1]
        for place, x in enumerate(given)
    ]
    rows = []
    for elements in zip(*map(shapes.unstack, sequences), strict=True):
        states, row = parted(body(*states, *elements), count)
        rows.append(row)
    outputs = []
    for place in range(len(body.graph.outputs) - count):
        column = [row[place] for row in rows][:: -1 if _setting(scan_output_directions, place) else 1]
        outputs.append(_stacked(column, _setting(scan_output_axes, place), run))
    return *states, *outputs


def _setting(settings: Ints, place: int) -> int:
    return settings[place] if settings else 0


def _stacked(items: Sequence[Flow], axis: int, run: Running, *, new_axis: bool = True) -> Tensor:
    if not items:
        raise UnsupportedError("it has nothing to join, so the shape of its result is unknown")
    parts = list(map(run.tensor, items))
    return marked((shapes.stack if new_axis else shapes.concat)(parts, axis), element_type(parts[0]))


# A sequence is a list, which is never changed.


def _checked(position: int, count: int, *, may_append: bool = False) -> int:
    if not -count <= position < count + may_append:
        raise BoundsError(f"position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 0) -> list[Flow]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: Anything) -> list[Flow]:
    return list(items)


@operator("SequenceLength")
def sequence_length(sequence: Anything) -> Array:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt")
def sequence_at(sequence: Anything, position: Int) -> Anything:
    return sequence[_checked(position, len(sequence))]


@operator("SequenceInsert")
def sequence_insert(sequence: Anything, item: Anything, position: Int | None = None) -> list[Flow]:
    place = len(sequence) if position is None else _checked(position, len(sequence), may_append=True)
    return [*sequence[:place], item, *sequence[place:]]


@operator("SequenceErase")
def sequence_erase(sequence: Anything, position: Int = -1) -> list[Flow]:
    place = _checked(position, len(sequence))
    return [*sequence[:place], *sequence[place + 1 :]]


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: Anything, *, axis: int, new_axis: int, run: Running) -> Tensor:
    return _stacked(sequence, axis, run, new_axis=bool(new_axis))


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, sizes: Elements | None = None, *, axis: int, keepdims: int) -> list[Flow]:
    parts: Sequence[Tensor]
    if sizes is None:
        parts = [shapes.expand_dims(part, axis) if keepdims else part for part in shapes.unstack(x, axis)]
    elif sizes.ndim:
        parts = split(x, sizes.tolist(), axis=axis, outputs=len(sizes))
    elif (size := int(sizes)) > 0 and x.shape[axis] // size <= shapes.MAX_PARTS:
        parts = [along(x, axis, slice(start, start + size)) for start in range(0, x.shape[axis], size)]
    else:
        raise ShapeError(f"it cannot cut parts of {size} from shape {x.shape}")
    return [marked(part, element_type(x)) for part in parts]


@operator("Optional")
def optional(x: Anything = None, *, type: object = None) -> Anything:
    return x


@operator("OptionalHasElement")
def optional_has_element(x: Anything = None) -> Array:
    return np.array(x is not None)


@operator("OptionalGetElement")
def optional_get_element(x: Anything) -> Anything:
    if x is None:
        raise DataError("its input holds nothing")
    return x
