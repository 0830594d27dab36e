"""Data sets that a text file describes: a list of images, or a table of numbers."""

import contextlib
from collections.abc import Sequence
from pathlib import Path, PurePath

from lionet._data.datasets import ImageDataset, Split, Table
from lionet._data.layouts import class_folders, disk, labelling, lists, tables
from lionet._data.layouts.columns import LabelColumn
from lionet._data.layouts.list_rows import lists_images
from lionet._host.errors import DataError

DESCRIPTION = "lists or CSV files (train.txt, val.txt, train.csv, labels.csv, ...)"


def open_split(folder: Path, split: Split, label: LabelColumn) -> ImageDataset | Table | None:
    files = {path: path for path in disk.text_files(folder) if disk.split_of(path)}
    if "train" not in map(disk.split_of, files):
        files = _lists_inside_splits(folder, label)
    if not files:
        path = _list_for(folder, label)
        return None if path is None else _open_standalone(path, split, label)

    train = files[disk.choose(files, "train", folder)]
    if split == "train":
        return _read(train, label, tests=[path for name, path in files.items() if disk.split_of(name) == "test"])
    return disk.first_labelled(files, split, folder, lambda name: _read(files[name], label, train, is_test=True))


def _lists_inside_splits(folder: Path, label: LabelColumn) -> dict[Path, Path]:
    """The list in each split's folder, such as `train/metadata.csv`."""
    splits = [each for each in disk.folders(folder) if disk.split_of(each)]
    trains = {each: path for each in splits if disk.split_of(each) == "train" and (path := _list_for(each, label))}
    tests = (each for each in splits if disk.split_of(each) == "test")
    return trains and trains | {each: path for each in tests if (path := lists.find_in(each))}


def _list_for(folder: Path, label: LabelColumn) -> Path | None:
    """The list that labels the images in a folder, unless class folders do."""
    path = lists.find_in(folder)
    if path is None or label is not None or not class_folders.are_in(folder):
        return path
    return path if lists.has_usual_name(path) and _mixes_folders(path) else None


def _mixes_folders(path: Path) -> bool:
    """Whether the list puts the images of one folder in several classes, so that folders are not classes."""
    try:
        image_list = lists.parse(path)
        images = lists.as_dataset(image_list, labelling.classes_of([image_list.labels]))
    except DataError:
        return False
    pairs = {(PurePath(name).parent, own.tobytes()) for name, own in zip(images.names, images.labels, strict=True)}
    return len(pairs) > len(dict(pairs))


def has_only_table(folder: Path) -> bool:
    """Whether its one text file is a table. Arrays beside that were probably made from it."""
    return [path.suffix.lower() in (".csv", ".tsv") for path in disk.text_files(folder)] == [True]


def open_only_file(folder: Path, split: Split, label: LabelColumn) -> ImageDataset | Table | None:
    """The data set of a folder with just one text file, whatever its name."""
    paths = disk.text_files(folder)
    return _open_standalone(paths[0], split, label) if len(paths) == 1 else None


def _open_standalone(path: Path, split: Split, label: LabelColumn) -> ImageDataset | Table:
    if disk.split_of(path) and disk.split_of(path) != disk.split_of(path.parent):
        return _read(disk.choose([path], split, path.parent), label)
    return open_file(path, split, label)


def open_file(path: Path, split: Split, label: LabelColumn) -> ImageDataset | Table:
    disk.check_standalone_split(path, split)
    others = disk.sibling_splits(path)
    if disk.split_of(path) == "train":
        return _read(path, label, tests=[other for other in others if disk.split_of(other) == "test"])
    train = next((other for other in others if disk.split_of(other) == "train"), None)
    return _read(path, label, train, is_test=split == "test")


def _read(
    path: Path, label: LabelColumn, train: Path | None = None, *, tests: Sequence[Path] = (), is_test: bool = False
) -> ImageDataset | Table:
    """A file beside `train` takes its columns and classes. It must fit them if it is opened as the test split."""
    train_list = train_table = None
    with contextlib.suppress(*(() if is_test else (DataError,))):
        if train is not None and lists_images(train):
            train_list = lists.parse(train, label)
        elif train is not None:
            train_table = tables.CsvFile(train, label)

    if train_list or lists_images(path):
        image_list = lists.parse(path, label, train=train_list)
        return lists.as_dataset(image_list, _classes(image_list.labels, train_list, is_test))

    table = tables.CsvFile(path, label, train_table)
    classes = _classes(table.labels, train_table, is_test)
    other_features = [train_table.features] if train_table else []
    for test in tests if tables.holds_pixels(table.features) else ():
        with contextlib.suppress(DataError):  # the error is raised when that split is opened
            other_features.append(tables.CsvFile(test, label, table).features)
    return tables.as_dataset(table.features, table.labels.numbers(classes), classes, other_features, table.column_names)


def _classes(own: labelling.Labels, train: lists.ImageList | tables.CsvFile | None, is_test: bool) -> tuple[str, ...]:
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
