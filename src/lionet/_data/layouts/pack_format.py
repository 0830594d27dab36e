"""The pack format: a manifest, shards of records, an index for each split, and the mean image."""

import json
import math
import re
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from lionet._data.datasets import Split
from lionet._data.record_values import encode_jpeg
from lionet._engine.core import Array
from lionet._host import formats
from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._records.binfile import frame

NAME = "manifest.json"
MEAN_FILE, MEAN_RECORD_FILE = "mean.f32", "mean.bin"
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
class SplitInfo:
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
    splits: dict[Split, SplitInfo]
    resizing: Resizing | None = None  # how photos were made square, if the manifest says

    def __post_init__(self) -> None:
        if len(self.classes) > formats.MAX_CLASSES:
            raise ValueError(f"it has over {formats.MAX_CLASSES:,} classes")
        if self.image_shape[2:] != (3,) or 0 in self.image_shape:
            raise ValueError(f"{self.image_shape!r:.40} is not (height, width, 3)")
        if "train" not in self.splits:
            raise ValueError("it has no train split")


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


class SplitWriter(ExitStack):
    """Writes the shards and the index of one split. A `shard_size` of 0 puts all records in one shard."""

    def __init__(self, folder: Path, split: Split, shard_size: int) -> None:
        super().__init__()
        self._folder, self._split = folder, split
        self._shard_size = shard_size if split == "train" else 0
        self._index = self.enter_context((folder / index_file(split)).open("xb"))
        self._open_shard = self.enter_context(ExitStack())
        self._shards: list[Shard] = []
        self._checksum = 0
        self.records = 0

    def add(self, key: bytes, value: bytes, label: int) -> None:
        if not self._shards or self._shards[-1].records == self._shard_size:
            name = f"train{len(self._shards) + 1}.bin" if self._split == "train" else "test.bin"
            self._open_shard.close()
            self._file = self._open_shard.enter_context((self._folder / name).open("xb"))
            self._shards.append(Shard(name, 0, 0))
        shard, record = self._shards[-1], frame(key, value)
        row = np.array((shard.bytes, len(record), label, zlib.crc32(record)), INDEX_ROW).tobytes()
        self._file.write(record)
        self._index.write(row)
        self._checksum = zlib.crc32(row, self._checksum)
        self._shards[-1] = Shard(shard.file, shard.records + 1, shard.bytes + len(record))
        self.records += 1

    def info(self, skipped: int) -> SplitInfo:
        return SplitInfo(self.records, skipped, self._checksum, self._shards)


def write_summary(
    folder: Path, classes: Iterable[str], mean: Array, splits: dict[Split, SplitInfo], resizing: Resizing = "squash"
) -> None:
    """The mean image, exactly and as SINGA reads it, and the manifest."""
    exact = mean.astype("<f4").tobytes()
    (folder / MEAN_FILE).write_bytes(exact)
    (folder / MEAN_RECORD_FILE).write_bytes(frame(b"./mean.bin", encode_jpeg(mean.astype(np.uint8), 0)))
    manifest = Manifest(list(classes), mean.shape, zlib.crc32(exact), splits, resizing)
    text = json.dumps({"format": FORMAT, "version": VERSION, **asdict(manifest)}, indent=1)
    (folder / NAME).write_bytes(f"{text}\n".encode())


def is_pack_file(name: str) -> bool:
    fixed = (NAME, MEAN_FILE, MEAN_RECORD_FILE, index_file("train"), index_file("test"))
    return name in fixed or SHARD_NAME.fullmatch(name) is not None
