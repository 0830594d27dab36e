"""Folders of BinFile shards, as `lionet pack` and SINGA's `createdata` write them."""

import bisect
import contextlib
import functools
import itertools
import os
import zlib
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lionet._data.datasets import MissingSplitError, Split, checked_index, numbered_classes
from lionet._data.images import MAX_FILE_BYTES, read_image
from lionet._data.layouts import disk, pack_format
from lionet._data.layouts.pack_format import Manifest, Shard
from lionet._data.layouts.record_images import RecordHeaders, RecordImages
from lionet._data.record_values import decode_jpeg
from lionet._data.transforms.base import Compose, Transform
from lionet._data.transforms.crops import MAX_SIDE, CenterCrop
from lionet._data.transforms.resampling import Resize
from lionet._engine.core import Array
from lionet._host.errors import DataError, LionetError
from lionet._host.files import file_errors, read_span
from lionet._records import binfile, image_record
from lionet._records.base import key_text

DESCRIPTION = "packed records (train1.bin)"
WORK_FOLDER = ".unfinished-pack"  # where a pack is written
MOVING_MARK = "UNFINISHED.txt"  # exists while its files move into place

_KEY_BYTES = 4096
_COMPARED = 8  # images, to infer the resizing of a pack whose manifest lacks it


class PackedImages(RecordImages):
    """Records that are read from their shards when they are asked for."""

    def __init__(self, folder: Path, shards: Sequence[Shard], index: Array, manifest: Manifest | None) -> None:
        self._folder, self._manifest = folder.absolute(), manifest
        self._paths = [str(folder.absolute() / shard.file) for shard in shards]
        self._shard_bytes = [shard.bytes for shard in shards]
        self._starts = list(itertools.accumulate((shard.records for shard in shards), initial=0))
        self._index, self.labels = index, index["label"]
        self._on_white = manifest is not None and manifest.resizing is None  # as such packs were made

    def describe(self, index: int) -> str:
        index = checked_index(index, len(self))
        shard = self._shard_of(index)
        return f"record {index - self._starts[shard]} of {self._paths[shard]}"

    def _shard_of(self, index: int) -> int:
        return bisect.bisect_right(self._starts, index) - 1

    def _value(self, index: int) -> bytes:
        return self._record(index)[1]

    def _record(self, index: int) -> tuple[bytes, bytes]:
        offset, size, _, checksum = self._index[index].item()
        shard = self._shard_of(index)
        if offset + size > self._shard_bytes[shard]:
            raise ValueError("the index places it past the end of the file")
        with file_errors("read", self._paths[shard]):
            record = read_span(self._paths[shard], offset, size)
        if self._manifest is not None and zlib.crc32(record) != checksum:
            raise ValueError("it does not have the checksum in the index")
        return binfile.unframe(record)

    @functools.cached_property
    def _resizing(self) -> tuple[Transform, ...]:  # type: ignore[override]
        """The transforms that resized the original photos. Applied to the pack's own images, they change nothing."""
        if self.image_shape is None or not all(0 < side <= MAX_SIDE for side in self.image_shape):
            return ()
        size = self.image_shape[:2]
        squash, crop = (Resize(size),), (Resize(max(size)), CenterCrop(size))
        if self._manifest is None:  # SINGA squashes
            return squash
        if self._manifest.resizing is None:
            return min((squash, crop), key=self._distance_from_photos)
        return crop if self._manifest.resizing == "crop" else squash

    def _distance_from_photos(self, steps: Sequence[Transform]) -> float:
        """How much the first images differ from their original photos after `steps`, if those photos still exist."""
        distance = 0.0
        for index in range(min(len(self), _COMPARED)):
            with contextlib.suppress(LionetError, ValueError, OSError, StopIteration):
                path = Path(os.fsdecode(self._record(index)[0]))
                photo = read_image(next(filter(Path.is_file, (path, self._folder.parent / path))))
                distance += float(abs(Compose(*steps)(photo).astype(np.float32) - self.image(index)).mean())
        return distance


def open_split(folder: Path, split: Split) -> PackedImages | None:
    if (folder / MOVING_MARK).exists() and (folder / WORK_FOLDER).exists():
        raise _unfinished(folder)
    if pack_format.is_in(folder):
        return _open_with_manifest(folder, split)
    shards = _find_shards(folder)
    if not any(shards.values()):
        if (folder / WORK_FOLDER).exists() and not disk.entries(folder):
            raise _unfinished(folder)
        return None
    if not shards[split]:
        raise MissingSplitError(f"{folder} has packed records, but none of the {split} split")
    return _open_by_scanning(shards[split], shards["test" if split == "train" else "train"])


def open_file(path: Path, split: Split) -> PackedImages | None:
    if not _is_binfile(path):
        return None
    disk.check_standalone_split(path, split)
    return _open_by_scanning([path], [])


def _unfinished(folder: Path) -> DataError:
    return DataError(f"the pack in {folder} is unfinished: it is still running or was stopped. Run lionet pack again.")


def _open_with_manifest(folder: Path, split: Split) -> PackedImages:
    manifest = pack_format.read(folder)
    if split not in manifest.splits:
        raise MissingSplitError(f"{folder} was packed without a {split} split")
    shards = manifest.splits[split].shards
    for shard in shards:
        pack_format.check_size(folder / shard.file, shard.bytes)
    dataset = PackedImages(folder, shards, pack_format.open_index(folder, manifest, split), manifest)
    height, width, channels = manifest.image_shape
    dataset.classes, dataset.image_shape = tuple(manifest.classes), (height, width, channels)
    dataset.mean_image = pack_format.read_mean(folder, manifest)
    return dataset


def _is_binfile(path: Path) -> bool:
    with file_errors("read", path):
        return read_span(str(path), 0, 3) in (b"sg\0", b"sg\1")


def _find_shards(folder: Path) -> dict[Split, list[Path]]:
    files = {path.name: path for path in disk.files(folder)}
    numbers = sorted(int(found[1]) for name in files if (found := pack_format.SHARD_NAME.fullmatch(name)) and found[1])
    for expected, number in enumerate(numbers, 1):
        if number != expected:
            raise DataError(f"{folder} has train{number}.bin, but no train{expected}.bin")

    def whole(name: str) -> list[Path]:  # CIFAR-100 has files of these names too
        return [files[name]] if name in files and (numbers or _is_binfile(files[name])) else []

    return {"train": [files[f"train{n}.bin"] for n in numbers] or whole("train.bin"), "test": whole("test.bin")}


def _open_by_scanning(paths: Sequence[Path], other_split: Sequence[Path]) -> PackedImages:
    shards, index, headers = _scan(paths)
    if len(index) == 0:
        raise DataError(f"{paths[0]} holds no records")
    highest_label = int(index["label"].max())
    with contextlib.suppress(DataError):  # the error is raised when that split is opened
        highest_label = int(_scan(other_split)[1]["label"].max(initial=highest_label))
    dataset = PackedImages(paths[0].parent, shards, index, None)
    dataset.classes, dataset.image_shape = numbered_classes(highest_label + 1), headers.image_shape
    dataset.mean_image = _read_mean_record(paths[0].with_name(pack_format.MEAN_RECORD_FILE))
    return dataset


def _scan(paths: Sequence[Path]) -> tuple[list[Shard], Array, RecordHeaders]:
    shards, offsets, sizes, headers = [], array("Q"), array("Q"), RecordHeaders()
    for path in paths:
        first = len(offsets)
        for number, record in enumerate(binfile.scan(path, image_record.HEAD_BYTES)):
            location = f"record {number} ({key_text(record.key[:_KEY_BYTES])}) of {path}"
            if record.size > MAX_FILE_BYTES:
                raise DataError(f"{location} is too large: the limit is {MAX_FILE_BYTES >> 30} GiB")
            headers.add(record.value, location)
            offsets.append(record.offset)
            sizes.append(record.size)
        shards.append(Shard(path.name, len(offsets) - first, sum(sizes[first:])))
    index = np.zeros(len(offsets), pack_format.INDEX_ROW)
    index["offset"], index["size"], index["label"] = offsets, sizes, headers.labels
    return shards, index, headers


def _read_mean_record(path: Path) -> Array | None:
    if not path.is_file():
        return None
    record = next(binfile.scan(path), None)
    try:
        return decode_jpeg(record.value if record else b"")[0].astype(np.float32)
    except DataError as error:
        raise DataError(f"{path} is damaged: {error.message}") from None
