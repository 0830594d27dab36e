"""Recordings of one network at different sizes, laid over one another as a single graph."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lionet._engine.core.dtypes import Array, DType
from lionet._engine.core.ir import Graph, Node, Symbol
from lionet._engine.core.op import Op
from lionet._engine.core.value import Shape, Value
from lionet._engine.ops.views import Broadcast, Reshape


class SizeBound(Exception):
    """The network depends on a size in a way that the model could not follow."""


@dataclass(frozen=True)
class Varying:
    """A number that differs between the recordings."""

    numbers: tuple[int, ...]


Length: TypeAlias = int | Varying
Lengths: TypeAlias = tuple[Length, ...]


def as_length(numbers: Iterable[int]) -> Length:
    found = tuple(numbers)
    return found[0] if len(set(found)) == 1 else Varying(found)


def by_recording(*lengths: Length, count: int = 1) -> list[Shape]:
    count = max([count, *(len(each.numbers) for each in lengths if isinstance(each, Varying))])
    return [tuple(each if isinstance(each, int) else each.numbers[turn] for each in lengths) for turn in range(count)]


def computed(function: Callable[..., int], *lengths: Length) -> Length:
    return as_length(function(*numbers) for numbers in by_recording(*lengths))


def product(lengths: Iterable[Length]) -> Length:
    return computed(lambda *numbers: math.prod(numbers), *lengths)


def is_fixed(shape: Sequence[Length]) -> bool:
    return not any(isinstance(length, Varying) for length in shape)


def fixed(shape: Sequence[Length]) -> list[int]:
    if not is_fixed(shape):
        raise SizeBound("ONNX needs that size to be fixed here")
    return [length for length in shape if isinstance(length, int)]


class Form(NamedTuple):
    """A value of the graph that holds the elements of a source, in some shape."""

    name: str
    shape: Lengths


class Recorded(NamedTuple):
    graph: Graph
    names: Mapping[Symbol, str]  # of the constants that are a layer's state


@dataclass(eq=False)
class Source:
    """Elements, whatever shape they are seen in: an input, a constant, or the result of a step."""

    shape: Lengths
    dtype: DType
    step: "Step | None" = None
    values: Sequence[Value] = ()  # of a constant, one for each recording
    name: str = ""  # of a layer's state

    def arrays(self) -> list[Array]:
        """The elements of a constant: once if they are always the same, and otherwise for each recording."""
        values = self.values[:1] if all(each is self.values[0] for each in self.values) else self.values
        first, *others = (np.asarray(each.device.download(each)) for each in values)
        is_same = all(each.shape == first.shape and each.tobytes() == first.tobytes() for each in others)
        return [first] if is_same else [first, *others]


class Operand(NamedTuple):
    """A source in some shape. Reshaping is no step, since a recording leaves it out where it changes nothing."""

    source: Source
    shape: Lengths

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def made_by(self, kind: type[Op]) -> "Step | None":
        return self.source.step if self.source.step and isinstance(self.source.step.op, kind) else None


@dataclass(eq=False)
class Step:
    nodes: Sequence[Node]  # one for each recording
    inputs: list[Operand]
    outputs: list[Source] = field(default_factory=list)

    @property
    def ops(self) -> list[Any]:
        return [node.op for node in self.nodes]

    @property
    def op(self) -> Any:
        return self.nodes[0].op

    @property
    def scope(self) -> str:
        return self.nodes[0].scope

    def __str__(self) -> str:
        return f"{self.op.name} in {self.scope}" if self.scope else str(self.op.name)


_Symbols: TypeAlias = tuple[Symbol, ...]  # one from each recording


class Overlay:
    """At each recorded size it is that recording's graph, but for broadcasts that change nothing there."""

    def __init__(self, recordings: Sequence[Recorded]) -> None:
        graphs = [each.graph for each in recordings]
        if len({len(graph.outputs) for graph in graphs}) > 1:
            raise SizeBound("the number of outputs changes")
        self._recordings = recordings
        self._sources: dict[_Symbols, Source] = {}
        for symbols in zip(*(graph.arguments for graph in graphs), strict=True):
            self._sources[symbols] = _source_like(symbols)
        self.inputs = list(self._sources.values())
        self.steps: list[Step] = []
        outputs = list(zip(*(graph.outputs for graph in graphs), strict=True))
        waiting = [_roots(symbols) for symbols in reversed(outputs)]
        while waiting:  # depth first, with a stack of its own since networks are deeper than Python's
            roots = waiting.pop()
            if roots not in self._sources and (missing := self._add(roots)):
                waiting += [roots, *reversed(missing)]
        self.outputs = [self._operand(symbols) for symbols in outputs]

    def _operand(self, symbols: _Symbols) -> Operand:
        if len({symbol.dtype for symbol in symbols}) > 1:
            raise SizeBound("a tensor's type changes")
        return Operand(self._sources[_roots(symbols)], _shape([symbol.shape for symbol in symbols]))

    def _add(self, roots: _Symbols) -> list[_Symbols]:
        """Make the source for `roots`, or else give those that must be made first."""
        if all(root in each.graph.constants for root, each in zip(roots, self._recordings, strict=True)):
            self._sources[roots] = self._constant(roots)
            return []
        broadcasts = [_broadcast_behind(root) for root in roots]
        if widening := next(filter(None, broadcasts), None):
            inputs = [tuple(node.inputs[0] if node else root for node, root in zip(broadcasts, roots, strict=True))]
            nodes, outputs = [widening], [roots]
        else:
            nodes = _matching_nodes(roots)
            inputs = list(zip(*(node.inputs for node in nodes), strict=True))
            outputs = list(zip(*(node.outputs for node in nodes), strict=True))
        if missing := [each for each in map(_roots, inputs) if each not in self._sources]:
            return missing

        if widening:
            ndim = roots[0].ndim
            narrow = _shape([(1,) * (ndim - symbol.ndim) + symbol.shape for symbol in inputs[0]])
            operands = [Operand(self._sources[_roots(inputs[0])], narrow)]
        else:
            operands = [self._operand(symbols) for symbols in inputs]
        step = Step(nodes, operands)
        step.outputs = [_source_like(symbols, step) for symbols in outputs]
        self._sources.update(zip(outputs, step.outputs, strict=True))
        self.steps.append(step)
        return []

    def _constant(self, roots: _Symbols) -> Source:
        source, pairs = _source_like(roots), list(zip(roots, self._recordings, strict=True))
        source.values = [each.graph.constants[root] for root, each in pairs]
        source.name, *others = {each.names.get(root, "") for root, each in pairs}
        if others:
            raise SizeBound("other sizes use other weights")
        return source


def _shape(shapes: Sequence[Shape]) -> Lengths:
    if len({len(shape) for shape in shapes}) > 1:
        raise SizeBound("a tensor's number of axes changes, as after a squeeze() without an axis")
    return tuple(as_length(lengths) for lengths in zip(*shapes, strict=True))


def _source_like(symbols: _Symbols, step: Step | None = None) -> Source:
    return Source(_shape([symbol.shape for symbol in symbols]), symbols[0].dtype, step)


def _broadcast_behind(symbol: Symbol) -> Node | None:
    return symbol.node if symbol.node and isinstance(symbol.node.op, Broadcast) else None


def _roots(symbols: _Symbols) -> _Symbols:
    """What the symbols are reshapings of.

    Where only some recordings broadcast, the others give the symbol on the way whose shape is most like theirs.
    """
    chains = [[symbol] for symbol in symbols]
    for chain in chains:
        while (node := chain[-1].node) and isinstance(node.op, Reshape):
            chain.append(node.inputs[0])
    widened = next((chain[-1] for chain in chains if _broadcast_behind(chain[-1])), None)
    if widened is None:
        return tuple(chain[-1] for chain in chains)

    def likeness(symbol: Symbol) -> int:
        return sum(map(int.__eq__, symbol.shape, widened.shape)) if symbol.ndim == widened.ndim else -1

    return tuple(chain[-1] if _broadcast_behind(chain[-1]) else max(chain, key=likeness) for chain in chains)


def _matching_nodes(roots: _Symbols) -> list[Node]:
    nodes = [root.node for root in roots if root.node]
    kinds = {
        node and (type(node.op), node.op.name, len(node.inputs), len(node.outputs), node.outputs.index(root))
        for root, node in ((root, root.node) for root in roots)
    }
    if len(kinds) > 1 or not nodes:
        place = next((f" in {node.scope}" for node in nodes if node.scope), "")
        raise SizeBound(f"other sizes take other steps{place}, as with a Python loop or branch on that size")
    return nodes
