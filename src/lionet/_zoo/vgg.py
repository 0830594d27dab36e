"""VGG, with torchvision's structure and state names."""

from collections.abc import Sequence

from lionet import nn
from lionet._engine.core import Tensor

DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
WIDTHS = (64, 128, 256, 512, 512)
_HIDDEN = 4096


class VGG(nn.Layer):
    """Five stages of `depths` 3x3 convolutions, each ending in a pool, then three dense layers."""

    def __init__(self, depths: Sequence[int], num_classes: int, *, batch_norm: bool = False) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for width, depth in zip(WIDTHS, depths, strict=True):
            for _ in range(depth):
                self.features.append(nn.Conv2d(width, 3, padding=1))
                if batch_norm:
                    self.features.append(nn.BatchNorm2d())
                self.features.append(nn.ReLU())
            self.features.append(nn.MaxPool2d(2))
        self.avgpool = nn.AdaptiveAvgPool2d(7)
        self.classifier = nn.Sequential(
            *(nn.Linear(_HIDDEN), nn.ReLU(), nn.Dropout(0.5)),
            *(nn.Linear(_HIDDEN), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(num_classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.avgpool(self.features(x)).flatten(1))
        return logits
