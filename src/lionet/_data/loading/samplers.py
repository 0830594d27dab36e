"""Samplers, which choose the samples of an epoch and their order.

A sampler holds no random state. The loader gives it a generator that depends only on the seed and the epoch.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lionet._array import streams
from lionet._checks import as_count
from lionet._data.datasets import as_indices
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DTypeError


class Sampler(ABC):
    """A subclass defines `__len__`, and `sample`, which takes all its randomness from `rng`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Any:
        """The indices of one epoch. A batch sampler gives a sequence of indices for each batch."""

    def __iter__(self) -> Iterator[Any]:
        """An epoch outside a loader. It follows `ln.seed`."""
        return (np.asarray(each).tolist() for each in self.sample(np.random.default_rng(streams.next_seed())))


class SequentialSampler(Sampler):
    """Every sample, in order."""

    def __init__(self, data_source: Sized) -> None:
        self._length = _length_of(data_source)

    def __len__(self) -> int:
        return self._length

    def sample(self, rng: np.random.Generator) -> Array:
        return np.arange(self._length)


class RandomSampler(Sampler):
    """`num_samples` samples, by default as many as there are. Without `replacement`, all come before any repeats."""

    def __init__(self, data_source: Sized, replacement: bool = False, num_samples: int | None = None) -> None:
        self._length, self.replacement = _length_of(data_source), replacement
        self.num_samples = self._length if num_samples is None else as_count(num_samples, "num_samples")

    def __len__(self) -> int:
        return self.num_samples

    def sample(self, rng: np.random.Generator) -> Array:
        if self.replacement:
            return rng.integers(self._length, size=self.num_samples)
        passes = [rng.permutation(self._length) for _ in range(0, self.num_samples, self._length)]
        return np.concatenate(passes)[: self.num_samples]


class SubsetRandomSampler(Sampler):
    """The samples at `indices`, shuffled."""

    def __init__(self, indices: ArrayLike) -> None:
        self.indices = as_indices(indices, "a sampler's indices")

    def __len__(self) -> int:
        return len(self.indices)

    def sample(self, rng: np.random.Generator) -> Array:
        return rng.permutation(self.indices)


class WeightedRandomSampler(Sampler):
    """`num_samples` draws, by default one for each weight. `weights` has a relative probability for each sample."""

    def __init__(self, weights: ArrayLike, num_samples: int | None = None, replacement: bool = True) -> None:
        self.weights, self.replacement = _as_vector(weights, "weights"), replacement
        if not self.weights.any():
            raise ArgumentError("all weights are 0, so no sample can be drawn")
        self.num_samples = len(self.weights) if num_samples is None else as_count(num_samples, "num_samples")
        if not replacement and self.num_samples > (available := np.count_nonzero(self.weights)):
            raise ArgumentError(f"without replacement, {self.num_samples} samples cannot be drawn from {available}")

    def __len__(self) -> int:
        return self.num_samples

    def sample(self, rng: np.random.Generator) -> Array:
        weights = self.weights / self.weights.max()  # so that their sum is finite
        return rng.choice(len(weights), self.num_samples, self.replacement, weights / weights.sum())


class BatchSampler(Sampler):
    """Cuts the indices of another sampler into batches, for `batch_sampler=`."""

    def __init__(self, sampler: Sampler | Collection[int], batch_size: int, drop_last: bool = False) -> None:
        check_sampler(sampler, "sampler")
        self.sampler, self.batch_size, self.drop_last = sampler, as_count(batch_size, "batch_size"), drop_last

    def __len__(self) -> int:
        whole, left = divmod(len(self.sampler), self.batch_size)
        return whole + (left > 0 and not self.drop_last)

    def sample(self, rng: np.random.Generator) -> list[Array]:
        return self._cut(as_indices(drawn(self.sampler, rng), "a sampler's indices"))[: len(self)]

    def _cut(self, indices: Array) -> list[Array]:
        return np.split(indices, range(self.batch_size, len(indices), self.batch_size))


class BucketBatchSampler(BatchSampler):
    """Batches of samples with similar `lengths`, which need little padding, for `batch_sampler=`.

    The shuffled samples are sorted by length in pools of `pool` batches, and then the batches are shuffled.
    Without `shuffle`, all samples are sorted, the longest first.
    """

    def __init__(
        self, lengths: ArrayLike, batch_size: int, *, shuffle: bool = True, drop_last: bool = False, pool: int = 50
    ) -> None:
        self.lengths, self.shuffle, self.pool = _as_vector(lengths, "lengths"), shuffle, as_count(pool, "pool")
        super().__init__((RandomSampler if shuffle else SequentialSampler)(self.lengths), batch_size, drop_last)

    def sample(self, rng: np.random.Generator) -> list[Array]:
        indices = drawn(self.sampler, rng)[: len(self) * self.batch_size]  # before sorting, so no length is favoured
        pools = np.arange(len(indices)) // (self.pool * self.batch_size if self.shuffle else len(self.lengths))
        batches = self._cut(indices[np.lexsort((-self.lengths[indices], pools))])[: len(self)]
        if self.shuffle:  # a shorter batch stays last
            full = len(indices) // self.batch_size
            batches[:full] = [batches[number] for number in rng.permutation(full)]
        return batches


def check_sampler(sampler: object, what: str) -> None:
    if isinstance(sampler, str) or not (isinstance(sampler, Iterable) and isinstance(sampler, Sized)):
        raise DTypeError(
            f"{what} is a data.Sampler, a list, or anything with __len__ and __iter__; got {type(sampler).__name__}"
        )


def drawn(sampler: Sampler | Collection[Any], rng: np.random.Generator) -> Any:
    """One epoch of any sampler."""
    epoch = sampler.sample(rng) if isinstance(sampler, Sampler) else sampler
    items = epoch if isinstance(epoch, np.ndarray) else list(epoch)
    if len(items) != len(sampler):
        raise ArgumentError(f"this {type(sampler).__name__} gave {len(items)} items, but its len() is {len(sampler)}")
    return items


def _length_of(data_source: Sized) -> int:
    is_arrays = isinstance(data_source, tuple) and len(data_source) > 0  # (x, y), as the loader reads it
    return as_count(len(data_source[0] if is_arrays else data_source), "the number of samples")  # type: ignore[index]


def _as_vector(values: ArrayLike, what: str) -> Array:
    vector = np.asarray(values)
    if vector.ndim != 1 or not vector.size or vector.dtype.kind not in "biuf":
        raise ArgumentError(f"{what} must be one number for each sample; got {vector.dtype} of shape {vector.shape}")
    if not (np.isfinite(vector) & (vector >= 0)).all():
        raise ArgumentError(f"{what} must be finite, and not negative")
    return vector.astype(np.float64)
