"""Transforms that interpolate: resizing and rotation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lionet._array.operands import as_number
from lionet._checks import as_choice
from lionet._data.images import MAX_PIXELS, EncodedImage, Region
from lionet._data.transforms import native
from lionet._data.transforms.base import ImageLike, Transform, as_sequence, decoded
from lionet._data.transforms.crops import MAX_SIDE, Size, as_size
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, ShapeError

if TYPE_CHECKING:
    from PIL import Image

TRIES = 10  # for a random region that fits
_PILLOW_FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")


class _Interpolating(Transform):
    _is_geometric = True
    interpolation: str

    def _settings(self) -> dict[str, Any]:
        """The default is left out, as in stored runs, whose transforms a resumed run must equal."""
        settings = super()._settings()
        if self.interpolation == "bilinear":
            del settings["interpolation"]
        return settings


class Resize(_Interpolating):
    """Scales the shorter side to `size` and keeps the proportions, or both sides to (height, width)."""

    def __init__(self, size: Size, interpolation: str = "bilinear") -> None:
        sides = as_size(size)
        self.size: Size = sides if np.size(size) == 2 else sides[0]
        self.interpolation = as_interpolation(interpolation)

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> ImageLike:
        height, width = image.shape[:2]
        size = self._size(height, width)
        return image if size == (height, width) else _resized(image, (0, 0, height, width), size, self.interpolation)

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        height, width = mask.shape[:2]
        return _nearest(mask, (0, 0, height, width), self._size(height, width))

    def _size(self, height: int, width: int) -> tuple[int, int]:
        if isinstance(self.size, int):
            shorter = min(height, width)
            size = (height * self.size // shorter, width * self.size // shorter)
        else:
            size = self.size
        if size[0] * size[1] > MAX_PIXELS:
            raise ShapeError(f"{self!r} would make over {MAX_PIXELS:,} pixels of height {height} and width {width}")
        return size


class PillowResize(Resize):
    """`Resize` with exactly the pixels that Pillow gives, and any of its filters, as a published model may expect."""

    def __init__(self, size: Size, interpolation: str = "bilinear") -> None:
        super().__init__(size)
        self.interpolation = as_choice(interpolation, "interpolation", _PILLOW_FILTERS)

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> ImageLike:
        height, width = self._size(*image.shape[:2])
        resample = pillow_filter(self.interpolation)
        return apply_with_pillow(decoded(image), lambda each: each.resize((width, height), resample))


class RandomResizedCrop(_Interpolating):
    """A random part of the image, resized to `size`.

    `scale` bounds its share of the area, and `ratio` its width over its height.
    """

    _draws = 2 + 2 * TRIES

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        self.size, self.interpolation = as_size(size), as_interpolation(interpolation)
        self.scale, self.ratio = as_scale_and_ratio(scale, ratio)

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        return _resized(image, self._region(image.shape[0], image.shape[1], draws), self.size, self.interpolation)

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        return _nearest(mask, self._region(mask.shape[0], mask.shape[1], draws), self.size)

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        if region := random_region(height, width, self.scale, self.ratio, draws):
            return region
        # Nothing fitted, so take the largest central region of an allowed ratio.
        narrowest, widest = self.ratio
        rows, columns = max(1, round(min(height, width / narrowest))), max(1, round(min(width, height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class RandomRotation(_Interpolating):
    """Turns the image about its centre by up to `degrees` either way, or anticlockwise by (least, most) degrees.

    The size stays, and the corners are filled with zeros.
    """

    _draws = 1

    def __init__(self, degrees: float | tuple[float, float], interpolation: str = "bilinear") -> None:
        self.degrees, self.interpolation = as_symmetric_range(degrees, "degrees"), as_interpolation(interpolation)

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        resample = pillow_filter(self.interpolation)
        return apply_with_pillow(decoded(image), lambda each: each.rotate(self._angle(draws), resample))

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        return move_with_pillow(mask, lambda each: each.rotate(self._angle(draws), pillow_filter("nearest")))

    def _angle(self, draws: Sequence[float]) -> float:
        return self.degrees[0] + draws[0] * (self.degrees[1] - self.degrees[0])


def random_region(
    height: int, width: int, scale: Sequence[float], ratio: Sequence[float], draws: Sequence[float], margin: int = 0
) -> tuple[int, int, int, int] | None:
    """Top, left, rows and columns, or None if none of `TRIES` fits. `ratio` bounds the width over the height."""
    (smallest, largest), (narrowest, widest) = scale, ratio
    for at in range(2, 2 + 2 * TRIES, 2):
        area = height * width * (smallest + draws[at] * (largest - smallest))
        aspect = narrowest * (widest / narrowest) ** draws[at + 1]
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height - margin and 0 < columns <= width - margin:
            return int(draws[0] * (height - rows + 1)), int(draws[1] * (width - columns + 1)), rows, columns
    return None


def as_scale_and_ratio(
    scale: Sequence[float], ratio: Sequence[float]
) -> tuple[tuple[float, float], tuple[float, float]]:
    scales, ratios = as_range(scale, "scale"), as_range(ratio, "ratio")
    if scales[0] <= 0 or scales[1] > 1:
        raise ArgumentError(f"scale is a share of the area, so above 0 and at most 1; got {scale}")
    if ratios[0] < 1 / MAX_SIDE or ratios[1] > MAX_SIDE:
        raise ArgumentError(f"ratio must be above 0, from 1/{MAX_SIDE} to {MAX_SIDE}, not {ratio}")
    return scales, ratios


def as_interpolation(name: object) -> str:
    return as_choice(name, "interpolation", ("nearest", "bilinear", "bicubic"))


def as_symmetric_range(bounds: float | Sequence[float], what: str) -> tuple[float, float]:
    """One number is a bound either way."""
    numbers = [as_number(bound, what) for bound in as_sequence(bounds, (1, 2), what)]
    return as_range(numbers if len(numbers) == 2 else (-numbers[0], numbers[0]), what)


def as_range(bounds: Sequence[float], what: str) -> tuple[float, float]:
    low, high = (as_number(bound, what) for bound in as_sequence(bounds, (2,), what))
    if low > high:
        raise ArgumentError(f"{what} must run from low to high, not from {low} to {high}")
    return low, high


def apply_with_pillow(pixels: Array, change: Callable[[Image.Image], Image.Image]) -> Array:
    from PIL import Image

    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.asarray(change(Image.fromarray(np.ascontiguousarray(pixels))))
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    return np.stack([np.asarray(change(Image.fromarray(plane))) for plane in planes]).transpose(1, 2, 0)


def move_with_pillow(mask: Array, move: Callable[[Image.Image], Image.Image]) -> Array:
    """Pillow has few types, so it moves the pixels' indices. They start at 1, which leaves 0 for what is uncovered."""
    from PIL import Image

    height, width, channels = mask.shape
    numbers = Image.fromarray(np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width))
    pixels = np.concatenate([np.zeros((1, channels), mask.dtype), mask.reshape(-1, channels)])
    moved: Array = pixels[np.asarray(move(numbers))]
    return moved


def pillow_filter(interpolation: str) -> Image.Resampling:
    from PIL import Image

    return Image.Resampling[interpolation.upper()]


def _nearest(mask: Array, region: Region, size: tuple[int, int]) -> Array:
    """The region at `size`, where each pixel is the one under its centre."""
    rows, columns = (
        (start + (np.arange(count) + 0.5) * length / count).astype(np.intp)
        for start, length, count in zip(region[:2], region[2:], size, strict=True)
    )
    return mask.take(rows, axis=0).take(columns, axis=1)


def _resized(image: ImageLike, region: Region, size: tuple[int, int], interpolation: str) -> Array:
    """The region at `size`, antialiased where it shrinks."""
    if interpolation == "nearest":
        return _nearest(decoded(image), region, size)
    if isinstance(image, EncodedImage):
        pixels, region = image.decode_for_resizing(region, min(region[2] / size[0], region[3] / size[1]))
    else:
        pixels = image
    if pixels.dtype == np.uint8:
        return native.resize(pixels, region, size, is_cubic=interpolation == "bicubic")
    top, left, rows, columns = region
    box = (left, top, left + columns, top + rows)
    return apply_with_pillow(pixels, lambda each: each.resize((size[1], size[0]), pillow_filter(interpolation), box))
