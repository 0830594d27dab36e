"""How `lionet train` prepares images, by rules on what the training images are like."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError
from lionet._tools.classifier.pixels import CROP_SHARE, scaling_of, split_at_last_resize
from lionet._tools.sources import Labelled
from lionet._tools.train.augmentation import Framing, Level
from lionet.data._datasets import ImageDataset
from lionet.data._layouts.packed import resizing_of
from lionet.data._transforms.steps import Transform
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
_SURVEYED = 256  # images
_SURVEYED_SIDE = 64  # pixels of each, about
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


class Augment(NamedTuple):
    """What decides the level of augmentation."""

    asked: Level | None = None
    is_recognised: bool = False  # as a set whose classes survive crops and flips

    def level(self, *, shifts_help: bool = True) -> Level:
        return self.asked or (Level.FLIP if self.is_recognised else Level.SHIFT if shifts_help else Level.NONE)


def choose(dataset: Labelled, model_size: int, image_size: int | None, augment: Augment) -> Preprocessing:
    """For a model that starts from nothing. Photos get `model_size`, unless there is an `image_size`."""
    if not isinstance(dataset, ImageDataset):
        if image_size is not None or augment.asked not in (None, Level.NONE):
            flag = "--augment" if image_size is None else "--image-size"
            raise ArgumentError(f"{flag} is for images, but the data set holds rows of numbers")
        return Preprocessing(None, None, "")
    survey = _survey(dataset)
    normalize = Normalize(survey.mean, survey.std)
    if survey.small_size is None:
        side = image_size or model_size
        return _assembled(Framing((side, side), round(side / CROP_SHARE)), augment.level(), [normalize])
    size = survey.small_size if image_size is None else (image_size, image_size)
    framing = Framing(size, fits=dataset.image_shape is not None and dataset.image_shape[:2] == size)
    if survey.is_grey:  # mostly digits and letters, which have been centred
        return _assembled(framing, augment.level(shifts_help=False), [])
    return _assembled(framing, augment.level(), [normalize])


def for_trained(
    dataset: ImageDataset, scaling: Sequence[Transform], side: int, crop_share: float, augment: Augment
) -> Preprocessing:
    """Whatever the images are like, they get the size and the `scaling` that weights have been trained on."""
    if _survey(dataset).small_size is None:
        return _assembled(Framing((side, side), int(side / crop_share)), augment.level(), scaling)
    return _assembled(Framing((side, side)), augment.level(shifts_help=False), scaling)


def as_in_run(
    dataset: ImageDataset, steps: Sequence[Transform], size: tuple[int, int], augment: Augment
) -> Preprocessing:
    """The test's steps are the `steps` of an earlier run's card, so its last layer gets what it was trained on."""
    first, sizing = split_at_last_resize(steps)
    if resizing_of(dataset):  # the present pack's have taken their place
        first = []
    match sizing:
        case [Resize(size=before_crop), CenterCrop() | TenCrop()]:
            return _assembled(Framing(size, before_crop), augment.level(), scaling_of(steps), first)
        case [] | [Resize()]:
            return _assembled(Framing(size), augment.level(shifts_help=False), scaling_of(steps), first)
    # Other steps are of a user's own choice, and stay as they are.
    sizing = [CenterCrop(step.size) if isinstance(step, TenCrop) else step for step in sizing]
    return _assembled(Framing(size), augment.level(shifts_help=False), scaling_of(steps), [*first, *sizing])


def _assembled(
    framing: Framing, level: Level, scaling: Sequence[Transform], first: Sequence[Transform] = ()
) -> Preprocessing:
    train, test = ([*first, *framing.steps(each), *scaling] for each in (level, Level.NONE))
    return Preprocessing(Compose(*train) if train else None, Compose(*test) if test else None, framing.in_words(level))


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
