"""Residual networks, with torchvision's structure and state names."""

from collections.abc import Sequence

from lionet import nn
from lionet._array.elementwise import relu
from lionet._engine.core.tensor import Tensor


def _conv(channels: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, kernel, stride=stride, padding=kernel // 2, bias=False)


def _projection(channels: int, stride: int) -> nn.Layer:
    """The shortcut of a block that changes the shape."""
    return nn.Sequential(_conv(channels, 1, stride), nn.BatchNorm2d())


class BasicBlock(nn.Layer):
    """Two 3x3 convolutions."""

    expansion = 1

    def __init__(self, width: int, stride: int = 1, project: bool = False) -> None:
        super().__init__()
        self.conv1 = _conv(width, 3, stride)
        self.bn1 = nn.BatchNorm2d()
        self.conv2 = _conv(width, 3)
        self.bn2 = nn.BatchNorm2d()
        self.downsample = _projection(width, stride) if project else None

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        return relu(y + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Layer):
    """A 3x3 convolution, which has the stride, between a narrowing and a widening 1x1."""

    expansion = 4

    def __init__(self, width: int, stride: int = 1, project: bool = False) -> None:
        super().__init__()
        self.conv1 = _conv(width, 1)
        self.bn1 = nn.BatchNorm2d()
        self.conv2 = _conv(width, 3, stride)
        self.bn2 = nn.BatchNorm2d()
        self.conv3 = _conv(width * self.expansion, 1)
        self.bn3 = nn.BatchNorm2d()
        self.downsample = _projection(width * self.expansion, stride) if project else None

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.bn1(self.conv1(x)))
        y = relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        return relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Layer):
    """A stem, then stages `layer1`, `layer2`, ... of `depths` blocks, each twice as wide and half as large.

    With `small_images` the stem is a 3x3 convolution that keeps the size, in place of a strided 7x7 and pooling.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        depths: Sequence[int],
        num_classes: int,
        *,
        width: int = 64,
        small_images: bool = False,
    ) -> None:
        super().__init__()
        self.conv1 = _conv(width, 3) if small_images else _conv(width, 7, stride=2)
        self.bn1 = nn.BatchNorm2d()
        self.maxpool = None if small_images else nn.MaxPool2d(3, stride=2, padding=1)
        self.stages = tuple(f"layer{index + 1}" for index in range(len(depths)))
        for index, (name, depth) in enumerate(zip(self.stages, depths, strict=True)):
            first = block(width << index, stride=2 if index else 1, project=index > 0 or block.expansion > 1)
            setattr(self, name, nn.Sequential(first, *(block(width << index) for _ in range(depth - 1))))
        self.fc = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(x)))
        if self.maxpool is not None:
            x = self.maxpool(x)
        for name in self.stages:
            x = getattr(self, name)(x)
        logits: Tensor = self.fc(x.mean(axis=(2, 3)))
        return logits
