"""A Pillow image of any mode as 8-bit RGB. A large one is converted in tiles, which saves whole copies of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from lionet._data.tiff import BITS_PER_SAMPLE
from lionet._engine.core import Array
from lionet._host.errors import DataError

if TYPE_CHECKING:
    from PIL import Image

_TILE = 1024
_WHITE, _BLACK, _GREY = 255, 0, 128
_MIN_CONTRAST = 48  # in levels of grey, for a colour to show on a background
_MAX_HIDDEN = 0.2  # the share of an outline that may blend into the background


def as_rgb(image: Image.Image, name: str, on_white: bool = False) -> Array:
    """uint8 (height, width, 3), on a background on which its content shows, or `on_white`. Errors call it `name`."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image, name)
    background = None
    if image.has_transparency_data:
        background = _WHITE if on_white else _background(image)

    def convert(tile: Image.Image) -> Array:
        if background is not None:
            tile = Image.alpha_composite(Image.new("RGBA", tile.size, (background,) * 3), tile.convert("RGBA"))
        return np.asarray(tile if tile.mode == "RGB" else tile.convert("RGB"))

    if max(image.size) <= _TILE:
        return convert(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for window, tile in _tiles(image):
        pixels[window] = convert(tile)
    return pixels


def _tiles(image: Image.Image) -> Iterator[tuple[tuple[slice, slice], Image.Image]]:
    """Each with its rows and columns. They overlap by a pixel, so that any two neighbours share a tile."""
    for top in range(0, image.height, _TILE):
        for left in range(0, image.width, _TILE):
            bottom, right = min(top + _TILE + 1, image.height), min(left + _TILE + 1, image.width)
            yield (slice(top, bottom), slice(left, right)), image.crop((left, top, right, bottom))


def _background(image: Image.Image) -> int:
    """White; or black, if the content's outline would blend into white; or else the level that hides least of it."""
    outline = sum((_outline_histogram(tile.convert("RGBA")) for _, tile in _tiles(image)), np.zeros(256))
    hidden = {level: outline[abs(np.arange(256) - level) < _MIN_CONTRAST].sum() for level in (_WHITE, _BLACK, _GREY)}
    return min(hidden, key=lambda level: max(hidden[level], _MAX_HIDDEN * outline.sum()))


def _outline_histogram(rgba: Image.Image) -> Array:
    """The levels of grey, weighted by opacity, of the pixels that the background shows through or touches."""
    alpha = np.asarray(rgba.getchannel("A"))
    clear = np.pad(alpha < 255, 1)
    outline = clear[1:-1, 1:-1] | clear[:-2, 1:-1] | clear[2:, 1:-1] | clear[1:-1, :-2] | clear[1:-1, 2:]
    outline &= alpha > 0
    return np.bincount(np.asarray(rgba.convert("L"))[outline], alpha[outline], minlength=256)


def _eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Deep grey as 8 bits. Pillow's own conversion clips at 255, which leaves most of it white."""
    from PIL import Image

    if image.mode == "F":
        white = 1
    elif image.format == "TIFF":
        white = 2 ** int(np.ravel(image.getexif()[BITS_PER_SAMPLE])[0]) - 1
    else:
        white = 65535
    transparent = image.info.get("transparency")
    grey = np.empty((image.height, image.width), np.uint8)
    alpha = None if transparent is None else np.empty_like(grey)
    for window, tile in _tiles(image):
        values = np.asarray(tile)
        if white > 65535 or not (values.min() >= 0 and values.max() <= white):
            raise DataError(f"{name} holds measurements with no set black and white; save it with 8 or 16 bits a pixel")
        grey[window] = np.rint(values * np.float32(255 / white))
        if alpha is not None:
            alpha[window] = np.where(values == transparent, 0, 255)
    return Image.fromarray(grey if alpha is None else np.dstack([grey, alpha]))
