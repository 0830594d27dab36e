"""What a matrix product would cost, in cycles of one core, for many ways of cutting it into blocks at once."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from lionet._engine.devices.cpu.codegen.target import LINE, Target
from lionet._engine.devices.planned.rounding import ceil_div

STRIP = 24  # rows; a multiple of every tile's height
MOST_PARTS = 192
MANY_THREADS = 64
TASK_CYCLES = 70_000  # a product with this much work for each of many threads has a task for each


class Cycles:
    """What things cost, as fitted to timings of random blockings."""

    launch = 3000
    task = 700
    call = 28  # of the micro-kernel
    stored_sum = 0.8  # a vector of a tile
    load = 0.25  # beside the multiplications
    outside_l1 = 0.2  # a vector of a panel that is too large for the first-level cache
    first_use = 1.2  # a vector of a panel, which comes from beyond that cache once for each block of rows
    row = 16  # starting on one, when filling or draining
    spilled_vector = 20  # filling or draining scratch that is no longer cached
    in_place_vector = 0.8
    byte = 0.19  # that is not cached
    packed_byte = 0.08  # read or written by a packing kernel, if it stays in the shared cache


EXPOSED = 0.15  # of computing and moving data, how much of the lesser is not hidden behind the greater
WORKING_BYTES = 2 << 20  # blocks of up to this size come back quickly, even from beyond a core's own cache
SHARED_CACHE_BYTES = 8 << 20  # as much of it as can be counted on


class Supply(IntEnum):
    """How a factor's blocks reach the micro-kernel."""

    FILLED = 0  # each task fills the blocks that it needs into its scratch
    PREPARED = 1  # an earlier kernel fills them all, once
    IN_PLACE = 2  # the micro-kernel reads the matrix where it lies


@dataclass(frozen=True)
class Side:
    """What the estimate needs to know of a factor, or of the result."""

    cycles: float  # for a vector
    nbytes: int
    can_stay: bool = False  # whether it can be read in place
    is_invariant: bool = False  # whether preparing it is free, since it is seldom done


@dataclass(frozen=True)
class Problem:
    batches: int
    planes: int
    rows: int
    columns: int
    depth: int
    lanes: int
    itemsize: int
    left: Side
    right: Side
    result: Side
    left_is_transposed: bool  # whether its vectors run along the rows rather than the depth
    has_reductions: bool
    target: Target
    in_loop: bool = False

    @property
    def matrices(self) -> int:
        return self.batches * self.planes

    @property
    def multiplications(self) -> int:
        return self.matrices * self.rows * self.columns * self.depth

    @property
    def grain(self) -> int:
        """How many rows share a partial result of the epilogue's reductions."""
        return STRIP << max(ceil_div(self.rows, STRIP * MOST_PARTS) - 1, 0).bit_length()


class Ways(NamedTuple):
    """Arrays that broadcast against each other, with an element for each way."""

    depth: Any
    splits: Any  # of the depth, among tasks
    rows: Any
    columns: Any
    tile_rows: Any
    tile_vectors: Any
    left: Any  # a Supply
    right: Any


class _Cost(NamedTuple):
    computing: Any
    moving: Any = 0  # data, meanwhile
    apart: Any = 0  # in kernels of its own


class Estimate:
    def __init__(self, problem: Problem, ways: Ways) -> None:
        self.problem, self.ways = p, w = problem, ways
        self.row_blocks, self.column_blocks = np.ceil(p.rows / w.rows), np.ceil(p.columns / w.columns)
        self.depth_blocks = np.ceil(p.depth / w.depth)
        self.vectors = ceil_div(p.columns, p.lanes)  # in a row of the result
        task_rows = np.maximum(w.rows, p.grain) if p.has_reductions else w.rows
        self.tasks = p.batches * w.splits * np.ceil(p.rows / task_rows) * self.column_blocks

        self.room = min(WORKING_BYTES, 4 * p.target.l2_bytes)
        self.held = p.planes * (w.rows * w.columns + (w.rows + w.columns) * w.depth) * p.itemsize
        self.spilled = np.maximum(1 - self.room / self.held, 0)

        costs = (self._multiplying(), self._left(), self._right(), self._result())
        total = _Cost(*map(sum, zip(*costs, strict=True)))
        self.work = np.maximum(total.computing, total.moving) + EXPOSED * np.minimum(total.computing, total.moving)
        self.apart = total.apart

    def cycles(self, threads: int) -> Any:
        task = self.work / self.tasks + Cycles.task
        # Threads never keep quite in step, so on average some wait for part of a task at the end.
        rounds = np.ceil(self.tasks / threads) + (0.25 if threads > 1 else 0)
        cycles = task * rounds + self.apart / threads + (self.tasks > 1) * Cycles.launch
        # The cut of the depth fixes the result's bits, so it must suit many threads even where there are few.
        wanted = np.minimum(self.work / TASK_CYCLES, MANY_THREADS)
        missing = np.where(self.tasks < wanted, wanted - self.tasks + 4, 0) / MANY_THREADS
        return cycles * (1 + missing * np.minimum(self.work / (TASK_CYCLES * MANY_THREADS), 4))

    def cycles_with_own_rows(self) -> Any:
        """Of all tasks together, when each takes whole rows. Nothing may be packed by one core for another."""
        p, w = self.problem, self.ways
        scratch = (w.rows + w.depth * (w.right == Supply.FILLED)) * w.columns * p.itemsize
        return np.where(self.apart > 0, np.inf, self.work * np.where(scratch > 1.25 * p.target.l1_bytes, 1.1, 1))

    def _multiplying(self) -> _Cost:
        """The micro-kernel does two multiply-adds or two loads a cycle, with four cycles from one to the next."""
        p, w = self.problem, self.ways
        strips = np.floor(p.rows / w.rows) * np.ceil(w.rows / w.tile_rows) + np.ceil(p.rows % w.rows / w.tile_rows)
        panels = np.ceil(self.vectors / w.tile_vectors)
        loads = p.rows * panels + strips * self.vectors
        step = np.maximum(np.maximum(p.rows * self.vectors, loads) / 2, 4 * strips * panels) + Cycles.load * loads
        a_step = w.tile_vectors * p.target.vector_bytes + (LINE if p.left_is_transposed else w.tile_rows * p.itemsize)
        is_outside_l1 = w.depth * a_step > 0.7 * p.target.l1_bytes
        step = step + (is_outside_l1 * Cycles.outside_l1 * strips + Cycles.first_use * self.row_blocks) * self.vectors
        calls = Cycles.call * strips * panels + Cycles.stored_sum * p.rows * self.vectors
        outside_l2 = np.maximum(1 - 0.6 * p.target.l2_bytes * p.planes / self.held, 0)  # of one plane's blocks
        return _Cost(p.matrices * (p.depth * step + self.depth_blocks * calls) * (1 + 0.3 * outside_l2))

    def _left(self) -> _Cost:
        p, w = self.problem, self.ways
        if p.left_is_transposed:
            rows, vectors = p.depth * self.row_blocks, np.ceil(w.rows / p.lanes)
        else:
            rows, vectors = p.rows * self.depth_blocks, ceil_div(p.depth, p.lanes) / self.depth_blocks
        share = w.rows / p.rows if p.rows >= p.columns else 1
        return self._factor(p.left, w.left, rows, vectors, self.column_blocks, share)

    def _right(self) -> _Cost:
        p, w = self.problem, self.ways
        rows, vectors = p.depth * self.column_blocks, self.vectors / self.column_blocks
        share = 1 if p.rows >= p.columns else w.columns / p.columns
        return self._factor(p.right, w.right, rows, vectors, self.row_blocks, share)

    def _factor(self, side: Side, supply: Any, rows: Any, vectors: Any, uses: Any, share: Any) -> _Cost:
        """The blocks of a plane have `rows` of `vectors`. Between two `uses` of one, a `share` of all is read."""
        p = self.problem
        is_filled, is_prepared, is_in_place = (supply == each for each in Supply)
        all_vectors = p.matrices * rows * vectors
        filling = all_vectors * side.cycles + p.matrices * rows * Cycles.row
        a_use = is_filled * (filling + all_vectors * self.spilled * Cycles.spilled_vector)
        a_use = a_use + is_in_place * all_vectors * Cycles.in_place_vector

        packed = all_vectors * p.target.vector_bytes
        nbytes = np.where(is_prepared, packed, side.nbytes)
        between_uses = nbytes * share / p.batches / self.ways.splits + self.held
        evicted = (
            np.clip(between_uses / p.target.l2_bytes - 0.5, 0, 1) + np.clip(between_uses / self.room - 1, 0, 1)
        ) / 2
        moved = nbytes * (1 + (uses - 1) * evicted) + is_filled * uses * packed * self.spilled

        byte = Cycles.packed_byte + Cycles.byte * packed / (packed + SHARED_CACHE_BYTES)
        preparing = 0 if side.is_invariant else filling + (side.nbytes + packed) * byte + 2 * Cycles.launch
        return _Cost(uses * a_use, moved * Cycles.byte, is_prepared * preparing)

    def _result(self) -> _Cost:
        p, splits = self.problem, self.ways.splits
        vectors, rows = p.matrices * p.rows * self.vectors, p.matrices * p.rows * self.column_blocks
        draining = vectors * (p.result.cycles + self.spilled * Cycles.spilled_vector) + rows * Cycles.row
        sums = vectors * p.target.vector_bytes * self.depth_blocks * self.spilled
        terms = splits * p.batches * p.rows * p.columns * p.itemsize * min(p.planes, 9)
        combining = 2 * terms * Cycles.byte + 3 * Cycles.launch
        return _Cost(splits * draining, (p.result.nbytes + sums) * Cycles.byte, (splits > 1) * combining)
