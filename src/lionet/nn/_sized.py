"""What the built-in layers share whose tensors are sized by their first input."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, ParamSpec

from lionet._array.operands import as_tensor
from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.core.state import Persistent
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._host.errors import DTypeError
from lionet.nn._layer import Layer

_Arguments = ParamSpec("_Arguments")


class _Lazy:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} makes its {self.name} at its first call, when the input size is known")


def lazy() -> Any:
    """Declare a tensor that the first call makes, unless the attribute has been set by then."""
    return _Lazy()


class SizedLayer(Layer):
    """A layer that declares its tensors with `lazy`, so that their names are known before they exist."""

    def _first_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Persistent]]:
        """Each tensor with its name. Only the shape and device of `x` may be used: under capture it has no values."""
        raise NotImplementedError

    def initialize(self, x: TensorLike) -> None:
        x = as_tensor(x)
        dtype = x.dtype if dtypes.is_float(x.dtype) else dtypes.float32
        if self._pending and self._pending.dtype is not None:
            dtype = self._pending.dtype
        for name, value in self._first_values(x, dtype):
            if name not in vars(self):  # it may be shared with another layer, or None
                setattr(self, name, value)

    def _lazy_names(self) -> list[str] | None:
        if type(self).initialize is not SizedLayer.initialize:
            return None
        declared = (name for cls in type(self).__mro__ for name, item in vars(cls).items() if isinstance(item, _Lazy))
        return [name for name in declared if name not in vars(self)]


def without_input_size(usage: str) -> Callable[[Callable[_Arguments, None]], Callable[_Arguments, None]]:
    """Make a constructor answer arguments in PyTorch's manner with the `usage` that is right here."""

    def decorate(constructor: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
        signature = inspect.signature(constructor)

        @functools.wraps(constructor)
        def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                name = type(args[0]).__name__
                raise DTypeError(
                    f"{name}: {error}. Input sizes are inferred at the first call, so write {name}({usage}) and "
                    "give other settings by name."
                ) from None
            constructor(*args, **kwargs)

        return checked

    return decorate
