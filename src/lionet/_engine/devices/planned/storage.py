"""Where elements are stored: in a chunk of the memory pool, or at an address in a program's table."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lionet._engine.core import Array, Spec, Strides
from lionet._engine.devices.planned.memory import Lease
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Buffer, Slot

ARENA = 3  # its place in the table; the CPU's kernels report a fault in the words before


def reference_counts(values: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, values))


HELD_BY_ONE_HANDLE = reference_counts([object()])[0] + 1


class Pooled:
    """Elements in a chunk of the memory pool. Only these are ever overwritten."""

    __slots__ = ("address", "lease", "strides")

    def __init__(self, lease: Lease, strides: Strides, offset: int = 0) -> None:
        self.lease = lease
        self.strides = strides
        self.address = lease.address + offset

    def array(self, spec: Spec) -> Array:
        """A NumPy view of the host's own memory, which must not outlive this object."""
        return strided_array(self.lease.chunk.memory, self.address - self.lease.address, spec, self.strides)


class AddressTable:
    """The addresses that can change from call to call: the arena's, and those of the buffers outside it."""

    def __init__(self, buffers: Sequence[Buffer], per_call: Collection[Buffer] = ()) -> None:
        self.places = {buffer: place for place, buffer in enumerate(buffers, ARENA + 1)}
        self.per_call = per_call  # those that do change at every call: the arguments and the outputs
        array = np.zeros(ARENA + 1 + len(buffers), np.int64)
        self.words = array.data
        self.address = array.ctypes.data

    def locate(self, slot: Slot, arena: Arena) -> tuple[int, int]:
        """The word that a slot's address is counted from, and how many bytes from there it lies."""
        buffer, offset = slot
        return (self.places[buffer], offset) if buffer.external else (ARENA, arena.offsets[buffer] + offset)


def strided_array(memory: Array, offset: int, spec: Spec, strides: Strides) -> Array:
    if 0 in spec.shape:
        return np.empty(spec.shape, spec.dtype)
    itemsize = spec.dtype.itemsize
    return np.ndarray(spec.shape, spec.dtype, memory, offset, [stride * itemsize for stride in strides])


def extent(spec: Spec, strides: Strides) -> tuple[int, int]:
    """How many bytes of an array lie before its first element, and how many it spans in all."""
    spans = [(length - 1) * stride * spec.dtype.itemsize for length, stride in zip(spec.shape, strides, strict=True)]
    return -sum(span for span in spans if span < 0), sum(map(abs, spans)) + spec.dtype.itemsize
