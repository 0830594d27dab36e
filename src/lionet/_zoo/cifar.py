"""Apache SINGA's AlexNet and VGG for CIFAR-10. Its third net is a `ResNet` of `SingaBlock`s."""

from lionet import nn
from lionet._engine.core import Tensor
from lionet._zoo import vgg
from lionet._zoo.blocks import NamedSequential


class CifarAlexNet(nn.Layer):
    """Three 5x5 convolutions, each with a pool, and one dense layer."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(32, 5, padding=2)
        self.conv2 = nn.Conv2d(32, 5, padding=2)
        self.conv3 = nn.Conv2d(64, 5, padding=2)
        self.dense = nn.Linear(num_classes)
        self.max_pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.avg_pool = nn.AvgPool2d(3, stride=2, padding=1, count_include_pad=False)
        self.norm = nn.LRN(3, alpha=5e-5)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.max_pool(self.conv1(x)).relu())
        x = self.norm(self.avg_pool(self.conv2(x).relu()))
        x = self.avg_pool(self.conv3(x).relu())
        logits: Tensor = self.dense(x.flatten(1))
        return logits


class CifarVGG(NamedSequential):
    """VGG-16's convolutions with batch norm, and dropout between those of a stage. Then two small dense layers."""

    def __init__(self, num_classes: int) -> None:
        features: list[nn.Layer] = []
        for stage, (width, depth) in enumerate(zip(vgg.WIDTHS, vgg.DEPTHS[16], strict=True)):
            for number in range(1, depth + 1):
                features += [nn.Conv2d(width, 3, padding=1), nn.BatchNorm2d(), nn.ReLU()]
                features.append(nn.MaxPool2d(2) if number == depth else nn.Dropout(0.4 if stage else 0.3))
        hidden = (nn.Flatten(), nn.Dropout(0.5), nn.Linear(512), nn.BatchNorm1d(), nn.ReLU(), nn.Dropout(0.5))
        super().__init__(features=nn.Sequential(*features), hidden=nn.Sequential(*hidden), fc=nn.Linear(num_classes))
