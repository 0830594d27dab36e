"""MNIST's layout: for each split, an IDX file of images and one of labels.

An IDX file has four bytes of type, a 32-bit size for each axis, and then the elements.
"""

import gzip
import io
import itertools
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lionet._data.datasets import MAX_BYTES, Images, MissingSplitError, Split
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors

DESCRIPTION = "IDX files named like MNIST's (train-images-idx3-ubyte, t10k-labels-idx1-ubyte.gz, ...)"
AXES = {"images": 3, "labels": 1}

_MAX_DEPTH = 3  # as in MNIST/raw/, and archives that unpack each file into a folder of its own name
_MAX_ENTRIES = 20_000  # so that a wrong path, such as a home folder, is refused quickly
_NAME = re.compile(
    r"(?P<prefix>.*[-_. ])?(?P<split>train|t10k|test)[-_.](?P<part>images|labels)"
    r"([-_.]idx\d?)?([-_.]ubyte)?( ?\(\d+\))?(\.gz)?",
    re.IGNORECASE,
)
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


def _read_array(stream: io.BufferedIOBase, path: Path, axes: int, max_bytes: int) -> Array:
    shape = _read_shape(stream, path, axes)
    size = math.prod(shape)
    declared = f"its header promises {' x '.join(map(str, shape))} bytes"
    if size == 0:
        raise DataError(f"{path} holds no data: {declared}")
    if size > max_bytes:
        raise DataError(f"{path} is cut short or damaged: {declared}, more than the file can hold")
    if size > MAX_BYTES:
        raise DataError(f"{path} is too large: {declared}, and the limit is {MAX_BYTES >> 30} GiB")

    elements = np.empty(size, np.uint8)
    filled = 0
    while count := stream.readinto(elements.data[filled : filled + _CHUNK]):
        filled += count
    if filled < size:
        raise DataError(f"{path} is cut short: {declared}, and only {filled} follow")
    if stream.read(1):  # reaching the end also makes gzip compare its checksum
        raise DataError(f"{path} is damaged: {declared}, and more follow")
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


def open_split(folder: Path, split: Split) -> Images | None:
    """The images of a split, or None if the folder has no files that are named like IDX files."""
    files = locate(folder, split)
    if files is None:
        return None
    images, labels = (read(files[part], axes) for part, axes in AXES.items())
    if len(images) != len(labels):
        raise DataError(f"{files['images']} has {len(images)} images, but {files['labels']} has {len(labels)} labels")
    return Images(images[:, None], labels)


def locate(folder: Path, split: Split) -> dict[str, Path] | None:
    """The file of each part of a split. Of several sets, the one nearest to `folder` counts."""
    named = [(path, name) for path in _files_under(folder) if (name := _NAME.fullmatch(path.name))]
    if not named:
        return None
    sets: dict[tuple[Path, str], dict[str, Path]] = {}
    for path, name in sorted(named, key=lambda item: (len(str(item[0])), item[0])):  # unpacked copies come first
        if name["split"].lower().replace("t10k", "test") == split:
            parent_dir = path.parent.parent if _NAME.fullmatch(path.parent.name) else path.parent
            sets.setdefault((parent_dir, name["prefix"] or ""), {}).setdefault(name["part"].lower(), path)
    if not sets:
        raise MissingSplitError(
            f"{folder} has IDX files, but none of the {split} split, such as {file_name(split, 'images')}"
        )

    depth = min(len(parent_dir.parts) for parent_dir, _ in sets)
    files, *others = (files for (parent_dir, _), files in sets.items() if len(parent_dir.parts) == depth)
    found = next(iter(files.values()))
    if others:
        raise DataError(
            f"{folder} holds more than one data set: {found} and {next(iter(others[0].values()))}. "
            "Give a folder that holds only one."
        )
    for part in AXES:
        if part not in files:
            raise DataError(f"{found} has no {part} beside it, such as {file_name(split, part)}")
    return files


def file_name(split: Split, part: str) -> str:
    """The name under which such a file is published."""
    return f"{'t10k' if split == 'test' else split}-{part}-idx{AXES[part]}-ubyte.gz"


def _files_under(folder: Path) -> Iterator[Path]:
    level, budget = [folder], _MAX_ENTRIES
    for _ in range(_MAX_DEPTH + 1):
        entries = list(itertools.islice(itertools.chain.from_iterable(map(_visible_entries, level)), budget))
        budget -= len(entries)
        yield from (Path(entry) for entry, is_folder in entries if not is_folder)
        level = [Path(entry) for entry, is_folder in entries if is_folder]


def _visible_entries(folder: Path) -> Iterator[tuple[str, bool]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and (entry.is_dir() or entry.is_file()):
                    yield entry.path, entry.is_dir()
    except OSError:  # a folder that cannot be listed need not hide the others
        return
