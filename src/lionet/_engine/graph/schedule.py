"""The fifth pass: put the groups in order, so that state is overwritten in place and only once nothing can fail."""

from collections import defaultdict

from lionet._engine.core.ir import Graph, Node, Symbol
from lionet._engine.core.layout import order_of
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.groups import Group, Grouping
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import Concat


def schedule(graph: Graph, grouping: Grouping) -> list[Group]:
    """The groups in running order. Afterwards each of `graph.updates` can be stored straight into its state."""
    layouts = grouping.layouts
    readers: dict[Symbol, list[Group]] = defaultdict(list)
    for group in grouping.groups:
        for root in {layouts.root(symbol) for symbol in group.reads}:
            readers[root].append(group)
    can_fail = [group for group in grouping.groups if group.anchor and _can_fail(group.anchor, grouping.backend)]

    for state, update in graph.updates.items():
        writer = grouping.home[update]
        earlier = readers[state] + can_fail
        blocked = writer in can_fail or any(group.follows(writer) for group in earlier)
        is_joined = isinstance(writer.nodes[0].op, Concat)  # other groups write its parts
        if blocked or is_joined or not _reads_only_in_step(writer, state, update, grouping):
            copy = graph.updates[state] = Symbol(update, update.device)
            layouts.of[copy] = layouts.of[update]
            node = Node(Copy(order_of(layouts.strides(update))), (update,), (copy,), writer.nodes[0].scope)
            writer = grouping.add(node, alone=True)
        grouping.order(earlier, writer)
    return _depth_first(grouping.groups)


def _can_fail(anchor: Node, backend: Backend) -> bool:
    return isinstance(anchor.op, CheckRange) or not (isinstance(anchor.op, Concat) or backend.is_native(anchor))


def _reads_only_in_step(group: Group, state: Symbol, update: Symbol, grouping: Grouping) -> bool:
    """Whether the group needs no element of the state but the one that it is about to replace."""
    uses = [symbol for symbol in group.reads if grouping.layouts.root(symbol) is state]
    is_reduction = update.node is not None and isinstance(update.node.op, Reduce)
    return not uses or (uses == [state] and state not in group.operands and not is_reduction)


def _depth_first(groups: list[Group]) -> list[Group]:
    """The program's own order, with whatever a group waits for pulled ahead of it.

    So a weight that is updated in the epilogue of its gradient is updated there and then, however late in the
    program the optimiser computes its rate.
    """
    done: dict[Group, None] = {}
    waiting = groups[::-1]
    while waiting:
        missing = [group for group in waiting[-1].after if group not in done]
        if missing:
            waiting += sorted(missing, key=lambda group: -group.index)
        else:
            done[waiting.pop()] = None
    return list(done)
