"""Augmenting PIL images, with Python's `random`. A `patch` is (width, height), and a range excludes its end."""

import math
import os
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from PIL import Image, ImageEnhance

from lionet._array.operands import as_integers
from lionet._checks import as_choice, as_count, as_non_negative
from lionet._data.rgb import as_rgb
from lionet._host.errors import ArgumentError, DataError, ShapeError
from lionet.singa._checks import as_instance

__all__ = [
    "ImageTool", "color_cast", "crop", "crop_and_resize", "enhance", "flip", "flip_down", "load_img", "resize",
    "resize_by_hw", "scale",
]  # fmt: skip

PilImage: TypeAlias = Image.Image
Pair: TypeAlias = Sequence[int]

# How much of the spare width and height lies before the patch, in halves.
_CORNERS = {"left_top": (0, 0), "left_bottom": (0, 2), "right_top": (2, 0), "right_bottom": (2, 2), "center": (1, 1)}
_COLUMNS = {"left": (0, 1), "center": (1, 1), "right": (2, 1)}
_ROWS = {"top": (1, 0), "middle": (1, 1), "bottom": (1, 2)}
_BILINEAR = Image.Resampling.BILINEAR


def load_img(path: str | os.PathLike[str], grayscale: bool = False) -> PilImage:
    try:
        with Image.open(path) as img:
            opaque = Image.fromarray(as_rgb(img, str(path))) if img.has_transparency_data else img
            return opaque.convert("L" if grayscale else "RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from None


def _as_image(img: object) -> PilImage:
    return as_instance(img, Image.Image, "a PIL image, such as load_img gives")


def _as_pair(pair: Pair, what: str) -> tuple[int, ...]:
    if len(numbers := as_integers(pair, f"each part of {what}")) != 2:
        raise ArgumentError(f"{what} is two integers, not {pair!r}")
    return numbers


def _size(patch: Pair) -> tuple[int, int]:
    width, height = _as_pair(patch, "a size")
    return as_count(width, "a side"), as_count(height, "a side")


def _range(rng: Pair) -> range:
    return range(*_as_pair(rng, "a range"))


def _crop_with(img: PilImage, patch: Pair, place: Callable[[int, int], tuple[int, int]]) -> PilImage:
    """The patch whose left and top `place` chooses from the spare width and height."""
    width, height = _size(patch)
    if width > _as_image(img).width or height > img.height:
        raise ShapeError(f"a patch of {width}x{height} does not fit an image of {img.width}x{img.height}")
    left, top = place(img.width - width, img.height - height)
    return img.crop((left, top, left + width, top + height))


def _crop_at(img: PilImage, patch: Pair, position: str, positions: dict[str, tuple[int, int]]) -> PilImage:
    across, down = positions[as_choice(position, "the position", tuple(positions))]
    return _crop_with(img, patch, lambda width, height: (width * across // 2, height * down // 2))


def crop(img: PilImage, patch: Pair, position: str) -> PilImage:
    """The patch at left_top, left_bottom, right_top, right_bottom or center."""
    return _crop_at(img, patch, position, _CORNERS)


def crop_and_resize(img: PilImage, patch: Pair, position: str) -> PilImage:
    """The largest square at left, center, right, top, middle or bottom, resized to the patch."""
    return _crop_at(img, [min(_as_image(img).size)] * 2, position, _COLUMNS | _ROWS).resize(_size(patch), _BILINEAR)


def resize(img: PilImage, small_size: int) -> PilImage:
    """Give the shorter side this length, and keep the proportions."""
    wanted, shorter = as_non_negative(small_size, "small_size"), min(_as_image(img).size)
    return img.resize(_size([int(length * wanted // shorter) for length in img.size]), _BILINEAR)


scale = resize


def resize_by_hw(img: PilImage, size: Pair) -> PilImage:
    return _as_image(img).resize(_size(size)[::-1], _BILINEAR)


def flip(img: PilImage) -> PilImage:
    return _as_image(img).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def flip_down(img: PilImage) -> PilImage:
    return _as_image(img).transpose(Image.Transpose.FLIP_TOP_BOTTOM)


def _coin_flip() -> bool:
    return random.random() < 0.5


def color_cast(img: PilImage, offset: int) -> PilImage:
    """Add to each channel, with probability 1/2, one number from -offset to offset."""
    most = as_count(offset, "the offset", least=0)
    shifts = [random.randint(-most, most) if _coin_flip() else 0 for _ in _as_image(img).getbands()]
    return img.point(np.add.outer(shifts, np.arange(256)).clip(0, 255).ravel().tolist())


def enhance(img: PilImage, scale: float) -> PilImage:
    """Change colour, contrast, brightness and sharpness, each with probability 1/2, by a factor within 1 ± scale."""
    img, scale = _as_image(img), as_non_negative(scale, "the scale")
    for enhancer in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness, ImageEnhance.Sharpness):
        if _coin_flip():
            img = enhancer(img).enhance(random.uniform(1 - scale, 1 + scale))
    return img


def _random_crop(img: PilImage, patch: Pair) -> PilImage:
    return _crop_with(img, patch, lambda width, height: (random.randint(0, width), random.randint(0, height)))


def _random_area_crop(img: PilImage) -> PilImage:
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * img.width * img.height, random.uniform(3 / 4, 4 / 3)
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= img.width and 0 < height <= img.height:
            return _random_crop(img, (width, height))
    return img


def _squares(img: PilImage) -> list[str]:
    return list(_ROWS if img.width < img.height else _COLUMNS)


def _sample(variants: Iterable[Any], num_case: int) -> list[Any]:
    """`num_case` distinct variants at random, or all of them in order."""
    variants = list(variants)
    if as_count(num_case, "num_case") > len(variants):
        raise ArgumentError(f"cannot draw num_case={num_case} of {len(variants)} variants")
    return variants if num_case == len(variants) else random.sample(variants, num_case)


class ImageTool:
    """A list of images. Each method maps them all, to `num_case` different variants each.

    It then replaces the list and returns the tool, or with `inplace=False` returns the new list.
    """

    def __init__(self) -> None:
        self.imgs: list[PilImage] = []

    def load(self, path: str | os.PathLike[str], grayscale: bool = False) -> Self:
        return self.set([load_img(path, grayscale)])

    def set(self, imgs: Iterable[PilImage]) -> Self:
        self.imgs = list(imgs)
        return self

    def append(self, img: PilImage) -> Self:
        self.imgs.append(img)
        return self

    def get(self) -> list[PilImage]:
        return self.imgs

    def _map(self, variants: Callable[[PilImage], Iterable[PilImage]], inplace: bool) -> Any:
        imgs = [variant for img in self.imgs for variant in variants(_as_image(img))]
        return self.set(imgs) if inplace else imgs

    def _map_sampled(
        self, change: Callable[..., PilImage], settings: Sequence[Any], num_case: int, inplace: bool
    ) -> Any:
        return self._map(lambda img: (change(img, setting) for setting in _sample(settings, num_case)), inplace)

    def resize_by_list(self, size_list: Sequence[int], num_case: int = 1, inplace: bool = True) -> Any:
        return self._map_sampled(resize, size_list, num_case, inplace)

    def resize_by_range(self, rng: Pair, inplace: bool = True) -> Any:
        return self.resize_by_list(_range(rng), 1, inplace)

    scale_by_list, scale_by_range = resize_by_list, resize_by_range

    def resize_by_hw_list(self, size_list: Sequence[Pair], num_case: int = 1, inplace: bool = True) -> Any:
        return self._map_sampled(resize_by_hw, size_list, num_case, inplace)

    def resize_by_hw_range(self, rng: Sequence[Pair], inplace: bool = True) -> Any:
        """`rng` is a range of heights and an equally long one of widths, which are walked together."""
        heights, widths = _range(rng[0]), _range(rng[1])
        if len(heights) != len(widths):
            raise ArgumentError(f"the ranges of heights and widths must be equally long, unlike {rng}")
        return self.resize_by_hw_list(list(zip(heights, widths, strict=True)), 1, inplace)

    def rotate_by_list(self, angle_list: Sequence[float], num_case: int = 1, inplace: bool = True) -> Any:
        """Turn by degrees, counter-clockwise, on the same canvas."""
        return self._map_sampled(Image.Image.rotate, angle_list, num_case, inplace)

    def rotate_by_range(self, rng: Pair, inplace: bool = True) -> Any:
        return self.rotate_by_list(_range(rng), 1, inplace)

    def crop5(self, patch: Pair, num_case: int = 1, inplace: bool = True) -> Any:
        """The four corners and the centre."""
        return self._map_sampled(lambda img, position: crop(img, patch, position), list(_CORNERS), num_case, inplace)

    def crop3(self, patch: Pair, num_case: int = 1, inplace: bool = True) -> Any:
        """The three largest squares along the longer side, resized."""
        return self._map(
            lambda img: (crop_and_resize(img, patch, at) for at in _sample(_squares(img), num_case)), inplace
        )

    def crop8(self, patch: Pair, num_case: int = 1, inplace: bool = True) -> Any:
        """The variants of `crop5` and of `crop3`."""

        def variants(img: PilImage) -> list[PilImage]:
            cuts = [(crop, at) for at in _CORNERS] + [(crop_and_resize, at) for at in _squares(img)]
            return [cut(img, patch, at) for cut, at in _sample(cuts, num_case)]

        return self._map(variants, inplace)

    def random_crop(self, patch: Pair, inplace: bool = True) -> Any:
        return self._map(lambda img: [_random_crop(img, patch)], inplace)

    def random_crop_resize(self, patch: Pair, inplace: bool = True) -> Any:
        """From 8 to 100% of the area, with proportions from 3/4 to 4/3, resized to the patch."""
        return self._map(lambda img: [_random_area_crop(img).resize(_size(patch), _BILINEAR)], inplace)

    def flip(self, num_case: int = 1, inplace: bool = True) -> Any:
        """The mirror image and the original, or one of the two."""
        return self._map(lambda img: _sample([flip(img), img], num_case), inplace)

    def flip_down(self, num_case: int = 1, inplace: bool = True) -> Any:
        return self._map(lambda img: _sample([flip_down(img), img], num_case), inplace)

    def color_cast(self, offset: int = 20, inplace: bool = True) -> Any:
        return self._map(lambda img: [color_cast(img, offset)], inplace)

    def enhance(self, scale: float = 0.2, inplace: bool = True) -> Any:
        return self._map(lambda img: [enhance(img, scale)], inplace)
