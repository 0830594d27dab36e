"""The zoo's models written again in PyTorch, with the same state names."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn


def create(name: str, classes: int, sample_shape: Sequence[int]) -> Any:
    """A twin for samples of that shape. Its weights are left for the caller to fill."""
    model = _TWINS[name](classes)
    with torch.no_grad():
        model.eval()(torch.zeros(1, *sample_shape))  # gives the lazy modules their input sizes
    return model.train()


def _chain(**modules: Any) -> Any:
    return nn.Sequential(OrderedDict(modules))


def _relu() -> Any:
    return nn.ReLU(inplace=True)


def _conv(channels: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    return nn.LazyConv2d(channels, kernel, stride, kernel // 2, groups=groups, bias=False)


def _conv_norm(number: int, channels: int, kernel: int, stride: int = 1, relu: bool = True) -> dict[str, Any]:
    modules = {f"conv{number}": _conv(channels, kernel, stride), f"bn{number}": nn.BatchNorm2d(channels)}
    return modules | ({f"relu{number}": _relu()} if relu else {})


def _pooled_head(classes: int) -> dict[str, Any]:
    return {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.LazyLinear(classes)}


def _mlp(classes: int) -> Any:
    return _chain(flatten=nn.Flatten(), fc1=nn.LazyLinear(100), relu=_relu(), fc2=nn.Linear(100, classes))


def _cnn(classes: int) -> Any:
    return _chain(
        conv1=nn.LazyConv2d(20, 5),
        after1=nn.Sequential(_relu(), nn.MaxPool2d(2)),
        conv2=nn.Conv2d(20, 50, 5),
        after2=nn.Sequential(_relu(), nn.MaxPool2d(2), nn.Flatten()),
        fc1=nn.LazyLinear(500),
        relu=_relu(),
        fc2=nn.Linear(500, classes),
    )


def _alexnet(classes: int) -> Any:
    pool, norm = nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5, alpha=1e-4, beta=0.75, k=1.0)
    return _chain(
        conv1=nn.LazyConv2d(96, 11, 4),
        after1=nn.Sequential(_relu(), pool, norm),
        conv2=nn.Conv2d(96, 256, 5, padding=2),
        after2=nn.Sequential(_relu(), pool, norm),
        conv3=nn.Conv2d(256, 384, 3, padding=1),
        after3=_relu(),
        conv4=nn.Conv2d(384, 384, 3, padding=1),
        after4=_relu(),
        conv5=nn.Conv2d(384, 256, 3, padding=1),
        after5=nn.Sequential(_relu(), pool, nn.Flatten()),
        ip6=nn.LazyLinear(4096),
        after6=nn.Sequential(_relu(), nn.Dropout(0.5)),
        ip7=nn.Linear(4096, 4096),
        after7=nn.Sequential(_relu(), nn.Dropout(0.5)),
        ip8=nn.Linear(4096, classes),
    )


def _mobilenet(classes: int) -> Any:
    blocks, inputs = [], 32
    for outputs in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        block = _chain(
            depthwise=_conv(inputs, 3, stride=2 if outputs > inputs > 32 else 1, groups=inputs),
            bn1=nn.BatchNorm2d(inputs),
            relu1=_relu(),
            pointwise=_conv(outputs, 1),
            bn2=nn.BatchNorm2d(outputs),
            relu2=_relu(),
        )
        blocks.append(block)
        inputs = outputs
    return _chain(**_conv_norm(1, 32, 3, stride=2), blocks=nn.Sequential(*blocks), **_pooled_head(classes))


class _Residual(nn.Module):  # type: ignore[misc]  # PyTorch is optional, so its types are not read
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            branch = _conv_norm(1, width, 1) | _conv_norm(2, width, 3, stride)
            branch |= _conv_norm(3, self.outputs, 1, relu=False)
        else:
            branch = _conv_norm(1, width, 3, stride) | _conv_norm(2, width, 3, relu=False)
        for name, module in branch.items():
            self.add_module(name, module)
        self.branch = list(branch.values())
        self.downsample = None
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(_conv(self.outputs, 1, stride), nn.BatchNorm2d(self.outputs))

    def forward(self, x: Any) -> Any:
        y = x
        for module in self.branch:
            y = module(y)
        y += x if self.downsample is None else self.downsample(x)
        return y.relu_()


def _resnet(depths: Sequence[int], classes: int, bottleneck: bool = False, small_images: bool = False) -> Any:
    if small_images:
        modules = _conv_norm(1, 64, 3)
    else:
        modules = _conv_norm(1, 64, 7, stride=2) | {"maxpool": nn.MaxPool2d(3, 2, 1)}
    inputs = 64
    for stage, depth in enumerate(depths):
        blocks = modules[f"layer{stage + 1}"] = nn.Sequential()
        for place in range(depth):
            blocks.append(_Residual(inputs, 64 << stage, 2 if stage and not place else 1, bottleneck))
            inputs = blocks[-1].outputs
    return _chain(**modules, **_pooled_head(classes))


_TWINS: dict[str, Any] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "alexnet": _alexnet,
    "mobilenet": _mobilenet,
    "resnet18": partial(_resnet, (2, 2, 2, 2)),
    "resnet18-cifar": partial(_resnet, (2, 2, 2, 2), small_images=True),
    "resnet50": partial(_resnet, (3, 4, 6, 3), bottleneck=True),
}
