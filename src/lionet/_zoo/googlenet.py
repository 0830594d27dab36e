"""GoogLeNet as Caffe published it, under its layers' names and without the auxiliary heads."""

from lionet import nn
from lionet._array.elementwise import relu
from lionet._array.shapes import concat
from lionet._engine.core import Tensor

_KERNELS = {"1x1": 1, "3x3_reduce": 1, "3x3": 3, "5x5_reduce": 1, "5x5": 5, "pool_proj": 1}
_MODULES = {  # the channels of each of those convolutions
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
HEAD = "loss3/classifier"


class GoogLeNet(nn.Layer):
    """A stem and nine inception modules, with LRN and no batch norm."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self._add("conv1/7x7_s2", 64, 7, stride=2)
        self._add("conv2/3x3_reduce", 64, 1)
        self._add("conv2/3x3", 192, 3)
        for module, widths in _MODULES.items():
            for (branch, kernel), width in zip(_KERNELS.items(), widths, strict=True):
                self._add(f"inception_{module}/{branch}", width, kernel)
        setattr(self, HEAD, nn.Linear(num_classes))
        self.halve = nn.MaxPool2d(3, stride=2, ceil_mode=True)
        self.spread = nn.MaxPool2d(3, stride=1, padding=1)
        self.norm = nn.LRN(5, alpha=1e-4, beta=0.75, k=1.0)
        self.dropout = nn.Dropout(0.4)

    def _add(self, name: str, channels: int, kernel: int, stride: int = 1) -> None:
        setattr(self, name, nn.Conv2d(channels, kernel, stride=stride, padding=kernel // 2))

    def _conv_relu(self, x: Tensor, group: str, *names: str) -> Tensor:
        for name in names:
            x = relu(getattr(self, f"{group}/{name}")(x))
        return x

    def _inception(self, x: Tensor, group: str) -> Tensor:
        branches = [
            self._conv_relu(x, group, "1x1"),
            self._conv_relu(x, group, "3x3_reduce", "3x3"),
            self._conv_relu(x, group, "5x5_reduce", "5x5"),
            self._conv_relu(self.spread(x), group, "pool_proj"),
        ]
        return concat(branches, axis=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.halve(self._conv_relu(x, "conv1", "7x7_s2")))
        x = self.norm(self._conv_relu(x, "conv2", "3x3_reduce", "3x3"))
        for module in _MODULES:
            x = self._inception(self.halve(x) if module.endswith("a") else x, f"inception_{module}")
        logits: Tensor = getattr(self, HEAD)(self.dropout(x.mean(axis=(2, 3))))
        return logits
