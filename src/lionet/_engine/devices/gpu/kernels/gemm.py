"""The GEMM behind matmul and every convolution. Functions load its operands and store its results, so both fuse."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered, GpuTarget
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import LoopBody

MIN_TILED = 8  # with a smaller M or N, a tile in local memory would see little reuse
MIN_SPLIT_K = 128  # the shortest slice of K under split-K
MAX_SPLIT_K = 4 * dtypes.LONGEST_SUM  # in float32; longer than in other sums, since partial sums take memory
MIN_SPLITS = 4  # fewer would not pay for split-K's second pass
PADDING = 4  # of a tile's lines, against bank conflicts in local memory

Store = Callable[[GpuKernel, str, str, str, str], None]  # batch, row, column, value
SplitStore = Callable[[GpuKernel, str, str, str, str, str], None]  # the same, after the number of a split


class OperandLoader(NamedTuple):
    read: Callable[[GpuKernel, str, str, str], str]  # from the batch, a row or column, and an index along K
    is_k_contiguous: bool


@dataclass(frozen=True)
class FusedGemm:
    """A batch of (M, K) by (K, N) multiplications."""

    name: str
    dtype: DType  # of the accumulators
    batch: int
    m: int
    n: int
    k: int
    a: OperandLoader
    b: OperandLoader
    store: Store
    flops: int

    @property
    def summary(self) -> str:
        return f"GEMM, M x N x K = {self.m} x {self.n} x {self.k}"


class TileAxis(NamedTuple):
    """How a tile's rows, or its columns, are distributed over threads."""

    threads: int
    per_thread: int
    vector: int  # how many of a thread's lines are adjacent, and can be loaded together

    @property
    def length(self) -> int:
        return self.threads * self.per_thread


class WorkGroupTile(NamedTuple):
    rows: TileAxis
    columns: TileAxis
    k: int

    @property
    def threads(self) -> int:
        return self.rows.threads * self.columns.threads

    @property
    def summary(self) -> str:
        rows, columns, k = self
        return f"tiles of {rows.length} x {columns.length} x {k}, {rows.per_thread} x {columns.per_thread} a thread"

    def fits(self, target: GpuTarget, gemm: FusedGemm) -> bool:
        staged = self.k * (self.rows.length + self.columns.length + 2 * PADDING)
        return self.threads <= target.max_threads and staged * gemm.dtype.itemsize <= target.local_bytes

    def tiles(self, gemm: FusedGemm) -> tuple[int, int]:
        return ceil_div(gemm.m, self.rows.length), ceil_div(gemm.n, self.columns.length)


LARGE = WorkGroupTile(TileAxis(16, 8, 4), TileAxis(16, 8, 4), 8)
MEDIUM = WorkGroupTile(TileAxis(16, 4, 4), TileAxis(16, 4, 4), 16)
SMALL = WorkGroupTile(TileAxis(16, 2, 2), TileAxis(16, 2, 2), 16)
FOR_CPUS = WorkGroupTile(TileAxis(16, 4, 4), TileAxis(4, 16, 16), 64)


def choose_tiling(target: GpuTarget, gemm: FusedGemm) -> WorkGroupTile | None:
    shortest = min(gemm.m, gemm.n)
    if shortest < MIN_TILED or not dtypes.is_float(gemm.dtype):
        return None
    tile_rows, tile_columns = LARGE.tiles(gemm)
    fills_device = 4 * gemm.batch * tile_rows * tile_columns >= target.saturating_groups
    wanted = {
        FOR_CPUS: target.is_cpu,
        LARGE: shortest >= LARGE.rows.length and fills_device and gemm.dtype == dtypes.float32,
        MEDIUM: shortest > SMALL.rows.length,
        SMALL: True,
    }
    return next((tiling for tiling, is_wanted in wanted.items() if is_wanted and tiling.fits(target, gemm)), None)


def lower_gemm(lowered: GpuLowered, gemm: FusedGemm) -> None:
    """Split-K fills the device when M and N are small, as in a weight gradient, and keeps a very long sum accurate."""
    results = gemm.batch * gemm.m * gemm.n
    lowered.allow_indices(max(results, gemm.k))
    tiling = choose_tiling(lowered.target, gemm)
    groups = gemm.batch * math.prod(tiling.tiles(gemm)) if tiling else ceil_div(results, lowered.target.threads)
    fitting = lowered.target.saturating_groups // groups
    splits = max(min(fitting, gemm.k // MIN_SPLIT_K), 1) if fitting >= MIN_SPLITS else 1
    if gemm.dtype == dtypes.float32:
        splits = max(splits, ceil_div(gemm.k, MAX_SPLIT_K))
    split_k = round_up(ceil_div(gemm.k, splits), tiling.k if tiling else 1)
    splits = ceil_div(gemm.k, split_k)
    emit = partial(_tiled, tiling=tiling) if tiling else _untiled
    if splits == 1:
        emit(lowered, gemm, 1, split_k, lambda k, _, *result: gemm.store(k, *result))
        return

    shape = (splits, gemm.m, gemm.batch, gemm.n)
    access = lowered.dense_temporary(shape, gemm.dtype)
    sums = LoopBody(shape, (access,))

    def store_partial(k: GpuKernel, split: str, batch: str, row: str, column: str, value: str) -> None:
        loop_bodies.store(k, sums, access, [split, row, batch, column], value)

    emit(lowered, gemm, splits, split_k, store_partial)
    with lowered.each(f"{gemm.name}, split-K reduction", results, sums.size) as (k, flat):
        row, batch, column = k.unravel(flat, shape[1:])
        total = elementwise.Total(k, gemm.dtype, "0")
        with k.loop(k.argument(splits)) as split:
            total.add(loop_bodies.read(k, sums, [split, row, batch, column]))
        gemm.store(k, batch, row, column, total.value)


def _k_range(k: GpuKernel, gemm: FusedGemm, split: str, split_k: int) -> tuple[str, str]:
    """Where one split's slice of K starts and stops."""
    if split_k >= gemm.k:
        return "0", k.number(gemm.k)
    start, end = k.let(f"{split} * {k.number(split_k)}"), k.number(gemm.k)
    return start, k.let(f"{start} + {k.number(split_k)} < {end} ? {start} + {k.number(split_k)} : {end}")


def _untiled(lowered: GpuLowered, gemm: FusedGemm, splits: int, split_k: int, store: SplitStore) -> None:
    """A thread for each result. The batch comes inside the rows, as the channels of a depthwise convolution do."""
    count = splits * gemm.m * gemm.batch * gemm.n
    with lowered.each(gemm.name, count, gemm.flops) as (k, flat):
        k.blocking = f"{gemm.summary}, a thread for each result, split-K {splits}"
        split, row, batch, column = k.unravel(flat, [splits, gemm.m, gemm.batch, gemm.n])
        start, stop = _k_range(k, gemm, split, split_k)
        total = k.let("0", elementwise.kind(gemm.dtype))
        with k.loop(stop, start) as k_index:
            a, b = gemm.a.read(k, batch, row, k_index), gemm.b.read(k, batch, column, k_index)
            k.do(f"{total} = {elementwise.multiply_add(a, b, total, gemm.dtype)}")
        store(k, split, batch, row, column, total)


def _tiled(
    lowered: GpuLowered, gemm: FusedGemm, splits: int, split_k: int, store: SplitStore, tiling: WorkGroupTile
) -> None:
    counts = [splits, gemm.batch, *tiling.tiles(gemm)]
    with lowered.kernel(f"{gemm.name}, tiled", math.prod(counts), gemm.flops, tiling.threads) as k:
        k.blocking = f"{gemm.summary} in {tiling.summary}, split-K {splits}"
        split, batch, *tile = k.unravel(k.let("GROUP"), counts)
        group = _WorkGroup(k, gemm, tiling, lowered.target.is_cpu, batch, tile)
        start, stop = _k_range(k, gemm, split, split_k)
        with k.loop(stop, start, tiling.k) as k_start:
            group.stage(k_start, stop)
            k.barrier()
            group.accumulate()
            k.barrier()
        group.epilogue(lambda k, *result: store(k, split, *result))


class _WorkGroup:
    """Stages a tile of each operand in local memory, from which each thread accumulates a block in registers."""

    def __init__(
        self, k: GpuKernel, gemm: FusedGemm, tiling: WorkGroupTile, is_cpu: bool, batch: str, tile: Sequence[str]
    ) -> None:
        self.k, self.gemm, self.tiling, self.is_cpu, self.batch = k, gemm, tiling, is_cpu, batch
        self.kind, self.sides = elementwise.kind(gemm.dtype), (tiling.rows, tiling.columns)
        self.origins = [k.let(f"{number} * {side.length}") for number, side in zip(tile, self.sides, strict=True)]
        self.threads = k.let(f"THREAD / {tiling.columns.threads}"), k.let(f"THREAD % {tiling.columns.threads}")
        self.staged = [k.array(self.kind, tiling.k, side.length + PADDING, shared=True) for side in self.sides]
        # PoCL interchanges a visibly uniform loop with its loop over threads, which spills the accumulators.
        self.zero = f"THREAD / {k.threads}" if is_cpu else "0"
        self.sums = k.array(self.kind, tiling.rows.per_thread, tiling.columns.per_thread)
        with self._block() as (i, j):
            k.do(f"{self.sums}[{i}][{j}] = 0")

    def stage(self, k_start: str, stop: str) -> None:
        """Load both operands' tiles from `k_start` on, with zeros beyond their edges."""
        k, gemm, tile_k = self.k, self.gemm, self.tiling.k
        for axis, operand in enumerate((gemm.a, gemm.b)):
            length = self.sides[axis].length
            loads = length * tile_k // k.threads
            with k.loop(loads, self.zero) as load:
                # Adjacent elements go to adjacent threads on a GPU, so that loads coalesce, but to one thread on a CPU.
                flat = k.let(f"THREAD * {loads} + {load}" if self.is_cpu else f"{load} * {k.threads} + THREAD")
                if operand.is_k_contiguous:
                    line, k_offset = k.let(f"{flat} / {tile_k}"), k.let(f"{flat} % {tile_k}")
                else:
                    line, k_offset = k.let(f"{flat} % {length}"), k.let(f"{flat} / {length}")
                at, k_index = k.let(f"{self.origins[axis]} + {line}"), k.let(f"{k_start} + {k_offset}")
                inside = [*self._inside(axis, at), *([f"{k_index} < {stop}"] if gemm.k % tile_k else [])]
                value = loop_bodies.read_if(k, inside, gemm.dtype, partial(operand.read, k, self.batch, at, k_index))
                k.do(f"{self.staged[axis]}[{k_offset}][{line}] = {value}")

    def accumulate(self) -> None:
        k, sums = self.k, self.sums
        with k.loop(self.tiling.k, self.zero, unroll=not self.is_cpu) as k_offset, self._block() as (i, j):
            a, b = (f"{self.staged[axis]}[{k_offset}][{self._line(axis, own)}]" for axis, own in enumerate((i, j)))
            k.do(f"{sums}[{i}][{j}] = fma({a}, {b}, {sums}[{i}][{j}])")

    def epilogue(self, store: Store) -> None:
        """It is emitted once, in a loop. That indexes a copy, so that the accumulators stay in registers."""
        k, (rows, columns) = self.k, self.sides
        results = k.array(self.kind, rows.per_thread, columns.per_thread)
        with self._block() as (i, j):
            k.do(f"{results}[{i}][{j}] = {self.sums}[{i}][{j}]")
        with k.loop(rows.per_thread, self.zero) as i, k.loop(columns.per_thread, self.zero) as j:
            row, column = (k.let(f"{self.origins[axis]} + {self._line(axis, own)}") for axis, own in enumerate((i, j)))
            with k.when(*self._inside(0, row), *self._inside(1, column)):
                store(k, self.batch, row, column, f"{results}[{i}][{j}]")

    def _line(self, axis: int, own: str) -> str:
        """Where one of this thread's rows or columns lies in the tile."""
        vector, threads = self.sides[axis].vector, self.sides[axis].threads
        return f"{own} / {vector} * {threads * vector} + {self.threads[axis]} * {vector} + {own} % {vector}"

    def _inside(self, axis: int, line: str) -> list[str]:
        count = (self.gemm.m, self.gemm.n)[axis]
        return [f"{line} < {self.k.number(count)}"] if count % self.sides[axis].length else []

    @contextmanager
    def _block(self) -> Iterator[tuple[str, str]]:
        rows, columns = self.sides
        with self.k.loop(rows.per_thread, unroll=True) as i, self.k.loop(columns.per_thread, unroll=True) as j:
            yield i, j
