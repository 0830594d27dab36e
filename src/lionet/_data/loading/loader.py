"""`data.Loader`."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lionet._array import streams
from lionet._checks import as_count
from lionet._data.datasets import Dataset, DatasetLike, ImageDataset, as_dataset
from lionet._data.loading import epoch_order
from lionet._data.loading.batches import (
    BatchBuilder,
    ImageBatchBuilder,
    SeparateImagesBuilder,
    TransformPipeline,
    VectorizedBatchBuilder,
)
from lionet._data.loading.collate import custom_collate
from lionet._data.loading.distributed_sampler import DistributedSampler
from lionet._data.loading.epoch_order import EpochOrder, SamplerLike
from lionet._data.loading.prefetch import prefetched
from lionet._data.subsets import row_lookup
from lionet._data.transforms.mixing import Mix, as_mixes, mixed_batch
from lionet._distributed.job import joined_group
from lionet._engine.core import Array
from lionet._engine.core.batch import BatchInfo, with_batch
from lionet._engine.core.context import context
from lionet._host import settings
from lionet._host.errors import ArgumentError, DataError, DTypeError

Batches: TypeAlias = Generator[tuple[int, Any], None, None]  # each with its position
_Item = TypeVar("_Item")
_MAX_DEFAULT_THREADS = 16  # each needs the GIL for a part of its time
_BATCH_SIZE = 64


class _Epoch(NamedTuple):
    number: int
    ids: Array  # see `EpochOrder`
    sampler: DistributedSampler


class Loader:
    """Gives a data set in batches of NumPy arrays, one epoch for each loop over it.

    `dataset` is a tuple of arrays such as `(x, y)`, or anything with `__len__` and `__getitem__`. The last batch
    is shorter if it must be, unless `drop_last` leaves it out. `transform` is applied to each sample's image, and
    the images are then float32 (batch, channels, height, width). `threads` make up to `prefetch` batches ahead.

    A `sampler` chooses the samples and their order, and a `batch_sampler` the batches too. `collate_fn` makes a batch
    of a list of samples. `mix` is a `MixUp` or a `CutMix`, or a list of them from which each batch gets one.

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
        batch_size: int = _BATCH_SIZE,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        transform: Callable[..., Any] | None = None,
        threads: int | None = None,
        prefetch: int = 2,
        skip_damaged: bool = False,
        shard: bool = True,
        sampler: SamplerLike | None = None,
        batch_sampler: SamplerLike | None = None,
        collate_fn: Callable[..., Any] | None = None,
        mix: Mix | Sequence[Mix] | None = None,
    ) -> None:
        self.dataset = as_dataset(dataset)
        self.batch_size = as_count(batch_size, "batch_size")
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = streams.next_seed() if seed is None else as_count(seed, "a seed", least=0)
        self.transform = transform
        self.threads = None if threads is None else as_count(threads, "threads", least=0)
        self.prefetch = as_count(prefetch, "prefetch", least=0)
        self.skip_damaged = skip_damaged
        self.shard = shard
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn
        self.mix = as_mixes(mix)
        self.epoch = 0
        self.position = 0
        self.damaged = {}
        TransformPipeline(transform)  # refuses what is not a transform
        if (self.threads or 0) > settings.MAX_THREADS:
            raise ArgumentError(f"threads can be at most {settings.MAX_THREADS}, not {threads}")
        if len(self.dataset) == 0:
            raise DataError("the data set has no samples")
        if collate_fn is not None and not callable(collate_fn):
            raise DTypeError(f"collate_fn must be a function of a list of samples; got {type(collate_fn).__name__}")
        if collate_fn is not None and self.mix:
            raise ArgumentError("mix needs the loader's own batches; call the MixUp or CutMix in collate_fn instead")
        self._check_samplers()
        if self._distributed_sampler().batches == 0:
            raise ArgumentError(f"drop_last leaves nothing of {epoch_samples(self)} samples in batches of {batch_size}")

    def _check_samplers(self) -> None:
        if self.sampler is not None and self.shuffle:
            raise ArgumentError("a sampler sets the order, so it takes no shuffle beside it")
        is_batched_too = self.shuffle or self.drop_last or self.sampler is not None or self.batch_size != _BATCH_SIZE
        if self.batch_sampler is not None and is_batched_too:
            raise ArgumentError("a batch_sampler takes no batch_size, shuffle, sampler or drop_last beside it")
        for name, sampler in (("sampler", self.sampler), ("batch_sampler", self.batch_sampler)):
            if sampler is not None:
                epoch_order.check_fits(sampler, name, len(self.dataset), is_sharded=bool(self.shard and joined_group()))

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return self._distributed_sampler().batches

    def _distributed_sampler(self) -> DistributedSampler:
        group = joined_group() if self.shard else None
        samples, pads = epoch_samples(self), self._min_local_batch > 0
        sampler = DistributedSampler(samples, self.batch_size, self.drop_last, group, pads)
        if self.batch_sampler is not None:
            sampler.follow(np.arange(len(self.batch_sampler) + 1))  # until an epoch's batches are drawn
        return sampler

    def __iter__(self) -> Iterator[Any]:
        return (batch for _, batch in self.numbered())

    def numbered(self) -> Iterator[tuple[int, Any]]:
        """A loop that gives `(position, batch)`. Positions have a gap where a whole batch was skipped."""
        if context.recorder is not None:
            context.recorder.effects.append("it took batches from a Loader")
        epoch, first = as_count(self.epoch, "epoch", least=0), as_count(self.position, "position", least=0)
        sampler = self._distributed_sampler()  # and not `len(self)`, which counts what a subclass makes of these
        if first > sampler.batches:
            raise ArgumentError(f"position {first} is past the end of an epoch of {sampler.batches} batches")
        self._check_samplers()
        if joined_group():
            order = describe_sampler(self) or ("shuffled" if self.shuffle else "in order")
            self.seed = sampler.synchronize(self.dataset, self.seed, order, epoch, first)
        ids, bounds = self._order(epoch, sampler)
        if bounds is not None:
            sampler.follow(bounds)
        self.epoch, self.position = epoch + 1, 0
        current, positions = _Epoch(epoch, ids, sampler), range(first, sampler.batches)
        batches = self._batches(current, positions)
        return self._with_counts(batches, current, positions) if joined_group() else batches

    def _order(self, epoch: int, distributed: DistributedSampler) -> EpochOrder:
        if (sampler := _sampler_of(self)) is not None:
            is_batched = self.batch_sampler is not None
            order = epoch_order.sampled_order(sampler, is_batched, len(self.dataset), self.seed, epoch)
            return order if epoch_order.is_reproducible(sampler) else distributed.agree_on(order)
        ids = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([epoch, self.seed]).shuffle(ids)
        return EpochOrder(ids)

    def _batches(self, epoch: _Epoch, positions: range) -> Batches:
        rows, samples = row_lookup(self.dataset), len(self.dataset)
        if rows is None or self.transform is not None or self.collate_fn is not None or self.mix:
            return self._from_threads(epoch, positions)
        return ((position, rows(epoch.ids[epoch.sampler.local_batch(position)] % samples)) for position in positions)

    def _with_counts(self, batches: Batches, epoch: _Epoch, positions: range) -> Batches:
        """In a job of several ranks, attach its sample counts to each batch."""

        def undamaged(part: slice) -> int:
            indices = (epoch.ids[part] % len(self.dataset)).tolist()
            return len(indices) - sum(index in self.damaged for index in indices) if self.damaged else len(indices)

        sampler = epoch.sampler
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
                    batch, info = self._padding_batch(epoch, position), BatchInfo(0)
                    if undamaged(whole) < min(self._min_local_batch, whole.stop - whole.start):  # as every rank finds
                        continue
                if batch is not None:
                    self._current_batch = info
                    try:
                        yield position, with_batch(batch, info)
                    finally:
                        info.is_current = False

    def _padding_batch(self, epoch: _Epoch, position: int) -> Any:
        batch = self._plan(TransformPipeline(self.transform), epoch, position, is_whole=True)
        for slot in range(batch.slots):
            batch.fill(slot)
        contents = batch.finish()
        self.damaged.update(batch.damaged)
        return contents

    def _from_threads(self, epoch: _Epoch, positions: range) -> Batches:
        pipeline = TransformPipeline(self.transform)
        threads = self._default_threads(pipeline) if self.threads is None else self.threads
        batches = prefetched(functools.partial(self._plan, pipeline, epoch), positions, threads, self.prefetch)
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
        if pipeline.takes_batches_of(self.dataset):
            return 1  # a whole batch is one task
        if self.collate_fn is not None:
            return 1  # a user's function may not be thread-safe
        if isinstance(self.dataset, ImageDataset | list) or row_lookup(self.dataset):
            return min(settings.decoding_threads(), _MAX_DEFAULT_THREADS)
        return 1  # nor may a user's class

    def _plan(self, pipeline: TransformPipeline, epoch: _Epoch, position: int, is_whole: bool = False) -> BatchBuilder:
        whole = epoch.sampler.global_batch(position)
        local = whole if is_whole else epoch.sampler.local_batch(position)
        ids = epoch.ids[local]
        # Each sample is mixed with the one before it in the global batch, which another rank may hold.
        borrows = bool(self.mix) and local != whole
        if borrows:
            ids = np.append(epoch.ids[whole][local.start - whole.start - 1], ids)
        batch = self._builder(pipeline, epoch.number, ids)
        if self.mix:
            rng = np.random.default_rng([epoch.number, self.seed, position, 1])
            batch.mix_with(functools.partial(mixed_batch, self.mix, dataset=self.dataset, rng=rng), borrows)
        if self.collate_fn is not None:
            batch.collate = custom_collate(self.collate_fn, [epoch.number, self.seed, local.start, 2])
        return batch

    def _builder(self, pipeline: TransformPipeline, epoch: int, ids: Array) -> BatchBuilder:
        dataset, indices = self.dataset, ids % len(self.dataset)
        if self.transform is None and not isinstance(dataset, ImageDataset):
            return BatchBuilder(dataset, indices, self.skip_damaged)
        draws = pipeline.draws(self.seed, epoch, ids)
        if self.collate_fn is not None:
            return SeparateImagesBuilder(dataset, indices, self.skip_damaged, pipeline, draws)
        if isinstance(dataset, ImageDataset) and pipeline.takes_batches_of(dataset):
            return VectorizedBatchBuilder(dataset, indices, pipeline, draws)
        return ImageBatchBuilder(dataset, indices, self.skip_damaged, pipeline, draws)


def _sampler_of(loader: Loader) -> SamplerLike | None:
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def epoch_samples(loader: Loader) -> int:
    """The samples that the loader cuts into batches of `batch_size`. A batch sampler cuts its own, so then it is 0."""
    if loader.batch_sampler is not None:
        return 0
    return len(loader.dataset if loader.sampler is None else loader.sampler)


def describe_sampler(loader: Loader) -> str | None:
    """Text that tells the loader's sampler from others, if it has one."""
    sampler, is_batched = _sampler_of(loader), loader.batch_sampler is not None
    return None if sampler is None else epoch_order.describe(sampler, is_batched, len(loader.dataset))


def has_reproducible_order(loader: Loader) -> bool:
    """False if its sampler has random state that a resumed run cannot restore, as PyTorch's have."""
    sampler = _sampler_of(loader)
    return sampler is None or epoch_order.is_reproducible(sampler)


def pad_batches(loader: Loader, min_local_batch: int) -> None:
    """Give every rank a batch at every step, if need be one whose weight is zero. 0 turns that off."""
    loader._min_local_batch = min_local_batch


def with_current_batch(loader: Loader, batch: _Item) -> _Item:
    """Attach the counts again, since a subclass of the loader may have made new arrays."""
    return with_batch(batch, loader._current_batch)
