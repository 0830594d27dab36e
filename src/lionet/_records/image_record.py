"""SINGA's ImageRecord, a protobuf message of a shape, a label and an image file."""

from collections.abc import Sequence
from typing import NamedTuple

from lionet._records import varints

HEAD_BYTES = 64  # enough to hold the shape and the label
MAX_SIDE = 65_500  # libjpeg's limit

_SHAPE, _LABEL, _PIXELS = 1, 2, 3
_VARINT, _BYTES = 0, 2


class ImageRecord(NamedTuple):
    shape: tuple[int, ...]
    label: int | None
    pixels: bytes

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, 3), since nothing says whether the channels were stored first or last."""
        if not all(1 <= side <= MAX_SIDE for side in self.shape):
            return None
        match self.shape:
            case (3, 3, 3):
                return (3, 3, 3)
            case (3, _, 3):
                return None
            case (3, height, width) | (height, width, 3):
                return (height, width, 3)
        return None


def serialize(shape: Sequence[int], label: int | None, pixels: bytes) -> bytes:
    numbers = [(_SHAPE, size) for size in shape] + ([] if label is None else [(_LABEL, label)])
    head = b"".join(bytes([field << 3 | _VARINT]) + varints.encode(number) for field, number in numbers)
    return head + bytes([_PIXELS << 3 | _BYTES]) + varints.encode(len(pixels)) + pixels


def parse(value: bytes, *, head_only: bool = False) -> ImageRecord:
    """ValueError with the cause if it is not such a record. With `head_only`, its pixels may be cut off."""
    numbers: dict[int, list[int]] = {_SHAPE: [], _LABEL: []}
    pixels, place = None, 0
    while place < len(value):
        tag, place = varints.read(value, place)
        field, kind = divmod(tag, 8)
        if (field, kind) in ((3, _VARINT), (4, _BYTES)):
            raise ValueError("it looks like Caffe's Datum, and only SINGA's ImageRecord can be read")
        if field not in (_SHAPE, _LABEL, _PIXELS) or kind not in (_VARINT, _BYTES):
            raise ValueError("it is not an ImageRecord")
        number, place = varints.read(value, place)
        if kind == _VARINT:
            numbers[field].append(number)
            continue
        content, place = value[place : place + number], place + number
        if number < 0 or (len(content) < number and not (head_only and field == _PIXELS)):
            raise ValueError("it is cut short")
        if field == _PIXELS:
            pixels = content
        else:
            numbers[field] += _packed_numbers(content)
    if pixels is None:
        raise ValueError("it holds no image")
    if len(numbers[_LABEL]) > 1:
        raise ValueError(f"it has {len(numbers[_LABEL])} labels")
    return ImageRecord(tuple(numbers[_SHAPE]), next(iter(numbers[_LABEL]), None), pixels)


def _packed_numbers(content: bytes) -> list[int]:
    numbers, place = [], 0
    while place < len(content):
        number, place = varints.read(content, place)
        numbers.append(number)
    return numbers
