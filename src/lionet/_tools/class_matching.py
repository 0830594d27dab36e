"""Matching a data set's classes to a model's, or to those of another split."""

from collections import Counter
from collections.abc import Sequence
from typing import cast

import numpy as np

from lionet._data.datasets import ImageDataset, numbered_classes, task_of
from lionet._data.subsets import Subset, relabelled
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._tools.sources import Labelled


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
        return cast(ImageDataset, Subset(dataset, kept))
    return relabelled(dataset, kept, numbers, classes)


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
