"""Speculative execution of a branch or loop body under capture: it always runs, and has effects only if taken."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lionet._array import streams
from lionet._array.elementwise import where
from lionet._array.operands import alias
from lionet._engine.core import Tensor
from lionet._engine.core.context import context
from lionet._engine.core.handles import read_value
from lionet._engine.core.state import Persistent
from lionet._host.errors import CaptureError
from lionet._onnx.importer.graph import OnnxGraph
from lionet._onnx.importer.registry import Body, RunContext
from lionet._onnx.importer.values import OnnxValue, element_type, with_element_type
from lionet._optim.conditions import as_branch_input


def varies(x: OnnxValue) -> bool:
    """Whether a function is being captured, and `x` may differ between its calls."""
    recorder = context.recorder
    return isinstance(x, Tensor) and recorder is not None and not recorder.is_constant(recorder.read(x))


def speculate(body: Body, is_taken: Tensor, *inputs: OnnxValue) -> list[OnnxValue]:
    """The body's results. Unless `is_taken`, it gives no gradient, not even NaN, checks no index and moves no state."""
    run, outer = body.run, {name: body.scope[name] for name in body.graph.captured}
    state: list[Tensor] = [x for x in outer.values() if isinstance(x, Persistent) and not x.requires_grad]
    if _uses_random_numbers(body.graph, run):
        state.append(streams.counter(run.device))
    before = [(x, alias(x), read_value(x)) for x in state]
    gated = replace(body, scope={name: _gated(x, is_taken) for name, x in outer.items()})
    enclosing, run.is_taken = run.is_taken, is_taken if run.is_taken is None else run.is_taken & is_taken
    try:
        return gated(*(_gated(x, is_taken) for x in inputs))
    finally:
        run.is_taken = enclosing
        for x, old, symbol in before:
            if read_value(x) is not symbol:
                x.assign(where(is_taken, x, old))


def select(holds: Tensor, first: Sequence[OnnxValue], second: Sequence[OnnxValue], run: RunContext) -> list[OnnxValue]:
    """The `first` values where data says that the condition `holds`, and otherwise the `second`."""
    if len(first) != len(second):
        raise _mismatch_error(f"sequences of {len(first)} and {len(second)} tensors")
    return [_selected(holds, a, b, run) for a, b in zip(first, second, strict=True)]


def _selected(holds: Tensor, a: OnnxValue, b: OnnxValue, run: RunContext) -> OnnxValue:
    if a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b)):
        return a  # which may go on to decide a shape
    if isinstance(a, list) and isinstance(b, list):
        return select(holds, a, b, run)
    if a is None or b is None or isinstance(a, list) or isinstance(b, list):
        raise _mismatch_error("values of two kinds")
    if a.shape != b.shape:
        raise _mismatch_error(f"the shapes {a.shape} and {b.shape}")
    chosen = run.tensor(a)
    return with_element_type(where(holds, chosen, run.tensor(b)), element_type(chosen))


def _mismatch_error(what: str) -> CaptureError:
    cause = f"data chooses between {what}, and a compiled function has fixed shapes"
    return CaptureError(f"{cause}. Call the model uncompiled.")


def _gated(x: OnnxValue, is_taken: Tensor) -> OnnxValue:
    if isinstance(x, list):
        return [_gated(item, is_taken) for item in x]
    return as_branch_input(x, is_taken) if isinstance(x, Tensor) else x


def _uses_random_numbers(graph: OnnxGraph, run: RunContext) -> bool:
    kinds = {node.kind for part in graph.with_bodies() for node in part.nodes}
    return any(kind.startswith(("Bernoulli", "Random")) or (kind == "Dropout" and run.training) for kind in kinds)
