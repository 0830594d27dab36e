"""The levels of `lionet train --augment`, and the steps that bring an image to the model's size at each."""

import enum
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lionet._data.layouts.cifar import CifarImages
from lionet._data.transforms.base import Transform
from lionet._data.transforms.crops import Size, as_size
from lionet._tools.sources import Labelled
from lionet.data.transforms import (
    CenterCrop,
    CutMix,
    MixUp,
    RandAugment,
    RandomCrop,
    RandomErasing,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)

_SHIFT_FRACTION, _PADDING_FRACTION = 1 / 16, 1 / 8  # of the shorter side, each way
_MIN_AREA = 0.35  # of a photo. The usual 0.08 needs far more epochs
_ERASED_SHARE, _MIXUP_ALPHA, _CUTMIX_ALPHA = 0.25, 0.2, 1.0
_CIFAR_10 = {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"}
_WORDNET_ID = re.compile(r"n\d{8}")


class AugmentLevel(enum.IntEnum):
    """In increasing strength. Levels above SHIFT destroy classes that depend on size, shape or direction."""

    NONE = enum.auto()
    SHIFT = enum.auto()
    CROP = enum.auto()
    FLIP = enum.auto()
    STRONG = enum.auto()
    MIX = enum.auto()


def is_recognised(dataset: Labelled) -> bool:
    """Whether it is CIFAR or a part of ImageNet, whose classes are known to be invariant to crops and flips."""
    classes = dataset.classes
    return isinstance(dataset, CifarImages) or set(classes) == _CIFAR_10 or all(map(_WORDNET_ID.fullmatch, classes))


def batch_mixes() -> list[MixUp | CutMix]:
    """At the level MIX, each batch gets one of them."""
    return [MixUp(alpha=_MIXUP_ALPHA), CutMix(alpha=_CUTMIX_ALPHA)]


class Geometry(NamedTuple):
    """How an image gets the model's size: resized and cropped, or as a whole."""

    size: tuple[int, int]
    before_crop: Size | None = None  # None for the whole image
    fits: bool = False  # whether all images have that size already
    resize: Callable[[Size], Resize] = Resize

    def steps(self, level: AugmentLevel, scaling: Sequence[Transform]) -> list[Transform]:
        sizing = self._whole(level) if self.before_crop is None else self._cropped(self.before_crop, level)
        flips = [RandomFlip()] if level >= AugmentLevel.FLIP else []
        if level < AugmentLevel.STRONG:
            return [*sizing, *flips, *scaling]
        return [*sizing, *flips, RandAugment(), *scaling, RandomErasing(_ERASED_SHARE)]

    def describe(self, level: AugmentLevel) -> str:
        part = "pixels" if self.before_crop is None else "crops"
        changes = {
            AugmentLevel.NONE: "no augmentation",
            AugmentLevel.SHIFT: "small shifts (--augment adds crops and flips)",
            AugmentLevel.CROP: "random crops",
            AugmentLevel.FLIP: "random crops and flips",
            AugmentLevel.STRONG: "random crops, flips, RandAugment and erasing",
            AugmentLevel.MIX: "random crops, flips, RandAugment, erasing, mixup and CutMix",
        }
        return f"{self.size[0]}x{self.size[1]} {part}, {changes[level]}"

    def _whole(self, level: AugmentLevel) -> list[Transform]:
        resize = [] if self.fits else [self.resize(self.size)]
        padding = int(min(self.size) * (_PADDING_FRACTION if level >= AugmentLevel.CROP else _SHIFT_FRACTION))
        return [*resize, *([RandomCrop(self.size, padding)] if padding and level >= AugmentLevel.SHIFT else [])]

    def _cropped(self, before_crop: Size, level: AugmentLevel) -> list[Transform]:
        if level >= AugmentLevel.CROP:
            return [RandomResizedCrop(self.size, scale=(_MIN_AREA, 1.0))]
        if level == AugmentLevel.NONE:
            return [self.resize(before_crop), CenterCrop(self.size)]
        margin = 2 * int(min(self.size) * _SHIFT_FRACTION)
        height, width = (min(side + margin, limit) for side, limit in zip(self.size, as_size(before_crop), strict=True))
        return [self.resize(before_crop), CenterCrop((height, width)), RandomCrop(self.size)]
