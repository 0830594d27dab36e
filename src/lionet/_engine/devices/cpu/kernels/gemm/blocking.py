"""Choosing how to cut a matrix product into blocks, by estimating the cycles that each of many ways would take."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lionet._engine.devices.cpu.kernels.gemm.cost_model import STRIP, WORKING_BYTES, Estimate, Problem, Supply, Ways
from lionet._engine.devices.cpu.kernels.gemm.microkernel import tile_heights
from lionet._engine.devices.planned.rounding import ceil_div, round_up

USUAL_THREADS = 2
SHARED_FROM = 1 << 18  # multiplications; fewer are done before their data could reach another core
SMALL_PRODUCT = 1 << 25  # multiplications: under a millisecond, so that a task for each thread will do
OWN_ROWS = range(12, 257)  # with fewer, a thread would wait for the right factor


@dataclass(frozen=True)
class Blocking:
    rows: int
    columns: int
    tile_vectors: int
    depth: int
    splits: int  # of the depth, among tasks
    left: Supply
    right: Supply
    owns_rows: bool = False  # whether a task takes all the columns of its rows


def rate(problem: Problem) -> float:
    """A figure by which to compare algorithms. It does not depend on the threads at hand."""
    return _summation(problem)[0]


def choose(problem: Problem, threads: int) -> Blocking:
    _, depth, splits = _summation(problem)
    ways = _ways(problem, [(depth, splits)])
    threads = threads if problem.multiplications >= SHARED_FROM else 1
    rows = _own_rows(problem, threads) if splits == 1 and threads > 1 else None
    if rows is None:
        cycles = Estimate(problem, ways).cycles(threads)
    else:
        ways = ways._replace(rows=np.full_like(ways.rows, rows))
        cycles = Estimate(problem, ways).cycles_with_own_rows()
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    way = Ways(*(int(np.broadcast_to(each, cycles.shape)[best]) for each in ways))
    supplies = Supply(way.left), Supply(way.right)
    return Blocking(way.rows, way.columns, way.tile_vectors, depth, splits, *supplies, owns_rows=rows is not None)


def _own_rows(problem: Problem, threads: int) -> int | None:
    """For a small product: the rows of each thread, which it then keeps in its cache from one product to the next.

    In a recurrent step they are its samples. In a dense layer they are its part of the weight, which it also updates.
    Writing to a line that another core has read costs as much as several hundred multiplications.
    """
    if problem.matrices > 1 or problem.has_reductions or problem.left_is_transposed:
        return None
    rows = round_up(ceil_div(problem.rows, threads), 2)
    room = WORKING_BYTES if problem.in_loop and problem.right.is_invariant else problem.target.l2_bytes // 2
    is_small = problem.multiplications <= SMALL_PRODUCT and problem.right.nbytes <= room
    return rows if is_small and rows in OWN_ROWS else None


@functools.lru_cache(maxsize=1024)
def _summation(problem: Problem) -> tuple[float, int, int]:
    """How the depth is cut decides the result's bits, so it is chosen without regard to the threads at hand."""
    cuts = _depth_cuts(problem)
    cycles = Estimate(problem, _ways(problem, cuts)).cycles(USUAL_THREADS).reshape(len(cuts), -1).min(1)
    depth, splits = cuts[int(cycles.argmin())]
    return float(cycles.min()), depth, splits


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
            even_panels = ceil_div(panels, ceil_div(panels, most))
            blocks.add((min(even_panels * vectors * problem.lanes, problem.columns), vectors))
    return sorted(blocks)


def _ways(problem: Problem, cuts: list[tuple[int, int]]) -> Ways:
    """Arrays with five axes: for the cuts of the depth, the rows, the columns, and the two supplies."""

    def along(axis: int, values: Any) -> Any:
        return np.array(values, np.float64).reshape([-1 if each == axis else 1 for each in range(5)])

    depths, splits = zip(*cuts, strict=True)
    widths, tile_vectors = zip(*_column_blocks(problem), strict=True)
    heights = tile_heights(problem.target)
    return Ways(
        along(0, depths),
        along(0, splits),
        along(1, _row_blocks(problem)),
        along(2, widths),
        along(2, [heights[vectors] for vectors in tile_vectors]),
        along(2, tile_vectors),
        along(3, list(Supply)[: 2 + problem.left.can_stay]),
        along(4, list(Supply)[: 2 + problem.right.can_stay]),
    )
