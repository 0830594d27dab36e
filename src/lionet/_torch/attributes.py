"""Guards on the Python state of a PyTorch module, which a trace has fixed in its graph."""

import dis
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from lionet._array.torch_tensors import torch_array
from lionet._compile import contents
from lionet._compile.guards import Change, Guards, item_label
from lionet._compile.purity import Origin, is_output, origin_of
from lionet._torch.callers import INSTALLED, is_users
from lionet._torch.sizes import SYMBOLIC_NUMBERS

MAX_DEPTH = 4  # of other objects within a module; beyond that lie trainers, data sets and the like
METHOD_DEPTH = 2  # a module, its class, its method
MAX_COMPARED_BYTES = 1 << 16  # of a tensor

_OPAQUE = (torch.Tensor, ModuleType, *SYMBOLIC_NUMBERS)
_CODE = (type, FunctionType, staticmethod, classmethod, property)


class Attributes:
    """A snapshot of the attributes of a module and its submodules, and of the objects and containers among them.

    Of the user's own code it also has the attributes of the classes, and the variables that their methods name.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self.iterator: str | None = None  # the label of one among them, whose position no guard can read
        self._guards = Guards()
        self._tensors: dict[int, tuple[torch.Tensor, object]] = {}
        self._met: dict[int, object] = {}
        self._generators: list[Callable[[], object]] = [random.getstate, partial(np.random.get_state, legacy=False)]
        self._waiting: deque[tuple[str, Any, int]] = deque([(type(module).__name__, module, 0)])
        while self._waiting:
            self._look_into(*self._waiting.popleft())
        self._check = self._guards.fast_check()

    def watch(self, tensor: torch.Tensor) -> None:
        """Add the elements of a tensor that a trace has used."""
        self._tensors.setdefault(id(tensor), (tensor, version_of(tensor)))

    def hold(self) -> bool:
        return self._check.passes() and all(version_of(x) == version for x, version in self._tensors.values())

    def changes(self) -> list[Change]:
        return [] if self._check.passes() else list(self._guards.changes())

    def generator_states(self) -> object:
        """Those of the global random generators and the module's own. A draw outside the module changes no trace."""
        return tree_map_only(np.ndarray, np.ndarray.tobytes, [read() for read in self._generators])

    def _look_into(self, label: str, item: Any, depth: int) -> None:
        if type(item) in contents.ATOMS or id(item) in self._met or isinstance(item, _OPAQUE):
            return
        depth = 0 if isinstance(item, torch.nn.Module) else depth + 1
        if depth > MAX_DEPTH or contents.is_too_large(item):
            return
        if isinstance(item, _CODE):
            depth = min(depth, METHOD_DEPTH)  # so that a chain of helpers is followed to its end
        self._met[id(item)] = item
        if _is_opaque_iterator(item):
            self.iterator = self.iterator or label
        self._waiting += [(name, part, depth) for name, part in self._parts(label, item)]

    def _parts(self, label: str, item: Any) -> Iterator[tuple[str, object]]:
        if isinstance(item, np.ndarray):
            self._guards.reading(label, item, item.tobytes)
        elif read := _state_reader(item):
            self._generators.append(read)
        elif isinstance(item, itertools.count):
            self._guards.reading(label, item, item.__repr__)
        elif isinstance(item, dict | list | set | deque | tuple):
            if not isinstance(item, tuple):
                self._guards.contents(label, item)
            is_members = label.endswith(("._modules", "._parameters", "._buffers"))
            for key, part in item.items() if isinstance(item, dict) else enumerate(item):
                yield f"{label.rpartition('.')[0]}.{key}" if is_members else item_label(label, key), part
        elif isinstance(item, MethodType):
            yield from ((label, item.__func__), (label, item.__self__))
        elif isinstance(item, staticmethod | classmethod):
            yield label, item.__func__
        elif isinstance(item, property):
            yield label, item.fget
        elif isinstance(item, partial):
            yield from ((label, each) for each in (item.func, *item.args, *item.keywords.values()))
        elif isinstance(item, FunctionType):
            yield label, getattr(item, "__wrapped__", None)
            yield from self._variables(item)
        elif isinstance(item, type):
            if is_users(item.__module__):
                names = [name for name in vars(item) if name == "__call__" or not name.startswith("__")]
                yield from (
                    (f"{item.__name__}.{name}", self._guards.entry(f"{item.__name__}.", item, name)) for name in names
                )
        elif contents.has_dict(item) and (origin_of(type(item).__module__) is Origin.USER or _is_namespace(item)):
            self._guards.contents(label, vars(item), holds_attributes=True)
            yield from ((f"{label}.{name}", part) for name, part in vars(item).items())
            yield from ((label, cls) for cls in type(item).__mro__)
        elif is_users(type(item).__module__):
            for name in contents.slots(item):
                yield f"{label}.{name}", self._guards.attribute(f"{label}.{name}", item, name)

    def _variables(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        code = function.__code__
        if code.co_filename.startswith(INSTALLED) or origin_of(function.__module__) is not Origin.USER:
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield name, self._guards.attribute(name, cell, "cell_contents")
        for name in _loaded_names(code, "LOAD_GLOBAL"):
            yield name, (value := self._guards.entry("", function.__globals__, name))
            if isinstance(value, ModuleType) and is_users(value.__name__):  # as in `config.SCALE`
                for part in vars(value).keys() & _loaded_names(code, "LOAD_ATTR", "LOAD_METHOD"):
                    yield f"{name}.{part}", self._guards.entry(f"{name}.", vars(value), part)


def version_of(x: torch.Tensor) -> object:
    """What changes when PyTorch writes to a tensor. A write through `.data` shows only in the elements."""
    elements = torch_array(x).tobytes() if x.nbytes <= MAX_COMPARED_BYTES else None
    return None if x.is_inference() else x._version, x.const_data_ptr(), elements


def _state_reader(item: object) -> Callable[[], object] | None:
    """The function that gives the state of a random generator."""
    if isinstance(item, random.SystemRandom):
        return item.random  # it has no state, so any call may have drawn from it
    if isinstance(item, random.Random):
        return item.getstate
    if isinstance(item, np.random.RandomState):
        return partial(item.get_state, legacy=False)
    return (lambda: item.bit_generator.state) if isinstance(item, np.random.Generator) else None


def _is_opaque_iterator(item: object) -> bool:
    return issubclass(type(item), Iterator) and type(item) is not itertools.count and not is_output(item)


def _is_namespace(item: object) -> bool:
    return type(item).__name__ in ("Namespace", "SimpleNamespace")


def _loaded_names(code: CodeType, *opnames: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in opnames)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _loaded_names(inner, *opnames)
