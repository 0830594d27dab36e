"""Images as the values of records."""

import io
from typing import Any, Literal

import numpy as np

from lionet._array.operands import as_integer
from lionet._data.images import decode_image
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError, ShapeError
from lionet._records import image_record
from lionet._records.base import as_bytes
from lionet._records.image_record import MAX_SIDE


def as_label(label: object) -> int:
    number = as_integer(label, "a label")
    if not -(1 << 31) <= number < 1 << 31:
        raise ArgumentError(f"a label must fit in 32 bits, and {number} does not")
    return number


def encode_jpeg(
    image: Any, label: int | None = None, *, quality: int = 100, order: Literal["CHW", "HWC"] = "CHW"
) -> bytes:
    """An ImageRecord of a uint8 image: (height, width, 3) in RGB, or grey with one channel or none.

    `order` is that of the shape in the record, which must match the `image_dim_order` of SINGA's decoder.
    """
    from PIL import Image

    pixels = np.asarray(image)
    if pixels.dtype != np.uint8:
        raise DTypeError(f"an image to encode is uint8, from 0 to 255, not {pixels.dtype}")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or pixels.size == 0:
        raise ShapeError(f"an image to encode has the shape (height, width, 3) or (height, width), not {pixels.shape}")
    height, width = pixels.shape[:2]
    if max(height, width) > MAX_SIDE:
        raise ShapeError(f"a JPEG has at most {MAX_SIDE:,} pixels a side, not {width}x{height}")
    if not 1 <= as_integer(quality, "quality") <= 100:
        raise ArgumentError(f"quality is from 1 to 100, not {quality}")
    if order not in ("CHW", "HWC"):
        raise ArgumentError(f"order is 'CHW' or 'HWC', not {order!r}")

    file = io.BytesIO()
    rgb = np.broadcast_to(pixels.reshape(height, width, -1), (height, width, 3))
    Image.fromarray(rgb).save(file, "JPEG", quality=int(quality))
    shape = (3, height, width) if order == "CHW" else (height, width, 3)
    return image_record.serialize(shape, None if label is None else as_label(label), file.getvalue())


def decode_jpeg(value: bytes) -> tuple[Array, int | None]:
    """The uint8 (height, width, 3) RGB image of an ImageRecord, and its label if it has one."""
    stored = as_bytes(value, "value")
    try:
        record = image_record.parse(stored)
    except ValueError as error:
        raise DataError(f"cannot decode the record: {error}") from None
    return decode_image(record.pixels, "the record's image"), record.label
