"""`ln.compile`."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, TypeVar, overload

import numpy as np

from lionet._array.operands import as_tensor
from lionet._compile import trees
from lionet._compile.cache import CaptureCache
from lionet._compile.call import Call, supported
from lionet._compile.placement import placement_for
from lionet._engine.core import Tensor
from lionet._engine.core.batch import batch_of, with_batch
from lionet._engine.core.context import context
from lionet._host import settings
from lionet._host.errors import ArgumentError, DTypeError

_Result = TypeVar("_Result")


class Compiled(Generic[_Result]):
    """A function or a layer that is captured as a graph and replayed. It shows the attributes of what it wraps."""

    def __init__(self, function: Callable[..., _Result], memory_limit: int | None) -> None:
        if inspect.isroutine(function):
            functools.update_wrapper(self, function, updated=())
        captures = CaptureCache(function, memory_limit)
        vars(self).update(__wrapped__=function, _eager=settings.debugging("eager"), _captures=captures)

    __wrapped__: Callable[..., _Result]
    _eager: bool
    _captures: CaptureCache

    def __call__(self, /, *args: Any, **kwargs: Any) -> _Result:
        if context.recorder is not None or context.paused is not None or self._eager:
            return self._call_eagerly(args, kwargs)
        call = Call(args, kwargs)
        result: _Result = self._captures.capture_for(call).replay(call)
        return result

    def _call_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Result:
        leaves: list[Any] = []
        held: list[Any] = [self.__wrapped__]
        structure = trees.flatten((args, kwargs), leaves, held)
        if any(isinstance(leaf, np.ndarray) for leaf in leaves):
            placement = placement_for(leaves, held)
            arrays = (
                x if isinstance(x, Tensor) else with_batch(placement.converted(supported(x)), batch_of(x))
                for x in leaves
            )
            args, kwargs = trees.unflatten(
                structure, (as_tensor(each, placement.device, each.dtype) for each in arrays)
            )
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self if name.startswith("__") else self.__wrapped__, name, value)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = vars(self).get("__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # it has taken its function's name, by which pickle would look for the function
        return Compiled, (self.__wrapped__, self._captures.memory_limit)

    def __repr__(self) -> str:
        return f"compiled {self.__wrapped__!r}"


def captures_of(compiled: Compiled[Any]) -> CaptureCache:
    return compiled._captures


@overload
def compile(function_or_layer: Callable[..., _Result], memory_limit: int | None = None) -> Compiled[_Result]: ...
@overload
def compile(*, memory_limit: int | None = None) -> Callable[[Callable[..., _Result]], Compiled[_Result]]: ...
def compile(function_or_layer: Any = None, memory_limit: int | None = None) -> Any:
    """Capture a function or a layer at its first call, and replay it as machine code from then on.

    Forward pass, gradients and updates become one graph. It is captured anew when shapes, types, other
    arguments, train or eval mode, or the Python values that it reads have changed.

    `memory_limit` is in bytes and counts all the tensors of a step, state included. Activations are recomputed
    until the step fits; if it cannot, the error gives the least that would do.
    """
    if memory_limit is not None:
        is_number = isinstance(memory_limit, int | float | np.integer) and not isinstance(memory_limit, bool)
        if not is_number or not 0 < memory_limit < float("inf"):
            raise ArgumentError(f"memory_limit is a positive number of bytes, not {memory_limit!r}")
        memory_limit = int(memory_limit)
    if function_or_layer is None:
        return functools.partial(compile, memory_limit=memory_limit)
    if not callable(function_or_layer):
        raise DTypeError(f"compile takes a function or a layer, not {type(function_or_layer).__name__}")
    return Compiled(function_or_layer, memory_limit)
