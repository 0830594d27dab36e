"""Taking a module's arguments and results apart, and rebuilding them around the other library's tensors.

Unlike `ln.compile`, this looks into any object, since models pass tensors in their own classes, such as caches of keys.
"""

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from lionet._compile.trees import LEAF, Held
from lionet._engine.core import Tensor
from lionet._torch.sizes import SYMBOLIC_NUMBERS

_LEAF_TYPES = (Tensor, torch.Tensor, np.ndarray, *SYMBOLIC_NUMBERS)


@dataclasses.dataclass(init=False, repr=False, eq=False)
class Output(OrderedDict[str, Any]):
    """Stands for a result that is both a dataclass and a dict, as those of Hugging Face's models are.

    The original class would be observed by `ln.compile`, which would then trace a step at every call.
    """

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return _output, (self._original, list(self.items()))

    _original = dict  # the class that it stands for


@functools.cache
def _output_class(original: type) -> type[Output]:
    """Each field is an attribute too, which is None if the model gave no such result."""

    def attribute(name: str) -> property:
        return property(lambda output: output.get(name), lambda output, value: output.__setitem__(name, value))

    fields = {field.name: attribute(field.name) for field in dataclasses.fields(original)}
    return type(original.__name__, (Output,), {**fields, "_original": original, "__module__": __name__})


def _output(original: type, items: Any) -> Output:
    return _output_class(original)(items)


class Branch(NamedTuple):
    kind: type
    names: tuple[Held, ...] | None  # the keys or the attributes
    children: tuple[Hashable, ...]


def flatten(item: Any, leaves: list[Any], enclosing: tuple[int, ...] = ()) -> Hashable:
    """The structure of `item`. Its tensors and symbolic numbers go to `leaves`."""
    if isinstance(item, _LEAF_TYPES):
        leaves.append(item)
        return LEAF
    if id(item) in enclosing or not (isinstance(item, tuple | list | dict) or _is_record(item)):
        return Held(item)
    parts = item if isinstance(item, tuple | list | dict) else vars(item)
    names, values = (tuple(map(Held, parts)), parts.values()) if isinstance(parts, dict) else (None, parts)
    kind = item._original if isinstance(item, Output) else tuple if type(item) is torch.Size else type(item)
    return Branch(kind, names, tuple([flatten(each, leaves, (*enclosing, id(item))) for each in values]))


def _is_record(item: object) -> bool:
    return hasattr(item, "__dict__") and not callable(item) and not isinstance(item, Enum | ModuleType)


def unflatten(structure: Any, leaves: Iterator[Any], *, for_torch: bool = False) -> Any:
    if structure is LEAF:
        return next(leaves)
    if isinstance(structure, Held):
        return structure.item
    kind, names, children = structure
    parts = [unflatten(child, leaves, for_torch=for_torch) for child in children]
    if names is None:
        return kind._make(parts) if hasattr(kind, "_make") else kind(parts)
    named = {name.item: part for name, part in zip(names, parts, strict=True)}
    if not issubclass(kind, dict):
        record = object.__new__(kind)
        vars(record).update(named)
        return record
    if hasattr(kind, "__dataclass_fields__"):
        return kind(**named) if for_torch else _output(kind, named.items())
    mapping = kind.__new__(kind)  # a subclass's constructor may take anything
    mapping.update(named)
    return mapping
