"""Lowering: have the device generate the kernels of a fused graph, and turn its calls into jobs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lionet._engine.core import Graph, Spec
from lionet._engine.graph import arena, loops
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.fused_graph import FusedGraph, FusionCall, ScanCall
from lionet._engine.graph.jobs import Buffer, Job, Work
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.graph.plan import Plan, PlanPort


class _LoweredFusion(NamedTuple):
    works: Sequence[Work]
    temporary_bytes: Sequence[int]
    is_pinned: bool
    reusable: Sequence[tuple[int, int]]


class Lowering:
    """The ports and the jobs of a plan under construction."""

    def __init__(
        self, graph: Graph, fused: FusedGraph, backend: Backend, static_lengths: frozenset[int] | None
    ) -> None:
        count = len(fused.port_strides)
        self._buffers = [Buffer(nbytes, number < count) for number, nbytes in enumerate(fused.buffer_bytes)]
        self._fusions = [_lowered(replace(each, static_lengths=static_lengths), backend) for each in fused.fusions]
        ports = [
            PlanPort(Spec(symbol.shape, symbol.dtype), strides, buffer)
            for symbol, strides, buffer in zip(
                (*graph.inputs, *graph.outputs), fused.port_strides, self._buffers[:count], strict=True
            )
        ]
        inputs = dict(zip(graph.inputs, ports, strict=False))
        for symbol in graph.updates:
            inputs[symbol].is_updated = True
        self.arguments = [inputs[symbol] for symbol in graph.arguments]
        self.state = [inputs[symbol] for symbol in graph.state]
        self.constants = [(inputs[symbol], value) for symbol, value in graph.constants.items()]
        self.outputs = ports[len(inputs) :]
        self.invariant = {self._buffers[number] for number in fused.invariant_ports}
        self.jobs: list[Job] = []

    def add_kernels(self, call: FusionCall) -> None:
        works, temporary_bytes, is_pinned, reusable = self._fusions[call.fusion]
        slots = [(self._buffers[number], offset) for number, offset in call.slots]
        slots += [(Buffer(nbytes), 0) for nbytes in temporary_bytes]
        self.jobs += [Job(work, slots, call.scope, is_pinned, reusable) for work in works]

    def add_loop(self, call: ScanCall, step: Plan) -> None:
        starts = {symbol: (self._buffers[number], offset) for symbol, (number, offset) in call.starts.items()}
        self.jobs += loops.repeated(call.node, call.op, step, call.layouts, starts, call.needed)
        self.constants += step.constants
        self.invariant.update(port.buffer for port, _ in step.constants)


def _lowered(fusion: Fusion, backend: Backend) -> _LoweredFusion:
    op, epilogue = fusion.op, fusion.epilogue
    is_worth_reusing = op is None and epilogue.size * 8 >= arena.MIN_REUSED_BYTES  # in the widest type
    reusable = epilogue.reusable_slots() if is_worth_reusing else []
    return _LoweredFusion(*backend.lower(fusion), op is not None and op.has_effects, reusable)
