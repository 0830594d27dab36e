"""What the built-in layers with tensors share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from lionet.singa import _types
from lionet.singa._errors import MissingAttributeError
from lionet.singa._layers.base import Layer
from lionet.singa._tensor import Tensor, require_tensor


class Weighted(Layer):
    _parameters: Sequence[str] = ("W", "b")  # attributes, which may be absent or None
    _statistics: ClassVar[Sequence[str]] = ()

    if not TYPE_CHECKING:  # which would take any attribute for granted

        def __getattr__(self, name: str) -> object:
            if not self._initialized and name in (*self._parameters, *self._statistics):
                raise MissingAttributeError(
                    f"a {type(self).__name__} has no {name} before its first call, or its model's compile()"
                )
            return object.__getattribute__(self, name)

    def _own(self, *, states: bool) -> list[Tensor]:
        found = (vars(self).get(name) for name in (*self._parameters, *(self._statistics if states else ())))
        return [tensor for tensor in found if tensor is not None]

    def _follow(self, x: Tensor) -> None:
        """Bring the layer's tensors to the device of its input, and to its type unless that is int32."""
        tensors = self._own(states=True)
        self.device_check(x, *tensors)
        if require_tensor(x).dtype != _types.int32:
            self.dtype_check(x, *tensors)


def zeros_for(x: Tensor, *shape: int, trained: bool = True) -> Tensor:
    """A tensor for a layer whose input is `x`."""
    dtype = _types.float32 if require_tensor(x).dtype == _types.int32 else x.dtype
    return Tensor(shape, x.device, dtype, requires_grad=trained, stores_grad=trained)
