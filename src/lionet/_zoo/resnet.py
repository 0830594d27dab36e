"""Residual networks. They have torchvision's structure and state names, and the pre-activation kind has timm's."""

from collections.abc import Callable, Sequence

from lionet import nn
from lionet._array.elementwise import relu
from lionet._engine.core import Tensor
from lionet._zoo.blocks import NamedSequential, conv

DEPTHS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
_WIDTH = 64


def _projection(channels: int, stride: int) -> nn.Layer:
    """The shortcut of a block that changes the shape."""
    return nn.Sequential(conv(channels, 1, stride), nn.BatchNorm2d())


class BasicBlock(nn.Layer):
    """Two 3x3 convolutions."""

    expansion = 1

    def __init__(self, width: int, stride: int = 1, project: bool = False) -> None:
        super().__init__()
        self.conv1 = conv(width, 3, stride)
        self.bn1 = nn.BatchNorm2d()
        self.conv2 = conv(width, 3)
        self.bn2 = nn.BatchNorm2d()
        self.downsample = _projection(width, stride) if project else None

    def _sum(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(relu(self.bn1(self.conv1(x)))))
        return y + (x if self.downsample is None else self.downsample(x))

    def forward(self, x: Tensor) -> Tensor:
        return relu(self._sum(x))


class SingaBlock(BasicBlock):
    """Apache SINGA's CIFAR-10 ResNet has no ReLU after the sum."""

    def forward(self, x: Tensor) -> Tensor:
        return self._sum(x)


class Bottleneck(nn.Layer):
    """A 1x1 reduction, a 3x3 convolution that has the stride, and a 1x1 expansion."""

    expansion = 4
    width_factor = 1  # of the inner channels

    def __init__(self, width: int, stride: int = 1, project: bool = False) -> None:
        super().__init__()
        self.conv1 = conv(width * self.width_factor, 1)
        self.bn1 = nn.BatchNorm2d()
        self.conv2 = conv(width * self.width_factor, 3, stride)
        self.bn2 = nn.BatchNorm2d()
        self.conv3 = conv(width * self.expansion, 1)
        self.bn3 = nn.BatchNorm2d()
        self.downsample = _projection(width * self.expansion, stride) if project else None

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.bn1(self.conv1(x)))
        y = relu(self.bn2(self.conv2(y)))
        return relu(self._sum(self.conv3(y), x))

    def _sum(self, branch: Tensor, x: Tensor) -> Tensor:
        y: Tensor = self.bn3(branch)
        return y + (x if self.downsample is None else self.downsample(x))


class WideBottleneck(Bottleneck):
    width_factor = 2


class AddBnBottleneck(Bottleneck):
    """Apache SINGA's `addbn`: one batch norm after the sum, in place of one on each side of it."""

    def __init__(self, width: int, stride: int = 1, project: bool = False) -> None:
        super().__init__(width, stride)
        self.downsample = conv(width * self.expansion, 1, stride) if project else None

    def _sum(self, branch: Tensor, x: Tensor) -> Tensor:
        y: Tensor = self.bn3(branch + (x if self.downsample is None else self.downsample(x)))
        return y


class PreactBottleneck(nn.Layer):
    """A bottleneck with batch norm and ReLU before each convolution, and nothing after the sum."""

    def __init__(self, width: int, stride: int = 1, project: bool = False) -> None:
        super().__init__()
        self.downsample = NamedSequential(conv=conv(4 * width, 1, stride)) if project else None
        self.norm1 = nn.BatchNorm2d()
        self.conv1 = conv(width, 1)
        self.norm2 = nn.BatchNorm2d()
        self.conv2 = conv(width, 3, stride)
        self.norm3 = nn.BatchNorm2d()
        self.conv3 = conv(4 * width, 1)

    def forward(self, x: Tensor) -> Tensor:
        activated = relu(self.norm1(x))
        narrow = self.conv2(relu(self.norm2(self.conv1(activated))))
        y: Tensor = self.conv3(relu(self.norm3(narrow)))
        return y + (x if self.downsample is None else self.downsample(activated))


def _stage(block: Callable[..., nn.Layer], index: int, depth: int, width: int, project_first: bool) -> nn.Sequential:
    """Each stage doubles the channels and halves the size. With `project_first`, stage 0 has a projection too."""
    first = block(width << index, stride=2 if index else 1, project=index > 0 or project_first)
    return nn.Sequential(first, *(block(width << index) for _ in range(depth - 1)))


class ResNet(nn.Layer):
    """A stem, then stages `layer1`, `layer2`, ... of `depths` blocks.

    With `small_images` the stem is a 3x3 convolution that keeps the size, in place of a strided 7x7 and pooling.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        depths: Sequence[int],
        num_classes: int,
        *,
        width: int = _WIDTH,
        small_images: bool = False,
    ) -> None:
        super().__init__()
        self.conv1 = conv(width, 3) if small_images else conv(width, 7, stride=2)
        self.bn1 = nn.BatchNorm2d()
        self.maxpool = None if small_images else nn.MaxPool2d(3, stride=2, padding=1)
        self.stages = tuple(f"layer{index + 1}" for index in range(len(depths)))
        for index, (name, depth) in enumerate(zip(self.stages, depths, strict=True)):
            setattr(self, name, _stage(block, index, depth, width, project_first=block.expansion > 1))
        self.fc = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(x)))
        if self.maxpool is not None:
            x = self.maxpool(x)
        for name in self.stages:
            x = getattr(self, name)(x)
        logits: Tensor = self.fc(x.mean(axis=(2, 3)))
        return logits


class PreactResNet(nn.Layer):
    """ResNet V2: stages of `depths` pre-activation bottlenecks, and a last batch norm and ReLU."""

    def __init__(self, depths: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.stem = NamedSequential(conv=conv(_WIDTH, 7, stride=2), pool=nn.MaxPool2d(3, stride=2, padding=1))
        stages = (_stage(PreactBottleneck, at, depth, _WIDTH, project_first=True) for at, depth in enumerate(depths))
        self.stages = nn.Sequential(*(NamedSequential(blocks=stage) for stage in stages))
        self.norm = nn.BatchNorm2d()
        self.head = NamedSequential(fc=nn.Conv2d(num_classes, 1), flatten=nn.Flatten())

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.norm(self.stages(self.stem(x))))
        logits: Tensor = self.head(x.mean(axis=(2, 3), keepdims=True))
        return logits
