"""Size limits for weight files, checked before any memory is allocated."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

from lionet._engine.core import dispatch
from lionet._host.errors import DataError
from lionet._host.files import file_errors

MAX_BYTES = dispatch.MAX_BYTES // 2  # a file's contents and the arrays made of them are in memory together
MAX_RATIO = 256  # above the best ratio of zlib's fastest level, which Lionet writes with
ALWAYS_ALLOWED_BYTES = 16 << 20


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
    if size > max(MAX_RATIO * stored, ALWAYS_ALLOWED_BYTES):
        raise DataError(f"{path} unpacks from {stored:,} to {size:,} bytes, over the limit of {MAX_RATIO} times")


def check_shape(shape: Sequence[int], count: int) -> None:
    """ValueError with the cause, unless a tensor can have this shape and this many values."""
    if len(shape) > dispatch.MAX_AXES:
        raise ValueError(f"it has {len(shape)} axes")
    if not all(isinstance(length, int) and 0 <= length <= MAX_BYTES for length in shape):
        raise ValueError("a length in its shape is out of range")
    is_huge = count == 0 and math.prod(filter(None, shape)) > ALWAYS_ALLOWED_BYTES  # NumPy rejects it even if empty
    if math.prod(shape) != count or is_huge:
        raise ValueError(f"it has {count:,} values for the shape {tuple(shape)}")


def zip_member(archive: zipfile.ZipFile, name: str, stored: int) -> bytes:
    """A member of a zip of `stored` bytes, and no more than the size that it claims."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile unpacks others without a bound
        raise ValueError(f"{name} is compressed, but not by deflate")
    if entry.compress_size > stored:
        raise ValueError(f"{name} runs past its end")
    with archive.open(entry) as member:
        return member.read(entry.file_size)
