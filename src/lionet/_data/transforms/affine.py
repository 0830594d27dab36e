"""Affine warps of images and their masks, with torchvision's conventions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lionet._array.operands import as_number
from lionet._checks import as_fraction
from lionet._data.transforms.base import ImageLike, Transform, as_sequence, decoded
from lionet._data.transforms.resampling import (
    apply_with_pillow,
    as_interpolation,
    as_range,
    as_symmetric_range,
    move_with_pillow,
    pillow_filter,
)
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError

if TYPE_CHECKING:
    from PIL import Image

_MAX_SCALE = 1000


class Affine(NamedTuple):
    """Shears, scales and rotates clockwise about a centre, and then shifts. Pairs are (x, y), and angles degrees."""

    angle: float = 0
    shift: tuple[float, float] = (0, 0)
    scale: float = 1
    shear: tuple[float, float] = (0, 0)
    centre: tuple[float, float] = (0.5, 0.5)  # as fractions of the size

    def warp(self, image: Image.Image, interpolation: str = "nearest") -> Image.Image:
        """What comes from outside the image is zero."""
        from PIL import Image

        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        across, down = (math.tan(math.radians(angle)) for angle in self.shear)
        inverse = np.array([[1 + across * down, across], [down, 1]]) @ [[cos, sin], [-sin, cos]] / self.scale
        centre = np.multiply(self.centre, image.size)
        matrix = np.column_stack([inverse, centre - inverse @ (centre + self.shift)])
        return image.transform(
            image.size, Image.Transform.AFFINE, matrix.ravel().tolist(), pillow_filter(interpolation)
        )


class RandomAffine(Transform):
    """A random rotation, shift, zoom and shear about the centre. The size stays, and uncovered pixels become zeros.

    `degrees` and `shear` are a bound either way, or (least, most); four numbers for `shear` add a vertical range.
    `translate` bounds the shift as fractions of (width, height), and `scale` is (least, most).
    """

    _draws = 6
    _is_geometric = True

    def __init__(
        self,
        degrees: float | tuple[float, float],
        translate: tuple[float, float] | None = None,
        scale: tuple[float, float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: str = "nearest",
    ) -> None:
        self.degrees = as_symmetric_range(degrees, "degrees")
        fractions = as_sequence((0, 0) if translate is None else translate, (2,), "translate")
        self.translate = tuple(as_fraction(each, "translate") for each in fractions)
        self.scale = as_range((1, 1) if scale is None else scale, "scale")
        angles = [as_number(each, "shear") for each in as_sequence(0 if shear is None else shear, (1, 2, 4), "shear")]
        self.shear = as_symmetric_range(angles[:2], "shear") + as_range(angles[2:] or (0, 0), "shear")
        self.interpolation = as_interpolation(interpolation)
        if self.scale[0] < 1 / _MAX_SCALE or self.scale[1] > _MAX_SCALE:
            raise ArgumentError(f"scale must be above 0, from 1/{_MAX_SCALE} to {_MAX_SCALE}, not {scale}")
        if max(map(abs, self.shear)) >= 90:
            raise ArgumentError(f"shear must be less than 90 degrees either way, not {shear}")

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        return apply_with_pillow(decoded(image), self._warp(image.shape, draws, self.interpolation))

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        return move_with_pillow(mask, self._warp(mask.shape, draws, "nearest"))

    def _warp(
        self, shape: tuple[int, ...], draws: Sequence[float], interpolation: str
    ) -> Callable[[Image.Image], Image.Image]:
        right, down = self.translate[0] * shape[1], self.translate[1] * shape[0]
        ranges = (self.degrees, (-right, right), (-down, down), self.scale, self.shear[:2], self.shear[2:])
        angle, x, y, scale, *shear = (
            low + draw * (high - low) for (low, high), draw in zip(ranges, draws, strict=True)
        )
        affine = Affine(angle, (round(x), round(y)), scale, (shear[0], shear[1]))
        return lambda image: affine.warp(image, interpolation)
