"""Checks of what SINGA's programs pass."""

from collections.abc import Hashable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any, TypeVar

from lionet.singa._errors import DTypeAssertionError, ShapeAssertionError
from lionet.singa._types import Native

_Kind = TypeVar("_Kind")


def listed(items: Any) -> list[Any]:
    """The items of a collection or an iterator, or else the one item. A string, an array and a tensor are one."""
    is_collection = isinstance(items, Sequence | Set | MappingView | Iterator) and not isinstance(items, str)
    return list(items) if is_collection else [items]


def as_instance(item: object, kind: type[_Kind], wanted: str) -> _Kind:
    if not isinstance(item, kind):
        raise DTypeAssertionError(f"expected {wanted}, but got {type(item).__name__}")
    return item


def as_mapping(item: object, wanted: str) -> Mapping[str, Any]:
    return item if isinstance(item, Mapping) else as_instance(item, dict, wanted)


def require_name(name: object) -> None:
    """Optimisers keep their state under any key, and programs do use numbers."""
    if not isinstance(name, Hashable):
        raise DTypeAssertionError(f"expected the name of a parameter, but got {type(name).__name__}")


def require_shapes(condition: bool, wanted: str, *got: Native) -> None:
    if not condition:
        raise ShapeAssertionError(f"{wanted}, but got shape {' and '.join(str(x.shape) for x in got)}")
