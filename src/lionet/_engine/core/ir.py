"""Graphs: ops applied to symbols, in an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Reversible
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from lionet._engine.core.device import Device
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.core.value import Placed, Spec, Value

if TYPE_CHECKING:
    from lionet._engine.core.op import Op

_Node = TypeVar("_Node")
_Name = TypeVar("_Name")


class Symbol(Placed):
    """Stands for a value that exists only while a graph runs."""

    __slots__ = ("example", "node", "owner")

    def __init__(self, spec: Spec, device: Device, owner: object = None) -> None:
        self.shape, self.dtype, self.device = spec.shape, spec.dtype, device
        self.owner = owner  # the recorder that made it
        self.node: Node | None = None  # None for an input
        self.example: Value | None = None  # of an input, what it held when it was captured


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    scope: str = ""  # the layer that it belongs to

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.node = self


@dataclass(eq=False)
class Graph:
    arguments: list[Symbol] = field(default_factory=list)  # new at each run
    state: list[Symbol] = field(default_factory=list)  # read from their handles at each run
    constants: dict[Symbol, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Symbol] = field(default_factory=list)
    updates: dict[Symbol, Symbol] = field(default_factory=dict)  # state, and what it holds after a run
    history: ShapeHistory | None = None  # of the function or the eager op, if it may come with other shapes

    @property
    def inputs(self) -> list[Symbol]:
        return [*self.arguments, *self.state, *self.constants]

    @property
    def results(self) -> list[Symbol]:
        return [*self.outputs, *self.updates.values()]

    def users(self) -> dict[Symbol, list[Node]]:
        """The nodes that read each symbol, each once."""
        users: dict[Symbol, list[Node]] = {symbol: [] for symbol in self.inputs}
        for node in self.nodes:
            for symbol in dict.fromkeys(node.inputs):
                users[symbol].append(node)
            for symbol in node.outputs:
                users[symbol] = []
        return users


def live_nodes(
    nodes: Reversible[_Node],
    results: Iterable[_Name],
    edges: Callable[[_Node], tuple[Iterable[_Name], Iterable[_Name]]],
) -> tuple[list[_Node], set[_Name]]:
    """Dead code elimination: the nodes and values that `results` need. `edges` gives a node's inputs and outputs."""
    needed, live = set(results), []
    for node in reversed(nodes):
        inputs, outputs = edges(node)
        if not needed.isdisjoint(outputs):
            needed.update(inputs)
            live.append(node)
    return live[::-1], needed
