"""Inception V3 with torchvision's state names, and V4 with timm's. Neither has its auxiliary head."""

from typing import TypeAlias

from lionet import nn
from lionet._array.elementwise import relu
from lionet._array.shapes import concat
from lionet._engine.core import Tensor
from lionet._layers.windows import PairLike
from lionet._zoo.blocks import Branches, NamedSequential

Branch: TypeAlias = dict[str, nn.Layer | dict[str, nn.Layer]]

_ROW3, _COLUMN3, _ROW7, _COLUMN7 = (1, 3), (3, 1), (1, 7), (7, 1)


class ConvBN(nn.Layer):
    """Convolution, batch norm and ReLU. It keeps the size unless it is `valid` or has a stride."""

    def __init__(self, channels: int, kernel: PairLike = 1, *, stride: int = 1, valid: bool = False) -> None:
        super().__init__()
        padding = "valid" if valid or stride > 1 else "same"
        self.conv = nn.Conv2d(channels, kernel, stride=stride, padding=padding, bias=False)
        self.bn = nn.BatchNorm2d(eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.bn(self.conv(x)))


def _max_pool() -> nn.Layer:
    return nn.MaxPool2d(3, stride=2)


def _avg_pool(count_include_pad: bool) -> nn.Layer:
    return nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=count_include_pad)


class Mixed(nn.Layer):
    """An inception module. Its branches' layers are all direct attributes, to match the pretrained weights' keys.

    A branch is a dict of layers in order. A dict at its end is a fork, whose results are concatenated.
    """

    def __init__(self, *branches: Branch) -> None:
        super().__init__()
        paths = []
        for branch in branches:
            forks = [step if isinstance(step, dict) else {name: step} for name, step in branch.items()]
            paths.append(tuple(map(tuple, forks)))
            for fork in forks:
                for name, layer in fork.items():
                    setattr(self, name, layer)
        self.paths = tuple(paths)

    def forward(self, x: Tensor) -> Tensor:
        ends = []
        for path in self.paths:
            results = [x]
            for fork in path:
                results = [getattr(self, name)(results[0]) for name in fork]
            ends += results
        return concat(ends, axis=1)


def _numbered(name: str, *steps: nn.Layer | tuple[nn.Layer, nn.Layer], first: int = 1) -> Branch:
    """A branch of `name_1`, `name_2`, ... It may end in a pair, which is a fork with the endings a and b."""
    return {
        f"{name}_{at}": {f"{name}_{at}a": step[0], f"{name}_{at}b": step[1]} if isinstance(step, tuple) else step
        for at, step in enumerate(steps, first)
    }


def _v3_pooled(channels: int) -> Branch:
    return {"pool": _avg_pool(count_include_pad=True), "branch_pool": ConvBN(channels)}


def _v3_a(pooled: int) -> Mixed:
    return Mixed(
        {"branch1x1": ConvBN(64)},
        _numbered("branch5x5", ConvBN(48), ConvBN(64, 5)),
        _numbered("branch3x3dbl", ConvBN(64), ConvBN(96, 3), ConvBN(96, 3)),
        _v3_pooled(pooled),
    )


def _v3_reduction_a() -> Mixed:
    return Mixed(
        {"branch3x3": ConvBN(384, 3, stride=2)},
        _numbered("branch3x3dbl", ConvBN(64), ConvBN(96, 3), ConvBN(96, 3, stride=2)),
        {"pool": _max_pool()},
    )


def _v3_b(width: int) -> Mixed:
    double = (ConvBN(width), ConvBN(width, _COLUMN7), ConvBN(width, _ROW7), ConvBN(width, _COLUMN7), ConvBN(192, _ROW7))
    return Mixed(
        {"branch1x1": ConvBN(192)},
        _numbered("branch7x7", ConvBN(width), ConvBN(width, _ROW7), ConvBN(192, _COLUMN7)),
        _numbered("branch7x7dbl", *double),
        _v3_pooled(192),
    )


def _v3_reduction_b() -> Mixed:
    return Mixed(
        _numbered("branch3x3", ConvBN(192), ConvBN(320, 3, stride=2)),
        _numbered("branch7x7x3", ConvBN(192), ConvBN(192, _ROW7), ConvBN(192, _COLUMN7), ConvBN(192, 3, stride=2)),
        {"pool": _max_pool()},
    )


def _v3_c() -> Mixed:
    return Mixed(
        {"branch1x1": ConvBN(320)},
        _numbered("branch3x3", ConvBN(384), (ConvBN(384, _ROW3), ConvBN(384, _COLUMN3))),
        _numbered("branch3x3dbl", ConvBN(448), ConvBN(384, 3), (ConvBN(384, _ROW3), ConvBN(384, _COLUMN3))),
        _v3_pooled(192),
    )


class InceptionV3(NamedSequential):
    """For 299x299 images, and none smaller than 75x75."""

    def __init__(self, num_classes: int) -> None:
        super().__init__(
            Conv2d_1a_3x3=ConvBN(32, 3, stride=2),
            Conv2d_2a_3x3=ConvBN(32, 3, valid=True),
            Conv2d_2b_3x3=ConvBN(64, 3),
            maxpool1=_max_pool(),
            Conv2d_3b_1x1=ConvBN(80),
            Conv2d_4a_3x3=ConvBN(192, 3, valid=True),
            maxpool2=_max_pool(),
            Mixed_5b=_v3_a(32),
            Mixed_5c=_v3_a(64),
            Mixed_5d=_v3_a(64),
            Mixed_6a=_v3_reduction_a(),
            Mixed_6b=_v3_b(128),
            Mixed_6c=_v3_b(160),
            Mixed_6d=_v3_b(160),
            Mixed_6e=_v3_b(192),
            Mixed_7a=_v3_reduction_b(),
            Mixed_7b=_v3_c(),
            Mixed_7c=_v3_c(),
            avgpool=nn.GlobalAvgPool2d(),
            dropout=nn.Dropout(0.5),
            fc=nn.Linear(num_classes),
        )


def _v4_pooled(channels: int) -> nn.Layer:
    return nn.Sequential(_avg_pool(count_include_pad=False), ConvBN(channels))


def _v4_stem() -> list[nn.Layer]:
    return [
        ConvBN(32, 3, stride=2),
        ConvBN(32, 3, valid=True),
        ConvBN(64, 3),
        Branches(maxpool=_max_pool(), conv=ConvBN(96, 3, stride=2)),
        Branches(
            branch0=nn.Sequential(ConvBN(64), ConvBN(96, 3, valid=True)),
            branch1=nn.Sequential(ConvBN(64), ConvBN(64, _ROW7), ConvBN(64, _COLUMN7), ConvBN(96, 3, valid=True)),
        ),
        Branches(conv=ConvBN(192, 3, stride=2), maxpool=_max_pool()),
    ]


def _v4_a() -> nn.Layer:
    return Branches(
        branch0=ConvBN(96),
        branch1=nn.Sequential(ConvBN(64), ConvBN(96, 3)),
        branch2=nn.Sequential(ConvBN(64), ConvBN(96, 3), ConvBN(96, 3)),
        branch3=_v4_pooled(96),
    )


def _v4_reduction_a() -> nn.Layer:
    return Branches(
        branch0=ConvBN(384, 3, stride=2),
        branch1=nn.Sequential(ConvBN(192), ConvBN(224, 3), ConvBN(256, 3, stride=2)),
        branch2=_max_pool(),
    )


def _v4_b() -> nn.Layer:
    return Branches(
        branch0=ConvBN(384),
        branch1=nn.Sequential(ConvBN(192), ConvBN(224, _ROW7), ConvBN(256, _COLUMN7)),
        branch2=nn.Sequential(
            ConvBN(192), ConvBN(192, _COLUMN7), ConvBN(224, _ROW7), ConvBN(224, _COLUMN7), ConvBN(256, _ROW7)
        ),
        branch3=_v4_pooled(128),
    )


def _v4_reduction_b() -> nn.Layer:
    return Branches(
        branch0=nn.Sequential(ConvBN(192), ConvBN(192, 3, stride=2)),
        branch1=nn.Sequential(ConvBN(256), ConvBN(256, _ROW7), ConvBN(320, _COLUMN7), ConvBN(320, 3, stride=2)),
        branch2=_max_pool(),
    )


def _v4_c() -> nn.Layer:
    deep = (ConvBN(384), ConvBN(448, _COLUMN3), ConvBN(512, _ROW3))
    return Mixed(
        {"branch0": ConvBN(256)},
        _numbered("branch1", ConvBN(384), (ConvBN(256, _ROW3), ConvBN(256, _COLUMN3)), first=0),
        _numbered("branch2", *deep, (ConvBN(256, _ROW3), ConvBN(256, _COLUMN3)), first=0),
        {"branch3": _v4_pooled(256)},
    )


class InceptionV4(NamedSequential):
    """For 299x299 images, and none smaller than 75x75."""

    def __init__(self, num_classes: int) -> None:
        blocks = [*[_v4_a] * 4, _v4_reduction_a, *[_v4_b] * 7, _v4_reduction_b, *[_v4_c] * 3]
        super().__init__(
            features=nn.Sequential(*_v4_stem(), *(make() for make in blocks)),
            global_pool=nn.GlobalAvgPool2d(),
            dropout=nn.Dropout(0.2),
            last_linear=nn.Linear(num_classes),
        )
