"""The IDX file format of MNIST: four bytes of type, a 32-bit size for each axis, then the elements."""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from lionet._data.datasets import MAX_BYTES
from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors

_UNSIGNED_BYTE = 0x08
_OTHER_TYPES = {0x09: "int8", 0x0B: "int16", 0x0C: "int32", 0x0D: "float32", 0x0E: "float64"}
_GZIP_START = b"\x1f\x8b"
_BEST_GZIP_RATIO = 1032
_CHUNK = 1 << 22


def header(array: Array) -> bytes:
    """What precedes the elements of a uint8 array in its file."""
    return struct.pack(f">HBB{array.ndim}I", 0, _UNSIGNED_BYTE, array.ndim, *array.shape)


def read(path: Path, axes: int) -> Array:
    """The uint8 array with that many axes in a file, which may be gzipped whatever its name."""
    with file_errors("read", path), path.open("rb") as file:
        size = path.stat().st_size
        if not file.peek(2).startswith(_GZIP_START):
            return _read_array(file, path, axes, size)
        try:
            return _read_array(gzip.GzipFile(fileobj=file), path, axes, size * _BEST_GZIP_RATIO)
        except EOFError:
            raise DataError(f"{path} is cut short: its compressed data ends too early") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{path} is damaged: {error}") from None


def _read_array(stream: io.BufferedIOBase, path: Path, axes: int, most_bytes: int) -> Array:
    shape = _read_shape(stream, path, axes)
    size = math.prod(shape)
    promise = f"its header promises {' x '.join(map(str, shape))} bytes"
    if size == 0:
        raise DataError(f"{path} holds no data: {promise}")
    if size > most_bytes:
        raise DataError(f"{path} is cut short or damaged: {promise}, more than the file can hold")
    if size > MAX_BYTES:
        raise DataError(f"{path} is too large: {promise}, and the limit is {MAX_BYTES >> 30} GiB")

    elements = np.empty(size, np.uint8)
    filled = 0
    while count := stream.readinto(elements.data[filled : filled + _CHUNK]):
        filled += count
    if filled < size:
        raise DataError(f"{path} is cut short: {promise}, and only {filled} follow")
    if stream.read(1):  # reaching the end also makes gzip compare its checksum
        raise DataError(f"{path} is damaged: {promise}, and more follow")
    return elements.reshape(shape)


def _read_shape(stream: io.BufferedIOBase, path: Path, axes: int) -> tuple[int, ...]:
    start = stream.read(4)
    if not start:
        raise DataError(f"{path} is empty")
    if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in (_UNSIGNED_BYTE, *_OTHER_TYPES):
        raise DataError(f"{path} is not an IDX file: it starts with {start + stream.read(12)!r}")
    if start[2] != _UNSIGNED_BYTE:
        raise DataError(f"{path} holds {_OTHER_TYPES[start[2]]} numbers, and only unsigned bytes can be read")
    if start[3] != axes:
        raise DataError(f"{path} should hold an array with {axes} axes, but has {start[3]}")
    sizes = stream.read(4 * axes)
    if len(sizes) < 4 * axes:
        raise DataError(f"{path} is cut short inside its header")
    return struct.unpack(f">{axes}I", sizes)
