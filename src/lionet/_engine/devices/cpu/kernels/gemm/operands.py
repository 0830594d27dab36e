"""The interfaces of a GEMM's operands (packing) and output (epilogue), and their implementation for plain matrices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.core.sizes import is_multiple, is_static
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Mask, Pointer, Register
from lionet._engine.devices.cpu.kernels import bfloat16, loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import BlockView, Span
from lionet._engine.devices.cpu.kernels.gemm.prefetch import PrefetchLists
from lionet._engine.devices.cpu.kernels.loop_bodies import At, index_along
from lionet._engine.devices.cpu.kernels.lowered import Kernel, unravel
from lionet._engine.graph.loop_body import LoopBody

ROW_UNROLL = 4
UNROLLED_COST = 6

NaiveDot: TypeAlias = Callable[[At], Register]  # computes a vector of the result from its terms alone


class MatrixBatch(ABC):
    """For each of `batches`, `planes` matrices that are handled a row of vectors at a time.

    They need not exist in memory: they may be an image's im2col matrix, or its Winograd tiles.
    """

    body: LoopBody
    batches: int
    planes = 1
    rows: int
    columns: int

    def __init__(self, body: LoopBody, lanes: int) -> None:
        self.body = body
        self.lanes = lanes

    @property
    def cycles(self) -> float:
        """Roughly what one vector of one plane costs, apart from waiting for memory."""
        return 1.5 + 0.75 * self.body.cost

    @property
    def nbytes(self) -> int:
        """The memory that one pass over all the matrices reads or writes."""
        body = self.body
        return sum(body.span(each) * each.dtype.itemsize for each in body.accesses() if each.slot is not None)

    @abstractmethod
    def prefetch(self, k: Kernel, batch: Index, rows: Span, columns: Span, prefetches: PrefetchLists) -> None:
        """Add the cache lines of a block, or most of them, to the prefetch lists."""

    def prefetch_bytes(self, rows: int, columns: int) -> int:
        return rows * columns * sum(each.dtype.itemsize for each in set(self.body.streams()))


class GemmOperand(MatrixBatch):
    algorithm = "GEMM"  # as LIONET_DEBUG=plan names a GEMM with this A
    row_step = 16  # a good number of rows to pack at a time

    def overrun(self, columns: int) -> int:
        """How much more room `pack` needs in the rows of blocks of this width, which are whole vectors anyway."""
        return 0

    @abstractmethod
    def pack(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        """Write a block to `view`, counting from its corner. A whole vector may be written where a row ends."""

    def in_place_strides(self) -> tuple[int, int] | None:
        """If the matrix can be read where it lies: its strides from row to row and from column to column."""
        return None

    def origin(self, k: Kernel, batch: Index, row: Index, column: Index) -> Pointer:
        raise NotImplementedError


class GemmOutput(MatrixBatch):
    @abstractmethod
    def apply_epilogue(
        self, k: Kernel, batch: Index, rows: Span, columns: Span, acc: BlockView, part_rows: int, naive: NaiveDot | None
    ) -> None:
        """Run the epilogue on the finished block in `acc`.

        With `naive`, whatever a NaN or infinity may have reached is first computed again by it.
        """

    @property
    def written_fraction(self) -> float:
        """Of the bytes that the epilogue touches."""
        streams = set(self.body.streams())
        written = sum(each.dtype.itemsize for each in streams if self.body.stores_to(each))
        return written / max(sum(each.dtype.itemsize for each in streams), 1)

    @abstractmethod
    def with_body(self, body: LoopBody) -> "GemmOutput":
        """The same output with another epilogue of the same shape, but for any number of batches."""

    def clear(self, k: Kernel, batch: Index, columns: Span, part: Index) -> None:
        """Start a partial result of the epilogue's reductions, which keep only the batch and the columns."""
        middle = [0] * (len(self.body.shape) - 2)
        for column, mask in k.vectors(columns.length, self.lanes, columns.tail):
            loop_bodies.clear(k, self.body, At([batch, *middle, columns.start + column], self.lanes, mask), part)


def runs(k: Kernel, span: Span, period: int, total: int) -> Iterator[tuple[Index, Index, Index]]:
    """Go through a span of `total` positions in runs that do not cross a multiple of `period`.

    For each: which period it lies in, and its start and stop within that period.
    """
    if is_static(total - period) and total <= period:
        yield 0, span.start, span.stop
        return
    if isinstance(span.length, int) and span.length == total:
        for which in k.loop(total // period):
            yield which, 0, period
        return
    for which in k.loop(span.start // period, (span.stop + period - 1) // period):
        yield which, k.max(span.start - which * period, 0), k.min(span.stop - which * period, period)


class Matrix(GemmOperand, GemmOutput):
    """A loop body whose first `batch_axes` axes are the batch, whose last is the columns, and the rest the rows."""

    def __init__(self, body: LoopBody, lanes: int, batch_axes: int = 1) -> None:
        super().__init__(body, lanes)
        self.batch_axes = range(batch_axes)
        self.row_axes = range(batch_axes, len(body.shape) - 1)
        self.batches = math.prod(body.shape[:batch_axes])
        self.rows = math.prod(body.shape[batch_axes:-1])
        self.columns = body.shape[-1]
        self.is_transposed = is_column_major(body)

    def with_body(self, body: LoopBody) -> "Matrix":
        return Matrix(body, self.lanes, len(body.shape) - len(self.row_axes) - 1)

    @property
    def cycles(self) -> float:
        return super().cycles + (4 if self.is_transposed else 0)

    def _index(self, batch: Index, row: Index) -> list[Index]:
        return [*index_along(self.body, self.batch_axes, batch), *index_along(self.body, self.row_axes, row)]

    def in_place_strides(self) -> tuple[int, int] | None:
        body, access = self.body, self.body.plain
        if access is None or not body.can_merge(self.row_axes):
            return None
        row_strides = [access.strides[axis] for axis in self.row_axes if body.shape[axis] > 1]
        return row_strides[-1] if row_strides else 0, access.strides[-1]

    def origin(self, k: Kernel, batch: Index, row: Index, column: Index) -> Pointer:
        assert self.body.plain is not None
        return loop_bodies.locate(k, self.body, self.body.plain, [*self._index(batch, row), column])

    def prefetch(self, k: Kernel, batch: Index, rows: Span, columns: Span, prefetches: PrefetchLists) -> None:
        body = self.body
        is_whole = isinstance(columns.length, int) and columns.length == self.columns
        if self.is_transposed:
            for index, start, stop, _ in self._row_runs(k, batch, rows):
                for column in k.loop(columns.start, columns.stop):
                    prefetches.add(body, [*index, start, column], stop - start, axis=-2)
        elif is_whole and body.has_merged_streams(*self.row_axes, len(body.shape) - 1):
            prefetches.add(body, [*self._index(batch, rows.start), 0], rows.length * self.columns)
        else:
            for row in k.loop(rows.start, rows.stop):
                prefetches.add(body, [*self._index(batch, row), columns.start], columns.length)

    def _row_runs(self, k: Kernel, batch: Index, rows: Span) -> Iterator[tuple[list[Index], Index, Index, Index]]:
        """Runs along the last axis of the rows: the index before it, start, stop, and the row where it is 0."""
        body, period = self.body, self.body.shape[-2]
        batch_index = index_along(body, self.batch_axes, batch)
        for which, start, stop in runs(k, rows, period, self.rows):
            yield [*batch_index, *index_along(body, self.row_axes[:-1], which)], start, stop, which * period

    def pack(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        if self.is_transposed:
            self._pack_transposed(k, batch, rows, columns, view)
            return
        for row in k.loop(0, rows.length, view.interleave):
            group = [row, k.min(row + 1, rows.length - 1)][: view.interleave]  # an odd last row is paired with itself
            indices = [self._index(batch, rows.start + each) for each in group]
            for column, mask in k.vectors(columns.length, self.lanes, columns.tail):
                places = (At([*index, columns.start + column], self.lanes, mask) for index in indices)
                vectors = [loop_bodies.read(k, self.body, at) for at in places]
                view.store(row, column, bfloat16.paired(*vectors) if view.interleave > 1 else vectors[0])

    def _pack_transposed(self, k: Kernel, batch: Index, rows: Span, columns: Span, view: BlockView) -> None:
        """Whole squares are transposed in registers, if the loop body is short enough to unroll over the columns.

        Interleaved rows are read and transposed as pairs, unless a pair may lie across two runs.
        """
        body, lanes, is_short = self.body, self.lanes, self.body.cost <= UNROLLED_COST
        group = view.interleave if len(self.row_axes) == 1 or is_multiple(body.shape[-2], view.interleave) else 1
        height = lanes * group
        for index, start, stop, row_zero in self._row_runs(k, batch, rows):
            edge = stop - (stop - start) % height if is_short else start
            for column in k.loop(0, columns.length, lanes):
                for row in k.loop(start, edge, height) if is_short else ():
                    origin = [*index, row, columns.start + column]
                    vectors = [_read_column(k, body, origin, each, lanes, group) for each in range(lanes)]
                    for offset, vector in enumerate(transposed(vectors)):
                        view.store(row_zero + row - rows.start + offset * group, column, vector)
                for row in k.loop(edge, stop, height):
                    square = read_square(k, body, [*index, row, columns.start + column], stop - row, lanes, group=group)
                    for step in k.loop(0, k.min(stop - row, height), group):
                        vector = (square + step * (lanes // group)).load(lanes)
                        view.store(row_zero + row + step - rows.start, column, vector)

    def apply_epilogue(
        self, k: Kernel, batch: Index, rows: Span, columns: Span, acc: BlockView, part_rows: int, naive: NaiveDot | None
    ) -> None:
        if naive:
            self._fix_non_finite(k, batch, rows, columns, acc, naive)
        width = 2 if loop_bodies.has_long_chains(self.body) else 1
        for first, count in self._row_groups(k, rows):
            indices = [self._index(batch, rows.start + first + row) for row in range(count)]
            for column, lanes, mask in k.wide_vectors(columns.length, self.lanes, columns.tail, width):
                origin = At([*indices[0], columns.start + column], lanes, mask)
                with loop_bodies.writing(k, self.body, origin, (rows.start + first) // part_rows) as write:
                    for row, index in enumerate(indices):
                        write([*index, columns.start + column], [acc(0, first + row, column).load(lanes)])

    def _fix_non_finite(
        self, k: Kernel, batch: Index, rows: Span, columns: Span, acc: BlockView, naive: NaiveDot
    ) -> None:
        """A NaN or infinity in an operand reaches a whole row or column of the block, so the first of each shows it."""
        first_row, first_column = (k.variable(k.constant(0, IRType.of(acc(0, 0, 0).dtype, n))) for n in (self.lanes, 1))
        for column, mask in k.vectors(columns.length, self.lanes, columns.tail):
            first_row.set(first_row.get() + acc(0, 0, column).load(self.lanes).or_zero(mask))
        for row in k.loop(rows.length):
            first_column.set(first_column.get() + acc(0, row, 0).load())
        with k.when((~(first_row.get() + first_column.get()).is_finite()).any(), unlikely=True):
            for row in k.loop(rows.length):
                index = [batch, *unravel(k.pinned(rows.start + row), self.body.shape[1:-1])]
                for column in k.loop(0, columns.length, self.lanes):
                    sums, mask = acc(0, row, column), k.first_lanes(columns.length - column, self.lanes)
                    with k.when((~sums.load(self.lanes).is_finite()).any(mask)):
                        sums.store(naive(At([*index, columns.start + column], self.lanes, mask)))

    def _row_groups(self, k: Kernel, rows: Span) -> Iterator[tuple[Index, int]]:
        """Reductions sum a few rows in registers. Blocks start at multiples of that, so the groups never vary."""
        size = ROW_UNROLL if self.body.reductions else 1
        is_even = is_multiple(self.rows, size)
        left_over = 0 if is_even else rows.length % size
        for first in k.loop(0, rows.length - left_over, size):
            yield first, size
        if not is_even:
            for first in k.loop(rows.length - left_over, rows.length):
                yield first, 1


def is_column_major(body: LoopBody) -> bool:
    """Whether a loop body's elements lie side by side along its last axis but one, and not along its last."""
    streams = body.streams()
    return bool(streams) and all(each.strides[-2] == 1 and each.strides[-1] not in (0, 1) for each in streams)


def read_square(
    k: Kernel,
    body: LoopBody,
    origin: list[Index],
    rows: Index,
    lanes: int,
    square: Pointer | None = None,
    group: int = 1,
) -> Pointer:
    """Read `lanes` columns, each a vector of up to `lanes` rows, and give them transposed: as rows, in scratch.

    With a `group` of 2, each lane holds a pair of rows.
    """
    square = square or k.scratch(lanes * lanes, bfloat16.PAIR if group > 1 else dtypes.working(body.dtype))
    mask = k.first_lanes(rows, lanes * group)
    for step in k.loop(lanes):
        (square + step * lanes).store(_read_column(k, body, origin, step, lanes, group, mask))
    for step, vector in enumerate(transposed([(square + step * lanes).load(lanes) for step in range(lanes)])):
        (square + step * lanes).store(vector)
    return square


def _read_column(
    k: Kernel, body: LoopBody, origin: list[Index], step: Index, lanes: int, group: int, mask: Mask = None
) -> Register:
    *index, first = origin
    column = k.min(first + step, body.shape[-1] - 1)  # past the last column, any valid one will do
    vector = loop_bodies.read(k, body, At([*index, column], lanes * group, mask, axis=-2))
    return bfloat16.narrow(vector).reinterpreted(bfloat16.PAIR) if group > 1 else vector


def transposed(vectors: list[Register]) -> list[Register]:
    """Swap the off-diagonal quarters of the square, then those of its quarters, and so on."""
    lanes = len(vectors)
    vectors, half = list(vectors), lanes // 2
    while half:
        low = [lanes + lane - half if lane & half else lane for lane in range(lanes)]
        high = [lanes + lane if lane & half else lane + half for lane in range(lanes)]
        for upper in (row for row in range(lanes) if not row & half):
            a, b = vectors[upper], vectors[upper + half]
            vectors[upper], vectors[upper + half] = a.shuffled(b, low), a.shuffled(b, high)
        half //= 2
    return vectors
