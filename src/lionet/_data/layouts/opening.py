"""`data.open`, which tries each known layout of a data set on disk."""

import operator
import os
from pathlib import Path

from lionet._data.datasets import ImageDataset, Split, Table, check_split
from lionet._data.layouts import (
    cifar,
    class_folders,
    disk,
    idx,
    json_lines,
    lmdb_folders,
    npy,
    numpy_arrays,
    packed,
    segmentation,
    text_layouts,
)
from lionet._data.layouts.columns import LabelColumn
from lionet._host.errors import ArgumentError, DataError
from lionet._host.files import file_errors
from lionet._records.database import DATA_FILE

_MAX_WRAPPERS = 3  # archives unpack into a folder of their own

# Each has `open_split`, which gives None if the folder has another layout, and raises if it cannot be read.
_LAYOUTS = (packed, lmdb_folders, cifar, text_layouts, idx, segmentation, class_folders)


def open(
    path: str | os.PathLike[str], split: Split = "train", *, label: str | int | None = None
) -> ImageDataset | Table:
    """The "train" or "test" split of the data set in a folder or a file, whose layout is recognised.

    It may be a pack, class folders, lists of images, images and masks, CSV, NumPy files, IDX, CIFAR binaries or LMDB.
    "test" also finds a split that is named val, valid or validation.

    Without such a split that has labels it raises `MissingSplitError`. `label` is the column
    of a table or list that holds the labels: its heading, or its position from 0, negative from the end. It is needed
    where the file does not make that clear. For CIFAR-100 it may be "coarse".
    """
    check_split(split)
    label = _checked(label)
    source = Path(path).expanduser()
    if os.path.isfile(source):  # noqa: PTH113 - Path.is_file raises where permission is lacking
        return _open_file(source, split, label)
    folder = as_folder(source)
    if folder.name in ("", ".."):  # its name and its neighbours may tell the split
        folder = folder.resolve()
    with file_errors("read", folder):
        dataset = _open_folder(folder, split, label, _MAX_WRAPPERS)
    if dataset is None:
        layouts = ", ".join(layout.DESCRIPTION for layout in (*_LAYOUTS, numpy_arrays))
        raise DataError(f"found no data set with labels in {source}; looked for {layouts}")
    return dataset


def _checked(label: LabelColumn) -> LabelColumn:
    if label is None or isinstance(label, str):
        return label
    if isinstance(label, bool) or not hasattr(label, "__index__"):
        raise ArgumentError(f"label is a column's heading or its position, not {label!r}")
    return operator.index(label)


def _open_folder(folder: Path, split: Split, label: LabelColumn, wrappers: int) -> ImageDataset | Table | None:
    dataset: ImageDataset | Table | None
    for layout in _LAYOUTS:
        if layout in (cifar, text_layouts):
            dataset = layout.open_split(folder, split, label)
        else:
            dataset = _without_columns(layout.open_split(folder, split), folder, label)
        if dataset is not None:
            return dataset
    inner = disk.folders(folder)
    if len(inner) == 1 and wrappers > 0:
        dataset = _open_folder(inner[0], split, label, wrappers - 1)
    if dataset is None and not text_layouts.has_only_table(folder):
        dataset = _without_columns(numpy_arrays.open_split(folder, split), folder, label)
    return dataset or text_layouts.open_only_file(folder, split, label)


def _open_file(path: Path, split: Split, label: LabelColumn) -> ImageDataset | Table:
    if path.name == DATA_FILE:
        return open(path.parent, split, label=label)
    if path.suffix.lower() in (*disk.TEXT_SUFFIXES, json_lines.SUFFIX, ".data"):  # the last is that of UCI's tables
        return text_layouts.open_file(path, split, label)
    reader = numpy_arrays if path.suffix.lower() in npy.SUFFIXES else packed
    dataset = _without_columns(reader.open_file(path, split), path, label) or cifar.open_file(path, split, label)
    if dataset is None:
        raise DataError(
            f"{path} is a file, but not a list or table ({' '.join(disk.TEXT_SUFFIXES)}), a BinFile, an .npz "
            "or a CIFAR batch; give the folder that holds the data set, unpacked"
        )
    return dataset


def _without_columns(
    dataset: ImageDataset | Table | None, path: Path, label: LabelColumn
) -> ImageDataset | Table | None:
    if dataset is not None and label is not None:
        raise DataError(f"{path} is not a table or list, so it has no column {label!r}; leave out label= or --label")
    return dataset


def as_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser()
    with file_errors("read", folder):
        try:
            os.scandir(folder).close()
        except FileNotFoundError:
            raise DataError(f"there is no folder{' or file' if folder.suffix else ''} {folder}") from None
        except NotADirectoryError:
            raise DataError(f"{folder} is a file; give the folder that holds the data set, unpacked") from None
    return folder
