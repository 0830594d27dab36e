"""The Python state that a trace has fixed in its graph, as the observer of `ln.compile` finds it.

PyTorch's own code is trusted here, as Lionet's is there. In return all the attributes of its objects are guarded.
"""

import copyreg
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from lionet._compile.bytecode import AccessChain
from lionet._compile.contents import CONTAINERS, base_of, has_dict, parts_of, slots
from lionet._compile.guards import MISSING, Change, Guards
from lionet._compile.observer import Observer
from lionet._compile.purity import native_base
from lionet._compile.sources import Sources
from lionet._engine.core.state import Guarded
from lionet._torch.callers import is_pytorchs, origin_in_trace
from lionet._torch.introspection import takes_type_of_length
from lionet._torch.sizes import SYMBOLIC_NUMBERS

_MEMBERS = ("_modules", "_parameters", "_buffers")
# Nothing in these needs a guard.
_IGNORED = (
    *(FakeTensor, *SYMBOLIC_NUMBERS, TorchDispatchMode, Guarded, logging.Logger),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo),
    *(type(torch.ops), torch._ops._OpNamespace, torch._ops.OpOverloadPacket, torch._ops.OperatorBase),
)
_IMPURE = (torch.from_file, torch.seed, torch.initial_seed, torch.get_rng_state)
_SEEDING = (torch.manual_seed, torch.default_generator)


class ModuleSources(Sources):
    origin_of = staticmethod(origin_in_trace)

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.torch_tensors: list[torch.Tensor] = []  # the real ones that observed code has used
        self.iterator: str | None = None  # the label of one that it has used, which no undoing can rewind
        self.seeds = False
        self.guards.reading("PyTorch's default type", torch, torch.get_default_dtype)
        self.add(type(module).__name__, module, is_used=False)

    def changes(self) -> list[Change]:
        """A package that imports a part of itself at first use has not changed."""
        changes = self.guards.changes()
        return [each for each in changes if not (each.old is MISSING and issubclass(type(each.new), ModuleType))]

    def enter(self, code: CodeType, variables: Mapping[str, Any], *, is_library: bool = False) -> None:
        self.use(variables.get("self"))  # which `super().__getattribute__(name)` does not name
        super().enter(code, variables, is_library=is_library)

    def ignores(self, item: Any) -> bool:
        if issubclass(type(item), type):
            return is_pytorchs(item.__module__)  # of which a trace patches some
        # `copy.deepcopy` looks into that table, where any package may have entered its native classes.
        return item is copyreg.dispatch_table or issubclass(type(item), _IGNORED) or super().ignores(item)

    def _is_guarded(self, kind: type) -> bool:
        if issubclass(kind, torch.nn.Module):
            return True
        return native_base(kind) is object and any(is_pytorchs(base.__module__) for base in kind.__mro__)

    def _escape(self, label: str, item: Any, *, is_used: bool, is_new: bool) -> None:
        kind = type(item)
        if is_used and any(item is each for each in _IMPURE):
            self.give_up(f"it uses {label}")
        self.seeds |= is_used and any(item is each for each in _SEEDING)
        if is_used and issubclass(kind, Iterator):
            self.iterator = label
        if issubclass(kind, torch.nn.Module) and is_new:
            for members in _MEMBERS:  # first, so that they are labelled as users name them
                self._waiting += [(f"{label}.{name}", part, False) for name, part in vars(item)[members].items()]
        if issubclass(kind, torch.Tensor):
            self.torch_tensors += [item] * is_used
        else:
            super()._escape(label, item, is_used=is_used, is_new=is_new)
        if not is_new and _is_plain_instance(item) and (self.is_reflective or base_of(item) is SimpleNamespace):
            self._read_all_attributes(item)

    def _check_native(self, label: str, item: Any) -> None:
        if not is_pytorchs(getattr(getattr(item, "__objclass__", item), "__module__", None)):
            super()._check_native(label, item)

    def _read_attributes(self, owner: Any, names: Iterable[str]) -> None:
        super()._read_attributes(owner, names := list(names))
        if issubclass(type(owner), torch.nn.Module):  # whose `__getattr__` is not observed
            self._waiting += [(name, owner._buffers.get(name), True) for name in names]

    def _read_all_attributes(self, owner: Any) -> None:
        """Libraries of models always reflect. So an object's parts are guarded, but only opaque ones count as used.

        Otherwise a tokenizer or a long list of labels that a model merely holds would cost a trace at each call.
        """
        if not _is_plain_instance(owner):
            if not (issubclass(type(owner), ModuleType) and is_pytorchs(owner.__name__)):
                super()._read_all_attributes(owner)
        elif self.escaped.get(id(owner)):
            self.guards.all_entries(label := self.labels[id(owner)], owner)
            self._waiting += [(f"{label}.{name}", part, _is_opaque(part)) for name, part in vars(owner).items()]


def _is_opaque(item: object) -> bool:
    """As an iterator, a file or a random generator is."""
    return base_of(item) not in CONTAINERS and not issubclass(type(item), torch.Tensor) and parts_of(item) is None


def _is_plain_instance(item: object) -> bool:
    return base_of(item) in (object, SimpleNamespace) and has_dict(item) and not slots(item)


def attribute_reading(module: torch.nn.Module, name: str) -> Callable[[], object]:
    """For an attribute that a compiled function reads through the layer."""
    sources = Sources()
    sources.add(name, sources.guards.entry("", module, name))
    sources.read_every_attribute()
    return reading_of(sources.guards)


def reading_of(guards: Guards) -> Callable[[], object]:
    """For `ln.compile`, which calls it when its capture ends: the same until a guarded place changes after that."""
    check = cache(guards.fast_check)
    return lambda: check().passes() or object()


class ModuleObserver(Observer):
    """Also notes where the traced code could tell that its tensors and lengths are not real."""

    def __init__(self, sources: ModuleSources) -> None:
        super().__init__(sources)
        self.errors: dict[int, BaseException] = {}  # that observed code has met, and may have caught
        self.takes_type_of_length = False
        self._lines_left = sys.maxsize  # beside fake tensors, observing takes little time

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A debugger has to wait, since the profile hook reports no exceptions."""
        other = sys.gettrace()
        sys.settrace(None)
        try:
            return super().run(function, args, kwargs)
        finally:
            sys.settrace(sys.gettrace() or other)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "exception" and frame in self.observed:
            self.errors[id(result[1])] = result[1]
        return super()._on_event(frame, event, result)

    def _read(self, frame: FrameType, accesses: list[AccessChain]) -> None:
        self.takes_type_of_length |= takes_type_of_length(frame)
        super()._read(frame, accesses)
