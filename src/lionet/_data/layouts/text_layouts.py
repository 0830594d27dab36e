"""Data sets that a text file describes: a list of images, or a table of numbers."""

import contextlib
from collections.abc import Sequence
from pathlib import Path, PurePath

from lionet._data.datasets import ImageDataset, Split, Table
from lionet._data.layouts import class_folders, disk, labelling, lists, tables
from lionet._data.layouts.columns import Choice
from lionet._host.errors import DataError

DESCRIPTION = "lists or CSV files (train.txt, val.txt, train.csv, labels.csv, ...)"


def open_split(folder: Path, split: Split, label: Choice) -> ImageDataset | Table | None:
    files = {path: path for path in disk.text_files(folder) if disk.split_of(path)}
    if "train" not in map(disk.split_of, files):
        files = _lists_inside_splits(folder, label)
    if not files:
        path = _list_for(folder, label)
        return None if path is None else _open_sole(path, split, label)

    train = files[disk.choose(files, "train", folder)]
    if split == "train":
        return _read(train, label, tests=[path for name, path in files.items() if disk.split_of(name) == "test"])
    return disk.first_labelled(files, split, folder, lambda name: _read(files[name], label, train, is_test=True))


def _lists_inside_splits(folder: Path, label: Choice) -> dict[Path, Path]:
    """The list in each split's folder, such as `train/metadata.csv`."""
    splits = [each for each in disk.folders(folder) if disk.split_of(each)]
    trains = {each: path for each in splits if disk.split_of(each) == "train" and (path := _list_for(each, label))}
    tests = (each for each in splits if disk.split_of(each) == "test")
    return trains and trains | {each: path for each in tests if (path := lists.find_in(each))}


def _list_for(folder: Path, label: Choice) -> Path | None:
    """The list that labels the images in a folder, unless class folders do."""
    path = lists.find_in(folder)
    if path is None or label is not None or not class_folders.are_in(folder):
        return path
    return path if lists.has_usual_name(path) and _mixes_folders(path) else None


def _mixes_folders(path: Path) -> bool:
    """Whether the list puts the images of one folder in several classes, so that the folders are none."""
    try:
        listing = lists.parse(path)
        images = lists.as_dataset(listing, labelling.classes_of([listing.labels]))
    except DataError:
        return False
    pairs = {(PurePath(name).parent, images.label(index)) for index, name in enumerate(images.names)}
    return len(pairs) > len(dict(pairs))


def open_only_file(folder: Path, split: Split, label: Choice) -> ImageDataset | Table | None:
    """The data set of a folder with just one text file, whatever its name."""
    paths = disk.text_files(folder)
    return _open_sole(paths[0], split, label) if len(paths) == 1 else None


def _open_sole(path: Path, split: Split, label: Choice) -> ImageDataset | Table:
    if disk.split_of(path) and disk.split_of(path) != disk.split_of(path.parent):
        return _read(disk.choose([path], split, path.parent), label)
    return open_file(path, split, label)


def open_file(path: Path, split: Split, label: Choice) -> ImageDataset | Table:
    disk.check_sole_split(path, split)
    others = disk.companions(path)
    if disk.split_of(path) == "train":
        return _read(path, label, tests=[other for other in others if disk.split_of(other) == "test"])
    train = next((other for other in others if disk.split_of(other) == "train"), None)
    return _read(path, label, train, is_test=split == "test")


def _read(
    path: Path, label: Choice, train: Path | None = None, *, tests: Sequence[Path] = (), is_test: bool = False
) -> ImageDataset | Table:
    """A file beside `train` takes its columns and classes. It must fit them if it is opened as the test split."""
    train_listing = train_sheet = None
    with contextlib.suppress(*(() if is_test else (DataError,))):
        if train is not None and lists.lists_images(train):
            train_listing = lists.parse(train, label)
        elif train is not None:
            train_sheet = tables.Sheet(train, label)

    if train_listing or lists.lists_images(path):
        listing = lists.parse(path, label, train=train_listing)
        return lists.as_dataset(listing, _classes(listing.labels, train_listing, is_test))

    sheet = tables.Sheet(path, label, train_sheet)
    classes = _classes(sheet.labels, train_sheet, is_test)
    other_features = [train_sheet.features] if train_sheet else []
    for test in tests if tables.holds_pixels(sheet.features) else ():
        with contextlib.suppress(DataError):  # it says so when it is opened itself
            other_features.append(tables.Sheet(test, label, sheet).features)
    return tables.as_dataset(sheet.features, sheet.labels.numbers(classes), classes, other_features, sheet.column_names)


def _classes(own: labelling.Labels, train: lists.Listing | tables.Sheet | None, is_test: bool) -> tuple[str, ...]:
    if train is None:
        return labelling.classes_of([own])
    try:
        own.check_not_zeros()
        labelling.check_within(own, train.labels)
    except DataError:
        if is_test:
            raise
        return labelling.classes_of([own])
    return labelling.classes_of([train.labels])
