"""The distributed sampler: it cuts an epoch into global batches, and each of those into the ranks' local batches."""

import zlib

import numpy as np

from lionet._array import streams
from lionet._data.datasets import Arrays, Dataset
from lionet._data.loading.epoch_order import EpochOrder
from lionet._distributed.process_group import ProcessGroup
from lionet._distributed.sharding import local_sizes, local_slice
from lionet._engine.core import Array
from lionet._engine.core.batch import BatchInfo
from lionet._engine.core.context import context
from lionet._host.errors import ArgumentError

_MIN_LAST_LOCAL_BATCH = 2  # batch norm cannot train on less


class DistributedSampler:
    """Gives slices of the epoch's order. Without a process group, each local batch is the global one.

    All ranks must take as many steps, so a last batch that is too short to split joins the one before. With `pads`,
    every rank gets the whole of it instead and only rank 0's has any weight, which makes the same steps as in one
    process. That is also what happens to any batch of a batch sampler that is too short to split.
    """

    _bounds: Array | None = None

    def __init__(self, samples: int, batch_size: int, drop_last: bool, group: ProcessGroup | None, pads: bool) -> None:
        self._group, self._batch_size, self._pads = group, batch_size, pads
        self._rank, self._size = (0, 1) if group is None else (group.rank, group.size)
        whole, left = divmod(samples, batch_size)
        self._samples = whole * batch_size if drop_last else samples
        self._ends_short = self._size > 1 and not drop_last and 0 < left < _MIN_LAST_LOCAL_BATCH * self._size
        joins = self._ends_short and whole > 0 and not pads
        self.batches = whole + (left > 0 and not drop_last and not joins)

    def follow(self, bounds: Array) -> None:
        """Take the batches that a batch sampler has cut."""
        self._bounds, self.batches = bounds, len(bounds) - 1

    def global_batch(self, position: int) -> slice:
        if self._bounds is not None:
            return slice(*self._bounds[position : position + 2].tolist())
        start = position * self._batch_size
        return slice(start, self._samples if position == self.batches - 1 else start + self._batch_size)

    def local_batch(self, position: int) -> slice:
        whole = self.global_batch(position)
        if self._is_replicated(position):
            return whole
        part = local_slice(whole.stop - whole.start, self._rank, self._size)
        return slice(whole.start + part.start, whole.start + part.stop)

    def batch_info(self, position: int, undamaged: int) -> BatchInfo:
        whole = self.global_batch(position)
        if self._is_replicated(position):
            return BatchInfo(0 if self._rank else undamaged, (undamaged,) * self._size)
        return BatchInfo(undamaged, local_sizes(whole.stop - whole.start, self._size) if self._group else None)

    def _is_replicated(self, position: int) -> bool:
        if self._bounds is not None:
            least = self._size * (_MIN_LAST_LOCAL_BATCH if self._pads else 1)
            return self._size > 1 and bool(self._bounds[position + 1] - self._bounds[position] < least)
        return self._pads and self._ends_short and position == self.batches - 1

    def agree_on(self, order: EpochOrder) -> EpochOrder:
        """Rank 0's order, for a sampler with random state of its own."""
        return order if self._group is None else EpochOrder(*self._group.broadcast("shares its sampler's order", order))

    def synchronize(self, dataset: Dataset, seed: int, order: str, epoch: int, position: int) -> int:
        """Check that all ranks begin the same loop, and give rank 0's seed.

        Ranks that were seeded alike get random streams of their own here, or all would draw the same noise and masks.
        """
        if self._group is None:
            return seed
        smallest = self._batch_size if self._pads else min(self._batch_size, self._samples)
        if smallest < self._size and self._bounds is None:
            raise ArgumentError(
                f"a batch of {smallest} cannot be shared among {self._size} ranks. The batch size is that of the "
                "whole job; with shard=False each rank gets whole batches."
            )
        what = (
            "begins a loop over a sharded Loader (one for data of a rank's own needs shard=False)",
            f"{self._samples} samples in batches of {self._batch_size}, {order}",
            f"epoch {epoch}, batch {position}",
            f"data with checksum {_checksum(dataset):08x}",
        )
        own_start = streams.start()
        seed, start = self._group.broadcast("\n".join(what), (seed, own_start))
        if start == own_start and context.recorder is None:
            streams.branch(self._rank)
        return seed


def _checksum(dataset: Dataset) -> int:
    """Of the first and last samples: enough to notice arrays that the ranks have divided already."""
    arrays = dataset._arrays if isinstance(dataset, Arrays) else [dataset] if isinstance(dataset, np.ndarray) else []
    return zlib.crc32(b"".join(array[[0, -1]].tobytes() for array in arrays if array.dtype != object))
