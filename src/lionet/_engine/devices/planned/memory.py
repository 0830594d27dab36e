"""A caching allocator for tensors. Freed chunks are reused, since faulting in new pages costs more than most ops."""

import functools
import gc
import mmap
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lionet._engine.core import Array
from lionet._engine.devices.planned.rounding import round_up
from lionet._engine.graph.arena import ALIGNMENT
from lionet._host import memory_limit, system
from lionet._host.errors import OutOfMemoryError

MAPPED_FROM = 256 << 10  # larger chunks get pages of their own, which go back to the system when they are dropped
SLACK = 1.25  # reserved memory, free or not, stays within this factor of the peak in use
ALWAYS_KEPT = 32 << 20
_TOUCHED_FROM = 1 / 64  # of the room under a memory limit


class Chunk(NamedTuple):
    memory: Any  # what keeps it allocated: on the host, an array of bytes
    address: int
    nbytes: int


class Lease:
    """A chunk that is in use. It goes back to its pool with its last reference."""

    __slots__ = ("_free", "address", "chunk")

    def __init__(self, chunk: Chunk, free: list[Chunk]) -> None:
        self.chunk = chunk
        self.address = chunk.address
        self._free = free

    def __del__(self) -> None:
        self._free.append(self.chunk)  # this can run on any thread at any moment, so it takes no lock


class MemoryPool:
    def __init__(self, source: Callable[[int], Chunk], capacity: int | None, owner: str = "this machine") -> None:
        """`source` raises a MemoryError when it has no more. `owner` is what has the `capacity`, in messages."""
        self._source, self._capacity, self._owner = source, capacity, owner
        self.lock = threading.RLock()
        self._free: dict[int, list[Chunk]] = defaultdict(list)  # by size
        self._chunks: dict[int, Chunk] = {}  # all, or the GC would free one whose lease is in a garbage cycle
        self._reserved = self._peak = 0

    def allocate(self, nbytes: int, *, any_larger: bool = False) -> Lease:
        """With `any_larger`, a free chunk of any greater size will do: for memory that is soon given back."""
        size = _size_class(nbytes)
        with self.lock:
            free = self._free[size]
            if any_larger and not free:
                size = min((each for each, chunks in self._free.items() if chunks and each > size), default=size)
                free = self._free[size]
            return Lease(free.pop() if free else self._grow(size), free)

    def spare_bytes(self) -> int:
        """How much is reserved but not in use."""
        with self.lock:
            return sum(size * len(chunks) for size, chunks in self._free.items())

    def release_spare(self) -> None:
        """Give all that is not in use back to the system."""
        with self.lock:
            self._trim(0)

    def _grow(self, size: int) -> Chunk:
        if self._capacity is not None and size > self._capacity:
            raise OutOfMemoryError(
                f"cannot allocate {_gigabytes(size)}: {self._owner} has {_gigabytes(self._capacity)}"
            )
        in_use = self._reserved - self.spare_bytes()
        self._trim(int(SLACK * max(self._peak, in_use + size)) + ALWAYS_KEPT - size)
        try:
            chunk = self._source(size)
        except (MemoryError, OSError, OverflowError) as error:
            gc.collect()  # garbage cycles may hold tensors
            if self.spare_bytes():
                self._trim(0)
                return self._grow(size)
            held = _gigabytes(self._reserved)
            reason = f" ({error.message})" if isinstance(error, OutOfMemoryError) else ""
            raise OutOfMemoryError(
                f"cannot allocate {_gigabytes(size)} on {self._owner} with {held} in use{reason}. "
                "Use a smaller batch, or give ln.compile a memory_limit."
            ) from None
        self._chunks[chunk.address] = chunk
        self._reserved += size
        self._peak = max(self._peak, in_use + size)
        return chunk

    def _trim(self, limit: int) -> None:
        for size in sorted(self._free, reverse=True) if self._reserved > limit else ():
            while self._free[size] and self._reserved > limit:
                del self._chunks[self._free[size].pop().address]
                self._reserved -= size


def new_chunk(nbytes: int) -> Chunk:
    if nbytes < MAPPED_FROM:
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    else:
        memory = _map_within_limit(nbytes + ALIGNMENT)
    address = memory.ctypes.data
    skipped = -address % ALIGNMENT
    return Chunk(memory[skipped : skipped + nbytes], address + skipped, nbytes)


def _map_within_limit(nbytes: int) -> Array:
    room = memory_limit.headroom()
    if room is not None and nbytes > room:
        limit = _gigabytes(memory_limit.usable_memory() or 0)
        raise OutOfMemoryError(f"the container's or job's memory limit of {limit} leaves {_gigabytes(room)}")
    memory = np.frombuffer(system.map_aligned(nbytes), np.uint8)
    if room is not None and nbytes > room * _TOUCHED_FROM:
        memory[:: mmap.PAGESIZE] = 0  # only pages that have been written count as used at the next allocation
    return memory


@functools.lru_cache(maxsize=4096)
def _size_class(nbytes: int) -> int:
    """Sizes are rounded up by at most a sixteenth, so that near sizes share chunks."""
    step = max(1 << max(nbytes.bit_length() - 5, 0), 64)
    return round_up(max(nbytes, 1), step)


def _gigabytes(nbytes: int) -> str:
    return f"{nbytes / 1e9:.3g} GB"
