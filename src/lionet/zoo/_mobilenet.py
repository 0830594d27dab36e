"""MobileNet V1."""

from lionet import nn
from lionet._array.elementwise import relu
from lionet._engine.core.tensor import Tensor

_STEM_CHANNELS = 32
_BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))


class SeparableBlock(nn.Layer):
    """A 3x3 convolution of each channel by itself, then a 1x1 that mixes them."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(inputs, 3, stride=stride, padding=1, groups=inputs, bias=False)
        self.bn1 = nn.BatchNorm2d()
        self.pointwise = nn.Conv2d(outputs, 1, bias=False)
        self.bn2 = nn.BatchNorm2d()

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.depthwise(x)))
        return relu(self.bn2(self.pointwise(x)))


class MobileNet(nn.Layer):
    """A strided stem and thirteen depthwise-separable blocks."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(_STEM_CHANNELS, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d()
        blocks, inputs = [], _STEM_CHANNELS
        for outputs, stride in _BLOCKS:
            blocks.append(SeparableBlock(inputs, outputs, stride))
            inputs = outputs
        self.blocks = nn.Sequential(*blocks)
        self.fc = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(relu(self.bn1(self.conv1(x))))
        logits: Tensor = self.fc(x.mean(axis=(2, 3)))
        return logits
