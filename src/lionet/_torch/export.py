"""One trace of a module: its graph, the guards on its sizes, and what it does to its state and its arguments."""

import contextlib
import dis
import os
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx
from torch._export.utils import _compiling_state_context
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.export._trace import _ignore_backend_decomps

from lionet._compile.trees import held_items, record_classes
from lionet._engine.core import DType
from lionet._host.errors import CaptureError, LionetError, UnsupportedError, is_own_file
from lionet._torch import side_effects, trees
from lionet._torch.buffers import tracing_lock, watch
from lionet._torch.callers import is_models
from lionet._torch.custom_functions import tracing_custom_functions
from lionet._torch.hooks import HookedPart, tracing_hooks
from lionet._torch.interpreter import Interpreter, placeholders_of
from lionet._torch.introspection import answering_requires_grad, plain_looking_numbers
from lionet._torch.mutation import overlap, storage_of
from lionet._torch.snapshots import Snapshot
from lionet._torch.sources import ModuleObserver, ModuleSources
from lionet._torch.tensors import TORCH_DTYPES
from lionet._torch.tracer import DATA_DEPENDENCE, Tracer, is_random

_TORCH = os.path.join(torch.__path__[0], "")  # noqa: PTH118  (with the separator)
_RAISE = dis.opmap["RAISE_VARARGS"]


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


class PlainLengthsError(TypeError):
    """The module has treated a symbolic length differently from an integer."""


class Export:
    """`run` takes the inputs and then the `externals`. It gives the leaves of `results`, and then the `written`.

    `results` is the structure of a pair: what the module returns, and the arguments that it changes.
    `forgotten` has the attributes in which it leaves a tensor, each as the id of a module and a name.
    `moved` has the buffers that it changes, other than persistent ones that it writes to in place.
    """

    def __init__(
        self, module: torch.nn.Module, signature: Signature, slots: Sequence[Slot], requires_grad: Sequence[bool]
    ) -> None:
        """`requires_grad` has an item for each input."""
        tracer = Tracer({id(each): name for name, each in module.named_modules()})
        examples = [_placeholder(tracer, each) for each in signature.inputs]
        state = {id(examples[slot.place]) for slot in slots}
        self._answers: dict[frozenset[int], bool] = {}  # whether any of these inputs requires a gradient
        answer = partial(self._answer, tracer, requires_grad)

        def call_again(sources: ModuleSources) -> Any:
            with tracer.tracing():
                others = [x if id(x) in state else torch.empty(x.shape, dtype=x.dtype) for x in examples]
            return _call(tracer, module, signature, others, sources, answer)

        with tracing_lock:
            with _explaining_data_dependence(module), _swapped(slots, examples, tracer):
                sources, leaves = ModuleSources(module), list[Any]()
                try:
                    arguments, result = _call(tracer, module, signature, examples, sources, answer)
                    self.results = trees.flatten((result, _changed_arguments(arguments, signature, examples)), leaves)
                    updates, replaced = _updates(tracer, module, examples, slots, sources)
                    tracer.graph.output([*tracer.node_of(leaves), *updates.values()])
                    with side_effects.marking_lost_tensors(tracer, module, sources, state) as self.forgotten:
                        # With an effect on Python's state, the next call needs another trace.
                        self.effect = side_effects.settle(tracer, module, sources, state, call_again) or sources.impure
                except BaseException as error:
                    side_effects.undo(sources.changes())
                    if sources.iterator and tracer.sizes.symbols and may_need_plain_lengths(error):
                        raise UnsupportedError(
                            f"the model failed on symbolic lengths, after it had used the iterator {sources.iterator}: "
                            "pass it the iterator's items instead"
                        ) from error
                    raise
            self.written = list(updates)
            self.externals = list(tracer.externals.values())
            _check_unshared(self.externals, slots, len(examples), self.written)
            externals = dict(enumerate(self.externals, len(examples)))
            held = externals | {place: members[name] for members, name, place in slots}
            written = {id(x) for place, x in externals.items() if place in updates}
            self.moved = watch(module, written, {id(held[at]): name for at, name in replaced.items() if at in held})
            for buffers, name, _ in self.moved:
                sources.guards.contents(name, buffers)
            self.sources, self._check = sources, sources.guards.fast_check()
            weights = {id(members[name]) for members, name, _ in slots}
        used = {id(x): x for x in (*self.externals, *sources.torch_tensors)}
        self._snapshots = [Snapshot(x) for key, x in used.items() if key not in weights]
        self._written_snapshots = [each for each in self._snapshots if id(each.tensor) in written]
        self.guards = tracer.sizes.guards()
        self.run = Interpreter(tracer.graph)

    def _answer(self, tracer: Tracer, requires_grad: Sequence[bool], tensor: torch.Tensor) -> bool:
        inputs, reached = placeholders_of(tracer.graph)[: len(requires_grad)], tracer.gradient_sources(tensor)
        places = frozenset(place for place, node in enumerate(inputs) if node in reached)
        is_set_by_model = id(tensor) not in tracer.requires_grad and tensor.requires_grad
        return is_set_by_model or self._answers.setdefault(places, any(requires_grad[place] for place in places))

    def takes(self, requires_grad: Sequence[bool]) -> bool:
        """Whether the module would get the same answers where it has read a tensor's `requires_grad`."""
        return all(any(requires_grad[at] for at in places) == answer for places, answer in self._answers.items())

    def has_same_tensors(self) -> bool:
        """Whether those of PyTorch's that it has used, other than the state, are as they were."""
        is_rewritten = any(snapshot.may_be_rewritten() for snapshot in self._written_snapshots)
        return not is_rewritten and all(snapshot.holds() for snapshot in self._snapshots)

    def holds(self) -> bool:
        """Whether the module's Python would do the same again."""
        return self._check.passes() and self.has_same_tensors()

    def why_outdated(self) -> str:
        """Its sources were first seen with fake tensors in the place of the state."""
        changes = (change for change in self.sources.changes() if not isinstance(change.old, fake_tensor.FakeTensor))
        changes = (change for change in changes if not side_effects.is_marked(change.new))
        return str(next(changes, "one of its tensors changed"))


def may_need_plain_lengths(error: BaseException) -> bool:
    return isinstance(error, TypeError | RuntimeError) and not isinstance(error, (LionetError, *DATA_DEPENDENCE))


def _placeholder(tracer: Tracer, spec: Input) -> torch.Tensor:
    shape = [tracer.sizes.new(n) if axis in spec.dynamic_axes else n for axis, n in enumerate(spec.shape)]
    return tracer.placeholder(shape, TORCH_DTYPES[spec.dtype])


def _call(
    tracer: Tracer,
    module: torch.nn.Module,
    signature: Signature,
    examples: list[torch.Tensor],
    sources: ModuleSources,
    requires_grad: Callable[[torch.Tensor], bool],
) -> Any:
    """The arguments, as they are after the call, and its result."""
    args, kwargs = arguments = trees.unflatten(signature.arguments, (examples[place] for place in signature.places))
    dtype = signature.autocast and TORCH_DTYPES[signature.autocast]
    for item in (*held_items(signature.arguments), *record_classes(signature.arguments)):
        sources.add(f"its argument of {type(item).__name__}", item)
    observer = ModuleObserver(sources)
    with (
        mock.patch.object(fake_tensor.log, "disabled", True),  # it would print each error before raising it
        mock.patch.object(torch.backends.mha, "_is_fastpath_enabled", False),  # a whole encoder layer as one op
        _ignore_backend_decomps(),  # the choice of a convolution's kernel would guard on the batch size
        _compiling_state_context(),  # under which libraries avoid branching on data
        torch.inference_mode(False),
        torch.set_grad_enabled(signature.takes_gradients),
        torch.autocast("cpu", dtype, enabled=dtype is not None, cache_enabled=False),
        tracing_custom_functions(tracer),
        tracing_hooks(tracer, signature.hooked),
        plain_looking_numbers(),
        answering_requires_grad(requires_grad),
        tracer.tracing(),
    ):
        result = observer.run(module, args, kwargs)
    _check_faithful(tracer, sources, observer)
    return arguments, result


def _check_faithful(tracer: Tracer, sources: ModuleSources, observer: ModuleObserver) -> None:
    """Refuse a call that has returned, but may not have done what it would in PyTorch."""
    errors = [error for error in observer.errors.values() if error not in tracer.rejections]
    for error in errors:
        if isinstance(error, (LionetError, RuntimeError, *DATA_DEPENDENCE)) and not _is_raised_by_model(error):
            raise error
    if tracer.sizes.symbols and (observer.takes_type_of_length or any(isinstance(each, TypeError) for each in errors)):
        raise PlainLengthsError("the model needs its lengths as plain integers")
    if sources.seeds and any(map(is_random, tracer.graph.nodes)):
        raise UnsupportedError(
            "the model calls manual_seed while it runs, but its random tensors come from Lionet's generator: "
            "call ln.seed before the layer, or keep fixed noise in a buffer"
        )


def _is_raised_by_model(error: BaseException) -> bool:
    """Whether a `raise` of its own is the source, and not a function that may have failed on a fake tensor."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return bool(last and is_models(last.tb_frame) and last.tb_frame.f_code.co_code[last.tb_lasti] == _RAISE)


def _updates(
    tracer: Tracer, module: torch.nn.Module, examples: list[torch.Tensor], slots: Sequence[Slot], sources: ModuleSources
) -> tuple[dict[int, fx.Node], dict[int, str]]:
    """By place, the new value of each input and external that the call has changed, and the names of those replaced."""
    values = [*examples, *tracer.externals.values()]
    places = {id(x): place for place, x in enumerate(values)}
    replaced = {}  # the name of each, by its id
    for members, name, place in slots:
        if members.get(name) is not examples[place]:
            values[place], members[name] = _replacement(name, examples[place], members.get(name)), examples[place]
            replaced[id(examples[place])] = name
    for change in sources.guards.changes():
        if id(change.old) in places:
            values[places[id(change.old)]] = _replacement(change.label, change.old, change.new)
            replaced[id(change.old)] = change.label
            change.undo()
    _check_held_once(module, replaced)
    nodes, placeholders = tracer.node_of(values), placeholders_of(tracer.graph)
    updates = {place: node for place, node in enumerate(nodes) if node is not placeholders[place]}
    if any(placeholders[place] in tracer.read_on_host for place in updates):
        raise CaptureError(
            "the model reads the value of a tensor in Python, as `if tensor:` does, and also changes that tensor. "
            "Its graph is traced without data. Choose with torch.where."
        )
    return updates, {places[key]: name for key, name in replaced.items()}


def _replacement(name: str, old: Any, new: Any) -> torch.Tensor:
    if not isinstance(new, torch.Tensor) or new.shape != old.shape or isinstance(new, torch.nn.Parameter):
        raise UnsupportedError(f"the model replaces {name} while it runs, and not by a plain tensor of the same shape")
    if new.dtype != old.dtype and not old.is_floating_point():
        raise UnsupportedError(f"the model replaces {name}, of {old.dtype}, by {new.dtype}: create it with that type")
    return new


def _check_held_once(module: torch.nn.Module, replaced: dict[int, str]) -> None:
    """The layer writes to a tensor that the module replaces, so the tensor's other names would get the new value."""
    holders = Counter(id(x) for part in module.modules() for x in (*vars(part).values(), *part._buffers.values()))
    for key, name in replaced.items():
        if holders[key] > 1:
            raise UnsupportedError(f"the model replaces {name}, a tensor that has another name too: give each a clone")


def _check_unshared(
    externals: Sequence[torch.Tensor], slots: Sequence[Slot], input_count: int, written: Sequence[int]
) -> None:
    """The layer has a copy of each tensor, which would not follow another that it views."""
    storages = {storage_of(x) for x in externals if x.layout == torch.strided}
    for members, name, _ in slots:
        if storage_of(members[name]) in storages:
            raise UnsupportedError(f"the model keeps a view of {name} from before the call: take the view in forward")
    kept = dict(enumerate(externals, input_count)) | {place: members[name] for members, name, place in slots}
    counts = Counter(storage_of(x) for x in kept.values() if x.layout == torch.strided)
    names = {slot.place: slot.name for slot in slots}
    for place in kept.keys() & written:
        x = kept[place]
        if counts[storage_of(x)] > 1 and any(overlap(x, other) for other in kept.values() if other is not x):
            name = names.get(place, "a tensor")
            raise UnsupportedError(f"the model writes to {name}, and keeps a view of it: take the view in forward")


def _changed_arguments(arguments: Any, signature: Any, examples: list[torch.Tensor]) -> dict[int | str, Any]:
    """The lists, dicts and objects among the arguments whose contents the call has changed, by place or name."""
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


@contextlib.contextmanager
def _swapped(slots: Sequence[Slot], examples: Sequence[torch.Tensor], tracer: Tracer) -> Iterator[None]:
    """Put fake tensors in the place of the module's parameters and buffers."""
    originals = [members[name] for members, name, _ in slots]
    try:
        for (members, name, place), original in zip(slots, originals, strict=True):
            example = members[name] = examples[place]
            if isinstance(original, torch.nn.Parameter):
                vars(example).update(vars(original), _is_param=True)
                example.requires_grad = tracer.requires_grad[id(example)] = original.requires_grad
            tracer.stand_in(example, original)
        yield
    finally:
        for (members, name, _), original in zip(slots, originals, strict=True):
            members[name] = original


@contextlib.contextmanager
def _explaining_data_dependence(module: torch.nn.Module) -> Iterator[None]:
    try:
        yield
    except DATA_DEPENDENCE as error:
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
