"""Pytrees: flattening nested arguments and results into their tensors and a structure."""

import dataclasses
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from lionet._array.torch_tensors import is_torch_tensor, torch_array
from lionet._compile import mappings
from lionet._compile.purity import native_base
from lionet._engine.core import Tensor
from lionet._engine.core.state import Guarded

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
LEAF = "tensor"


class Held:
    """Anything that is not taken apart. Plain values are equal by value, and other objects by identity."""

    __slots__ = ("item", "key")

    def __init__(self, item: object) -> None:
        self.item = item
        self.key: Hashable
        if isinstance(item, PLAIN) or _is_plain_slice(item):
            self.key = repr(item)  # so that NaN equals itself, and 1, 1.0 and True, or 0.0 and -0.0, differ
        elif isinstance(item, MethodType):  # which is made anew whenever it is looked up
            self.key = id(item.__func__), id(item.__self__)
        else:
            self.key = id(item)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and self.key == other.key

    def __repr__(self) -> str:
        return self.key if isinstance(self.key, str) else f"<{type(self.item).__name__} at {id(self.item):#x}>"


class Unkeyed(Held):
    """A mapping's attribute that holds objects but no tensors, such as the `Encoding`s of a tokenizer's batch.

    Those may be new at each call, so they do not tell calls apart. A trace that reads them serves only its own call.
    """

    __slots__ = ("name",)

    def __init__(self, name: str, item: object) -> None:
        self.name, self.item, self.key = name, item, "..."


class _CycleError(Exception):
    """A mapping is a part of itself, so it has to stay whole."""


class _ExactKeys(tuple[Any, ...]):
    """The keys of a dict, among which 1, 1.0 and True differ."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, other) is True and repr(self) == repr(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def names_of(parts: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(parts) if all(type(key) is str for key in parts) else _ExactKeys(parts)


def _is_plain_slice(item: object) -> bool:
    return isinstance(item, slice) and all(isinstance(part, PLAIN) for part in (item.start, item.stop, item.step))


def flatten(item: Any, leaves: list[Any], held: list[Any] | None = None, within: tuple[int, ...] = ()) -> Any:
    """The structure of `item`. Its tensors and arrays go to `leaves`.

    With `held`, parameters and other state are not leaves, and go there with the other objects.
    `within` are the ids of the mappings around `item`, to which their attributes may refer.
    """
    kind = type(item)
    if kind is Tensor or isinstance(item, np.ndarray) or (held is None and isinstance(item, Tensor)):
        leaves.append(item)
        return LEAF
    if kind is tuple or kind is list or (isinstance(item, tuple) and hasattr(item, "_fields")):
        return kind, None, tuple([flatten(part, leaves, held, within) for part in item])
    if kind is dict or kind is OrderedDict or (_is_record(item) and not isinstance(item, Mapping)):
        parts = item if isinstance(item, dict) else _attributes(item)
        if held is not None:
            held += [key for key in parts if not isinstance(key, (*PLAIN, tuple))]
        return kind, names_of(parts), tuple([flatten(part, leaves, held, within) for part in parts.values()])
    if issubclass(kind, Mapping) and mappings.can_rebuild(kind) and not issubclass(kind, Guarded):
        if id(item) in within:
            raise _CycleError(item)
        count = len(leaves)
        try:
            if structure := _flatten_mapping(item, leaves, held, within):
                return structure
        except _CycleError as cycle:
            if cycle.args[0] is not item:
                raise
            del leaves[count:]
    if hasattr(kind, "__dlpack__") and not isinstance(item, Tensor | np.generic):  # another library's, as PyTorch's
        leaves.append(torch_array(item, may_share=True) if is_torch_tensor(item) else np.asarray(item))
        return LEAF
    if held is not None and not isinstance(item, PLAIN):
        held.append(item)
    return Held(item)


def _flatten_mapping(item: Any, leaves: list[Any], held: list[Any] | None, within: tuple[int, ...]) -> Any:
    """None for one that holds objects and no tensors, such as a configuration or an open file. That stays whole."""
    parts, first_leaf = mappings.parts_of(item), len(leaves)
    children: list[Any] = []
    objects = [key for key in parts if not isinstance(key, (*PLAIN, tuple))]
    for key, part in parts.items():
        count, found = len(leaves), list[Any]()
        child = flatten(part, leaves, None if held is None else found, (*within, id(item)))
        is_extra = isinstance(key, mappings.Attribute) and mappings.keeps_items_apart(type(item))
        if is_extra and found and len(leaves) == count and not any(map(_is_guarded_or_called, found)):
            child, found = Unkeyed(str(key), part), []
        children.append(child)
        objects += found
    structure = type(item), names_of(parts), tuple(children)
    if len(leaves) == first_leaf and not _is_record(item) and any(True for _ in held_items(structure)):
        return None
    if held is not None:
        held += objects
    return structure


def _is_guarded_or_called(item: object) -> bool:
    return isinstance(item, Guarded) or callable(item)


def _is_record(item: object) -> bool:
    return dataclasses.is_dataclass(item) and not isinstance(item, Guarded | type)


def _attributes(record: Any) -> dict[str, Any]:
    if not hasattr(type(record), "__slots__"):
        return dict(vars(record))
    names = (field.name for field in dataclasses.fields(record) if hasattr(record, field.name))
    return {**{name: getattr(record, name) for name in names}, **getattr(record, "__dict__", {})}


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is LEAF:
        return next(leaves)
    if isinstance(structure, Held):
        return structure.item
    kind, names, children = structure
    parts = [unflatten(child, leaves) for child in children]
    if names is None:
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
    if kind is dict or kind is OrderedDict:
        return kind(zip(names, parts, strict=True))
    if issubclass(kind, Mapping):
        return mappings.rebuilt(kind, dict(zip(names, parts, strict=True)))
    base: Any = native_base(kind)
    record = base.__new__(kind)
    for name, part in zip(names, parts, strict=True):
        if isinstance(getattr(kind, name, None), MemberDescriptorType):
            object.__setattr__(record, name, part)
        else:
            vars(record)[name] = part
    return record


def held_items(structure: Any) -> Iterator[object]:
    """The objects in a structure that are neither taken apart nor plain."""
    if isinstance(structure, Held):
        if not isinstance(structure.item, PLAIN):
            yield structure.item
    elif structure is not LEAF:
        for child in structure[-1]:
            yield from held_items(child)


def unkeyed_names(structure: Any) -> Iterator[str]:
    if isinstance(structure, Unkeyed):
        yield structure.name
    elif not isinstance(structure, Held) and structure is not LEAF:
        for child in structure[-1]:
            yield from unkeyed_names(child)


def record_classes(structure: Any) -> Iterator[type]:
    """The classes of what a structure takes apart, whose methods a function may call."""
    if not isinstance(structure, Held) and structure is not LEAF:
        yield structure[0]
        for child in structure[-1]:
            yield from record_classes(child)


def describe(structure: Any, leaves: Iterator[str]) -> str:
    """The structure as text, with the given text for each leaf."""
    if structure is LEAF:
        return next(leaves)
    if isinstance(structure, Held):
        return repr(structure)
    _, names, children = structure
    labels = [""] * len(children) if names is None else [f"{name}=" for name in names]
    return f"({', '.join(label + describe(child, leaves) for label, child in zip(labels, children, strict=True))})"
