"""The GEMM driver behind matmul and every dense convolution: C = A x B, for each batch and plane.

A task owns an MC x NC block of C. For each KC slice of K it packs a block of A and of B, and the macro-kernel calls
the MR x NR micro-kernel over them. Then the epilogue runs on the block while it is still in the cache. Matmul, im2col
and Winograd differ only in how A and B are packed and C is written. Only Winograd has more than one plane.

While it multiplies, the micro-kernel prefetches what comes next, so that little time goes in waiting for memory.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

from lionet._engine.core import DType, dtypes
from lionet._engine.core.sizes import example_of, is_multiple, is_static, maximum
from lionet._engine.devices.cpu.codegen.units import Unit, fma_unit
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer, Register
from lionet._engine.devices.cpu.kernels.blocks import BlockLayout, BlockView, Partition, Span
from lionet._engine.devices.cpu.kernels.elementwise import stored_as
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.gemm.blocking import Blocking
from lionet._engine.devices.cpu.kernels.gemm.cost_model import GemmProblem, OperandInfo
from lionet._engine.devices.cpu.kernels.gemm.macrokernel import (
    MAX_SPARSE_PREFETCHES,
    BlockedGemm,
    BlockProduct,
    DenseMacroKernel,
    SparseMacroKernel,
)
from lionet._engine.devices.cpu.kernels.gemm.microkernel import running_sums
from lionet._engine.devices.cpu.kernels.gemm.operands import GemmOperand, GemmOutput, MatrixBatch
from lionet._engine.devices.cpu.kernels.gemm.packing import BlockIndex, OperandPacker, PackMode
from lionet._engine.devices.cpu.kernels.gemm.prefetch import PrefetchList, PrefetchLists
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered, unravel
from lionet._engine.devices.cpu.kernels.pointwise import partial_reductions, split_sum
from lionet._engine.devices.planned.rounding import ceil_div

# Loops over the pairs whose products a slice of K adds to a vector of C.
Terms: TypeAlias = Callable[[Kernel, At, Span], Iterator[tuple[Register, Register]]]
_Views: TypeAlias = tuple[BlockView, BlockView, BlockView]  # a block each of A, B and C


@dataclass(frozen=True)
class GemmDesc:
    """`b` is (K, N). `a` is (M, K) or, with `trans_a`, (K, M).

    A GEMM that multiplies more than its op's definition does, be it only zeros, would spread a NaN or infinity.
    It has the definition's `terms`, from which results that are not finite are computed again.
    """

    name: str
    a: GemmOperand
    b: GemmOperand
    c: GemmOutput
    trans_a: bool = False
    invariant: tuple[bool, bool] = (False, False)
    in_loop: bool = False
    sparse_a: bool = False  # whether many of A's elements are likely to be zeros
    may_have_zero_rows: bool = False  # in A, as the gradient of padding has
    terms: Terms | None = None

    @property
    def dtype(self) -> DType:
        return dtypes.working(self.a.body.dtype)

    def units(self, lowered: Lowered) -> list[Unit]:
        """Winograd's transforms amplify rounding errors, so their results are never narrowed."""
        is_direct = self.c.planes == 1 and self.a.body.dtype == self.b.body.dtype
        return lowered.target.units(self.a.body.dtype) if is_direct else [fma_unit(self.dtype)]

    def problem(self, lowered: Lowered, unit: Unit) -> GemmProblem:
        a, b, c = self.a, self.b, self.c
        return GemmProblem(
            c.batches,
            c.planes,
            c.rows,
            c.columns,
            b.rows,
            c.lanes,
            unit,
            OperandInfo(a.cycles, a.nbytes, self._a_allows_in_place(unit), self.invariant[0]),
            OperandInfo(b.cycles, b.nbytes, self._b_allows_in_place(unit), self.invariant[1]),
            OperandInfo(c.cycles, c.nbytes),
            self.trans_a,
            bool(c.body.reductions),
            lowered.target,
            self.in_loop,
            sparse_a=self.sparse_a,
            may_have_zero_rows=self.may_have_zero_rows,
        )

    def _a_allows_in_place(self, unit: Unit) -> bool:
        strides = self.a.in_place_strides()
        is_fixed = strides is not None and is_static(self.c.rows, *strides)  # or tiles would reach past its end
        if (self.sparse_a or self.may_have_zero_rows) and strides is not None and strides[1] != 1:
            return False  # its zeros are found a vector at a time
        return strides is not None and is_fixed and _reads_in_place(unit, self.a, strides[0 if self.trans_a else 1])

    def _b_allows_in_place(self, unit: Unit) -> bool:
        strides = self.b.in_place_strides()
        is_whole = is_multiple(self.b.columns, self.b.lanes)  # the micro-kernel reads whole vectors
        has_vectors = (
            strides is not None
            and is_static(self.b.columns, *strides)
            and strides[1] == 1
            and is_whole
            and unit.interleave == 1
        )
        return strides is not None and has_vectors and _reads_in_place(unit, self.b, strides[0])


def _reads_in_place(unit: Unit, operand: GemmOperand, k_stride: int) -> bool:
    """Long strides defeat the prefetcher, and high powers of two crowd into a few sets of the cache."""
    nbytes = abs(k_stride) * unit.operand.itemsize
    is_cache_friendly = nbytes <= 256 or (nbytes <= 4096 and nbytes % 256 != 0)
    return operand.body.dtype == unit.operand and (is_cache_friendly if unit.interleave == 1 else k_stride == 1)


def lower_gemm(lowered: Lowered, candidates: list[GemmDesc], flops: int) -> None:
    """Add the launches for the candidate that the cost model rates fastest. All must compute the same thing."""
    choices = [(gemm, gemm.problem(lowered, unit)) for gemm in candidates for unit in gemm.units(lowered)]
    gemm, problem = choices[blocking.fastest(*(problem for _, problem in choices)) if len(choices) > 1 else 0]
    blocks = blocking.choose(problem, lowered.options.threads)
    # A generic kernel that splits K also serves the shapes that do not, unless its reductions would add otherwise.
    if (example_of(blocks.split_k) > 1 and not gemm.c.body.reductions) or blocks.split_k > 1:
        with split_sum(lowered, gemm.c.body, blocks.split_k) as terms:
            c = gemm.c.with_body(terms.reshaped(terms.shape[0] * terms.shape[1], *terms.shape[2:]))
            _GemmKernel(lowered, replace(gemm, c=c), problem, blocks).emit(flops)
    else:
        with partial_reductions(lowered, gemm.c.body, ceil_div(problem.m, problem.rows_per_partial)) as body:
            _GemmKernel(lowered, replace(gemm, c=gemm.c.with_body(body)), problem, blocks).emit(flops)


class _BlockPair(NamedTuple):
    """A block of A and a block of B, to be multiplied."""

    batch: Index
    m_block: Index
    n_block: Index
    k_block: Index


class _TaskRange(NamedTuple):
    """A task's two loops: over blocks of C, and for each of them over blocks of K."""

    split: Index
    first: _BlockPair
    c_blocks: Index
    k_blocks: Index


class _GemmKernel:
    def __init__(self, lowered: Lowered, gemm: GemmDesc, problem: GemmProblem, blocks: Blocking) -> None:
        self.lowered, self.gemm, self.problem, self.blocks = lowered, gemm, problem, blocks
        lanes, planes, dtype = problem.lanes, problem.planes, gemm.dtype
        self.m_range = Partition(problem.m, blocking.rows_per_block(problem, blocks, lowered.options.threads), lanes)
        self.n_range = Partition(problem.n, blocks.nc, lanes)
        self.k_range = Partition(problem.k, blocks.kc, lanes)

        rows, columns = (self.k_range, self.m_range) if gemm.trans_a else (self.m_range, self.k_range)
        packed, interleave = stored_as(problem.unit.operand), problem.unit.interleave
        # The micro-kernel has A's stride built in, so that of a dynamic KC is the greatest that there can be.
        height, width = (blocks.kc, blocks.mc) if gemm.trans_a else (blocks.mc, blocks.kc)
        width = width if is_static(width) else blocking.max_kc(problem)
        layout = BlockLayout.of(
            planes, height, width + gemm.a.overrun(width), packed, interleave=interleave if gemm.trans_a else 1
        )
        self.a = OperandPacker(gemm.a, blocks.a, rows, columns, layout, packed)
        # So has the sparse one, for the stride from panel to panel of B.
        height = blocking.max_kc(problem) if blocks.skips_zeros and not is_static(blocks.kc) else blocks.kc
        layout = BlockLayout.of(planes, height, blocks.nc, packed, blocks.nr_vectors * lanes, interleave)
        self.b = OperandPacker(gemm.b, blocks.b, self.k_range, self.n_range, layout, packed)
        self.acc = BlockLayout.of(planes, blocks.mc, blocks.nc, dtype)  # the block of C, in scratch

        m_blocks = maximum(problem.rows_per_partial // blocks.mc, 1) if problem.has_reductions else 1
        self.m_tasks = Partition(self.m_range.count, m_blocks, 1)
        self.k_tasks = Partition(self.k_range.count, ceil_div(self.k_range.count, blocks.split_k), 1)
        self.n_tasks = 1 if blocks.row_affinity else self.n_range.count
        self.tasks = math.prod((blocks.split_k, problem.batches, self.m_tasks.count, self.n_tasks))

        blocked = BlockedGemm(
            lowered.compiler,
            problem,
            blocks,
            self.m_range,
            self.n_range,
            self.a,
            self.b,
            self.acc,
            self._prefetch_bytes(),
        )
        self.dense = DenseMacroKernel(blocked)
        self.sparse = SparseMacroKernel(blocked) if blocks.skips_zeros else None

    def emit(self, flops: int) -> None:
        gemm, problem, blocks = self.gemm, self.problem, self.blocks
        self.a.prepack(self.lowered, gemm.name)
        self.b.prepack(self.lowered, gemm.name)
        with self.lowered.kernel(gemm.name, self.tasks, flops) as k:
            k.blocking = (
                f"{gemm.a.algorithm}, M x N x K = {problem.m} x {problem.n} x {problem.k} "
                f"in blocks of {blocks.mc} x {blocks.nc} x {blocks.kc}, MR x NR = {self.dense.mr} x {self.dense.nr}, "
                f"split-K {blocks.split_k}, A {blocks.a.name.lower()}, B {blocks.b.name.lower()}, "
                f"{problem.unit.name} on {problem.unit.operand}{', skipping zeros' if self.sparse else ''}"
            )
            task = self._task_range(k, k.task)
            next_task = task if blocks.row_affinity else self._task_range(k, (k.task + 1) % self.tasks)
            if problem.has_reductions:
                self._start_reductions(k, task)

            acc = self.acc.view(k.scratch(self.acc.size, gemm.dtype))
            c_batch = task.split * problem.batches + task.first.batch
            for step in k.loop(task.c_blocks):
                top = self._advanced(task.first, step)
                rows, columns = self.m_range.span(k, top.m_block), self.n_range.span(k, top.n_block)
                has_more = k.index(step + 1) < task.c_blocks
                next_c = _select(k, has_more, self._advanced(top, 1), next_task.first)
                for k_step in k.loop(task.k_blocks):
                    pair = top._replace(k_block=top.k_block + k_step)
                    is_last = k.index(k_step + 1).equals(task.k_blocks)
                    following = _select(k, is_last, next_c, pair._replace(k_block=pair.k_block + 1))
                    operands = self.a.fetch(k, self._a_block(pair)), self.b.fetch(k, self._b_block(pair))
                    prefetches = self._prefetch_lists(k, following)
                    if self._exceeds_l2(gemm.c):
                        with k.when(is_last):
                            gemm.c.prefetch(k, c_batch, rows, columns, prefetches)
                    self._multiply(k, pair, following, (*operands, acc), k_step, prefetches)
                naive = partial(self._naive_dot, k, task, gemm.terms) if gemm.terms else None
                gemm.c.apply_epilogue(k, c_batch, rows, columns, acc, problem.rows_per_partial, naive)

    def _naive_dot(self, k: Kernel, task: _TaskRange, terms: Terms, at: At) -> Register:
        """A task's share of a vector. It adds in the micro-kernel's order, so the same terms give the same bits."""
        zero = k.constant(0, IRType.of(self.gemm.dtype, at.lanes))
        total, part = k.variable(zero), k.variable(zero)
        at = at._replace(start=[k.pinned(index) for index in (task.first.batch, *at.start[1:])])
        with k.while_true() as break_if:
            for step in k.loop(task.k_blocks):
                pairs = terms(k, at, self.k_range.span(k, k.pinned(task.first.k_block + step)))
                for so_far in running_sums(k, self.problem.unit, pairs, zero):
                    part.set(so_far)
                    break_if(~so_far.equals(so_far).any(at.mask))  # NaN is final, so a diverged run stays quick
                total.set(part.get() + total.get())
                part.set(zero)
            break_if(k.constant(1, IRType.of(dtypes.bool_, 1)))
        return part.get() + total.get()

    def _start_reductions(self, k: Kernel, task: _TaskRange) -> None:
        first, rows_per_partial = task.first, self.problem.rows_per_partial
        start = first.m_block * self.m_range.size
        stop = k.min(start + task.c_blocks * self.m_range.size, self.problem.m)
        for part in k.loop(start // rows_per_partial, (stop + rows_per_partial - 1) // rows_per_partial):
            self.gemm.c.clear(k, first.batch, self.n_range.span(k, first.n_block), part)

    def _advanced(self, pair: _BlockPair, steps: Index) -> _BlockPair:
        """The pair `steps` blocks of C further on, in the direction that a task takes."""
        if self.blocks.row_affinity:
            return pair._replace(n_block=pair.n_block + steps)
        return pair._replace(m_block=pair.m_block + steps)

    def _task_range(self, k: Kernel, number: Index) -> _TaskRange:
        """Successive tasks stay with one block of the larger operand, so that it comes from memory only once."""
        outer = (self.blocks.split_k, self.problem.batches)
        if example_of(self.problem.m) >= example_of(self.problem.n):
            split, batch, m_task, n_block = unravel(number, (*outer, self.m_tasks.count, self.n_tasks))
        else:
            split, batch, n_block, m_task = unravel(number, (*outer, self.n_tasks, self.m_tasks.count))
        m_blocks, k_blocks = self.m_tasks.span(k, m_task), self.k_tasks.span(k, split)
        c_blocks = self.n_range.count if self.blocks.row_affinity else m_blocks.length
        return _TaskRange(split, _BlockPair(batch, m_blocks.start, n_block, k_blocks.start), c_blocks, k_blocks.length)

    def _a_block(self, pair: _BlockPair) -> BlockIndex:
        blocks = (pair.m_block, pair.k_block)
        return BlockIndex(pair.batch, *(blocks[::-1] if self.gemm.trans_a else blocks))

    def _b_block(self, pair: _BlockPair) -> BlockIndex:
        return BlockIndex(pair.batch, pair.k_block, pair.n_block)

    def _multiply(
        self, k: Kernel, pair: _BlockPair, ahead: _BlockPair, views: _Views, accumulate: Index, lists: PrefetchLists
    ) -> None:
        a, b, _ = views

        def upcoming(plane: Index) -> tuple[Pointer, Pointer]:
            next_a = self.a.next_plane(k, a, plane, self._a_block(ahead))
            return next_a, self.b.next_plane(k, b, plane, self._b_block(ahead))

        rows, columns = self.m_range.span(k, pair.m_block), self.n_range.span(k, pair.n_block)
        kc, closed = self.k_range.span(k, pair.k_block).length, [each.close() for each in lists]
        product = BlockProduct(*views, rows.length, columns.length, kc, accumulate, closed, upcoming)
        if self.sparse is None:
            self.dense.multiply(k, product)
            return
        is_sparse = self.sparse.pays(k, product)
        with k.when(is_sparse):
            self.sparse.multiply(k, product)
        with k.when(~is_sparse):
            self.dense.multiply(k, product)

    # Prefetching

    def _exceeds_l2(self, matrices: MatrixBatch) -> bool:
        """Whether they are too large to be in this core's cache already."""
        l2_bytes = self.lowered.target.l2_bytes
        cached = 2 * l2_bytes * example_of(self.tasks) if self.blocks.row_affinity else l2_bytes // 2
        return example_of(matrices.nbytes) > cached

    def _needs_prefetch(self, packer: OperandPacker) -> bool:
        return packer.mode is not PackMode.PREPACKED and self._exceeds_l2(packer.operand)

    def _prefetch_lists(self, k: Kernel, pair: _BlockPair) -> PrefetchLists:
        def new_list(rate: int) -> PrefetchList:
            capacity = rate * self.dense.iterations * self.dense.calls * self.problem.planes
            overrun = max(rate * self.dense.max_iterations, MAX_SPARSE_PREFETCHES if self.sparse and rate else 0)
            return PrefetchList(k, capacity, overrun)

        rates = self.dense.prefetch_rate
        prefetches = PrefetchLists(new_list(rates.to_read), new_list(rates.to_write))
        for packer, index in ((self.a, self._a_block(pair)), (self.b, self._b_block(pair))):
            if self._needs_prefetch(packer):
                packer.prefetch(k, index, prefetches)
        return prefetches

    def _prefetch_bytes(self) -> tuple[float, ...]:
        packers, c, planes = (self.a, self.b), self.gemm.c, self.problem.planes
        read = sum(p.operand.prefetch_bytes(p.rows.size, p.columns.size) for p in packers if self._needs_prefetch(p))
        epilogue_bytes = c.prefetch_bytes(self.m_range.size, self.n_range.size) if self._exceeds_l2(c) else 0
        written = epilogue_bytes * c.written_fraction
        streamed = []
        for packer in packers:
            is_streamed = planes > 1 or (packer.mode is PackMode.PREPACKED and self._exceeds_l2(packer.operand))
            streamed.append(packer.layout.plane_stride * packer.dtype.itemsize if is_streamed else 0)
        return (read + epilogue_bytes - written) / planes, written / planes, *streamed


def _select(k: Kernel, condition: Register, chosen: _BlockPair, otherwise: _BlockPair) -> _BlockPair:
    return _BlockPair(*(k.select(condition, a, b) for a, b in zip(chosen, otherwise, strict=True)))
