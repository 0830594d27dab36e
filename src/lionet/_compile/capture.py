"""One capture of a function: its program, and the conditions under which it may be replayed."""

import operator
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any

from lionet._array.operands import as_tensor
from lionet._compile import trees
from lionet._compile.call import Call, write_to_array
from lionet._compile.effects import Effects
from lionet._compile.observer import Observer
from lionet._compile.placement import placement_for
from lionet._compile.programs import ProgramCache
from lionet._compile.purity import is_trusted
from lionet._compile.sources import Sources
from lionet._compile.tracing import CallRecording
from lionet._engine.core import Device, Graph, Tensor, Value, tape
from lionet._engine.core.batch import batch_of, with_batch
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import keeps_no_history, rebind, set_source, state_conversions, tensor_of, value_of
from lionet._engine.core.state import Persistent
from lionet._engine.core.timing import KernelTime
from lionet._host.errors import CaptureError, DeviceError
from lionet._host.interrupts import uninterrupted

BYTES_PER_NODE = 2048  # roughly what a capture takes with its guards and its plan


class Capture:
    def __init__(self, function: Callable[..., Any], name: str, call: Call, programs: ProgramCache) -> None:
        self.name = name
        self.last_use = 0
        self.is_light = False  # whether it is for one more shape, and shares its kernels and packed weights
        self._no_gradient_message = (
            f"cannot differentiate through a call of the compiled {name}(). Compile the whole step, with the "
            "gradient inside it, or detach() the result if no gradient should pass."
        )
        recording = CallRecording()
        self.graph = recording.graph
        self.state = recording.handles
        self._placement = placement_for(call.leaves, [function, *call.held])
        self.device = self._placement.device
        sources = _sources_of(function, name, call)
        effects = Effects(sources, recording)
        try:
            self._record_and_check(function, call, recording, sources, effects)
            self.device = _only_device(self.graph, name) or self.device
            self.program, self._constants = programs.program_for(self.graph, self.state, self.device)
        finally:
            for symbol in (*self.graph.arguments, *self.graph.state):
                symbol.example = None
        self.nbytes = BYTES_PER_NODE * len(self.graph.nodes) + sum(x.nbytes for x in self.graph.constants.values())
        self._rounds, self._exact_leaves = bool(recording.rounded), recording.exact_leaves

        plain = [handle for handle in self.state if not isinstance(handle, Persistent)]
        self.limitation = self._guard(recording, sources, effects, plain)  # with one, it is good for this call only
        self._guards = sources.guards
        self._check = None if self.limitation else sources.guards.fast_check()
        self.conversions = state_conversions()
        recording.uploaded.clear()
        recording.rounded.clear()

        is_written = [symbol in self.graph.updates for symbol in self.graph.state]
        written = {id(handle) for handle, flag in zip(self.state, is_written, strict=True) if flag}
        self._detached = [x for x in plain if id(x) in written and x.requires_grad and not keeps_no_history(x)]
        # Within the graph these are apart from the arguments, so they must not be among them.
        self._apart = {id(x) for x in plain if self._written or id(x) in written or x.requires_grad}

    def _record_and_check(
        self, function: Callable[..., Any], call: Call, recording: CallRecording, sources: Sources, effects: Effects
    ) -> None:
        try:
            with changed(recorder=recording, scope=""):
                self._record(function, call, recording, sources)
            self._check_returned(recording, sources, effects)
            if place := effects.keep_constants():
                raise CaptureError(
                    f"{self.name}() kept a tensor in {place} while being captured, and later calls would not renew "
                    "it. Return the tensor, or create it beforehand and write to it with .assign(...)."
                )
        except BaseException:
            effects.take_back_tensors()
            raise
        finally:
            recording.close()

    def _guard(self, recording: CallRecording, sources: Sources, effects: Effects, plain: list[Tensor]) -> str | None:
        """Complete the guards, and say why they are not enough if they are not."""
        if effect := effects.first():
            return f"it has an effect in Python, which a graph cannot repeat: {effect}"
        for item in (*recording.called, *self.state):  # Lionet's own code may have found them
            sources.add(type(item).__name__, item, is_used=False)
        for label, read in recording.readings:
            sources.guards.reading(label, read, read)
        for handle in plain:
            sources.guards.attribute("the history of a tensor that it uses", handle, "_source")
        sources.check_uploads(recording.uploaded)
        return sources.impure and f"no guard can tell whether it would do the same again: {sources.impure}"

    def _record(self, function: Callable[..., Any], call: Call, recording: CallRecording, sources: Sources) -> None:
        tensors = self._placeholders(call, recording)
        given = [value_of(tensor) for tensor in tensors]
        args, kwargs = arguments = trees.unflatten(call.structure, iter(tensors))
        result = Observer(sources).run(function, args, kwargs)

        after: list[Any] = []
        if trees.flatten(arguments, after, []) != call.structure or not all(map(operator.is_, after, tensors)):
            raise CaptureError(
                f"{self.name}() changed a list, dict or record that was passed to it, which later calls would not "
                "repeat. Return the new contents instead."
            )
        for attribute in trees.unkeyed_names(call.structure):
            is_returned = attribute in trees.unkeyed_names(trees.flatten(result, [], []))
            if is_returned or sources.may_have_read(attribute):
                sources.give_up(f"it uses the attribute {attribute} of a mapping that is passed to it")
        self._written = [
            place
            for place, tensor in enumerate(tensors)
            if value_of(tensor) is not given[place]
            and (type(call.leaves[place]) is Tensor or id(tensor) in recording.written_arrays)
        ]

        leaves: list[Any] = []
        self._structure = trees.flatten(result, leaves)
        outputs = [*(as_tensor(leaf, self.device) for leaf in leaves), *(tensors[place] for place in self._written)]
        self._taped = [place for place, output in enumerate(outputs) if output.requires_grad and context.taping]
        # For each output with sample counts, the place of the argument that has them, or else those of this call.
        places = {batch: place for place, batch in call.batches.items()}
        self._counts = [
            (index, places.get(batch, batch if batch.is_inferred else batch.as_inferred()))
            for index, batch in enumerate(map(batch_of, outputs))
            if batch
        ]
        self.graph.outputs = [recording.read(output) for output in outputs]

    def _placeholders(self, call: Call, recording: CallRecording) -> list[Tensor]:
        """What the function gets for each leaf. A tensor that is passed twice is one handle inside, too."""
        handles: dict[int, Tensor] = {}
        tensors, with_history = [], []
        for place, (leaf, given) in enumerate(zip(call.leaves, call.values, strict=True)):
            is_tensor = type(leaf) is Tensor
            # An array is copied, since a new layer may keep it.
            value = given if is_tensor else self.device.upload(self._placement.converted(given))
            symbol = recording.argument(value, value.device)
            if value.dtype != given.dtype:
                recording.note_rounding(symbol, place, given)
            handle = with_batch(tensor_of(symbol), call.batch_for(place))
            if is_tensor and keeps_no_history(leaf):
                set_source(handle, (tape.Entry(), 0))
            elif is_tensor and leaf.requires_grad:
                with_history.append(handle)
            tensors.append(handles.setdefault(id(leaf) if is_tensor else -place, handle))
        barrier = tape.Barrier(
            f"an argument of the compiled {self.name}() was computed outside it, where a gradient taken inside cannot "
            "follow. Compute the argument inside, or detach() it if no gradient should pass.",
            len(with_history),
        )
        for index, handle in enumerate(with_history):
            set_source(handle, (barrier, index))
        return tensors

    def _check_returned(self, recording: CallRecording, sources: Sources, effects: Effects) -> None:
        for item in trees.held_items(self._structure):
            if isinstance(item, Iterator | Awaitable) or effects.captured_tensors(item):
                raise CaptureError(
                    f"{self.name}() returned a {type(item).__name__}, which later calls could not make anew. "
                    "Return tensors by themselves, or in tuples, lists, dicts or dataclasses."
                )
            if id(item) not in sources.seen and _is_mutable(item):  # callers may change it
                recording.effects.append(f"it returned a new {type(item).__name__}")

    def holds(self) -> bool:
        """Whether replaying gives what running the function would."""
        return self._check is not None and self.conversions == state_conversions() and self._check.passes()

    def why_outdated(self) -> str:
        return self.limitation or str(next(self._guards.changes(), "a layer changed its type or device"))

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
                    write: Any = rebind if type(call.leaves[place]) is Tensor else write_to_array
                    write(call.leaves[place], outputs.pop())
                for handle in self._detached:
                    set_source(handle, None)
        else:
            outputs = self._run(call, times)
        return outputs[0] if self._structure is trees.LEAF else trees.unflatten(self._structure, iter(outputs))

    def _arguments(self, call: Call) -> list[Value]:
        borrow, given = self.device.borrow, call.values
        if self._rounds:
            given = [value if type(value) is Value else self._placement.converted(value) for value in given]
            given += [call.values[place] for place in self._exact_leaves]
        values = [value if type(value) is Value else borrow(value) for value in given]
        return values + self._constants if self._constants else values

    def _run(self, call: Call, times: list[KernelTime] | None) -> list[Tensor]:
        values = self.program.run(self._arguments(call), self.state, times)
        outputs = list(map(tensor_of, values))
        for index, counts in self._counts:
            with_batch(outputs[index], call.batches[counts] if isinstance(counts, int) else counts)
        if self._taped:
            barrier = tape.Barrier(self._no_gradient_message, len(outputs))
            for place in self._taped:
                set_source(outputs[place], (barrier, place))
        return outputs


def _sources_of(function: Callable[..., Any], name: str, call: Call) -> Sources:
    """What the function can read before it has named anything."""
    sources = Sources()
    sources.add(name, function)
    direct = [id(item) for item in (*call.positional, *call.named.values())]
    for item in call.held:
        if id(item) in direct:
            direct.remove(id(item))  # it may be in a list too
            sources.pass_to(type(item).__name__, item, getattr(function, "__func__", function))
        else:
            sources.add(type(item).__name__, item)
    for cls in trees.record_classes(call.structure):
        sources.add(cls.__name__, cls)
    sources.drain()
    return sources


def _is_mutable(item: object) -> bool:
    return not isinstance(item, Hashable) or (hasattr(item, "__dict__") and not is_trusted(type(item).__module__))


def _only_device(graph: Graph, name: str) -> Device | None:
    devices = {symbol.device for symbol in (*graph.results, *(y for node in graph.nodes for y in node.outputs))}
    if len(devices) > 1:
        raise DeviceError(f"{name}() is compiled for one device, but uses {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else None
