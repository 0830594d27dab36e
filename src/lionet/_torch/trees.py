"""Taking a module's arguments and results apart, and rebuilding them around the other library's tensors.

Unlike `ln.compile`, this looks into any object, since models pass tensors in their own classes, such as caches of keys.
"""

from collections.abc import Hashable, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from lionet._compile import mappings
from lionet._compile.purity import native_base
from lionet._compile.trees import LEAF, Held, names_of
from lionet._compile.trees import unflatten as unflatten
from lionet._engine.core import Tensor
from lionet._torch.sizes import SYMBOLIC_NUMBERS

_LEAF_TYPES = (Tensor, torch.Tensor, np.ndarray, *SYMBOLIC_NUMBERS)


class Branch(NamedTuple):
    """As `ln.compile` has them, so that one `unflatten` serves both."""

    kind: type
    names: tuple[Any, ...] | None  # the keys or the attributes
    children: tuple[Hashable, ...]


def flatten(item: Any, leaves: list[Any], enclosing: tuple[int, ...] = ()) -> Hashable:
    """The structure of `item`. Its tensors and symbolic numbers go to `leaves`."""
    if isinstance(item, _LEAF_TYPES):
        leaves.append(item)
        return LEAF
    if id(item) in enclosing or not (isinstance(item, tuple | list | dict) or _is_record(item)):
        return Held(item)
    names, parts = None, item
    if not isinstance(item, tuple | list):
        named = mappings.parts_of(item) if isinstance(item, Mapping) else vars(item)
        names, parts = names_of(named), named.values()
    kind = tuple if type(item) is torch.Size else type(item)
    return Branch(kind, names, tuple([flatten(each, leaves, (*enclosing, id(item))) for each in parts]))


def _is_record(item: object) -> bool:
    is_plain = hasattr(item, "__dict__") and native_base(type(item)) in (object, SimpleNamespace)
    return is_plain and not callable(item) and not isinstance(item, Enum)
