"""Recording a layer as a graph of the ops that have rules, and leaving the layer as it was."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from lionet import nn
from lionet._compile import trees
from lionet._compile.guards import refill
from lionet._engine.core import Shape, Spec, Tensor, apply
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import read_value, tensor_of, value_of
from lionet._engine.core.ir import Graph, Node, Symbol, live_nodes
from lionet._engine.core.recording import Recording
from lionet._engine.ops.composite import Composite
from lionet._host.errors import ArgumentError, UnsupportedError
from lionet._layers.members import members, named_state
from lionet._onnx.exporter.ir import LoweredGraph
from lionet._onnx.exporter.rules import rule_for, substitute_for
from lionet._onnx.tracing import SymbolicRecording


class ExportTarget:
    """A layer or a function, and the example that it is called with."""

    def __init__(self, layer: Callable[..., Any], structure: Any, example: Sequence[Tensor]) -> None:
        self.layer = layer
        self.structure = structure  # of the arguments and the keyword arguments
        self.example = example
        self.result: Any = None  # the structure of what it gave for the example

    def record(self, shapes: Sequence[Shape] | None = None) -> LoweredGraph:
        recording, values = SymbolicRecording(), [read_value(x) for x in self.example]
        specs = values if shapes is None else [Spec(shape, x.dtype) for shape, x in zip(shapes, values, strict=True)]
        inputs = (tensor_of(recording.argument(spec, x.device)) for spec, x in zip(specs, values, strict=True))
        positional, named = trees.unflatten(self.structure, inputs)
        results: list[Any] = []
        with _attributes_kept(self.layer, recording), changed(recorder=recording, taping=False, scope=""):
            try:
                result = trees.flatten(self.layer(*positional, **named), results)
                if not results or not all(isinstance(each, Tensor) for each in results):
                    raise ArgumentError("only a layer that gives tensors can be exported")
                recording.graph.outputs = [recording.read(each) for each in results]
            finally:
                recording.close()
        self.result = result if shapes is None else self.result
        names = {id(item): name for name, item in reversed(named_state(members(self.layer)).items())}
        handles = zip(recording.graph.state, recording.handles, strict=True)
        return lowered(recording.graph, {symbol: (names.get(id(handle), ""), handle) for symbol, handle in handles})


@contextmanager
def _attributes_kept(root: object, recording: Recording) -> Iterator[None]:
    """Undo what a call stores on layers, such as a cached mask, but not what their `initialize` makes."""
    copies: dict[int, tuple[Any, Any]] = {}

    def note(start: object) -> None:
        for _, item in members(start):
            container: Any = vars(item) if isinstance(item, nn.Layer) else item
            if isinstance(container, list | dict):
                copies[id(container)] = container, container.copy()

    note(root)
    recording.on_set_up = note
    try:
        yield
    finally:
        for container, copy in copies.values():
            refill(container, copy)


def lowered(graph: Graph, state: Mapping[Symbol, tuple[str, Tensor]]) -> LoweredGraph:
    """The graph with its state as constants, and with other ops in the place of those that have no rule."""
    needed = _needed(graph)[1]
    if changing := [state[symbol][0] for symbol in graph.updates if symbol in needed]:
        what = ", ".join(filter(None, changing)) or "a tensor outside the layer, as random numbers do"
        raise UnsupportedError(f"a model cannot keep anything between calls, but even in eval mode this changes {what}")
    values: dict[Symbol, Any] = graph.constants | {symbol: value_of(state[symbol][1]) for symbol in graph.state}
    names = {symbol: name for symbol, (name, _) in state.items()}
    recorded = LoweredGraph(Graph(graph.arguments, [], values, graph.nodes, graph.outputs), names)
    while True:
        nodes, needed = _needed(recorded.graph)
        replacements = [_replacement(node, needed) for node in nodes]
        if not any(replacements):
            recorded.graph.nodes = nodes
            return recorded
        recorded = _replayed(recorded, nodes, replacements)


def _needed(graph: Graph) -> tuple[list[Node], set[Symbol]]:
    return live_nodes(graph.nodes, graph.outputs, lambda node: (node.inputs, node.outputs))


def _replacement(node: Node, needed: set[Symbol]) -> Callable[..., Any] | None:
    if substitute := substitute_for(node):
        return substitute
    rule = rule_for(node)
    if isinstance(node.op, Composite) and not (rule and needed.isdisjoint(node.outputs[rule.outputs(node.op) :])):
        return lambda op, *inputs: op.expand(inputs)
    return None


def _replayed(recorded: LoweredGraph, nodes: list[Node], replacements: list[Callable[..., Any] | None]) -> LoweredGraph:
    old, recording = recorded.graph, Recording()
    renamed = {symbol: recording.argument(Spec(symbol.shape, symbol.dtype), symbol.device) for symbol in old.arguments}
    for symbol, value in old.constants.items():  # each its own, since two weights may start from one value
        renamed[symbol] = recording.new_input(Spec(symbol.shape, symbol.dtype), symbol.device)
        recording.graph.constants[renamed[symbol]] = value
    with changed(recorder=recording, taping=False, scope=""):
        for node, replacement in zip(nodes, replacements, strict=True):
            context.scope = node.scope
            inputs = [tensor_of(renamed[symbol]) for symbol in node.inputs]
            compute = replacement or partial(apply, device=node.outputs[0].device)
            results = compute(node.op, *inputs)
            results = [results] if isinstance(results, Tensor) else results
            renamed.update(zip(node.outputs, map(recording.read, results), strict=True))
    recording.graph.outputs = [renamed[symbol] for symbol in old.outputs]
    return LoweredGraph(recording.graph, {renamed[symbol]: name for symbol, name in recorded.names.items()})
