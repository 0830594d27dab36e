"""Taking a mapping of any class apart into its items and attributes, and rebuilding it without running its code."""

import copyreg
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from lionet._compile.purity import native_base

_DICTS = (dict, OrderedDict, defaultdict)


class Attribute(str):
    """The name of an attribute, among the keys of the items."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Mirror(Attribute):
    """An attribute that is the item of the same name, as in Hugging Face's outputs. `__dict__` mirrors all of them."""

    __slots__ = ()


def can_rebuild(kind: type) -> bool:
    return native_base(kind) in (*_DICTS, MappingProxyType, object)


def keeps_items_apart(kind: type) -> bool:
    """Whether the class is known not to keep its items in what `parts_of` gives as attributes."""
    return issubclass(kind, dict | UserDict)


def parts_of(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """The items by their keys, and the attributes by `Attribute`."""
    base: Any = native_base(type(mapping))
    items = {} if base is object else dict(base.items(mapping))
    if base is MappingProxyType:
        return items
    own = vars(mapping) if type(mapping).__dictoffset__ else {}
    if own is mapping:
        return items | {Mirror("__dict__"): None}
    slots = copyreg._slotnames(type(mapping))  # type: ignore[attr-defined]
    attributes = own | {name: getattr(mapping, name) for name in slots if hasattr(mapping, name)}
    if isinstance(mapping, defaultdict):
        attributes["default_factory"] = mapping.default_factory
    if isinstance(mapping, UserDict):
        items = dict(attributes.pop("data"))
    for name, part in attributes.items():
        items |= {Mirror(name): None} if name in items and items[name] is part else {Attribute(name): part}
    return items


def rebuilt(kind: type, parts: dict[Any, Any]) -> object:
    items = {key: part for key, part in parts.items() if not isinstance(key, Attribute)}
    base: Any = native_base(kind)
    if base is MappingProxyType:
        return MappingProxyType(items)
    mapping = base.__new__(kind)
    if isinstance(mapping, UserDict):
        vars(mapping)["data"] = items
    else:
        for key, part in items.items():
            base.__setitem__(mapping, key, part)
    for key, part in parts.items():
        if isinstance(key, Mirror):
            object.__setattr__(mapping, str(key), mapping if str(key) == "__dict__" else items[str(key)])
        elif isinstance(key, Attribute):
            object.__setattr__(mapping, str(key), part)
    return mapping
