"""Access to the inside of a `Tensor` for the layers above the engine. None of it is public API."""

from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import TypeVar

from lionet._engine.core.state import Persistent
from lionet._engine.core.tape import Source
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Placed

_Subclass = TypeVar("_Subclass", bound=Tensor)

# Aliases and not wrappers, since every eager op and every replay calls some of them.
tensor_of = Tensor._of
read_value = Tensor._read
rebind = Tensor._rebind
elements_of = Tensor._elements
keeps_no_history: Callable[[Tensor], bool] = methodcaller("_keeps_no_history")
convert_state = Persistent._convert
value_of: Callable[[Tensor], Placed] = attrgetter("_value")  # unlike `read_value`, it tells no recorder
source_of: Callable[[Tensor], Source | None] = attrgetter("_source")  # its place on the tape


def set_value(tensor: Tensor, value: Placed) -> None:
    tensor._value = value


def set_source(tensor: Tensor, source: Source | None) -> None:
    tensor._source = source


def detached_as(cls: type[_Subclass], tensor: Tensor) -> _Subclass:
    """`tensor.detach()` as an instance of a subclass."""
    result = object.__new__(cls)
    result._value, result._source, result._batch = tensor._read(), None, tensor._batch
    return result


def state_conversions() -> int:
    """How often any persistent tensor has changed its type or device."""
    return Persistent._conversions
