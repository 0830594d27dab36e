"""Inlining (producer fusion): find the element-wise results that are never stored.

Each kernel that needs an inlined result recomputes it from what is stored. That fuses chains, and it is why an
activation after batch norm and ReLU takes no memory between the forward and the backward pass.
"""

from dataclasses import dataclass

from lionet._engine.core import Graph, Node, Symbol, dtypes
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.in_place import state_writes
from lionet._engine.graph.layouts import Layouts
from lionet._engine.ops.elementwise import Cast, Elementwise
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import Concat, View

MAX_RECOMPUTE_COST = 12  # the most vector instructions that are worth computing more than once
MAX_STEPS = 48  # keeps kernels quick to compile
NEARBY = 24  # nodes; holding a tensor this much longer does not count as keeping it


@dataclass
class _Chain:
    """What it takes to compute an inlined result."""

    cost: int
    steps: int
    reads: set[Symbol]  # stored tensors of its own size
    fits_epilogue: bool  # whether it could be the epilogue of a fusion root whose own result nobody else needs


def _reads_in_order(symbol: Symbol, user: Node, layouts: Layouts) -> bool:
    """Whether `user` goes through the elements of `symbol` one by one, in the order in which they are made."""
    if isinstance(user.op, Elementwise):
        return layouts.lie_alike(symbol, user.outputs[0])
    return not isinstance(user.op, View | Concat)


def _is_free_cast(node: Node, layouts: Layouts) -> bool:
    """Whether a cast is best done at each load: it widens half precision, or its input is in memory anyway."""
    if not isinstance(node.op, Cast):
        return False
    (x,), dtype = node.inputs, node.op.dtype
    if x.dtype in dtypes.HALVES:
        return dtype.itemsize > x.dtype.itemsize
    return dtype in dtypes.HALVES and not _is_transient(x, layouts)


def find_inlined(graph: Graph, layouts: Layouts, backend: Backend, stored: set[Symbol]) -> set[Symbol]:
    users = graph.users()
    results = set(graph.results)
    stored = stored | results | {x for node in state_writes(graph) for x in node.inputs}  # lest they read the state
    position = {node: index for index, node in enumerate(graph.nodes)}
    casts = set()  # those that are always inlined, so that their readers count as their inputs'
    for node in reversed(graph.nodes):
        if _is_free_cast(node, layouts) and backend.is_native(node) and node.outputs[0] not in stored:
            (x,), readers = node.inputs, users[node.outputs[0]]
            if all(backend.is_native(user) and not isinstance(user.op, View | Concat) for user in readers):
                casts.add(node)
                users[x] = sorted({*users[x], *readers} - {node}, key=position.__getitem__)
    needed_until = {symbol: position[nodes[-1]] for symbol, nodes in users.items() if nodes}
    chains: dict[Symbol, _Chain] = {}

    def chain_of(node: Node, op: Elementwise) -> _Chain:
        chain = _Chain(0 if node in casts else op.cost, 1, set(), fits_epilogue=False)
        for symbol in dict.fromkeys(node.inputs):
            if symbol in chains and symbol.size == node.outputs[0].size:
                chain.cost += chains[symbol].cost + (
                    0 if _reads_in_order(symbol, node, layouts) else MAX_RECOMPUTE_COST
                )
                chain.steps += chains[symbol].steps
                chain.reads |= chains[symbol].reads
                chain.fits_epilogue |= chains[symbol].fits_epilogue
            elif min(symbol.size, layouts.base(symbol).size) == node.outputs[0].size:
                chain.reads.add(symbol)
                if not _reads_in_order(symbol, node, layouts):
                    chain.cost += MAX_RECOMPUTE_COST  # its elements must be gathered one by one
                elif symbol.node and len(users[symbol]) == 1 and symbol not in results:
                    chain.fits_epilogue |= backend.takes_epilogue(symbol.node)
        return chain

    def should_inline(result: Symbol, chain: _Chain, here: int) -> bool:
        readers = users[result]
        if result in stored or chain.steps > MAX_STEPS:
            return False
        if not all(_reads_in_order(result, user, layouts) and backend.is_native(user) for user in readers):
            return False
        until = needed_until[result]
        kept = sum(x.nbytes for x in chain.reads if _is_transient(x, layouts) and needed_until[x] < until - NEARBY)
        if until > here + NEARBY and kept > result.nbytes:
            return False
        if len(readers) == 1 and isinstance(readers[0].op, Elementwise | Reduce):
            return True
        read_bytes = sum(symbol.nbytes for symbol in chain.reads)
        # Stored, it is read once by each user, and writing costs as much as reading twice.
        saves_traffic = len(readers) * read_bytes <= read_bytes + (2 + len(readers)) * result.nbytes
        return saves_traffic and chain.cost <= MAX_RECOMPUTE_COST and not chain.fits_epilogue

    for node in graph.nodes:
        if isinstance(node.op, Elementwise) and backend.is_native(node):
            (result,), chain = node.outputs, chain_of(node, node.op)
            if node in casts or should_inline(result, chain, position[node]):
                chains[result] = chain
                for symbol in chain.reads:
                    needed_until[symbol] = max(needed_until[symbol], needed_until[result])
    return set(chains)


def _is_transient(symbol: Symbol, layouts: Layouts) -> bool:
    return layouts.base(symbol).node is not None
