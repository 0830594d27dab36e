"""RandAugment (Cubuk et al., 2020), with torchvision's operations and magnitudes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lionet._checks import as_count
from lionet._data.transforms.affine import Affine
from lionet._data.transforms.base import ImageLike, Transform
from lionet._data.transforms.colours import as_photo
from lionet._data.transforms.resampling import apply_with_pillow, as_interpolation, move_with_pillow
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError

if TYPE_CHECKING:
    from PIL import Image

_GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCERS = ("Brightness", "Color", "Contrast", "Sharpness")
OPERATIONS = ("Identity", *_GEOMETRIC, *_ENHANCERS, "Posterize", "Solarize", "AutoContrast", "Equalize")
_MAX_SHEAR, _MAX_SHIFT, _MAX_DEGREES, _MAX_ENHANCEMENT = 0.3, 150 / 331, 30, 0.9
_MAX_OPS = 100


class RandAugment(Transform):
    """Applies `num_ops` operations, each chosen from 14, at a `magnitude` from 0 to `num_magnitude_bins - 1`."""

    _is_geometric = True

    def __init__(
        self, num_ops: int = 2, magnitude: int = 9, num_magnitude_bins: int = 31, interpolation: str = "nearest"
    ) -> None:
        self.num_ops, self.magnitude = as_count(num_ops, "num_ops", least=0), as_count(magnitude, "magnitude", least=0)
        self.num_magnitude_bins = as_count(num_magnitude_bins, "num_magnitude_bins", least=2)
        self.interpolation = as_interpolation(interpolation)
        if self.magnitude >= self.num_magnitude_bins or self.num_ops > _MAX_OPS:
            raise ArgumentError(f"magnitude is below num_magnitude_bins, and num_ops at most {_MAX_OPS}; got {self!r}")
        self._draws = 2 * self.num_ops

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        def augment(image: Image.Image) -> Image.Image:
            for name, level in self._chosen(draws):
                image = _operate(image, name, level, self.interpolation)
            return image

        return apply_with_pillow(as_photo(image, "RandAugment"), augment)

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        for name, level in self._chosen(draws):
            if name in _GEOMETRIC:
                mask = move_with_pillow(mask, functools.partial(_operate, name=name, level=level))
        return mask

    def _chosen(self, draws: Sequence[float]) -> Iterator[tuple[str, float]]:
        level = self.magnitude / (self.num_magnitude_bins - 1)
        for choice, sign in zip(draws[::2], draws[1::2], strict=True):
            yield OPERATIONS[int(choice * len(OPERATIONS))], level if sign < 0.5 else -level


def _operate(image: Image.Image, name: str, level: float, interpolation: str = "nearest") -> Image.Image:
    """`level` is from -1 to 1. Operations that have no direction ignore its sign."""
    from PIL import ImageEnhance, ImageOps

    if name in _GEOMETRIC:
        return _affine(name, level, *image.size).warp(image, interpolation)
    if name in _ENHANCERS:
        enhanced: Image.Image = getattr(ImageEnhance, name)(image).enhance(1 + level * _MAX_ENHANCEMENT)
        return enhanced
    match name:
        case "Posterize":
            return ImageOps.posterize(image, 8 - round(4 * abs(level)))
        case "Solarize":
            return ImageOps.solarize(image, 255 - int(255 * abs(level)))
        case "AutoContrast":
            return ImageOps.autocontrast(image)
        case "Equalize":
            return ImageOps.equalize(image)
    return image


def _affine(name: str, level: float, width: int, height: int) -> Affine:
    shear = math.degrees(math.atan(level * _MAX_SHEAR))
    match name:
        case "ShearX":
            return Affine(shear=(shear, 0), centre=(0, 0))
        case "ShearY":
            return Affine(shear=(0, shear), centre=(0, 0))
        case "TranslateX":
            return Affine(shift=(int(level * _MAX_SHIFT * width), 0))
        case "TranslateY":
            return Affine(shift=(0, int(level * _MAX_SHIFT * height)))
    return Affine(angle=-level * _MAX_DEGREES)
