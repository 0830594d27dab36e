"""Tiles: the matrices in scratch that attention works on, and how they are packed, transposed and multiplied.

A task owns up to `COLUMNS` positions of one sequence, which lie along the lanes of its vectors. It goes through the
other sequence `ROWS` positions at a time, and through its own in panels as wide as the GEMM micro-kernel. Rows and
lanes beyond the end of a sequence hold garbage, which is computed with but reaches no result. So no remainder needs
code of its own.

Tiles hold numbers of the working type. For a bfloat16 unit, each operand of a product is first copied into pairs.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE
from lionet._engine.devices.cpu.codegen.units import Unit
from lionet._engine.devices.cpu.codegen.values import INT16, Index, IRType, Number, Pointer, Register
from lionet._engine.devices.cpu.kernels import bfloat16, loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import BlockLayout, Span
from lionet._engine.devices.cpu.kernels.elementwise import stored_as
from lionet._engine.devices.cpu.kernels.gemm.microkernel import MR_MULTIPLE, MicroKernel, PrefetchRate, mr_by_width
from lionet._engine.devices.cpu.kernels.gemm.operands import transposed
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import LoopBody

ROWS = 6 * MR_MULTIPLE
COLUMNS = 256
FEWEST_COLUMNS = 64  # for which packing the rows pays
PANEL_VECTORS = 2
WIDEST_PANEL = 32  # elements, on any target
PREFETCH_ROWS = 8


def block_size(length: int, wanted_blocks: int) -> int:
    """How many positions of a sequence each task owns."""
    blocks = max(ceil_div(length, COLUMNS), min(wanted_blocks, ceil_div(length, FEWEST_COLUMNS)))
    return round_up(ceil_div(length, blocks), WIDEST_PANEL)


def spans(k: Kernel, start: Index, stop: Index, size: Index, step: Index | None = None) -> Iterator[Span]:
    """A loop over pieces of `size` positions, of which the last may be shorter."""
    for first in k.loop(start, stop, size if step is None else step):
        yield Span(first, k.min(stop - first, size))


def interleaved(function: Callable[[Register], Register], first: Register, second: Register) -> list[Register]:
    """An element-wise function of two vectors, with their instructions in turns. That hides their latency."""
    lanes = first.type.lanes
    both = function(first.shuffled(second, range(2 * lanes)))
    return [both.shuffled(both, range(start, start + lanes)) for start in (0, lanes)]


class Tile(NamedTuple):
    start: Pointer
    strides: tuple[int, int]
    shape: tuple[int, int]  # the most that it holds

    def at(self, row: Index, column: Index) -> Pointer:
        return self.start.moved(row * self.strides[0], column * self.strides[1])

    def holding(self, row: Index, column: Index) -> "Tile":
        """The same memory, as the part of a larger matrix that begins at that index."""
        return self._replace(start=self.at(-row, -column))

    @property
    def T(self) -> "Tile":
        return Tile(self.start, self.strides[::-1], self.shape[::-1])


class Tiles:
    """Emits the work on tiles of one type. A tile and the matrix that it is a part of share their indices."""

    def __init__(self, lowered: Lowered, k: Kernel, unit: Unit, batch: Sequence[Index]) -> None:
        self.k, self.unit, self.dtype, self.batch = k, unit, unit.accumulator, batch
        self.lanes = lowered.target.lanes(self.dtype)
        self.mr = mr_by_width(lowered.target, unit)[PANEL_VECTORS]
        self.nr = PANEL_VECTORS * self.lanes
        self._compiler = lowered.compiler

    def new(self, rows: int, columns: int, dtype: DType | None = None, interleave: int = 1) -> Tile:
        """With room for the rows and columns by which a micro-kernel or a transposition overruns."""
        stored, height = self.dtype if dtype is None else stored_as(dtype), rows + max(self.lanes, self.mr)
        layout = BlockLayout.of(1, height, round_up(columns, self.nr), stored, interleave=interleave)
        return Tile(self.k.scratch(layout.size, stored), (layout.row_stride, interleave), (rows, columns))

    def as_a(self, tile: Tile, rows: Span, terms: Span) -> Tile:
        """A part of a tile, as the unit takes the left operand of a product."""
        return self._narrowed(tile, rows, terms, 1)

    def as_b(self, tile: Tile, terms: Span, columns: Span) -> Tile:
        """The same for the right operand, or for the transpose of the left one."""
        return self._narrowed(tile, terms, columns, self.unit.interleave)

    def _narrowed(self, tile: Tile, rows: Span, columns: Span, interleave: int) -> Tile:
        if self.unit.operand == self.dtype:
            return tile
        narrow = self.new(*tile.shape, self.unit.operand, interleave).holding(rows.start, columns.start)
        for row in self.k.loop(rows.start, rows.stop, interleave):
            for column in self.k.loop(columns.start, columns.stop, self.lanes):
                vectors = [tile.at(row + each, column).load(self.lanes) for each in range(interleave)]
                narrow.at(row, column).store(bfloat16.paired(*vectors) if interleave > 1 else bfloat16.narrow(*vectors))
        return narrow

    def vector(self, number: float, lanes: int | None = None) -> Register:
        return self.k.constant(number, IRType.of(self.dtype, lanes or self.lanes))

    def fill(self, tile: Tile, rows: Span, columns: Span, number: float) -> None:
        for row in self.k.loop(rows.start, rows.stop):
            for column in self.k.loop(columns.start, columns.stop, self.nr):
                tile.at(row, column).store(self.vector(number, self.nr))

    def elements(self, rows: Span, columns: Span) -> Iterator[tuple[Index, Index, At]]:
        """A loop over the vectors of a part of this task's matrices."""
        for row in [rows.start] if rows.length == 1 else self.k.loop(rows.start, rows.stop):
            for offset, mask in self.k.vectors(columns.length, self.lanes):
                column = columns.start + offset
                yield row, column, At([*self.batch, row, column], self.lanes, mask)

    def pack(self, body: LoopBody, tile: Tile, rows: Span, columns: Span | None = None, scale: float = 1) -> Register:
        """Copy whole rows, or some `columns` of them. Gives whether any of the numbers is not finite."""
        k, integer = self.k, dtypes.int32 if self.dtype == dtypes.float32 else dtypes.int64
        nan_bits = k.variable(self.vector(0).bits_as(integer))
        for row, column, at in self.elements(rows, columns or Span(0, body.shape[-1])):
            x = self.read_ahead(body, at)
            x = x if scale == 1 else x * scale
            tile.at(row, column).store(x)
            nan_bits.set(nan_bits.get() | (x - x).or_zero(at.mask).bits_as(integer))
        return nan_bits.get().differs(0).any()

    def read_ahead(self, body: LoopBody, at: At) -> Register:
        """Read a vector, and prefetch the one some rows further on: the processor does not, if rows lie far apart."""
        *batch, row, column = at.start
        loop_bodies.prefetch(self.k, body, at._replace(start=[*batch, row + PREFETCH_ROWS, column]))
        return loop_bodies.read(self.k, body, at)

    def row_pairs(self, rows: Span, panel: Span, upcoming: Iterable[LoopBody]) -> Iterator[tuple[Index, Index]]:
        """A loop over two rows at a time, which may overrun. Each panel's prefetches a share of the next tiles."""
        turn = panel.start // self.nr
        for row in self.k.loop(rows.start, rows.stop, 2):
            for body in upcoming:
                column = turn // 2 * (CACHE_LINE // body.dtype.itemsize) % max(body.shape[-1], 1)
                loop_bodies.prefetch(self.k, body, At([*self.batch, row + (ROWS + turn % 2), column], 1))
            yield row, row + 1

    def unpack(self, tile: Tile, output: LoopBody, rows: Span, scale: Number = 1) -> None:
        for row, column, at in self.elements(rows, Span(0, output.shape[-1])):
            x = tile.at(row, column).load(self.lanes)
            loop_bodies.write(self.k, output, at, [x if scale == 1 else x * scale])

    def read(self, body: LoopBody, row: Index) -> Register:
        """The one number that a body (..., rows, 1) has for a row."""
        return loop_bodies.read(self.k, body, At([*self.batch, row, 0], 1))

    def write(self, output: LoopBody, row: Index, number: Register) -> None:
        loop_bodies.write(self.k, output, At([*self.batch, row, 0], 1), [number])

    def transpose(self, source: Tile, target: Tile, rows: Span, columns: Span) -> None:
        """`rows` and `columns` are those of the source."""
        from_, to = source.at(rows.start, columns.start), target.at(columns.start, rows.start)
        arguments = from_, source.strides[0], to, target.strides[0], rows.length, columns.length
        self._call(_transposition(self.dtype, self.lanes), "the transposition of a tile", *arguments)

    def multiply(
        self, a: Tile, b: Tile, c: Tile, rows: Span, terms: Span, column: Index, *, accumulate: bool = False
    ) -> None:
        """c = a @ b, or c += a @ b, for the panel that begins at `column`. See `as_a` and `as_b`."""
        left_over = rows.length % self.mr if isinstance(rows.length, int) else 0

        def call(row: Index, mr: int) -> None:
            no_prefetch = PrefetchRate(0, 0, 0, 0)
            kernel = MicroKernel(self.unit, self.lanes, mr, PANEL_VECTORS, a.strides, b.strides[0], no_prefetch)
            operands = a.at(row, terms.start), b.at(terms.start, column), c.at(row, column)
            arguments = *operands, c.strides[0], terms.length, int(accumulate), *[0] * len(no_prefetch)
            self._call(kernel.text(), "the GEMM micro-kernel", *arguments)

        for row in self.k.loop(rows.start, rows.stop - left_over, self.mr):
            call(row, self.mr)
        if left_over:
            call(rows.stop - left_over, left_over)

    def add_weighted(
        self, a: Tile, b: Tile, c: Tile, rows: Span, terms: Span, column: Index, *, non_finite: Register
    ) -> None:
        """c += a @ b, where the zeros of one operand mask the other's numbers, even if some are `non_finite`."""
        with self.k.when(~non_finite):
            self.multiply(a, b, c, rows, terms, column, accumulate=True)
        with self.k.when(non_finite, unlikely=True):
            operands = a.at(rows.start, terms.start), b.at(terms.start, column), c.at(rows.start, column)
            arguments = *operands, *a.strides, b.strides[0], c.strides[0], rows.length, terms.length
            self._call(_product_without_zeros(self.unit, self.lanes), "the masked product of tiles", *arguments)

    def _call(self, text: str, title: str, *arguments: Index | Pointer) -> None:
        code = self._compiler.add(text, title)
        self.k.call(self.k.argument(code, key=code), *arguments)


@functools.cache
def _transposition(dtype: DType, lanes: int) -> str:
    """void (source, its row stride, target, its row stride, rows, columns), in whole squares."""
    k = IRBuilder()
    source, source_stride = k.pointer_parameter(dtype), k.integer_parameter()
    target, target_stride = k.pointer_parameter(dtype), k.integer_parameter()
    rows, columns = k.integer_parameter(), k.integer_parameter()
    for row in k.loop(0, rows, lanes):
        for column in k.loop(0, columns, lanes):
            from_, to = source.moved(row * source_stride, column), target.moved(column * target_stride, row)
            square = [(from_ + source_stride * step).load(lanes) for step in range(lanes)]
            for step, vector in enumerate(transposed(square)):
                (to + target_stride * step).store(vector)
    return k.text()


@functools.cache
def _product_without_zeros(unit: Unit, lanes: int) -> str:
    """C += A x B without the terms that have a factor of zero. It adds in the micro-kernel's order, for the same bits.

    void (a, b, c, a's row stride, a's column stride, ldb, ldc, rows, terms)
    """
    k, step = IRBuilder(), unit.interleave
    a, b, c = (k.pointer_parameter(stored_as(dtype)) for dtype in (unit.operand, unit.operand, unit.accumulator))
    row_stride, term_stride, ldb, ldc, rows, terms = (k.integer_parameter() for _ in range(6))
    lane = bfloat16.PAIR if step > 1 else unit.operand
    for row in k.loop(rows):
        for column in k.loop(0, PANEL_VECTORS * lanes, lanes):
            total = k.variable(k.constant(0, IRType.of(unit.accumulator, lanes)))
            for term in k.loop(0, terms, step):
                x = a.moved(row * row_stride, term * term_stride).to(lane).load().splat(lanes)
                y = b.moved(term * ldb, column * step).to(lane).load(lanes)
                if step > 1:  # an odd last term has half a pair
                    x = k.select(k.index(term + 1) < terms, x, x & 0xFFFF)
                total.set(unit.multiply_add(_unless_zero(y, x), _unless_zero(x, y), total.get()))
            sums = c.moved(row * ldc, column)
            sums.store(total.get() + sums.load(lanes))
    return k.text()


def _unless_zero(x: Register, factor: Register) -> Register:
    """`x`, with zeros where `factor` has them. They are numbers, or pairs of bfloat16."""
    if x.type.is_float:
        return x.or_zero(factor.differs(0))
    return x.reinterpreted(INT16).or_zero((factor.reinterpreted(INT16) << 1).differs(0)).reinterpreted(bfloat16.PAIR)
