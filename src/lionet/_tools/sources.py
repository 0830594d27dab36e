"""Resolving a command's DATA argument."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from lionet import data
from lionet._data.datasets import ImageDataset, Split, Table, set_on_white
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
        raise DataError(f"{source!r} is not a file or folder, nor one of the data sets {', '.join(_NAMED_SETS)}")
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


def report_damage(*loaders: data.Loader | None) -> None:
    causes = [cause for loader in loaders if loader is not None for cause in loader.damaged.values()]
    if causes:
        print(f"skipped {len(causes):,} damaged images. The first: {causes[0]}", file=sys.stderr)
