"""What several families are built from."""

from collections.abc import Callable

from lionet import nn
from lionet._array.shapes import concat
from lionet._engine.core.tensor import Tensor


class _NamedLayers(nn.Layer):
    """Layers under the names that published weights have for them, in the order given."""

    def __init__(self, **layers: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.order = tuple(layers)
        for name, layer in layers.items():
            setattr(self, name, layer)


class NamedSequential(_NamedLayers):
    """Each layer takes the result of the one before."""

    def forward(self, x: Tensor) -> Tensor:
        for name in self.order:
            x = getattr(self, name)(x)
        return x


class Branches(_NamedLayers):
    """All layers take the same input, and the channels of their results are joined."""

    def forward(self, x: Tensor) -> Tensor:
        return concat([getattr(self, name)(x) for name in self.order], axis=1)


def conv(channels: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """One that keeps the size but for its stride, and leaves the bias to a batch norm."""
    return nn.Conv2d(channels, kernel, stride=stride, padding=kernel // 2, groups=groups, bias=False)
