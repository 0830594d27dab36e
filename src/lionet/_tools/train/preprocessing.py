"""How `lionet train` chooses its preprocessing, from statistics of the training images."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lionet._data.datasets import ImageDataset, resizing_of, task_of
from lionet._data.transforms.base import Transform
from lionet._data.transforms.crops import Size
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError
from lionet._inference.pixels import CROP_RATIO, scaling_steps, split_at_last_resize
from lionet._tools.sources import Labelled
from lionet._tools.train.augmentation import AugmentLevel, Geometry
from lionet.data.transforms import (
    CenterCrop,
    Compose,
    Normalize,
    RandomCrop,
    RandomFlip,
    Resize,
    SubtractMean,
    TenCrop,
)

SMALL = 64  # pixels a side, up to which images of one size keep it
_SAMPLED_IMAGES = 256
_SAMPLED_SIDE = 64  # pixels of each, about
_SINGA_SIDE, _SINGA_CROP = 256, 227


class Preprocessing(NamedTuple):
    train: Compose | None
    test: Compose | None
    description: str


class _ImageStatistics(NamedTuple):
    size: tuple[int, int] | None  # if all have the same
    is_grey: bool
    mean: list[float]  # of each channel, from 0 to 1
    std: list[float]

    @property
    def small_size(self) -> tuple[int, int] | None:
        """The size of images that are all alike and too small to be photos."""
        return self.size if self.size is not None and max(self.size) <= SMALL else None


class AugmentPolicy(NamedTuple):
    """What decides the level of augmentation."""

    requested: AugmentLevel | None = None
    is_recognised: bool = False  # as a set whose classes are invariant to crops and flips

    def level(self, *, shifts_help: bool = True) -> AugmentLevel:
        default = AugmentLevel.SHIFT if shifts_help else AugmentLevel.NONE
        return self.requested or (AugmentLevel.FLIP if self.is_recognised else default)


def choose(dataset: Labelled, model_size: int, image_size: int | None, augment: AugmentPolicy) -> Preprocessing:
    """For training from scratch. Photos get `model_size`, unless there is an `image_size`."""
    if not isinstance(dataset, ImageDataset):
        if image_size is not None or augment.requested not in (None, AugmentLevel.NONE):
            flag = "--augment" if image_size is None else "--image-size"
            raise ArgumentError(f"{flag} is for images, but the data set holds rows of numbers")
        return Preprocessing(None, None, "")
    statistics = _statistics(dataset)
    normalize = Normalize(statistics.mean, statistics.std)
    if statistics.small_size is None:
        side = image_size or model_size
        if task_of(dataset) == "segmentation":  # a crop would leave a part of each test mask unscored
            return _pipelines(Geometry((side, side)), augment.level(shifts_help=False), [normalize])
        return _pipelines(Geometry((side, side), round(side / CROP_RATIO)), augment.level(), [normalize])
    size = statistics.small_size if image_size is None else (image_size, image_size)
    geometry = Geometry(size, fits=dataset.image_shape is not None and dataset.image_shape[:2] == size)
    if statistics.is_grey:  # mostly digits and letters, which have been centred
        return _pipelines(geometry, augment.level(shifts_help=False), [])
    return _pipelines(geometry, augment.level(), [normalize])


def for_pretrained(
    dataset: ImageDataset, scaling: Sequence[Transform], side: int, crop_ratio: float, augment: AugmentPolicy
) -> Preprocessing:
    """For fine-tuning: all images get the size and the `scaling` that the weights were trained with."""
    if _statistics(dataset).small_size is None:
        return _pipelines(Geometry((side, side), int(side / crop_ratio)), augment.level(), scaling)
    return _pipelines(Geometry((side, side)), augment.level(shifts_help=False), scaling)


def as_in_run(
    dataset: ImageDataset, steps: Sequence[Transform], size: tuple[int, int], augment: AugmentPolicy
) -> Preprocessing:
    """Reuse the `steps` of an earlier run's card for the test, so its head sees the input that it was trained on."""
    first, sizing = split_at_last_resize(steps)
    if resizing_of(dataset):  # the present pack's have taken their place
        first = []
    match sizing:
        case [Resize() as resize, CenterCrop() | TenCrop()]:
            geometry = Geometry(size, resize.size, resize=_like(resize))
            return _pipelines(geometry, augment.level(), scaling_steps(steps), first)
        case [Resize() as resize]:
            geometry = Geometry(size, resize=_like(resize))
            return _pipelines(geometry, augment.level(shifts_help=False), scaling_steps(steps), first)
    # Other steps are of a user's own choice, and stay as they are.
    sizing = [CenterCrop(step.size) if isinstance(step, TenCrop) else step for step in sizing]
    return _pipelines(Geometry(size), augment.level(shifts_help=False), scaling_steps(steps), [*first, *sizing])


def _like(resize: Resize) -> Callable[[Size], Resize]:
    return lambda size: type(resize)(size, resize.interpolation)


def _pipelines(
    geometry: Geometry, level: AugmentLevel, scaling: Sequence[Transform], first: Sequence[Transform] = ()
) -> Preprocessing:
    train, test = ([*first, *geometry.steps(each, scaling)] for each in (level, AugmentLevel.NONE))
    return Preprocessing(Compose(*train) if train else None, Compose(*test) if test else None, geometry.describe(level))


def singa(dataset: Labelled, image_size: int | None) -> Preprocessing:
    """Pixels from 0 to 255 less the mean image, which is what SINGA's initialisation assumes."""
    if not isinstance(dataset, ImageDataset):
        raise DataError("SINGA's recipe needs images, but the data set holds rows of numbers")
    crop = image_size or _SINGA_CROP
    side = round(crop * _SINGA_SIDE / _SINGA_CROP)
    centre: Normalize | SubtractMean
    if dataset.mean_image is not None and dataset.mean_image.shape[:2] == (side, side):
        centre = SubtractMean(dataset.mean_image, scale=1)
    else:
        mean = _statistics(dataset).mean
        centre = Normalize(mean, [1 / 255] * len(mean))
    train = Compose(Resize((side, side)), centre, RandomCrop(crop), RandomFlip())
    test = Compose(Resize((side, side)), centre, CenterCrop(crop))
    return Preprocessing(train, test, f"random {crop}x{crop} crops, flips and mean subtraction")


def _statistics(dataset: ImageDataset) -> _ImageStatistics:
    sizes: set[tuple[int, int]] = set()
    samples: list[Array] = []
    indices = np.random.default_rng(0).choice(len(dataset), min(len(dataset), _SAMPLED_IMAGES), replace=False).tolist()
    for index in indices:
        with contextlib.suppress(DataError):  # the loader reports or skips it
            image = dataset.image(index)
            sizes.add(image.shape[:2])
            stride = max(1, max(image.shape[:2]) // _SAMPLED_SIDE)
            samples.append(image[::stride, ::stride].reshape(-1, image.shape[2]).copy())
    if not samples:
        dataset.image(indices[0])  # raises, with the cause
    channels = max(sample.shape[1] for sample in samples)
    pixels = np.concatenate([np.broadcast_to(sample, (len(sample), channels)) for sample in samples]) / 255
    # Rounded, so that the last bits of a sum cannot make a resumed run look like another.
    mean, std = pixels.mean(0).round(4), np.maximum(pixels.std(0), 0.01).round(4)
    is_grey = bool((pixels == pixels[:, :1]).all())
    return _ImageStatistics(sizes.pop() if len(sizes) == 1 else None, is_grey, mean.tolist(), std.tolist())
