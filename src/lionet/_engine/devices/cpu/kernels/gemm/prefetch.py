"""Software prefetching: lists of the cache lines that a task will soon need.

The micro-kernel prefetches them a few at a time between its multiplications. So memory traffic overlaps with
computation, and packing and the epilogue find their data in the cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.graph.loop_body import LoopBody

ADDRESS_LANES = 4  # addresses are written as vectors


class PrefetchList:
    """A list of addresses. Those beyond `capacity` are dropped. A reader may go `overrun` entries past the last."""

    def __init__(self, k: Kernel, capacity: int, overrun: int) -> None:
        self.k, self.capacity, self.overrun = k, capacity, overrun
        self._entries = k.scratch(capacity + overrun + ADDRESS_LANES, dtypes.int64)
        self._count = k.variable(k.index(0))

    def add(self, first: Register, nbytes: Index) -> None:
        k, count = self.k, self._count.get()
        lines = k.min((nbytes + CACHE_LINE - 1) // CACHE_LINE, self.capacity - count)
        for line in k.loop(0, lines, ADDRESS_LANES):
            (self._entries + count + line).store(
                k.ramp(ADDRESS_LANES, CACHE_LINE, dtypes.int64) + (first + line * CACHE_LINE)
            )
        self._count.set(count + lines)

    def close(self) -> tuple[Pointer, Index]:
        """The list and its length. What follows it are harmless addresses: stale ones would cost page walks."""
        count = self._count.get()
        for entry in self.k.loop(0, self.overrun, ADDRESS_LANES):
            (self._entries + count + entry).store(self._entries.address().splat(ADDRESS_LANES))
        return self._entries, count


class PrefetchLists(NamedTuple):
    """Lines that will be written are prefetched for writing, so that other cores give up their copies meanwhile."""

    to_read: PrefetchList
    to_write: PrefetchList

    def add(self, body: LoopBody, start: Sequence[Index], length: Index, axis: int = -1) -> None:
        """Add the memory behind `length` consecutive elements along `axis`."""
        for access in dict.fromkeys(each for each in body.streams() if each.strides[axis] == 1):
            is_written = body.stores_to(access)
            lines = self.to_write if is_written else self.to_read
            if lines.capacity:
                first = loop_bodies.locate(lines.k, body, access, start, written=is_written)
                lines.add(first.address(), length * access.dtype.itemsize)
