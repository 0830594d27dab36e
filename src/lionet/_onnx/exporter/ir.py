"""The exporter's IR: a recorded graph whose reshapes are folded into the operands of its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lionet._engine.core import Array, DType, Graph, Node, Shape, Symbol, Value
from lionet._engine.core.op import Op
from lionet._engine.ops.views import Reshape


class ShapedName(NamedTuple):
    """The ONNX value that holds an `ExportValue` in one shape."""

    name: str
    shape: Shape


class LoweredGraph(NamedTuple):
    graph: Graph
    names: Mapping[Symbol, str]  # of the constants that are a layer's state


@dataclass(eq=False)
class ExportValue:
    """Elements, whatever shape they are seen in: an input, a constant, or the result of a step."""

    shape: Shape
    dtype: DType
    step: "ExportNode | None" = None
    value: Value | None = None  # of a constant
    name: str = ""  # of a layer's state

    def array(self) -> Array:
        assert self.value is not None
        return np.asarray(self.value.device.download(self.value))


class Operand(NamedTuple):
    """A view of a value in some shape. Reshapes are not nodes, so that a rule can ask for the shape that suits it."""

    source: ExportValue
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def producer(self, kind: type[Op]) -> "ExportNode | None":
        return self.source.step if self.source.step and isinstance(self.source.step.op, kind) else None


@dataclass(eq=False)
class ExportNode:
    node: Node
    inputs: list[Operand]
    outputs: list[ExportValue] = field(default_factory=list)

    @property
    def op(self) -> Any:
        return self.node.op

    def __str__(self) -> str:
        return f"{self.op.name} in {self.node.scope}" if self.node.scope else str(self.op.name)


def steps_of(recorded: LoweredGraph) -> tuple[list[ExportValue], list[ExportNode], list[Operand]]:
    """The inputs, the steps and the outputs."""
    graph, steps = recorded.graph, []
    constants, names = graph.constants, recorded.names
    sources = {x: ExportValue(x.shape, x.dtype, None, constants.get(x), names.get(x, "")) for x in graph.inputs}
    for node in graph.nodes:
        if isinstance(node.op, Reshape):
            sources[node.outputs[0]] = sources[node.inputs[0]]
            continue
        steps.append(step := ExportNode(node, [Operand(sources[symbol], symbol.shape) for symbol in node.inputs]))
        step.outputs = [ExportValue(symbol.shape, symbol.dtype, step) for symbol in node.outputs]
        sources.update(zip(node.outputs, step.outputs, strict=True))
    outputs = [Operand(sources[symbol], symbol.shape) for symbol in graph.outputs]
    return [sources[symbol] for symbol in graph.arguments], steps, outputs
