"""Every model's name, and how it is made."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lionet import nn
from lionet._array.operands import as_integer
from lionet._host.errors import ArgumentError
from lionet.zoo._classic import CNN, MLP, AlexNet
from lionet.zoo._mobilenet import MobileNet
from lionet.zoo._resnet import BasicBlock, Bottleneck, ResNet


class _Entry(NamedTuple):
    make: Callable[[int], nn.Layer]  # given the number of classes
    usual_classes: int


_MODELS = {
    "mlp": _Entry(MLP, 10),
    "cnn": _Entry(CNN, 10),
    "alexnet": _Entry(AlexNet, 1000),
    "mobilenet": _Entry(MobileNet, 1000),
    "resnet18": _Entry(partial(ResNet, BasicBlock, (2, 2, 2, 2)), 1000),
    "resnet34": _Entry(partial(ResNet, BasicBlock, (3, 4, 6, 3)), 1000),
    "resnet50": _Entry(partial(ResNet, Bottleneck, (3, 4, 6, 3)), 1000),
    "resnet101": _Entry(partial(ResNet, Bottleneck, (3, 4, 23, 3)), 1000),
    "resnet152": _Entry(partial(ResNet, Bottleneck, (3, 8, 36, 3)), 1000),
    "resnet18-cifar": _Entry(partial(ResNet, BasicBlock, (2, 2, 2, 2), small_images=True), 10),
    "resnet20": _Entry(partial(ResNet, BasicBlock, (3, 3, 3), width=16, small_images=True), 10),
}


def names() -> list[str]:
    """The names that `create` takes."""
    return list(_MODELS)


def create(name: str, num_classes: int | None = None, pretrained: bool = False) -> nn.Layer:
    """A new network from images (batch, channels, height, width) to logits (batch, num_classes).

    Channels and image size come from its first call. `num_classes` defaults to that of the data set for which
    the network was designed.
    """
    if name not in _MODELS:
        raise ArgumentError(f"there is no model {name!r}; choose from {', '.join(_MODELS)}")
    if pretrained:
        raise ArgumentError(
            f"Lionet has no pretrained weights for {name}. With a safetensors file of your own, "
            "use model.load_state_dict(ln.load(path))."
        )
    entry = _MODELS[name]
    classes = entry.usual_classes if num_classes is None else as_integer(num_classes, "num_classes")
    if classes < 1:
        raise ArgumentError(f"num_classes must be 1 or more, not {classes}")
    return entry.make(classes)
