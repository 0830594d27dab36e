"""Finding the Python state that a function can see: through its closure, its globals and their attributes."""

import functools
import inspect
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from lionet._compile.trees import PLAIN
from lionet._engine.core.state import Guarded
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import is_own_file

MAX_ITEMS = 10_000  # of a longer container, only the length is watched
_LIBRARIES = {*sys.stdlib_module_names, "lionet", "numpy", "torch", "scipy"}
_CALLED_IMPLICITLY = {"__call__", "__getitem__", "__iter__", "__enter__", "__exit__", "forward", "initialize"}


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # as in getattr(options, "scale")
            yield constant


class Reach:
    """The places that can be reached from some roots, each with a label for messages.

    Every attribute of a `Guarded` object counts. Of other objects, only those count whose names appear in the
    code that was reached, so that a counter which the step never reads causes no new capture.
    """

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self.containers: list[tuple[str, Any]] = []  # watched as a whole
        self.long_containers: list[tuple[str, Any]] = []
        self.entries: list[tuple[str, dict[str, Any], str]] = []  # one key of a namespace
        self.attributes: list[tuple[str, object, str]] = []  # slots and closure cells
        self.arrays: list[tuple[str, Any]] = []
        self.generators: list[tuple[str, Any]] = []
        self.tensors: list[tuple[str, Tensor]] = []

        self._names = set(_CALLED_IMPLICITLY)
        self._seen: dict[int, object] = {}
        self._objects: list[tuple[str, object, set[str]]] = []  # with the names already looked up on each
        self._waiting = deque(roots)
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.popleft())
            for label, item, done in self._objects:
                self._look_up(label, item, self._names - done)
                done |= self._names

    def _visit(self, label: str, item: Any) -> None:
        if isinstance(item, PLAIN) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, Tensor):
            self.tensors.append((label, item))
        if isinstance(item, Guarded):
            self.containers.append((f"{label}.", vars(item)))
            self._waiting += [(f"{label}.{name}", part) for name, part in vars(item).items()]
            self._waiting += [(cls.__name__, cls) for cls in type(item).__mro__]
        elif isinstance(item, np.ndarray):
            self.arrays.append((label, item))
        elif isinstance(item, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append((label, item))
        elif isinstance(item, dict | list | tuple | set | frozenset | deque):
            self._visit_container(label, item)
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif isinstance(item, MethodType):
            self._waiting += [(label, item.__func__), ("self", item.__self__)]
        elif isinstance(item, functools.partial):
            self._waiting += [(label, part) for part in (item.func, item.args, item.keywords)]
        elif isinstance(item, property):
            self._waiting.append((label, item.fget))
        elif isinstance(item, ModuleType | type):
            if not _is_library(item.__name__ if isinstance(item, ModuleType) else item.__module__):
                self._objects.append((label, item, set()))
        elif hasattr(type(item), "__call__") and "__wrapped__" in getattr(item, "__dict__", ()):  # noqa: B004
            self._waiting.append((label, item.__wrapped__))
        elif isinstance(item, classmethod):
            self._waiting.append((label, item.__func__))
        elif not is_engine_object(item):
            self._objects.append((label, item, set()))
            self._waiting += [(cls.__name__, cls) for cls in type(item).__mro__]

    def _visit_container(self, label: str, container: Any) -> None:
        if len(container) > MAX_ITEMS:
            self.long_containers.append((label, container))
            return
        if not isinstance(container, tuple | frozenset):
            self.containers.append((label, container))
        items = container.items() if isinstance(container, dict) else enumerate(container)
        self._waiting += [(f"{label}[{key!r}]", part) for key, part in items if not isinstance(part, PLAIN)]

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._waiting.append((name, cell.cell_contents))
            except ValueError:  # a variable that has no value yet
                continue
            self.attributes.append((name, cell, "cell_contents"))
        self._waiting += [
            (function.__name__, function.__defaults__),
            (function.__name__, function.__kwdefaults__),
        ]
        if is_own_file(code.co_filename) or _is_library(function.__globals__.get("__name__")):
            return
        names = set(_names_in(code))
        self._names |= names
        for name in names & function.__globals__.keys():
            self._add_entry(name, function.__globals__, name)

    def _add_entry(self, label: str, namespace: dict[str, Any], name: str) -> None:
        self.entries.append((label, namespace, name))
        self._waiting.append((label, namespace[name]))

    def _look_up(self, label: str, item: object, names: set[str]) -> None:
        namespace: Any = getattr(item, "__dict__", {})
        for name in names:
            if name in namespace:
                self._add_entry(f"{label}.{name}", namespace, name)
            elif isinstance(inspect.getattr_static(type(item), name, None), MemberDescriptorType) and hasattr(
                item, name
            ):
                self.attributes.append((f"{label}.{name}", item, name))
                self._waiting.append((f"{label}.{name}", getattr(item, name)))
            elif hasattr(type(item), name) and not isinstance(item, type) and isinstance(namespace, dict):
                self.entries.append((f"{label}.{name}", namespace, name))  # the instance may come to hide it


def is_engine_object(item: object) -> bool:
    return type(item).__module__.startswith("lionet._engine")
