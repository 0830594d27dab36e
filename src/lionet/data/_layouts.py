"""`data.open`, which tries each known layout of a data set on disk."""

import os
from pathlib import Path
from typing import Protocol

from lionet._host.errors import DataError
from lionet.data import _idx_folder
from lionet.data._datasets import Images, Split, check_split


class Layout(Protocol):
    """A module that reads one layout."""

    DESCRIPTION: str

    def open_split(self, folder: Path, split: Split) -> Images | None:
        """None if the folder has another layout. An error if it has this one, but cannot be read."""


_LAYOUTS: list[Layout] = [_idx_folder]


def open(path: str | os.PathLike[str], split: Split = "train") -> Images:
    """The "train" or "test" split of the data set in a folder, whose layout is recognised."""
    check_split(split)
    folder = as_folder(path)
    for layout in _LAYOUTS:
        dataset = layout.open_split(folder, split)
        if dataset is not None:
            return dataset
    raise DataError(f"found no data set in {folder}; looked for {', '.join(each.DESCRIPTION for each in _LAYOUTS)}")


def as_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser()
    try:
        os.scandir(folder).close()
    except FileNotFoundError:
        raise DataError(f"there is no folder {folder}") from None
    except NotADirectoryError:
        raise DataError(f"{folder} is a file; give the folder that holds the data set, unpacked") from None
    except OSError as error:
        raise DataError(f"cannot read {folder}: {error.strerror}") from None
    return folder
