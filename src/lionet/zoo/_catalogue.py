"""Every model's name, and how it is made."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lionet import nn
from lionet._host.errors import ArgumentError
from lionet.optim._habits import Habits
from lionet.zoo import _googlenet, _published, _resnet, _starts, _vgg
from lionet.zoo._cifar import CifarAlexNet, CifarVGG
from lionet.zoo._classic import CNN, MLP, AlexNet
from lionet.zoo._densenet import DenseNet
from lionet.zoo._inception import InceptionV3, InceptionV4
from lionet.zoo._mobilenet import MobileNet, MobileNetV2
from lionet.zoo._published import AROUND_ZERO, CAFFE, GREY, Pixels, Published
from lionet.zoo._resnet import BasicBlock, Bottleneck, PreactResNet, ResNet, SingaBlock, WideBottleneck
from lionet.zoo._xception import Xception

_DIGIT_SIDE = 28
_WITHOUT_NORMS = Habits(rate_factor=0.05, sgd_rate=0.01, sgd_decay=5e-4)
_FOR_PHOTOS = Habits(rate_factor=1 / 3, sgd_decay=1e-4)
_FOR_SMALL_IMAGES = Habits("sgd", sgd_rate=0.1, sgd_decay=5e-4)


class Entry(NamedTuple):
    make: Callable[[int], nn.Layer]  # given the number of classes
    head: str = "fc"  # the name of the layer that gives the logits
    usual_classes: int = 1000
    image_size: int = 224  # to which photos are brought
    habits: Habits = _FOR_PHOTOS
    start: Callable[[nn.Layer, str], None] | None = None  # sets the first weights for `lionet train`, given the head
    published: Published = Published()


def _small(make: Callable[[int], nn.Layer], head: str, image_size: int, habits: Habits) -> Entry:
    pixels = GREY if image_size == _DIGIT_SIDE else Pixels()
    return Entry(make, head, 10, image_size, habits, published=Published(None, pixels, crop_share=1))


def _plain(make: Callable[[int], nn.Layer], head: str, image_size: int, published: Published) -> Entry:
    """A deep network with layers that no batch norm follows."""
    return Entry(make, head, 1000, image_size, _WITHOUT_NORMS, _starts.he_scale, published)


def _vggs() -> dict[str, Entry]:
    entries = {}
    for ending in ("", "_bn"):
        for layers, depths in _vgg.DEPTHS.items():
            name, make = f"vgg{layers}{ending}", partial(_vgg.VGG, depths, batch_norm=bool(ending))
            published = Published(f"timm/{name}.tv_in1k", translate=_published.vgg_from_timm)
            entries[name] = _plain(make, "classifier.6", 224, published)
    return entries


def _resnets() -> dict[str, Entry]:
    entries = {}
    for layers, depths in _resnet.DEPTHS.items():
        published = Published(f"timm/resnet{layers}.a1_in1k", crop_share=0.95) if layers < 200 else Published()
        make = partial(ResNet, BasicBlock if layers < 50 else Bottleneck, depths)
        entries[f"resnet{layers}"] = Entry(make, published=published)
    for layers in (50, 101):
        name, make = f"wide_resnet{layers}_2", partial(ResNet, WideBottleneck, _resnet.DEPTHS[layers])
        entries[name] = Entry(make, published=Published(f"timm/{name}.tv_in1k"))
    entries["addbn_resnet50"] = Entry(partial(ResNet, _resnet.AddBnBottleneck, _resnet.DEPTHS[50]))
    for layers in (50, 101, 152, 200):
        published = Published(f"timm/resnetv2_{layers}.a1h_in1k" if layers <= 101 else None, AROUND_ZERO, 0.95)
        preact = partial(PreactResNet, _resnet.DEPTHS[layers])
        entries[f"preact_resnet{layers}"] = Entry(preact, "head.fc", published=published)
    return entries


def _densenet(layers: int, depths: tuple[int, ...], growth: int = 32) -> dict[str, Entry]:
    name, make = f"densenet{layers}", partial(DenseNet, depths, growth=growth)
    return {name: Entry(make, "classifier", published=Published(f"timm/{name}.tv_in1k"))}


def _cifar_resnet(block: type[BasicBlock], depths: tuple[int, ...], width: int) -> Entry:
    return _small(partial(ResNet, block, depths, width=width, small_images=True), "fc", 32, _FOR_SMALL_IMAGES)


_GOOGLENET = Published(None, CAFFE, translate=_published.without_auxiliary_heads)
_INCEPTION_V3 = Published("timm/inception_v3.tv_in1k", AROUND_ZERO, translate=_published.without_auxiliary_heads)
_INCEPTION_V4 = Published("timm/inception_v4.tf_in1k", AROUND_ZERO)
_XCEPTION = Published("timm/legacy_xception.tf_in1k", AROUND_ZERO, 0.8975)
_MOBILENET_V2 = Published("timm/mobilenetv2_100.ra_in1k", translate=_published.mobilenet_v2_from_timm)

_MODELS = {
    "mlp": _small(MLP, "fc2", _DIGIT_SIDE, Habits()),
    "cnn": _small(CNN, "fc2", _DIGIT_SIDE, Habits()),
    "alexnet": _plain(AlexNet, "ip8", 227, Published()),
    **_vggs(),
    **_resnets(),
    **_densenet(121, (6, 12, 24, 16)),
    **_densenet(161, (6, 12, 36, 24), growth=48),
    **_densenet(169, (6, 12, 32, 32)),
    **_densenet(201, (6, 12, 48, 32)),
    "googlenet": _plain(_googlenet.GoogLeNet, _googlenet.HEAD, 224, _GOOGLENET),
    "inception_v3": Entry(InceptionV3, image_size=299, published=_INCEPTION_V3),
    "inception_v4": Entry(InceptionV4, "last_linear", image_size=299, published=_INCEPTION_V4),
    "xception": Entry(Xception, image_size=299, published=_XCEPTION),
    "mobilenet": Entry(MobileNet),
    "mobilenet_v2": Entry(MobileNetV2, "classifier.1", published=_MOBILENET_V2),
    "resnet18-cifar": _cifar_resnet(BasicBlock, (2, 2, 2, 2), 64),
    "resnet20": _cifar_resnet(BasicBlock, (3, 3, 3), 16),
    "alexnet-cifar": _small(CifarAlexNet, "dense", 32, Habits()),
    "vgg-cifar": _small(CifarVGG, "fc", 32, _FOR_PHOTOS),
    "resnet-cifar": _cifar_resnet(SingaBlock, (3, 3, 3), 16),
}


def names() -> list[str]:
    """The names that `create` takes."""
    return list(_MODELS)


def look_up(name: str) -> Entry:
    if not isinstance(name, str) or name not in _MODELS:
        raise ArgumentError(f"there is no model {name!r}; choose from {', '.join(_MODELS)}")
    return _MODELS[name]
