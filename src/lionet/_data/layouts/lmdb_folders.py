"""Data sets in LMDB, whose values are image records or CSV records."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lionet._data.datasets import ImageDataset, Split, Table, checked_index, numbered_classes
from lionet._data.layouts import disk, labelling, tables
from lionet._data.layouts.record_images import RecordHeaders, RecordImages
from lionet._data.record_values import decode_csv
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._records import image_record
from lionet._records.base import key_text
from lionet._records.database import DATA_FILE, Database, open_database

DESCRIPTION = "LMDB records (data.mdb)"


def open_split(folder: Path, split: Split) -> ImageDataset | Table | None:
    if _is_lmdb(folder):
        disk.check_standalone_split(folder, split)
        return _read(folder, list(filter(_is_lmdb, disk.sibling_splits(folder))))
    named = [each for each in disk.folders(folder) if disk.split_of(each) and _is_lmdb(each)]
    if not named:
        return None
    chosen = disk.choose(named, split, folder)
    return _read(chosen, [each for each in named if each != chosen])


def _is_lmdb(folder: Path) -> bool:
    return (folder / DATA_FILE).is_file()


def _read(folder: Path, other_splits: Sequence[Path]) -> ImageDataset | Table:
    contents = _LMDBContents(open_database(folder))
    others = []
    for other in other_splits:
        with contextlib.suppress(DataError):  # the error is raised when that split is opened
            others.append(_LMDBContents(open_database(other)))
    classes = numbered_classes(1 + max(max(each.headers.labels) for each in (contents, *others)))
    if contents.features is None:
        return LMDBImages(contents, classes)
    other_features = [each.features for each in others if each.features is not None]
    return tables.as_dataset(contents.features, np.array(contents.headers.labels), classes, other_features)


def _describe(database: Database, key: bytes) -> str:
    return f"record {key_text(key)!r} of {database.path}"


class _LMDBContents:
    """The keys and labels in a database, and its numbers if it holds CSV records."""

    def __init__(self, database: Database) -> None:
        self.database, self.headers = database, RecordHeaders()
        self.keys: list[bytes] = []
        self.features: Array | None = None
        if len(database) == 0:
            raise DataError(f"{database.path} holds no records")
        _, start = next(database.items(value_bytes=1))
        if start.isdigit() or start == b"-":
            self.features = self._read_rows()
            return
        for key, head in database.items(image_record.HEAD_BYTES):
            self.headers.add(head, _describe(database, key))
            self.keys.append(key)

    def _read_rows(self) -> Array:
        rows: list[Array] = []
        for key, value in self.database.items():
            location = _describe(self.database, key)
            try:
                row, label = decode_csv(value)
            except DataError as error:
                raise DataError(f"{location}: {error.message}") from None
            if rows and len(row) != len(rows[0]):
                raise DataError(f"{location} has {len(row)} values, where the first has {len(rows[0])}")
            self.headers.labels.append(labelling.check_number(label, location))
            rows.append(row)
        return np.stack(rows)


class LMDBImages(RecordImages):
    def __init__(self, contents: _LMDBContents, classes: tuple[str, ...]) -> None:
        self._database, self._keys, self.labels = contents.database, contents.keys, np.asarray(contents.headers.labels)
        self.classes, self.image_shape = classes, contents.headers.image_shape

    def describe(self, index: int) -> str:
        return _describe(self._database, self._keys[checked_index(index, len(self))])

    def _value(self, index: int) -> bytes:
        return self._database.value(self._keys[index])
