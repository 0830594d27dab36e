"""The fused graph: what the graph passes end with. It is plain data, a list of fusions over numbered buffers."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from lionet._engine.core import Graph, Node, Strides, Symbol
from lionet._engine.graph.fusion import FusionGroup, FusionGroups
from lionet._engine.graph.fusion_bodies import describe
from lionet._engine.graph.layouts import Layouts
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.scan import Scan
from lionet._engine.ops.views import Concat

Location: TypeAlias = tuple[int, int]  # the number of a buffer, and an offset in bytes


class FusionCall(NamedTuple):
    fusion: int  # its number, since a model repeats its layers
    slots: tuple[Location, ...]
    scope: str


class ScanCall(NamedTuple):
    node: Node
    op: Scan
    layouts: Layouts
    starts: Mapping[Symbol, Location]  # of the node's inputs and outputs
    needed: Container[Symbol]


Stage: TypeAlias = tuple[FusionCall | ScanCall, ...]


class FusedGraph(NamedTuple):
    """The first buffers are the ports: those of the graph's inputs, and then those of its outputs."""

    buffer_bytes: tuple[int, ...]
    port_strides: tuple[Strides, ...]
    invariant_ports: tuple[int, ...]  # the constants, and the state that seldom changes
    fusions: tuple[Fusion, ...]
    stages: tuple[Stage, ...]  # two for a staged plan, and otherwise one

    def expanded(self) -> object:
        """A form that is equal for two that mean the same, however their fusions are numbered."""
        calls = [
            [(self.fusions[call.fusion], *call[1:]) if isinstance(call, FusionCall) else call for call in stage]
            for stage in self.stages
        ]
        return self.buffer_bytes, self.port_strides, self.invariant_ports, calls


class FusedGraphBuilder:
    """Gives each stored symbol a buffer, and writes each group as a fusion. `invariant` symbols seldom change."""

    def __init__(self, graph: Graph, fused: FusionGroups, invariant: Container[Symbol], *, in_loop: bool) -> None:
        self._graph, self._grouping, self._invariant, self._in_loop = graph, fused, invariant, in_loop
        layouts = self._layouts = fused.layouts
        ports = [*graph.inputs, *graph.outputs]
        self._port_strides = tuple(map(layouts.strides, ports))
        self._buffer_bytes = [symbol.nbytes for symbol in ports]
        self._buffers = {layouts.base(symbol): number for number, symbol in enumerate(ports)}
        self._buffers.update((update, self._buffers[state]) for state, update in graph.updates.items())
        self._fusions: dict[Fusion, int] = {}
        read = (symbol for group in fused.groups for symbol in group.reads)
        self._needed = set(map(layouts.base, (*graph.results, *read)))
        layouts.nest(graph)

    def build(self, stages: Iterable[Iterable[FusionGroup]]) -> FusedGraph:
        """The parts of a concatenation are computed in their places, so it takes no call."""
        calls = tuple(
            tuple(self._call(group) for group in groups if not isinstance(group.nodes[0].op, Concat))
            for groups in stages
        )
        graph = self._graph
        invariant = (*filter(self._invariant.__contains__, graph.state), *graph.constants)
        ports = tuple(self._buffers[symbol] for symbol in invariant)
        return FusedGraph(tuple(self._buffer_bytes), self._port_strides, ports, tuple(self._fusions), calls)

    def _call(self, group: FusionGroup) -> FusionCall | ScanCall:
        node, layouts = group.nodes[0], self._layouts
        if isinstance(node.op, Scan):
            starts = {x: self._location(layouts.base(x), layouts.of[x].offset) for x in (*node.inputs, *node.outputs)}
            return ScanCall(node, node.op, layouts, starts, self._needed)
        if group.in_place:
            self._buffers[node.outputs[0]] = self._buffers[node.inputs[0]]
        fusion, places = describe(group, self._grouping, self._needed, self._invariant, in_loop=self._in_loop)
        slots = tuple([self._location(*place) for place in places])
        return FusionCall(self._fusions.setdefault(fusion, len(self._fusions)), slots, node.scope)

    def _location(self, base: Symbol, offset: int) -> Location:
        if base not in self._buffers:
            self._buffers[base] = len(self._buffer_bytes)
            self._buffer_bytes.append(base.nbytes)
        return self._buffers[base], offset * base.dtype.itemsize
