"""Tiles: the matrices in scratch that attention works on, and how they are packed, transposed and multiplied.

A task owns up to `COLUMNS` positions of one sequence, which lie along the lanes of its vectors. It goes through the
other sequence `ROWS` positions at a time, and through its own in panels as wide as the GEMM micro-kernel. Rows and
lanes beyond the end of a sequence hold garbage, which is computed with but reaches no result. So no remainder needs
code of its own.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.units import fma_unit
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer, Register
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import BlockLayout, Span
from lionet._engine.devices.cpu.kernels.gemm.microkernel import MR_MULTIPLE, MicroKernel, PrefetchRate, mr_by_width
from lionet._engine.devices.cpu.kernels.gemm.operands import transposed
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import LoopBody

ROWS = 4 * MR_MULTIPLE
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


class Tile(NamedTuple):
    start: Pointer
    strides: tuple[int, int]

    def at(self, row: Index, column: Index) -> Pointer:
        return self.start.moved(row * self.strides[0], column * self.strides[1])

    def holding(self, row: Index, column: Index) -> "Tile":
        """The same memory, as the part of a larger matrix that begins at that index."""
        return Tile(self.at(-row, -column), self.strides)

    @property
    def T(self) -> "Tile":
        return Tile(self.start, self.strides[::-1])


class Tiles:
    """Emits the work on tiles of one type. A tile and the matrix that it is a part of share their indices."""

    def __init__(self, lowered: Lowered, k: Kernel, dtype: DType, batch: Sequence[Index]) -> None:
        self.k, self.dtype, self.batch = k, dtype, batch
        self.lanes = lowered.target.lanes(dtype)
        self.mr = mr_by_width(lowered.target)[PANEL_VECTORS]
        self.nr = PANEL_VECTORS * self.lanes
        self._unit, self._compiler = fma_unit(dtype), lowered.compiler

    def new(self, rows: int, columns: int) -> Tile:
        """With room for the rows and columns by which a micro-kernel or a transposition overruns."""
        layout = BlockLayout.of(1, rows + max(self.lanes, self.mr), round_up(columns, self.nr), self.dtype)
        return Tile(self.k.scratch(layout.size, self.dtype), (layout.row_stride, 1))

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

    def unpack(self, tile: Tile, output: LoopBody, rows: Span, scale: Register | None = None) -> None:
        for row, column, at in self.elements(rows, Span(0, output.shape[-1])):
            x = tile.at(row, column).load(self.lanes)
            loop_bodies.write(self.k, output, at, [x if scale is None else x * scale])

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
        """c = a @ b, or c += a @ b, for the panel that begins at `column`."""
        left_over = rows.length % self.mr if isinstance(rows.length, int) else 0

        def call(row: Index, mr: int) -> None:
            no_prefetch = PrefetchRate(0, 0, 0, 0)
            kernel = MicroKernel(self._unit, self.lanes, mr, PANEL_VECTORS, a.strides, b.strides[0], no_prefetch)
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
            self._call(_product_without_zeros(self.dtype, self.nr), "the masked product of tiles", *arguments)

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
def _product_without_zeros(dtype: DType, columns: int) -> str:
    """C += A x B without the terms that have a factor of zero. It adds in the micro-kernel's order, for the same bits.

    void (a, b, c, a's row stride, a's column stride, ldb, ldc, rows, terms)
    """
    k = IRBuilder()
    a, b, c = (k.pointer_parameter(dtype) for _ in range(3))
    row_stride, term_stride, ldb, ldc, rows, terms = (k.integer_parameter() for _ in range(6))
    for row in k.loop(rows):
        total = k.variable(k.constant(0, IRType.of(dtype, columns)))
        for term in k.loop(terms):
            x, y = a.moved(row * row_stride, term * term_stride).load().splat(columns), (b + term * ldb).load(columns)
            total.set(k.select(x.equals(0) | y.equals(0), total.get(), k.fma(y, x, total.get())))
        (c + row * ldc).store(total.get() + (c + row * ldc).load(columns))
    return k.text()
