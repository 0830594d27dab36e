"""`data.open`, which tries each known layout of a data set on disk."""

import os
from pathlib import Path
from typing import Protocol

from lionet._host.errors import DataError
from lionet._host.files import naming_failures
from lionet.data._datasets import ImageDataset, Split, Table, check_split
from lionet.data._layouts import cifar, class_folders, disk, idx_folder, lmdb_folders, packed, text_layouts
from lionet.data._records.database import DATA_FILE

_MAX_WRAPPERS = 3  # archives unpack into a folder of their own


class Layout(Protocol):
    """A module that reads one layout."""

    DESCRIPTION: str

    def open_split(self, folder: Path, split: Split) -> ImageDataset | Table | None:
        """None if the folder has another layout. An error if it has this one, but cannot be read."""


_LAYOUTS: list[Layout] = [packed, lmdb_folders, cifar, text_layouts, idx_folder, class_folders]


def open(
    path: str | os.PathLike[str], split: Split = "train", *, label: str | int | None = None
) -> ImageDataset | Table:
    """The "train" or "test" split of the data set in a folder or a file, whose layout is recognised.

    It may be a pack, class folders, lists of images, CSV, IDX, CIFAR binaries or LMDB. "test" also finds a split that
    is named val, valid or validation. Without one it raises `MissingSplitError`. `label` is the column of a table or
    list that holds the labels: its heading, or its position from 0, negative from the end.
    """
    check_split(split)
    place = Path(path).expanduser()
    if os.path.isfile(place):  # noqa: PTH113 - Path.is_file raises where permission is lacking
        return _open_file(place, split)
    folder = as_folder(place)
    if folder.name in ("", ".."):  # its name and its neighbours may tell the split
        folder = folder.resolve()
    with naming_failures("read", folder):
        dataset = _open_folder(folder, split, _MAX_WRAPPERS)
    if dataset is None:
        raise DataError(f"found no data set in {place}; looked for {', '.join(each.DESCRIPTION for each in _LAYOUTS)}")
    return dataset


def _open_folder(folder: Path, split: Split, wrappers: int) -> ImageDataset | Table | None:
    for layout in _LAYOUTS:
        dataset = layout.open_split(folder, split)
        if dataset is not None:
            return dataset
    inner = disk.folders(folder)
    if len(inner) == 1 and wrappers > 0:
        dataset = _open_folder(inner[0], split, wrappers - 1)
    return dataset or text_layouts.open_only_file(folder, split)


def _open_file(path: Path, split: Split) -> ImageDataset | Table:
    if path.name == DATA_FILE:
        return open(path.parent, split)
    if path.suffix.lower() in text_layouts.SUFFIXES:
        return text_layouts.open_file(path, split)
    dataset = packed.open_file(path, split) or cifar.open_file(path, split)
    if dataset is None:
        raise DataError(
            f"{path} is a file, but not a list or table ({' '.join(text_layouts.SUFFIXES)}), a BinFile or a CIFAR "
            "batch; give the folder that holds the data set, unpacked"
        )
    return dataset


def as_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser()
    with naming_failures("read", folder):
        try:
            os.scandir(folder).close()
        except FileNotFoundError:
            raise DataError(f"there is no folder{' or file' if folder.suffix else ''} {folder}") from None
        except NotADirectoryError:
            raise DataError(f"{folder} is a file; give the folder that holds the data set, unpacked") from None
    return folder
