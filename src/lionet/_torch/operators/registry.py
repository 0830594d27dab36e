"""The converters, which compute ATen operators on Lionet's tensors.

A converter gets every argument of the operator's schema, with defaults filled in: keyword-only ones by keyword, and
the others by position. Types and devices are Lionet's, and a keyword `dtype` is always that of the result. Keywords
about memory are left out. Of several results, one that is costly may be a function, called only if it is used.
Results are cast to the type that PyTorch gives them.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch

from lionet._engine.core import Tensor

Operator: TypeAlias = Any  # an overload, such as torch.ops.aten.add.Tensor
Converter: TypeAlias = Callable[..., Any]
Results: TypeAlias = tuple[Tensor | Callable[[], Tensor] | None, ...]
_Converter = TypeVar("_Converter", bound=Converter)

CONVERTERS: dict[Operator, Converter] = {}


def overload(name: str) -> Operator:
    """The operator with a name such as "add.Tensor", or "relu" for the default overload."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def converts(*names: str) -> Callable[[_Converter], _Converter]:
    def register(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(map(overload, names), converter))
        return converter

    return register
