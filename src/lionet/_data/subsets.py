"""Data sets that are made of others: subsets, random splits and concatenations.

Each becomes an `ImageDataset` or a `Table` if its parts are, so it has their classes and takes their fast paths.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lionet._checks import as_count, as_fraction
from lionet._data.datasets import (
    Arrays,
    Dataset,
    DatasetLike,
    ImageDataset,
    Images,
    LabelledImages,
    Table,
    as_dataset,
    as_indices,
    checked_index,
    numbered_classes,
)
from lionet._data.layouts.labelling import sorted_classes
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError


class Subset:
    """The samples of `dataset` at `indices`. Images and arrays are not copied."""

    dataset: Any
    indices: Array

    def __new__(cls, dataset: Any = None, *arguments: Any, **options: Any) -> Self:
        kind = (
            _ImageSubset if isinstance(dataset, ImageDataset) else _TableSubset if isinstance(dataset, Table) else cls
        )
        return object.__new__(kind if cls is Subset else cls)  # type: ignore[return-value]

    def __init__(self, dataset: DatasetLike, indices: ArrayLike) -> None:
        self.dataset = as_dataset(dataset)
        self.indices = as_indices(indices, "a subset's indices", len(self.dataset))
        if hasattr(self.dataset, "classes"):
            self.classes = self.dataset.classes

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self._index(index)]

    def _index(self, index: int) -> int:
        return int(self.indices[checked_index(index, len(self))])


class _TableSubset(Subset, Table):
    def __init__(self, dataset: Table, indices: ArrayLike) -> None:
        super().__init__(dataset, indices)
        features, labels = dataset._rows(self.indices)
        Table.__init__(self, features, labels, dataset.classes, dataset.columns)


class _ImageSubset(Subset, ImageDataset):
    dataset: ImageDataset

    def __init__(self, dataset: ImageDataset, indices: ArrayLike) -> None:
        super().__init__(dataset, indices)
        self.image_shape, self.mean_image = dataset.image_shape, dataset.mean_image
        self._task, self._on_white, self._is_in_memory = dataset._task, dataset._on_white, dataset._is_in_memory
        self.ignore_index, self._resizing = dataset.ignore_index, dataset._resizing

    @property
    def labels(self) -> Array:
        labels: Array = labels_of(self.dataset)[self.indices]
        return labels

    def label(self, index: int) -> int:
        return self.dataset.label(self._index(index))

    def image(self, index: int) -> Array:
        return self.dataset.image(self._index(index))

    def encoded(self, index: int) -> bytes | None:
        return self.dataset.encoded(self._index(index))

    def describe(self, index: int) -> str:
        return self.dataset.describe(self._index(index))

    def _target(self, index: int) -> Any:
        return self.dataset._target(self._index(index))

    def _stored_batch(self, indices: Array) -> tuple[Array, Array]:
        return self.dataset._stored_batch(self.indices[indices])


class _RelabelledImages(_ImageSubset):
    def __init__(self, dataset: ImageDataset, indices: Array, numbers: Array, classes: Sequence[str]) -> None:
        super().__init__(dataset, indices)
        self._numbers, self.classes = numbers, tuple(classes)

    @property
    def labels(self) -> Array:
        labels: Array = self._numbers[super().labels]
        return labels

    def label(self, index: int) -> int:
        return int(self._numbers[super().label(index)])

    _target = label

    def _stored_batch(self, indices: Array) -> tuple[Array, Array]:
        images, labels = super()._stored_batch(indices)
        return images, self._numbers[labels]


def relabelled(
    dataset: ImageDataset | Table, indices: Array, numbers: Array, classes: Sequence[str]
) -> ImageDataset | Table:
    """The samples at `indices` as a data set of these `classes`. `numbers` has the new label for each old one."""
    if isinstance(dataset, Table):
        return Table(dataset.features[indices], numbers[dataset.labels[indices]], classes, dataset.columns)
    if isinstance(dataset, Images):  # a copy, so that the rest can be freed
        return Images(dataset.images[indices], numbers[dataset.labels[indices]], classes)
    return _RelabelledImages(dataset, indices, numbers, classes)


class ConcatDataset:
    """The samples of several data sets, one after another.

    Labelled images and tables are matched by their classes' names, and relabelled if those differ.
    """

    datasets: list[Any]

    def __new__(cls, datasets: Sequence[Any] = (), *arguments: Any, **options: Any) -> Self:
        if cls is ConcatDataset and isinstance(datasets, Sequence) and datasets:
            for part, whole in ((ImageDataset, _ImageConcat), (Table, _TableConcat)):
                if all(isinstance(each, part) for each in datasets):
                    return object.__new__(whole)  # type: ignore[return-value]
        return object.__new__(cls)

    def __init__(self, datasets: Sequence[DatasetLike]) -> None:
        if not isinstance(datasets, Sequence) or not datasets:
            raise ArgumentError(f"ConcatDataset takes a list of one or more data sets, not {datasets!r:.60}")
        self.datasets = list(map(as_dataset, datasets))
        self._starts = np.cumsum([0, *map(len, self.datasets)])
        named = {tuple(each.classes) for each in self.datasets if hasattr(each, "classes")}
        if len(named) > 1 and not isinstance(self, ImageDataset | Table):
            raise DataError("these data sets have different classes, so one label would mean different things in them")
        if len(named) == 1:
            self.classes = named.pop()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Any:
        part, index = self._locate(index)
        return self.datasets[part][index]

    def _locate(self, index: int) -> tuple[int, int]:
        index = checked_index(index, len(self))
        part = int(self._starts.searchsorted(index, side="right")) - 1
        return part, index - int(self._starts[part])


class _TableConcat(Table, ConcatDataset):
    def __init__(self, datasets: Sequence[Table]) -> None:
        ConcatDataset.__init__(self, datasets)
        if len({(each.features.shape[1], each.columns) for each in datasets}) > 1:
            raise DataError("tables can be concatenated only if they have the same columns, in the same order")
        classes, numbers = _merged_classes(datasets)
        labels = np.concatenate([own[each.labels] for own, each in zip(numbers, datasets, strict=True)])
        super().__init__(np.concatenate([each.features for each in datasets]), labels, classes, datasets[0].columns)


class _ImageConcat(ConcatDataset, ImageDataset):
    datasets: list[ImageDataset]

    def __init__(self, datasets: Sequence[ImageDataset]) -> None:
        super().__init__(datasets)
        first = datasets[0]
        if len({(each._task, each._task == "classification" or each.classes) for each in datasets}) > 1:
            raise DataError("data sets with masks or several labels join only others of their kind, with their classes")
        self.classes, self._numbers = _merged_classes(datasets)
        self._task, self._on_white = first._task, all(each._on_white for each in datasets)
        self.ignore_index = next((each.ignore_index for each in datasets if each.ignore_index is not None), None)
        if len({each.image_shape for each in datasets}) == 1:
            self.image_shape, self._is_in_memory = first.image_shape, all(each._is_in_memory for each in datasets)
        if len({repr(each._resizing) for each in datasets}) == 1:
            self._resizing = first._resizing

    __getitem__ = ImageDataset.__getitem__

    @property
    def labels(self) -> Array:
        if self._task != "classification":
            return np.concatenate(list(map(labels_of, self.datasets)))
        return np.concatenate([own[labels_of(each)] for own, each in zip(self._numbers, self.datasets, strict=True)])

    def label(self, index: int) -> int:
        part, index = self._locate(index)
        return int(self._numbers[part][self.datasets[part].label(index)])

    def image(self, index: int) -> Array:
        part, index = self._locate(index)
        return self.datasets[part].image(index)

    def encoded(self, index: int) -> bytes | None:
        part, index = self._locate(index)
        return self.datasets[part].encoded(index)

    def describe(self, index: int) -> str:
        part, index = self._locate(index)
        return self.datasets[part].describe(index)

    def _target(self, index: int) -> Any:
        if self._task == "classification":
            return self.label(index)
        part, index = self._locate(index)
        return self.datasets[part]._target(index)

    def _stored_batch(self, indices: Array) -> tuple[Array, Array]:
        parts = self._starts.searchsorted(indices, side="right") - 1
        images, labels = [], []
        for part in np.unique(parts):
            pixels, own = self.datasets[part]._stored_batch(indices[parts == part] - self._starts[part])
            images.append(pixels)
            labels.append(self._numbers[part][own])
        back = np.argsort(np.argsort(parts, kind="stable"))
        return np.concatenate(images)[back], np.concatenate(labels)[back]


def _merged_classes(datasets: Iterable[ImageDataset | Table]) -> tuple[tuple[str, ...], list[Array]]:
    """The classes of all, and for each data set the new number of each of its own."""
    each_own = [tuple(each.classes) for each in datasets]
    if len(set(each_own)) == 1:
        return each_own[0], [np.arange(len(own)) for own in each_own]
    if len({own == numbered_classes(len(own)) for own in each_own}) > 1:
        raise DataError("some of these data sets name their classes and others number them, so they cannot be matched")
    classes = sorted_classes(name for own in each_own for name in own)
    number_of = {name: number for number, name in enumerate(classes)}
    return classes, [np.array([number_of[name] for name in own]) for own in each_own]


def random_split(
    dataset: DatasetLike, lengths: Sequence[float], *, seed: int = 0, stratify: bool | ArrayLike = False
) -> list[Subset]:
    """Disjoint random subsets. `lengths` are counts that add up to the data set's length, or fractions of it.

    The same `seed` gives the same split in every run and on every rank. With `stratify`, each part has the classes in
    the proportions of the whole. It is True for the data set's own labels, or else a label for each sample.
    """
    whole = as_dataset(dataset)
    counts = _as_counts(lengths, len(whole))
    rng = np.random.default_rng(as_count(seed, "a seed", least=0))
    order = rng.permutation(len(whole))
    if stratify is not False:
        labels = labels_of(whole) if stratify is True else np.asarray(stratify)
        if labels.shape != (len(whole),):
            raise ArgumentError(f"stratify needs one label for each of {len(whole)} samples, not {labels.shape}")
        ranks, sizes = ranks_in_class(labels[order])
        order = order[np.argsort((ranks + 0.5) / sizes, kind="stable")]  # each class is spread evenly over it
    return [Subset(whole, rng.permutation(part)) for part in np.split(order, np.cumsum(counts)[:-1])]


def _as_counts(lengths: Sequence[float], total: int) -> list[int]:
    """Fractions are rounded down, and the rest is dealt out from the first part on, as in PyTorch."""
    if all(isinstance(length, int | np.integer) for length in lengths) and sum(lengths) == total:
        return [as_count(length, "a length", least=0) for length in lengths]
    if not math.isclose(sum(lengths), 1):
        raise ArgumentError(f"lengths must be counts that add up to {total}, or fractions that add up to 1: {lengths}")
    counts = [math.floor(total * as_fraction(length, "a fraction")) for length in lengths]
    nonzero = [part for part, length in enumerate(lengths) if length]
    for extra in range(total - sum(counts)):
        counts[nonzero[extra % len(nonzero)]] += 1
    return counts


def ranks_in_class(labels: Array) -> tuple[Array, Array]:
    """For each label, how many equal ones come before it, and how many there are in all."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    ranks = np.empty(len(labels), np.int64)
    ranks[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks, sizes[classes]


def labels_of(dataset: Dataset) -> Array:
    """The label of each sample, or its multi-hot row. Images are not read."""
    if isinstance(dataset, LabelledImages | Table | _ImageSubset | _ImageConcat):
        return dataset.labels
    if isinstance(dataset, ImageDataset) and dataset._task == "multi-label":
        return np.array([dataset._target(index) for index in range(len(dataset))], np.uint8)
    if isinstance(dataset, ImageDataset):
        return np.fromiter(map(dataset.label, range(len(dataset))), np.int64)
    if type(dataset) is Subset:
        labels: Array = labels_of(dataset.dataset)[dataset.indices]
        return labels
    if isinstance(dataset, Arrays) and len(dataset._arrays) == 2:
        return dataset._arrays[1]
    if isinstance(dataset[0], tuple | list) and len(dataset[0]) == 2:
        return np.array([dataset[index][1] for index in range(len(dataset))])
    raise DataError("the samples are not pairs (input, label), so their labels are unknown; pass the labels yourself")


def row_lookup(dataset: Dataset) -> Callable[[Array], Any] | None:
    """A function from indices to their batch, if the data set is held in arrays."""
    if isinstance(dataset, Arrays):
        return dataset._rows
    if isinstance(dataset, np.ndarray):
        return dataset.__getitem__
    if type(dataset) in (Subset, _ImageSubset):
        assert isinstance(dataset, Subset)
        if (rows := row_lookup(dataset.dataset)) is not None:
            return lambda indices: rows(dataset.indices[indices])
    return None
