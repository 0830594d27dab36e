"""A folder of images for each class, perhaps under a folder for each split."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lionet._host.errors import DataError
from lionet._host.files import naming_failures
from lionet.data._datasets import MissingSplitError, Split
from lionet.data._layouts import disk, labelling
from lionet.data._layouts.image_files import ImageFiles, is_image_name

DESCRIPTION = "a folder of images for each class"

_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")


def open_split(folder: Path, split: Split) -> ImageFiles | None:
    named = [each for each in disk.folders(folder) if disk.split_of(each)]
    splits = [each for each in named if _class_folders(each)]
    classes = _class_folders(folder)
    has_other_classes = len(set(classes) - set(named)) > 1  # among many classes, one may be "train"
    if splits and (not has_other_classes or {"train", "test"} <= set(map(disk.split_of, splits))):
        for each in named:
            if disk.split_of(each) == split and split not in map(disk.split_of, splits):
                raise MissingSplitError(f"{each} has no folder of images for each class, so it gives no labels")
        return read(disk.choose(splits, split, folder), splits)
    if folder / "train" in splits:
        raise DataError(f"{folder / 'train'} may be a split or a class; give that folder itself, or rename it")

    others = [each for each in disk.companions(folder) if _class_folders(each)]
    if len(classes) < (1 if others else 2):
        return None
    if {"train", "test"} <= set(map(disk.split_of, classes)) and not has_other_classes:
        raise DataError(f"the images in {named[0]} have no labels: put them in a folder for each class, or list them")
    disk.check_sole_split(folder, split)
    return read(folder, others)


def read(folder: Path, other_splits: Sequence[Path] = ()) -> ImageFiles:
    """The images in the class folders of one split, numbered by the classes of all splits."""
    own = _class_folders(folder)
    if not own:
        raise DataError(f"{folder} has no folder of images for each class")
    everywhere = [*own, *(each for other in other_splits for each in _class_folders(other))]
    classes = labelling.in_order(labelling.normalised(each.name) for each in everywhere)
    _check_spelling(everywhere)
    loose = [each.name for each in disk.entries(folder) if is_image_name(each.name) and each.is_file()]
    if loose:
        warnings.warn(f"left out {len(loose)} image(s) in no class folder, such as {folder / loose[0]}", stacklevel=4)

    number_of = {name: number for number, name in enumerate(classes)}
    names: list[str] = []
    labels: list[int] = []
    for each in sorted(own, key=lambda each: number_of[labelling.normalised(each.name)]):
        names += _images_under(each, f"{each.name}/")
        labels += [number_of[labelling.normalised(each.name)]] * (len(names) - len(labels))
    return ImageFiles(folder, names, np.array(labels, np.int64), classes)


def _check_spelling(class_folders: Sequence[Path]) -> None:
    """`Cat` in one split and `cat` in another are surely meant as one class. Side by side, as letters, they are not."""
    homes: dict[str, dict[str, set[Path]]] = {}
    for each in class_folders:
        name = labelling.normalised(each.name)
        homes.setdefault(name.casefold().strip(), {}).setdefault(name, set()).add(each.parent)
    for spellings in homes.values():
        if len(spellings) > 1 and not set.intersection(*spellings.values()):
            places = " and ".join(repr(str(min(parents) / name)) for name, parents in spellings.items())
            raise DataError(f"{places} spell one class in two ways; give them one name")


def _class_folders(folder: Path) -> list[Path]:
    return [each for each in disk.folders(folder) if any(_images_under(each, ""))]


def _images_under(folder: Path, prefix: str, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link that leads in a circle
        return
    for entry in disk.entries(folder):
        if entry.is_dir():
            yield from _images_under(Path(entry), f"{prefix}{entry.name}/", above | {real})
        elif is_image_name(entry.name) or _starts_like_an_image(entry):
            yield prefix + entry.name


def _starts_like_an_image(entry: os.DirEntry[str]) -> bool:
    """For downloads with no suffix, or one like `.jpg?width=500`."""
    suffix = Path(entry).suffix[1:]
    if (suffix.isalpha() and len(suffix) <= 4) or not entry.is_file():
        return False
    with naming_failures("read", entry.path), Path(entry).open("rb") as file:
        start = file.read(12)
    return start.startswith(_IMAGE_STARTS) or start[8:] == b"WEBP"
