"""Layout assignment: choose the order of each tensor's axes in memory, such as channels-last.

Fusion roots get the order that their kernels want, element-wise ops follow their inputs, views only change strides,
and state takes on the order of what is written to it. Copies are added where that is not enough.
The parts of a concatenation are computed straight into their places, so joining them takes no kernel.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from lionet._engine.core import Graph, Node, Shape, Symbol
from lionet._engine.core.layout import Layout, Order, Strides, dense_strides, order_of, row_major
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.in_place import state_writes
from lionet._engine.ops.elementwise import Copy, Elementwise
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.scan import Scan
from lionet._engine.ops.views import Concat, Overwrite, Slice, View

LONG_RUN = 16  # elements side by side, from which on the gaps between such runs cost little


@dataclass
class Layouts:
    of: dict[Symbol, Layout]
    bases: dict[Symbol, Symbol]  # for each view, the symbol whose memory it shares

    def base(self, symbol: Symbol) -> Symbol:
        return self.bases.get(symbol, symbol)

    def strides(self, symbol: Symbol) -> Strides:
        return self.of[symbol].strides

    def lie_alike(self, first: Symbol, second: Symbol) -> bool:
        """Whether one loop can go through both in the order of memory."""
        return first.shape == second.shape and _alike(first.shape, self.strides(first), self.strides(second))

    def nest(self, graph: Graph) -> None:
        """Move the parts of each concatenation into it. Until now they were taken to have memory of their own."""
        for node in reversed(graph.nodes):
            if isinstance(node.op, Concat):
                (whole,) = node.outputs
                for part, region in zip(node.inputs, node.op.regions([x.shape for x in node.inputs]), strict=True):
                    self.of[part] = Slice(region).restride(whole.shape, self.of[whole])
                    self.bases[part] = self.base(whole)


def _alike(shape: Shape, first: Strides, second: Strides) -> bool:
    return first == second or _without_gaps(shape, first) == _without_gaps(shape, second)


def _without_gaps(shape: Shape, strides: Strides) -> Strides:
    """The strides with the gaps between long runs closed. Any others stay as they are."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length > 1]
    has_runs = any(length >= LONG_RUN and stride == 1 for length, stride in axes)
    return dense_strides(shape, order_of(strides)) if has_runs and all(stride > 0 for _, stride in axes) else strides


def choose_layouts(
    graph: Graph,
    given: Sequence[Strides],
    backend: Backend,
    invariant: Container[Symbol],
    orders: Sequence[Order] | None,
) -> Layouts:
    """Add copies to `graph`, so that each of its results also has memory of its own.

    `given` are the strides of its inputs, and `orders` those that its outputs must have, if any.
    Work on `invariant` symbols is seldom done.
    """
    inputs = dict(zip(graph.inputs, given, strict=True))
    assigner = _LayoutAssigner(graph, inputs, backend, invariant)
    written = {
        state: dense_strides(state.shape, order_of(assigner.strides(update, order_of(inputs[state]))))
        for state, update in graph.updates.items()
    }
    if not written.items() <= inputs.items():
        inputs |= written
        assigner = _LayoutAssigner(graph, inputs, backend, invariant)
    graph.updates = {state: assigner.owned(update, order_of(inputs[state])) for state, update in graph.updates.items()}
    graph.outputs = [
        assigner.owned(y, orders[index] if orders else order_of(assigner.strides(y)), views=True)
        for index, y in enumerate(graph.outputs)
    ]
    for node, node_inputs in assigner.nodes.items():
        node.inputs = node_inputs
    graph.nodes = list(assigner.nodes)
    return assigner.layouts


class _LayoutAssigner:
    def __init__(
        self, graph: Graph, inputs: Mapping[Symbol, Strides], backend: Backend, invariant: Container[Symbol]
    ) -> None:
        self.backend, self._invariant = backend, invariant
        self.layouts = Layouts({symbol: Layout(strides) for symbol, strides in inputs.items()}, {})
        self.nodes: dict[Node, tuple[Symbol, ...]] = {}  # in order, each with its inputs after copying
        self._copies: dict[tuple[Symbol, Strides], Symbol] = {}
        self._owned: set[Symbol] = set()
        self._users = graph.users()
        self._pinned = set(graph.results)  # those that cannot move into a concatenation
        self._writes = state_writes(graph)
        self._overwritten = {node.inputs[0] for node in self._writes}
        for node in graph.nodes:
            self.nodes[node] = self._place(node)

    def strides(self, symbol: Symbol, order: Order | None = None) -> Strides:
        """A symbol's strides. One that no input gave an order, such as a random mask, takes `order` now."""
        waiting = [symbol]
        while waiting:
            free = waiting.pop()
            if free not in self.layouts.of:
                assert free.node is not None
                self._assign(free, order if free.shape == symbol.shape else None)
                waiting += free.node.inputs
        return self.layouts.strides(symbol)

    def _assign(self, symbol: Symbol, order: Order | None) -> None:
        self.layouts.of[symbol] = Layout(dense_strides(symbol.shape, order))

    def _place(self, node: Node) -> tuple[Symbol, ...]:
        op, inputs = node.op, node.inputs
        order: Order | None
        if isinstance(op, View):
            return (self._place_view(op, inputs[0], node),)
        if isinstance(op, Scan):
            return self._place_scan(op, node)
        if isinstance(op, Concat):
            return self._place_concat(op, node)
        if node in self._writes:
            return self._place_write(node)
        if isinstance(op, Elementwise):
            order = op.order if isinstance(op, Copy) and op.order else self._inherited_order(inputs, node.outputs[0])
            if order is None:
                return inputs
        elif isinstance(op, Overwrite):
            order = self._inherited_order(inputs, None) or row_major(inputs[0].ndim)
        elif isinstance(op, Reduce):
            order = order_of(self.strides(inputs[0]))
        else:
            wanted, order = self.backend.orders(node, [self.strides(symbol) for symbol in inputs], self._invariant)
            pairs = zip(inputs, wanted, strict=True)
            inputs = tuple(x if new is None else self._shared_copy(x, new, node.scope) for x, new in pairs)
        for symbol in inputs:
            self.strides(symbol, order if symbol.ndim == len(order) else None)
        for output in node.outputs:
            self._assign(output, order if output.ndim == len(order) else None)
        return inputs

    def _inherited_order(self, inputs: Sequence[Symbol], result: Symbol | None) -> Order | None:
        """The order of the inputs that are not broadcast. Any other order beats row-major, since a kernel chose it."""
        orders = []
        for symbol in inputs:
            if symbol in self.layouts.of and (result is None or symbol.shape == result.shape):
                strides = self.layouts.strides(symbol)
                if all(stride or length == 1 for stride, length in zip(strides, symbol.shape, strict=True)):
                    orders.append(order_of(strides))
        return max(orders, key=lambda order: order != row_major(len(order)), default=None)

    def _place_view(self, op: View, x: Symbol, node: Node) -> Symbol:
        self.strides(x)
        layout = op.restride(x.shape, self.layouts.of[x])
        if layout is None:
            return self._place_view(op, self._shared_copy(x, row_major(x.ndim), node.scope), node)
        self.layouts.of[node.outputs[0]] = layout
        self.layouts.bases[node.outputs[0]] = self.layouts.base(x)
        return x

    def _place_write(self, node: Node) -> tuple[Symbol, ...]:
        """So that it can run in place, it keeps the state's layout, and reads no view of what is overwritten."""
        state, *operands = node.inputs
        self._assign(node.outputs[0], order_of(self.strides(state)))
        for index, x in enumerate(operands):
            order = order_of(self.strides(x))
            if self.layouts.base(x) in self._overwritten:
                operands[index] = self._copy(x, order, node.scope)
        return state, *operands

    def _place_concat(self, op: Concat, node: Node) -> tuple[Symbol, ...]:
        (whole,) = node.outputs
        order = self._inherited_order(node.inputs, None) or row_major(whole.ndim)
        self._assign(whole, order)
        parts = []
        for x, region in zip(node.inputs, op.regions([x.shape for x in node.inputs]), strict=True):
            place = Slice(region).restride(whole.shape, self.layouts.of[whole])
            if _alike(x.shape, self.strides(x, order), place.strides) and self._can_move(x):
                self._pinned.add(x)
                parts.append(x)
            else:
                parts.append(self._copy(x, order, node.scope))
        return tuple(parts)

    def _can_move(self, x: Symbol) -> bool:
        """Whether only kernels that take any strides write and read a tensor."""
        if x.node is None or x in self._pinned or isinstance(x.node.op, Reduce):
            return False
        nodes = (x.node, *self._users[x])
        return all(
            isinstance(n.op, Concat) or (not isinstance(n.op, View) and self.backend.is_native(n)) for n in nodes
        )

    def _place_scan(self, op: Scan, node: Node) -> tuple[Symbol, ...]:
        """All that a step writes is row-major, so the first carries must be too."""
        inputs = list(node.inputs)
        for index, x in enumerate(inputs):
            if self.strides(x) != dense_strides(x.shape) and index < op.carries:
                inputs[index] = self._shared_copy(x, row_major(x.ndim), node.scope)
        for output in node.outputs:
            self._assign(output, None)
        return tuple(inputs)

    def _shared_copy(self, x: Symbol, order: Order, scope: str) -> Symbol:
        key = (x, dense_strides(x.shape, order))
        if key not in self._copies:
            self._copies[key] = self._copy(x, order, scope)
        return self._copies[key]

    def _copy(self, x: Symbol, order: Order, scope: str) -> Symbol:
        copy = Symbol(x, x.device)
        self.nodes[Node(Copy(order), (x,), (copy,), scope)] = (x,)
        self._assign(copy, order)
        return copy

    def owned(self, result: Symbol, order: Order, *, views: bool = False) -> Symbol:
        """`result` or a copy: dense in `order`, computed by the graph, and in memory that is no other result's.

        With `views`, it may be a view of all of such a tensor.
        """
        is_dense = self.strides(result, order) == dense_strides(result.shape, order)
        base = self.layouts.base(result)
        is_whole = base is result or (views and base.size == result.size and not self.layouts.of[result].offset)
        if base.node is None or base in self._owned or not (is_dense and is_whole):
            base = result = self._copy(result, order, result.node.scope if result.node else "")
        self._owned.add(base)
        return result
