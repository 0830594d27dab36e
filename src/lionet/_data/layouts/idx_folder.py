"""Folders laid out like MNIST's: an IDX file of images and one of labels for each split."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lionet._data.datasets import Images, MissingSplitError, Split
from lionet._data.layouts import idx
from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError

DESCRIPTION = "IDX files named like MNIST's (train-images-idx3-ubyte, t10k-labels-idx1-ubyte.gz, ...)"
AXES = {"images": 3, "labels": 1}

_MAX_DEPTH = 3  # as in MNIST/raw/, and archives that unpack each file into a folder of its own name
_MAX_ENTRIES = 20_000  # so that a wrong path, such as a home folder, is refused quickly
_NAME = re.compile(
    r"(?P<prefix>.*[-_. ])?(?P<split>train|t10k|test)[-_.](?P<part>images|labels)"
    r"([-_.]idx\d?)?([-_.]ubyte)?( ?\(\d+\))?(\.gz)?",
    re.IGNORECASE,
)


def open_split(folder: Path, split: Split) -> Images | None:
    """The images of a split, or None if the folder has no files that are named like IDX files."""
    files = locate(folder, split)
    if files is None:
        return None
    images, labels = (idx.read(files[part], axes) for part, axes in AXES.items())
    if len(images) != len(labels):
        raise DataError(f"{files['images']} has {len(images)} images, but {files['labels']} has {len(labels)} labels")
    return as_images(images, labels)


def as_images(images: Array, labels: Array, classes: Sequence[str] | None = None) -> Images:
    return Images(images[:, np.newaxis], labels, classes)


def locate(folder: Path, split: Split) -> dict[str, Path] | None:
    """The file of each part of a split. Of several sets, the one nearest to `folder` counts."""
    named = [(path, name) for path in _files_under(folder) if (name := _NAME.fullmatch(path.name))]
    if not named:
        return None
    sets: dict[tuple[Path, str], dict[str, Path]] = {}
    for path, name in sorted(named, key=lambda item: (len(str(item[0])), item[0])):  # unpacked copies come first
        if name["split"].lower().replace("t10k", "test") == split:
            home = path.parent.parent if _NAME.fullmatch(path.parent.name) else path.parent
            sets.setdefault((home, name["prefix"] or ""), {}).setdefault(name["part"].lower(), path)
    if not sets:
        raise MissingSplitError(
            f"{folder} has IDX files, but none of the {split} split, such as {file_name(split, 'images')}"
        )

    depth = min(len(home.parts) for home, _ in sets)
    files, *rivals = (files for (home, _), files in sets.items() if len(home.parts) == depth)
    found = next(iter(files.values()))
    if rivals:
        raise DataError(
            f"{folder} holds more than one data set: {found} and {next(iter(rivals[0].values()))}. "
            "Give a folder that holds only one."
        )
    for part in AXES:
        if part not in files:
            raise DataError(f"{found} has no {part} beside it, such as {file_name(split, part)}")
    return files


def file_name(split: Split, part: str) -> str:
    """The name under which such a file is published."""
    return f"{'t10k' if split == 'test' else split}-{part}-idx{AXES[part]}-ubyte.gz"


def _files_under(folder: Path) -> Iterator[Path]:
    level, budget = [folder], _MAX_ENTRIES
    for _ in range(_MAX_DEPTH + 1):
        entries = list(itertools.islice(itertools.chain.from_iterable(map(_visible_entries, level)), budget))
        budget -= len(entries)
        yield from (Path(entry) for entry, is_folder in entries if not is_folder)
        level = [Path(entry) for entry, is_folder in entries if is_folder]


def _visible_entries(folder: Path) -> Iterator[tuple[str, bool]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and (entry.is_dir() or entry.is_file()):
                    yield entry.path, entry.is_dir()
    except OSError:  # a folder that cannot be listed need not hide the others
        return
