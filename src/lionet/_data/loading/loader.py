"""`data.Loader`."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lionet._array import streams
from lionet._checks import as_count
from lionet._data.datasets import Arrays, Dataset, ImageDataset, Images
from lionet._data.loading.batches import BatchBuilder, ImageBatchBuilder, TransformPipeline, VectorizedBatchBuilder
from lionet._data.loading.prefetch import prefetched
from lionet._data.loading.sampler import DistributedSampler
from lionet._distributed.job import joined_group
from lionet._engine.core import Array
from lionet._engine.core.batch import BatchInfo, with_batch
from lionet._engine.core.context import context
from lionet._host import settings
from lionet._host.errors import ArgumentError, DataError, DTypeError

DatasetLike: TypeAlias = Dataset | tuple[Any, ...]
Batches: TypeAlias = Generator[tuple[int, Any], None, None]  # each with its position
_Item = TypeVar("_Item")
_MAX_DEFAULT_THREADS = 16  # each needs the GIL for a part of its time


class Loader:
    """Gives a data set in batches of NumPy arrays, one epoch for each loop over it.

    `dataset` is a tuple of arrays such as `(x, y)`, or anything with `__len__` and `__getitem__`. The last batch
    is shorter if it must be, unless `drop_last` leaves it out. `transform` is applied to each sample's image, and
    the images are then float32 (batch, channels, height, width). `threads` make up to `prefetch` batches ahead.

    The order and all random choices depend only on `seed`, the epoch and the sample. The next loop gives epoch
    `epoch` from batch `position` on; both can be set, and beginning a loop moves them to the following epoch.

    In a process that has joined a job of several ranks, `batch_size` is that of the whole job, and each rank gets
    its shard of every batch, unless `shard` is off. A last batch of under two samples per rank joins the one before.

    A damaged sample raises `DataError`, unless `skip_damaged` leaves it out of its batch. Then `damaged` has the
    cause by the sample's index.
    """

    dataset: Dataset
    batch_size: int
    seed: int
    epoch: int
    position: int
    damaged: dict[int, str]
    _min_local_batch = 0  # if set, a local batch with fewer samples is replaced by a padding batch
    _current_batch: BatchInfo | None = None

    def __init__(
        self,
        dataset: DatasetLike,
        batch_size: int = 64,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        transform: Callable[..., Any] | None = None,
        threads: int | None = None,
        prefetch: int = 2,
        skip_damaged: bool = False,
        shard: bool = True,
    ) -> None:
        self.dataset = _as_dataset(dataset)
        self.batch_size = as_count(batch_size, "batch_size")
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = streams.next_seed() if seed is None else as_count(seed, "a seed", least=0)
        self.transform = transform
        self.threads = None if threads is None else as_count(threads, "threads", least=0)
        self.prefetch = as_count(prefetch, "prefetch", least=0)
        self.skip_damaged = skip_damaged
        self.shard = shard
        self.epoch = 0
        self.position = 0
        self.damaged = {}
        TransformPipeline(transform)  # refuses what is not a transform
        if (self.threads or 0) > settings.MAX_THREADS:
            raise ArgumentError(f"threads can be at most {settings.MAX_THREADS}, not {threads}")
        if len(self.dataset) == 0:
            raise DataError("the data set has no samples")
        if self._sampler().batches == 0:
            raise ArgumentError(f"drop_last leaves nothing of {len(self.dataset)} samples in batches of {batch_size}")

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return self._sampler().batches

    def _sampler(self) -> DistributedSampler:
        group = joined_group() if self.shard else None
        return DistributedSampler(len(self.dataset), self.batch_size, self.drop_last, group, self._min_local_batch > 0)

    def __iter__(self) -> Iterator[Any]:
        return (batch for _, batch in self.numbered())

    def numbered(self) -> Iterator[tuple[int, Any]]:
        """A loop that gives `(position, batch)`. Positions have a gap where a whole batch was skipped."""
        if context.recorder is not None:
            context.recorder.effects.append("it took batches from a Loader")
        epoch, first = as_count(self.epoch, "epoch", least=0), as_count(self.position, "position", least=0)
        sampler = self._sampler()  # and not `len(self)`, which counts what a subclass makes of these batches
        if first > sampler.batches:
            raise ArgumentError(f"position {first} is past the end of an epoch of {sampler.batches} batches")
        self.seed = sampler.synchronize(self.dataset, self.seed, self.shuffle, epoch, first)
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([epoch, self.seed]).shuffle(order)
        self.epoch, self.position = epoch + 1, 0
        positions = range(first, sampler.batches)
        batches = self._batches(epoch, positions, lambda position: order[sampler.local_batch(position)])
        return self._with_counts(batches, sampler, epoch, positions, order) if joined_group() else batches

    def _batches(self, epoch: int, positions: range, indices: Callable[[int], Array]) -> Batches:
        dataset = self.dataset
        if self.transform is None and isinstance(dataset, Arrays):
            return ((position, dataset._rows(indices(position))) for position in positions)
        if self.transform is None and isinstance(dataset, np.ndarray):
            return ((position, dataset[indices(position)]) for position in positions)
        return self._from_threads(epoch, positions, indices)

    def _with_counts(
        self, batches: Batches, sampler: DistributedSampler, epoch: int, positions: range, order: Array
    ) -> Batches:
        """In a job of several ranks, attach its sample counts to each batch."""

        def undamaged(part: slice) -> int:
            indices = order[part].tolist()
            return len(indices) - sum(index in self.damaged for index in indices) if self.damaged else len(indices)

        with contextlib.closing(batches):
            upcoming = None
            for position in positions:
                upcoming = upcoming or next(batches, (positions.stop, None))
                batch = None
                if upcoming[0] == position:
                    batch, upcoming = upcoming[1], None
                local, whole = sampler.local_batch(position), sampler.global_batch(position)
                info = sampler.batch_info(position, undamaged(local))
                if undamaged(local) < min(self._min_local_batch, local.stop - local.start):
                    batch, info = self._padding_batch(epoch, order[whole]), BatchInfo(0)
                    if undamaged(whole) < min(self._min_local_batch, whole.stop - whole.start):  # as every rank finds
                        continue
                if batch is not None:
                    self._current_batch = info
                    try:
                        yield position, with_batch(batch, info)
                    finally:
                        info.is_current = False

    def _padding_batch(self, epoch: int, indices: Array) -> Any:
        batch = self._plan(TransformPipeline(self.transform), epoch, indices)
        for slot in range(batch.slots):
            batch.fill(slot)
        contents = batch.finish()
        self.damaged.update(batch.damaged)
        return contents

    def _from_threads(self, epoch: int, positions: range, indices: Callable[[int], Array]) -> Batches:
        pipeline = TransformPipeline(self.transform)
        threads = self._default_threads(pipeline) if self.threads is None else self.threads
        batches = prefetched(lambda at: self._plan(pipeline, epoch, indices(at)), positions, threads, self.prefetch)
        is_empty = True
        with contextlib.closing(batches):
            for position, (batch, contents) in zip(positions, batches, strict=True):
                self.damaged.update(batch.damaged)
                if contents is not None:
                    is_empty = False
                    yield position, contents
        if is_empty and positions.start == 0 and not self._min_local_batch:
            raise DataError(f"every sample is damaged. The first: {next(iter(self.damaged.values()))}")

    def _default_threads(self, pipeline: TransformPipeline) -> int:
        if isinstance(self.dataset, Images) and pipeline.steps._takes_batches:
            return 1  # a whole batch is one task
        if isinstance(self.dataset, ImageDataset | Arrays | np.ndarray | list):
            return min(settings.decoding_threads(), _MAX_DEFAULT_THREADS)
        return 1  # a user's class may not be thread-safe

    def _plan(self, pipeline: TransformPipeline, epoch: int, indices: Array) -> BatchBuilder:
        if self.transform is None and not isinstance(self.dataset, ImageDataset):
            return BatchBuilder(self.dataset, indices, self.skip_damaged)
        draws = pipeline.draws(self.seed, epoch, indices)
        if isinstance(self.dataset, Images) and pipeline.steps._takes_batches:
            return VectorizedBatchBuilder(self.dataset, indices, pipeline, draws)
        return ImageBatchBuilder(self.dataset, indices, self.skip_damaged, pipeline, draws)


def pad_batches(loader: Loader, min_local_batch: int) -> None:
    """Give every rank a batch at every step, if need be one whose weight is zero. 0 turns that off."""
    loader._min_local_batch = min_local_batch


def with_current_batch(loader: Loader, batch: _Item) -> _Item:
    """Attach the counts again, since a subclass of the loader may have made new arrays."""
    return with_batch(batch, loader._current_batch)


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
