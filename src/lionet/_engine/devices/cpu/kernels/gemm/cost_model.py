"""The GEMM cost model: estimates the cycles of many candidate blockings at once, from the shapes and the target."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lionet._engine.devices.cpu.codegen.target import CACHE_LINE, Target
from lionet._engine.devices.cpu.kernels.gemm.microkernel import MR_MULTIPLE
from lionet._engine.devices.cpu.kernels.gemm.packing import PackMode
from lionet._engine.devices.planned.rounding import ceil_div

MAX_PARTIALS = 192
MANY_THREADS = 64
TASK_CYCLES = 70_000  # a GEMM with this much work for each of many threads has a task for each


class Cycles:
    """What things cost, as fitted to timings of random blockings."""

    launch = 3000
    task = 700
    call = 28  # of the micro-kernel
    stored_sum = 0.8  # a vector of a tile
    load = 0.25  # beside the multiplications
    outside_l1 = 0.2  # a vector of a panel that is too large for the first-level cache
    first_use = 1.2  # a vector of a panel, which comes from beyond that cache once for each block of rows
    row = 16  # starting on one, in packing or in the epilogue
    spilled_vector = 20  # packing to, or an epilogue from, scratch that is no longer cached
    in_place_vector = 0.8
    byte = 0.19  # that is not cached
    packed_byte = 0.08  # read or written by a packing kernel, if it stays in the shared cache


EXPOSED = 0.15  # of computing and moving data, how much of the lesser is not hidden behind the greater
WORKING_BYTES = 2 << 20  # blocks of up to this size come back quickly, even from beyond a core's own cache
SHARED_CACHE_BYTES = 8 << 20  # as much of it as can be counted on


@dataclass(frozen=True)
class OperandInfo:
    """What the cost model needs to know of A, B or C."""

    cycles: float  # for a vector
    nbytes: int
    allows_in_place: bool = False
    is_invariant: bool = False  # whether prepacking it is free, since it is seldom done


@dataclass(frozen=True)
class GemmProblem:
    batches: int
    planes: int
    m: int
    n: int
    k: int
    lanes: int
    itemsize: int
    a: OperandInfo
    b: OperandInfo
    c: OperandInfo
    trans_a: bool  # whether A's vectors run along M rather than K
    has_reductions: bool
    target: Target
    in_loop: bool = False

    @property
    def matrices(self) -> int:
        return self.batches * self.planes

    @property
    def macs(self) -> int:
        return self.matrices * self.m * self.n * self.k

    @property
    def rows_per_partial(self) -> int:
        """How many rows share a partial result of the epilogue's reductions."""
        return MR_MULTIPLE << max(ceil_div(self.m, MR_MULTIPLE * MAX_PARTIALS) - 1, 0).bit_length()


class Candidates(NamedTuple):
    """Arrays that broadcast against each other, with an element for each candidate."""

    kc: Any
    split_k: Any  # how many tasks share K
    mc: Any
    nc: Any
    mr: Any
    nr_vectors: Any
    a: Any  # a PackMode
    b: Any


class _Cost(NamedTuple):
    compute: Any
    memory: Any = 0  # overlaps with the computation
    separate: Any = 0  # in kernels of its own


class CostModel:
    def __init__(self, problem: GemmProblem, candidates: Candidates) -> None:
        self.problem, self.candidates = p, cand = problem, candidates
        self.m_blocks, self.n_blocks = np.ceil(p.m / cand.mc), np.ceil(p.n / cand.nc)
        self.k_blocks = np.ceil(p.k / cand.kc)
        self.vectors = ceil_div(p.n, p.lanes)  # in a row of the result
        task_rows = np.maximum(cand.mc, p.rows_per_partial) if p.has_reductions else cand.mc
        self.tasks = p.batches * cand.split_k * np.ceil(p.m / task_rows) * self.n_blocks

        self.capacity = min(WORKING_BYTES, 4 * p.target.l2_bytes)
        self.working_set = p.planes * (cand.mc * cand.nc + (cand.mc + cand.nc) * cand.kc) * p.itemsize
        self.spilled = np.maximum(1 - self.capacity / self.working_set, 0)

        costs = (self._micro_kernel(), self._a(), self._b(), self._c())
        total = _Cost(*map(sum, zip(*costs, strict=True)))
        self.work = np.maximum(total.compute, total.memory) + EXPOSED * np.minimum(total.compute, total.memory)
        self.separate = total.separate

    def cycles(self, threads: int) -> Any:
        task = self.work / self.tasks + Cycles.task
        # Threads never keep quite in step, so on average some wait for part of a task at the end.
        waves = np.ceil(self.tasks / threads) + (0.25 if threads > 1 else 0)
        cycles = task * waves + self.separate / threads + (self.tasks > 1) * Cycles.launch
        # KC and split-K fix the result's bits, so they must suit many threads even where there are few.
        wanted = np.minimum(self.work / TASK_CYCLES, MANY_THREADS)
        missing = np.where(self.tasks < wanted, wanted - self.tasks + 4, 0) / MANY_THREADS
        return cycles * (1 + missing * np.minimum(self.work / (TASK_CYCLES * MANY_THREADS), 4))

    def cycles_with_row_affinity(self) -> Any:
        """Of all tasks together, when each takes whole rows. Nothing may be packed by one core for another."""
        p, cand = self.problem, self.candidates
        scratch = (cand.mc + cand.kc * (cand.b == PackMode.PACKED)) * cand.nc * p.itemsize
        return np.where(self.separate > 0, np.inf, self.work * np.where(scratch > 1.25 * p.target.l1_bytes, 1.1, 1))

    def _micro_kernel(self) -> _Cost:
        """The micro-kernel does two multiply-adds or two loads a cycle, with four cycles from one to the next."""
        p, cand = self.problem, self.candidates
        a_panels = np.floor(p.m / cand.mc) * np.ceil(cand.mc / cand.mr) + np.ceil(p.m % cand.mc / cand.mr)
        b_panels = np.ceil(self.vectors / cand.nr_vectors)
        loads = p.m * b_panels + a_panels * self.vectors
        step = np.maximum(np.maximum(p.m * self.vectors, loads) / 2, 4 * a_panels * b_panels) + Cycles.load * loads
        step_bytes = cand.nr_vectors * p.target.vector_bytes + (CACHE_LINE if p.trans_a else cand.mr * p.itemsize)
        is_outside_l1 = cand.kc * step_bytes > 0.7 * p.target.l1_bytes
        step = step + (is_outside_l1 * Cycles.outside_l1 * a_panels + Cycles.first_use * self.m_blocks) * self.vectors
        calls = Cycles.call * a_panels * b_panels + Cycles.stored_sum * p.m * self.vectors
        outside_l2 = np.maximum(1 - 0.6 * p.target.l2_bytes * p.planes / self.working_set, 0)  # of one plane's blocks
        return _Cost(p.matrices * (p.k * step + self.k_blocks * calls) * (1 + 0.3 * outside_l2))

    def _a(self) -> _Cost:
        p, cand = self.problem, self.candidates
        if p.trans_a:
            rows, vectors = p.k * self.m_blocks, np.ceil(cand.mc / p.lanes)
        else:
            rows, vectors = p.m * self.k_blocks, ceil_div(p.k, p.lanes) / self.k_blocks
        fraction = cand.mc / p.m if p.m >= p.n else 1
        return self._operand(p.a, cand.a, rows, vectors, self.n_blocks, fraction)

    def _b(self) -> _Cost:
        p, cand = self.problem, self.candidates
        rows, vectors = p.k * self.n_blocks, self.vectors / self.n_blocks
        fraction = 1 if p.m >= p.n else cand.nc / p.n
        return self._operand(p.b, cand.b, rows, vectors, self.m_blocks, fraction)

    def _operand(self, operand: OperandInfo, mode: Any, rows: Any, vectors: Any, uses: Any, fraction: Any) -> _Cost:
        """The blocks of a plane have `rows` of `vectors`. Between two `uses` of one, a `fraction` of all is read."""
        p = self.problem
        is_packed, is_prepacked, is_in_place = (mode == each for each in PackMode)
        all_vectors = p.matrices * rows * vectors
        packing = all_vectors * operand.cycles + p.matrices * rows * Cycles.row
        per_use = is_packed * (packing + all_vectors * self.spilled * Cycles.spilled_vector)
        per_use = per_use + is_in_place * all_vectors * Cycles.in_place_vector

        packed = all_vectors * p.target.vector_bytes
        nbytes = np.where(is_prepacked, packed, operand.nbytes)
        between_uses = nbytes * fraction / p.batches / self.candidates.split_k + self.working_set
        evicted = (
            np.clip(between_uses / p.target.l2_bytes - 0.5, 0, 1) + np.clip(between_uses / self.capacity - 1, 0, 1)
        ) / 2
        moved = nbytes * (1 + (uses - 1) * evicted) + is_packed * uses * packed * self.spilled

        byte = Cycles.packed_byte + Cycles.byte * packed / (packed + SHARED_CACHE_BYTES)
        prepacking = 0 if operand.is_invariant else packing + (operand.nbytes + packed) * byte + 2 * Cycles.launch
        return _Cost(uses * per_use, moved * Cycles.byte, is_prepacked * prepacking)

    def _c(self) -> _Cost:
        p, split_k = self.problem, self.candidates.split_k
        vectors, rows = p.matrices * p.m * self.vectors, p.matrices * p.m * self.n_blocks
        epilogue = vectors * (p.c.cycles + self.spilled * Cycles.spilled_vector) + rows * Cycles.row
        sums = vectors * p.target.vector_bytes * self.k_blocks * self.spilled
        partials = split_k * p.batches * p.m * p.n * p.itemsize * min(p.planes, 9)
        reduction = 2 * partials * Cycles.byte + 3 * Cycles.launch
        return _Cost(split_k * epilogue, (p.c.nbytes + sums) * Cycles.byte, (split_k > 1) * reduction)
