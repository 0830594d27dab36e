"""One capture of a function: its program, and the conditions under which it may be replayed."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

from lionet._array.operands import as_tensor, host_array
from lionet._compile import trees
from lionet._compile.guards import Guards
from lionet._engine.core import tape
from lionet._engine.core.context import changed, context
from lionet._engine.core.device import Device, get_device
from lionet._engine.core.ir import Graph, Symbol
from lionet._engine.core.recording import Recording
from lionet._engine.core.state import Persistent
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.timing import KernelTime
from lionet._engine.core.value import Value
from lionet._host.errors import CaptureError, DeviceError
from lionet._host.interrupts import uninterrupted


class Call:
    """The arguments of one call, taken apart."""

    __slots__ = ("held", "key", "leaves", "structure", "values")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves: list[Any] = []  # tensors and NumPy arrays
        self.held: list[Any] = []
        self.structure = trees.flatten((args, kwargs) if kwargs else (args,), self.leaves, self.held)
        self.values: list[Any] = []  # for each leaf, a value or an array of a supported type
        key: list[Hashable] = [self.structure, context.taping]
        places: dict[int, int] = {}
        for place, leaf in enumerate(self.leaves):
            if type(leaf) is Tensor:
                value: Any = leaf._read()
                key += (
                    value.shape,
                    value.dtype,
                    value.device.name,
                    leaf.requires_grad,
                    places.setdefault(id(leaf), place),
                )
            else:
                value = host_array(leaf)
                key += (value.shape, value.dtype)
            self.values.append(value)
        self.key = tuple(key)

    def values_on(self, device: Device) -> list[Value]:
        return [value if type(value) is Value else device.borrow(value) for value in self.values]

    def describe(self) -> str:
        specs = (f"{value.dtype}{list(value.shape)}" for value in self.values)
        return trees.describe(self.structure, specs)[1:-1] + ("" if context.taping else " under no_grad")


class Capture:
    def __init__(self, function: Callable[..., Any], name: str, call: Call, memory_limit: int | None) -> None:
        self.name = name
        roots = [(name, function), *((type(item).__name__, item) for item in call.held)]
        before = Guards(roots)
        random_states = before.random_states()
        self.device = _likely_device(call, before)

        recording = Recording()
        try:
            with changed(recorder=recording, scope=""):
                self._record(function, call, recording)
        finally:
            recording.close()
            self.guards = Guards(roots)
            kept = _undo_if_tensors_were_kept(before, self.guards, recording)
        if kept:
            raise CaptureError(
                f"{name}() kept a tensor in {kept} while being captured, and later calls would not renew it. "
                "Return the tensor, or create it beforehand and write to it with .assign(...)."
            )

        # Python runs only during a capture. One with effects in Python is therefore good for one call only.
        effects = [str(change) for change in before.changes() if change.is_plain or not recording.initialised]
        effects += [
            f"it drew from {label}" for label, state in before.random_states().items() if state != random_states[label]
        ]
        self.effect = effects[0] if effects else None

        self.conversions = Persistent.conversions
        self.state = recording.handles
        self.graph = graph = recording.graph
        self._shared = {
            id(handle)
            for handle, symbol in zip(self.state, graph.state, strict=True)
            if self._written or symbol in graph.updates
        }
        self.device = _only_device(graph, name) or self.device
        try:
            self.program = self.device.build(graph, memory_limit)
        finally:
            for symbol in (*graph.arguments, *graph.state):
                symbol.example = None

    def _record(self, function: Callable[..., Any], call: Call, recording: Recording) -> None:
        graph = recording.graph
        handles: dict[int, Tensor] = {}  # a tensor that is passed twice is one handle inside, too
        tensors = []
        for place, (leaf, value) in enumerate(zip(call.leaves, call.values_on(self.device), strict=True)):
            is_tensor = type(leaf) is Tensor
            source = (tape.Entry(), 0) if is_tensor and leaf.requires_grad else None
            if source and not leaf._keeps_no_history():
                source = (tape.Entry([source], lambda _, dys: dys), 0)
            handle = Tensor._of(recording.argument(value, value.device), source)
            tensors.append(handles.setdefault(id(leaf) if is_tensor else -place, handle))
        given = [tensor._value for tensor in tensors]

        arguments = trees.unflatten(call.structure, iter(tensors))
        result = function(*arguments[0], **(arguments[1] if len(arguments) > 1 else {}))
        after: list[Any] = []
        if trees.flatten(arguments, after, []) != call.structure or not all(map(operator.is_, after, tensors)):
            raise CaptureError(
                f"{self.name}() changed a list, dict or record that was passed to it, which later calls would not "
                "repeat. Return the new contents instead."
            )

        leaves: list[Any] = []
        self._structure = trees.flatten(result, leaves)
        outputs = [as_tensor(leaf, self.device) for leaf in leaves]
        self._taped = [place for place, output in enumerate(outputs) if output.requires_grad and context.taping]
        self._written = [
            place
            for place, tensor in enumerate(tensors)
            if tensor._value is not given[place] and type(call.leaves[place]) is Tensor
        ]
        graph.outputs = [recording.read(tensor) for tensor in (*outputs, *(tensors[place] for place in self._written))]

    def holds(self) -> bool:
        """Whether replaying gives what running the function would."""
        return self.effect is None and self.conversions == Persistent.conversions and self.guards.hold()

    def why_outdated(self) -> str:
        if self.effect is not None:
            return f"it has an effect in Python, which a graph cannot repeat: {self.effect}"
        return str(next(self.guards.changes(), "a layer changed its type or device"))

    def replay(self, call: Call, times: list[KernelTime] | None = None) -> Any:
        if not self._shared.isdisjoint(map(id, call.leaves)):
            raise CaptureError(
                f"{self.name}() writes to a tensor that it gets both as an argument and in another way. "
                "Pass tensor.copy(), or reach it in one way only."
            )
        arguments = call.values_on(self.device)
        if self._written:
            with uninterrupted():
                values = self.program.run(arguments, self.state, times)
                for place in reversed(self._written):
                    call.leaves[place]._rebind(Tensor._of(values.pop()))
        else:
            values = self.program.run(arguments, self.state, times)
        outputs = list(map(Tensor._of, values))
        for place in self._taped:
            outputs[place]._source = (tape.Barrier(self.name), 0)
        return trees.unflatten(self._structure, iter(outputs))


def _likely_device(call: Call, guards: Guards) -> Device:
    """Where NumPy arguments go: to the other arguments, or else to the state in reach."""
    tensors = [
        *(leaf for leaf in call.leaves if type(leaf) is Tensor),
        *(item for _, item in guards.reach.tensors),
    ]
    return tensors[0].device if tensors else get_device()


def _only_device(graph: Graph, name: str) -> Device | None:
    devices = {symbol.device for symbol in (*graph.results, *(y for node in graph.nodes for y in node.outputs))}
    if len(devices) > 1:
        raise DeviceError(f"{name}() is compiled for one device, but uses {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else None


def _undo_if_tensors_were_kept(before: Guards, after: Guards, recording: Recording) -> str | None:
    """The place where the function left a captured tensor, if it did. Such places get their old contents back."""
    kept = [
        label
        for label, tensor in after.reach.tensors
        if isinstance(tensor._value, Symbol) and tensor._value.owner is recording
    ]
    for change in list(before.changes()):
        if any(label.startswith(change.label) for label in kept):
            change.undo()
    return kept[0] if kept else None
