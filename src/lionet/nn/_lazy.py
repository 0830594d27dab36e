"""Lazy initialisation of the built-in layers, whose tensors are sized by their first input."""

from collections.abc import Collection, Iterator
from typing import Any, NoReturn

from lionet import random
from lionet._array.creation import zeros
from lionet._array.operands import as_tensor, cast
from lionet._engine.core import Device, DType, Shape, Tensor, TensorLike, dtypes
from lionet._engine.core.state import Persistent
from lionet._host.errors import DTypeError
from lionet._layers.members import pending_of
from lionet.nn._layer import Layer
from lionet.nn._state import Parameter


class _Lazy:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: object, owner: type) -> NoReturn:
        raise not_yet_made(owner, self.name)


def not_yet_made(owner: type, name: str) -> AttributeError:
    return AttributeError(f"{owner.__name__} makes its {name} at its first call, when the input size is known")


def lazy() -> Any:
    """Declare a tensor that the first call makes, unless the attribute has been set by then."""
    return _Lazy()


class LazyLayer(Layer):
    """A layer that declares its tensors with `lazy`, so that their names are known before they exist."""

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Persistent]]:
        """Each tensor with its name. Only the shape and device of `x` may be used: under capture it has no values."""
        raise NotImplementedError

    def _uniform_parameter(self, name: str, shape: Shape, bound: float, dtype: DType, device: Device) -> Parameter:
        """Drawn from U(-bound, bound)."""
        if name in vars(self) or ((pending := pending_of(self)) and name in pending.loaded):
            return Parameter(zeros(shape, dtype, device=device))  # about to be replaced, so not worth drawing
        return Parameter(cast(random.uniform(shape, low=-bound, high=bound, device=device), dtype))

    def initialize(self, x: TensorLike, *_: object) -> None:
        refuse_tuple(x)
        x = as_tensor(x)
        set_missing(self, **dict(self._initial_values(x, weight_dtype(self, x))))

    def _lazy_names(self, loaded: Collection[str] = ()) -> list[str] | None:
        if type(self).initialize is not LazyLayer.initialize:
            return None
        return [name for name in self._declared() if name not in vars(self)]

    def _declared(self) -> list[str]:
        return [name for cls in type(self).__mro__ for name, item in vars(cls).items() if isinstance(item, _Lazy)]


def set_missing(layer: Layer, **parts: object) -> None:
    """A part that was set before the first call stays: it may be shared with another layer, or None."""
    for name, part in parts.items():
        if name not in vars(layer):
            setattr(layer, name, part)


def refuse_tuple(x: object) -> None:
    """It would be stacked into one tensor."""
    if isinstance(x, tuple) and x and isinstance(x[0], Tensor):
        raise DTypeError(
            "expected a tensor, but got a tuple of them. Recurrent and attention layers give a pair, so in a "
            "Sequential follow them with `lambda pair: pair[0]`."
        )


def weight_dtype(layer: Layer, x: Tensor) -> DType:
    """The type for the weights of a layer whose first input is `x`."""
    if (pending := pending_of(layer)) and pending.dtype is not None:
        return pending.dtype
    return x.dtype if dtypes.is_float(x.dtype) else dtypes.float32
