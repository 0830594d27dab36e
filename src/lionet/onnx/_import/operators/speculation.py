"""Capturing a body that data may or may not choose. It is computed at every call, and counts only when chosen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lionet._array import streams
from lionet._array.elementwise import where
from lionet._array.operands import alias
from lionet._engine.core.context import context
from lionet._engine.core.state import Persistent
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import CaptureError
from lionet.onnx._import.graph import Graph
from lionet.onnx._import.table import Body, Running
from lionet.onnx._import.values import Flow, element_type, marked


def varies(x: Flow) -> bool:
    """Whether a function is being captured, and `x` may differ between its calls."""
    recorder = context.recorder
    return isinstance(x, Tensor) and recorder is not None and not recorder.is_constant(recorder.read(x))


def speculate(body: Body, is_taken: Tensor, *inputs: Flow) -> list[Flow]:
    """The body's results. Unless `is_taken`, it gives no gradient, not even NaN, checks no index and moves no state."""
    run, outer = body.run, {name: body.scope[name] for name in body.graph.captured}
    state = [x for x in outer.values() if isinstance(x, Persistent) and not x.requires_grad]
    if _may_draw(body.graph, run):
        state.append(streams.counter(run.device))
    before = [(x, alias(x), x._read()) for x in state]
    gated = replace(body, scope={name: _gated(x, is_taken) for name, x in outer.items()})
    enclosing, run.is_taken = run.is_taken, is_taken if run.is_taken is None else run.is_taken & is_taken
    try:
        return gated(*(_gated(x, is_taken) for x in inputs))
    finally:
        run.is_taken = enclosing
        for x, old, symbol in before:
            if x._read() is not symbol:
                x.assign(where(is_taken, x, old))


def select(holds: Tensor, first: Sequence[Flow], second: Sequence[Flow], run: Running) -> list[Flow]:
    """The `first` values where data says that the condition `holds`, and otherwise the `second`."""
    if len(first) != len(second):
        raise _unlike(f"sequences of {len(first)} and {len(second)} tensors")
    return [_selected(holds, a, b, run) for a, b in zip(first, second, strict=True)]


def _selected(holds: Tensor, a: Flow, b: Flow, run: Running) -> Flow:
    if a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b)):
        return a  # which may go on to decide a shape
    if isinstance(a, list) and isinstance(b, list):
        return select(holds, a, b, run)
    if a is None or b is None or isinstance(a, list) or isinstance(b, list):
        raise _unlike("values of two kinds")
    if a.shape != b.shape:
        raise _unlike(f"the shapes {a.shape} and {b.shape}")
    chosen = run.tensor(a)
    return marked(where(holds, chosen, run.tensor(b)), element_type(chosen))


def _unlike(what: str) -> CaptureError:
    return CaptureError(
        f"data chooses between {what}, and a compiled function has fixed shapes. Call the model uncompiled."
    )


def _gated(x: Flow, is_taken: Tensor) -> Flow:
    if isinstance(x, list):
        return [_gated(item, is_taken) for item in x]
    return where(is_taken, x, x.detach()) if isinstance(x, Tensor) and x.requires_grad else x


def _may_draw(graph: Graph, run: Running) -> bool:
    kinds = {node.kind for part in graph.with_bodies() for node in part.nodes}
    return any(kind.startswith(("Bernoulli", "Random")) or (kind == "Dropout" and run.training) for kind in kinds)
