"""Branches and loops. Under capture, loops are unrolled."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lionet._array import shapes
from lionet._array.elementwise import where
from lionet._engine.core.context import context
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.scan import parted
from lionet._host.errors import ArgumentError, CaptureError, ShapeError
from lionet.onnx._import.operators.sequences import concat_from_sequence
from lionet.onnx._import.table import Anything, Body, Elements, Int, Ints, Operand, Running, operator
from lionet.onnx._import.values import Flow, element_type, marked, to_host


@operator("If")
def branch(condition: Operand, *, then_branch: Body, else_branch: Body, run: Running) -> tuple[Flow, ...]:
    recorder = context.recorder
    if not isinstance(condition, Tensor) or recorder is None or recorder.is_constant(recorder.read(condition)):
        return tuple((then_branch if to_host(condition).item() else else_branch)())
    holds = condition.reshape(())
    results: list[Flow] = []
    for first, second in zip(_gated(then_branch, holds)(), _gated(else_branch, ~holds)(), strict=True):
        if not isinstance(first, Tensor | np.ndarray) or first.shape != getattr(second, "shape", None):
            raise CaptureError("its branches give different shapes and data chooses one, so it runs only uncompiled")
        a, b = run.tensor(first), run.tensor(second)
        results.append(marked(where(holds, a, b), element_type(a)))
    return tuple(results)


def _gated(body: Body, is_taken: Tensor) -> Body:
    """A branch that gives no gradient, not even NaN, unless it is the one that counts."""
    outer = {name: body.scope[name] for name in body.graph.captured}
    taped = {name: x for name, x in outer.items() if isinstance(x, Tensor) and x.requires_grad}
    return replace(body, scope=outer | {name: where(is_taken, x, x.detach()) for name, x in taped.items()})


@operator("Loop")
def loop(
    limit: Int | None = None, condition: Elements | None = None, *carried: Anything, body: Body, run: Running
) -> tuple[Flow, ...]:
    going, count = condition is None or bool(condition.item()), len(carried)
    states: Sequence[Flow] = carried
    rows = []
    for turn in itertools.count() if limit is None else range(limit):
        if not going:
            break
        run.take_turns(1)
        (again,), states, row = parted(body(np.array(turn, np.int64), np.array(True), *states), 1, count)
        going = bool(to_host(again, "asked data whether a loop goes on").item())  # type: ignore[arg-type]
        rows.append(row)
    scanned = len(body.graph.outputs) - 1 - count
    return *states, *(_stacked([row[place] for row in rows], 0, run) for place in range(scanned))


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Body,
    run: Running,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Flow, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ArgumentError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    count = len(inputs) - num_scan_inputs
    states: Sequence[Flow] = inputs[:count]
    sequences = [
        marked(shapes.moveaxis(x, _axis(scan_input_axes, n), 0)[:: _step(scan_input_directions, n)], element_type(x))
        for n, x in enumerate(inputs[count:])
    ]
    if len(lengths := set(map(len, sequences))) > 1:
        raise ShapeError(f"the inputs that it scans differ in length: {sorted(lengths)}")
    run.take_turns(turns := lengths.pop())
    rows = []
    for turn in range(turns):
        states, row = parted(body(*states, *(marked(x[turn], element_type(x)) for x in sequences)), count)
        rows.append(row)
    outputs = [
        _stacked([row[n] for row in rows][:: _step(scan_output_directions, n)], _axis(scan_output_axes, n), run)
        for n in range(len(body.graph.outputs) - count)
    ]
    return *states, *outputs


def _axis(axes: Ints, place: int) -> int:
    return axes[place] if axes else 0


def _step(directions: Ints, place: int) -> int:
    return -1 if directions and directions[place] else 1


def _stacked(items: list[Flow], axis: int, run: Running) -> Tensor:
    return concat_from_sequence(items, axis=axis, new_axis=1, run=run)
