"""Data sets that a text file describes: a list of images, or a table of numbers."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from lionet._host.errors import DataError
from lionet.data._datasets import ImageDataset, Split, Table
from lionet.data._layouts import disk, labelling, lists, tables

DESCRIPTION = "lists or CSV files (train.txt, val.txt, train.csv, ...)"
SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")

_Parsed = TypeVar("_Parsed")


def open_split(folder: Path, split: Split) -> ImageDataset | Table | None:
    named = [path for path in _text_files(folder) if disk.split_of(path)]
    if "train" not in map(disk.split_of, named):
        return None
    chosen = disk.choose(named, split, folder)
    return _read(chosen, [path for path in named if path != chosen], split)


def open_only_file(folder: Path, split: Split) -> ImageDataset | Table | None:
    """The data set of a folder with just one text file, whatever its name."""
    paths = [path for path in _text_files(folder) if not path.name.lower().startswith(("readme", "licen"))]
    if len(paths) != 1:
        return None
    if disk.split_of(paths[0]):
        return _read(disk.choose(paths, split, folder), [], split)
    return open_file(paths[0], split)


def _text_files(folder: Path) -> list[Path]:
    return [path for path in disk.files(folder) if path.suffix.lower() in SUFFIXES]


def open_file(path: Path, split: Split) -> ImageDataset | Table:
    disk.check_sole_split(path, split)
    return _read(path, disk.companions(path), disk.split_of(path))


def _read(path: Path, other_splits: Sequence[Path], split: Split | None) -> ImageDataset | Table:
    if lists.mentions_images(path):
        listing = lists.parse(path)
        listings = [listing, *_readable(lists.parse, other_splits)]
        return lists.as_dataset(listing, labelling.classes_of([each.labels for each in listings]))

    sheet = tables.Sheet(path)
    others = _readable(tables.Sheet, other_splits)
    for other in others:
        if split == "test" and disk.split_of(other.path) == "train":
            tables.check_alike(sheet, other)
    others = [other for other in others if other.features.shape[1] == sheet.features.shape[1]]
    classes = labelling.classes_of([each.labels for each in (sheet, *others)])
    other_features = [other.features for other in others]
    labels = sheet.labels.numbers(classes)
    return tables.as_dataset(sheet.features, labels, classes, other_features, sheet.column_names)


def _readable(parse: Callable[[Path], _Parsed], paths: Sequence[Path]) -> list[_Parsed]:
    """Another split that cannot be read, such as one without labels, says so when it is opened itself."""
    parsed = []
    for path in paths:
        with contextlib.suppress(DataError):
            parsed.append(parse(path))
    return parsed
