"""What a data set is, and the ones that are held in memory."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, BoundsError, DataError

Split: TypeAlias = Literal["train", "test"]


def check_split(split: object) -> None:
    if split not in ("train", "test"):
        raise ArgumentError(f"a split is 'train' or 'test', not {split!r}")


class Dataset(Protocol):
    """Anything that has a length and gives a sample, usually `(input, label)`, by index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Arrays:
    """Samples that are the rows of some arrays, so that a whole batch is one look-up in each."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        try:
            self.arrays = tuple(map(np.asarray, arrays))
        except ValueError as error:
            raise DataError(f"the samples of a data set must all have one shape: {error}") from None
        if len({array.shape[:1] for array in self.arrays}) != 1 or self.arrays[0].ndim == 0:
            shapes = " and ".join(str(array.shape) for array in self.arrays) or "no arrays"
            raise DataError(f"the arrays of a data set need one row for each sample, so equal lengths; got {shapes}")

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if not -len(self) <= operator.index(index) < len(self):
            raise BoundsError(f"there is no sample {index} in a data set of {len(self)}")
        return tuple(column[0] for column in self.batch(np.array([index])))

    def batch(self, indices: Array) -> tuple[Array, ...]:
        return tuple(array[indices] for array in self.arrays)


class Images(Arrays):
    """Labelled images, kept as bytes and given out as float32 from 0 to 1."""

    def __init__(self, images: Array, labels: Array) -> None:
        super().__init__((images, labels.astype(np.int64)))
        self.images, self.labels = self.arrays  # uint8 (samples, channels, height, width) and int64 (samples,)

    @property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1

    def batch(self, indices: Array) -> tuple[Array, ...]:
        return np.divide(self.images[indices], 255, dtype=np.float32), self.labels[indices]

    def __repr__(self) -> str:
        return f"<{len(self)} images of {'x'.join(map(str, self.images.shape[1:]))} in {self.num_classes} classes>"
