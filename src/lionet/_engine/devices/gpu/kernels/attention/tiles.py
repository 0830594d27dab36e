"""The tiles of flash attention, and the two products that a work-group computes on them.

A work-group owns some rows of the score matrix, and goes through its columns a tile at a time. Each thread keeps a
block of the tile, and a block of each result, in registers. Operands pass through local memory in square slices, so
it takes the same few kilobytes at any depth.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.gemm import PADDING
from lionet._engine.devices.gpu.kernels.lowered import GpuTarget
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import LoopBody

VECTOR = 4  # adjacent elements, which a thread reads from local memory in one instruction
MAX_BLOCK_BYTES = 136 * 4  # of a thread's blocks, which leaves half of CUDA's 255 registers for operands and addresses
FLAG_BYTES = 16


class ScoreTile(NamedTuple):
    row_threads: int
    rows_per_thread: int
    columns_per_thread: int
    lanes: int = 16  # the threads that share a row

    @property
    def rows(self) -> int:
        return self.row_threads * self.rows_per_thread

    @property
    def columns(self) -> int:
        return self.lanes * self.columns_per_thread

    @property
    def threads(self) -> int:
        return self.row_threads * self.lanes

    @property
    def summary(self) -> str:
        return f"tiles of {self.rows} x {self.columns}, {self.rows_per_thread} x {self.columns_per_thread} a thread"

    def fits(self, target: GpuTarget, dtype: DType) -> bool:
        elements = (self.rows + self.columns) * (self.columns + PADDING) + self.rows * self.lanes
        return self.threads <= target.max_threads and elements * dtype.itemsize + FLAG_BYTES <= target.local_bytes


# From the best to the least demanding.
TILES = (
    *(ScoreTile(8, 8, 4), ScoreTile(16, 4, 4), ScoreTile(8, 4, 4), ScoreTile(16, 2, 4), ScoreTile(16, 1, 4)),
    *(ScoreTile(16, 2, 2), ScoreTile(16, 1, 2), ScoreTile(2, 1, 2)),
)
# It has one thread: PoCL 3.1 turns several into loops between the barriers, and its optimiser then gives wrong results.
FOR_CPUS = ScoreTile(1, 4, 16, lanes=1)


def can_run_on(target: GpuTarget) -> bool:
    return TILES[-1].fits(target, dtypes.float64)


def choose_tile(target: GpuTarget, dtype: DType, rows: int, widths: Sequence[int], blocks: int) -> ScoreTile:
    """For a kernel that keeps `blocks` tiles of scores in registers, and a result of each of the `widths`."""

    def suits(tile: ScoreTile) -> bool:
        columns = blocks * tile.columns_per_thread + sum(ceil_div(width, tile.lanes) for width in widths)
        in_registers = tile.rows_per_thread * columns * dtype.itemsize <= MAX_BLOCK_BYTES
        return tile.rows_per_thread == 1 or (in_registers and tile.rows < 2 * rows)

    return FOR_CPUS if target.is_cpu else next(tile for tile in TILES if suits(tile) and tile.fits(target, dtype))


class Block(NamedTuple):
    """A thread's sums for one slice of a result's columns: a few adjacent ones in each of its rows."""

    array: str
    start: int
    columns: int


class TileGroup:
    """Indices beyond an edge are clamped to it, so that loads need no branches. Their weights must be made zero."""

    def __init__(
        self, k: GpuKernel, tile: ScoreTile, dtype: DType, batch: Sequence[str], first_row: str, shape: tuple[int, int]
    ) -> None:
        """`shape` is the number of rows and of columns in the whole score matrix."""
        self.k, self.tile, self.batch, self.first_row, self.shape = k, tile, batch, first_row, shape
        self.kind = elementwise.kind(dtype)
        self._unrolls = tile != FOR_CPUS  # for blocks in registers. On a CPU that would only take long to compile
        self.lane, self._row_thread = k.let(f"THREAD % {tile.lanes}"), k.let(f"THREAD / {tile.lanes}")
        self._left, self._right = (
            k.array(self.kind, lines, tile.columns + PADDING, shared=True) for lines in (tile.rows, tile.columns)
        )
        self._partials = k.array(self.kind, tile.rows, tile.lanes, shared=True)
        flags = k.array("idx", 2, shared=True)
        self._vote, self._has_non_finite = f"{flags}[0]", f"{flags}[1]"
        with k.when("THREAD == 0"):
            k.do(f"{self._vote} = -1")
            k.do(f"{self._has_non_finite} = 0")

    # A thread's rows and columns

    @contextmanager
    def rows(self) -> Iterator[str]:
        with self.k.loop(self.tile.rows_per_thread, unroll=self._unrolls) as i:
            yield i

    @contextmanager
    def columns(self, count: int | None = None) -> Iterator[str]:
        with self.k.loop(count or self.tile.columns_per_thread, unroll=self._unrolls) as j:
            yield j

    def row(self, i: str) -> str:
        return self.k.let(f"{self.first_row} + {self._row_in_tile(i)}")

    def pair(self, i: str, j: str, first_column: str) -> tuple[str, str, str]:
        """The clamped row and column of an element of a thread's block, and whether it lies within the matrix."""
        at = self.row(i), self.k.let(f"{first_column} + {self._column_in_tile(j)}")
        inside = " && ".join(f"{index} < {self.k.number(count)}" for index, count in zip(at, self.shape, strict=True))
        return self._clamped(at[0], self.shape[0]), self._clamped(at[1], self.shape[1]), inside

    def _row_in_tile(self, i: str) -> str:
        return f"{self._row_thread} * {self.tile.rows_per_thread} + {i}"

    def _column_in_tile(self, j: str) -> str:
        """Adjacent threads have adjacent columns, so that loads of a mask coalesce."""
        return f"{j} * {self.tile.lanes} + {self.lane}"

    def _clamped(self, index: str, count: int) -> str:
        return self.k.let(f"{index} < {self.k.number(count)} ? {index} : {self.k.number(count)} - 1")

    # Blocks in registers

    def filled(self, count: int, value: str = "0") -> str:
        """An array of `count` columns for each of this thread's rows."""
        array = self.k.array(self.kind, self.tile.rows_per_thread, count)
        with self.rows() as i, self.columns(count) as j:
            self.k.do(f"{array}[{i}][{j}] = {value}")
        return array

    def new_sums(self, width: int) -> list[Block]:
        slices = ((start, ceil_div(length, self.tile.lanes)) for start, length in self._slices(width))
        return [Block(self.filled(count), start, count) for start, count in slices]

    def elements(self, sums: Sequence[Block], result: LoopBody) -> Iterator[tuple[str, str, list[str]]]:
        """For each sum that lies within the result: its row in the block, the sum, and its index there."""
        k, (rows, width) = self.k, result.shape[-2:]
        for block in sums:
            with self.rows() as i, self.columns(block.columns) as j:
                row, column = self.row(i), k.let(f"{block.start} + {self.lane} * {block.columns} + {j}")
                with k.when(f"{row} < {k.number(rows)}", f"{column} < {width}"):
                    yield i, f"{block.array}[{i}][{j}]", [*self.batch, row, column]

    # Exchanges between threads

    def any(self, condition: str, stamp: str) -> str:
        """Whether a condition holds in some thread. Each vote needs a `stamp` of its own, other than -1."""
        k = self.k
        k.barrier()
        with k.when(condition):
            k.do(f"{self._vote} = {stamp}")
        k.barrier()
        return k.let(f"{self._vote} == {stamp}", "bool")

    def share(self, partials: str) -> None:
        """Make a number for each row known to the row's other threads. A product must come before the next call."""
        with self.rows() as i:
            self.k.do(f"{self._partials}[{self._row_in_tile(i)}][{self.lane}] = {partials}[{i}][0]")
        self.k.barrier()

    @contextmanager
    def shared(self, i: str) -> Iterator[str]:
        """A loop over the numbers that the threads of a row have shared."""
        with self.columns(self.tile.lanes) as lane:
            yield f"{self._partials}[{self._row_in_tile(i)}][{lane}]"

    # Products

    def dot_products(self, a: LoopBody, b: LoopBody, first_column: str) -> str:
        """This thread's block of a @ b.mT."""
        k, products = self.k, self.filled(self.tile.columns_per_thread)
        for start, length in self._slices(a.shape[-1]):
            k.barrier()
            self._stage(self._left, self.tile.rows, a, self.first_row, start)
            self._stage(self._right, self.tile.columns, b, first_column, start)
            k.barrier()
            with self._terms(round_up(length, VECTOR)) as term, self.rows() as i, self.columns() as j:
                x, y = (f"{self._left}[{self._row_in_tile(i)}]", f"{self._right}[{self._column_in_tile(j)}]")
                k.do(f"{products}[{i}][{j}] = fma({x}[{term}], {y}[{term}], {products}[{i}][{j}])")
        return products

    def add_weighted(self, sums: Sequence[Block], weights: str, b: LoopBody, first_column: str) -> None:
        """sums += weights @ b, where a weight of zero masks even a NaN or an infinity."""
        k = self.k
        for block in sums:
            k.barrier()
            if block is sums[0]:
                with self.rows() as i, self.columns() as j:
                    k.do(f"{self._left}[{self._row_in_tile(i)}][{self._column_in_tile(j)}] = {weights}[{i}][{j}]")
            zero_if_finite = self._stage(self._right, self.tile.columns, b, first_column, block.start)
            with k.when(f"{zero_if_finite} != 0"):
                k.do(f"{self._has_non_finite} = 1")
            k.barrier()
            with k.when(self._has_non_finite), k.loop(self.tile.columns) as term:
                self._add_term(block, term, skips_zeros=True)
            with k.otherwise(), self._terms(self.tile.columns) as term:
                self._add_term(block, term, skips_zeros=False)

    def _add_term(self, block: Block, term: str, *, skips_zeros: bool) -> None:
        with self.rows() as i, self.columns(block.columns) as j:
            weight, total = f"{self._left}[{self._row_in_tile(i)}][{term}]", f"{block.array}[{i}][{j}]"
            added = f"fma({weight}, {self._right}[{term}][{self.lane} * {block.columns} + {j}], {total})"
            self.k.do(f"{total} = {weight} == 0 ? {total} : {added}" if skips_zeros else f"{total} = {added}")

    def _slices(self, depth: int) -> list[tuple[int, int]]:
        """The start and the length of each."""
        return [(start, min(self.tile.columns, depth - start)) for start in range(0, depth, self.tile.columns)]

    @contextmanager
    def _terms(self, count: int) -> Iterator[str]:
        """A loop that is unrolled just enough for the compiler to read local memory in vectors."""
        k = self.k
        with k.loop(count // VECTOR, unroll=1) as vector, k.loop(VECTOR, unroll=self._unrolls) as lane:
            yield k.let(f"{vector} * {VECTOR} + {lane}")

    def _stage(self, staged: str, lines: int, body: LoopBody, first_line: str, start: int) -> str:
        """Load a slice of some lines, padded with zeros. Gives a number that is 0 if this thread's are all finite."""
        k, (count, depth) = self.k, body.shape[-2:]
        length, zero_if_finite = min(self.tile.columns, depth - start), k.let("0", self.kind)
        padded = round_up(length, max(self.tile.lanes, VECTOR))
        steps = k.loop(lines // self.tile.row_threads, unroll=self._unrolls and 4)
        with steps as step, self.columns(padded // self.tile.lanes) as j:
            line, column = k.let(f"{step} * {self.tile.row_threads} + {self._row_thread}"), self._column_in_tile(j)
            inside = f"{column} < {length}" if length < padded else "true"
            at = self._clamped(k.let(f"{first_line} + {line}"), count), k.let(f"{inside} ? {start} + {column} : 0")
            value = k.let(f"{inside} ? {loop_bodies.read(k, body, [*self.batch, *at])} : 0", self.kind)
            k.do(f"{staged}[{line}][{column}] = {value}")
            k.do(f"{zero_if_finite} = fma({value}, ({self.kind})0, {zero_if_finite})")
        return zero_if_finite
