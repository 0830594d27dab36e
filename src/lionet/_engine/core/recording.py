"""Recording ops into a graph instead of running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lionet._engine.core.context import context
from lionet._engine.core.device import Device
from lionet._engine.core.dtypes import Array
from lionet._engine.core.ir import Graph, Node, Symbol
from lionet._engine.core.tensor import Tensor, unreadable_error
from lionet._engine.core.value import Placed, Spec, Value

if TYPE_CHECKING:
    from lionet._engine.core.op import Op
    from lionet._engine.core.tape import Source


class Recording:
    """A graph under construction.

    A handle that existed beforehand becomes state when it is first read. Writes to it are only noted here, so
    a capture that fails changes nothing.
    """

    def __init__(self) -> None:
        self.graph = Graph()
        self.handles: list[Tensor] = []  # one for each symbol of graph.state
        self.initialised = False
        self.uploaded: list[Array] = []
        self.varying: set[Symbol] = set()  # may differ from call to call
        self.effects: list[str] = []
        self.called: list[object] = []
        self.readings: list[tuple[str, Callable[[], object]]] = []
        self.on_set_up: Callable[[object], None] = lambda _: None
        self._state: dict[int, Symbol] = {}  # by the id of the handle
        self._sources: dict[int, Source | None] = {}  # of written handles, as they were
        self._constants: dict[int, Symbol] = {}  # by the id of the value
        self._evaluated: dict[Placed, Value] = {}

    def argument(self, spec: Spec, device: Device) -> Symbol:
        symbol = self.new_input(spec, device)
        self.graph.arguments.append(symbol)
        return symbol

    def new_input(self, spec: Spec, device: Device) -> Symbol:
        symbol = Symbol(spec, device, self)
        symbol.example = spec if isinstance(spec, Value) else None
        self.varying.add(symbol)
        return symbol

    def constant(self, value: Value) -> Symbol:
        return self._constants[id(value)] if id(value) in self._constants else self.new_constant(value)

    def new_constant(self, value: Value) -> Symbol:
        """A new symbol, even if `value` has one already."""
        symbol = self._constants[id(value)] = self.new_input(value, value.device)
        self.varying.remove(symbol)
        self.graph.constants[symbol] = value
        return symbol

    def constant_to_state(self, symbol: Symbol, tensor: Tensor) -> None:
        """Turn a constant into state that `tensor` holds, so that it can be refilled."""
        tensor._value = self.graph.constants.pop(symbol)
        self._state[id(tensor)] = self._constants.pop(id(tensor._value))
        self.graph.state.append(symbol)
        self.handles.append(tensor)

    def read(self, tensor: Tensor) -> Symbol:
        value = tensor._value
        if isinstance(value, Value):
            state = self._state_of(tensor)
            return self.graph.updates.get(state, state)
        if isinstance(value, Symbol) and value.owner is self:
            return value
        raise unreadable_error(value)

    def write(self, tensor: Tensor, symbol: Symbol) -> None:
        self._sources.setdefault(id(tensor), tensor._source)
        self.graph.updates[self._state_of(tensor)] = symbol

    def uses(self, tensor: Tensor) -> bool:
        return id(tensor) in self._state

    def latest(self, tensor: Tensor) -> Value:
        value = self.read(tensor) if self.uses(tensor) else tensor._value
        return value if isinstance(value, Value) else self.evaluate(value)

    def _state_of(self, tensor: Tensor) -> Symbol:
        if id(tensor) not in self._state:
            self._state[id(tensor)] = self.new_input(tensor._value, tensor.device)
            self.graph.state.append(self._state[id(tensor)])
            self.handles.append(tensor)
        return self._state[id(tensor)]

    def record(self, op: Op, inputs: Sequence[Symbol], results: Sequence[Spec], device: Device) -> Sequence[Symbol]:
        outputs = tuple([Symbol(spec, device, self) for spec in results])
        self.graph.nodes.append(Node(op, tuple(inputs), outputs, context.scope))
        if op.has_effects or not self.varying.isdisjoint(inputs):
            self.varying.update(outputs)
        return outputs

    def is_constant(self, symbol: Symbol) -> bool:
        return symbol not in self.varying

    def evaluate(self, symbol: Placed) -> Value:
        if not isinstance(symbol, Symbol) or symbol.owner is not self:
            raise unreadable_error(symbol)
        known = self._evaluated
        waiting = [symbol]
        while waiting:
            current = waiting.pop()
            if current.example is not None:
                known[current] = current.example
            elif current not in known:
                node = current.node
                assert node is not None
                missing = [item for item in node.inputs if item not in known]
                if missing:
                    waiting += [current, *missing]
                else:
                    values = current.device.run(node.op, [known[item] for item in node.inputs], node.outputs)
                    known.update(zip(node.outputs, values, strict=True))
        return known[symbol]

    def close(self) -> None:
        """Give written handles their history back, and let go of what was computed on the way."""
        for handle in self.handles:
            if id(handle) in self._sources and not handle._keeps_no_history():
                handle._source = self._sources[id(handle)]
        self._evaluated.clear()
        self.on_set_up = lambda _: None
