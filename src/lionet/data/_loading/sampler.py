"""Cutting an epoch into batches, and each batch into the ranks' shares."""

import zlib

import numpy as np

from lionet._array import streams
from lionet._engine.core.context import context
from lionet._host.errors import ArgumentError
from lionet._host.ranks import Peers
from lionet.data._datasets import Arrays, Dataset
from lionet.optim._shares import Hand, share

_LEAST_SHARE = 2  # of a last batch, since batch norm cannot train on less


class DistributedSampler:
    """Gives places in the epoch's order.

    All ranks must take as many steps, so a last batch that is too short to share joins the one before. With
    `stands_in`, every rank gets the whole of it instead and only rank 0's counts, which makes the same steps as in
    one process. That suits only a caller who heeds how many samples are in hand.
    """

    def __init__(self, samples: int, batch_size: int, drop_last: bool, peers: Peers | None, stands_in: bool) -> None:
        self._peers, self._batch_size, self._stands_in = peers, batch_size, stands_in
        self._rank, self._size = (0, 1) if peers is None else (peers.rank, peers.size)
        whole, left = divmod(samples, batch_size)
        self._samples = whole * batch_size if drop_last else samples
        self._ends_short = self._size > 1 and not drop_last and 0 < left < _LEAST_SHARE * self._size
        joins = self._ends_short and whole > 0 and not stands_in
        self.batches = whole + (left > 0 and not drop_last and not joins)

    def whole(self, position: int) -> slice:
        start = position * self._batch_size
        return slice(start, self._samples if position == self.batches - 1 else start + self._batch_size)

    def own(self, position: int) -> slice:
        whole = self.whole(position)
        if self._is_for_all(position):
            return whole
        part = share(whole.stop - whole.start, self._rank, self._size)
        return slice(whole.start + part.start, whole.start + part.stop)

    def hand(self, position: int, sound: int) -> Hand:
        whole = self.whole(position)
        if self._is_for_all(position):
            return Hand(0 if self._rank else sound, (sound,) * self._size)
        parts = (share(whole.stop - whole.start, rank, self._size) for rank in range(self._size))
        return Hand(sound, tuple(part.stop - part.start for part in parts) if self._peers else None)

    def _is_for_all(self, position: int) -> bool:
        return self._stands_in and self._ends_short and position == self.batches - 1

    def agree(self, dataset: Dataset, seed: int, shuffle: bool, epoch: int, position: int) -> int:
        """Make sure that all ranks begin the same loop, and give rank 0's seed.

        Ranks that were seeded alike part here, or all would draw the same noise and masks for their different samples.
        """
        if self._peers is None:
            return seed
        smallest = self._batch_size if self._stands_in else min(self._batch_size, self._samples)
        if smallest < self._size:
            raise ArgumentError(
                f"a batch of {smallest} cannot be shared among {self._size} ranks. The batch size is that of the "
                "whole job; with shard=False each rank gets whole batches."
            )
        what = (
            "begins a loop over a sharded Loader (one for data of a rank's own needs shard=False)",
            f"{self._samples} samples in batches of {self._batch_size}, {'shuffled' if shuffle else 'in order'}",
            f"epoch {epoch}, batch {position}",
            f"data with checksum {_glance(dataset):08x}",
        )
        own_start = streams.start()
        seed, start = self._peers.broadcast("\n".join(what), (seed, own_start))
        if start == own_start and context.recorder is None:
            streams.branch(self._rank)
        return seed


def _glance(dataset: Dataset) -> int:
    """Enough to tell arrays that the ranks have divided already."""
    arrays = dataset._arrays if isinstance(dataset, Arrays) else [dataset] if isinstance(dataset, np.ndarray) else []
    return zlib.crc32(b"".join(array[[0, -1]].tobytes() for array in arrays if array.dtype != object))
