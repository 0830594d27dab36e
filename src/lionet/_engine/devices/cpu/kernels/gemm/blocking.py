"""Chooses a GEMM's blocking (MC, NC, KC, NR, split-K and packing): the candidate that the cost model rates best."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lionet._engine.core.sizes import example_of, guard_range, is_static, opaque
from lionet._engine.devices.cpu.kernels.gemm.cost_model import (
    DENSITY,
    WORKING_BYTES,
    Candidates,
    CostModel,
    GemmProblem,
)
from lionet._engine.devices.cpu.kernels.gemm.microkernel import MR_MULTIPLE, mr_by_width
from lionet._engine.devices.cpu.kernels.gemm.packing import PackMode
from lionet._engine.devices.cpu.kernels.gemm.sparse_microkernel import MIN_VECTORS, PANEL_VECTORS, max_tile_vectors
from lionet._engine.devices.planned.rounding import ceil_div, round_up

NOMINAL_THREADS = 2
MIN_PARALLEL_MACS = 1 << 18  # fewer are done before their data could reach another core
MAX_AFFINITY_MACS = 1 << 25  # under a millisecond, so that a task for each thread will do
AFFINITY_ROWS = range(12, 257)  # with fewer, a thread would wait for B
MIN_SPARSE_MACS = MAX_AFFINITY_MACS
MIN_SPARSE_LENGTH = 32  # of M and K: with fewer rows or terms, loading B and storing the tiles takes too long
KC_STEPS = 128  # of the micro-kernel in one call: over the benchmarks' GEMMs, within 1% of the cost model's best
MAX_KEPT_BYTES = 16 << 20  # of one weight after Winograd's transform, if the GEMM has the rows to do without
AMORTISING_ROWS = 64  # with so many, transforming a weight takes about as long as fetching the result from memory
MIN_COARSE_K = 2 * KC_STEPS
BLOCKING_RANGE = 32  # a generic kernel's blocks serve GEMMs of up to this many times more, or less, work


@dataclass(frozen=True)
class Blocking:
    mc: int
    nc: int
    nr_vectors: int
    kc: int
    split_k: int  # how many tasks share K
    a: PackMode
    b: PackMode
    row_affinity: bool = False  # whether a task takes all the columns of its rows
    skips_zeros: bool = False  # whether blocks of A with many zeros go to the sparse micro-kernel
    skips_zero_rows: bool = False  # whether the dense one leaves out A's rows of zeros


@opaque
def fastest(*problems: GemmProblem) -> int:
    """Which of several ways to compute one thing has the least `cost`."""
    best = math.inf, 0
    for bound, index in sorted((least_cost(problem), index) for index, problem in enumerate(problems)):
        if bound <= best[0]:
            best = min(best, (cost(problems[index]), index))
    return best[1]


def least_cost(problem: GemmProblem) -> float:
    """A lower bound of `cost`, which is far quicker to find: the multiplications, the epilogue, and packing A once."""
    p = problem
    packing = 0 if p.a.is_invariant else p.k * p.a.cycles
    terms = p.k * DENSITY if p.sparse_a else p.k
    row = p.n * (terms / p.unit.interleave * p.unit.cycles + p.c.cycles) + packing
    return p.matrices * p.m * row / p.lanes / NOMINAL_THREADS


def cost(problem: GemmProblem) -> float:
    """The cost by which algorithms are compared. It does not depend on the number of threads."""
    return _k_blocking(_packed(problem))[0]


def choose(problem: GemmProblem, threads: int) -> Blocking:
    problem = replace(problem, repacks_weights=_repacks_weights(problem))
    kc, split_k = _kc_and_split(problem)
    if not problem.trans_a:
        kc = _even_kc(problem.k, max_kc(problem), problem.lanes)  # the same, but static wherever K is
    example = replace(example_of(problem), sparse_a=_may_skip_zeros(problem))
    guard_range(problem.macs, example.macs // BLOCKING_RANGE, example.macs * BLOCKING_RANGE)
    candidates = _candidates(example, [example_of((kc, split_k))])
    threads = threads if example.macs >= MIN_PARALLEL_MACS else 1
    may_have_affinity = is_static(problem.m) and not problem.trans_a and split_k == 1 and threads > 1
    rows = _affinity_rows(example, threads) if may_have_affinity else None
    if rows is None:
        cycles = CostModel(example, candidates).cycles(threads)
    else:
        candidates = candidates._replace(mc=np.full_like(candidates.mc, rows))
        cycles = CostModel(example, candidates).cycles_with_row_affinity()
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    chosen = Candidates(*(int(np.broadcast_to(each, cycles.shape)[best]) for each in candidates))
    mc = chosen.mc if is_static(problem.m) else _mc_for_any_m(problem, chosen.mc)
    nc = chosen.nc if is_static(problem.n) else round_up(chosen.nc, chosen.nr_vectors * problem.lanes)
    a, b = PackMode(chosen.a), PackMode(chosen.b)
    skips_zero_rows = problem.may_have_zero_rows and example.macs > MIN_SPARSE_MACS and b is not PackMode.IN_PLACE
    return Blocking(mc, nc, chosen.nr_vectors, kc, split_k, a, b, rows is not None, example.sparse_a, skips_zero_rows)


def _may_skip_zeros(problem: GemmProblem) -> bool:
    """Skipping changes no bits, so a generic kernel may go without it."""
    if not problem.sparse_a or problem.unit.interleave > 1 or not is_static(problem.n):
        return False
    example = example_of(problem)
    is_wide = min(max_tile_vectors(problem.target), problem.n // problem.lanes) >= MIN_VECTORS
    return is_wide and example.macs > MIN_SPARSE_MACS and min(example.m, example.k) >= MIN_SPARSE_LENGTH


def _repacks_weights(problem: GemmProblem) -> bool:
    """Whether Winograd's transform of an invariant weight is too large to keep, and cheap enough to repeat."""
    p = problem
    is_enlarged = p.planes > 1 and p.b.is_invariant
    return is_enlarged and p.matrices * p.k * p.n * p.operand_itemsize > MAX_KEPT_BYTES and p.m >= AMORTISING_ROWS


def _mc_for_any_m(problem: GemmProblem, mc: int) -> int:
    """It holds whole tiles, and divides or is a multiple of any `rows_per_partial`."""
    if problem.has_reductions:
        return MR_MULTIPLE << max(mc // MR_MULTIPLE, 1).bit_length() - 1
    return round_up(mc, math.lcm(MR_MULTIPLE, problem.lanes) if problem.trans_a else MR_MULTIPLE)


def rows_per_block(problem: GemmProblem, blocks: Blocking, threads: int) -> int:
    """MC. Under a dynamic M, that is only an upper bound: the rows are shared out evenly."""
    if is_static(problem.m) or problem.has_reductions or problem.trans_a:
        return blocks.mc
    return _even_rows(problem.m, blocks.mc, mr_by_width(problem.target, problem.unit)[blocks.nr_vectors], threads)


@opaque
def _even_rows(rows: int, mc: int, mr: int, threads: int) -> int:
    count = ceil_div(rows, mc)
    return round_up(ceil_div(rows, count if count < threads else round_up(count, threads)), mr)


def _affinity_rows(problem: GemmProblem, threads: int) -> int | None:
    """For a small GEMM: the rows of each thread, which then stay in its cache from one GEMM to the next.

    In a recurrent step they are its samples. In a dense layer they are its part of the weight, which it also updates.
    Writing to a line that another core has read costs as much as several hundred multiplications.
    """
    if problem.matrices > 1 or problem.has_reductions or problem.trans_a:
        return None
    rows = round_up(ceil_div(problem.m, threads), 2)
    capacity = WORKING_BYTES if problem.in_loop and problem.b.is_invariant else problem.target.l2_bytes // 2
    is_small = problem.macs <= MAX_AFFINITY_MACS and problem.b.nbytes <= capacity
    return rows if is_small and rows in AFFINITY_ROWS else None


def _packed(problem: GemmProblem) -> GemmProblem:
    """Generic kernels cannot always read in place, and what decides the bits must be the same for them."""
    a, b = (replace(operand, allows_in_place=False) for operand in (problem.a, problem.b))
    return replace(problem, a=a, b=b, sparse_a=_may_skip_zeros(problem))


@opaque
def _kc_and_split(problem: GemmProblem) -> tuple[int, int]:
    k_options = _k_candidates(problem)
    if len(k_options) == 1:
        return k_options[0]
    is_coarse = problem.trans_a and problem.planes == 1 and problem.k > MIN_COARSE_K
    kc, split_k = _k_blocking(_packed(_with_coarse_k(problem) if is_coarse else problem))[1:]
    return min(k_options, key=lambda option: (abs(math.log(option[1] / split_k)), abs(option[0] - kc)))


def _with_coarse_k(problem: GemmProblem) -> GemmProblem:
    """A weight's gradient has another K for each batch shape. Those that are close share one run of the cost model."""
    step = 1 << (problem.k.bit_length() - 2)  # so K is rounded to its two leading bits
    k = (problem.k + step // 2) // step * step
    a, b = (replace(operand, nbytes=operand.nbytes // problem.k * k) for operand in (problem.a, problem.b))
    return replace(problem, k=k, a=a, b=b)


@functools.lru_cache(maxsize=1024)
def _k_blocking(problem: GemmProblem) -> tuple[float, int, int]:
    """The cost, KC and split-K. They decide the result's bits, so they do not depend on the number of threads."""
    k_options = _k_candidates(problem)
    cycles = CostModel(problem, _candidates(problem, k_options)).cycles(NOMINAL_THREADS).reshape(len(k_options), -1)
    kc, split_k = k_options[int(cycles.min(1).argmin())]
    return float(cycles.min()), kc, split_k


def max_kc(problem: GemmProblem) -> int:
    """It does not depend on M, so that all batch sizes can share one packed weight."""
    has_large_blocks = problem.planes > 1 and (problem.trans_a or problem.k <= KC_STEPS)
    return KC_STEPS * problem.unit.interleave // (2 if has_large_blocks else 1)


@opaque
def _even_kc(k: int, most: int, step: int, split_k: int = 1) -> int:
    return min(round_up(ceil_div(k, round_up(ceil_div(k, most), split_k)), step), k)


def _k_candidates(problem: GemmProblem) -> list[tuple[int, int]]:
    """Values of KC, each with its split-K."""
    k, k_options = problem.k, set()
    has_affinity = _affinity_rows(problem, NOMINAL_THREADS) is not None  # which the cost model does not price
    is_tall = problem.m >= k and problem.planes == 1 and not problem.trans_a  # so its rows make enough tasks
    for split_k in (1,) if has_affinity or is_tall else (1, 2, 4, 8, 16, 32, 64):
        if split_k == 1 or (k >= 64 * split_k and split_k * problem.m * problem.n <= 1 << 23):
            kc = _even_kc(k, max_kc(problem), *((4, split_k) if problem.trans_a else (problem.lanes, 1)))
            blocks = ceil_div(k, kc)
            k_options.add((kc, ceil_div(blocks, ceil_div(blocks, split_k))))
    return sorted(k_options)


def _mc_candidates(problem: GemmProblem) -> list[int]:
    rows, rows_per_partial = problem.m, problem.rows_per_partial
    sizes = {MR_MULTIPLE * count for count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)}
    if problem.has_reductions:
        sizes = {size for size in sizes if size % rows_per_partial == 0 or rows_per_partial % size == 0}
    else:
        step = problem.lanes if problem.trans_a else 2
        sizes |= {round_up(ceil_div(rows, count), step) for count in (2, 3, 4, 6, 8)} | {12, 32, 64, 128, 256}
    return sorted({min(size, rows) for size in sizes if size <= 32 * MR_MULTIPLE})


def _nc_candidates(problem: GemmProblem) -> list[tuple[int, int]]:
    """Values of NC, each with its NR in vectors."""
    blocks = set()
    needed = ceil_div(problem.n, problem.lanes)
    panel_counts = (2, 4, 6, 8, 12, 16, 18, 24, 32) if problem.sparse_a else (1, 2, 4, 8, 16, 32, 64)
    for vectors in mr_by_width(problem.target):
        if problem.sparse_a and vectors not in PANEL_VECTORS:
            continue
        panels = ceil_div(needed, vectors)
        for max_panels in panel_counts if vectors <= needed else ():
            even_panels = ceil_div(panels, ceil_div(panels, max_panels))
            blocks.add((min(even_panels * vectors * problem.lanes, problem.n), vectors))
    return sorted(blocks)


def _candidates(problem: GemmProblem, k_options: list[tuple[int, int]]) -> Candidates:
    """Arrays with five axes: KC with split-K, MC, NC with MR and NR, and the packing of A and of B."""

    def along(axis: int, values: Any) -> Any:
        return np.array(values, np.float64).reshape([-1 if each == axis else 1 for each in range(5)])

    kcs, split_k = zip(*k_options, strict=True)
    widths, nr_vectors = zip(*_nc_candidates(problem), strict=True)
    heights = mr_by_width(problem.target, problem.unit)
    b_allows_in_place = problem.b.allows_in_place and not problem.sparse_a
    return Candidates(
        along(0, kcs),
        along(0, split_k),
        along(1, _mc_candidates(problem)),
        along(2, widths),
        along(2, [heights[vectors] for vectors in nr_vectors]),
        along(2, nr_vectors),
        along(3, list(PackMode)[: 2 + problem.a.allows_in_place]),
        along(4, list(PackMode)[: 1 if problem.repacks_weights else 2 + b_allows_in_place]),
    )
