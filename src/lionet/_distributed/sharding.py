"""Splitting a global batch into the ranks' local batches: what `data.Loader`, `ln.fit` and split layers share."""

from typing import TypeVar

from lionet._engine.core.batch import BatchInfo, with_batch

_Item = TypeVar("_Item")


def local_slice(count: int, rank: int, size: int) -> slice:
    """A rank's part of `count` things. The first ranks get one more if need be."""
    each, extra = divmod(count, size)
    return slice(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))


def local_sizes(count: int, size: int) -> tuple[int, ...]:
    return tuple(count // size + (rank < count % size) for rank in range(size))


class ShardedSource:
    """The base of `data.Loader`."""

    _min_local_batch = 0  # if set, a local batch with fewer samples is replaced by a padding batch
    _current_batch: BatchInfo | None = None


def pad_batches(source: ShardedSource, min_local_batch: int) -> None:
    """Give every rank a batch at every step, if need be one whose weight is zero. 0 turns that off."""
    source._min_local_batch = min_local_batch


def with_current_batch(source: ShardedSource, batch: _Item) -> _Item:
    """Attach the counts again, since a subclass of the loader may have made new arrays."""
    return with_batch(batch, source._current_batch)
