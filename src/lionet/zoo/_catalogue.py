"""Every model's name, and how it is made."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lionet import nn
from lionet._array.operands import as_integer
from lionet._host.errors import ArgumentError
from lionet.optim._habits import Habits
from lionet.zoo import _starts
from lionet.zoo._classic import CNN, MLP, AlexNet
from lionet.zoo._mobilenet import MobileNet
from lionet.zoo._resnet import BasicBlock, Bottleneck, ResNet


class Entry(NamedTuple):
    make: Callable[[int], nn.Layer]  # given the number of classes
    usual_classes: int
    image_size: int  # to which photos are brought
    habits: Habits = Habits()
    start: Callable[[nn.Layer], None] | None = None  # sets the first weights for `lionet train`


_WITHOUT_NORMS = Habits(rate_factor=0.05, sgd_rate=0.01, sgd_decay=5e-4)
_FOR_PHOTOS = Habits(rate_factor=1 / 3, sgd_decay=1e-4)
_FOR_SMALL_IMAGES = Habits("sgd", sgd_rate=0.1, sgd_decay=5e-4)


_MODELS = {
    "mlp": Entry(MLP, 10, 28),
    "cnn": Entry(CNN, 10, 28),
    "alexnet": Entry(AlexNet, 1000, 227, _WITHOUT_NORMS, _starts.alexnet),
    "mobilenet": Entry(MobileNet, 1000, 224, _FOR_PHOTOS),
    "resnet18": Entry(partial(ResNet, BasicBlock, (2, 2, 2, 2)), 1000, 224, _FOR_PHOTOS),
    "resnet34": Entry(partial(ResNet, BasicBlock, (3, 4, 6, 3)), 1000, 224, _FOR_PHOTOS),
    "resnet50": Entry(partial(ResNet, Bottleneck, (3, 4, 6, 3)), 1000, 224, _FOR_PHOTOS),
    "resnet101": Entry(partial(ResNet, Bottleneck, (3, 4, 23, 3)), 1000, 224, _FOR_PHOTOS),
    "resnet152": Entry(partial(ResNet, Bottleneck, (3, 8, 36, 3)), 1000, 224, _FOR_PHOTOS),
    "resnet18-cifar": Entry(partial(ResNet, BasicBlock, (2, 2, 2, 2), small_images=True), 10, 32, _FOR_SMALL_IMAGES),
    "resnet20": Entry(partial(ResNet, BasicBlock, (3, 3, 3), width=16, small_images=True), 10, 32, _FOR_SMALL_IMAGES),
}


def names() -> list[str]:
    """The names that `create` takes."""
    return list(_MODELS)


def look_up(name: str) -> Entry:
    if name not in _MODELS:
        raise ArgumentError(f"there is no model {name!r}; choose from {', '.join(_MODELS)}")
    return _MODELS[name]


def create(name: str, num_classes: int | None = None, pretrained: bool = False) -> nn.Layer:
    """A new network from images (batch, channels, height, width) to logits (batch, num_classes).

    Channels and image size come from its first call. `num_classes` defaults to that of the data set for which
    the network was designed.
    """
    entry = look_up(name)
    if pretrained:
        raise ArgumentError(
            f"Lionet has no pretrained weights for {name}. With a safetensors file of your own, "
            "use model.load_state_dict(ln.load(path))."
        )
    classes = entry.usual_classes if num_classes is None else as_integer(num_classes, "num_classes")
    if classes < 1:
        raise ArgumentError(f"num_classes must be 1 or more, not {classes}")
    model = entry.make(classes)
    vars(model).update(_origin=(name, classes), _habits=entry.habits)  # for `fit`: what to save it as, how to train it
    return model
