"""SINGA's ImageRecord, a protobuf message of a shape, a label and an image file."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lionet._host.protobuf import Schema, unknown_fields

HEAD_BYTES = 64  # enough to hold the shape and the label
MAX_SIDE = 65_500  # libjpeg's limit

_SCHEMA = Schema("singa", {"ImageRecord": "1 shape int64[]; 2 label int64[]; 3 pixels bytes"})
_THIRD_FIELD = re.compile(rb"[\x1a\x18]")  # the tag of the pixels, or of the width in Caffe's Datum
_DATUM_FIELDS = {(3, 0), (4, 2)}  # the numbers and wire types of its width and its data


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
            case (3, middle, 3) if middle != 3:
                return None
            case (3, height, width) | (height, width, 3):
                return (height, width, 3)
        return None


def serialize(shape: Sequence[int], label: int | None, pixels: bytes) -> bytes:
    record = _SCHEMA["ImageRecord"](shape=shape, label=[] if label is None else [label], pixels=pixels)
    return bytes(record.SerializeToString())


def parse(value: bytes, *, head_only: bool = False) -> ImageRecord:
    """ValueError with the cause if it is not such a record. With `head_only`, its pixels may be cut off."""
    record = _parse_head(value) if head_only else _SCHEMA.parse("ImageRecord", value)
    if unknown := unknown_fields(record):
        if any((field.field_number, field.wire_type) in _DATUM_FIELDS for field in unknown):
            raise ValueError("it looks like Caffe's Datum, and only SINGA's ImageRecord can be read")
        raise ValueError("it is not an ImageRecord")
    if not record.HasField("pixels"):
        raise ValueError("it holds no image")
    if len(labels := record.label) > 1:
        raise ValueError(f"it has {len(labels)} labels")
    return ImageRecord(tuple(record.shape[:]), labels[0] if labels else None, record.pixels)


def _parse_head(head: bytes) -> Any:
    """Protobuf parses only whole messages, so this one is ended with pixels of length 0."""
    for tag in _THIRD_FIELD.finditer(head):
        with contextlib.suppress(ValueError):  # the byte was part of a number
            record = _SCHEMA.parse("ImageRecord", head[: tag.start()])
            record.MergeFromString(tag[0] + b"\0")
            return record
    return _SCHEMA.parse("ImageRecord", head)
