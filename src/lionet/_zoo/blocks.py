"""Building blocks that several architectures share."""

from collections.abc import Callable

from lionet import nn
from lionet._array.shapes import concat
from lionet._engine.core import Tensor


class _NamedLayers(nn.Layer):
    """An ordered container whose layers have the names that pretrained weights use."""

    def __init__(self, **layers: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.order = tuple(layers)
        for name, layer in layers.items():
            setattr(self, name, layer)


class NamedSequential(_NamedLayers):
    """Applies its layers one after another."""

    def forward(self, x: Tensor) -> Tensor:
        for name in self.order:
            x = getattr(self, name)(x)
        return x


class Branches(_NamedLayers):
    """Applies each layer to the same input, and concatenates the results along the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return concat([getattr(self, name)(x) for name in self.order], axis=1)


def conv(channels: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution with "same" padding and no bias, since a batch norm follows."""
    return nn.Conv2d(channels, kernel, stride=stride, padding=kernel // 2, groups=groups, bias=False)
