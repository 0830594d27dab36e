"""What the built-in layers with tensors share."""

from collections.abc import Sequence
from typing import ClassVar

from lionet.singa import _types
from lionet.singa._layers.base import Layer
from lionet.singa._tensor import Tensor, native


class Weighted(Layer):
    _parameters: Sequence[str] = ("W", "b")  # attributes, which may be absent or None
    _statistics: ClassVar[Sequence[str]] = ()

    def _own(self, *, states: bool) -> list[Tensor]:
        found = (vars(self).get(name) for name in (*self._parameters, *(self._statistics if states else ())))
        return [tensor for tensor in found if tensor is not None]

    def _follow(self, x: Tensor) -> None:
        """Bring the layer's tensors to the device of its input, and to its type unless that is int32."""
        native(x)
        tensors = self._own(states=True)
        self.device_check(x, *tensors)
        if x.dtype != _types.int32:
            self.dtype_check(x, *tensors)


def zeros_for(x: Tensor, *shape: int, trained: bool = True) -> Tensor:
    """A tensor for a layer whose input is `x`."""
    dtype = _types.float32 if x.dtype == _types.int32 else x.dtype
    return Tensor(shape, x.device, dtype, requires_grad=trained, stores_grad=trained)
