"""Partial writes to state, such as `table[rows] = x`, which can skip the copy of the rest by running in place."""

from lionet._engine.core import Graph, Node, Symbol
from lionet._engine.ops.lookup import IndexPut, Scatter
from lionet._engine.ops.views import Overwrite

PartialWrite = Overwrite | Scatter | IndexPut  # each gives its first input with some elements changed


def write_chain(state: Symbol, update: Symbol) -> list[Node]:
    """The partial writes that turn `state` into `update`, in order; none if other ops take part."""
    chain = []
    while update is not state:
        if update.node is None or not isinstance(update.node.op, PartialWrite):
            return []
        chain.append(update.node)
        update = update.node.inputs[0]
    return chain[::-1]


def state_writes(graph: Graph) -> set[Node]:
    """The nodes that may run in place. Scheduling decides whether they do."""
    return {node for state, update in graph.updates.items() for node in write_chain(state, update)}
