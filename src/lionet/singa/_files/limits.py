"""What a file may claim, checked before anything is allocated for it."""

import math
from collections.abc import Sequence
from pathlib import Path

from lionet._engine.core import dispatch
from lionet._host.errors import DataError
from lionet._host.files import file_errors

MAX_BYTES = dispatch.MAX_BYTES // 2  # a file's contents and the arrays made of them are in memory together
MAX_GROWTH = 256  # more than zlib's fastest level, which Lionet writes with, can shrink anything
ALWAYS_ADMITTED = 16 << 20


def checked_size(path: Path) -> int:
    """The size of a file that is within the limit."""
    with file_errors("read", path):
        size = path.stat().st_size
    check_contents(path, size, stored=size)
    return size


def check_contents(path: Path, size: int, *, stored: int) -> None:
    """Refuse a file of `stored` bytes that takes `size` of them in memory, if that is too much."""
    if size > MAX_BYTES:
        raise DataError(f"{path} holds {size:,} bytes, over the limit of {MAX_BYTES:,}: half of this machine's memory")
    if size > max(MAX_GROWTH * stored, ALWAYS_ADMITTED):
        raise DataError(f"{path} unpacks from {stored:,} to {size:,} bytes, over the limit of {MAX_GROWTH} times")


def check_shape(shape: Sequence[int], count: int) -> None:
    """ValueError with the cause, unless a tensor can have this shape and so many values."""
    if len(shape) > dispatch.MAX_AXES:
        raise ValueError(f"it has {len(shape)} axes")
    if not all(isinstance(length, int) and 0 <= length <= MAX_BYTES for length in shape):
        raise ValueError("a length in its shape is out of range")
    is_vast = count == 0 and math.prod(filter(None, shape)) > ALWAYS_ADMITTED  # which even an empty tensor cannot be
    if math.prod(shape) != count or is_vast:
        raise ValueError(f"it has {count:,} values for the shape {tuple(shape)}")
