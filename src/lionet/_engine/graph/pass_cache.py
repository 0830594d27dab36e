"""Dynamic shapes: the graph passes run once with `Size`s for a graph's lengths, and that template serves other shapes.

The passes' comparisons of lengths become guards, so a template gives exactly what the passes would, or nothing.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, TypeAlias

from lionet._engine.core import Graph, Node, Shape, Spec, Strides, Symbol
from lionet._engine.core.op import Op
from lionet._engine.core.ranges import SymRange
from lionet._engine.core.sizes import GuardError, SizeTrace
from lionet._engine.graph.fused_graph import FusedGraph
from lionet._engine.graph.rollback import Rollback
from lionet._engine.ops.conv import ConvInputGrad
from lionet._engine.ops.elementwise import Iota
from lionet._engine.ops.lookup import CheckRange, IndexPut
from lionet._engine.ops.pool import Unpool
from lionet._engine.ops.scan import Scan
from lionet._engine.ops.views import Broadcast, Overwrite, Reshape, Slice

MAX_SKELETONS = 16  # the least recently used goes first
MAX_VARIANTS = 16  # of one skeleton; a shape that fits none of them then takes the plain passes

Passes: TypeAlias = Callable[[Graph, Sequence[Strides], Rollback], FusedGraph]  # given the strides of all inputs

# The ops whose settings vary with the shapes. With any other, a new setting makes a new skeleton.
_SHAPED = (Reshape, Broadcast, Iota)  # whose one setting is the shape of the result
_SIZED = (ConvInputGrad, Unpool)  # the passes do not read their `size`
_OPAQUE = (Overwrite, IndexPut, CheckRange)  # the passes read none of their settings, nor those of an op with effects


class _Signature:
    """A graph taken apart into its *skeleton* and its variables: the numbers and the ops that vary with the shapes."""

    def __init__(self, graph: Graph, strides: Sequence[Strides], rollback: Rollback) -> None:
        self._graph, self._rollback = graph, rollback
        self._symbols = symbols = [*graph.inputs, *chain.from_iterable([node.outputs for node in graph.nodes])]
        number_of = {symbol: number for number, symbol in enumerate(symbols)}.__getitem__
        shapes = [symbol.shape for symbol in symbols]
        self.numbers = [*chain.from_iterable(shapes), *chain.from_iterable(strides)]
        self.ops: list[Op] = []
        self.skeleton = (
            tuple(
                [(self._without_variables(node.op), node.scope, *map(number_of, node.inputs)) for node in graph.nodes]
            ),
            tuple([len(node.outputs) for node in graph.nodes]),
            tuple(map(len, shapes)),
            tuple([symbol.dtype for symbol in symbols]),
            (len(graph.arguments), len(graph.state), len(graph.constants)),
            *(tuple(map(number_of, each)) for each in (graph.updates, graph.results, rollback.state)),
            frozenset(map(number_of, rollback.stored)),
            frozenset(number_of(node.outputs[0]) for node in rollback.checks),
        )
        self.variables: list[Any] = [*self.numbers, *self.ops]

    def _without_variables(self, op: Op) -> object:
        if isinstance(op, _SHAPED):
            return type(op)
        if isinstance(op, Slice):
            self.numbers += [number for taken in op.region for number in (taken.start, taken.step)]
            return Slice
        if isinstance(op, _SIZED):
            self.ops.append(op)
            return replace(op, size=(0, 0))
        if op.has_effects or isinstance(op, _OPAQUE):
            self.ops.append(op)
            return type(op)
        return op

    def rebuilt(self, numbers: Iterator[Any]) -> tuple[Graph, list[Strides], Rollback]:
        """A copy of all that it was made from, with other numbers. It takes as many as it has."""
        old, rollback = self._graph, self._rollback
        new = {x: Symbol(Spec(tuple(islice(numbers, x.ndim)), x.dtype), x.device) for x in self._symbols}
        strides = [tuple(islice(numbers, x.ndim)) for x in old.inputs]
        nodes = {}
        for node in old.nodes:
            inputs, outputs = tuple([new[x] for x in node.inputs]), tuple([new[y] for y in node.outputs])
            nodes[node] = Node(_resized(node.op, outputs[0].shape, numbers), inputs, outputs, node.scope)
        graph = Graph(
            arguments=[new[x] for x in old.arguments],
            state=[new[x] for x in old.state],
            constants={new[x]: value for x, value in old.constants.items()},
            nodes=list(nodes.values()),
            outputs=[new[y] for y in old.outputs],
            updates={new[state]: new[update] for state, update in old.updates.items()},
        )
        checks, stored = {nodes[node] for node in rollback.checks}, {new[x] for x in rollback.stored}
        return graph, strides, Rollback([new[x] for x in rollback.state], checks, stored)


def _resized(op: Op, shape: Shape, numbers: Iterator[int]) -> Op:
    if isinstance(op, Slice):
        region: Any = tuple(SymRange(next(numbers), length, next(numbers)) for length in shape)
        return Slice(region)
    return type(op)(shape) if isinstance(op, _SHAPED) else op


@dataclass(frozen=True)
class _Template:
    """A variable that was the same in all examples is static. Two that were always equal share one `Size`."""

    static: list[Any]
    dynamic_at: list[int]  # for each `Size`, where it comes among the variables
    sources: list[int]  # for each variable, its place among the static values and then the sizes
    replay: Callable[[Sequence[Any]], FusedGraph]

    @staticmethod
    def record(signature: _Signature, examples: Sequence[Sequence[int]], passes: Passes) -> "_Template":
        """`examples` are the numbers of graphs with this skeleton, the signature's own first."""
        columns: list[tuple[Any, ...]] = list(zip(*examples, strict=True))
        # Fusions tell ops apart only by what they are now. The second item keeps each of them dynamic.
        columns += [(op, None) for op in signature.ops]
        positions = {column: position for position, column in enumerate(columns)}
        static = [column for column in positions if len(set(column)) == 1]
        dynamic = [column for column in positions if len(set(column)) > 1]
        places = {column: place for place, column in enumerate([*static, *dynamic])}
        sources = [places[column] for column in columns]

        constants, trace = [column[0] for column in static], SizeTrace([column[0] for column in dynamic])
        variables = map([*constants, *trace.inputs].__getitem__, sources)
        fused = passes(*signature.rebuilt(variables))
        ops: dict[Op | None, Any] = dict(zip(signature.ops, variables, strict=True))
        fusions = tuple(replace(each, op=ops.get(each.op, each.op)) for each in fused.fusions)
        replay = trace.replayer(fused._replace(fusions=fusions))
        return _Template(constants, [positions[column] for column in dynamic], sources, replay)

    def apply(self, variables: list[Any]) -> FusedGraph:
        dynamic = [variables[position] for position in self.dynamic_at]
        if list(map([*self.static, *dynamic].__getitem__, self.sources)) != variables:
            raise GuardError
        return self.replay(dynamic)


_Entry: TypeAlias = tuple[list[list[int]], list[_Template]]


class PassCache:
    """Its callers hold the device's lock."""

    def __init__(self) -> None:
        # By skeleton, the least recently used first: the numbers that no template fitted, and the templates.
        self._entries: dict[object, _Entry] = {}

    def fused_graph(
        self, graph: Graph, strides: Sequence[Strides], rollback: Rollback, passes: Passes, options: Hashable
    ) -> FusedGraph | None:
        """What `passes` would give, whose behaviour `options` decide. None if they are better run as they are."""
        if any(isinstance(node.op, Scan) for node in graph.nodes):  # its jobs are as many as its length
            return None
        signature = _Signature(graph, strides, rollback)
        examples, templates = self._entry_for((options, signature.skeleton))
        for template in reversed(templates):
            with suppress(GuardError):
                return template.apply(signature.variables)
        if len(templates) >= MAX_VARIANTS:
            return None
        examples.insert(0, signature.numbers)  # without the ops, which may hold much memory
        if len(examples) == 1:  # recording takes longer than the passes, and this skeleton may never come again
            return None
        templates.append(_Template.record(signature, examples, passes))
        return templates[-1].apply(signature.variables)

    def _entry_for(self, key: object) -> _Entry:
        entry = self._entries[key] = self._entries.pop(key, ([], []))
        if len(self._entries) > MAX_SKELETONS:
            del self._entries[next(iter(self._entries))]
        return entry
