"""The GEMM cost model: estimates the cycles of many candidate blockings at once, from the shapes and the target."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lionet._engine.core.sizes import opaque
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE, Target
from lionet._engine.devices.cpu.codegen.units import Unit
from lionet._engine.devices.cpu.kernels.gemm.microkernel import MR_MULTIPLE
from lionet._engine.devices.cpu.kernels.gemm.packing import PackMode
from lionet._engine.devices.cpu.kernels.gemm.sparse_microkernel import SLICE, max_tile_vectors
from lionet._engine.devices.planned.rounding import ceil_div

MAX_PARTIALS = 192
MANY_THREADS = 64
TASK_CYCLES = 70_000  # a GEMM with this much work for each of many threads has a task for each
WORKING_BYTES = 2 << 20  # blocks of up to this size come back quickly, even from beyond a core's own cache
KEPT_BYTE_CYCLES = 0.2  # the price of memory: weights are enlarged by Winograd's transform only for a clear gain
DENSITY = 0.55  # the share of a sparse operand that is taken to be nonzero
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
    unit: Unit
    a: OperandInfo
    b: OperandInfo
    c: OperandInfo
    trans_a: bool  # whether A's vectors run along M rather than K
    has_reductions: bool
    target: Target
    in_loop: bool = False
    repacks_weights: bool = False  # whether each task packs B although it is invariant, to save memory
    sparse_a: bool = False  # whether many of A's elements are likely to be zeros
    may_have_zero_rows: bool = False

    @property
    def itemsize(self) -> int:
        """Of a sum."""
        return self.unit.accumulator.itemsize

    @property
    def operand_itemsize(self) -> int:
        """Of an element of A or B, once it is packed."""
        return self.unit.operand.itemsize

    @property
    def matrices(self) -> int:
        return self.batches * self.planes

    @property
    def macs(self) -> int:
        return self.matrices * self.m * self.n * self.k

    @property
    def rows_per_partial(self) -> int:
        """How many rows share a partial result of the epilogue's reductions."""
        return _rows_per_partial(self.m)


@opaque
def _rows_per_partial(rows: int) -> int:
    return MR_MULTIPLE << max(ceil_div(rows, MR_MULTIPLE * MAX_PARTIALS) - 1, 0).bit_length()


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
        self.costs = p.target.cycles
        self.m_blocks, self.n_blocks = np.ceil(p.m / cand.mc), np.ceil(p.n / cand.nc)
        self.k_blocks = np.ceil(p.k / cand.kc)
        self.vectors = ceil_div(p.n, p.lanes)  # in a row of the result
        task_rows = np.maximum(cand.mc, p.rows_per_partial) if p.has_reductions else cand.mc
        self.tasks = p.batches * cand.split_k * np.ceil(p.m / task_rows) * self.n_blocks

        self.capacity = min(WORKING_BYTES, 4 * p.target.l2_bytes)
        self.working_set = p.planes * (
            cand.mc * cand.nc * p.itemsize + (cand.mc + cand.nc) * cand.kc * p.operand_itemsize
        )
        self.spilled = np.maximum(1 - self.capacity / self.working_set, 0)

        cycles = self._micro_kernel()
        if p.sparse_a:  # the data decide which of them runs
            cycles = (cycles + self._sparse_micro_kernel()) / 2
        live = self.working_set / p.planes + self._prefetched_bytes()
        outside_l2 = np.maximum(1 - 0.6 * p.target.l2_bytes / live, 0)
        costs = (_Cost(p.matrices * cycles * (1 + self.costs.outside_l2 * outside_l2)), self._a(), self._b(), self._c())
        total = _Cost(*map(sum, zip(*costs, strict=True)))
        self.work = np.maximum(total.compute, total.memory) + self.costs.exposed * np.minimum(
            total.compute, total.memory
        )
        self.separate = total.separate

    def elapsed(self, threads: int) -> Any:
        task = self.work / self.tasks + self.costs.task
        # Threads never keep quite in step, so on average some wait for part of a task at the end.
        waves = np.ceil(self.tasks / threads) + (0.25 if threads > 1 else 0)
        return task * waves + self.separate / threads + (self.tasks > 1) * self.costs.launch

    def cycles(self, threads: int) -> Any:
        """With a penalty for too few tasks: KC and split-K fix the bits, so they must also suit many threads."""
        wanted = np.minimum(self.work / TASK_CYCLES, MANY_THREADS)
        # Weights that are transformed at each use need tall blocks. More threads can cut those, for the same bits.
        tasks = self.tasks * (np.ceil(self.candidates.mc / MR_MULTIPLE) if self.problem.repacks_weights else 1)
        missing = np.where(tasks < wanted, wanted - tasks + 4, 0) / MANY_THREADS
        return self.elapsed(threads) * (1 + missing * np.minimum(self.work / (TASK_CYCLES * MANY_THREADS), 4))

    def cycles_with_row_affinity(self) -> Any:
        """Of all tasks together, when each takes whole rows. Nothing may be packed by one core for another."""
        p, cand = self.problem, self.candidates
        scratch = (cand.mc * p.itemsize + cand.kc * (cand.b == PackMode.PACKED) * p.operand_itemsize) * cand.nc
        return np.where(self.separate > 0, np.inf, self.work * np.where(scratch > 1.25 * p.target.l1_bytes, 1.1, 1))

    def _micro_kernel(self) -> Any:
        """The micro-kernel is bound by its unit's rate, by two loads a cycle, or by the unit's latency."""
        p, cand, unit = self.problem, self.candidates, self.problem.unit
        a_panels = np.floor(p.m / cand.mc) * np.ceil(cand.mc / cand.mr) + np.ceil(p.m % cand.mc / cand.mr)
        b_panels = np.ceil(self.vectors / cand.nr_vectors)
        loads = p.m * b_panels + a_panels * self.vectors

        def panel(vectors: Any) -> Any:
            issued = np.maximum(p.m * vectors * unit.cycles, (p.m + a_panels * vectors) / 2)
            return np.maximum(issued, (unit.latency + 1) * a_panels) * (vectors > 0)  # just enough sums still stall

        whole, left_over = np.divmod(self.vectors, cand.nr_vectors)  # a narrow last panel may have too few sums
        step = whole * panel(cand.nr_vectors) + panel(left_over) + self.costs.load * loads
        step_bytes = cand.nr_vectors * p.target.vector_bytes + (CACHE_LINE if p.trans_a else cand.mr * p.itemsize)
        is_outside_l1 = cand.kc / unit.interleave * step_bytes > 0.7 * p.target.l1_bytes
        step = (
            step
            + (is_outside_l1 * self.costs.outside_l1 * a_panels + self.costs.first_use * self.m_blocks) * self.vectors
        )
        calls = self.costs.call * a_panels * b_panels + self.costs.stored_sum * p.m * self.vectors
        return p.k / unit.interleave * step + self.k_blocks * calls

    def _sparse_micro_kernel(self) -> Any:
        """It is bound by its FMAs, each of which loads a vector of B, or by the unit's latency."""
        p, cand, unit = self.problem, self.candidates, self.problem.unit
        panels = np.ceil(cand.nc / (cand.nr_vectors * p.lanes))
        tiles = self.n_blocks * np.ceil(panels / (max_tile_vectors(p.target) // cand.nr_vectors))
        term = np.maximum(self.vectors * unit.cycles, tiles * unit.latency)
        slice_bytes = np.ceil(self.vectors / tiles) * SLICE * p.target.vector_bytes
        excess = np.maximum(2 * slice_bytes / p.target.l1_bytes - 1, 0)
        term = term + self.vectors * self.costs.sparse_outside_l1 * excess
        per_slice = self.costs.call / 2 * tiles + self.costs.sparse_sum * self.vectors
        masks = p.k / p.lanes * self.n_blocks * self.costs.mask * (2 if p.trans_a else 1)
        row = p.k * DENSITY * term + self.k_blocks * np.ceil(cand.kc / SLICE) * per_slice + masks
        return p.m * row + self.costs.first_use * self.m_blocks * self.vectors * p.k

    def _prefetched_bytes(self) -> Any:
        """For one plane: the source of the next block of A, and what the epilogue touches. They evict the blocks."""
        p, cand = self.problem, self.candidates
        a = np.where(cand.a == PackMode.PREPACKED, p.operand_itemsize, p.a.nbytes / (p.matrices * p.m * p.k))
        return cand.mc * (cand.kc * a + cand.nc * p.c.nbytes / (p.matrices * p.m * p.n))

    def _a(self) -> _Cost:
        p, cand = self.problem, self.candidates
        if p.trans_a:
            rows, vectors = p.k * self.m_blocks, np.ceil(cand.mc / p.lanes)
            strided = self._strided(p.a, (p.k, p.m), cand.kc, cand.mc)
        else:
            rows, vectors = p.m * self.k_blocks, ceil_div(p.k, p.lanes) / self.k_blocks
            strided = self._strided(p.a, (p.m, p.k), cand.mc, cand.kc)
        fraction = cand.mc / p.m if p.m >= p.n else 1
        return self._operand(p.a, cand.a, rows, vectors, self.n_blocks, fraction, strided)

    def _b(self) -> _Cost:
        p, cand = self.problem, self.candidates
        rows, vectors = p.k * self.n_blocks, self.vectors / self.n_blocks
        fraction = 1 if p.m >= p.n else cand.nc / p.n
        strided = self._strided(p.b, (p.k, p.n), cand.kc, cand.nc)
        return self._operand(p.b, cand.b, rows, vectors, self.m_blocks, fraction, strided)

    def _operand(
        self, operand: OperandInfo, mode: Any, rows: Any, vectors: Any, uses: Any, fraction: Any, strided: Any
    ) -> _Cost:
        """The blocks of a plane have `rows` of `vectors`. Between two `uses` of one, a `fraction` of all is read."""
        p = self.problem
        is_packed, is_prepacked, is_in_place = (mode == each for each in PackMode)
        all_vectors = p.matrices * rows * vectors
        starts, spilled = p.matrices * rows, self.spilled
        if operand is p.b and p.repacks_weights:  # all planes of a row are written together, and soon read
            block = p.planes * self.candidates.kc * self.candidates.nc * p.operand_itemsize
            starts, spilled = p.batches * rows, np.maximum(1 - 0.6 * p.target.l2_bytes / block, 0) / 2
        packing = all_vectors * operand.cycles + starts * self.costs.row
        per_use = is_packed * (packing + all_vectors * spilled * self.costs.spilled_vector)
        per_use = per_use + is_in_place * all_vectors * self.costs.in_place_vector
        per_use = per_use + (1 - is_prepacked) * strided

        packed = all_vectors * p.lanes * p.operand_itemsize
        nbytes = np.where(is_prepacked, packed, operand.nbytes)
        between_uses = nbytes * fraction / p.batches / self.candidates.split_k + self.working_set
        evicted = (
            np.clip(between_uses / p.target.l2_bytes - 0.5, 0, 1) + np.clip(between_uses / self.capacity - 1, 0, 1)
        ) / 2
        moved = nbytes * (1 + (uses - 1) * evicted) + is_packed * uses * packed * spilled

        byte = self.costs.packed_byte + self.costs.byte * packed / (packed + SHARED_CACHE_BYTES)
        prepacking = packing + (operand.nbytes + packed) * byte + 2 * self.costs.launch
        if operand.is_invariant:
            prepacking = KEPT_BYTE_CYCLES * np.maximum(packed - operand.nbytes, 0) if p.planes > 1 else 0
        return _Cost(uses * per_use, moved * self.costs.byte, is_prepacked * prepacking)

    def _strided(self, operand: OperandInfo, shape: tuple[int, int], height: Any, width: Any) -> Any:
        """What one pass over a matrix of this `shape` loses by going through it in blocks, if it is not cached.

        Their rows are short runs of memory. Those that lie a power of two apart share few sets of the cache.
        """
        p, (rows, columns) = self.problem, shape
        vectors = operand.nbytes / p.target.vector_bytes
        runs = vectors * p.lanes / width * (width < columns)
        column_bytes = operand.nbytes / (p.matrices * rows * columns)  # in all the tensors that it is made from
        occupied = height * np.maximum(columns & -columns, width) * column_bytes / p.target.l2_bytes
        cycles = runs * self.costs.memory_run + vectors * np.clip(occupied - 0.5, 0, 1) * self.costs.evicted_vector
        return cycles * operand.nbytes / (operand.nbytes + SHARED_CACHE_BYTES)

    def _c(self) -> _Cost:
        p, split_k = self.problem, self.candidates.split_k
        vectors, rows = p.matrices * p.m * self.vectors, p.matrices * p.m * self.n_blocks
        epilogue = vectors * (p.c.cycles + self.spilled * self.costs.spilled_vector) + rows * self.costs.row
        epilogue = epilogue + self._strided(p.c, (p.m, p.n), self.candidates.mc, self.candidates.nc)
        sums = vectors * p.target.vector_bytes * self.k_blocks * self.spilled
        partials = split_k * p.batches * p.m * p.n * p.itemsize * min(p.planes, 9)
        reduction = 2 * partials * self.costs.byte + 3 * self.costs.launch
        return _Cost(split_k * epilogue, (p.c.nbytes + sums) * self.costs.byte, (split_k > 1) * reduction)
