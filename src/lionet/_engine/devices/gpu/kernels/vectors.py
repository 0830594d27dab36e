"""Element-wise kernels in which a thread takes several adjacent elements, and loads and stores them as one vector."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from lionet._engine.core import Order
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.graph.loop_body import Access, LoopBody

VECTOR_BYTES = 16  # the most that one instruction moves
MAX_LANES = 8  # the loop body's code is repeated for each


class Vectors(NamedTuple):
    axis: int
    lanes: int
    accesses: list[Access]  # the others take an element at a time

    def nbytes(self, access: Access) -> int:
        return self.lanes * access.dtype.itemsize


def choose(lowered: GpuLowered, body: LoopBody, order: Order) -> Vectors | None:
    """None for a small kernel, which serves many shapes, and on a CPU, whose driver makes vectors of threads."""
    long = [axis for axis in order if body.shape[axis] > 1]
    if lowered.target.is_cpu or lowered.is_generic(body.size) or not long:
        return None
    adjacent = [
        each for each in dict.fromkeys(body.accesses()) if each.slot is not None and each.strides[long[-1]] == 1
    ]
    lanes = min([MAX_LANES, *(VECTOR_BYTES // each.dtype.itemsize for each in adjacent)])
    outer = next(count for count in range(len(long)) if body.can_merge(long[count:]))
    if math.prod(body.shape[axis] for axis in long[outer:]) % lanes:
        return None
    accesses = [
        each
        for each in adjacent
        if each.offset % lanes == 0 and all(each.strides[axis] % lanes == 0 for axis in long[:outer])
    ]
    return Vectors(long[-1], lanes, accesses) if accesses else None


def pointwise(lowered: GpuLowered, body: LoopBody, order: Order, vectors: Vectors) -> None:
    with lowered.each("element-wise", body.size // vectors.lanes, body.size) as (k, flat):
        k.blocking = f"{k.threads} threads a work-group, vectors of {vectors.lanes}"
        first = loop_bodies.locate(k, body, k.let(f"{flat} * {vectors.lanes}"), order)
        thread = _VectorThread(k, body, vectors, first)
        loaded = {each: k.declare(thread.types[each]) for each in vectors.accesses if each in body.steps}
        stored = {each: k.declare(thread.types[each]) for each in vectors.accesses if body.stores_to(each)}
        thread.move(loaded, written=False)
        with thread.lanes() as (lane, index):
            elements = {access: f"{vector}.lane[{lane}]" for access, vector in loaded.items()}
            values = loop_bodies.evaluate(k, body, index, loaded=elements)
            for store in body.stores:
                target, value = store.target, values[store.step]
                if target in stored:
                    k.do(f"{stored[target]}.lane[{lane}] = {elementwise.to_memory(value, target.dtype)}")
                else:
                    loop_bodies.store(k, body, target, index, value)
        thread.move(stored, written=True)


class _VectorThread:
    def __init__(self, k: GpuKernel, body: LoopBody, vectors: Vectors, first: dict[int, str]) -> None:
        self.k, self.body, self.vectors, self.first = k, body, vectors, first
        self.types = {
            each: k.vector_type(elementwise.stored_kind(each.dtype), vectors.lanes, vectors.nbytes(each))
            for each in vectors.accesses
        }

    @contextmanager
    def lanes(self) -> Iterator[tuple[str, list[str]]]:
        """A loop over this thread's elements, with the index of each."""
        axis = self.vectors.axis
        with self.k.loop(self.vectors.lanes, unroll=True) as lane:
            yield lane, loop_bodies.index_of(self.body, self.first | {axis: self.k.let(f"{self.first[axis]} + {lane}")})

    def move(self, variables: Mapping[Access, str], *, written: bool) -> None:
        """Load or store. A view may start at any address, so only the running kernel knows whether it is aligned."""
        k, body = self.k, self.body
        if not variables:
            return

        def assign(variable: str, memory: str) -> None:
            k.do(f"{memory} = {variable}" if written else f"{variable} = {memory}")

        starts = {each: loop_bodies.buffer_of(k, body, each, written=written) for each in variables}
        remainders = " | ".join(f"(u64){start} % {self.vectors.nbytes(each)}" for each, start in starts.items())
        with k.when(f"({remainders}) == 0"):
            for access, variable in variables.items():
                first = loop_bodies.element(k, body, access, loop_bodies.index_of(body, self.first), written=written)
                assign(variable, f"*(GLOBAL {self.types[access]}*)&{first}")
        with k.otherwise(), self.lanes() as (lane, index):
            for access, variable in variables.items():
                assign(f"{variable}.lane[{lane}]", loop_bodies.element(k, body, access, index, written=written))
