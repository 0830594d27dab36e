"""Holding out a part of the training data, to score a run that has no test data."""

from typing import Any

import numpy as np

from lionet._data.datasets import Dataset, ImageDataset, as_dataset, task_of
from lionet._data.subsets import Subset, labels_of, ranks_in_class
from lionet._engine.core import Array
from lionet._host.errors import DataError

_SEED = 0  # not the run's, so that all ranks, a resumed run and a later stage of fine-tuning hold out the same samples


def hold_out(given: object, fraction: float) -> tuple[Any, Any]:
    """The samples to train on, and about `fraction` of each class to validate on.

    A class of two or more samples is in both parts, however rare it is, unless that would double the validation set.
    """
    dataset = as_dataset(given)
    if len(dataset) < 2:
        raise DataError(f"a validation split needs at least two samples, and the data set has {len(dataset)}")
    order = np.random.default_rng(_SEED).permutation(len(dataset))
    wanted = min(max(round(fraction * len(dataset)), 1), len(dataset) - 1)
    held = order[:wanted]
    if (labels := _class_labels(dataset)) is not None:
        ranks, sizes = ranks_in_class(labels[order])
        stratified = order[ranks < np.minimum(np.round(fraction * sizes).clip(1), sizes - 1)]
        if wanted / 2 <= len(stratified) <= 2 * wanted:
            held = stratified
    return Subset(dataset, np.setdiff1d(order, held)), Subset(dataset, np.sort(held))


def _class_labels(dataset: Dataset) -> Array | None:
    """None unless each sample has one. A data set of the user's is read whole, unless it lists its `targets`."""
    if isinstance(dataset, ImageDataset):
        return labels_of(dataset) if task_of(dataset) == "classification" else None
    sample = dataset[0]
    if not (isinstance(sample, tuple | list) and len(sample) == 2) or isinstance(sample[1], tuple | dict):
        return None
    if np.ndim(sample[1]) or np.asarray(sample[1]).dtype.kind not in "biu":
        return None
    listed = getattr(dataset, "targets", None)  # as torchvision's do
    return np.asarray(listed) if listed is not None and np.shape(listed) == (len(dataset),) else labels_of(dataset)
