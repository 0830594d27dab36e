"""Decoding image files to upright 8-bit RGB."""

from __future__ import annotations

import functools
import io
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from lionet._data import jpeg, png, tiff
from lionet._data.rgb import as_rgb
from lionet._engine.core import Array
from lionet._host.errors import DataError, DTypeError
from lionet._host.files import file_errors

if TYPE_CHECKING:
    from PIL import Image

Region: TypeAlias = tuple[float, float, float, float]  # top, left, height, width

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 1 << 30
_MAX_SIDE = 1_000_000  # decoders keep a pointer for each row, and several copies of one
_COSTLY_FORMATS = ("WEBP", "AVIF")  # their decoders take up to 20 bytes a pixel, where the others take 12
# A few bytes can describe a blank image of any size. No PNG is denser than this, and a small image may be.
_MAX_PIXELS_PER_BYTE, _SMALL_PIXELS = 10_000, 1 << 24
# Raster formats only: for some others, such as EPS, Pillow runs a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_ORIENTATION = 274
_RIGHT_FIRST, _BOTTOM_FIRST = (2, 3, 6, 7), (3, 4, 7, 8)  # orientations that need a flip
_MIN_SIDE_TO_SHRINK = 64  # below it, different scales round to one size


def read_image(path: str | os.PathLike[str]) -> Array:
    """An image file as uint8 (height, width, 3): RGB, and upright.

    What is transparent becomes white, or else black or grey if the content would not show on white. The format is told
    from the content. A file that is damaged, or has over 120 million pixels, raises `DataError`.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"read_image takes the path of a file, not {type(path).__name__}")
    return decode_image(read_file(Path(path).expanduser()), os.fspath(path))


def read_file(path: Path) -> bytes:
    """The bytes of an image file."""
    with file_errors("read", path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"cannot read {path}: it is not a file")
        if status.st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is too large: an image file may have {MAX_FILE_BYTES:,} bytes")
        return path.read_bytes()


def decode_image(data: bytes, name: str, on_white: bool = False) -> Array:
    """What `read_image` gives for a file with these bytes. Errors call it `name`."""
    return np.require(EncodedImage(data, name, on_white).decode(), requirements=["C", "W"])


class MaskImage(NamedTuple):
    pixels: Array  # (height, width), or (height, width, 3) if it is in colours
    is_palette: bool
    is_lossy: bool


def decode_mask(data: bytes, name: str, as_colours: bool = False) -> MaskImage:
    """A segmentation mask's own values, upright: a palette's indices, and 16 bits unscaled, unless `as_colours`."""

    def values(image: Image.Image) -> Array:
        if not as_colours and image.mode.partition(";")[0] in ("P", "L", "I", "F"):
            return np.asarray(image)
        if "A" in image.getbands() and np.ptp(np.asarray(image.getchannel("A"))):
            raise DataError(f"{name} is partly transparent, so its classes may be its colours or its alpha")
        colours = np.asarray(image.convert("RGB"))
        return colours if as_colours or (colours != colours[..., :1]).any() else colours[..., 0]

    header = _open(data, name)
    return MaskImage(_decode(data, name, values), header.mode == "P", header.format in ("JPEG", "MPO"))


def is_pillow_image(value: object) -> bool:
    """Decided without importing Pillow."""
    return hasattr(value, "getbands")


class Extent(NamedTuple):
    height: int
    width: int
    cost: int  # the pixels that count against a limit: more than the image has, where its decoder needs more memory


def read_extent(data: bytes, name: str) -> Extent:
    """From the header of an image file, without decoding it."""
    if header := jpeg.read_header(data):
        return Extent(header.height, header.width, header.height * header.width)
    return _extent(_open(data, name))


def _extent(image: Image.Image) -> Extent:
    pixels = max(image.height * image.width, tiff.tile_pixels(image) if image.format == "TIFF" else 0)
    return Extent(image.height, image.width, pixels * (2 if image.format in _COSTLY_FORMATS else 1))


class EncodedImage:
    """An image whose upright size is known, and whose decoding can wait until it is clear how much detail is needed."""

    def __init__(self, data: bytes, name: str, on_white: bool = False) -> None:
        self._data, self._name = bytes(data), name
        self._header = jpeg.read_header(self._data)
        if jpeg.has_too_many_scans(self._data, self._header):
            raise DataError(f"{name} is damaged or too large: a JPEG may have {jpeg.MAX_SCANS} scans")
        self._orientation = 1
        if self._header is None:
            self._pixels = _decode_with_pillow(self._data, name, on_white)
            height, width = self._pixels.shape[:2]
        else:
            height, width = self._header.height, self._header.width
            _check_size(height, width, name)
            if height * width > jpeg.MAX_PIXELS_PER_BYTE * len(self._data):
                raise DataError(f"{name} is damaged: {len(self._data):,} bytes cannot hold {width}x{height} pixels")
            if self._header.has_metadata:
                self._orientation = _orientation(_open(self._data, name))
        self.shape = (width, height, 3) if self._orientation >= 5 else (height, width, 3)

    def decode(self) -> Array:
        return self._decode(1)[0]

    def decode_for_resizing(self, region: Region, reduction: float) -> tuple[Array, Region]:
        """The image, at most `reduction` times smaller, and where `region` lies in it."""
        shrink = 1
        while 2 * shrink <= min(reduction, 8) and min(self.shape[:2]) >= _MIN_SIDE_TO_SHRINK:
            shrink *= 2
        pixels, shrink = self._decode(shrink)
        top, left, height, width = region
        # The last row and column may stand for fewer pixels than the others, and a flip brings them to the front.
        if self._orientation in _BOTTOM_FIRST:
            top += -self.shape[0] % shrink
        if self._orientation in _RIGHT_FIRST:
            left += -self.shape[1] % shrink
        return pixels, (top / shrink, left / shrink, height / shrink, width / shrink)

    def _decode(self, shrink: int) -> tuple[Array, int]:
        if self._header is None:
            return self._pixels, 1
        try:
            pixels = jpeg.decode(self._data, self._header, shrink)
        except ValueError as error:
            raise DataError(f"{self._name} is damaged: {error}") from None
        if pixels is None:
            return _decode_with_pillow(self._data, self._name), 1
        return _upright(pixels, self._orientation), shrink


def _check_size(height: int, width: int, name: str) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"{name} is too large: {width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
    if max(height, width) > _MAX_SIDE:
        raise DataError(f"{name} is too large: {width}x{height} is over the limit of {_MAX_SIDE:,} pixels a side")
    if height * width == 0:
        raise DataError(f"{name} is damaged: it has no pixels")


def _check_cost(image: Image.Image, length: int, name: str) -> None:
    height, width, cost = _extent(image)
    if cost > MAX_PIXELS:
        raise DataError(
            f"{name} is too large: a {width}x{height} {image.format} takes the memory of {cost:,} pixels, "
            f"and the limit is {MAX_PIXELS:,}. Save it smaller, or as JPEG or PNG."
        )
    if cost > max(_SMALL_PIXELS, _MAX_PIXELS_PER_BYTE * length):
        raise DataError(
            f"{name} is damaged or too large: {length:,} bytes are too few for {width}x{height} pixels. "
            "If it really is so blank, save it as PNG."
        )


@functools.cache
def _formats() -> tuple[str, ...]:
    from PIL import Image

    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _open(data: bytes, name: str) -> Image.Image:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_formats())
    except UnidentifiedImageError:
        cause = f"is damaged, or in none of the formats {', '.join(_formats())}" if data else "is an empty file"
        raise DataError(f"{name} {cause}") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"{name} is too large: it is over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's readers raise many kinds
        raise DataError(f"{name} is damaged: {error}") from None
    _check_size(image.height, image.width, name)
    return image


def _decode_with_pillow(data: bytes, name: str, on_white: bool = False) -> Array:
    return _decode(data, name, lambda image: as_rgb(image, name, on_white))


def _decode(data: bytes, name: str, convert: Callable[[Image.Image], Array]) -> Array:
    image = _open(data, name)
    _check_cost(image, len(data), name)
    try:
        if image.format == "PNG":
            _open(data, name).verify()  # decoding skips the checksums
            image.load()
            png.check_complete(data, image)
            png.scale_transparent_colour(data, image)
        elif image.format == "TIFF":
            tiff.check_complete(data, image)
        elif image.format in ("JPEG", "MPO"):
            jpeg.check_complete(data, MAX_PIXELS)
        image.load()
        return _upright(convert(image), _orientation(image))
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{name} is damaged: {error}") from None


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(_ORIENTATION)
    except Exception:  # viewers also show a photo whose metadata is broken
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _RIGHT_FIRST:
        pixels = pixels[:, ::-1]
    if orientation in _BOTTOM_FIRST:
        pixels = pixels[::-1]
    return pixels
