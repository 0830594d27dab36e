"""`nn.summary`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lionet._array.operands import as_tensor
from lionet._checks import as_count
from lionet._compile import trees
from lionet._compile.effects import Effects
from lionet._compile.function import Compiled
from lionet._compile.observer import Observer
from lionet._compile.sources import Sources
from lionet._engine.core import Shape, Tensor
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import read_value, tensor_of
from lionet._engine.core.recording import Recording
from lionet._host.errors import DTypeError
from lionet._layers.members import device_of, members, named_parameters, uncompiled
from lionet.nn import _naming
from lionet.nn._layer import Layer


@dataclass(frozen=True)
class Row:
    """One call of a layer, with the `shapes` that it gave. Its parameters and operations include its sublayers'."""

    name: str
    kind: str
    depth: int
    shapes: tuple[Shape, ...] = ()
    parameters: int = 0
    operations: int = 0


@dataclass(frozen=True, repr=False)
class Summary:
    """The calls of a model's layers in order, the model's own first. Printed, it is a table.

    A shared parameter counts once. Operations are those of one forward pass, with a multiply-add as two.
    """

    rows: list[Row]
    parameters: int
    trainable: int
    operations: int

    def __repr__(self) -> str:
        cells = [("layer", "output", "parameters", "operations"), *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, "<<>>", widths, strict=True))
            for line in cells
        ]
        totals = f"{self.parameters:,} parameters ({self.trainable:,} trainable), {self.operations:,} operations"
        return "\n".join([*lines, "", totals])


def _cells(row: Row) -> tuple[str, str, str, str]:
    label = f"{row.name} ({row.kind})" if row.name else row.kind
    return "  " * row.depth + label, " ".join(map(str, row.shapes)), f"{row.parameters:,}", f"{row.operations:,}"


class _CallRecorder:
    def __init__(self, recording: Recording) -> None:
        self.nodes = recording.graph.nodes
        self.calls: list[tuple[Layer, Row]] = []
        self.depth = 0

    @contextmanager
    def __call__(self, layer: Any, results: list[Any]) -> Iterator[None]:
        place, first_node = len(self.calls), len(self.nodes)
        row = Row(context.scope, type(layer).__name__, self.depth)
        self.calls.append((layer, row))
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
        outputs: list[Tensor] = []
        trees.flatten(results, outputs)
        operations = sum(node.op.flops(node.inputs, node.outputs) for node in self.nodes[first_node:])
        self.calls[place] = layer, replace(row, shapes=tuple(y.shape for y in outputs), operations=operations)


def summary(model: Layer | Compiled[Any], /, *inputs: Any, depth: int | None = None, **options: Any) -> Summary:
    """Trace `model(*inputs, **options)` and list each layer's shapes, parameters and operations, down to `depth`.

    Nothing is computed and no state changes, except that layers which have not been called make their weights.
    """
    layer = uncompiled(model)
    if not isinstance(layer, Layer):
        raise DTypeError(f"summary takes a layer, not {type(layer).__name__}")
    if inputs and isinstance(inputs[0], tuple) and all(isinstance(length, int) for length in inputs[0]):
        raise DTypeError(f"summary takes an input, not its shape: write ln.zeros({inputs[0]})")
    deepest = None if depth is None else as_count(depth, "depth", least=0)
    calls = _trace(layer, inputs, options)
    rows = [replace(row, parameters=_count(each)) for each, row in calls if deepest is None or row.depth <= deepest]
    return Summary(rows, _count(layer), _count(layer, trainable_only=True), rows[0].operations)


def _count(layer: Layer, trainable_only: bool = False) -> int:
    parameters = named_parameters(members(layer)).values()
    return sum(parameter.size for parameter in parameters if parameter.requires_grad or not trainable_only)


def _trace(layer: Layer, inputs: tuple[Any, ...], options: dict[str, Any]) -> list[tuple[Layer, Row]]:
    """Record one call, as `ln.compile` would, and leave no trace of it."""
    leaves: list[Any] = []
    structure = trees.flatten((inputs, options), leaves)
    values = [read_value(as_tensor(leaf, device_of(layer))) for leaf in leaves]
    recording = Recording()
    sources = Sources()
    sources.add(type(layer).__name__, layer)
    recorder, effects = _CallRecorder(recording), Effects(sources, recording)
    args, kwargs = trees.unflatten(structure, (tensor_of(recording.argument(value, value.device)) for value in values))
    try:
        with changed(recorder=recording, scope=""), _naming.with_call_hook(recorder):
            Observer(sources).run(layer, args, kwargs)
    finally:
        effects.take_back_tensors()
        recording.close()
    return recorder.calls
