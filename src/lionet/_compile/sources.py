"""Guard sources: the Python state that a function reads while it is traced.

An object is *held* when a chain such as `self.config.scale` passes through it, and then only the attribute that the
chain names is guarded. It has *escaped* once it is used in any other way, and may be the value of any expression from
then on. So its contents are guarded, and each attribute that any line reads from an expression. If its contents cannot
be compared, nothing shows whether a replay would be right, and the function is `impure`.
"""

import inspect
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import partial
from types import (
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from lionet._compile import contents
from lionet._compile.contents import ATOMS, base_of, has_dict, is_method, leads_nowhere, slots
from lionet._compile.guards import MISSING, Guards, item_label, stored_items
from lionet._compile.purity import HOOKS, Origin, is_pure, is_trusted, native_base, origin_of
from lionet._engine.core import Tensor
from lionet._engine.core.state import Guarded

MAX_OBJECTS = 100_000

# These read attributes whose names no bytecode shows.
_REFLECTIVE = {
    *("getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller"),
    *("format", "format_map", "__dict__", "__getattribute__", "__setattr__", "__delattr__"),
    *("__getstate__", "__reduce__", "__reduce_ex__"),
}


class Sources:
    origin_of = staticmethod(origin_of)

    def __init__(self) -> None:
        self.guards = Guards()
        self.impure: str | None = None  # why the guards are not enough
        self.seen: dict[int, object] = {}  # all that is held or has escaped, and so is older than the trace
        self.tensors: list[Tensor] = []
        self.functions: list[FunctionType] = []  # whose code is observed if it runs
        self.labels: dict[int, str] = {}
        self.read_from_new: set[str] = set()  # the attributes that were read from objects that the trace made
        self.escaped: dict[int, bool] = {}  # and whether observed code used it, or only a `Guarded` object holds it
        self._owners: list[object] = []  # the escaped objects that have attributes
        self._names: set[str] = set()  # of the attributes that were read from expressions
        self._methods: set[str] = set()  # and of those that were called
        self.is_reflective = False
        self._uncompared: list[tuple[str, Any]] = []  # large arrays that only `Guarded` objects hold
        self._by_code: dict[int, list[FunctionType]] = defaultdict(list)
        self._ran: dict[int, CodeType] = {}
        self._nested: set[int] = set()  # the code of the functions that the trace itself can have made
        self._waiting: deque[tuple[str, object, bool]] = deque()

    def give_up(self, reason: str) -> None:
        self.impure = self.impure or reason

    def fail(self, error: Exception) -> None:
        """Objects can refuse to be looked at in any number of ways, none of which is a fault of the function's."""
        self.give_up(f"looking into what it uses raised {type(error).__name__}: {error}")

    # What is taken on trust, to which the tracing of PyTorch's modules adds

    def ignores(self, item: Any) -> bool:
        return leads_nowhere(item)

    def _is_trusted(self, module: object) -> bool:
        return is_trusted(module, self.origin_of)

    def _is_guarded(self, kind: type) -> bool:
        """Whether trusted code may read any attribute of its instances."""
        return issubclass(kind, Guarded)

    # What the function is given, and what it does

    def add(self, label: str, item: object, *, is_used: bool = True) -> None:
        """Let an object escape."""
        self._waiting.append((label, item, is_used))
        self.drain()

    def knows(self, code: CodeType) -> bool:
        return id(code) in self._by_code

    def enter(self, code: CodeType, variables: Mapping[str, Any], *, is_library: bool = False) -> None:
        """Note a call of observed code."""
        if id(code) not in self._ran:
            self._ran[id(code)] = code
            self._nested.update(id(part) for part in code.co_consts if type(part) is CodeType)
            if not (is_library or self.knows(code) or id(code) in self._nested) and {*code.co_freevars} - {"__class__"}:
                self.give_up(f"it calls {code.co_qualname}(), whose closure cannot be found")
            try:
                for function in self._by_code.get(id(code), ()):
                    self._guard_function(function)
            except Exception as error:
                self.fail(error)
        for item in _packed_arguments(code, variables):
            self.use(item)
        self.drain()

    def renew(self, layer: object) -> None:
        """Take new snapshots of a layer that has set itself up, but for what observed code has used."""
        waiting, met = [layer], {id(layer)}
        while waiting:
            item = waiting.pop()
            container: Any = vars(item) if issubclass(type(item), Guarded) else item
            if container is not item or not self.escaped.get(id(item)):
                snapshot = self.guards.forget_contents(container)
                if snapshot and container is not item:
                    self._forget_replaced(snapshot, container)
                self.escaped.pop(id(item), None)
                for part in container.values() if type(container) is dict else container:
                    if id(part) not in met and (type(part) in (dict, list, tuple) or issubclass(type(part), Guarded)):
                        met.add(id(part))
                        waiting.append(part)
        self.add(type(layer).__name__, layer)

    def _forget_replaced(self, old: dict[str, object], attributes: dict[str, object]) -> None:
        """A lazy layer keeps the weights loaded into it in a record. Guarding that would keep a second copy of them."""
        for name, record in old.items():
            if isinstance(record, tuple) and attributes.get(name) is not record:
                for part in record:
                    if type(part) is dict and not self.escaped.get(id(part)):
                        self.guards.forget_contents(part)

    def check_uploads(self, uploaded: Iterable[np.ndarray[Any, Any]]) -> None:
        """Lionet's own code may have made a tensor of an array that is too large to compare."""
        for part in uploaded:
            for label, array in self._uncompared:
                if np.may_share_memory(part, array):
                    self.give_up(f"it reads {label}, which is too large to compare at each call")

    # Attributes that are read from expressions

    def read_from_any(self, name: str, *, is_call: bool = False) -> None:
        """Note an attribute whose owner may be any object that escapes."""
        names, read = (self._methods, self._read_methods) if is_call else (self._names, self._read_attributes)
        if name not in names:
            names.add(name)
            if name in _REFLECTIVE:
                self.read_every_attribute()
            for owner in self._owners:
                read(owner, [name])

    def may_have_read(self, name: str) -> bool:
        """Whether the trace may have read an attribute of that name from an object of its own."""
        return self.is_reflective or any(name in names for names in (self.read_from_new, self._names, self._methods))

    def read_every_attribute(self) -> None:
        """From now on, all the attributes of escaped objects count."""
        if not self.is_reflective and not self.impure:
            self.is_reflective = True
            for owner in self._owners:
                self._read_all_attributes(owner)

    def _read_attributes(self, owner: Any, names: Iterable[str]) -> None:
        """Guard what the object itself holds under these names. Its classes have escaped too."""
        label = self.labels[id(owner)]
        for name in names:
            if name in slots(owner):
                value = self.guards.attribute(f"{label}.{name}", owner, name)
            else:
                value = self.guards.entry(f"{label}.", owner, name) if has_dict(owner) else MISSING
            self._waiting.append((f"{label}.{name}", value, True))

    def _read_methods(self, owner: Any, names: Iterable[str]) -> None:
        """An instance that keeps data under the name, as a trainer may in `mean`, is not the one that was called."""
        own = vars(owner) if has_dict(owner) and not issubclass(type(owner), type) else {}
        self._read_attributes(owner, [name for name in names if name not in own or callable(own[name])])

    def _read_all_attributes(self, owner: Any) -> None:
        is_class = issubclass(type(owner), type)
        module = str((owner if is_class else type(owner)).__module__)
        if self._is_trusted(module) and (is_class or (module.startswith("lionet") and not isinstance(owner, Guarded))):
            return
        if issubclass(type(owner), ModuleType):
            if owner.__name__.partition(".")[0] != "lionet":  # whose functions are pure, or observed when they run
                self.give_up(f"it may use anything in {owner.__name__}")
            return
        names = [*(vars(owner) if has_dict(owner) else ()), *slots(owner)]
        if is_class:
            self.guards.reading(f"the attributes of {self.labels[id(owner)]}", owner, partial(_attribute_count, owner))
        elif has_dict(owner):
            self.guards.all_entries(self.labels[id(owner)], owner)
        self._read_attributes(owner, [name for name in names if not name.startswith(("__", "_abc_"))])

    # Objects

    def hold(self, label: str, item: Any) -> object:
        """Note an object that is older than the trace, and give it back."""
        if id(item) in self.seen or (self.ignores(item) and type(item) is not Tensor):
            return item
        self.seen[id(item)], self.labels[id(item)] = item, label
        kind = type(item)
        if issubclass(kind, Tensor):
            self.tensors.append(item)
        if kind is FunctionType:
            self._hold_function(label, item)
        elif issubclass(kind, type):
            self._hold_class(item)
        elif base_of(item) is not kind and kind is not Tensor:
            self.hold(kind.__name__, kind)
            if not self._is_trusted(kind.__module__):
                self.guards.attribute(f"the class of {label}", item, "__class__")
        if self._is_guarded(kind):
            self._waiting.append((label, item, False))
        return item

    def _hold_class(self, cls: type) -> None:
        """Python and Lionet look some of its methods up in ways that no line shows."""
        if native_base(cls) is cls:
            return
        self._owners.append(cls)
        self._read_attributes(cls, self._names | self._methods)
        if self.is_reflective:
            self._read_all_attributes(cls)
        for other in (*cls.__bases__, type(cls)):
            self.hold(other.__name__, other)
        special = [name for name, part in vars(cls).items() if name.startswith("__") and is_method(part)]
        if self._is_trusted(cls.__module__):
            self._read_attributes(cls, [name for name in HOOKS if name in vars(cls)])
        elif self.origin_of(cls.__module__) is Origin.LIBRARY:  # nobody replaces them, but they must be observed
            for name in special:
                self.hold(f"{cls.__name__}.{name}", vars(cls)[name])
        else:
            inherited = {name for base in cls.__mro__ if self._is_trusted(base.__module__) for name in vars(base)}
            overridden = [name for name in vars(cls) if name in inherited and not name.startswith(("__", "_abc_"))]
            self._read_attributes(cls, [*special, *overridden, *HOOKS])

    def _hold_function(self, label: str, function: FunctionType) -> None:
        if self._is_trusted(module := str(function.__globals__.get("__name__"))):
            if module.startswith("numpy") and not is_pure(function):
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
            self.hold(name, self.guards.attribute(name, cell, "cell_contents"))
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # which a notebook's autoreload replaces
            label = f"{function.__name__}.{name}"
            self._waiting.append((label, self.guards.attribute(label, function, name), True))

    def pass_to(self, label: str, item: object, function: object) -> None:
        """An argument escapes, unless the function's own lines will show what it reads."""
        is_observed = type(function) is FunctionType and not self._is_trusted(function.__globals__.get("__name__"))
        self.hold(label, item)
        if not is_observed:
            self.queue(item)

    def use(self, item: object) -> None:
        """Let an object escape, unless the trace made it. What such a one holds has escaped already."""
        if id(item) in self.seen:
            self.queue(item)

    def is_only_held(self, item: object) -> bool:
        return id(item) in self.seen and not self.escaped.get(id(item))

    def use_held(self) -> None:
        """Let the instances that are only held escape too."""
        for item in self.seen.values():
            if id(item) not in self.escaped and not issubclass(type(item), ModuleType | type):
                self.queue(item)

    def queue(self, item: object) -> None:
        """Let an object escape at the next `drain`."""
        if not self.escaped.get(id(item)):
            self._waiting.append((self.labels.get(id(item), type(item).__name__), item, True))

    def drain(self) -> None:
        while self._waiting:
            label, item, is_used = self._waiting.popleft()
            if len(self.seen) > MAX_OBJECTS:
                self.give_up(f"it uses more than {MAX_OBJECTS:,} objects")
                self._waiting.clear()
                return
            try:
                if id(self.hold(label, item)) in self.seen and self.escaped.get(id(item)) not in (True, is_used):
                    is_new = id(item) not in self.escaped
                    self.escaped[id(item)] = is_used
                    self._escape(self.labels[id(item)], item, is_used=is_used, is_new=is_new)
            except Exception as error:
                self.fail(error)

    def _escape(self, label: str, item: Any, *, is_used: bool, is_new: bool) -> None:
        kind = type(item)
        if self._is_guarded(kind):
            self.guards.all_entries(label, item)
            parts = vars(item).items()
            self._waiting += [(f"{label}.{name}", part, False) for name, part in parts if type(part) not in ATOMS]
        elif issubclass(kind, type):
            self._check_native(label, native_base(item))
        elif kind is MethodType:
            self._waiting.append((label, item.__func__, True))
            self.pass_to("self", item.__self__, item.__func__)
        elif kind in contents.NATIVE_FUNCTIONS:
            self._check_native(label, item)
        elif kind is not Tensor:
            self._look_into(label, item, is_used=is_used or callable(item))
        if is_new and (has_dict(item) or slots(item)) and not issubclass(kind, type) and kind is not Tensor:
            self._add_owner(item)

    def _add_owner(self, item: Any) -> None:
        kind = type(item)
        self._owners.append(item)
        self._read_attributes(item, self._names)
        self._read_methods(item, self._methods)
        is_numpys = str(kind.__module__).startswith("numpy")
        if self.is_reflective or is_numpys or base_of(item) is SimpleNamespace:  # unobserved code reads any
            self._read_all_attributes(item)
        elif kind is not FunctionType and has_dict(item) and "__wrapped__" in vars(item):
            self._read_attributes(item, ["__wrapped__"])

    def _check_native(self, label: str, item: Any) -> None:
        receiver = None if isinstance(item, type) else getattr(item, "__self__", None)
        if receiver is not None and not isinstance(receiver, ModuleType):
            self._waiting.append((label, receiver, True))
        elif not is_pure(item):
            self.give_up(f"it uses {label}")
        name = getattr(item, "__name__", None)
        if name in _REFLECTIVE:
            self.read_every_attribute()
        if name == "locals":
            self.use_held()

    def _look_into(self, label: str, item: Any, *, is_used: bool) -> None:
        base = base_of(item)
        if contents.is_too_large(item):
            if is_used:
                self.give_up(f"it reads {label}, which is too large to compare at each call")
            elif base is np.ndarray:
                self._uncompared.append((label, item))
        elif base in contents.CONTAINERS or issubclass(base, tuple):  # such as sys.version_info
            self._look_into_container(label, item, is_used=is_used)
        elif (parts := contents.parts_of(item)) is not None:
            if read := contents.reader_of(item):
                self.guards.reading(label, item, read)
            if base.__name__ in _REFLECTIVE:
                self.read_every_attribute()
            self._waiting += [(label, part, is_used) for part in parts]
        elif is_used:
            self.give_up(f"it uses {label}")

    def _look_into_container(self, label: str, container: Any, *, is_used: bool) -> None:
        if isinstance(container, contents.MUTABLE_CONTAINERS):
            self.guards.contents(label, container)
        if isinstance(container, defaultdict):
            self._waiting.append((label, container.default_factory, is_used))
        for key, part in stored_items(container).items() if isinstance(container, Mapping) else enumerate(container):
            if type(key) not in ATOMS:
                self._waiting.append((f"a key of {label}", key, is_used))
            if type(part) not in ATOMS:
                self._waiting.append((item_label(label, key), part, is_used))


def _attribute_count(cls: type) -> int:
    """Copying or flattening an instance leaves a cache in its class."""
    return len(vars(cls)) - ("__slotnames__" in vars(cls))


def _packed_arguments(code: CodeType, variables: Mapping[str, Any]) -> list[object]:
    """Those in *args and **kwargs, which no chain can follow."""
    place = code.co_argcount + code.co_kwonlyargcount
    count = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    packs: list[Any] = [variables.get(name) for name in code.co_varnames[place : place + count]]
    parts = (pack.values() if type(pack) is dict else pack for pack in packs if type(pack) in (tuple, dict))
    return [item for part in parts for item in part]
