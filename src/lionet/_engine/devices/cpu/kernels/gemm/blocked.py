"""The blocked matrix product behind matmul and every convolution: result = left x right, plane by plane.

A task owns a block of the result. For each stretch of the depth it gets a block of each factor, and multiplies them
with the micro-kernel. Then it hands the block to the result, still in the cache. What the factors and the result are
is all that tells one kind of product from another.

While it multiplies, the micro-kernel prefetches what comes next, so that little time goes in waiting for memory.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.target import LINE
from lionet._engine.devices.cpu.codegen.values import Index, Register, Type
from lionet._engine.devices.cpu.kernels.blocks import Block, Cut, Place, Span
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.gemm.blocking import Blocking
from lionet._engine.devices.cpu.kernels.gemm.cost_model import Problem, Side, Supply
from lionet._engine.devices.cpu.kernels.gemm.microkernel import UNROLL, Appetite, MicroKernel, tile_heights
from lionet._engine.devices.cpu.kernels.gemm.operands import Factor, Matrices, Result
from lionet._engine.devices.cpu.kernels.gemm.packing import Feed, Which
from lionet._engine.devices.cpu.kernels.gemm.prefetch import Lines, Wishes
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered, unravel
from lionet._engine.devices.cpu.kernels.pointwise import in_parts, summed_first
from lionet._engine.devices.planned.rounding import ceil_div

MOST_PREFETCHES = 3  # from one source, in one round of the micro-kernel

# Loops over the pairs whose products a stretch of the depth adds to a vector of the result.
Terms: TypeAlias = Callable[[Kernel, At, Span], Iterator[tuple[Register, Register]]]


@dataclass(frozen=True)
class Product:
    """`right` is (depth, columns). `left` is (rows, depth) or, if `left_is_transposed`, (depth, rows).

    A product that multiplies more than its op's definition does, be it only zeros, would spread a NaN or infinity.
    It has the definition's `terms`, from which results that are not finite are computed again.
    """

    name: str
    left: Factor
    right: Factor
    result: Result
    left_is_transposed: bool = False
    invariant: tuple[bool, bool] = (False, False)
    in_loop: bool = False
    terms: Terms | None = None

    @property
    def dtype(self) -> DType:
        return dtypes.working(self.left.body.dtype)

    def problem(self, lowered: Lowered) -> Problem:
        left, right, result = self.left, self.right, self.result
        return Problem(
            result.batches,
            result.planes,
            result.rows,
            result.columns,
            right.rows,
            result.lanes,
            self.dtype.itemsize,
            Side(left.cycles, left.nbytes, self._left_can_stay(), self.invariant[0]),
            Side(right.cycles, right.nbytes, self._right_can_stay(), self.invariant[1]),
            Side(result.cycles, result.nbytes),
            self.left_is_transposed,
            bool(result.body.reductions),
            lowered.target,
            self.in_loop,
        )

    def _left_can_stay(self) -> bool:
        strides = self.left.in_memory()
        return strides is not None and self._is_gentle(strides[0 if self.left_is_transposed else 1])

    def _right_can_stay(self) -> bool:
        strides = self.right.in_memory()
        is_whole = self.right.columns % self.right.lanes == 0  # the micro-kernel reads whole vectors
        return strides is not None and strides[1] == 1 and is_whole and self._is_gentle(strides[0])

    def _is_gentle(self, depth_stride: int) -> bool:
        """Long strides defeat the prefetcher, and high powers of two crowd into a few sets of the cache."""
        nbytes = abs(depth_stride) * self.dtype.itemsize
        return nbytes <= 256 or (nbytes <= 4096 and nbytes % 256 != 0)


def multiply(lowered: Lowered, candidates: list[Product], flops: int) -> None:
    """Add the launches for the candidate that promises to be fastest. All must compute the same thing."""
    product = candidates[0]
    if len(candidates) > 1:
        product = min(candidates, key=lambda candidate: blocking.rate(candidate.problem(lowered)))
    problem = product.problem(lowered)
    blocks = blocking.choose(problem, lowered.options.threads)
    if blocks.splits > 1:
        with summed_first(lowered, product.result.body, blocks.splits) as terms:
            result = product.result.with_body(terms.reshaped(terms.shape[0] * terms.shape[1], *terms.shape[2:]))
            _Tasks(lowered, replace(product, result=result), problem, blocks).emit(flops)
    else:
        with in_parts(lowered, product.result.body, ceil_div(problem.rows, problem.grain)) as body:
            _Tasks(lowered, replace(product, result=product.result.with_body(body)), problem, blocks).emit(flops)


class _Stage(NamedTuple):
    """A block of each factor, to be multiplied."""

    batch: Index
    row_block: Index
    column_block: Index
    depth_block: Index


class _Share(NamedTuple):
    """A task's stages: blocks of the result, and for each of them blocks of the depth."""

    split: Index
    first: _Stage
    result_blocks: Index
    depth_blocks: Index


class _Tasks:
    def __init__(self, lowered: Lowered, product: Product, problem: Problem, blocks: Blocking) -> None:
        self.lowered, self.product, self.problem, self.blocks = lowered, product, problem, blocks
        lanes, planes, dtype = problem.lanes, problem.planes, product.dtype
        self.rows = Cut(problem.rows, blocks.rows, lanes)
        self.columns = Cut(problem.columns, blocks.columns, lanes)
        self.depth = Cut(problem.depth, blocks.depth, lanes)
        self.tile_rows = tile_heights(lowered.target)[blocks.tile_vectors]
        self.tile_columns = blocks.tile_vectors * lanes

        cuts = (self.depth, self.rows) if product.left_is_transposed else (self.rows, self.depth)
        block = Block.of(planes, cuts[0].size, cuts[1].size + product.left.overrun(cuts[1].size), dtype)
        self.left = Feed(product.left, blocks.left, *cuts, block, dtype)
        block = Block.of(planes, blocks.depth, blocks.columns, dtype, self.tile_columns)
        self.right = Feed(product.right, blocks.right, self.depth, self.columns, block, dtype)
        self.sums = Block.of(planes, blocks.rows, blocks.columns, dtype)

        row_blocks = max(problem.grain // blocks.rows, 1) if problem.has_reductions else 1
        self.row_shares = Cut(self.rows.count, row_blocks, 1)
        self.depth_shares = Cut(self.depth.count, ceil_div(self.depth.count, blocks.splits), 1)
        self.column_shares = 1 if blocks.owns_rows else self.columns.count
        self.tasks = math.prod((blocks.splits, problem.batches, self.row_shares.count, self.column_shares))

        self.calls = ceil_div(blocks.rows, self.tile_rows) * ceil_div(blocks.columns, self.tile_columns)  # a plane
        self.rounds = max(blocks.depth // UNROLL, 1)  # a call
        self.appetite = self._appetite()

    def emit(self, flops: int) -> None:
        product, problem = self.product, self.problem
        self.left.prepare(self.lowered, product.name)
        self.right.prepare(self.lowered, product.name)
        with self.lowered.kernel(product.name, self.tasks, flops) as k:
            k.blocking = (
                f"M x N x K = {problem.rows} x {problem.columns} x {problem.depth} "
                f"in blocks of {self.blocks.rows} x {self.blocks.columns} x {self.blocks.depth}, "
                f"MR x NR = {self.tile_rows} x {self.blocks.tile_vectors * problem.lanes}, "
                f"split-K {self.blocks.splits}, A {self.blocks.left.name.lower()}, B {self.blocks.right.name.lower()}"
            )
            share = self._share(k, k.task)
            next_share = share if self.blocks.owns_rows else self._share(k, (k.task + 1) % self.tasks)
            if problem.has_reductions:
                self._start_reductions(k, share)

            sums = self.sums.placed(k.scratch(self.sums.size, product.dtype))
            result_batch = share.split * problem.batches + share.first.batch
            for step in k.loop(share.result_blocks):
                top = self._onward(share.first, step)
                rows, columns = self.rows.span(k, top.row_block), self.columns.span(k, top.column_block)
                has_more = k.index(step + 1) < share.result_blocks
                afterwards = _either(k, has_more, self._onward(top, 1), next_share.first)
                for depth_step in k.loop(share.depth_blocks):
                    stage = top._replace(depth_block=top.depth_block + depth_step)
                    is_last = k.index(depth_step + 1).equals(share.depth_blocks)
                    following = _either(k, is_last, afterwards, stage._replace(depth_block=stage.depth_block + 1))
                    factors = self.left.fetch(k, self._left_of(stage)), self.right.fetch(k, self._right_of(stage))
                    wishes = self._wishes_for(k, following)
                    if self._is_far(product.result):
                        with k.when(is_last):
                            product.result.wish(k, result_batch, rows, columns, wishes)
                    self._multiply(k, stage, *factors, sums, depth_step, wishes, following)
                redo = partial(self._sum_of_terms, k, share, product.terms) if product.terms else None
                product.result.drain(k, result_batch, rows, columns, sums, lambda row: row // problem.grain, redo)

    def _sum_of_terms(self, k: Kernel, share: _Share, terms: Terms, at: At) -> Register:
        """A task's share of a vector. It adds in the micro-kernel's order, so the same terms give the same bits."""
        zero = k.constant(0, Type.of(self.product.dtype, at.lanes))
        total, part = k.variable(zero), k.variable(zero)
        at = at._replace(start=[k.pinned(index) for index in (share.first.batch, *at.start[1:])])
        with k.forever() as leave_if:
            for step in k.loop(share.depth_blocks):
                for left, right in terms(k, at, self.depth.span(k, k.pinned(share.first.depth_block + step))):
                    so_far = k.multiply_add(right, left, part.get())
                    part.set(so_far)
                    leave_if(~so_far.equals(so_far).any(at.mask))  # NaN is final, so a diverged run stays quick
                total.set(part.get() + total.get())
                part.set(zero)
            leave_if(k.constant(1, Type.of(dtypes.bool_, 1)))
        return part.get() + total.get()

    def _start_reductions(self, k: Kernel, share: _Share) -> None:
        first, grain = share.first, self.problem.grain
        start = first.row_block * self.rows.size
        stop = k.least(start + share.result_blocks * self.rows.size, self.problem.rows)
        for part in k.loop(start // grain, (stop + grain - 1) // grain):
            self.product.result.clear(k, first.batch, self.columns.span(k, first.column_block), part)

    def _onward(self, stage: _Stage, steps: Index) -> _Stage:
        """So many blocks of the result further on, in the direction that a task takes."""
        if self.blocks.owns_rows:
            return stage._replace(column_block=stage.column_block + steps)
        return stage._replace(row_block=stage.row_block + steps)

    def _share(self, k: Kernel, task: Index) -> _Share:
        """Successive tasks stay with one block of the larger factor, so that it comes from memory only once."""
        outer = (self.blocks.splits, self.problem.batches)
        if self.problem.rows >= self.problem.columns:
            split, batch, row_share, column_block = unravel(task, (*outer, self.row_shares.count, self.column_shares))
        else:
            split, batch, column_block, row_share = unravel(task, (*outer, self.column_shares, self.row_shares.count))
        rows, depth = self.row_shares.span(k, row_share), self.depth_shares.span(k, split)
        result_blocks = self.columns.count if self.blocks.owns_rows else rows.length
        return _Share(split, _Stage(batch, rows.start, column_block, depth.start), result_blocks, depth.length)

    def _left_of(self, stage: _Stage) -> Which:
        blocks = (stage.row_block, stage.depth_block)
        return Which(stage.batch, *(blocks[::-1] if self.product.left_is_transposed else blocks))

    def _right_of(self, stage: _Stage) -> Which:
        return Which(stage.batch, stage.depth_block, stage.column_block)

    def _multiply(
        self,
        k: Kernel,
        stage: _Stage,
        left: Place,
        right: Place,
        sums: Place,
        accumulate: Index,
        wishes: Wishes,
        following: _Stage,
    ) -> None:
        rows, columns = self.rows.span(k, stage.row_block), self.columns.span(k, stage.column_block)
        depth, planes = self.depth.span(k, stage.depth_block).length, self.problem.planes
        lists = [lines.close() for lines in wishes]
        calls = k.variable(k.index(0))
        for plane in k.loop(planes):
            left_ahead = self.left.plane_after(k, left, plane, self._left_of(following))
            right_ahead = self.right.plane_after(k, right, plane, self._right_of(following))
            for column in k.loop(0, columns.length, self.tile_columns):
                for row in k.loop(0, rows.length, self.tile_rows):
                    # Each call starts at its own share of what is to be prefetched, and may run into the next's.
                    call = calls.get()
                    calls.set(call + 1)
                    in_plane = call % self.calls
                    k.call(
                        self._micro_kernel(k, rows.length - row, columns.length - column),
                        left(plane, 0, row) if self.product.left_is_transposed else left(plane, row, 0),
                        right(plane, 0, column),
                        sums(plane, row, column),
                        self.sums.row_stride,
                        depth,
                        accumulate,
                        *(entries + call * count // (planes * self.calls) for entries, count in lists),
                        left_ahead + in_plane * (self.left.block.plane_stride // self.calls),
                        right_ahead + in_plane * (self.right.block.plane_stride // self.calls),
                    )

    def _micro_kernel(self, k: Kernel, rows_left: Index, columns_left: Index) -> Register:
        """The address of the largest micro-kernel that fits. Each remainder that can come up has its own."""
        lanes = self.problem.lanes
        strides = self.left.strides[::-1] if self.product.left_is_transposed else self.left.strides
        address = None
        for vectors in sorted({ceil_div(columns, lanes) for columns in self.columns.pieces(self.tile_columns)}):
            for rows in self.rows.pieces(self.tile_rows):
                form = MicroKernel(
                    self.product.dtype, lanes, rows, vectors, strides, self.right.strides[0], self.appetite
                )
                this = k.argument(self.lowered.compiler.add(form.text(), "the GEMM micro-kernel"))
                fits = (k.index(rows_left) >= rows) & (k.index(columns_left) > (vectors - 1) * lanes)
                address = this if address is None else k.select(fits, this, address)
        assert address is not None
        return address

    # Prefetching

    def _is_far(self, matrices: Matrices) -> bool:
        """Whether they are too large to be in this core's cache already."""
        l2_bytes = self.lowered.target.l2_bytes
        return matrices.nbytes > (2 * l2_bytes * self.tasks if self.blocks.owns_rows else l2_bytes // 2)

    def _is_wished(self, feed: Feed) -> bool:
        return feed.supply is not Supply.PREPARED and self._is_far(feed.factor)

    def _wishes_for(self, k: Kernel, stage: _Stage) -> Wishes:
        def room_for(lines_a_round: int) -> Lines:
            a_call = lines_a_round * self.rounds
            return Lines(k, capacity=a_call * self.calls * self.problem.planes, overrun=a_call)

        wishes = Wishes(room_for(self.appetite.to_read), room_for(self.appetite.to_write))
        for feed, which in ((self.left, self._left_of(stage)), (self.right, self._right_of(stage))):
            if self._is_wished(feed):
                feed.wish(k, which, wishes)
        return wishes

    def _appetite(self) -> Appetite:
        def lines_a_round(nbytes_a_plane: float) -> int:
            return min(math.ceil(nbytes_a_plane / (LINE * self.calls * self.rounds)), MOST_PREFETCHES)

        feeds, result, planes = (self.left, self.right), self.product.result, self.problem.planes
        read = sum(f.factor.wished_bytes(f.rows.size, f.columns.size) for f in feeds if self._is_wished(f))
        drained = result.wished_bytes(self.rows.size, self.columns.size) if self._is_far(result) else 0
        written = drained * result.written_share
        onward = []
        for feed in feeds:
            is_streamed = planes > 1 or (feed.supply is Supply.PREPARED and self._is_far(feed.factor))
            onward.append(lines_a_round(feed.block.plane_stride * feed.dtype.itemsize) if is_streamed else 0)
        return Appetite(lines_a_round((read + drained - written) / planes), lines_a_round(written / planes), *onward)


def _either(k: Kernel, condition: Register, chosen: _Stage, otherwise: _Stage) -> _Stage:
    return _Stage(*(k.select(condition, a, b) for a, b in zip(chosen, otherwise, strict=True)))
