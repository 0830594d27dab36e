"""The blocked matrix product behind matmul and every convolution: result = left x right, plane by plane.

A task owns a block of the result. For each stretch of the depth it gets a block of each factor, and multiplies them
with the micro-kernel. Then it hands the block to the result, still in the cache. What the factors and the result are
is all that tells one kind of product from another.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.target import LINE
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register
from lionet._engine.devices.cpu.kernels import blocking
from lionet._engine.devices.cpu.kernels.blocking import Blocking, Problem, Side, Supply
from lionet._engine.devices.cpu.kernels.factors import Factor, Place, Result, Span
from lionet._engine.devices.cpu.kernels.microkernel import MicroKernel, tile_heights
from lionet._engine.devices.cpu.kernels.pointwise import in_parts, summed_first
from lionet._engine.devices.cpu.kernels.recipe import Kernel, Recipe, ceil_div, round_up


@dataclass(frozen=True)
class Product:
    """`right` is (depth, columns). `left` is (rows, depth) or, if `left_is_transposed`, (depth, rows)."""

    name: str
    left: Factor
    right: Factor
    result: Result
    left_is_transposed: bool = False
    steady: tuple[bool, bool] = (False, False)

    @property
    def dtype(self) -> DType:
        return dtypes.working(self.left.formula.dtype)

    def problem(self, recipe: Recipe) -> Problem:
        left, right, result = self.left, self.right, self.result
        return Problem(
            result.batches,
            result.planes,
            result.rows,
            result.columns,
            right.rows,
            result.lanes,
            self.dtype.itemsize,
            Side(left.cycles, left.nbytes, self._left_can_stay(), self.steady[0]),
            Side(right.cycles, right.nbytes, self._right_can_stay(), self.steady[1]),
            Side(result.cycles, result.nbytes),
            self.left_is_transposed,
            bool(result.formula.reductions),
            recipe.target,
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


def multiply(recipe: Recipe, candidates: list[Product], flops: int) -> None:
    """Add the launches for the candidate that promises to be fastest. All must compute the same thing."""
    product = candidates[0]
    if len(candidates) > 1:
        product = min(candidates, key=lambda candidate: blocking.rate(candidate.problem(recipe)))
    problem = product.problem(recipe)
    blocks = blocking.choose(problem, recipe.options.threads)
    if blocks.splits > 1:
        with summed_first(recipe, product.result.formula, blocks.splits) as terms:
            result = product.result.with_formula(terms.reshaped(terms.shape[0] * terms.shape[1], *terms.shape[2:]))
            _Tasks(recipe, replace(product, result=result), problem, blocks).emit(flops)
    else:
        with in_parts(recipe, product.result.formula, ceil_div(problem.rows, problem.grain)) as formula:
            _Tasks(recipe, replace(product, result=product.result.with_formula(formula)), problem, blocks).emit(flops)


@dataclass(frozen=True)
class Cut:
    """A length, cut into blocks of which only the last may be shorter."""

    length: int
    size: int
    lanes: int

    @property
    def count(self) -> int:
        return ceil_div(self.length, self.size)

    def span(self, k: Kernel, block: Index) -> Span:
        ragged = bool(self.length % self.lanes or self.size % self.lanes)
        if self.count == 1:
            return Span(0, self.length, ragged)
        start = block * self.size
        return Span(start, k.least(self.length - start, self.size) if self.length % self.size else self.size, ragged)

    def pieces(self, piece: int) -> list[int]:
        """All the lengths that come up when each block is cut further into pieces."""
        blocks = {self.size, self.length - (self.count - 1) * self.size}
        return sorted({min(block, piece) for block in blocks} | {block % piece for block in blocks} - {0})


@dataclass(frozen=True)
class Block:
    """How a block lies in scratch: planes of rows, with the columns in panels that are each contiguous."""

    planes: int
    rows: int
    panels: int
    panel_columns: int
    row_stride: int
    plane_stride: int

    @staticmethod
    def of(planes: int, rows: int, columns: int, dtype: DType, panel_columns: int | None = None) -> "Block":
        line = LINE // dtype.itemsize
        panels = 1 if panel_columns is None else ceil_div(columns, panel_columns)
        # Strides are odd numbers of cache lines, so that rows and planes spread over the sets of the cache.
        row_stride = panel_columns or (ceil_div(columns, line) | 1) * line
        plane_stride = ((ceil_div(panels * rows * row_stride, line) + 1) | 1) * line
        return Block(planes, rows, panels, panel_columns or columns, row_stride, plane_stride)

    @property
    def size(self) -> int:
        return self.planes * self.plane_stride

    def at(self, start: Pointer, plane: Index, row: Index, column: Index) -> Pointer:
        if self.panels > 1:
            column = column // self.panel_columns * (self.rows * self.row_stride) + column % self.panel_columns
        return start.moved(row * self.row_stride, column, plane * self.plane_stride)


class _Feed:
    """Brings one factor's blocks to the micro-kernel. Rows and columns are the factor's own."""

    def __init__(self, factor: Factor, supply: Supply, rows: Cut, columns: Cut, block: Block, dtype: DType) -> None:
        self.factor, self.supply, self.rows, self.columns, self.block, self.dtype = (
            factor,
            supply,
            rows,
            columns,
            block,
            dtype,
        )
        self.strides = (supply is Supply.IN_PLACE and factor.in_memory()) or (block.row_stride, 1)
        self.slot = -1

    def prepare(self, recipe: Recipe, name: str) -> None:
        if self.supply is not Supply.PREPARED:
            return
        blocks = self.factor.batches * self.rows.count * self.columns.count
        self.nbytes = blocks * self.block.size * self.dtype.itemsize
        self.slot = recipe.temporary(self.nbytes)
        wanted = min(self.nbytes // (16 << 10), 128)
        share = round_up(
            ceil_div(self.rows.size, max(ceil_div(wanted, blocks), 1)), 16 if self.factor.planes == 1 else 4
        )
        pieces = ceil_div(self.rows.size, share)
        with recipe.kernel(f"{name}: pack", blocks * pieces) as k:
            batch, row_block, piece, column_block = k.task_parts(
                self.factor.batches, self.rows.count, pieces, self.columns.count
            )
            start, rows = self._prepared(k, batch, row_block, column_block, written=True), self.rows.span(k, row_block)
            first = piece * share
            rows = Span(rows.start + first, k.least(rows.length - first, share))
            with k.when(k.index(rows.length) > 0):
                place = partial(self.block.at, start + first * self.block.row_stride)
                self.factor.fill(k, batch, rows, self.columns.span(k, column_block), place)

    def _prepared(
        self, k: Kernel, batch: Index, row_block: Index, column_block: Index, *, written: bool = False
    ) -> Pointer:
        number = (batch * self.columns.count + column_block) * self.rows.count + row_block
        return k.buffer(self.slot, self.dtype, self.nbytes, written=written) + number * self.block.size

    def fetch(self, k: Kernel, batch: Index, row_block: Index, column_block: Index) -> Place:
        """Make a block ready, and give the places of its elements."""
        rows, columns = self.rows.span(k, row_block), self.columns.span(k, column_block)
        if self.supply is Supply.IN_PLACE:
            corner = self.factor.corner(k, batch, rows.start, columns.start)
            return lambda plane, row, column: corner.moved(row * self.strides[0], column * self.strides[1])
        if self.supply is Supply.PREPARED:
            return partial(self.block.at, self._prepared(k, batch, row_block, column_block))
        place = partial(self.block.at, k.scratch(self.block.size, self.dtype))
        self.factor.fill(k, batch, rows, columns, place)
        return place


class _Tasks:
    def __init__(self, recipe: Recipe, product: Product, problem: Problem, blocks: Blocking) -> None:
        self.recipe, self.product, self.problem, self.blocks = recipe, product, problem, blocks
        lanes, planes, dtype = problem.lanes, problem.planes, product.dtype
        self.rows = Cut(problem.rows, blocks.rows, lanes)
        self.columns = Cut(problem.columns, blocks.columns, lanes)
        self.depth = Cut(problem.depth, blocks.depth, lanes)
        self.tile_rows = tile_heights(recipe.target)[blocks.tile_vectors]
        self.tile_columns = blocks.tile_vectors * lanes

        cuts = (self.depth, self.rows) if product.left_is_transposed else (self.rows, self.depth)
        block = Block.of(planes, cuts[0].size, cuts[1].size + product.left.overrun, dtype)
        self.left = _Feed(product.left, blocks.left, *cuts, block, dtype)
        block = Block.of(planes, blocks.depth, blocks.columns, dtype, self.tile_columns)
        self.right = _Feed(product.right, blocks.right, self.depth, self.columns, block, dtype)
        self.sums = Block.of(planes, blocks.rows, blocks.columns, dtype)

    def emit(self, flops: int) -> None:
        product, problem, splits = self.product, self.problem, self.blocks.splits
        self.left.prepare(self.recipe, product.name)
        self.right.prepare(self.recipe, product.name)
        has_parts = bool(product.result.formula.reductions)
        blocks_per_task = max(problem.grain // self.rows.size, 1) if has_parts else 1
        counts = (splits, problem.batches, self.columns.count, ceil_div(self.rows.count, blocks_per_task))

        with self.recipe.kernel(product.name + DEBUG(self), math.prod(counts), flops) as k:
            split, batch, column_block, row_group = k.task_parts(*counts)
            columns = self.columns.span(k, column_block)
            first = row_group * blocks_per_task
            if has_parts:
                stop = k.least((first + blocks_per_task) * self.rows.size, problem.rows)
                for part in k.loop(
                    first * self.rows.size // problem.grain, (stop + problem.grain - 1) // problem.grain
                ):
                    product.result.clear(k, batch, columns, part)
            sums = partial(self.sums.at, k.scratch(self.sums.size, product.dtype))
            for row_block in _steps(k, first, blocks_per_task, self.rows.count):
                self._sum_over_depth(k, split, batch, row_block, column_block, sums)
                rows, result_batch = self.rows.span(k, row_block), split * problem.batches + batch
                product.result.drain(k, result_batch, rows, columns, sums, lambda row: row // problem.grain)

    def _sum_over_depth(
        self, k: Kernel, split: Index, batch: Index, row_block: Index, column_block: Index, sums: Place
    ) -> None:
        is_transposed = self.product.left_is_transposed
        per_split = ceil_div(self.depth.count, self.blocks.splits)
        rows, columns = self.rows.span(k, row_block), self.columns.span(k, column_block)
        for depth_block in _steps(k, split * per_split, per_split, self.depth.count):
            left = self.left.fetch(k, batch, *((depth_block, row_block) if is_transposed else (row_block, depth_block)))
            right = self.right.fetch(k, batch, depth_block, column_block)
            depth, accumulate = self.depth.span(k, depth_block).length, depth_block - split * per_split
            for plane in k.loop(self.problem.planes):
                for column in k.loop(0, columns.length, self.tile_columns):
                    for row in k.loop(0, rows.length, self.tile_rows):
                        k.call(
                            self._micro_kernel(k, rows.length - row, columns.length - column),
                            left(plane, 0, row) if is_transposed else left(plane, row, 0),
                            right(plane, 0, column),
                            sums(plane, row, column),
                            self.sums.row_stride,
                            depth,
                            accumulate,
                        )

    def _micro_kernel(self, k: Kernel, rows_left: Index, columns_left: Index) -> Register:
        """The address of the largest micro-kernel that fits. Each remainder that can come up has its own."""
        lanes = self.problem.lanes
        left_strides = self.left.strides[::-1] if self.product.left_is_transposed else self.left.strides
        address = None
        for vectors in sorted({ceil_div(columns, lanes) for columns in self.columns.pieces(self.tile_columns)}):
            for rows in self.rows.pieces(self.tile_rows):
                form = MicroKernel(self.product.dtype, lanes, rows, vectors, left_strides, self.right.strides[0])
                this = k.argument(self.recipe.compiler.load(form.text()))
                fits = (k.index(rows_left) >= rows) & (k.index(columns_left) > (vectors - 1) * lanes)
                address = this if address is None else k.select(fits, this, address)
        assert address is not None
        return address


def _steps(k: Kernel, first: Index, count: int, limit: int) -> Iterator[Index]:
    """`count` numbers from `first`, but none from `limit` on."""
    for step in k.loop(count if limit % count == 0 or count == 1 else k.least(limit - first, count)):
        yield first + step


def DEBUG(t):
    import os

    b, p = t.blocks, t.problem
    return (
        f" [{p.rows}x{p.columns}x{p.depth} b{b.rows}x{b.columns}x{b.depth} v{b.tile_vectors} s{b.splits} {b.left.name[0]}{b.right.name[0]} est{b.cycles / 2.6e6:.2f}]"
        if os.environ.get("LDBG")
        else ""
    )
