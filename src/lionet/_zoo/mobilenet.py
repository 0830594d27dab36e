"""MobileNet V1, and V2 with torchvision's structure and state names."""

from lionet import nn
from lionet._array.elementwise import relu
from lionet._engine.core import Tensor
from lionet._zoo.blocks import conv

_STEM_CHANNELS = 32
_BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
# Of each stage: the expansion, the channels, the number of blocks, and the stride of the first.
V2_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
_V2_FEATURES = 1280


class SeparableBlock(nn.Layer):
    """A 3x3 depthwise convolution, then a 1x1 pointwise convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.depthwise = conv(inputs, 3, stride, groups=inputs)
        self.bn1 = nn.BatchNorm2d()
        self.pointwise = conv(outputs, 1)
        self.bn2 = nn.BatchNorm2d()

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.depthwise(x)))
        return relu(self.bn2(self.pointwise(x)))


class MobileNet(nn.Layer):
    """A strided stem and thirteen depthwise-separable blocks."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv1 = conv(_STEM_CHANNELS, 3, stride=2)
        self.bn1 = nn.BatchNorm2d()
        self.blocks, inputs = nn.Sequential(), _STEM_CHANNELS
        for outputs, stride in _BLOCKS:
            self.blocks.append(SeparableBlock(inputs, outputs, stride))
            inputs = outputs
        self.fc = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(relu(self.bn1(self.conv1(x))))
        logits: Tensor = self.fc(x.mean(axis=(2, 3)))
        return logits


def _conv_bn_relu6(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(), nn.ReLU6())


class InvertedResidual(nn.Layer):
    """A 1x1 expansion, a 3x3 depthwise convolution and a 1x1 projection, with a residual if the shape is unchanged."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        expand = [_conv_bn_relu6(conv(hidden, 1))] if expansion > 1 else []
        self.conv = nn.Sequential(
            *expand, _conv_bn_relu6(conv(hidden, 3, stride, groups=hidden)), conv(outputs, 1), nn.BatchNorm2d()
        )
        self.is_residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        return x + y if self.is_residual else y


class MobileNetV2(nn.Layer):
    """A strided stem, seventeen inverted residual blocks and a wide 1x1."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(_conv_bn_relu6(conv(_STEM_CHANNELS, 3, stride=2)))
        inputs = _STEM_CHANNELS
        for expansion, outputs, depth, stride in V2_STAGES:
            for index in range(depth):
                self.features.append(InvertedResidual(inputs, outputs, 1 if index else stride, expansion))
                inputs = outputs
        self.features.append(_conv_bn_relu6(conv(_V2_FEATURES, 1)))
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(num_classes))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(x).mean(axis=(2, 3)))
        return logits
