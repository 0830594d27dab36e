"""Choosing how to cut a matrix product into blocks, by estimating the cycles that each of many ways would take."""

import functools
import itertools
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from lionet._engine.devices.cpu.codegen.target import Target
from lionet._engine.devices.cpu.kernels.microkernel import tile_heights
from lionet._engine.devices.cpu.kernels.recipe import ceil_div, round_up

CYCLES_PER_BYTE = 0.22  # from beyond the second-level cache
CACHE_SHARE = 0.6  # of that cache, for the blocks of one task
LAUNCH_CYCLES = 1500
TASK_CYCLES = 150
STRIP = 24  # rows; a multiple of every tile's height
MOST_PARTS = 128
FEW_THREADS, MANY_THREADS = 2, 64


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
    is_steady: bool = False  # whether preparing it is free, since it is seldom done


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

    @property
    def grain(self) -> int:
        """How many rows share a partial result of the epilogue's reductions."""
        return STRIP << max(ceil_div(self.rows, STRIP * MOST_PARTS) - 1, 0).bit_length()


@dataclass(frozen=True)
class Blocking:
    rows: int
    columns: int
    tile_vectors: int
    depth: int
    splits: int  # of the depth, among tasks
    left: Supply
    right: Supply
    cycles: float


def rate(problem: Problem) -> float:
    """A figure by which to compare algorithms. It does not depend on the threads at hand."""
    return _summation(problem)[0]


def choose(problem: Problem, threads: int) -> Blocking:
    _, depth, splits = _summation(problem)
    ways = _Ways(problem, [(depth, splits)])
    cycles = ways.cycles(threads)
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    rows, columns, vectors, left, right = (int(np.broadcast_to(each, cycles.shape)[best]) for each in ways.choices)
    return Blocking(rows, columns, vectors, depth, splits, Supply(left), Supply(right), float(cycles[best]))


@functools.lru_cache(maxsize=1024)
def _summation(problem: Problem) -> tuple[float, int, int]:
    """How the depth is cut decides the result's bits. So it is chosen once, to suit both few threads and many."""
    cuts = _depth_cuts(problem)
    ways = _Ways(problem, cuts)
    few, many = (ways.cycles(threads).reshape(len(cuts), -1).min(1) for threads in (FEW_THREADS, MANY_THREADS))
    blend = few * np.maximum(many, 50_000) ** 0.1  # below some microseconds, more threads gain nothing anyway
    return float(blend.min()), *cuts[blend.argmin()]


def _depth_cuts(problem: Problem) -> list[tuple[int, int]]:
    depth = problem.depth
    step = 4 if problem.left_is_transposed else problem.lanes
    cuts = set()
    for splits, longest in itertools.product((1, 2, 4, 8, 16, 32, 64), (32, 64, 128, 256, 512)):
        if splits == 1 or (depth >= 64 * splits and splits * problem.rows * problem.columns <= 1 << 23):
            block = min(round_up(ceil_div(depth, round_up(ceil_div(depth, longest), splits)), step), depth)
            blocks = ceil_div(depth, block)
            if block * 2 >= min(depth // splits, 64 if problem.planes > 1 else 192):
                cuts.add((block, ceil_div(blocks, ceil_div(blocks, splits))))
    return sorted(cuts)


def _row_blocks(problem: Problem) -> list[int]:
    rows, grain = problem.rows, problem.grain
    sizes = {STRIP * count for count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)}
    if problem.has_reductions:
        sizes = {size for size in sizes if size % grain == 0 or grain % size == 0}
    else:
        step = problem.lanes if problem.left_is_transposed else 2
        sizes |= {round_up(ceil_div(rows, count), step) for count in (2, 3, 4, 6, 8)} | {12, 32, 64, 128, 256}
    return sorted({min(size, rows) for size in sizes if size <= 32 * STRIP})


def _column_blocks(problem: Problem) -> list[tuple[int, int]]:
    """Widths of a block, each with the width of its tiles in vectors."""
    blocks = set()
    needed = ceil_div(problem.columns, problem.lanes)
    for vectors in tile_heights(problem.target):
        panels = ceil_div(needed, vectors)
        for most in (1, 2, 4, 8, 16, 32, 64) if vectors <= needed else ():
            blocks.add(
                (min(ceil_div(panels, ceil_div(panels, most)) * vectors * problem.lanes, problem.columns), vectors)
            )
    return sorted(blocks)


class _Ways:
    """All the ways at once, as arrays that broadcast over: depth cut, rows, columns, left and right supply."""

    def __init__(self, problem: Problem, cuts: list[tuple[int, int]]) -> None:
        def along(axis: int, values: Any) -> Any:
            return np.array(values, np.float64).reshape([-1 if each == axis else 1 for each in range(5)])

        p, target = problem, problem.target
        heights = tile_heights(target)
        depth, splits = (along(0, values) for values in zip(*cuts, strict=True))
        rows = along(1, _row_blocks(p))
        widths, tile_vectors = zip(*_column_blocks(p), strict=True)
        columns, vectors, height = (
            along(2, widths),
            along(2, tile_vectors),
            along(2, [heights[v] for v in tile_vectors]),
        )
        left, right = (along(axis, list(Supply)[: 2 + side.can_stay]) for axis, side in ((3, p.left), (4, p.right)))
        self.choices = (rows, columns, vectors, left, right)

        matrices = p.batches * p.planes
        row_blocks, column_blocks = np.ceil(p.rows / rows), np.ceil(p.columns / columns)
        all_vectors = ceil_div(p.columns, p.lanes)
        cache = target.l2_bytes * CACHE_SHARE

        # The micro-kernel: two multiply-adds or two loads a cycle, and four cycles from one to the next.
        strips = np.floor(p.rows / rows) * np.ceil(rows / height) + np.ceil(p.rows % rows / height)
        panels = np.ceil(all_vectors / vectors)
        loads = (p.rows * panels + strips * all_vectors) / 2
        step = np.maximum(np.maximum(p.rows * all_vectors / 2, loads), 4 * strips * panels) + 0.2 * loads
        panel_bytes = depth * vectors * target.vector_bytes
        from_second_level = np.where(panel_bytes > 0.7 * target.l1_bytes, 0.25, 0) * strips + 1.0 * row_blocks
        calls = np.ceil(p.depth / depth) * (30 * strips * panels + 2 * p.rows * all_vectors)
        work = matrices * (p.depth * (step + from_second_level * all_vectors) + calls)

        # The factors: each block is needed once for every block of the other factor.
        left_vectors = (
            p.depth * row_blocks * np.ceil(rows / p.lanes)
            if p.left_is_transposed
            else p.rows * ceil_div(p.depth, p.lanes)
        )
        self.preparing = 0.0
        held = p.planes * rows * columns
        for side, supply, count, uses, size in (
            (p.left, left, matrices * left_vectors, column_blocks, rows),
            (p.right, right, matrices * p.depth * all_vectors, row_blocks, columns),
        ):
            packed = count * target.vector_bytes
            filling = count * (side.cycles + (2 if p.planes > 1 else 0))
            is_prepared = supply == Supply.PREPARED
            nbytes = np.where(is_prepared, packed, side.nbytes)
            passes = np.where(nbytes < cache * 0.8, np.minimum(uses, 2), uses)
            overlap = np.where(supply == Supply.FILLED, 1, 0.7)
            work = (
                work
                + passes * nbytes * CYCLES_PER_BYTE * overlap
                + np.where(supply == Supply.FILLED, uses * filling, 0)
            )
            once = filling + (side.nbytes + 1.5 * packed) * CYCLES_PER_BYTE + 2 * LAUNCH_CYCLES
            self.preparing = self.preparing + np.where(is_prepared & (not side.is_steady), once, 0)
            held = held + np.where(supply == Supply.FILLED, p.planes, 2) * size * depth

        draining = matrices * p.rows * all_vectors * p.result.cycles
        terms = np.where(splits > 1, splits * p.batches * p.rows * p.columns * p.itemsize * min(p.planes, 9) * 2.5, 0)
        work = work + splits * draining + (p.result.nbytes + terms) * CYCLES_PER_BYTE + (splits > 1) * 4 * LAUNCH_CYCLES
        self.work = work * np.maximum(held * p.itemsize / cache, 1) ** 0.5
        task_rows = np.maximum(rows, p.grain) if p.has_reductions else rows
        self.tasks = p.batches * splits * np.ceil(p.rows / task_rows) * column_blocks

    def cycles(self, threads: int) -> Any:
        task = self.work / self.tasks + TASK_CYCLES
        # Threads never keep quite in step, so on average some wait for part of a task at the end.
        rounds = np.ceil(self.tasks / threads) + (0.15 if threads > 1 else 0)
        return task * rounds + self.preparing / threads + (self.tasks > 1) * LAUNCH_CYCLES
