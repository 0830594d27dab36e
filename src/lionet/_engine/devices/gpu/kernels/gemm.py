"""The product behind matmul and every convolution, whose factors are whatever a function reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered, GpuTarget
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import LoopBody

NARROW = 8  # with fewer rows or columns, little would be read twice from a tile
LEAST_SHARE = 128  # of the depth, where it is divided
MOST_SHARE = 4 * dtypes.LONGEST_SUM  # in float32; it is more than other sums get, since parts take memory
LEAST_ROOM = 4  # how many times over the groups must fit in the device, for that to be worth a second pass
PADDING = 4  # of a tile's lines, so that writing across them meets different banks of local memory

Store = Callable[[GpuKernel, str, str, str, str], None]  # batch, row, column, value


class Factor(NamedTuple):
    read: Callable[[GpuKernel, str, str, str], str]  # from the batch, a row or column, and a place in the depth
    runs_along_depth: bool  # in memory


@dataclass(frozen=True)
class Product:
    name: str
    dtype: DType  # of the sums
    batch: int
    rows: int
    columns: int
    depth: int
    left: Factor
    right: Factor
    store: Store
    flops: int


class Side(NamedTuple):
    """How a tile's rows, or its columns, are dealt out to threads."""

    threads: int
    each: int  # lines of one thread
    run: int  # of which so many are neighbours, and can be loaded as a vector

    @property
    def length(self) -> int:
        return self.threads * self.each


class Tiling(NamedTuple):
    rows: Side
    columns: Side
    depth: int

    @property
    def threads(self) -> int:
        return self.rows.threads * self.columns.threads

    def fits(self, target: GpuTarget, product: Product) -> bool:
        staged = self.depth * (self.rows.length + self.columns.length + 2 * PADDING)
        return self.threads <= target.max_threads and staged * product.dtype.itemsize <= target.local_bytes

    def tiles(self, product: Product) -> tuple[int, int]:
        return ceil_div(product.rows, self.rows.length), ceil_div(product.columns, self.columns.length)


LARGE = Tiling(Side(16, 8, 4), Side(16, 8, 4), 8)
MEDIUM = Tiling(Side(16, 4, 4), Side(16, 4, 4), 16)
SMALL = Tiling(Side(16, 2, 2), Side(16, 2, 2), 16)
FOR_PROCESSORS = Tiling(Side(16, 4, 4), Side(4, 16, 16), 64)


def choose_tiling(target: GpuTarget, product: Product) -> Tiling | None:
    shortest = min(product.rows, product.columns)
    if shortest < NARROW or not dtypes.is_float(product.dtype):
        return None
    tile_rows, tile_columns = LARGE.tiles(product)
    fills_device = 4 * product.batch * tile_rows * tile_columns >= target.saturating_groups
    wanted = {
        FOR_PROCESSORS: target.is_cpu,
        LARGE: shortest >= LARGE.rows.length and fills_device and product.dtype == dtypes.float32,
        MEDIUM: shortest > SMALL.rows.length,
        SMALL: True,
    }
    return next((tiling for tiling, is_wanted in wanted.items() if is_wanted and tiling.fits(target, product)), None)


def multiply(lowered: GpuLowered, product: Product) -> None:
    """With few results and a long sum, as for the gradient of a weight, the sum is made in parts.

    So is a very long one, which keeps it accurate.
    """
    results = product.batch * product.rows * product.columns
    lowered.allow_indices(max(results, product.depth))
    tiling = choose_tiling(lowered.target, product)
    if tiling is None:
        groups = ceil_div(results, lowered.target.threads)
    else:
        groups = product.batch * math.prod(tiling.tiles(product))
    room = lowered.target.saturating_groups // groups
    parts = max(min(room, product.depth // LEAST_SHARE), 1) if room >= LEAST_ROOM else 1
    if product.dtype == dtypes.float32:
        parts = max(parts, ceil_div(product.depth, MOST_SHARE))
    share = round_up(ceil_div(product.depth, parts), tiling.depth if tiling else 1)
    parts = ceil_div(product.depth, share)
    method = partial(_tiled, tiling=tiling) if tiling else _direct
    if parts == 1:
        method(lowered, product, 1, share, lambda part: product.store)
        return

    shape = (parts, product.rows, product.batch, product.columns)
    access = lowered.dense_temporary(shape, product.dtype)
    sums = LoopBody(shape, (access,))

    def store_part(part: str) -> Store:
        return lambda k, batch, row, column, value: loop_bodies.store(
            k, sums, access, [part, row, batch, column], value
        )

    method(lowered, product, parts, share, store_part)
    with lowered.each(f"{product.name}, sum of parts", results, sums.size) as (k, flat):
        row, batch, column = k.unravel(flat, shape[1:])
        total = elementwise.Total(k, product.dtype, "0")
        with k.loop(k.argument(parts)) as part:
            total.add(loop_bodies.read(k, sums, [part, row, batch, column]))
        product.store(k, batch, row, column, total.value)


def _stretch(k: GpuKernel, product: Product, part: str, share: int) -> tuple[str, str]:
    """Where a part of the depth starts and stops."""
    if share >= product.depth:
        return "0", k.number(product.depth)
    start, depth = k.let(f"{part} * {k.number(share)}"), k.number(product.depth)
    return start, k.let(f"{start} + {k.number(share)} < {depth} ? {start} + {k.number(share)} : {depth}")


def _direct(lowered: GpuLowered, product: Product, parts: int, share: int, store: Callable[[str], Store]) -> None:
    """A thread for each sum. The batch comes inside the rows, as the channels of a depthwise convolution do."""
    count = parts * product.rows * product.batch * product.columns
    with lowered.each(product.name, count, product.flops) as (k, flat):
        part, row, batch, column = k.unravel(flat, [parts, product.rows, product.batch, product.columns])
        start, stop = _stretch(k, product, part, share)
        total = k.let("0", elementwise.kind(product.dtype))
        with k.loop(stop, start) as place:
            a, b = product.left.read(k, batch, row, place), product.right.read(k, batch, column, place)
            k.do(f"{total} = {elementwise.multiply_add(a, b, total, product.dtype)}")
        store(part)(k, batch, row, column, total)


def _tiled(
    lowered: GpuLowered, product: Product, parts: int, share: int, store: Callable[[str], Store], tiling: Tiling
) -> None:
    counts = [parts, product.batch, *tiling.tiles(product)]
    with lowered.kernel(f"{product.name}, tiled", math.prod(counts), product.flops, tiling.threads) as k:
        part, batch, *tile = k.unravel(k.let("GROUP"), counts)
        group = _Group(k, product, tiling, lowered.target.is_cpu, batch, tile)
        start, stop = _stretch(k, product, part, share)
        with k.loop(stop, start, tiling.depth) as near:
            group.stage(near, stop)
            k.do("SYNC()")
            group.accumulate()
            k.do("SYNC()")
        group.finish(store(part))


class _Group:
    """It stages a stretch of each factor in local memory, from which each thread makes a small block of sums."""

    def __init__(
        self, k: GpuKernel, product: Product, tiling: Tiling, is_cpu: bool, batch: str, tile: Sequence[str]
    ) -> None:
        self.k, self.product, self.tiling, self.is_cpu, self.batch = k, product, tiling, is_cpu, batch
        self.kind, self.sides = elementwise.kind(product.dtype), (tiling.rows, tiling.columns)
        self.firsts = [k.let(f"{number} * {side.length}") for number, side in zip(tile, self.sides, strict=True)]
        self.threads = k.let(f"THREAD / {tiling.columns.threads}"), k.let(f"THREAD % {tiling.columns.threads}")
        self.staged = [k.array(self.kind, tiling.depth, side.length + PADDING, shared=True) for side in self.sides]
        # PoCL turns a loop that is plainly alike for all threads inside out, and its sums then leave the registers.
        self.zero = f"THREAD / {k.threads}" if is_cpu else "0"
        self.sums = k.array(self.kind, tiling.rows.each, tiling.columns.each)
        with self._block() as (i, j):
            k.do(f"{self.sums}[{i}][{j}] = 0")

    def stage(self, near: str, stop: str) -> None:
        """Copy the factors' lines from `near` on in the depth, with zeros beyond their edges."""
        k, product, depth = self.k, self.product, self.tiling.depth
        for axis, factor in enumerate((product.left, product.right)):
            length = self.sides[axis].length
            turns = length * depth // k.threads
            with k.loop(turns, self.zero) as turn:
                # Neighbours in memory go to neighbouring threads of a GPU, but to one thread of a processor.
                flat = k.let(f"THREAD * {turns} + {turn}" if self.is_cpu else f"{turn} * {k.threads} + THREAD")
                if factor.runs_along_depth:
                    line, place = k.let(f"{flat} / {depth}"), k.let(f"{flat} % {depth}")
                else:
                    line, place = k.let(f"{flat} % {length}"), k.let(f"{flat} / {length}")
                at, deep = k.let(f"{self.firsts[axis]} + {line}"), k.let(f"{near} + {place}")
                inside = [*self._inside(axis, at), *([f"{deep} < {stop}"] if product.depth % depth else [])]
                value = loop_bodies.read_if(k, inside, product.dtype, partial(factor.read, k, self.batch, at, deep))
                k.do(f"{self.staged[axis]}[{place}][{line}] = {value}")

    def accumulate(self) -> None:
        k, sums = self.k, self.sums
        with k.loop(self.tiling.depth, self.zero, unroll=not self.is_cpu) as place, self._block() as (i, j):
            a, b = (f"{self.staged[axis]}[{place}][{self._line(axis, own)}]" for axis, own in enumerate((i, j)))
            k.do(f"{sums}[{i}][{j}] = fma({a}, {b}, {sums}[{i}][{j}])")

    def finish(self, store: Store) -> None:
        """The epilogue is written once, in a loop. It indexes a copy, so that the sums themselves stay in registers."""
        k, (rows, columns) = self.k, self.sides
        results = k.array(self.kind, rows.each, columns.each)
        with self._block() as (i, j):
            k.do(f"{results}[{i}][{j}] = {self.sums}[{i}][{j}]")
        with k.loop(rows.each, self.zero) as i, k.loop(columns.each, self.zero) as j:
            row, column = (k.let(f"{self.firsts[axis]} + {self._line(axis, own)}") for axis, own in enumerate((i, j)))
            with k.when(*self._inside(0, row), *self._inside(1, column)):
                store(k, self.batch, row, column, f"{results}[{i}][{j}]")

    def _line(self, axis: int, own: str) -> str:
        """Where one of this thread's rows or columns lies in the tile."""
        run, threads = self.sides[axis].run, self.sides[axis].threads
        return f"{own} / {run} * {threads * run} + {self.threads[axis]} * {run} + {own} % {run}"

    def _inside(self, axis: int, line: str) -> list[str]:
        count = (self.product.rows, self.product.columns)[axis]
        return [f"{line} < {self.k.number(count)}"] if count % self.sides[axis].length else []

    @contextmanager
    def _block(self) -> Iterator[tuple[str, str]]:
        rows, columns = self.sides
        with self.k.loop(rows.each, unroll=True) as i, self.k.loop(columns.each, unroll=True) as j:
            yield i, j
