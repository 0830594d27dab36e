"""Choosing how to cut a matrix product into blocks, by estimating the cycles that each of many ways would take."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lionet._engine.devices.cpu.kernels.products.estimate import STRIP, WORKING_BYTES, Estimate, Problem, Supply, Ways
from lionet._engine.devices.cpu.kernels.products.microkernel import tile_heights
from lionet._engine.devices.planned.rounding import ceil_div, round_up

USUAL_THREADS = 2
FEWEST_OWN_ROWS = 12  # with less, a thread would wait for the right factor


@dataclass(frozen=True)
class Blocking:
    rows: int
    columns: int
    tile_vectors: int
    depth: int
    splits: int  # of the depth, among tasks
    left: Supply
    right: Supply


def rate(problem: Problem) -> float:
    """A figure by which to compare algorithms. It does not depend on the threads at hand."""
    return _summation(problem)[0]


def choose(problem: Problem, threads: int) -> Blocking:
    _, depth, splits = _summation(problem)
    ways = _ways(problem, [(depth, splits)])
    if rows := _own_rows(problem, threads):
        widths = np.full_like(ways.columns, problem.columns)
        ways = ways._replace(rows=np.full_like(ways.rows, rows), columns=widths)
    cycles = Estimate(problem, ways).cycles(threads)
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    way = Ways(*(int(np.broadcast_to(each, cycles.shape)[best]) for each in ways))
    return Blocking(way.rows, way.columns, way.tile_vectors, depth, splits, Supply(way.left), Supply(way.right))


def _own_rows(problem: Problem, threads: int) -> int | None:
    """In a recurrent step, each thread does best to keep to its own samples, which then never leave its cache."""
    rows = round_up(ceil_div(problem.rows, threads), 4)
    is_plain = problem.batches == 1 and not (problem.has_reductions or problem.left_is_transposed)
    is_shared_cheaply = problem.right.is_steady and problem.right.nbytes <= WORKING_BYTES
    is_even = FEWEST_OWN_ROWS <= rows <= 2 * STRIP and rows * threads == problem.rows
    return rows if problem.in_loop and is_plain and is_shared_cheaply and is_even else None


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
