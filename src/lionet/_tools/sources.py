"""Resolving a command's DATA argument, and subsampling or relabelling the data set."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np

from lionet import data
from lionet._data.datasets import (
    ImageDataset,
    Images,
    Split,
    Table,
    is_on_white,
    numbered_classes,
    set_on_white,
    task_of,
)
from lionet._data.layouts.packed import resizing_of, set_resizing
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError
from lionet.data.transforms import Compose

BUNDLED = "fashion-mnist-slice"
_NAMED_SETS: dict[str, Callable[[Split], ImageDataset]] = {
    BUNDLED: data.fashion_mnist_slice,
    "fashion-mnist": data.fashion_mnist,
    "mnist": data.mnist,
}

Labelled: TypeAlias = ImageDataset | Table


def open_split(source: str, split: Split, label: str | None = None, on_white: bool = False) -> Labelled:
    """`source` is a set's name or a path. `on_white` is as in a model's card."""
    if source in _NAMED_SETS:
        if label is not None:
            raise ArgumentError(f"--label is for a table or a list, and {source} is neither")
        return _NAMED_SETS[source](split)
    if not source or not Path(source).expanduser().exists():
        raise DataError(f"{source!r} is not a folder, nor one of the data sets {', '.join(_NAMED_SETS)}")
    dataset = data.open(source, split, label=label)
    if on_white and isinstance(dataset, ImageDataset):
        set_on_white(dataset, True)
    return dataset


def sample_shape(dataset: Labelled, transform: Compose | None) -> tuple[int, ...]:
    """The shape of the model's input, taken from the first readable sample."""
    loader = data.Loader(dataset, 1, seed=0, transform=transform, threads=0, skip_damaged=True, shard=False)
    first, _ = next(iter(loader))
    return tuple(first.shape[1:])


def columns_of(dataset: Labelled) -> tuple[str, ...]:
    return dataset.columns if isinstance(dataset, Table) else ()


def is_numbered(classes: Sequence[str]) -> bool:
    return tuple(classes) == numbered_classes(len(classes))


def adapted(dataset: Labelled, classes: Sequence[str], limit: int | None = None) -> Labelled:
    """The data set with its labels as indices into `classes`, and with at most `limit` samples, the same each time."""
    numbers = label_numbers(dataset.classes, classes)
    if tuple(classes) == dataset.classes and (limit is None or limit >= len(dataset)):
        return dataset
    # Drawn from the whole set, since the first samples of a sorted set are all of one class.
    kept = np.sort(np.random.default_rng(0).permutation(len(dataset))[:limit])
    if task_of(dataset) != "classification":
        if tuple(classes) != dataset.classes:
            raise DataError("data with masks or several labels must have the model's classes, in the same order")
        return cast(ImageDataset, data.Subset(dataset, kept))
    if isinstance(dataset, Table):
        return Table(dataset.features[kept], numbers[dataset.labels[kept]], classes, dataset.columns)
    if isinstance(dataset, Images):
        images = Images(dataset.images[kept], numbers[dataset.labels[kept]], classes)
        images.mean_image = dataset.mean_image
        return images
    return _Subset(dataset, kept, numbers, classes)


def label_numbers(own: Sequence[str], wanted: Sequence[str]) -> Array:
    """Map each of a data set's `own` classes to its index in `wanted`: by name, or else by position."""
    indices = {name: index for index, name in enumerate(wanted)}
    if tuple(own) == tuple(wanted):
        return np.arange(len(own))
    if indices.keys() >= set(own):
        counts = Counter(wanted)
        if ambiguous := [name for name in own if counts[name] > 1]:
            raise DataError(f"the data has the class {ambiguous[0]!r}, but several of the model's have that name")
        return np.array([indices[name] for name in own])
    if (is_numbered(own) and len(own) <= len(wanted)) or (is_numbered(wanted) and len(own) == len(wanted)):
        return np.arange(len(own))
    unknown = [name for name in own if name not in indices]
    shown = ", ".join(unknown[:5]) + (", ..." if unknown[5:] else "")
    raise DataError(f"the data has classes that are not among the model's {len(wanted)}: {shown}")


class _Subset(ImageDataset):
    """The images at `kept` in another set, each with its label looked up in `numbers`."""

    def __init__(self, whole: ImageDataset, kept: Array, numbers: Array, classes: Sequence[str]) -> None:
        self._whole, self._kept, self._numbers = whole, kept, numbers
        self.classes, self.image_shape, self.mean_image = tuple(classes), whole.image_shape, whole.mean_image
        set_resizing(self, resizing_of(whole))
        set_on_white(self, is_on_white(whole))

    def __len__(self) -> int:
        return len(self._kept)

    def label(self, index: int) -> int:
        return int(self._numbers[self._whole.label(int(self._kept[index]))])

    def image(self, index: int) -> Array:
        return self._whole.image(int(self._kept[index]))

    def encoded(self, index: int) -> bytes | None:
        return self._whole.encoded(int(self._kept[index]))

    def describe(self, index: int) -> str:
        return self._whole.describe(int(self._kept[index]))


def report_damage(*loaders: data.Loader | None) -> None:
    causes = [cause for loader in loaders if loader is not None for cause in loader.damaged.values()]
    if causes:
        print(f"skipped {len(causes):,} damaged images. The first: {causes[0]}", file=sys.stderr)
