"""Reading image files as a person sees them."""

from __future__ import annotations

import functools
import io
import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError, DTypeError
from lionet._host.files import naming_failures
from lionet.data import _jpeg

if TYPE_CHECKING:
    from PIL import Image

Part: TypeAlias = tuple[float, float, float, float]  # top, left, height, width

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 1 << 30
# Raster formats only: for some others, such as EPS, Pillow runs a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_ORIENTATION, _BITS_PER_SAMPLE = 274, 258  # EXIF and TIFF tags
_RIGHT_FIRST, _BOTTOM_FIRST = (2, 3, 6, 7), (3, 4, 7, 8)  # orientations that need a flip
_SMALLEST_TO_SHRINK = 64  # below it, different scales round to one size


def read_image(path: str | os.PathLike[str]) -> Array:
    """An image file as uint8 (height, width, 3): RGB, upright, and on white where it is transparent.

    The format is told from the content. A file that is damaged, or has over 120 million pixels, raises `DataError`.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"read_image takes the path of a file, not {type(path).__name__}")
    return decode_image(read_file(Path(path).expanduser()), os.fspath(path))


def read_file(path: Path) -> bytes:
    """The bytes of an image file."""
    with naming_failures("read", path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"cannot read {path}: it is not a file")
        if status.st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is too large: an image file may have {MAX_FILE_BYTES:,} bytes")
        return path.read_bytes()


def decode_image(data: bytes, name: str) -> Array:
    """What `read_image` gives for a file with these bytes. Errors call it `name`."""
    return np.require(EncodedImage(data, name).decode(), requirements=["C", "W"])


def is_pillow_image(value: object) -> bool:
    """Told without importing Pillow."""
    return hasattr(value, "getbands")


def pixel_count(data: bytes, name: str) -> int:
    """From the header of an image file, without decoding it."""
    header = _jpeg.read_header(data) or _open(data, name)
    return header.height * header.width


class EncodedImage:
    """An image whose upright size is known, and whose decoding can wait until it is clear how much detail is needed."""

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = bytes(data), name
        self._header = _jpeg.read_header(self._data)
        if _jpeg.has_too_many_scans(self._data, self._header):
            raise DataError(f"{name} is damaged or too large: a JPEG may have {_jpeg.MAX_SCANS} scans")
        self._orientation = 1
        if self._header is None:
            self._pixels = _decode_with_pillow(self._data, name)
            height, width = self._pixels.shape[:2]
        else:
            height, width = self._header.height, self._header.width
            _check_size(height, width, name)
            if height * width > _jpeg.MOST_PIXELS_A_BYTE * len(self._data):
                raise DataError(f"{name} is damaged: {len(self._data):,} bytes cannot hold {width}x{height} pixels")
            if self._header.has_metadata:
                self._orientation = _orientation(_open(self._data, name))
        self.shape = (width, height, 3) if self._orientation >= 5 else (height, width, 3)

    def decode(self) -> Array:
        return self._decode(1)[0]

    def decode_for_resizing(self, part: Part, reduction: float) -> tuple[Array, Part]:
        """The image, at most `reduction` times smaller, and where `part` lies in it."""
        shrink = 1
        while 2 * shrink <= min(reduction, 8) and min(self.shape[:2]) >= _SMALLEST_TO_SHRINK:
            shrink *= 2
        pixels, shrink = self._decode(shrink)
        top, left, height, width = part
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
            pixels = _jpeg.decode(self._data, self._header, shrink)
        except ValueError as error:
            raise DataError(f"{self._name} is damaged: {error}") from None
        if pixels is None:
            return _decode_with_pillow(self._data, self._name), 1
        return _upright(pixels, self._orientation), shrink


def _check_size(height: int, width: int, name: str) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"{name} is too large: {width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
    if height * width == 0:
        raise DataError(f"{name} is damaged: it has no pixels")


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


def _decode_with_pillow(data: bytes, name: str) -> Array:
    image = _open(data, name)
    try:
        if image.format == "PNG":  # decoding skips the checksums
            _open(data, name).verify()
        image.load()
        return _upright(_as_rgb(image, name), _orientation(image))
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{name} is damaged: {error}") from None


def _as_rgb(image: Image.Image, name: str) -> Array:
    from PIL import Image

    if image.mode.startswith(("I", "F")):
        return np.repeat(_deep_grey(image, name)[..., None], 3, axis=2)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_grey(image: Image.Image, name: str) -> Array:
    """Pillow's own conversion clips these at 255, which leaves most of them white."""
    values = np.asarray(image)
    if image.mode == "F":
        white = 1
    elif image.format == "TIFF":
        white = 2 ** int(np.ravel(image.getexif()[_BITS_PER_SAMPLE])[0]) - 1
    else:
        white = 65535
    if white > 65535 or not (values.min() >= 0 and values.max() <= white):
        raise DataError(f"{name} holds measurements with no set black and white; save it with 8 or 16 bits a pixel")
    grey: Array = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return grey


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
