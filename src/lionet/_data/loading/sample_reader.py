"""Reading samples from a data set that may refill one buffer for each of them."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lionet._array.torch_tensors import is_torch_tensor
from lionet._data.images import is_pillow_image

_IMMUTABLE = (int, float, complex, str, bytes, np.number, np.bool_, type(None))
_PROBE_SAMPLES = 8  # enough to notice a small ring of buffers
_TIMEOUT_SECONDS = 1.0  # a sample that blocks must not hold up the batches before it


class _MemoryRange(NamedTuple):
    start: int  # addresses
    stop: int
    owner: Callable[[], object]  # None once the memory is freed, after which anyone may get it

    def is_reused_by(self, later: "_MemoryRange") -> bool:
        return max(self.start, later.start) < min(self.stop, later.stop) and self.owner() is not None


class SampleReader:
    """Lets threads read a data set at once, unless its first samples turn out to share memory.

    Then reads are serialised, and a sample that was read concurrently with another is read again.
    """

    def __init__(self, dataset: object) -> None:
        self._dataset = dataset  # so that no other object gets its id
        self._changed = threading.Condition()
        self._started = self._running = self._probed = 0
        self._memory_ranges: list[_MemoryRange] = []
        self._reuses = False

    def read(self, get: Callable[[int], Any], index: int) -> Any:
        """`get(index)`, which stays as it is until this thread reads again."""
        while self._probed < _PROBE_SAMPLES or self._reuses:
            with self._changed:
                self._changed.wait_for(lambda: not (self._reuses and self._running))
                self._started += 1
                self._running += 1
                number, began_alone = self._started, self._running == 1
            try:
                sample = get(index)
                copy = copied(sample)
                self._probe(sample)
            finally:
                with self._changed:
                    self._running -= 1
                    was_alone = began_alone and number == self._started
                    self._changed.notify_all()
            if was_alone or not self._reuses_buffers():
                return copy
        return get(index)

    def _probe(self, sample: Any) -> None:
        with self._changed:
            if sample is None or self._reuses or self._probed == _PROBE_SAMPLES:
                return
            ranges = list(_memory_ranges(sample))
            self._reuses = any(old.is_reused_by(new) for new in ranges for old in self._memory_ranges)
            self._probed += 1
            self._memory_ranges = [] if self._reuses or self._probed == _PROBE_SAMPLES else self._memory_ranges + ranges

    def _reuses_buffers(self) -> bool:
        """Waits for the samples that other threads are reading."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running or self._probed >= 2)
            self._changed.wait_for(
                lambda: not self._running or self._reuses or self._probed == _PROBE_SAMPLES, _TIMEOUT_SECONDS
            )
            return self._reuses


_readers: weakref.WeakValueDictionary[tuple[int, int], SampleReader] = weakref.WeakValueDictionary()


def reader_of(dataset: object) -> SampleReader:
    """All loops over a data set share one. A forked child gets its own, since it lacks the parent's threads."""
    return _readers.setdefault((os.getpid(), id(dataset)), SampleReader(dataset))


def copied(sample: Any) -> Any:
    """A deep copy of the sample's arrays and containers."""
    if isinstance(sample, _IMMUTABLE):
        return sample
    if isinstance(sample, np.ndarray):
        return np.array(sample)
    if isinstance(sample, tuple):
        return getattr(sample, "_make", tuple)(map(copied, sample))  # a named tuple stays one
    if isinstance(sample, list):
        return list(map(copied, sample))
    if isinstance(sample, Mapping):
        return {key: copied(part) for key, part in sample.items()}
    if is_pillow_image(sample):
        return sample.copy()
    if is_torch_tensor(sample):  # a collate_fn that was written for PyTorch expects its tensors
        return sample.clone()
    array = np.asarray(sample)
    return sample if array.dtype == object else array.copy()  # a non-array is refused later, by its type


def _memory_ranges(sample: Any) -> Iterator[_MemoryRange]:
    """The mutable memory in a sample."""
    if isinstance(sample, _IMMUTABLE):
        return
    if not isinstance(sample, tuple | np.ndarray):
        yield _MemoryRange(id(sample), id(sample) + 1, lambda: sample)
    if isinstance(sample, tuple | list | Mapping):
        for part in sample.values() if isinstance(sample, Mapping) else sample:
            yield from _memory_ranges(part)
    elif not is_pillow_image(sample):
        array = np.asarray(sample)  # a view, if it is another library's tensor
        owner = array.base if isinstance(array.base, np.ndarray) else array
        yield _MemoryRange(*byte_bounds(array), weakref.ref(owner) if owner.flags.owndata else lambda: owner)
