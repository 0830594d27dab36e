"""Transforms that take detail away: random erasing and blur."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._array.operands import as_number
from lionet._checks import as_choice, as_fraction
from lionet._data.transforms.base import ImageLike, Transform, as_sequence, decoded
from lionet._data.transforms.crops import Size, as_size
from lionet._data.transforms.resampling import TRIES, as_range, as_scale_and_ratio, random_region
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, ShapeError

_NEGLIGIBLE = 1e-8  # a weight that changes no sum in float32


class RandomErasing(Transform):
    """With probability `p`, overwrites a random rectangle with `value`: a number, one for each channel, or "random".

    `scale` bounds its share of the area, and `ratio` its height over its width. Put it after `Normalize`, where 0 is
    the mean colour and "random" is normal noise. On bytes, "random" is uniform.
    """

    _draws = 4 + 2 * TRIES

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
    ) -> None:
        self.p = as_fraction(p, "p")
        self.scale, self.ratio = as_scale_and_ratio(scale, ratio)
        self.value: str | tuple[float, ...]
        if isinstance(value, str):
            self.value = as_choice(value, "value", ("random",))
        else:
            self.value = tuple(as_number(each, "value") for each in as_sequence(value, (1, 2, 3, 4), "value"))

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        pixels = decoded(image).copy()
        self._erase(pixels.transpose(2, 0, 1), draws)
        return pixels

    def _erase(self, planes: Array, draws: Sequence[float]) -> None:
        """In place, in (..., channels, height, width)."""
        if draws[0] >= self.p:
            return
        height, width = planes.shape[-2:]
        # The rectangle is never as high or as wide as the image.
        region = random_region(height, width, self.scale, (1 / self.ratio[1], 1 / self.ratio[0]), draws[2:], margin=1)
        if region is not None:
            top, left, rows, columns = region
            box = planes[..., top : top + rows, left : left + columns]
            box[...] = self._filling(box, draws[1])

    def _filling(self, box: Array, draw: float) -> Array:
        shape, is_bytes = box.shape[-3:], box.dtype == np.uint8
        if isinstance(self.value, str):
            rng = np.random.default_rng(int(draw * 2**53))
            return rng.integers(256, size=shape) if is_bytes else rng.standard_normal(shape, np.float32)
        if len(self.value) not in (1, shape[0]):
            raise ShapeError(f"{self!r} is for {len(self.value)} channels, but the image has {shape[0]}")
        if is_bytes and not all(each in range(256) for each in self.value):
            raise ArgumentError(f"{self!r} got bytes, which its value does not fit; put it after Normalize")
        return np.reshape(self.value, (-1, 1, 1))


class GaussianBlur(Transform):
    """Blurs with a standard deviation of `sigma` pixels, or one drawn from (least, most). Edges are reflected.

    `kernel_size` is odd: one number, or (width, height) as in torchvision.
    """

    _draws = 1

    def __init__(self, kernel_size: Size, sigma: float | tuple[float, float] = (0.1, 2.0)) -> None:
        self.kernel_size = as_size(kernel_size)
        bounds = as_sequence(sigma, (1, 2), "sigma")
        self.sigma = as_range((bounds[0], bounds[-1]), "sigma")
        if not all(side % 2 for side in self.kernel_size) or self.sigma[0] <= 0:
            raise ArgumentError(f"kernel_size must be odd, and sigma above 0; got {self!r}")

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        pixels = decoded(image)
        sigma = self.sigma[0] + draws[0] * (self.sigma[1] - self.sigma[0])
        blurred = pixels.astype(np.float32)
        for size in reversed(self.kernel_size):
            blurred = _blur_columns(blurred, size // 2, sigma).swapaxes(0, 1)
        return np.rint(blurred).astype(np.uint8) if pixels.dtype == np.uint8 else blurred


def _blur_columns(pixels: Array, radius: int, sigma: float) -> Array:
    radius = int(min(radius, sigma * math.sqrt(-2 * math.log(_NEGLIGIBLE))))
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = pixels[np.pad(np.arange(len(pixels)), radius, "reflect")]
    total = np.zeros(pixels.shape, np.float32)
    for start, weight in enumerate((weights / weights.sum()).tolist()):
        total += weight * padded[start : start + len(pixels)]
    return total
