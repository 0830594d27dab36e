"""Tiered compilation: a new shape runs generic kernels, and one that keeps coming back gets specialised ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from lionet._engine.core import Graph, Tensor, Value, dtypes
from lionet._engine.core.device import Program
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.core.timing import KernelTime
from lionet._engine.devices.planned.packed_weights import MAX_BYTES
from lionet._engine.devices.planned.program import PlannedProgram
from lionet._engine.ops.attention import Attention
from lionet._host.errors import OutOfMemoryError

_Build: TypeAlias = Callable[[frozenset[int] | None], PlannedProgram]  # takes the static lengths


def static_lengths_of(graph: Graph, history: ShapeHistory) -> frozenset[int] | None:
    """Note a new shape. Gives its lengths that have never varied, or None if it is to get specialised kernels."""
    inputs = tuple(length for symbol in (*graph.arguments, *graph.state) for length in symbol.shape)
    symbols = (*graph.inputs, *(output for node in graph.nodes for output in node.outputs))
    return history.static_lengths(inputs, frozenset(length for symbol in symbols for length in symbol.shape))


def tiered(graph: Graph, build: _Build) -> Program:
    if graph.history is None:
        return build(None)
    static = static_lengths_of(graph, graph.history)
    if static is None and _trains_on_text(graph):
        static = frozenset(length for symbol in graph.state for length in symbol.shape)
    return build(None) if static is None else TieredProgram(graph.history, build, static)


def _trains_on_text(graph: Graph) -> bool:
    """A transformer's next batch nearly always has another length, and its generic kernels are about as fast."""
    has_tokens = any(x.ndim > 1 and x.dtype in dtypes.INTEGERS for x in graph.arguments)
    updates_weights = any(state.ndim == 2 and dtypes.is_float(state.dtype) for state in graph.updates)
    return has_tokens and updates_weights and any(isinstance(node.op, Attention) for node in graph.nodes)


class TieredProgram(Program):
    """Both tiers give the same bits."""

    def __init__(self, history: ShapeHistory, build: _Build, static_lengths: frozenset[int]) -> None:
        self._history, self._build = history, build
        self.current = build(static_lengths)
        self.is_specialised = False
        self._runs, self._new_shapes = 0, history.new_shapes
        # Specialised kernels may pack weights in their own way, so shapes that alternate keep sharing the generic ones.
        self._must_run_alone = sum(buffer.nbytes for buffer in self.current.plan.prepacked) > MAX_BYTES // 2

    def run(
        self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None = None
    ) -> list[Value]:
        if not self.is_specialised and times is None:
            with self.current.device.lock:
                self._count_run()
        return self.current.run(arguments, state, times)

    def _count_run(self) -> None:
        history = self._history
        is_interrupted = self._must_run_alone and history.last_run != id(self)
        self._runs = 1 if is_interrupted or history.new_shapes != self._new_shapes else self._runs + 1
        self._new_shapes, history.last_run = history.new_shapes, id(self)
        if not self.is_specialised and history.earns_specialisation(self._runs):
            with suppress(OutOfMemoryError):  # under a memory limit, the generic kernels may fit where others do not
                self.current = self._build(None)
            self.is_specialised = True
