"""Following a line's chains, such as `self.config.scale`, through the real objects without running their code."""

import builtins
import importlib.util
import string
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from lionet._compile import contents
from lionet._compile.bytecode import LENGTH, AccessChain, Key, Root
from lionet._compile.contents import base_of, has_dict, has_own
from lionet._compile.guards import MISSING, UNKNOWN, item_label
from lionet._compile.purity import native_base
from lionet._compile.sources import Sources

_ARRAY_MEASURES = {"shape", "ndim", "size", "dtype"}


def read(
    sources: Sources, accesses: Iterable[AccessChain], namespace: dict[str, Any], variables: Mapping[str, Any]
) -> None:
    """Note the accesses of a line that is about to run."""
    for access in accesses:
        try:
            value = _follow(sources, access, namespace, variables)
            if not access.is_write:
                sources.use(value)
        except Exception as error:
            sources.fail(error)
        sources.drain()


def _follow(sources: Sources, access: AccessChain, namespace: dict[str, Any], variables: Mapping[str, Any]) -> object:
    value = _root(sources, access, namespace, variables)
    for place, given in enumerate(access.attributes, 1):
        name = _follow(sources, given, namespace, variables) if isinstance(given, AccessChain) else given
        is_last = place == len(access.attributes)
        if isinstance(given, Key):
            value = _item(sources, value, given.name)
        elif type(name) is str and value is UNKNOWN:
            sources.read_from_any(name, is_call=access.is_call and is_last)
        elif type(name) is str:
            value = _step(sources, value, name, is_write=access.is_write and is_last)
        else:
            sources.use(value)
            sources.read_every_attribute()
            value = UNKNOWN
    return value


def _root(sources: Sources, access: AccessChain, namespace: dict[str, Any], variables: Mapping[str, Any]) -> object:
    if access.root is Root.LOCAL:
        return variables.get(access.name, UNKNOWN)
    if access.root is Root.GLOBAL:
        value = sources.guards.entry("", namespace, access.name)
        return sources.hold(access.name, _builtin(sources, access.name) if value is MISSING else value)
    if access.root is Root.MODULE:
        module = _imported(access.name, namespace)
        if module is None and not _is_absent(access.name):
            sources.give_up(f"it imported {access.name}")
        return sources.hold(access.name, module)
    return access.name if access.root is Root.CONSTANT else UNKNOWN


def _builtin(sources: Sources, name: str) -> object:
    """Nobody replaces Python's functions, but a program may keep settings beside them."""
    value = vars(builtins).get(name, MISSING)
    return value if callable(value) else sources.guards.entry("", vars(builtins), name)


def _item(sources: Sources, owner: object, key: str) -> object:
    """Guard one item of a dict, whose others may then change or be beyond comparing, and give its value."""
    if type(owner) is not dict or not sources.is_only_held(owner):
        sources.use(owner)
        return UNKNOWN
    label = sources.labels[id(owner)]
    return sources.hold(item_label(label, key), sources.guards.item(label, owner, key))


def _step(sources: Sources, owner: Any, name: str, *, is_write: bool) -> object:
    """Guard one attribute in a chain, and give its value."""
    if type(owner) is str and name.startswith("format") and _reads_attributes(owner):
        sources.read_from_any(name)
        return UNKNOWN
    if sources.ignores(owner):
        return UNKNOWN
    if id(owner) not in sources.seen:  # made by the trace, so only its class is older
        if not is_write:
            sources.read_from_new.add(name)
            sources.hold(type(owner).__name__, type(owner))
            sources.queue(_class_attribute(sources, type(owner), name))
        return UNKNOWN

    label, base = f"{sources.labels[id(owner)]}.{name}", base_of(owner)
    if name == LENGTH and type(owner) in (*contents.CONTAINERS, np.ndarray):
        sources.guards.reading(f"the length of {sources.labels[id(owner)]}", owner, partial(_length, owner))
    elif base is np.ndarray and name in _ARRAY_MEASURES:
        sources.guards.attribute(label, owner, name)
    elif base in contents.PLAIN_OBJECTS or base is SimpleNamespace:
        return _attribute(sources, label, owner, name, is_write=is_write)
    else:
        sources.use(owner)
        if has_own(owner, name):
            return _attribute(sources, label, owner, name, is_write=is_write)
        method = _class_attribute(sources, type(owner), name)
        if type(method) not in contents.NATIVE_FUNCTIONS:  # which are as pure as their owner
            sources.queue(method)
    return UNKNOWN


def _attribute(sources: Sources, label: str, owner: Any, name: str, *, is_write: bool = False) -> object:
    inherited = _class_attribute(sources, type(owner), name)
    if type(inherited) in (MemberDescriptorType, GetSetDescriptorType):
        return sources.hold(label, sources.guards.attribute(label, owner, name))
    if issubclass(type(owner), type):
        own = _class_attribute(sources, owner, name)
    else:
        own = sources.guards.entry(label.removesuffix(name), owner, name) if has_dict(owner) else MISSING
        sources.hold(label, own)

    is_bound = own is MISSING or issubclass(type(owner), type)
    found = inherited if own is MISSING else own
    if hasattr(type(inherited), "__set__") or (is_bound and hasattr(type(found), "__get__")):
        sources.queue(own)
        sources.queue(inherited)
        sources.pass_to(sources.labels[id(owner)], owner, getattr(found, "fget", found))
        return UNKNOWN
    if found is MISSING and not is_write and _forwards(owner):
        sources.use(owner)
        sources.queue(vars(owner).get("__getattr__") if issubclass(type(owner), ModuleType) else None)
        sources.read_from_any(name)
        return UNKNOWN
    return found


def _class_attribute(sources: Sources, cls: type, name: str) -> object:
    for base in cls.__mro__:
        if sources.ignores(base):
            value = UNKNOWN if name in vars(base) else MISSING
        elif native_base(base) is base:
            value = vars(base).get(name, MISSING)
        else:
            value = sources.guards.entry(f"{base.__name__}.", base, name)
        if value is not MISSING:
            return sources.hold(f"{base.__name__}.{name}", value)
    return MISSING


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
