"""Preprocessing for inference: the model's own transforms, and the flags that override them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lionet._data.layouts.npy import StoredArray
from lionet._data.transforms.base import Transform, steps_of
from lionet._data.transforms.colours import Scaling
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, ShapeError
from lionet.data.transforms import CenterCrop, ColorMode, Compose, Normalize, Resize, SubtractMean, TenCrop

_MAX_PIXEL = 255
CROP_RATIO = 7 / 8  # of a photo's shorter side, which a centre crop usually keeps

Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True)
class PixelFlags:
    """The first three resize and crop images, and the others scale their pixels."""

    image_size: tuple[int, int] | None = None
    resize: int | None = None
    ten_crop: bool = False
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    mean_file: Path | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False

    @property
    def scales(self) -> bool:
        return self.bgr or any(each is not None for each in (self.scale, self.mean, self.mean_file, self.std))


def scaling_steps(steps: Sequence[Transform]) -> list[Transform]:
    """The steps that change pixel values, as opposed to resizing and cropping."""
    return [step for step in steps if isinstance(step, ColorMode | Scaling)]


def geometric_steps(steps: Sequence[Transform]) -> list[Transform]:
    return [step for step in steps if not isinstance(step, ColorMode | Scaling)]


def for_any_image(own: Compose | None, shape: Shape, flags: PixelFlags) -> Compose:
    """A transform from an image of any size to `shape`. The flags override the model's `own` geometry or scaling."""
    channels, size = shape[0], shape[1:]
    steps = _overridden(list(steps_of(own)), shape, flags)
    if not scaling_steps(steps):
        steps.append(Scaling())
    if not has(steps, Resize):
        steps = _resizing_for(steps, size) + steps
    if not has(steps, ColorMode):
        index = next(index for index, step in enumerate(steps) if isinstance(step, Scaling))
        steps.insert(index, ColorMode("L" if channels == 1 else "RGB"))
    if flags.ten_crop and not has(steps, TenCrop):
        crops = [(index, step.size) for index, step in enumerate(steps) if isinstance(step, CenterCrop)]
        if not crops:
            raise ArgumentError("this model sees the whole image, so --ten-crop needs --resize")
        index, crop = crops[-1]  # an earlier one is a pack's
        steps[index] = TenCrop(crop)
    return Compose(*steps, Resize(size))  # which most images have by then


def has(steps: Sequence[Transform], *kinds: type[Transform]) -> bool:
    return any(isinstance(step, kinds) for step in steps)


def split_at_last_resize(steps: Sequence[Transform]) -> tuple[list[Transform], list[Transform]]:
    """The steps that give an image its proportions, such as a pack's, and those that give it the model's size."""
    geometric = geometric_steps(steps)
    index = max((index for index, step in enumerate(geometric) if isinstance(step, Resize)), default=0)
    return geometric[:index], geometric[index:]


def _overridden(steps: list[Transform], shape: Shape, flags: PixelFlags) -> list[Transform]:
    """Apply the flags' overrides to a model's own steps."""
    channels, size = shape[0], shape[1:]
    scaling = _from_flags(flags, channels) if flags.scales else scaling_steps(steps)
    first, sizing = split_at_last_resize(steps)
    if flags.resize is not None:
        if flags.resize < max(size):
            raise ArgumentError(f"--resize {flags.resize} leaves too little for a crop of {size[0]}x{size[1]}")
        sizing = [Resize(flags.resize), CenterCrop(size)]
    elif flags.image_size is not None and has(sizing, CenterCrop, TenCrop):
        sizing = [Resize(round(max(size) / CROP_RATIO)), CenterCrop(size)]
    elif flags.image_size is not None:
        sizing = [Resize(size)] if first else []
    elif not flags.scales:
        return steps
    return [*first, *sizing, *scaling]


def _resizing_for(steps: Sequence[Transform], size: tuple[int, int]) -> list[Transform]:
    """The resize to prepend to steps that were made for images of one size."""
    crops = has(steps, CenterCrop, TenCrop)
    for step in steps:
        if isinstance(step, SubtractMean):
            whole = Resize(step.mean_image.shape[:2])
            return [whole] if crops else [whole, CenterCrop(size)]
    return [] if crops else [Resize(size)]


def _from_flags(flags: PixelFlags, channels: int) -> list[Transform]:
    """(pixel * scale - mean) / std, or (pixel - mean image) * scale / std, on pixels from 0 to 255."""
    if flags.mean is not None and flags.mean_file is not None:
        raise ArgumentError("give either --mean or --mean-file, not both")
    mean, std = flags.mean or (0.0,), flags.std or (1.0,)
    for flag, numbers in (("--mean", mean), ("--std", std)):
        if len(numbers) not in (1, channels):
            raise ArgumentError(f"{flag} has {len(numbers)} numbers, but the model's images have {channels} channels")
    scale = flags.scale or (1 / _MAX_PIXEL if 0 < max(mean) < 1 else 1.0)
    colours = ColorMode("L" if channels == 1 else "BGR" if flags.bgr else "RGB")
    if flags.mean_file is not None:
        try:
            return [colours, SubtractMean(_read_mean(flags.mean_file, channels), scale=scale), Normalize(0, std)]
        except (ArgumentError, ShapeError) as error:
            raise DataError(f"cannot subtract {flags.mean_file}: {error.message}") from None
    white = _MAX_PIXEL * scale
    if max(mean) > white:
        raise ArgumentError(
            f"--mean is subtracted after --scale, which leaves pixels from 0 to {white:g}. "
            f"To scale after the mean, as Caffe does, give --std {1 / scale:g} in place of --scale."
        )
    return [colours, Normalize([each / white for each in mean], [each / white for each in std])]


def _read_mean(path: Path, channels: int) -> Array:
    """As (height, width, channels), from Caffe's binaryproto or a NumPy file, which have the channels first."""
    path = path.expanduser()
    if path.suffix.lower() == ".npy":
        if (mean := StoredArray(path).read()).dtype.kind not in "biuf":
            raise DataError(f"{path} is not a NumPy array of numbers")
    else:
        from lionet import caffe

        mean = caffe.read_mean(path)
    if mean.ndim < 3 or mean.shape[:-2] not in ((channels,), (1, channels)):
        raise DataError(f"{path} holds shape {mean.shape}, where the model needs ({channels}, height, width)")
    return mean.reshape(mean.shape[-3:]).transpose(1, 2, 0)
