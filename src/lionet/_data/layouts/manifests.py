"""The manifest of a packed folder, and the files of indices and of the mean that it vouches for."""

import json
import math
import re
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from lionet._data.datasets import Split
from lionet._engine.core.dtypes import Array
from lionet._host import formats
from lionet._host.errors import DataError
from lionet._host.files import file_errors

NAME = "manifest.json"
MEAN_FILE = "mean.f32"
FORMAT, VERSION = "lionet.pack", 1
MAX_BYTES = 256 << 20
SHARD_NAME = re.compile(r"(?:train([1-9][0-9]*)|test)\.bin")
INDEX_ROW = np.dtype([("offset", "<u8"), ("size", "<u4"), ("label", "<i4"), ("crc32", "<u4")])

_CHUNK_ROWS = 1 << 16

Resizing: TypeAlias = Literal["squash", "crop"]


def index_file(split: Split) -> str:
    return f"{split}.index"


@dataclass(frozen=True)
class Shard:
    file: str
    records: int
    bytes: int


@dataclass(frozen=True)
class Part:
    """One split."""

    records: int
    skipped: int  # damaged images that were left out
    index_crc32: int
    shards: list[Shard]

    def __post_init__(self) -> None:
        if not 0 < self.records == sum(shard.records for shard in self.shards):
            raise ValueError("its counts of records do not add up")
        for shard in self.shards:
            if not SHARD_NAME.fullmatch(shard.file):
                raise ValueError(f"{shard.file!r:.40} is not the name of a shard")


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    image_shape: tuple[int, ...]
    mean_crc32: int
    splits: dict[Split, Part]
    resizing: Resizing | None = None  # how photos were made square. The first release did not say

    def __post_init__(self) -> None:
        if len(self.classes) > formats.MAX_CLASSES:
            raise ValueError(f"it has over {formats.MAX_CLASSES:,} classes")
        if self.image_shape[2:] != (3,) or 0 in self.image_shape:
            raise ValueError(f"{self.image_shape!r:.40} is not (height, width, 3)")
        if "train" not in self.splits:
            raise ValueError("it has no train split")

    def to_bytes(self) -> bytes:
        return (json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1) + "\n").encode()


def is_in(folder: Path) -> bool:
    """Other programs have files of this name too."""
    path = folder / NAME
    if not path.is_file():
        return False
    with file_errors("read", path), path.open("rb") as file:
        return FORMAT.encode() in file.read(4096) or (folder / index_file("train")).exists()


def read(folder: Path) -> Manifest:
    path = folder / NAME
    with file_errors("read", path):
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 20} MiB")
        text = path.read_bytes()
    with formats.parse_errors(path, "JSON"):
        found = json.loads(text)
        version = found["version"]
    formats.check_version(path, "manifest", version, VERSION)
    with formats.parse_errors(path, "JSON"):
        return formats.decode(Manifest, found)


def check_size(path: Path, expected: int) -> None:
    with file_errors("read", path):
        size = path.stat().st_size
    if size != expected:
        cause = "is cut short" if size < expected else "was changed"
        raise DataError(f"{path} {cause}: it has {size:,} bytes, and {NAME} says {expected:,}")


def open_index(folder: Path, manifest: Manifest, split: Split) -> Array:
    """A row for each record. It is checked piece by piece and then mapped, so memory does not grow with it."""
    path, part = folder / index_file(split), manifest.splits[split]
    check_size(path, part.records * INDEX_ROW.itemsize)
    checksum, highest_label = 0, 0
    with file_errors("read", path), path.open("rb") as file:
        while chunk := file.read(_CHUNK_ROWS * INDEX_ROW.itemsize):
            checksum = zlib.crc32(chunk, checksum)
            highest_label = max(highest_label, int(np.frombuffer(chunk, INDEX_ROW)["label"].view("<u4").max()))
        if checksum != part.index_crc32:
            raise DataError(f"{path} is damaged: it does not have the checksum in {NAME}")
        if highest_label >= len(manifest.classes):
            raise DataError(f"{folder / NAME} names {len(manifest.classes)} classes, but one label is {highest_label}")
        return np.asarray(np.memmap(file, INDEX_ROW, "r"))


def read_mean(folder: Path, manifest: Manifest) -> Array:
    path = folder / MEAN_FILE
    check_size(path, 4 * math.prod(manifest.image_shape))
    with file_errors("read", path):
        mean = np.fromfile(path, "<f4")
    if zlib.crc32(mean.data) != manifest.mean_crc32:
        raise DataError(f"{path} is damaged: it does not have the checksum in {NAME}")
    return mean.astype(np.float32).reshape(manifest.image_shape)
