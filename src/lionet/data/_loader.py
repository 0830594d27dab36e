"""`data.Loader`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lionet import random
from lionet._array.operands import as_integer
from lionet._engine.core.context import context
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet.data._datasets import Arrays, Dataset

DatasetLike: TypeAlias = Dataset | tuple[Any, ...]


class Loader:
    """Gives a data set in batches of NumPy arrays, one epoch for each loop over it.

    `dataset` is a tuple of arrays such as `(x, y)`, or anything with `__len__` and `__getitem__`. The last batch
    is shorter if it must be, unless `drop_last` leaves it out. With `shuffle`, the order depends only on `seed`
    and on `epoch`, which counts the loops begun and can be set.
    """

    def __init__(
        self,
        dataset: DatasetLike,
        batch_size: int = 64,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        self.dataset = _as_dataset(dataset)
        self.batch_size = as_integer(batch_size, "batch_size")
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = random._next_seed() if seed is None else as_integer(seed, "a seed")
        self.epoch = 0
        if self.batch_size < 1:
            raise ArgumentError(f"batch_size must be 1 or more, not {batch_size}")
        if self.seed < 0:
            raise ArgumentError(f"a seed cannot be negative: {seed}")
        if len(self.dataset) == 0:
            raise DataError("the data set has no samples")
        if len(self) == 0:
            raise ArgumentError(f"drop_last leaves nothing of {len(self.dataset)} samples in batches of {batch_size}")

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        whole, left = divmod(len(self.dataset), self.batch_size)
        return whole + (left > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if context.recorder is not None:
            context.recorder.effects.append("it took batches from a Loader")
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.epoch, self.seed]).shuffle(order)
        self.epoch += 1
        size = self.batch_size
        return (self._batch(order[start : start + size]) for start in range(0, len(self) * size, size))

    def _batch(self, indices: Array) -> Any:
        if isinstance(self.dataset, Arrays):
            return self.dataset.batch(indices)
        if isinstance(self.dataset, np.ndarray):
            return self.dataset[indices]
        numbers = indices.tolist()
        return _stack([self.dataset[number] for number in numbers], numbers)


def _as_dataset(dataset: Any) -> Dataset:
    if isinstance(dataset, tuple):
        return Arrays(dataset)
    if isinstance(dataset, str | bytes) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise DTypeError(
            "a data set is a tuple of arrays such as (x, y), or has __len__ and __getitem__; "
            f"got {type(dataset).__name__}. To read a folder, use data.open(path, split)."
        )
    checked: Dataset = dataset
    return checked


def _stack(samples: Sequence[Any], numbers: Sequence[int]) -> Any:
    """One batch with the form of a sample: tuples and dicts stay, and all else is stacked into arrays."""
    samples = [sample if isinstance(sample, tuple | Mapping) else _as_part(sample) for sample in samples]
    first = samples[0]
    expected = _form(first)
    for sample, number in zip(samples, numbers, strict=True):
        if _form(sample) != expected:
            raise DataError(
                f"samples cannot share a batch: sample {numbers[0]} has {expected} "
                f"where sample {number} has {_form(sample)}"
            )
    if isinstance(first, Mapping):
        return {key: _stack([sample[key] for sample in samples], numbers) for key in first}
    if isinstance(first, tuple):
        return tuple(_stack(parts, numbers) for parts in zip(*samples, strict=True))
    if first.dtype == object:
        raise DataError(f"sample {numbers[0]} holds {first.tolist()!r:.60}, which is not a number or an array")
    return np.stack(samples)


def _as_part(sample: object) -> Array | tuple[Any, ...]:
    try:
        return np.asarray(sample)
    except ValueError:
        if isinstance(sample, list):  # such as [image, label]
            return tuple(sample)
        raise


def _form(sample: Any) -> str:
    if isinstance(sample, Mapping):
        return f"the keys {sorted(map(str, sample))}"
    if isinstance(sample, tuple):
        return f"{len(sample)} parts"
    return f"shape {sample.shape}" if sample.dtype != object else "something that is not an array"
