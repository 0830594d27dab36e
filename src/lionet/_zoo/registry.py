"""The model registry: each name's constructor, training defaults and pretrained weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lionet import nn
from lionet._host.errors import ArgumentError
from lionet._optim.hyperparameters import TrainingDefaults
from lionet._zoo import googlenet, initializers, pretrained, resnet, vgg
from lionet._zoo.cifar import CifarAlexNet, CifarVGG
from lionet._zoo.classic import CNN, MLP, AlexNet
from lionet._zoo.densenet import DenseNet
from lionet._zoo.inception import InceptionV3, InceptionV4
from lionet._zoo.mobilenet import MobileNet, MobileNetV2
from lionet._zoo.pretrained import CAFFE, GREY, INCEPTION, PixelFormat, PretrainedConfig
from lionet._zoo.resnet import BasicBlock, Bottleneck, PreactResNet, ResNet, SingaBlock, WideBottleneck
from lionet._zoo.xception import Xception

_DIGIT_SIDE = 28
_WITHOUT_NORMS = TrainingDefaults(rate_factor=0.05, sgd_rate=0.01, sgd_decay=5e-4)
_FOR_PHOTOS = TrainingDefaults(rate_factor=1 / 3, sgd_decay=1e-4)
_FOR_SMALL_IMAGES = TrainingDefaults("sgd", sgd_rate=0.1, sgd_decay=5e-4)


class ModelSpec(NamedTuple):
    make: Callable[[int], nn.Layer]  # takes the number of classes
    head: str = "fc"  # the name of the layer that gives the logits
    default_classes: int = 1000
    image_size: int = 224  # the side of the input that photos are resized and cropped to
    defaults: TrainingDefaults = _FOR_PHOTOS
    initialize: Callable[[nn.Layer, str], None] | None = None  # for `lionet train`; takes the model and `head`
    pretrained: PretrainedConfig = PretrainedConfig()


def _small(make: Callable[[int], nn.Layer], head: str, image_size: int, defaults: TrainingDefaults) -> ModelSpec:
    pixels = GREY if image_size == _DIGIT_SIDE else PixelFormat()
    return ModelSpec(make, head, 10, image_size, defaults, pretrained=PretrainedConfig(None, pixels, crop_ratio=1))


def _plain(make: Callable[[int], nn.Layer], head: str, image_size: int, config: PretrainedConfig) -> ModelSpec:
    """A deep network in which some or all layers have no batch norm."""
    return ModelSpec(make, head, 1000, image_size, _WITHOUT_NORMS, initializers.kaiming, config)


def _vggs() -> dict[str, ModelSpec]:
    entries = {}
    for ending in ("", "_bn"):
        for layers, depths in vgg.DEPTHS.items():
            name, make = f"vgg{layers}{ending}", partial(vgg.VGG, depths, batch_norm=bool(ending))
            config = PretrainedConfig(f"timm/{name}.tv_in1k", convert_keys=pretrained.vgg_from_timm)
            entries[name] = _plain(make, "classifier.6", 224, config)
    return entries


def _resnets() -> dict[str, ModelSpec]:
    entries = {}
    for layers, depths in resnet.DEPTHS.items():
        name, make = f"resnet{layers}", partial(ResNet, BasicBlock if layers < 50 else Bottleneck, depths)
        config = PretrainedConfig(f"timm/{name}.a1_in1k", crop_ratio=0.95) if layers < 200 else PretrainedConfig()
        entries[name] = ModelSpec(make, pretrained=config)
    for layers in (50, 101):
        name, make = f"wide_resnet{layers}_2", partial(ResNet, WideBottleneck, resnet.DEPTHS[layers])
        entries[name] = ModelSpec(make, pretrained=PretrainedConfig(f"timm/{name}.tv_in1k"))
    entries["addbn_resnet50"] = ModelSpec(partial(ResNet, resnet.AddBnBottleneck, resnet.DEPTHS[50]))
    for layers in (50, 101, 152, 200):
        config = PretrainedConfig(f"timm/resnetv2_{layers}.a1h_in1k" if layers <= 101 else None, INCEPTION, 0.95)
        preact = partial(PreactResNet, resnet.DEPTHS[layers])
        entries[f"preact_resnet{layers}"] = ModelSpec(preact, "head.fc", pretrained=config)
    return entries


def _densenet(layers: int, depths: tuple[int, ...], growth: int = 32) -> dict[str, ModelSpec]:
    name, make = f"densenet{layers}", partial(DenseNet, depths, growth=growth)
    return {name: ModelSpec(make, "classifier", pretrained=PretrainedConfig(f"timm/{name}.tv_in1k"))}


def _cifar_resnet(block: type[BasicBlock], depths: tuple[int, ...], width: int) -> ModelSpec:
    return _small(partial(ResNet, block, depths, width=width, small_images=True), "fc", 32, _FOR_SMALL_IMAGES)


_GOOGLENET = PretrainedConfig(None, CAFFE, convert_keys=pretrained.drop_auxiliary_heads)
_INCEPTION_V3 = PretrainedConfig("timm/inception_v3.tv_in1k", INCEPTION, convert_keys=pretrained.drop_auxiliary_heads)
_INCEPTION_V4 = PretrainedConfig("timm/inception_v4.tf_in1k", INCEPTION)
_XCEPTION = PretrainedConfig("timm/legacy_xception.tf_in1k", INCEPTION, 0.8975)
_MOBILENET_V2 = PretrainedConfig("timm/mobilenetv2_100.ra_in1k", convert_keys=pretrained.mobilenet_v2_from_timm)

_MODELS = {
    "mlp": _small(MLP, "fc2", _DIGIT_SIDE, TrainingDefaults()),
    "cnn": _small(CNN, "fc2", _DIGIT_SIDE, TrainingDefaults()),
    "alexnet": _plain(AlexNet, "ip8", 227, PretrainedConfig(snapshot_pixels=pretrained.SINGA)),
    **_vggs(),
    **_resnets(),
    **_densenet(121, (6, 12, 24, 16)),
    **_densenet(161, (6, 12, 36, 24), growth=48),
    **_densenet(169, (6, 12, 32, 32)),
    **_densenet(201, (6, 12, 48, 32)),
    "googlenet": _plain(googlenet.GoogLeNet, googlenet.HEAD, 224, _GOOGLENET),
    "inception_v3": ModelSpec(InceptionV3, image_size=299, pretrained=_INCEPTION_V3),
    "inception_v4": ModelSpec(InceptionV4, "last_linear", image_size=299, pretrained=_INCEPTION_V4),
    "xception": ModelSpec(Xception, image_size=299, pretrained=_XCEPTION),
    "mobilenet": ModelSpec(MobileNet),
    "mobilenet_v2": ModelSpec(MobileNetV2, "classifier.1", pretrained=_MOBILENET_V2),
    "resnet18-cifar": _cifar_resnet(BasicBlock, (2, 2, 2, 2), 64),
    "resnet20": _cifar_resnet(BasicBlock, (3, 3, 3), 16),
    "alexnet-cifar": _small(CifarAlexNet, "dense", 32, TrainingDefaults()),
    "vgg-cifar": _small(CifarVGG, "fc", 32, _FOR_PHOTOS),
    "resnet-cifar": _cifar_resnet(SingaBlock, (3, 3, 3), 16),
}


def names() -> list[str]:
    """The model names that `create` accepts."""
    return list(_MODELS)


def look_up(name: str) -> ModelSpec:
    if not isinstance(name, str) or name not in _MODELS:
        raise ArgumentError(f"there is no model {name!r}; choose from {', '.join(_MODELS)}")
    return _MODELS[name]
