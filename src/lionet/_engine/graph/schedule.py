"""Scheduling: put the groups in order, so that state is overwritten in place and only once nothing can fail."""

from collections import defaultdict
from collections.abc import Container, Mapping

from lionet._engine.core import Graph, Node, Symbol
from lionet._engine.core.layout import order_of
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.fusion import FusionGroup, FusionGroups
from lionet._engine.graph.in_place import write_chain
from lionet._engine.graph.rollback import Rollback
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import Concat


def schedule(graph: Graph, fused: FusionGroups, rollback: Rollback) -> list[FusionGroup]:
    """The groups in running order. Afterwards each of `graph.updates` can be stored straight into its state."""
    layouts = fused.layouts
    readers: dict[Symbol, list[FusionGroup]] = defaultdict(list)
    for group in fused.groups:
        for base in {layouts.base(symbol) for symbol in group.reads}:
            readers[base].append(group)
    fallible = [group for group in fused.groups if group.root and can_fail(group.root, fused.backend)]
    results = set(map(layouts.base, graph.results))

    deferred = [group for group in fallible if group.root in rollback.checks]
    immediate = [group for group in fallible if group.root not in rollback.checks]
    for state in rollback.state:
        if _write_in_place(write_chain(state, graph.updates[state]), fused, readers, immediate, results):
            for group in deferred:
                fused.order([fused.producer_of[graph.updates[state]]], group)

    for state, update in graph.updates.items():
        writer = fused.producer_of[update]
        if writer.in_place or _write_in_place(write_chain(state, update), fused, readers, fallible, results):
            continue
        earlier = readers[state] + fallible
        blocked = writer in fallible or any(group.follows(writer) for group in earlier)
        is_joined = isinstance(writer.nodes[0].op, Concat)  # other groups write its parts
        if blocked or is_joined or not _can_update_in_place(writer, state, update, fused):
            copy = graph.updates[state] = Symbol(update, update.device)
            layouts.of[copy] = layouts.of[update]
            node = Node(Copy(order_of(layouts.strides(update))), (update,), (copy,), writer.nodes[0].scope)
            writer = fused.add(node, alone=True)
        fused.order(earlier, writer)
    return _depth_first(fused.groups)


def _write_in_place(
    chain: list[Node],
    fused: FusionGroups,
    readers: Mapping[Symbol, list[FusionGroup]],
    fallible: list[FusionGroup],
    results: Container[Symbol],
) -> bool:
    """Let a chain of partial writes run in the state's memory, if each can wait for all that needs the old elements."""
    waits = {fused.producer_of[node.outputs[0]]: readers[node.inputs[0]] + fallible for node in chain}
    for node, (writer, earlier) in zip(chain, waits.items(), strict=True):
        old = node.inputs[0]
        has_own_memory = old in results or any(isinstance(group.nodes[0].op, Concat) for group in readers[old])
        may_read_old = not fused.inlined.isdisjoint(node.inputs)
        if has_own_memory or may_read_old or writer in fallible or any(group.follows(writer) for group in earlier):
            return False
    for writer, earlier in waits.items():
        writer.in_place = True
        fused.order(earlier, writer)
    return bool(chain)


def can_fail(root: Node, backend: Backend) -> bool:
    return isinstance(root.op, CheckRange) or not (isinstance(root.op, Concat) or backend.is_native(root))


def _can_update_in_place(group: FusionGroup, state: Symbol, update: Symbol, fused: FusionGroups) -> bool:
    """Whether the group needs no element of the state but the one that it is about to replace."""
    uses = [symbol for symbol in group.reads if fused.layouts.base(symbol) is state]
    is_reduction = update.node is not None and isinstance(update.node.op, Reduce)
    return not uses or (uses == [state] and state not in group.operands and not is_reduction)


def _depth_first(groups: list[FusionGroup]) -> list[FusionGroup]:
    """The program's own order, with whatever a group waits for pulled ahead of it.

    So a weight that is updated in the epilogue of its gradient is updated at once, however late in the
    program the optimiser computes its rate.
    """
    done: dict[FusionGroup, None] = {}
    waiting = groups[::-1]
    while waiting:
        missing = [group for group in waiting[-1].after if group not in done]
        if missing:
            waiting += sorted(missing, key=lambda group: -group.index)
        else:
            done[waiting.pop()] = None
    return list(done)
