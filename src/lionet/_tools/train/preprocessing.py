"""How `lionet train` prepares images, by rules on what the training images are like."""

import contextlib
from typing import NamedTuple

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError
from lionet._tools.sources import Labelled
from lionet.data._datasets import ImageDataset
from lionet.data.transforms import (
    CenterCrop,
    Compose,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    SubtractMean,
)

SMALL = 64  # pixels a side, up to which images of one size keep it
_SURVEYED = 256  # images
_SURVEYED_SIDE = 64  # pixels of each, about
_CROP_SHARE = 7 / 8  # of a photo's shorter side, in the test
_LEAST_AREA = 0.35  # of a photo, in training. The usual 0.08 needs far more epochs
_SINGA_SIDE, _SINGA_CROP = 256, 227


class Preprocessing(NamedTuple):
    train: Compose | None
    test: Compose | None
    in_words: str


class _Survey(NamedTuple):
    size: tuple[int, int] | None  # if all have the same
    is_grey: bool
    mean: list[float]  # of each channel, from 0 to 1
    std: list[float]

    @property
    def small_size(self) -> tuple[int, int] | None:
        """The size of images that are all alike and too small to be photos."""
        return self.size if self.size is not None and max(self.size) <= SMALL else None


def choose(dataset: Labelled, model_size: int, image_size: int | None) -> Preprocessing:
    """For a model that starts from nothing. Photos get `model_size`, unless there is an `image_size`."""
    if not isinstance(dataset, ImageDataset):
        if image_size is not None:
            raise ArgumentError("--image-size is for images, but the data set holds rows of numbers")
        return Preprocessing(None, None, "")
    survey = _survey(dataset)
    normalize = Normalize(survey.mean, survey.std)
    if survey.small_size is None:
        side = image_size or model_size
        train = Compose(RandomResizedCrop(side, scale=(_LEAST_AREA, 1.0)), RandomFlip(), normalize)
        test = Compose(Resize(round(side / _CROP_SHARE)), CenterCrop(side), normalize)
        return Preprocessing(train, test, f"random {side}x{side} crops, flips and normalisation")

    size = survey.small_size if image_size is None else (image_size, image_size)
    is_sure = dataset.image_shape is not None and dataset.image_shape[:2] == size
    resize = [] if is_sure else [Resize(size)]
    if survey.is_grey:  # mostly digits and letters, which a flip would change
        plain = Compose(*resize) if resize else None
        return Preprocessing(plain, plain, "")
    train = Compose(*resize, RandomCrop(size, padding=min(size) // 8), RandomFlip(), normalize)
    return Preprocessing(train, Compose(*resize, normalize), "padded crops, flips and normalisation")


def for_trained(dataset: Labelled, scaling: Compose, side: int, crop_share: float = _CROP_SHARE) -> Preprocessing:
    """Whatever the images are like, they get the size and the `scaling` that weights have been trained on."""
    if not isinstance(dataset, ImageDataset):
        raise DataError("fine-tuning is for images, but the data set holds rows of numbers")
    survey = _survey(dataset)
    if survey.small_size is None:
        train = Compose(RandomResizedCrop(side, scale=(_LEAST_AREA, 1.0)), RandomFlip(), scaling)
        test = Compose(Resize(int(side / crop_share)), CenterCrop(side), scaling)
        return Preprocessing(train, test, f"random {side}x{side} crops, flips and the weights' normalisation")
    test = Compose(Resize((side, side)), scaling)
    train = test if survey.is_grey else Compose(RandomFlip(), test)
    return Preprocessing(train, test, f"{side}x{side} pixels with the weights' normalisation")


def singa(dataset: Labelled, image_size: int | None) -> Preprocessing:
    """Pixels from 0 to 255 less the mean image, which is what SINGA's start values are made for."""
    if not isinstance(dataset, ImageDataset):
        raise DataError("SINGA's recipe needs images, but the data set holds rows of numbers")
    crop = image_size or _SINGA_CROP
    side = round(crop * _SINGA_SIDE / _SINGA_CROP)
    centre: Normalize | SubtractMean
    if dataset.mean_image is not None and dataset.mean_image.shape[:2] == (side, side):
        centre = SubtractMean(dataset.mean_image, scale=1)
    else:
        mean = _survey(dataset).mean
        centre = Normalize(mean, [1 / 255] * len(mean))
    train = Compose(Resize((side, side)), centre, RandomCrop(crop), RandomFlip())
    test = Compose(Resize((side, side)), centre, CenterCrop(crop))
    return Preprocessing(train, test, f"random {crop}x{crop} crops, flips and mean subtraction")


def _survey(dataset: ImageDataset) -> _Survey:
    sizes: set[tuple[int, int]] = set()
    samples: list[Array] = []
    indices = np.random.default_rng(0).choice(len(dataset), min(len(dataset), _SURVEYED), replace=False).tolist()
    for index in indices:
        with contextlib.suppress(DataError):  # the loader reports or skips it
            image = dataset.image(index)
            sizes.add(image.shape[:2])
            stride = max(1, max(image.shape[:2]) // _SURVEYED_SIDE)
            samples.append(image[::stride, ::stride].reshape(-1, image.shape[2]).copy())
    if not samples:
        dataset.image(indices[0])  # raises, with the cause
    channels = max(sample.shape[1] for sample in samples)
    pixels = np.concatenate([np.broadcast_to(sample, (len(sample), channels)) for sample in samples]) / 255
    # Rounded, so that the last bits of a sum cannot make a resumed run look like another.
    mean, std = pixels.mean(0).round(4), np.maximum(pixels.std(0), 0.01).round(4)
    is_grey = bool((pixels == pixels[:, :1]).all())
    return _Survey(sizes.pop() if len(sizes) == 1 else None, is_grey, mean.tolist(), std.tolist())
