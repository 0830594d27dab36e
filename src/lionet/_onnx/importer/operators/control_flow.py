"""Branches and loops. Under capture, loops are unrolled."""

import itertools
from collections.abc import Sequence

import numpy as np

from lionet._array import shapes
from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.scan import parted
from lionet._host.errors import ArgumentError, BoundsError, CaptureError, DataError, ShapeError
from lionet._onnx.importer.operators.sequences import concat_from_sequence
from lionet._onnx.importer.operators.speculation import select, speculate, varies
from lionet._onnx.importer.registry import AnyValue, Body, Int, Ints, Operand, RunContext, operator
from lionet._onnx.importer.values import OnnxValue, element_type, to_host, with_element_type

MAX_SPECULATED_ITERATIONS = 256  # of a loop that data may end early, since all of them are computed at every call


@operator("If")
def branch(condition: Operand, *, then_branch: Body, else_branch: Body, run: RunContext) -> tuple[OnnxValue, ...]:
    if not varies(condition):
        return tuple((then_branch if to_host(condition).item() else else_branch)())
    holds = run.tensor(condition).reshape(())
    results, errors = [], []
    for body, is_taken in ((then_branch, holds), (else_branch, ~holds)):
        try:
            results.append(speculate(body, is_taken))
        except (ArgumentError, BoundsError, DataError, ShapeError) as error:  # it is meant for inputs of other shapes
            errors.append(error)
            _raise_at_run_time(is_taken, f"an If chose a branch that does not fit these inputs ({error.message})", run)
    if not results:
        raise errors[0]
    return tuple(results[0] if errors else select(holds, results[0], results[1], run))


def _raise_at_run_time(is_wrong: Tensor, cause: str, run: RunContext) -> None:
    """Make the calls of the captured function raise in which `is_wrong` holds."""
    is_wrong = is_wrong if run.is_taken is None else is_wrong & run.is_taken
    CheckRange(range(1), message=cause)(cast(is_wrong, dtypes.int64))


@operator("Loop")
def loop(
    limit: Int | None = None, condition: Operand | None = None, *carried: AnyValue, body: Body, run: RunContext
) -> tuple[OnnxValue, ...]:
    proceeds: OnnxValue = np.array(True) if condition is None else condition
    count, scanned = len(carried), len(body.graph.outputs) - 1 - len(carried)
    states: Sequence[OnnxValue] = carried
    rows = []
    for iteration in itertools.count() if limit is None else range(limit):
        inputs = np.array(iteration, np.int64), np.array(True), *states
        if varies(proceeds):
            _check_speculation(limit, scanned)
            run.count_iterations(1)
            is_live = run.tensor(proceeds).reshape(())
            (again,), updated, _ = parted(speculate(body, is_live, *inputs), 1, count)
            proceeds, states = is_live & run.tensor(again).reshape(()), select(is_live, updated, states, run)
        elif to_host(proceeds).item():  # type: ignore[arg-type]
            run.count_iterations(1)
            (proceeds,), states, row = parted(body(*inputs), 1, count)
            rows.append(row)
        else:
            break
    return *states, *(_stacked([row[place] for row in rows], 0, run) for place in range(scanned))


def _check_speculation(limit: int | None, scanned: int) -> None:
    if scanned or limit is None or limit > MAX_SPECULATED_ITERATIONS:
        raise CaptureError(
            "data decides when it ends. Such a loop compiles only with a trip count of at most "
            f"{MAX_SPECULATED_ITERATIONS} and no scanned outputs. Call the model uncompiled."
        )


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Body,
    run: RunContext,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[OnnxValue, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ArgumentError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    count = len(inputs) - num_scan_inputs
    states: Sequence[OnnxValue] = inputs[:count]
    scanned = [
        shapes.moveaxis(x, _axis(scan_input_axes, n), 0)[:: _step(scan_input_directions, n)]
        for n, x in enumerate(inputs[count:])
    ]
    types = list(map(element_type, inputs[count:]))
    if len(lengths := set(map(len, scanned))) > 1:
        raise ShapeError(f"the inputs that it scans differ in length: {sorted(lengths)}")
    run.count_iterations(iterations := lengths.pop())
    rows = []
    for iteration in range(iterations):
        states, row = parted(body(*states, *map(with_element_type, [x[iteration] for x in scanned], types)), count)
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


def _stacked(items: list[OnnxValue], axis: int, run: RunContext) -> Tensor:
    return concat_from_sequence(items, axis=axis, new_axis=1, run=run)
