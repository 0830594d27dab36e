"""Writing the files of a packed folder."""

import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from lionet._data.datasets import Split
from lionet._data.layouts import manifests
from lionet._data.layouts.manifests import Part, Resizing, Shard
from lionet._data.layouts.packed import MEAN_RECORD_FILE
from lionet._data.records.jpeg_values import encode_jpeg
from lionet._engine.core.dtypes import Array
from lionet._records.binfile import frame


class SplitWriter(ExitStack):
    """Writes the shards and the index of one split. A `shard_size` of 0 puts all records in one shard."""

    def __init__(self, folder: Path, split: Split, shard_size: int) -> None:
        super().__init__()
        self._folder, self._split = folder, split
        self._shard_size = shard_size if split == "train" else 0
        self._index = self.enter_context((folder / manifests.index_file(split)).open("xb"))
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
        row = np.array((shard.bytes, len(record), label, zlib.crc32(record)), manifests.INDEX_ROW).tobytes()
        self._file.write(record)
        self._index.write(row)
        self._checksum = zlib.crc32(row, self._checksum)
        self._shards[-1] = Shard(shard.file, shard.records + 1, shard.bytes + len(record))
        self.records += 1

    def part(self, skipped: int) -> Part:
        return Part(self.records, skipped, self._checksum, self._shards)


def write_summary(
    folder: Path, classes: Iterable[str], mean: Array, splits: dict[Split, Part], resizing: Resizing = "squash"
) -> None:
    """The mean image, exactly and as SINGA reads it, and the manifest."""
    exact = mean.astype("<f4").tobytes()
    (folder / manifests.MEAN_FILE).write_bytes(exact)
    (folder / MEAN_RECORD_FILE).write_bytes(frame(b"./mean.bin", encode_jpeg(mean.astype(np.uint8), 0)))
    manifest = manifests.Manifest(list(classes), mean.shape, zlib.crc32(exact), splits, resizing)
    (folder / manifests.NAME).write_bytes(manifest.to_bytes())


def is_pack_file(name: str) -> bool:
    fixed = (manifests.NAME, manifests.MEAN_FILE, MEAN_RECORD_FILE)
    indices = (manifests.index_file("train"), manifests.index_file("test"))
    return name in fixed + indices or manifests.SHARD_NAME.fullmatch(name) is not None
