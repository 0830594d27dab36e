"""The manifest of a packed folder, and the files of indices and of the mean that it vouches for."""

import json
import math
import re
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet._host.files import naming_failures
from lionet.data._datasets import Split
from lionet.data._layouts.labelling import MAX_CLASSES

NAME = "manifest.json"
MEAN_FILE = "mean.f32"
FORMAT, VERSION = "lionet.pack", 1
MAX_BYTES = 256 << 20
SHARD_NAME = re.compile(r"(?:train([1-9][0-9]*)|test)\.bin")
INDEX_ROW = np.dtype([("offset", "<u8"), ("size", "<u4"), ("label", "<i4"), ("crc32", "<u4")])

_CHUNK_ROWS = 1 << 16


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


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    image_shape: tuple[int, int, int]
    mean_crc32: int
    splits: dict[Split, Part]

    def to_bytes(self) -> bytes:
        return (json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1) + "\n").encode()


def is_in(folder: Path) -> bool:
    """Other programs have files of this name too."""
    path = folder / NAME
    if not path.is_file():
        return False
    with naming_failures("read", path), path.open("rb") as file:
        return FORMAT.encode() in file.read(4096) or (folder / index_file("train")).exists()


def read(folder: Path) -> Manifest:
    path = folder / NAME
    with naming_failures("read", path):
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 20} MiB")
        text = path.read_bytes()
    try:
        fields = json.loads(text)
        version = fields["version"]
        if version == VERSION:
            return _from_fields(fields)
    except KeyError as error:
        raise DataError(f"{path} is damaged: it has no {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}") from None
    raise DataError(f"{path} has version {version}, and this Lionet reads version {VERSION}; upgrade it, or pack again")


def _from_fields(fields: Any) -> Manifest:
    classes = fields["classes"]
    if not isinstance(classes, list) or len(classes) > MAX_CLASSES or any(type(name) is not str for name in classes):
        raise ValueError("its classes are not a list of names")
    height, width, channels = map(_count, fields["image_shape"])
    splits = {split: _part(part) for split, part in fields["splits"].items()}
    return Manifest(classes, (height, width, channels), _count(fields["mean_crc32"]), splits)


def _part(fields: Any) -> Part:
    shards = [Shard(each["file"], _count(each["records"]), _count(each["bytes"])) for each in fields["shards"]]
    for shard in shards:
        if not SHARD_NAME.fullmatch(shard.file):
            raise ValueError(f"{shard.file!r} is not the name of a shard")
    if _count(fields["records"]) != sum(shard.records for shard in shards) or fields["records"] == 0:
        raise ValueError("its counts of records do not add up")
    return Part(fields["records"], _count(fields["skipped"]), _count(fields["index_crc32"]), shards)


def _count(number: object) -> int:
    if type(number) is not int or number < 0:
        raise ValueError(f"{number!r:.40} is not a count")
    return number


def check_size(path: Path, expected: int) -> None:
    with naming_failures("read", path):
        size = path.stat().st_size
    if size != expected:
        cause = "is cut short" if size < expected else "was changed"
        raise DataError(f"{path} {cause}: it has {size:,} bytes, and the manifest says {expected:,}")


def open_index(folder: Path, manifest: Manifest, split: Split) -> Array:
    """A row for each record. It is checked piece by piece and then mapped, so memory does not grow with it."""
    path, part = folder / index_file(split), manifest.splits[split]
    check_size(path, part.records * INDEX_ROW.itemsize)
    checksum, highest_label = 0, 0
    with naming_failures("read", path), path.open("rb") as file:
        while chunk := file.read(_CHUNK_ROWS * INDEX_ROW.itemsize):
            checksum = zlib.crc32(chunk, checksum)
            highest_label = max(highest_label, int(np.frombuffer(chunk, INDEX_ROW)["label"].view("<u4").max()))
        if checksum != part.index_crc32:
            raise DataError(f"{path} is damaged: it does not have the manifest's checksum")
        if highest_label >= len(manifest.classes):
            raise DataError(f"{folder / NAME} names {len(manifest.classes)} classes, but one label is {highest_label}")
        return np.asarray(np.memmap(file, INDEX_ROW, "r"))


def read_mean(folder: Path, manifest: Manifest) -> Array:
    path = folder / MEAN_FILE
    check_size(path, 4 * math.prod(manifest.image_shape))
    with naming_failures("read", path):
        mean = np.fromfile(path, "<f4")
    if zlib.crc32(mean.data) != manifest.mean_crc32:
        raise DataError(f"{path} is damaged: it does not have the manifest's checksum")
    return mean.astype(np.float32).reshape(manifest.image_shape)
