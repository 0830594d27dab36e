"""Transforms that interpolate: resizing and rotation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lionet._array.operands import as_number
from lionet._data.images import MAX_PIXELS, EncodedImage, Region
from lionet._data.transforms import native
from lionet._data.transforms.base import ImageLike, Transform, as_sequence, decoded
from lionet._data.transforms.crops import MAX_SIDE, Size, as_size
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, ShapeError

if TYPE_CHECKING:
    from PIL import Image

_TRIES = 10


class Resize(Transform):
    """Scales the shorter side to `size` and keeps the proportions, or both sides to (height, width)."""

    _is_geometric = True

    def __init__(self, size: Size) -> None:
        sides = as_size(size)
        self.size: Size = sides if np.size(size) == 2 else sides[0]

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> ImageLike:
        height, width = image.shape[:2]
        size = self._size(height, width)
        return image if size == (height, width) else _resized(image, (0, 0, height, width), size)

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


class RandomResizedCrop(Transform):
    """A random part of the image, resized to `size`.

    `scale` bounds its share of the area, and `ratio` its width over its height.
    """

    _draws = 2 + 2 * _TRIES
    _is_geometric = True

    def __init__(
        self, size: Size, scale: tuple[float, float] = (0.08, 1.0), ratio: tuple[float, float] = (3 / 4, 4 / 3)
    ) -> None:
        self.size = as_size(size)
        self.scale, self.ratio = _as_range(scale, "scale"), _as_range(ratio, "ratio")
        if self.scale[0] <= 0 or self.scale[1] > 1:
            raise ArgumentError(f"scale is a share of the area, so above 0 and at most 1; got {scale}")
        if self.ratio[0] < 1 / MAX_SIDE or self.ratio[1] > MAX_SIDE:
            raise ArgumentError(f"ratio must be above 0, from 1/{MAX_SIDE} to {MAX_SIDE}, not {ratio}")

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        return _resized(image, self._region(image.shape[0], image.shape[1], draws), self.size)

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        return _nearest(mask, self._region(mask.shape[0], mask.shape[1], draws), self.size)

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        (smallest, largest), (narrowest, widest) = self.scale, self.ratio
        for at in range(2, self._draws, 2):
            area = height * width * (smallest + draws[at] * (largest - smallest))
            ratio = narrowest * (widest / narrowest) ** draws[at + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return int(draws[0] * (height - rows + 1)), int(draws[1] * (width - columns + 1)), rows, columns
        # Nothing fitted, so take the largest central region of an allowed ratio.
        rows, columns = max(1, round(min(height, width / narrowest))), max(1, round(min(width, height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class RandomRotation(Transform):
    """Turns the image about its centre by up to `degrees` either way, or anticlockwise by (least, most) degrees.

    The size stays, and the corners are filled with zeros.
    """

    _draws = 1
    _is_geometric = True

    def __init__(self, degrees: float | tuple[float, float]) -> None:
        angles = [as_number(angle, "degrees") for angle in as_sequence(degrees, (1, 2), "degrees")]
        self.degrees = _as_range(angles if len(angles) == 2 else (-angles[0], angles[0]), "degrees")

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        from PIL import Image

        return apply_with_pillow(
            decoded(image), lambda each: each.rotate(self._angle(draws), Image.Resampling.BILINEAR)
        )

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        from PIL import Image

        # Pillow has few types, so it rotates the pixels' indices. They start at 1, which leaves 0 for the corners.
        height, width, channels = mask.shape
        numbers = Image.fromarray(np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width))
        sources = np.asarray(numbers.rotate(self._angle(draws), Image.Resampling.NEAREST))
        moved: Array = np.concatenate([np.zeros((1, channels), mask.dtype), mask.reshape(-1, channels)])[sources]
        return moved

    def _angle(self, draws: Sequence[float]) -> float:
        return self.degrees[0] + draws[0] * (self.degrees[1] - self.degrees[0])


def _as_range(bounds: Sequence[float], what: str) -> tuple[float, float]:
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


def _nearest(mask: Array, region: Region, size: tuple[int, int]) -> Array:
    """The region at `size`, where each pixel is the one under its centre."""
    rows, columns = (
        (start + (np.arange(count) + 0.5) * length / count).astype(np.intp)
        for start, length, count in zip(region[:2], region[2:], size, strict=True)
    )
    return mask.take(rows, axis=0).take(columns, axis=1)


def _resized(image: ImageLike, region: Region, size: tuple[int, int]) -> Array:
    """The region at `size`: bilinear, and averaged where it shrinks."""
    if isinstance(image, EncodedImage):
        pixels, region = image.decode_for_resizing(region, min(region[2] / size[0], region[3] / size[1]))
    else:
        pixels = image
    if pixels.dtype == np.uint8:
        return native.resize(pixels, region, size)

    from PIL import Image

    top, left, rows, columns = region
    box = (left, top, left + columns, top + rows)
    return apply_with_pillow(pixels, lambda each: each.resize((size[1], size[0]), Image.Resampling.BILINEAR, box))
