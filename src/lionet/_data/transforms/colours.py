"""Transforms of the pixels' values: jitter, colour modes, and the scalings that end in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lionet._array.operands import as_number
from lionet._checks import as_choice
from lionet._data.transforms.base import ImageLike, Transform, as_image, as_sequence, decoded
from lionet._data.transforms.native import write_scaled
from lionet._data.transforms.resampling import apply_with_pillow
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

if TYPE_CHECKING:
    from PIL import Image

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601
_BAND_PIXELS = 1 << 18  # as floats, a whole photo would take several times its memory
_MAX_FACTOR = 1e12  # so that every result is finite in float32


class ColorJitter(Transform):
    """Changes colours by random amounts, in a random order.

    Brightness, contrast and saturation are multiplied by 1 plus or minus up to their amount. The hue moves by up to
    `hue` of the colour circle, at most 0.5.
    """

    _draws = 8

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        self.brightness, self.contrast = as_number(brightness, "brightness"), as_number(contrast, "contrast")
        self.saturation, self.hue = as_number(saturation, "saturation"), as_number(hue, "hue")
        if min(self.brightness, self.contrast, self.saturation, self.hue) < 0 or self.hue > 0.5:
            raise ArgumentError(f"amounts cannot be negative, and hue is at most 0.5; got {self!r}")

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        return apply_with_pillow(as_photo(image, "ColorJitter"), lambda each: self._jitter(each, draws))

    def _jitter(self, image: Image.Image, draws: Sequence[float]) -> Image.Image:
        from PIL import ImageEnhance

        enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
        amounts = (self.brightness, self.contrast, self.saturation, self.hue)
        for which in sorted(range(4), key=lambda which: draws[4 + which]):
            amount, draw = amounts[which], draws[which]
            if amount and which < len(enhancers):
                least = max(0, 1 - amount)
                image = enhancers[which](image).enhance(least + draw * (1 + amount - least))
            elif amount and image.mode == "RGB":
                image = _shift_hue(image, (2 * draw - 1) * amount)
        return image


def as_photo(image: ImageLike, step: str) -> Array:
    """Grey or RGB bytes, which Pillow's colour operations need."""
    pixels = decoded(image)
    if pixels.dtype != np.uint8:
        raise DTypeError(f"{step} takes uint8 images; put it before Normalize and SubtractMean")
    if pixels.shape[2] not in (1, 3):
        raise ShapeError(f"{step} takes grey or RGB images, not {pixels.shape[2]} channels")
    return pixels


def _shift_hue(image: Image.Image, turns: float) -> Image.Image:
    shifted = [(hue + round(turns * 255)) % 255 for hue in range(256)]
    unchanged = list(range(256))
    return image.convert("HSV").point(shifted + unchanged + unchanged).convert("RGB")


class ColorMode(Transform):
    """Turns a grey or RGB image into "RGB", "BGR" or "L", which is one channel of grey."""

    def __init__(self, mode: str) -> None:
        self.mode = as_choice(mode, "mode", ("RGB", "BGR", "L"))

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> ImageLike:
        channels = image.shape[2]
        if channels not in (1, 3):
            raise ShapeError(f"ColorMode takes grey or RGB images, not {channels} channels")
        if (self.mode, channels) in (("RGB", 3), ("L", 1)):
            return image
        pixels = decoded(image)
        if channels == 1:
            return np.repeat(pixels, 3, axis=2)
        if self.mode == "BGR":
            return pixels[..., ::-1]
        grey = np.empty((*pixels.shape[:2], 1), pixels.dtype)
        rows = max(1, _BAND_PIXELS // pixels.shape[1])
        for top in range(0, len(pixels), rows):
            band = (pixels[top : top + rows] * _LUMA).sum(2, keepdims=True)
            grey[top : top + rows] = np.rint(band) if pixels.dtype == np.uint8 else band
        return grey


class Scaling(Transform):
    """Turns bytes into float32 from 0 to 1. As a loader's last step, a scaling writes straight into the batch."""

    _takes_batches = True

    def _write(self, planes: Array, out: Array) -> None:
        """Both have the shape (..., channels, height, width)."""
        write_scaled(planes, out)
        if planes.dtype == np.uint8:
            out /= 255

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        return self._apply_to_batch(decoded(image).transpose(2, 0, 1), np.empty(0)).transpose(1, 2, 0)

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        out = np.empty(batch.shape, np.float32)
        self._write(batch, out)
        return out


class Normalize(Scaling):
    """(pixel / 255 - mean) / std, with one number for all channels or one for each."""

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        self._mean = tuple(as_number(each, "mean") for each in as_sequence(mean, (1, 2, 3, 4), "mean"))
        self._std = tuple(as_number(each, "std") for each in as_sequence(std, (1, 2, 3, 4), "std"))
        if not all(1 / _MAX_FACTOR <= each <= _MAX_FACTOR for each in self.std):
            raise ArgumentError(f"std must be above 0, from {1 / _MAX_FACTOR:g} to {_MAX_FACTOR:g}, not {std}")
        if not all(-_MAX_FACTOR <= each <= 1 for each in self.mean):
            raise ArgumentError(f"mean and std are on the scale from 0 to 1, so divide them by 255; got {mean}")
        if len({len(self.mean), len(self.std)} - {1}) > 1:
            raise ArgumentError(f"mean has {len(self.mean)} channels and std has {len(self.std)}")
        means, stds = np.broadcast_arrays(np.reshape(self.mean, (-1, 1, 1)), np.reshape(self.std, (-1, 1, 1)))
        self._channels = len(means)
        self._for_bytes = np.array([1 / 255 / stds, means / stds], np.float32)
        self._for_floats = np.array([1 / stds, means / stds], np.float32)

    @property
    def mean(self) -> tuple[float, ...]:
        """It cannot be changed."""
        return self._mean

    @property
    def std(self) -> tuple[float, ...]:
        """It cannot be changed."""
        return self._std

    def _write(self, planes: Array, out: Array) -> None:
        if self._channels not in (1, planes.shape[-3]):
            raise ShapeError(f"{self!r} is for {self._channels} channels, but the image has {planes.shape[-3]}")
        write_scaled(planes, out, self._for_bytes if planes.dtype == np.uint8 else self._for_floats)


class SubtractMean(Scaling):
    """(pixel - mean_image) * scale, where the mean image is (height, width, channels) from 0 to 255.

    From a smaller image, such as a crop, the middle of the mean image is subtracted.
    """

    def __init__(self, mean_image: ArrayLike | None, *, scale: float = 1 / 255) -> None:
        if mean_image is None:
            raise ArgumentError("SubtractMean got None for a mean image; use Normalize where a data set has none")
        with np.errstate(over="ignore"):  # what is too large is refused below
            pixels = as_image(np.array(mean_image, np.float32), "a mean image")
        self._planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        self.scale = as_number(scale, "scale")
        if not (np.abs(self.mean_image) <= _MAX_FACTOR).all() or abs(self.scale) > _MAX_FACTOR:
            raise ArgumentError(f"a mean image and its scale must be finite numbers, of at most {_MAX_FACTOR:g}")

    @property
    def mean_image(self) -> Array:
        """float32 (height, width, channels)."""
        return self._planes.transpose(1, 2, 0)

    def _write(self, planes: Array, out: Array) -> None:
        channels, height, width = planes.shape[-3:]
        top, left = (self._planes.shape[1] - height) // 2, (self._planes.shape[2] - width) // 2
        if top < 0 or left < 0 or channels != len(self._planes):
            raise ShapeError(
                f"a mean image of shape {self.mean_image.shape} does not cover an image of {(height, width, channels)}"
            )
        write_scaled(planes, out)
        if planes.dtype != np.uint8:
            out *= 255
        out -= self._planes[:, top : top + height, left : left + width]
        if self.scale != 1:
            out *= self.scale
