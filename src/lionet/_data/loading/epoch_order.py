"""The order of an epoch's samples, from any kind of sampler."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lionet._data.datasets import as_indices
from lionet._data.loading.samplers import BatchSampler, Sampler, WeightedRandomSampler, check_sampler, drawn
from lionet._data.subsets import ranks_in_class
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError

SamplerLike: TypeAlias = Sampler | Collection[Any]


class EpochOrder(NamedTuple):
    """A sample's id is its index, plus the data set's length for each time that it has come before in the epoch.

    Augmentation depends on the id, so a sample that is drawn twice is augmented in two ways.
    """

    ids: Array
    bounds: Array | None = None  # where each batch starts and the last one ends, if a batch sampler has cut them


def sampled_order(sampler: SamplerLike, is_batched: bool, samples: int, seed: int, epoch: int) -> EpochOrder:
    for each in _nested(sampler):
        if hasattr(each, "set_epoch"):
            each.set_epoch(epoch)
    items = drawn(sampler, np.random.default_rng([epoch, seed]))
    if not is_batched:
        return EpochOrder(_ids(as_indices(items, "a sampler's indices", samples), samples))
    batches = [as_indices(batch, "each batch of a batch_sampler", samples) for batch in items]
    if not all(map(len, batches)):
        raise ArgumentError("the batch_sampler gave an empty batch")
    return EpochOrder(_ids(np.concatenate(batches), samples), np.cumsum([0, *map(len, batches)]))


def check_fits(sampler: SamplerLike, what: str, samples: int, is_sharded: bool) -> None:
    """Refuse a sampler that would silently leave a part of the data set out."""
    check_sampler(sampler, what)
    if len(sampler) == 0:
        raise ArgumentError(f"the {what} gives nothing")
    for each in _nested(sampler):
        for name in ("weights", "lengths") if isinstance(each, WeightedRandomSampler | BatchSampler) else ():
            if (count := len(getattr(each, name, range(samples)))) != samples:
                raise ArgumentError(f"the {what} has {count} {name}, and needs one for each of the {samples} samples")
        if is_sharded and getattr(each, "num_replicas", 1) > 1:
            raise ArgumentError(
                f"this {type(each).__name__} shards the data, and so does the Loader. "
                "Leave the sampler out, or give the Loader shard=False."
            )


def is_reproducible(sampler: SamplerLike) -> bool:
    """Whether its indices are known to depend on nothing but the seed and the epoch."""
    return all(isinstance(each, Sampler | Sequence | np.ndarray) for each in _nested(sampler))


def describe(sampler: SamplerLike, is_batched: bool, samples: int) -> str:
    """Text that is the same in every process if the sampler is."""
    name = f"{type(sampler).__name__} of {len(sampler):,} {'batches' if is_batched else 'samples'}"
    if not is_reproducible(sampler):
        return name
    ids, bounds = sampled_order(sampler, is_batched, samples, seed=0, epoch=0)
    return f"{name} with checksum {zlib.crc32(ids.tobytes() + (b'' if bounds is None else bounds.tobytes())):08x}"


def _nested(sampler: Any) -> Iterator[Any]:
    """A sampler, and any that it wraps."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def _ids(indices: Array, samples: int) -> Array:
    repeats, _ = ranks_in_class(indices)
    ids: Array = indices + repeats * samples
    return ids
