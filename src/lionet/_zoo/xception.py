"""Xception, with the structure and state names of timm's `legacy_xception`."""

from collections.abc import Sequence

from lionet import nn
from lionet._engine.core import Tensor
from lionet._zoo.blocks import NamedSequential, conv

_MIDDLE = 728  # channels


def _separable(inputs: int, outputs: int) -> nn.Layer:
    return NamedSequential(conv1=conv(inputs, 3, groups=inputs), pointwise=conv(outputs, 1))


class XceptionBlock(nn.Layer):
    """Separable convolutions to each of `widths`, and a shortcut. One that changes the width halves the size."""

    def __init__(self, inputs: int, widths: Sequence[int], *, start_with_relu: bool = True) -> None:
        super().__init__()
        layers: list[nn.Layer] = []
        for before, after in zip([inputs, *widths], widths, strict=False):
            layers += [nn.ReLU(), _separable(before, after), nn.BatchNorm2d()]
        self.rep = nn.Sequential(*(layers if start_with_relu else layers[1:]))
        self.halves = widths[-1] != inputs
        if self.halves:
            self.rep.append(nn.MaxPool2d(3, stride=2, padding=1))
            self.skip = conv(widths[-1], 1, stride=2)
            self.skipbn = nn.BatchNorm2d()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.rep(x)
        return y + (self.skipbn(self.skip(x)) if self.halves else x)


class Xception(NamedSequential):
    """An entry flow, eight middle blocks and an exit flow, for 299x299 images."""

    def __init__(self, num_classes: int) -> None:
        super().__init__(
            conv1=nn.Conv2d(32, 3, stride=2, bias=False),
            bn1=nn.BatchNorm2d(),
            act1=nn.ReLU(),
            conv2=nn.Conv2d(64, 3, bias=False),
            bn2=nn.BatchNorm2d(),
            act2=nn.ReLU(),
            block1=XceptionBlock(64, (128, 128), start_with_relu=False),
            block2=XceptionBlock(128, (256, 256)),
            block3=XceptionBlock(256, (_MIDDLE, _MIDDLE)),
            **{f"block{number}": XceptionBlock(_MIDDLE, (_MIDDLE,) * 3) for number in range(4, 12)},
            block12=XceptionBlock(_MIDDLE, (_MIDDLE, 1024)),
            conv3=_separable(1024, 1536),
            bn3=nn.BatchNorm2d(),
            act3=nn.ReLU(),
            conv4=_separable(1536, 2048),
            bn4=nn.BatchNorm2d(),
            act4=nn.ReLU(),
            global_pool=nn.GlobalAvgPool2d(),
            fc=nn.Linear(num_classes),
        )
