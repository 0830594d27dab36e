"""DenseNet, with torchvision's structure and state names."""

from collections.abc import Sequence

from lionet import nn
from lionet._array.elementwise import relu
from lionet._array.shapes import concat
from lionet._engine.core import Tensor
from lionet._zoo.blocks import NamedSequential, conv


class DenseLayer(nn.Layer):
    """Computes `growth` new channels from all earlier ones, and concatenates them to its input."""

    def __init__(self, growth: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d()
        self.conv1 = conv(4 * growth, 1)
        self.norm2 = nn.BatchNorm2d()
        self.conv2 = conv(growth, 3)

    def forward(self, x: Tensor) -> Tensor:
        bottleneck = self.conv1(relu(self.norm1(x)))
        return concat([x, self.conv2(relu(self.norm2(bottleneck)))], axis=1)


def _transition(channels: int) -> NamedSequential:
    return NamedSequential(norm=nn.BatchNorm2d(), relu=nn.ReLU(), conv=conv(channels, 1), pool=nn.AvgPool2d(2))


class DenseNet(nn.Layer):
    """A stem, then blocks of `depths` dense layers. Between blocks, the channels and the size are halved."""

    def __init__(self, depths: Sequence[int], num_classes: int, *, growth: int = 32) -> None:
        super().__init__()
        channels = 2 * growth
        parts = {
            "conv0": conv(channels, 7, stride=2),
            "norm0": nn.BatchNorm2d(),
            "relu0": nn.ReLU(),
            "pool0": nn.MaxPool2d(3, stride=2, padding=1),
        }
        for number, depth in enumerate(depths, 1):
            layers = {f"denselayer{at + 1}": DenseLayer(growth) for at in range(depth)}
            parts[f"denseblock{number}"] = NamedSequential(**layers)
            if number < len(depths):
                channels = (channels + depth * growth) // 2
                parts[f"transition{number}"] = _transition(channels)
        self.features = NamedSequential(**parts, norm5=nn.BatchNorm2d())
        self.classifier = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(relu(self.features(x)).mean(axis=(2, 3)))
        return logits
