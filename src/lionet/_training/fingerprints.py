"""Fingerprints of a run's data and settings, which a resumed run must match."""

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from lionet._data.datasets import Arrays, Dataset, ImageDataset, Split, arrays_of, task_of
from lionet._data.loading.loader import describe_sampler
from lionet._data.subsets import labels_of
from lionet._host.errors import DataError
from lionet._training.iterables import IterableLoader
from lionet._training.model_card import stored_form
from lionet.data import Loader, Subset

_PROBES = 64  # samples that stand for a data set which is too slow to read whole


def loader_settings(loader: Loader | None, split: Split) -> dict[str, Any]:
    """What decides the batches that a loader gives, but for its seed."""
    if loader is None:
        return {f"{split}_data": "absent"}
    if isinstance(loader, IterableLoader):  # whose length may depend on the number of ranks, and then must stay
        return {f"{split}_data": f"{len(loader):,} batches of a {loader.name}"}
    config, arrays = stored_form(loader.transform)
    transform = "code of your own" if config is None else json.loads(json.dumps(config))  # as a checkpoint gives it
    return {
        f"{split}_data": _fingerprint(loader.dataset),
        f"{split}_batch_size": loader.batch_size,
        f"{split}_shuffle": bool(loader.shuffle),
        f"{split}_drop_last": bool(loader.drop_last),
        f"{split}_sampler": describe_sampler(loader),
        f"{split}_collate_fn": loader.collate_fn and stable_repr(loader.collate_fn),
        f"{split}_mix": ", ".join(map(repr, loader.mix)) or None,
        f"{split}_transform": transform,
        f"{split}_mean_image": checksum_of(arrays.values()) if arrays else None,
    }


def stable_repr(item: object) -> str:
    """A name or `repr` without memory addresses, so the same in every process."""
    return getattr(item, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(item))


def _fingerprint(dataset: Dataset) -> str:
    size = f"{len(dataset):,} samples"
    probes = np.unique(np.linspace(0, len(dataset) - 1, _PROBES).astype(int)).tolist()
    if isinstance(dataset, Arrays):
        checksum = checksum_of(arrays_of(dataset))
    elif isinstance(dataset, Subset) and isinstance(dataset.dataset, Arrays):
        checksum = checksum_of([dataset.indices, *arrays_of(dataset.dataset)])
    elif isinstance(dataset, ImageDataset):
        checksum = checksum_of([*_targets(dataset, probes), *(_stored_image(dataset, index) for index in probes)])
    else:
        checksum, again = (checksum_of(_sample(dataset, index) for index in probes) for _ in range(2))
        if checksum != again:  # it augments by itself
            return size
    return f"{size} with checksum {checksum}"


def _targets(dataset: ImageDataset, probes: list[int]) -> list[Any]:
    match task_of(dataset):
        case "classification":
            return [np.fromiter(map(dataset.label, range(len(dataset))), np.int64)]
        case "multi-label":
            return [labels_of(dataset)]
    return [_sample(dataset, index) for index in probes]


def _stored_image(dataset: ImageDataset, index: int) -> Any:
    try:
        encoded = dataset.encoded(index)
        return dataset.image(index) if encoded is None else np.frombuffer(encoded, np.uint8)
    except DataError:  # which the loader reports or skips
        return 0


def _sample(dataset: Dataset, index: int) -> Any:
    try:
        return dataset[index]
    except (DataError, OSError):
        return 0


def checksum_of(parts: Iterable[Any]) -> str:
    """Of arrays and numbers, which may lie in tuples, lists and dicts."""
    checksum = 0
    for part in parts:
        if isinstance(part, tuple | list | dict):
            part = checksum_of(part.values() if isinstance(part, dict) else part)
        array = np.atleast_1d(part)
        if array.dtype != object:
            checksum = zlib.crc32(str(array.shape).encode(), checksum)
            rows = max(1, (1 << 24) // max(array[:1].nbytes, 1))  # so that a view is never copied whole
            for start in range(0, len(array), rows):
                checksum = zlib.crc32(array[start : start + rows].tobytes(), checksum)
    return f"{checksum:08x}"
