"""The values of records: an image as an ImageRecord, and a vector as `label,v0,v1,...`."""

import io
from typing import Any, Literal

import numpy as np

from lionet._array.operands import as_integer
from lionet._data.images import decode_image
from lionet._data.layouts.number_parsing import parse_float
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError, ShapeError
from lionet._host.text import split_cells
from lionet._records import image_record
from lionet._records.base import as_bytes
from lionet._records.image_record import MAX_SIDE


def _as_label(label: object) -> int:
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
    return image_record.serialize(shape, None if label is None else _as_label(label), file.getvalue())


def decode_jpeg(value: bytes) -> tuple[Array, int | None]:
    """The uint8 (height, width, 3) RGB image of an ImageRecord, and its label if it has one."""
    stored = as_bytes(value, "value")
    try:
        record = image_record.parse(stored)
    except ValueError as error:
        raise DataError(f"cannot decode the record: {error}") from None
    return decode_image(record.pixels, "the record's image"), record.label


def encode_csv(values: Any, label: int | None = None) -> bytes:
    """The label, if any, and the flattened values, as a line that gives back the same float32 numbers."""
    numbers = np.asarray(values).ravel()
    if numbers.dtype.kind in "OSUcmM":
        raise DTypeError(f"the values to encode are real numbers, not {numbers.dtype}")
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32)
    if numbers.size == 0 or not np.isfinite(numbers).all():
        raise ArgumentError("the values to encode must be one or more numbers that are finite in float32")
    cells = [] if label is None else [str(_as_label(label))]
    return ",".join([*cells, *map(_cell, numbers)]).encode()


def _cell(number: np.float32) -> str:
    short = f"{float(number):g}"  # SINGA's form, which keeps six digits
    return short if np.float32(short) == number else str(number)


def decode_csv(value: bytes | str, *, has_label: bool = True) -> tuple[Array, int | None]:
    """The float32 vector in a line of numbers with commas between them, and its label."""
    line = as_bytes(value, "value").decode("utf-8-sig", "replace")
    cells = split_cells(line, ",")
    numbers = [parse_float(cell) for cell in cells]
    if None in numbers:
        place = numbers.index(None)
        raise DataError(f"cell {place + 1} of the record is {cells[place]!r:.40}, which is not a finite number")
    if len(numbers) <= has_label:
        raise DataError(f"the record {line!r:.40} holds no values")
    if not has_label:
        return np.array(numbers, np.float32), None
    if not float(cells[0]).is_integer():
        raise DataError(f"the record's label {cells[0]!r} is not a whole number; if it has none, give has_label=False")
    return np.array(numbers[1:], np.float32), int(float(cells[0]))
