"""One trace of a module: its graph, the guards on its sizes, and what it does to its state and its arguments."""

import contextlib
import os
import random
import threading
import traceback
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch._export.utils import _compiling_state_context
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensor

from lionet._compile.guards import MISSING, Change
from lionet._compile.trees import PLAIN
from lionet._engine.core import DType
from lionet._host.errors import CaptureError, UnsupportedError, is_own_file
from lionet._torch import trees
from lionet._torch.attributes import Attributes
from lionet._torch.custom_functions import tracing_custom_functions
from lionet._torch.hooks import HookedPart, tracing_hooks
from lionet._torch.interpreter import Interpreter, needed_nodes, placeholders_of
from lionet._torch.sizes import SYMBOLIC_NUMBERS
from lionet._torch.tensors import TORCH_DTYPES
from lionet._torch.tracer import DataDependenceError, Tracer

_TORCH = os.path.join(torch.__path__[0], "")  # noqa: PTH118  (with the separator)
_tracing = threading.RLock()  # a trace changes the module, and some of PyTorch's globals


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    dynamic_axes: tuple[int, ...] = ()


class Slot(NamedTuple):
    """Where a module keeps a parameter or a buffer."""

    members: dict[str, torch.Tensor]
    name: str
    place: int  # among the inputs


class Signature(NamedTuple):
    """What a trace is made for. The inputs are the distinct tensors of the arguments, and then those of the state."""

    arguments: Hashable  # the structure of (args, kwargs)
    places: tuple[int, ...]  # of each of its leaves among the inputs
    inputs: tuple[Input, ...]
    takes_gradients: bool
    autocast: DType | None
    hooked: tuple[HookedPart, ...]


class Export:
    """`run` takes the inputs and then the `externals`. It gives the leaves of `results`, and then the `written`."""

    def __init__(self, module: torch.nn.Module, signature: Signature, slots: Sequence[Slot]) -> None:
        self._tracer = tracer = Tracer({id(each): name for name, each in module.named_modules()})
        examples = [self._placeholder(each) for each in signature.inputs]
        with _tracing, _explaining_data_dependence(module), _swapped(slots, examples, tracer):
            attributes, generators = Attributes(module), _generator_states()
            try:
                self._trace(module, signature, examples, slots, attributes)
            except BaseException:
                _undo(attributes.changes())
                raise
        if _generator_states() != generators:
            self.effect = "it draws from Python's or NumPy's random generator"
        self.externals = list(tracer.externals.values())
        self.guards = tracer.sizes.guards()
        self.run = Interpreter(tracer.graph)
        del self._tracer

    effect: str | None = None  # on Python's state, because of which the next call needs another trace

    def _placeholder(self, spec: Input) -> torch.Tensor:
        sizes = self._tracer.sizes
        shape = [sizes.new(length) if axis in spec.dynamic_axes else length for axis, length in enumerate(spec.shape)]
        return self._tracer.placeholder(shape, TORCH_DTYPES[spec.dtype])

    def _trace(
        self,
        module: torch.nn.Module,
        signature: Signature,
        examples: list[torch.Tensor],
        slots: Sequence[Slot],
        attributes: Attributes,
    ) -> None:
        tracer = self._tracer
        leaves: list[Any] = []
        arguments, result = self._call(module, signature, examples)
        changed = _changed_arguments(arguments, signature, examples)
        self.results = trees.flatten((result, changed), leaves)  # the changed arguments go by their place or name
        outputs = tracer.node_of(leaves)

        state = [*examples, *tracer.externals.values()]
        values, places = dict(enumerate(state)), {id(x): place for place, x in enumerate(state)}
        for members, name, place in slots:
            if members.get(name) is not examples[place]:
                values[place], members[name] = _replacement(name, examples[place], members.get(name)), examples[place]
        changes = attributes.changes()
        for change in list(changes):
            if id(change.old) in places and isinstance(change.new, FakeTensor) and not self._is_constant(change.new):
                values[places[id(change.old)]] = _replacement(change.label, change.old, change.new)
                change.undo()
                changes.remove(change)
        placeholders = placeholders_of(tracer.graph)
        nodes = {place: tracer.node_of(value) for place, value in values.items()}
        self.written = [place for place, node in nodes.items() if node is not placeholders[place]]
        if any(placeholders[place] in tracer.read_on_host for place in self.written):
            raise DataDependenceError
        tracer.graph.output([*outputs, *(nodes[place] for place in self.written)])
        self._settle(changes, lambda: self._call(module, signature, examples), module)

    def _call(self, module: torch.nn.Module, signature: Signature, examples: list[torch.Tensor]) -> tuple[Any, Any]:
        given = (examples[place] for place in signature.places)
        args, kwargs = arguments = trees.unflatten(signature.arguments, given)
        dtype = signature.autocast and TORCH_DTYPES[signature.autocast]
        with (
            mock.patch.object(fake_tensor.log, "disabled", True),  # it would print each error before raising it
            _compiling_state_context(),  # under which libraries avoid branching on data
            torch.inference_mode(False),
            torch.set_grad_enabled(signature.takes_gradients),
            torch.autocast("cpu", dtype, enabled=dtype is not None, cache_enabled=False),
            tracing_custom_functions(self._tracer),
            tracing_hooks(self._tracer, signature.hooked),
            self._tracer.tracing(),
        ):
            return arguments, module(*args, **kwargs)

    def _is_constant(self, item: Any) -> bool:
        return isinstance(item, SYMBOLIC_NUMBERS) or self._tracer.is_constant(self._tracer.node_of(item))

    def _settle(self, changes: list[Change], call_again: Any, module: torch.nn.Module) -> None:
        """Deal with the attributes that the call has changed. No fake tensor may stay in the module.

        Plain values stay as the call left them. Constant tensors are a cache, without which each call is like the
        first. Other tensors are forgotten, once a second call has shown that it does not use them.
        """
        kept = {change.label: self._traced_within(change.new) for change in changes}
        is_cache = any(self._is_constant(each) for items in kept.values() for each in items)
        plain = [change for change in changes if _is_plain(change.new)]
        if any(kept.values()):
            self._require_unused(kept, call_again, module, may_change=not is_cache)
        _undo([change for change in changes if is_cache or not _is_plain(change.new)])
        if plain and not is_cache:
            self.effect = str(plain[0])

    def _traced_within(self, item: object) -> list[Any]:
        leaves: list[Any] = []
        trees.flatten(item, leaves)
        tensors = [each for each in leaves if isinstance(each, FakeTensor)]
        sizes = [each for each in leaves if isinstance(each, SYMBOLIC_NUMBERS)]
        return [*sizes, *(each for each in tensors if self._tracer.node_of(each).op != "placeholder")]

    def _require_unused(
        self, kept: dict[str, list[Any]], call_again: Any, module: torch.nn.Module, *, may_change: bool
    ) -> None:
        tracer, attributes = self._tracer, Attributes(module)
        labels = {tracer.node_of(x): label for label, items in kept.items() for x in items if not self._is_constant(x)}
        older = set(tracer.graph.nodes)
        leaves: list[Any] = []
        try:
            trees.flatten(call_again(), leaves)
        finally:
            _undo(changes := attributes.changes())
        used = [
            labels[node] for node in needed_nodes(tracer.graph, tracer.node_of(leaves), stop=older) if node in labels
        ]
        used += [] if may_change else [change.label for change in changes if _is_plain(change.new)]
        if used:
            raise UnsupportedError(
                f"the model carries {used[0]} from one call to the next. Make it a buffer with register_buffer, or "
                "pass it in and return it."
            )
        for node in reversed([node for node in tracer.graph.nodes if node not in older]):
            tracer.graph.erase_node(node)
            tracer.externals.pop(node, None)


def _is_plain(item: object) -> bool:
    if isinstance(item, list | tuple | set):
        return all(map(_is_plain, item))
    if isinstance(item, dict):
        return all(map(_is_plain, item.values()))
    return item is MISSING or isinstance(item, PLAIN)


def _undo(changes: Sequence[Change]) -> None:
    for change in changes:
        change.undo()


def _replacement(name: str, old: Any, new: Any) -> torch.Tensor:
    if not isinstance(new, torch.Tensor) or new.shape != old.shape or isinstance(new, torch.nn.Parameter):
        raise UnsupportedError(f"the model replaces {name} while it runs, and not by a plain tensor of the same shape")
    return new


def _changed_arguments(arguments: Any, signature: Any, examples: list[torch.Tensor]) -> dict[int | str, Any]:
    """The lists, dicts and objects among the arguments whose contents the call has changed."""
    args, kwargs = arguments
    structures = [child for part in signature.arguments.children for child in part.children]
    given, changed = iter(signature.places), {}
    for (key, argument), structure in zip([*enumerate(args), *kwargs.items()], structures, strict=True):
        before: list[Any] = []
        after: list[Any] = []
        trees.flatten(trees.unflatten(structure, (examples[place] for place in given)), before)
        if trees.flatten(argument, after) != structure or list(map(id, after)) != list(map(id, before)):
            changed[key] = argument
    return changed


def _generator_states() -> object:
    _, keys, *others = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), others


@contextlib.contextmanager
def _swapped(slots: Sequence[Slot], examples: Sequence[torch.Tensor], tracer: Tracer) -> Iterator[None]:
    """Put fake tensors in the place of the module's parameters and buffers."""
    originals = [members[name] for members, name, _ in slots]
    try:
        for (members, name, place), original in zip(slots, originals, strict=True):
            example = members[name] = examples[place]
            if isinstance(original, torch.nn.Parameter):
                vars(example).update(vars(original), _is_param=True)
                example.requires_grad = original.requires_grad
            tracer.stand_in(example, original)
        yield
    finally:
        for (members, name, _), original in zip(slots, originals, strict=True):
            members[name] = original


@contextlib.contextmanager
def _explaining_data_dependence(module: torch.nn.Module) -> Iterator[None]:
    try:
        yield
    except (DataDependenceError, DataDependentOutputException, DynamicOutputShapeException) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_own_file(frame.filename) and not frame.filename.startswith(_TORCH)]
        own = [frame for frame in own if frame.filename != contextlib.__file__] or frames
        if isinstance(error, DynamicOutputShapeException):
            what = f"makes a tensor whose shape depends on data, by {error.func}"
        else:
            what = "reads the value of a tensor in Python, as `if tensor:` and `.item()` do"
        raise CaptureError(
            f"{type(module).__name__} {what}:\n  {own[-1].filename}:{own[-1].lineno}   {own[-1].line}\n"
            "Its graph is traced without data. Choose with torch.where, mask instead of selecting, or do this step "
            "outside the module."
        ) from None
