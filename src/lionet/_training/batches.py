"""Which of a loader's batches a run trains on, and how it resumes in mid-epoch."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import Any

from lionet import nn
from lionet._array import streams
from lionet._data.loading.loader import epoch_samples, with_current_batch
from lionet._distributed.job import joined_group
from lionet._host.errors import ArgumentError
from lionet._layers.members import members
from lionet._layers.modes import is_batch_norm
from lionet._training.evaluation import as_pair, count_samples
from lionet._training.iterables import IterableLoader, name_of
from lionet.data import Loader


class TrainingBatches:
    """A last batch of one sample is left out if the model cannot train on it, as batch norm cannot."""

    def __init__(self, loader: Loader, model: nn.Layer, is_scheduled: bool, accumulate: int) -> None:
        self.loader = loader
        self._is_scheduled = is_scheduled  # whether the rate's schedule is made for `steps`
        self._has_custom_iter = type(loader).__iter__ is not Loader.__iter__
        self._is_single_process = joined_group() is None
        leaves_one = epoch_samples(loader) % loader.batch_size == 1 and not loader.drop_last
        self._ends_in_one = leaves_one and len(loader) > 1 and (self._is_single_process or loader.shard)
        self._has_batch_norm = any(is_batch_norm(layer) and layer.training for _, layer in members(model))
        self._has_failed_on_one = False
        self.count = len(loader) - (self._ends_in_one and self._has_batch_norm)  # in an epoch
        self.steps = -(-self.count // accumulate)  # its last update may have fewer batches

    def reaches(self, position: int) -> bool:
        return self._has_custom_iter or position <= len(self.loader)

    def of_epoch(self, epoch: int, first: int) -> Generator[tuple[int, Any, Any], None, None]:
        """The position, input and target of each batch from position `first` on."""
        self.loader.epoch, self.loader.position = epoch, 0 if self._has_custom_iter else first
        batches: Any = self._custom_iter(first) if self._has_custom_iter else self.loader.numbered()
        with contextlib.closing(batches):
            for position, batch in batches:
                x, y = with_current_batch(self.loader, as_pair(batch))
                if count_samples(y) > 1 or not self._drops_one_at(position):
                    yield position, x, y

    def skip_failed(self, position: int, target: Any) -> bool:
        """After a step has failed for its batch's shape: whether that is a batch of one, to leave out from here on."""
        self._has_failed_on_one = True
        return count_samples(target) == 1 and self._drops_one_at(position)

    def _drops_one_at(self, position: int) -> bool:
        loader = self.loader
        if self._ends_in_one and position == len(loader) - 1:
            return self._has_batch_norm or self._has_failed_on_one
        if not self._is_single_process or (loader.batch_size == 1 and not isinstance(loader, IterableLoader)):
            return False
        if loader.skip_damaged and epoch_samples(loader) - position * loader.batch_size > 1:
            return True  # skipping has cut this batch to one sample, and a resume would get it again
        return self._has_custom_iter and self._has_failed_on_one and position > 0  # it may cut batches in its own way

    def _custom_iter(self, first: int) -> Iterator[tuple[int, Any]]:
        """A subclass's `__iter__` may drop, repeat or mix batches, so only a loop from the start finds a position."""
        loop, length = iter(self.loader), len(self.loader)
        batches = enumerate(loop)
        try:
            if first:
                random_state = streams.get_state()  # in which these batches have been drawn for already
                for _ in itertools.islice(batches, first):
                    pass
                streams.set_state(random_state)
            for position, batch in batches:
                if position == length and self._is_scheduled:
                    raise ArgumentError(
                        f"this {name_of(self.loader)} gives more than the {length} batches of its len(), for "
                        "which the learning rate's schedule was made. Define __len__ beside __iter__."
                    )
                yield position, batch
        finally:
            if isinstance(loop, Generator):
                loop.close()
