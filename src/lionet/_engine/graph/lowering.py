"""Lowering: give each stored symbol a buffer, and turn the groups into jobs."""

from collections.abc import Container
from dataclasses import replace

from lionet._engine.core import Graph, Node, Spec, Symbol
from lionet._engine.graph import arena, loops
from lionet._engine.graph.fusion import FusionGroup, FusionGroups
from lionet._engine.graph.fusion_bodies import describe
from lionet._engine.graph.jobs import Buffer, Job, Slot
from lionet._engine.graph.plan import Plan, PlanPort
from lionet._engine.ops.scan import Scan
from lionet._engine.ops.views import Concat


class Lowering:
    """The ports and the jobs of a plan under construction. `invariant` are the symbols that seldom change."""

    def __init__(
        self, graph: Graph, fused: FusionGroups, invariant: Container[Symbol], static_lengths: frozenset[int] | None
    ) -> None:
        self._static_lengths = static_lengths
        self._graph, self._grouping, self._invariant = graph, fused, invariant
        layouts = self._layouts = fused.layouts
        self.ports = {
            symbol: PlanPort(
                Spec(symbol.shape, symbol.dtype),
                layouts.strides(symbol),
                Buffer(symbol.nbytes, external=True),
                symbol in graph.updates,
            )
            for symbol in (*graph.inputs, *graph.outputs)
        }
        self.constants = [(self.ports[symbol], value) for symbol, value in graph.constants.items()]
        self.jobs: list[Job] = []

        self._buffers = {layouts.base(symbol): port.buffer for symbol, port in self.ports.items()}
        self._buffers.update((update, self._buffers[state]) for state, update in graph.updates.items())
        read = (symbol for group in fused.groups for symbol in group.reads)
        self._needed = set(map(layouts.base, (*graph.results, *read)))
        layouts.nest(graph)

    def add_kernels(self, group: FusionGroup, *, in_loop: bool) -> None:
        node = group.nodes[0]
        if isinstance(node.op, Concat):  # its parts have been computed in their places
            return
        if group.in_place:
            self._buffers[node.outputs[0]] = self._buffers[node.inputs[0]]
        fusion, places = describe(group, self._grouping, self._needed, self._invariant)
        fusion = replace(fusion, in_loop=in_loop, in_place=group.in_place, static_lengths=self._static_lengths)
        works, sizes = self._grouping.backend.lower(fusion)
        slots = [*(self._slot(*place) for place in places), *((Buffer(nbytes), 0) for nbytes in sizes)]
        is_worth_reusing = not group.root and group.domain.size * 8 >= arena.MIN_REUSED_BYTES  # in the widest type
        reusable = fusion.epilogue.reusable_slots() if is_worth_reusing else []
        self.jobs += [Job(work, slots, node.scope, node.op.has_effects, reusable) for work in works]

    def add_loop(self, node: Node, op: Scan, step: Plan) -> None:
        layouts = self._layouts
        starts = {x: self._slot(layouts.base(x), layouts.of[x].offset) for x in (*node.inputs, *node.outputs)}
        self.jobs += loops.repeated(node, op, step, layouts, starts, self._needed)
        self.constants += step.constants

    def invariant_buffers(self) -> set[Buffer]:
        """Those of the constants, and of the state that is only read."""
        state = [self.ports[symbol] for symbol in self._graph.state if symbol in self._invariant]
        return {port.buffer for port in state} | {port.buffer for port, _ in self.constants}

    def _slot(self, base: Symbol, offset: int) -> Slot:
        if base not in self._buffers:
            self._buffers[base] = Buffer(base.nbytes)
        return self._buffers[base], offset * base.dtype.itemsize
