"""Dynamic shapes: the graph passes run once with `Size`s for a graph's lengths, and that template serves other shapes.

The passes' comparisons of lengths become guards, so a template gives exactly what the passes would, or nothing.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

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
MAX_VARIANTS = 16  # of one skeleton
# Recording a template takes longer than the plain passes. After this many misses in a row, few shapes are recorded.
PATIENCE = 4
RETRY_INTERVAL = 16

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

    def rebuilt(self, numbers: Iterator[int]) -> tuple[Graph, list[Strides], Rollback]:
        """A copy of all that it was made from, with other numbers."""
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


class _Template(NamedTuple):
    """Variables that were equal in the example share one `Size`, and so must be equal again."""

    static: list[int]
    dynamic_at: list[int]  # for each `Size`, where it first comes among the variables
    sources: list[int]  # for each variable, its place among the static numbers and then the sizes
    replay: Callable[[Sequence[Any]], FusedGraph]

    @staticmethod
    def record(signature: _Signature, static_lengths: frozenset[int], passes: Passes) -> "_Template":
        variables: list[Any] = [*signature.numbers, *signature.ops]
        static = [-1, 0, 1, *(static_lengths - {0, 1})]
        places = {each: place for place, each in enumerate(dict.fromkeys([*static, *variables]))}
        dynamic = list(places)[len(static) :]
        trace = SizeTrace(dynamic)
        values: list[Any] = [*static, *trace.inputs]
        fused = passes(*signature.rebuilt(values[places[number]] for number in signature.numbers))
        ops = {op: values[places[op]] for op in signature.ops}
        fusions = tuple(replace(each, op=ops[each.op]) if each.op in ops else each for each in fused.fusions)
        replay = trace.replayer(fused._replace(fusions=fusions))
        return _Template(static, list(map(variables.index, dynamic)), [places[each] for each in variables], replay)

    def apply(self, signature: _Signature) -> FusedGraph:
        variables = [*signature.numbers, *signature.ops]
        dynamic = [variables[place] for place in self.dynamic_at]
        if list(map([*self.static, *dynamic].__getitem__, self.sources)) != variables:
            raise GuardError
        return self.replay(dynamic)


class PassCache:
    """Its callers hold the device's lock."""

    def __init__(self) -> None:
        self._templates: OrderedDict[object, list[_Template]] = OrderedDict()
        self._misses = 0  # in a row

    def fused_graph(
        self,
        graph: Graph,
        strides: Sequence[Strides],
        rollback: Rollback,
        *,
        static_lengths: frozenset[int],
        passes: Passes,
        options: Hashable,
    ) -> FusedGraph | None:
        """What `passes` would give, whose behaviour `options` decide. None if they are better run as they are."""
        if any(isinstance(node.op, Scan) for node in graph.nodes):  # its jobs are as many as its length
            return None
        signature = _Signature(graph, strides, rollback)
        key = options, signature.skeleton
        variants = self._templates.pop(key, [])
        try:
            for template in variants:
                with suppress(GuardError):
                    fused = template.apply(signature)
                    self._misses = 0
                    return fused
            self._misses += 1
            if self._misses > PATIENCE and self._misses % RETRY_INTERVAL:
                return None
            variants = [_Template.record(signature, static_lengths, passes), *variants[: MAX_VARIANTS - 1]]
            return variants[0].apply(signature)
        finally:
            self._keep(key, variants)

    def _keep(self, key: object, variants: list[_Template]) -> None:
        if variants:
            self._templates[key] = variants
        if len(self._templates) > MAX_SKELETONS:
            self._templates.popitem(last=False)
