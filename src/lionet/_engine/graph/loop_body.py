"""Loop bodies: what a kernel computes for each element, free of any graph, so that equal ones share their code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from lionet._engine.core import DType, Shape
from lionet._engine.core.layout import Layout, Strides, dense_strides
from lionet._engine.core.op import Op
from lionet._engine.ops.elementwise import Cast, Elementwise
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import Broadcast, Region, Reshape, Slice, Transpose, View


@dataclass(frozen=True)
class Access:
    """The elements of a buffer, by their index in a loop body's shape. As a step, it loads one."""

    slot: int | None  # which of the kernel's buffers; with None, an element is its own offset
    dtype: DType
    strides: Strides
    offset: int = 0


@dataclass(frozen=True)
class RootOutput:
    """An element of one of the fusion root's results."""

    output: int
    dtype: DType


@dataclass(frozen=True)
class Zero:
    dtype: DType


@dataclass(frozen=True)
class Compute:
    op: Elementwise
    inputs: tuple[int, ...]  # earlier steps
    dtype: DType


@dataclass(frozen=True)
class Store:
    step: int
    target: Access
    reduce: Reduce | None = None  # if the target's stride is 0 along some axes, how its elements combine


Instruction: TypeAlias = Access | RootOutput | Zero | Compute


@dataclass(frozen=True)
class LoopBody:
    """Steps that are carried out at each index of `shape`. Without stores, the last step is its value."""

    shape: Shape
    steps: tuple[Instruction, ...]
    stores: tuple[Store, ...] = ()

    @staticmethod
    def loading(slot: int, dtype: DType, shape: Shape, strides: Strides | None = None) -> LoopBody:
        return LoopBody(shape, (Access(slot, dtype, dense_strides(shape) if strides is None else strides),))

    @staticmethod
    def storing(shape: Shape, *targets: Access) -> LoopBody:
        """An epilogue that only stores the fusion root's results."""
        steps = tuple(RootOutput(output, target.dtype) for output, target in enumerate(targets))
        return LoopBody(shape, steps, tuple(map(Store, range(len(targets)), targets)))

    def stored_to(self, target: Access, reduce: Reduce | None = None) -> LoopBody:
        return replace(self, stores=(*self.stores, Store(len(self.steps) - 1, target, reduce)))

    def cast(self, dtype: DType) -> LoopBody:
        return replace(self, steps=(*self.steps, Compute(Cast(dtype), (len(self.steps) - 1,), dtype)))

    def fed_by(self, load: Access) -> LoopBody:
        """This epilogue, reading the fusion root's result from memory. One that was kept in a wider type is rounded."""
        if all(step.dtype == load.dtype for step in self.steps if isinstance(step, RootOutput)):
            return replace(self, steps=tuple(load if isinstance(step, RootOutput) else step for step in self.steps))

        def after_load(step: Instruction) -> Instruction:
            if isinstance(step, RootOutput):
                return Compute(Cast(step.dtype), (0,), step.dtype)
            return replace(step, inputs=tuple(each + 1 for each in step.inputs)) if isinstance(step, Compute) else step

        stores = tuple(replace(store, step=store.step + 1) for store in self.stores)
        return LoopBody(self.shape, (load, *map(after_load, self.steps)), stores)

    def fed_zeros(self) -> LoopBody:
        """This epilogue, where the fusion root's result is known to be zero."""
        return replace(
            self, steps=tuple(Zero(step.dtype) if isinstance(step, RootOutput) else step for step in self.steps)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype

    @property
    def cost(self) -> int:
        """Roughly how many instructions a vector of elements takes."""
        return sum(step.op.cost if isinstance(step, Compute) else 1 for step in self.steps) + 2 * len(self.stores)

    @property
    def plain(self) -> Access | None:
        """The load, if the body is nothing else."""
        first = self.steps[0]
        return first if len(self.steps) == 1 and isinstance(first, Access) and first.slot is not None else None

    @property
    def reductions(self) -> list[Store]:
        return [store for store in self.stores if store.reduce]

    def accesses(self) -> Iterator[Access]:
        yield from (step for step in self.steps if isinstance(step, Access))
        yield from (store.target for store in self.stores)

    def stores_to(self, access: Access) -> bool:
        return any(store.target == access for store in self.stores)

    def streams(self) -> list[Access]:
        """The accesses to memory that is as large as the body's shape."""
        varying = [axis for axis, length in enumerate(self.shape) if length > 1]
        return [a for a in self.accesses() if a.slot is not None and all(a.strides[axis] for axis in varying)]

    def reusable_slots(self) -> list[tuple[int, int]]:
        """Pairs of a loaded and a stored slot that could be one: each element is stored where one has been loaded."""
        slots = [access.slot for access in set(self.accesses())]
        alone = [each for each in dict.fromkeys(self.streams()) if slots.count(each.slot) == 1]
        return [
            (source.slot or 0, target.slot or 0)
            for source, target in itertools.product(alone, alone)
            if self.stores_to(target)
            and not self.stores_to(source)
            and (source.strides, source.offset) == (target.strides, target.offset)
            and source.dtype.itemsize == target.dtype.itemsize
        ]

    def span(self, access: Access) -> int:
        """How many different elements an access reaches."""
        return math.prod(length for length, stride in zip(self.shape, access.strides, strict=True) if stride)

    def can_merge(self, axes: Sequence[int]) -> bool:
        """Whether one index can run through `axes` with one stride in every buffer."""
        return self._merges(axes, self.accesses())

    def has_merged_streams(self, *axes: int) -> bool:
        """The same, but for the streams alone."""
        return self._merges(axes, self.streams())

    def _merges(self, axes: Sequence[int], accesses: Iterable[Access]) -> bool:
        long = [axis for axis in axes if self.shape[axis] > 1]
        return all(
            access.strides[outer] == access.strides[inner] * self.shape[inner]
            for access in accesses
            for outer, inner in itertools.pairwise(long)
        )

    # The same body over other indices

    def transposed(self, *axes: int) -> LoopBody:
        return self._viewed(Transpose(axes), tuple(self.shape[axis] for axis in axes))

    @property
    def mT(self) -> LoopBody:
        *batch, rows, columns = range(len(self.shape))
        return self.transposed(*batch, columns, rows)

    def reshaped(self, *shape: int) -> LoopBody:
        """Axes can always be split, and joined where `can_merge` holds."""
        return self._viewed(Reshape(shape), shape)

    def sliced(self, axis: int, taken: range) -> LoopBody:
        return self.stepped(axis, taken.start, len(taken), taken.step)

    def stepped(self, axis: int, start: int, count: int, step: int) -> LoopBody:
        """`sliced`, for numbers that may be dynamic."""

        def restride(layout: Layout) -> Layout:
            stride = layout.strides[axis]
            strides = (*layout.strides[:axis], stride * step if count > 1 else 0, *layout.strides[axis + 1 :])
            return Layout(strides, layout.offset + start * stride)

        return self._restrided(restride, (*self.shape[:axis], count, *self.shape[axis + 1 :]))

    def within(self, region: Region) -> LoopBody:
        return self._viewed(Slice(region), tuple(map(len, region)))

    def broadcast(self, shape: Shape) -> LoopBody:
        return self._viewed(Broadcast(shape), shape)

    def _viewed(self, view: View, shape: Shape) -> LoopBody:
        return self._restrided(partial(view.restride, self.shape), shape)

    def _restrided(self, restride: Callable[[Layout], Layout | None], shape: Shape) -> LoopBody:
        def moved(access: Access) -> Access:
            layout = restride(Layout(access.strides, access.offset))
            assert layout is not None
            return Access(access.slot, access.dtype, *layout)

        steps = tuple(moved(step) if isinstance(step, Access) else step for step in self.steps)
        return LoopBody(shape, steps, tuple(replace(store, target=moved(store.target)) for store in self.stores))


@dataclass(frozen=True)
class Fusion:
    """A group as a device sees it: an op, a loop body for each of its inputs, and an epilogue for its results.

    A group without a root is all epilogue. A root that takes no epilogue may have results of several shapes: each has
    a loop body in `outputs` that stores it, and the epilogue stores only those that have the shape of the first.
    """

    op: Op | None
    operands: tuple[LoopBody, ...]
    epilogue: LoopBody
    order: tuple[int, ...]  # of the epilogue's axes in memory
    slots: int
    is_native: bool  # whether the device has a kernel for the op
    invariant: tuple[bool, ...]  # for each operand, whether it seldom changes, so that preparing it costs nothing
    in_loop: bool = False  # whether it is part of a scan's step
    outputs: tuple[LoopBody, ...] = ()
    in_place: bool = False  # whether the result is in the memory of the first operand, which so needs no copying
    sparse: tuple[bool, ...] = (False, False)  # for each operand, whether it is likely to hold many zeros
    # If the program's shapes vary, the lengths that do not. A device may then take the others at run time.
    static_lengths: frozenset[int] | None = field(default=None, compare=False, repr=False)
