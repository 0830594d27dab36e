"""Where a model's pretrained weights are, how their keys map to ours, and the input that they expect."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from lionet._engine.core import Tensor
from lionet._zoo.mobilenet import V2_STAGES
from lionet.data.transforms import CenterCrop, ColorMode, Compose, Normalize, Resize

StateDict: TypeAlias = dict[str, Tensor]


class PixelFormat(NamedTuple):
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # from 0 to 1, in the order of `mode`
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    mode: str = "RGB"

    @property
    def channels(self) -> int:
        return 1 if self.mode == "L" else 3

    def describe(self) -> str:
        mean, std = (",".join(f"{each:.3g}" for each in numbers) for numbers in (self.mean, self.std))
        return f"{'grey' if self.channels == 1 else self.mode} pixels as (pixel / 255 - {mean}) / {std}"

    def scaling(self) -> Compose:
        return Compose(ColorMode(self.mode), Normalize(self.mean, self.std))


GREY = PixelFormat((0.0,), (1.0,), "L")
INCEPTION = PixelFormat((0.5,), (0.5,))
CAFFE = PixelFormat((104 / 255, 117 / 255, 123 / 255), (1 / 255,), "BGR")
SINGA = PixelFormat(CAFFE.mean[::-1], CAFFE.std)  # with ImageNet's channel means in the place of its mean image


class PretrainedConfig(NamedTuple):
    repository: str | None = None  # on the Hugging Face hub
    pixels: PixelFormat = PixelFormat()
    crop_ratio: float = 0.875  # of a photo's shorter side
    convert_keys: Callable[[StateDict], StateDict] | None = None  # renames the hub's keys, and keeps the model's own

    snapshot_pixels: PixelFormat | None = None  # for weights from a SINGA snapshot, where they differ from `pixels`

    def preprocessing(self, side: int) -> Compose:
        return Compose(Resize(int(side / self.crop_ratio)), CenterCrop(side), self.pixels.scaling())


def _renamed(state: StateDict, layers: dict[str, str]) -> StateDict:
    parts = ((*key.rpartition("."), value) for key, value in state.items())
    return {layers.get(layer, layer) + dot + name: value for layer, dot, name, value in parts}


def vgg_from_timm(state: StateDict) -> StateDict:
    """timm keeps the first two dense layers as convolutions."""
    state = {
        key: value.flatten(1) if key.startswith("pre_logits.") and value.ndim == 4 else value
        for key, value in state.items()
    }
    return _renamed(
        state, {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}
    )


def mobilenet_v2_from_timm(state: StateDict) -> StateDict:
    plain = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
    expanded = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1", "conv_pwl": "2", "bn3": "3"}
    layers = {"conv_stem": "features.0.0", "bn1": "features.0.1", "classifier": "classifier.1"}
    blocks = [(stage, index) for stage, (_, _, depth, _) in enumerate(V2_STAGES) for index in range(depth)]
    for number, (stage, index) in enumerate(blocks, 1):
        for theirs, ours in (expanded if stage else plain).items():
            layers[f"blocks.{stage}.{index}.{theirs}"] = f"features.{number}.conv.{ours}"
    last = f"features.{len(blocks) + 1}"
    return _renamed(state, layers | {"conv_head": f"{last}.0", "bn2": f"{last}.1"})


def drop_auxiliary_heads(state: StateDict) -> StateDict:
    return {key: value for key, value in state.items() if not key.startswith(("AuxLogits.", "loss1/", "loss2/"))}
