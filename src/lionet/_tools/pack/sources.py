"""The images that `lionet pack` is given, by split."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from lionet import data
from lionet._data.datasets import ImageDataset, MissingSplitError, Split
from lionet._data.layouts import class_folders, labelling, lists, opening
from lionet._host.errors import ArgumentError, DataError


def from_layout(source: Path, label: str | None) -> dict[Split, ImageDataset]:
    splits: dict[Split, ImageDataset] = {"train": _open_images(source, "train", label)}
    with contextlib.suppress(MissingSplitError):
        splits["test"] = _open_images(source, "test", label)
    return splits


def _open_images(source: Path, split: Split, label: str | None) -> ImageDataset:
    dataset = data.open(source, split, label=label)
    if not isinstance(dataset, ImageDataset):
        raise DataError(f"{source} holds rows of numbers, and only images can be packed")
    return dataset


def from_parts(parts: Mapping[Split, tuple[Path | None, Path | None]], label: str | None) -> dict[Split, ImageDataset]:
    """Each split is `(list, folder)`. A folder without a list holds a folder for each class."""
    folders = {split: opening.as_folder(folder) for split, (_, folder) in parts.items() if folder}
    paths = {split: path.expanduser() for split, (path, _) in parts.items() if path}
    if not paths:
        if label is not None:
            raise ArgumentError("--label is for a list, and folders of classes have no columns")
        train = folders.get("train")
        return {split: class_folders.read(each, train if split == "test" else None) for split, each in folders.items()}
    if folders.keys() - paths.keys():
        raise ArgumentError("give a list for both splits or for neither, so that their classes are numbered alike")
    listings: dict[Split, lists.ImageList] = {}
    for split, path in paths.items():
        listings[split] = lists.parse(path, label, folder=folders.get(split), train=listings.get("train"))
    if len(listings) > 1:
        labelling.check_within(listings["test"].labels, listings["train"].labels)
    classes = labelling.classes_of([listing.labels for listing in listings.values()])
    return {split: lists.as_dataset(listing, classes, folders.get(split)) for split, listing in listings.items()}
