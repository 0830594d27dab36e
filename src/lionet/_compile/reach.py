"""Finding the Python state that a function can see: through its closure, its globals and their attributes."""

import array
import functools
import importlib.util
import io
import os
import queue
import random
import sys
import threading
import weakref
from collections import UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from enum import Enum
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from lionet._compile.libraries import is_foreign, is_library
from lionet._compile.names import CONSTRUCTORS, names_in
from lionet._compile.trees import PLAIN
from lionet._engine.core.state import Guarded
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import is_own_file

MAX_ITEMS = 10_000  # of a longer container, only the length is watched

# Reading these gives something new each time, and nothing shows afterwards whether they were read.
_STREAMS = (Iterator, queue.Queue, queue.SimpleQueue, random.SystemRandom)
_HOOKS = {"forward", "initialize"}
# Special methods that touch most attributes of an object, and that a step hardly depends on.
_HOUSEKEEPING = {
    *("__init__", "__post_init__", "__del__", "__repr__", "__str__", "__format__", "__eq__", "__hash__"),
    *("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__annotate_func__"),
}


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING = _Missing()


class Reach:
    """The places that can be reached from some roots, each with a label for messages.

    Every attribute of a `Guarded` object counts. Of other objects, only those count whose names appear in the
    code that was reached, so that a counter which the step never reads causes no new capture.
    """

    def __init__(self, roots: Iterable[tuple[str, object]], *, any_attribute: bool = False) -> None:
        self.settings: list[tuple[str, dict[str, Any]]] = []  # the attributes of each `Guarded` object
        self.containers: list[tuple[str, Any]] = []  # watched as a whole
        self.long_containers: list[tuple[str, Any]] = []
        self.namespaces: list[tuple[str, Any, set[str]]] = []  # with the names that count, there or not
        self.attributes: list[tuple[str, object, str]] = []  # slots and closure cells
        self.arrays: list[tuple[str, Any]] = []
        self.readers: list[tuple[str, Callable[[], object]]] = []  # for objects that hide their contents
        self.generators: list[tuple[str, Any]] = []  # of random numbers
        self.streams: list[tuple[str, Any]] = []
        self.tensors: list[tuple[str, Tensor]] = []
        self.seen: dict[int, object] = {}

        self._any_attribute = any_attribute
        self._names: set[str] = set()
        self._used_whole: set[str] = set()
        self._globals: dict[int, set[str]] = {}  # by the id of a module's namespace
        self._objects: list[tuple[str, object, set[str]]] = []  # with the names already looked up on each
        self._waiting = deque(roots)
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.popleft())
            constructed = self._constructed()
            for label, item, done in self._objects:
                self._look_up(label, item, done, is_constructed=id(item) in constructed)

    def _constructed(self) -> set[int]:
        """The ids of the classes of which the code may make instances, and of their bases."""
        classes = (item for _, item, _ in self._objects if isinstance(item, type))
        return {id(base) for cls in classes if cls.__name__ in self._used_whole for base in cls.__mro__}

    def _visit(self, label: str, item: Any) -> None:
        if _leads_nowhere(item) or item is MISSING or id(item) in self.seen:
            return
        self.seen[id(item)] = item
        if isinstance(item, Tensor):
            self.tensors.append((label, item))
        if isinstance(item, Guarded):
            self.settings.append((label, vars(item)))
            self._waiting += [(f"{label}.{name}", part) for name, part in vars(item).items()]
            if not is_library(type(item).__module__):
                self._add_attribute(type(item).__name__, item, "__class__")
        elif isinstance(item, np.ndarray):
            self.arrays.append((label, item))
            if item.dtype == object and item.size <= MAX_ITEMS:
                self._waiting += [(f"{label}[...]", part) for part in item.flat]
        elif isinstance(item, random.SystemRandom):
            self.streams.append((label, item))
        elif isinstance(item, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append((label, item))
        elif isinstance(item, type):
            self._visit_class(label, item)
        elif isinstance(item, ModuleType):
            if not is_library(item.__name__):
                self._add_object(label, item)
            elif item is os:
                self._objects.append((label, SimpleNamespace(environ=os.environ, getenv=os.environ), set()))
        elif item is os.getenv:
            self._waiting.append(("os.environ", os.environ))
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif not type(item).__module__.startswith("lionet._engine"):
            self._visit_object(label, item)

    def _visit_object(self, label: str, item: Any) -> None:
        if isinstance(item, dict | list | tuple | set | frozenset | deque | MappingProxyType):
            self._visit_container(label, item)
        elif isinstance(item, _STREAMS) and not _is_output(item):
            self.streams.append((label, item))
        elif read := _reader_of(item):
            self.readers.append((label, read))
            self._waiting.append((label, read()))
        self._waiting += _wrapped_by(label, item)
        if not isinstance(item, MethodType) and (hasattr(item, "__dict__") or hasattr(item, "__slots__")):
            self._add_object(label, item)
            self._waiting.append((type(item).__name__, type(item)))

    def _visit_class(self, label: str, cls: type) -> None:
        if not is_foreign(cls.__module__):
            self._add_object(label, cls)
            self._waiting += [(base.__name__, base) for base in (*cls.__bases__, type(cls))]

    def _visit_container(self, label: str, container: Any) -> None:
        if len(container) > MAX_ITEMS:
            self.long_containers.append((label, container))
            return
        if not isinstance(container, tuple | frozenset):
            self.containers.append((label, container))
        items = container.items() if isinstance(container, Mapping) else enumerate(container)
        for key, part in items:
            if not _leads_nowhere(key):
                self._waiting.append((f"a key of {label}", key))
            if not _leads_nowhere(part):
                self._waiting.append((item_label(label, key), part))

    def _visit_function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add_attribute(name, cell, "cell_contents")
        self._waiting += [(function.__name__, function.__defaults__), (function.__name__, function.__kwdefaults__)]
        if is_own_file(code.co_filename) or is_foreign(namespace.get("__name__")):
            return
        for name in ("__code__", "__defaults__"):  # which a notebook's autoreload replaces
            self.attributes.append((f"{function.__name__}.{name}", function, name))
        names = names_in(code)
        read_globals = {*names.globals, *namespace} - {"__builtins__"} if names.any_global else names.globals
        self._names |= names.attributes
        self._used_whole |= names.used_whole
        self._any_attribute |= names.any_attribute
        if id(namespace) not in self._globals:
            self.namespaces.append(("", namespace, self._globals.setdefault(id(namespace), set())))
        self._globals[id(namespace)] |= read_globals
        self._waiting += [(name, namespace.get(name)) for name in sorted(read_globals)]
        self._waiting += [(name, _imported(name, namespace)) for name in sorted(names.modules)]
        if vars(function):
            self._add_object(function.__name__, function)

    def _add_object(self, label: str, item: object) -> None:
        done: set[str] = set()
        self._objects.append((label, item, done))
        if hasattr(item, "__dict__"):
            self.namespaces.append((f"{label}.", vars(item), done))

    def _add_attribute(self, label: str, owner: object, name: str) -> None:
        self.attributes.append((label, owner, name))
        self._waiting.append((label, read_attribute(owner, name)))

    def _look_up(self, label: str, item: object, done: set[str], *, is_constructed: bool) -> None:
        """Follow the attributes of an object that count by now, and that are not `done`."""
        namespace, slots = getattr(item, "__dict__", {}), _slots(item)
        if isinstance(item, type):
            names = self._names | _called_implicitly(item) | (CONSTRUCTORS if is_constructed else set())
        elif _hides_its_names(item) or (self._any_attribute and _holds_settings(item)):
            names = {*self._names, *namespace, *slots}
        else:
            names = self._names
        for name in sorted(names - done):
            if name in slots:
                self._add_attribute(f"{label}.{name}", item, name)
            elif name in namespace:
                self._waiting.append((f"{label}.{name}", namespace[name]))
        done |= names


def item_label(label: str, key: object) -> str:
    return f"{label}[{key!r}]" if isinstance(key, PLAIN) else f"{label}[...]"


def read_attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # the second is what a variable without a value gives
        return MISSING


def _leads_nowhere(item: object) -> bool:
    """A member of an enumeration may be a number or a string, and still have methods of the user's."""
    return isinstance(item, PLAIN) and not isinstance(item, Enum)


def _imported(name: str, namespace: dict[str, Any]) -> ModuleType | None:
    """What an import statement gives in the module that has `namespace`, if it has been imported."""
    try:
        return sys.modules.get(importlib.util.resolve_name(name, namespace.get("__package__")))
    except ImportError:  # a relative name outside a package
        return None


def _is_output(item: object) -> bool:
    """Whether something is a file that the function can only print to."""
    return isinstance(item, io.IOBase) and (item.closed or item.writable())


def _reader_of(item: object) -> Callable[[], object] | None:
    """How to see the contents of those objects of Python's library that show them in no public attribute."""
    if isinstance(item, bytearray | array.array | memoryview):
        return functools.partial(bytes, item) if len(item) <= MAX_ITEMS else item.__len__
    if isinstance(item, MappingView) and isinstance(item, Iterable):
        return functools.partial(tuple, item) if len(item) <= MAX_ITEMS else item.__len__
    if isinstance(item, ContextVar):
        return functools.partial(item.get, MISSING)
    return item.is_set if isinstance(item, threading.Event) else None


def _wrapped_by(label: str, item: Any) -> list[tuple[str, object]]:
    """What a method, a partial or another wrapper leads to."""
    if isinstance(item, MethodType):
        return [(label, item.__func__), ("self", item.__self__)]
    if isinstance(item, BuiltinMethodType):
        return [(label, item.__self__)]
    if isinstance(item, functools.partial | functools.partialmethod):
        return [(label, part) for part in (item.func, item.args, item.keywords)]
    if isinstance(item, property):
        return [(label, item.fget), (label, item.fset)]
    if isinstance(item, functools.cached_property):
        return [(label, item.func)]
    if isinstance(item, functools.singledispatchmethod):
        return [(label, item.dispatcher)]
    if isinstance(item, np.vectorize):
        return [(label, item.pyfunc)]
    if isinstance(item, classmethod | staticmethod):
        return [(label, item.__func__)]
    if isinstance(item, weakref.ref):
        return [(label, item())]
    return [(label, getattr(item, "__dict__", {}).get("__wrapped__"))]


def _slots(item: object) -> set[str]:
    if isinstance(item, type | ModuleType | FunctionType):
        return set()
    classes = (cls for cls in type(item).__mro__ if "__slots__" in vars(cls))
    return {name for cls in classes for name, part in vars(cls).items() if isinstance(part, MemberDescriptorType)}


def _hides_its_names(item: object) -> bool:
    """Whether code that is not followed keeps an object's contents under names of its own, as configurations do."""
    foreign = [cls for cls in type(item).__mro__ if is_foreign(cls.__module__) and not is_library(cls.__module__)]
    is_dynamic = any("__getattr__" in vars(cls) or "__getitem__" in vars(cls) for cls in foreign)
    return isinstance(item, Mapping | UserList) or is_dynamic


def _holds_settings(item: object) -> bool:
    """Whether an object may be one of the user's own, and is not a library's machinery."""
    module = type(item).__module__
    return not is_library(module) or (module in ("types", "argparse") and not isinstance(item, ModuleType))


def _called_implicitly(cls: type) -> set[str]:
    """What Python or a library looks up on a user's class: its special methods, and whatever it overrides."""
    inherited = {name for base in cls.__mro__ if is_foreign(base.__module__) for name in vars(base)}
    special = {name for name, part in vars(cls).items() if name.startswith("__") and isinstance(part, FunctionType)}
    overridden = {name for name in vars(cls) if name in inherited and not name.startswith(("__", "_abc_"))}
    return (special | overridden | _HOOKS) - _HOUSEKEEPING
