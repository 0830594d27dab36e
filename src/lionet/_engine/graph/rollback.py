"""Rollback of writes in place, for a check that reads what has been written, as sampling after a KV cache does.

State is normally written after every check, so such a write would have to go to a copy. Instead the check is deferred:
its indices are clamped for whatever uses them, the old elements are written back if any was out of range, and only
then does the check raise its error.
"""

import functools
import operator
from dataclasses import dataclass, field

from lionet._engine.core import Device, Graph, Node, Symbol, Tensor
from lionet._engine.core.context import changed, context
from lionet._engine.core.recording import Recording
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.in_place import write_chain
from lionet._engine.ops.elementwise import Copy, Where
from lionet._engine.ops.lookup import AddRows, CheckRange, IndexPut, SetRows, Take
from lionet._engine.ops.views import Concat, Overwrite, Slice, View, filled


@dataclass
class Rollback:
    state: list[Symbol] = field(default_factory=list)  # whose update is its old value if a deferred check is to fail
    checks: set[Node] = field(default_factory=set)
    stored: set[Symbol] = field(default_factory=set)  # what must not be inlined, since its source is overwritten


class _Appender(Recording):
    """Adds nodes to a finished graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def read(self, tensor: Tensor) -> Symbol:
        assert isinstance(tensor._value, Symbol)
        return tensor._value


def add_rollback(graph: Graph, device: Device, backend: Backend) -> Rollback:
    chains = {state: chain for state, update in graph.updates.items() if (chain := write_chain(state, update))}
    late = _late_checks(graph, chains, backend) if chains and device.stops_at_failed_check else {}
    if not late:
        return Rollback()
    rollback = Rollback([state for state in chains if any(state in states for states in late.values())])
    writes = {node for state in rollback.state for node in chains[state]}
    used = {*graph.results, *(x for node in graph.nodes for x in node.inputs)}
    nodes, graph.nodes, appender = graph.nodes, [], _Appender(graph)
    saved, verdicts = {}, []
    with changed(recorder=appender, taping=False, scope=""):
        for node in nodes:
            context.scope = node.scope
            if node in writes:
                saved[node] = _written_part(node, Tensor._of(node.inputs[0]))
            if node in late and isinstance(node.op, CheckRange):
                x, allowed = Tensor._of(node.inputs[0]), node.op.allowed
                is_inside = (x >= allowed.start) & (x < allowed.stop)
                verdicts.append(is_inside.all())
                if node.outputs[0] in used:
                    clamped = appender.read(Where()(is_inside, x, filled(allowed.start, x, ())))
                    graph.nodes.append(Node(Copy(), (clamped,), node.outputs, node.scope))
            else:
                graph.nodes.append(node)

        passes = functools.reduce(operator.and_, verdicts)
        for state in rollback.state:
            result = Tensor._of(graph.updates[state])
            for node in reversed(chains[state]):
                context.scope = node.scope
                op = SetRows() if isinstance(node.op, AddRows) else node.op
                parts = _written_part(node, result), saved[node]
                rollback.stored.update(map(appender.read, parts))
                result = op(result, *map(Tensor._of, node.inputs[1:-1]), Where()(passes, *parts))
            graph.updates[state] = appender.read(result)
        for node in late:
            context.scope = node.scope
            node.op(Copy()(Tensor._of(node.inputs[0])))  # the input may be a view of what is rolled back
            rollback.checks.add(graph.nodes[-1])
            rollback.stored.update(graph.nodes[-1].inputs)
    return rollback


def _late_checks(graph: Graph, chains: dict[Symbol, list[Node]], backend: Backend) -> dict[Node, frozenset[Symbol]]:
    """The checks that depend on partial writes, each with the state written. None if other such ops can fail."""
    written = {node.outputs[0]: frozenset([state]) for state, chain in chains.items() for node in chain}
    late = {}
    for node in graph.nodes:
        if states := frozenset[Symbol]().union(*(written[x] for x in node.inputs if x in written)):
            if not (isinstance(node.op, View | Concat) or backend.is_native(node)):
                return {}
            if isinstance(node.op, CheckRange) and node.op.allowed:
                late[node] = states
            written.update((y, states | written.get(y, states)) for y in node.outputs)
    return late


def _written_part(write: Node, x: Tensor) -> Tensor:
    """The elements of `x` at the places of a partial write."""
    if isinstance(write.op, Overwrite):
        return Copy()(Slice(write.op.region)(x))
    return Take()(write.op.table(x) if isinstance(write.op, IndexPut) else x, Tensor._of(write.inputs[1]))
