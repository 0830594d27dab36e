"""Guard sources: the Python state that a function reads while it is traced.

An object is *held* when a chain such as `self.config.scale` passes through it, and then only the attribute that the
chain names is guarded. It has *escaped* once it is used in any other way, and may be the value of any expression from
then on. So its contents are guarded, and each attribute that any line reads from an expression. If its contents cannot
be compared, nothing shows whether a replay would be right, and the function is `impure`.
"""

import builtins
import functools
import importlib.util
import inspect
import string
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import partial
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from lionet._compile import contents
from lionet._compile.bytecode import LENGTH, Access, Root
from lionet._compile.guards import MISSING, Guards, item_label
from lionet._compile.purity import is_output, is_pure, is_trusted, native_base
from lionet._engine.core.state import Guarded
from lionet._engine.core.tensor import Tensor

MAX_OBJECTS = 100_000

_COMPUTED = object()  # stands for an attribute that a property or a method gives
_HOOKS = ("forward", "__call__")
_ARRAY_MEASURES = {"shape", "ndim", "size", "dtype"}
# These read attributes whose names no bytecode shows.
_REFLECTIVE = {
    *("getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller"),
    *("format", "format_map", "__dict__", "__getattribute__", "__setattr__", "__delattr__"),
    *("__getstate__", "__reduce__", "__reduce_ex__"),
}


class Sources:
    def __init__(self) -> None:
        self.guards = Guards()
        self.impure: str | None = None  # why the guards are not enough
        self.seen: dict[int, object] = {}  # all that is held or has escaped, and so is older than the trace
        self.tensors: list[Tensor] = []
        self.functions: list[FunctionType] = []  # whose code is observed if it runs
        self._labels: dict[int, str] = {}
        self._escaped: dict[int, bool] = {}  # and whether observed code used it, or only a `Guarded` object holds it
        self._owners: list[object] = []  # the escaped objects that have attributes
        self._names: set[str] = set()  # of the attributes that were read from expressions
        self._is_reflective = False
        self._uncompared: list[tuple[str, Any]] = []  # large arrays that only `Guarded` objects hold
        self._by_code: dict[int, list[FunctionType]] = defaultdict(list)
        self._ran: dict[int, CodeType] = {}
        self._nested: set[int] = set()  # the code of the functions that the trace itself can have made
        self._waiting: deque[tuple[str, object, bool]] = deque()

    def give_up(self, reason: str) -> None:
        self.impure = self.impure or reason

    # What the function is given, and what it does

    def add(self, label: str, item: object, *, is_used: bool = True) -> None:
        """Let an object escape."""
        self._waiting.append((label, item, is_used))
        self._drain()

    def add_argument(self, label: str, item: object, function: object) -> None:
        """Note an object that is passed to `function`, whose lines show what it reads if they are observed."""
        self._pass(label, item, function)
        self._drain()

    def knows(self, code: CodeType) -> bool:
        return id(code) in self._by_code

    def enter(self, code: CodeType, variables: Mapping[str, Any], *, is_library: bool = False) -> None:
        """Note a call of observed code."""
        if id(code) not in self._ran:
            self._ran[id(code)] = code
            self._nested.update(id(part) for part in code.co_consts if type(part) is CodeType)
            if not (is_library or self.knows(code) or id(code) in self._nested) and {*code.co_freevars} - {"__class__"}:
                self.give_up(f"it calls {code.co_qualname}(), whose closure cannot be found")
            for function in self._by_code.get(id(code), ()):
                self._guard_function(function)
        for item in _packed_arguments(code, variables):
            self._use(item)
        self._drain()

    def read(self, accesses: Iterable[Access], namespace: dict[str, Any], variables: Mapping[str, Any]) -> None:
        """Note the accesses of a line that is about to run."""
        for access in accesses:
            value = self._follow(access, namespace, variables)
            if not access.is_write:
                self._use(value)
            self._drain()

    def use_all(self) -> None:
        """Let the instances that are only held escape too."""
        self._use_held()
        self._drain()

    def renew(self, layer: object) -> None:
        """Take new snapshots of a layer that has set itself up, but for what observed code has used."""
        waiting, met = [layer], {id(layer)}
        while waiting:
            item = waiting.pop()
            container: Any = vars(item) if issubclass(type(item), Guarded) else item
            if container is not item or not self._escaped.get(id(item)):
                self.guards.forget_contents(container)
                self._escaped.pop(id(item), None)
                for part in container.values() if type(container) is dict else container:
                    if id(part) not in met and (type(part) in (dict, list, tuple) or issubclass(type(part), Guarded)):
                        met.add(id(part))
                        waiting.append(part)
        self.add(type(layer).__name__, layer)

    def check_uploads(self, uploaded: Iterable[np.ndarray[Any, Any]]) -> None:
        """Lionet's own code may have made a tensor of an array that is too large to compare."""
        for part in uploaded:
            for label, array in self._uncompared:
                if np.may_share_memory(part, array):
                    self.give_up(f"it reads {label}, which is too large to compare at each call")

    # Chains

    def _follow(self, access: Access, namespace: dict[str, Any], variables: Mapping[str, Any]) -> object:
        value = self._root(access, namespace, variables)
        for place, given in enumerate(access.attributes, 1):
            name = given if isinstance(given, str) else self._follow(given, namespace, variables)
            if type(name) is str:
                value = self._step(value, name, is_write=access.is_write and place == len(access.attributes))
            else:
                self._use(value)
                self._reflect()
                value = _COMPUTED
        return value

    def _root(self, access: Access, namespace: dict[str, Any], variables: Mapping[str, Any]) -> object:
        if access.root is Root.LOCAL:
            return variables.get(access.name, _COMPUTED)
        if access.root is Root.GLOBAL:
            value = self.guards.entry("", namespace, access.name)
            return self._hold(access.name, vars(builtins).get(access.name, MISSING) if value is MISSING else value)
        if access.root is Root.MODULE:
            module = _imported(access.name, namespace)
            if module is None and not _is_absent(access.name):
                self.give_up(f"it imported {access.name}")
            return self._hold(access.name, module)
        return access.name if access.root is Root.CONSTANT else _COMPUTED

    def _step(self, owner: Any, name: str, *, is_write: bool) -> object:
        """Guard one attribute in a chain, and give its value."""
        if owner is _COMPUTED or (type(owner) is str and name.startswith("format") and _reads_attributes(owner)):
            self._read_from_any(name)
            return _COMPUTED
        if owner is MISSING or _leads_nowhere(owner):
            return _COMPUTED
        if id(owner) not in self.seen:  # made by the trace, so only its class is older
            if not is_write:
                self._hold(type(owner).__name__, type(owner))
                self._wait(self._class_attribute(type(owner), name))
            return _COMPUTED

        label, base = f"{self._labels[id(owner)]}.{name}", native_base(type(owner))
        if name == LENGTH and type(owner) in (*contents.CONTAINERS, np.ndarray):
            self.guards.reading(f"the length of {self._labels[id(owner)]}", owner, partial(_length, owner))
        elif base is np.ndarray and name in _ARRAY_MEASURES:
            self.guards.attribute(label, owner, name)
        elif base in contents.PLAIN_OBJECTS or base is SimpleNamespace:
            return self._attribute(label, owner, name, is_write=is_write)
        else:
            self._use(owner)
            if _has_own(owner, name):
                return self._attribute(label, owner, name, is_write=is_write)
            method = self._class_attribute(type(owner), name)
            if type(method) not in contents.NATIVE_FUNCTIONS:  # which are as pure as their owner
                self._wait(method)
        return _COMPUTED

    def _attribute(self, label: str, owner: Any, name: str, *, is_write: bool = False) -> object:
        inherited = self._class_attribute(type(owner), name)
        if type(inherited) in (MemberDescriptorType, GetSetDescriptorType):
            return self._hold(label, self.guards.attribute(label, owner, name))
        if issubclass(type(owner), type):
            own = self._class_attribute(owner, name)
        else:
            own = self.guards.entry(label.removesuffix(name), owner, name) if _has_dict(owner) else MISSING
            self._hold(label, own)

        is_bound = own is MISSING or issubclass(type(owner), type)
        found = inherited if own is MISSING else own
        if hasattr(type(inherited), "__set__") or (is_bound and hasattr(type(found), "__get__")):
            self._wait(own)
            self._wait(inherited)
            self._pass(self._labels[id(owner)], owner, getattr(found, "fget", found))
            return _COMPUTED
        if found is MISSING and not is_write and _forwards(owner):
            self._use(owner)
            self._wait(vars(owner).get("__getattr__") if issubclass(type(owner), ModuleType) else None)
            self._read_from_any(name)
            return _COMPUTED
        return found

    def _class_attribute(self, cls: type, name: str) -> object:
        for base in cls.__mro__:
            if native_base(base) is base:
                value = vars(base).get(name, MISSING)
            else:
                value = self.guards.entry(f"{base.__name__}.", base, name)
            if value is not MISSING:
                return self._hold(f"{base.__name__}.{name}", value)
        return MISSING

    def _read_from_any(self, name: str) -> None:
        if name not in self._names:
            self._names.add(name)
            if name in _REFLECTIVE:
                self._reflect()
            for owner in self._owners:
                self._read_attributes(owner, [name])

    def _reflect(self) -> None:
        """From now on, all the attributes of escaped objects count."""
        if not self._is_reflective and not self.impure:
            self._is_reflective = True
            for owner in self._owners:
                self._read_all_attributes(owner)

    def _read_attributes(self, owner: Any, names: Iterable[str]) -> None:
        """Guard what the object itself holds under these names. Its classes have escaped too."""
        label = self._labels[id(owner)]
        for name in names:
            if name in _slots(type(owner)):
                value = self.guards.attribute(f"{label}.{name}", owner, name)
            else:
                value = self.guards.entry(f"{label}.", owner, name) if _has_dict(owner) else MISSING
            self._waiting.append((f"{label}.{name}", value, True))

    def _read_all_attributes(self, owner: Any) -> None:
        is_class = issubclass(type(owner), type)
        if is_class and is_trusted(owner.__module__):
            return
        if issubclass(type(owner), ModuleType):
            if owner.__name__.partition(".")[0] != "lionet":  # whose functions are pure, or observed when they run
                self.give_up(f"it may use anything in {owner.__name__}")
            return
        names = [*(vars(owner) if _has_dict(owner) else ()), *_slots(type(owner))]
        if is_class:
            self.guards.reading(f"the attributes of {self._labels[id(owner)]}", owner, partial(len, vars(owner)))
        elif _has_dict(owner):
            self.guards.contents(self._labels[id(owner)], vars(owner), holds_attributes=True)
        self._read_attributes(owner, [name for name in names if not name.startswith(("__", "_abc_"))])

    # Objects

    def _hold(self, label: str, item: Any) -> object:
        if id(item) in self.seen or item is MISSING or (_leads_nowhere(item) and type(item) is not Tensor):
            return item
        self.seen[id(item)], self._labels[id(item)] = item, label
        kind = type(item)
        if issubclass(kind, Tensor):
            self.tensors.append(item)
        if kind is FunctionType:
            self._hold_function(label, item)
        elif issubclass(kind, type):
            self._hold_class(item)
        elif native_base(kind) is not kind and kind is not Tensor:
            self._hold(kind.__name__, kind)
            if not is_trusted(kind.__module__):
                self.guards.attribute(f"the class of {label}", item, "__class__")
        if issubclass(kind, Guarded):
            self._waiting.append((label, item, False))
        return item

    def _hold_class(self, cls: type) -> None:
        """Python and Lionet look some of its methods up in ways that no line shows."""
        if native_base(cls) is cls:
            return
        self._owners.append(cls)
        self._read_attributes(cls, self._names)
        if self._is_reflective:
            self._read_all_attributes(cls)
        for other in (*cls.__bases__, type(cls)):
            self._hold(other.__name__, other)
        if is_trusted(cls.__module__):
            names = {name for name in _HOOKS if name in vars(cls)}
        else:
            inherited = {name for base in cls.__mro__ if is_trusted(base.__module__) for name in vars(base)}
            names = {name for name, part in vars(cls).items() if name.startswith("__") and _is_method(part)}
            names |= {
                *_HOOKS,
                *(name for name in vars(cls) if name in inherited and not name.startswith(("__", "_abc_"))),
            }
        self._read_attributes(cls, sorted(names))

    def _hold_function(self, label: str, function: FunctionType) -> None:
        if is_trusted(function.__globals__.get("__name__")):
            if not is_pure(function):
                self.give_up(f"it uses {label}")
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._waiting.append((name, self.guards.attribute(name, cell, "cell_contents"), True))
            return
        self.functions.append(function)
        self._by_code[id(function.__code__)].append(function)
        if id(function.__code__) in self._ran:
            self._guard_function(function)

    def _guard_function(self, function: FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._hold(name, self.guards.attribute(name, cell, "cell_contents"))
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # which a notebook's autoreload replaces
            label = f"{function.__name__}.{name}"
            self._waiting.append((label, self.guards.attribute(label, function, name), True))

    def _pass(self, label: str, item: object, function: object) -> None:
        is_observed = type(function) is FunctionType and not is_trusted(function.__globals__.get("__name__"))
        self._hold(label, item)
        if not is_observed:
            self._wait(item)

    def _use(self, item: object) -> None:
        """Let an object escape, unless the trace made it. What such a one holds has escaped already."""
        if id(item) in self.seen:
            self._wait(item)

    def _use_held(self) -> None:
        for item in self.seen.values():
            if id(item) not in self._escaped and not issubclass(type(item), ModuleType | type):
                self._wait(item)

    def _wait(self, item: object) -> None:
        if not self._escaped.get(id(item)):
            self._waiting.append((self._labels.get(id(item), type(item).__name__), item, True))

    def _drain(self) -> None:
        while self._waiting:
            label, item, is_used = self._waiting.popleft()
            if len(self.seen) > MAX_OBJECTS:
                self.give_up(f"it uses more than {MAX_OBJECTS:,} objects")
                self._waiting.clear()
            elif id(self._hold(label, item)) in self.seen and self._escaped.get(id(item)) not in (True, is_used):
                is_new = id(item) not in self._escaped
                self._escaped[id(item)] = is_used
                self._escape(self._labels[id(item)], item, is_used=is_used, is_new=is_new)

    def _escape(self, label: str, item: Any, *, is_used: bool, is_new: bool) -> None:
        kind = type(item)
        if issubclass(kind, Guarded):
            self.guards.contents(label, vars(item), holds_attributes=True)
            self._waiting += [(f"{label}.{name}", part, False) for name, part in vars(item).items()]
        elif issubclass(kind, type):
            self._check_native(label, native_base(item))
        elif kind is MethodType:
            self._waiting.append((label, item.__func__, True))
            self._pass("self", item.__self__, item.__func__)
        elif kind in contents.NATIVE_FUNCTIONS:
            self._check_native(label, item)
        elif kind is not Tensor:
            self._look_into(label, item, is_used=is_used or callable(item))
        if is_new and (_has_dict(item) or _has_slots(item)) and not issubclass(kind, type) and kind is not Tensor:
            self._add_owner(item)

    def _add_owner(self, item: Any) -> None:
        kind = type(item)
        self._owners.append(item)
        self._read_attributes(item, self._names)
        is_numpys = str(kind.__module__).startswith("numpy")
        if self._is_reflective or is_numpys or native_base(kind) is SimpleNamespace:  # unobserved code reads any
            self._read_all_attributes(item)
        elif kind is not FunctionType and _has_dict(item) and "__wrapped__" in vars(item):
            self._read_attributes(item, ["__wrapped__"])

    def _check_native(self, label: str, item: Any) -> None:
        receiver = None if isinstance(item, type) else getattr(item, "__self__", None)
        if receiver is not None and not isinstance(receiver, ModuleType):
            self._waiting.append((label, receiver, True))
        elif not is_pure(item):
            self.give_up(f"it uses {label}")
        name = getattr(item, "__name__", None)
        if name in _REFLECTIVE:
            self._reflect()
        if name == "locals":
            self._use_held()

    def _look_into(self, label: str, item: Any, *, is_used: bool) -> None:
        base = native_base(type(item))
        if contents.is_too_large(item):
            if is_used:
                self.give_up(f"it reads {label}, which is too large to compare at each call")
            elif base is np.ndarray:
                self._uncompared.append((label, item))
        elif base in contents.CONTAINERS:
            self._look_into_container(label, item, is_used=is_used)
        elif (parts := contents.parts_of(item)) is not None:
            if read := contents.reader_of(item):
                self.guards.reading(label, item, read)
            if base.__name__ in _REFLECTIVE:
                self._reflect()
            self._waiting += [(label, part, is_used) for part in parts]
        elif is_used:
            self.give_up(f"it uses {label}")

    def _look_into_container(self, label: str, container: Any, *, is_used: bool) -> None:
        if isinstance(container, contents.MUTABLE_CONTAINERS):
            self.guards.contents(label, container)
        if isinstance(container, defaultdict):
            self._waiting.append((label, container.default_factory, is_used))
        for key, part in container.items() if isinstance(container, Mapping) else enumerate(container):
            if type(key) not in _ATOMS:
                self._waiting.append((f"a key of {label}", key, is_used))
            if type(part) not in _ATOMS:
                self._waiting.append((item_label(label, key), part, is_used))


_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, range))


def _leads_nowhere(item: object) -> bool:
    kind = type(item)  # isinstance would wake lazy proxies
    if kind in _ATOMS or kind is Tensor or issubclass(kind, np.generic | np.dtype) or is_output(item):
        return True
    return str(kind.__module__).startswith("lionet._engine") and not issubclass(kind, Guarded)


def _is_method(part: object) -> bool:
    return type(part) in (classmethod, property) or (callable(part) and type(part) not in contents.NATIVE_FUNCTIONS)


def _has_dict(item: object) -> bool:
    return type(item).__dictoffset__ != 0


def _has_slots(item: object) -> bool:
    return bool(_slots(type(item)))


def _has_own(item: object, name: str) -> bool:
    return (_has_dict(item) and name in vars(item)) or name in _slots(type(item))


@functools.lru_cache(maxsize=4096)
def _slots(cls: type) -> list[str]:
    classes = (base for base in cls.__mro__ if "__slots__" in vars(base) and base is not Tensor)
    return [name for base in classes for name, part in vars(base).items() if type(part) is MemberDescriptorType]


def _forwards(owner: object) -> bool:
    """Whether it makes up the attributes that it does not hold."""
    namespaces = [vars(owner)] if issubclass(type(owner), ModuleType) else []
    return any("__getattr__" in each for each in (*namespaces, *map(vars, type(owner).__mro__)))


def _length(item: Any) -> object:
    return item.shape if type(item) is np.ndarray else len(item)


def _reads_attributes(template: str) -> bool:
    """Whether a format string has a field such as {0.scale}."""
    try:
        return any(
            "." in (field or "") or "{" in (spec or "") for _, field, spec, _ in string.Formatter().parse(template)
        )
    except ValueError:  # as formatting it will say
        return False


def _packed_arguments(code: CodeType, variables: Mapping[str, Any]) -> list[object]:
    """Those in *args and **kwargs, which no chain can follow."""
    place = code.co_argcount + code.co_kwonlyargcount
    count = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    packs = [variables.get(name) for name in code.co_varnames[place : place + count]]
    return [
        item
        for pack in packs
        if type(pack) in (tuple, dict)
        for item in (pack.values() if type(pack) is dict else pack)
    ]


def _imported(name: str, namespace: dict[str, Any]) -> ModuleType | None:
    """What an import statement gives in the module that has `namespace`, if it has been imported."""
    try:
        return sys.modules.get(importlib.util.resolve_name(name, namespace.get("__package__")))
    except ImportError:  # a relative name outside a package
        return None


def _is_absent(name: str) -> bool:
    """Whether an import will fail, as that of an optional package may at every call."""
    package = name.partition(".")[0]
    return bool(package) and package not in sys.modules and importlib.util.find_spec(package) is None
