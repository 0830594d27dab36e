"""One capture of a function: its program, and the conditions under which it may be replayed."""

import operator
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from typing import Any

from lionet._array.operands import as_tensor
from lionet._compile import trees
from lionet._compile.call import Call
from lionet._compile.effects import Effects, captured_tensors, reach_of
from lionet._compile.guards import Guards
from lionet._compile.reach import Reach
from lionet._engine.core import tape
from lionet._engine.core.context import changed, context
from lionet._engine.core.device import Device, get_device
from lionet._engine.core.ir import Graph
from lionet._engine.core.recording import Recording
from lionet._engine.core.state import Persistent, Trainable
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.timing import KernelTime
from lionet._host.errors import CaptureError, DeviceError
from lionet._host.interrupts import uninterrupted


class Capture:
    def __init__(self, function: Callable[..., Any], name: str, call: Call, memory_limit: int | None) -> None:
        self.name = name
        self._no_way_through = (
            f"cannot differentiate through a call of the compiled {name}(). Compile the whole step, with the "
            "gradient inside it, or detach() the result if no gradient should pass."
        )
        recording = Recording()
        self.graph = recording.graph
        self.state = recording.handles
        held = [(type(item).__name__, item) for item in call.held]
        classes = [(cls.__name__, cls) for cls in trees.classes(call.structure)]  # whose methods it may call
        effects = Effects([(name, function), *held, *classes], recording)
        self.device = likely_device(call.leaves, effects.before.reach)
        try:
            reach = self._record_and_check(function, call, recording, effects)
            self.effect = next(effects.found(), None)  # with one, the capture is good for this call only
            self.device = _only_device(self.graph, name) or self.device
            self.program = self.device.build(self.graph, memory_limit)
        finally:
            for symbol in (*self.graph.arguments, *self.graph.state):
                symbol.example = None

        # A layer may have come from where no search can follow, such as functools.cache.
        if hidden := [(type(item).__name__, item) for item in recording.called if id(item) not in reach.seen]:
            reach = Reach([*effects.roots, *hidden])
        plain = [handle for handle in self.state if not isinstance(handle, Persistent)]
        reach.attributes += [("the history of a tensor that it uses", handle, "_source") for handle in plain]
        self.guards = Guards(reach, recording.uploaded)
        self.conversions = Persistent._conversions
        recording.uploaded.clear()

        is_written = [symbol in self.graph.updates for symbol in self.graph.state]
        written = {id(handle) for handle, flag in zip(self.state, is_written, strict=True) if flag}
        self._detached = [x for x in plain if id(x) in written and x.requires_grad and not x._keeps_no_history()]
        # Within the graph these are apart from the arguments, so they must not be among them.
        self._apart = {id(x) for x in plain if self._written or id(x) in written or x.requires_grad}

    def _record_and_check(
        self, function: Callable[..., Any], call: Call, recording: Recording, effects: Effects
    ) -> Reach:
        """Run the function, and give what is in its reach afterwards."""
        try:
            with changed(recorder=recording, scope=""):
                self._record(function, call, recording)
            self._check_returned(recording, effects.before.reach)
            reach = Reach(effects.roots)
            if place := effects.keep_constants(reach):
                raise CaptureError(
                    f"{self.name}() kept a tensor in {place} while being captured, and later calls would not renew "
                    "it. Return the tensor, or create it beforehand and write to it with .assign(...)."
                )
        except BaseException:
            effects.take_back_tensors()
            raise
        finally:
            recording.close()
        return reach

    def _record(self, function: Callable[..., Any], call: Call, recording: Recording) -> None:
        tensors = self._stand_ins(call, recording)
        given = [tensor._value for tensor in tensors]
        args, kwargs = arguments = trees.unflatten(call.structure, iter(tensors))
        result = function(*args, **kwargs)

        after: list[Any] = []
        if trees.flatten(arguments, after, []) != call.structure or not all(map(operator.is_, after, tensors)):
            raise CaptureError(
                f"{self.name}() changed a list, dict or record that was passed to it, which later calls would not "
                "repeat. Return the new contents instead."
            )
        self._written = [
            place
            for place, tensor in enumerate(tensors)
            if tensor._value is not given[place] and type(call.leaves[place]) is Tensor
        ]

        leaves: list[Any] = []
        self._structure = trees.flatten(result, leaves)
        outputs = [*(as_tensor(leaf, self.device) for leaf in leaves), *(tensors[place] for place in self._written)]
        self._taped = [place for place, output in enumerate(outputs) if output.requires_grad and context.taping]
        self.graph.outputs = [recording.read(output) for output in outputs]

    def _stand_ins(self, call: Call, recording: Recording) -> list[Tensor]:
        """What the function gets for each leaf. A tensor that is passed twice is one handle inside, too."""
        handles: dict[int, Tensor] = {}
        tensors, with_history = [], []
        for place, (leaf, given) in enumerate(zip(call.leaves, call.values, strict=True)):
            is_tensor = type(leaf) is Tensor
            value = given if is_tensor else self.device.upload(given)  # a copy, since a new layer may keep it
            handle = Tensor._of(recording.argument(value, value.device))
            if is_tensor and leaf._keeps_no_history():
                handle._source = (tape.Entry(), 0)
            elif is_tensor and leaf.requires_grad:
                with_history.append(handle)
            tensors.append(handles.setdefault(id(leaf) if is_tensor else -place, handle))
        barrier = tape.Barrier(
            f"an argument of the compiled {self.name}() was computed outside it, where a gradient taken inside cannot "
            "follow. Compute the argument inside, or detach() it if no gradient should pass.",
            len(with_history),
        )
        for index, handle in enumerate(with_history):
            handle._source = (barrier, index)
        return tensors

    def _check_returned(self, recording: Recording, before: Reach) -> None:
        for item in trees.held_items(self._structure):
            if isinstance(item, Iterator | Awaitable) or captured_tensors(reach_of("", item), recording):
                raise CaptureError(
                    f"{self.name}() returned a {type(item).__name__}, which later calls could not make anew. "
                    "Return tensors by themselves, or in tuples, lists, dicts or dataclasses."
                )
            if not isinstance(item, Hashable) and id(item) not in before.seen:  # callers may change it
                recording.effects.append(f"it returned a new {type(item).__name__}")

    def holds(self) -> bool:
        """Whether replaying gives what running the function would."""
        return self.effect is None and self.conversions == Persistent._conversions and self.guards.hold()

    def why_outdated(self) -> str:
        if self.effect is not None:
            return f"it has an effect in Python, which a graph cannot repeat: {self.effect}"
        return str(next(self.guards.changes(), "a layer changed its type or device"))

    def replay(self, call: Call, times: list[KernelTime] | None = None) -> Any:
        if self._apart and not self._apart.isdisjoint(map(id, call.leaves)):
            raise CaptureError(
                f"{self.name}() gets a tensor both as an argument and in another way, so a write or a gradient would "
                "miss one of the two. Reach it in one way only, or pass tensor.detach()."
            )
        if self._written or self._detached:
            with uninterrupted():
                outputs = self._run(call, times)
                for place in reversed(self._written):
                    call.leaves[place]._rebind(outputs.pop())
                for handle in self._detached:
                    handle._source = None
        else:
            outputs = self._run(call, times)
        return outputs[0] if self._structure is trees.LEAF else trees.unflatten(self._structure, iter(outputs))

    def _run(self, call: Call, times: list[KernelTime] | None) -> list[Tensor]:
        values = self.program.run(call.values_on(self.device), self.state, times)
        outputs = list(map(Tensor._of, values))
        if self._taped:
            barrier = tape.Barrier(self._no_way_through, len(outputs))
            for place in self._taped:
                outputs[place]._source = (barrier, place)
        return outputs


def likely_device(leaves: Sequence[object], reach: Reach) -> Device:
    """Where NumPy arguments go: to the other arguments, or else to the parameters, state or tensors in reach."""
    tensors = [leaf for leaf in leaves if type(leaf) is Tensor]
    for kind in (Trainable, Persistent, Tensor):
        tensors += [x for _, x in reach.tensors if isinstance(x, kind)]
    return tensors[0].device if tensors else get_device()


def _only_device(graph: Graph, name: str) -> Device | None:
    devices = {symbol.device for symbol in (*graph.results, *(y for node in graph.nodes for y in node.outputs))}
    if len(devices) > 1:
        raise DeviceError(f"{name}() is compiled for one device, but uses {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else None
