"""The macro-kernels: the loops around a micro-kernel that multiply a block of A by a block of B."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import dtypes
from lionet._engine.core.sizes import example_of, is_static
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer, Register
from lionet._engine.devices.cpu.kernels.blocks import BlockLayout, BlockView, Partition
from lionet._engine.devices.cpu.kernels.gemm.blocking import Blocking, max_kc
from lionet._engine.devices.cpu.kernels.gemm.cost_model import GemmProblem
from lionet._engine.devices.cpu.kernels.gemm.microkernel import UNROLL, MicroKernel, PrefetchRate, mr_by_width
from lionet._engine.devices.cpu.kernels.gemm.packing import OperandPacker
from lionet._engine.devices.cpu.kernels.gemm.sparse_microkernel import (
    FRACTION_BITS,
    SLICE,
    NonzeroMasks,
    SparseMicroKernel,
    max_tile_vectors,
)
from lionet._engine.devices.cpu.kernels.gemm.zero_rows import ZeroRowSearch
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.devices.planned.rounding import ceil_div

MAX_PREFETCHES = 3  # from one source, in one iteration of the micro-kernel
MAX_SPARSE_PREFETCHES = 12  # its iterations are longer
L1_WAY_BYTES = 4096
MAX_DENSITY = 0.75  # with a greater share of nonzeros, the dense micro-kernel is faster
SAMPLED_ROWS = 4  # of a block of A, to estimate that share


@dataclass(frozen=True)
class BlockedGemm:
    """A GEMM with its blocks laid out. `prefetch_bytes` are for one plane, in the order of `PrefetchRate`."""

    compiler: Compiler
    problem: GemmProblem
    blocks: Blocking
    m_range: Partition
    n_range: Partition
    a: OperandPacker
    b: OperandPacker
    acc: BlockLayout
    prefetch_bytes: tuple[float, ...]

    @property
    def a_strides(self) -> tuple[int, int]:
        """Along M, and along K."""
        return self.a.strides[::-1] if self.problem.trans_a else self.a.strides

    def prefetch_rate(self, iterations: int, most: int) -> PrefetchRate:
        lines = (example_of(nbytes) / (CACHE_LINE * iterations) for nbytes in self.prefetch_bytes)
        return PrefetchRate(*(min(math.ceil(count), most) for count in lines))

    def address(self, k: Kernel, function: MicroKernel | SparseMicroKernel) -> Register:
        return k.argument(self.compiler.add(function.text(), "the GEMM micro-kernel"))


class BlockProduct(NamedTuple):
    """What a macro-kernel works on."""

    a: BlockView
    b: BlockView
    acc: BlockView
    rows: Index
    columns: Index
    kc: Index
    accumulate: Index
    prefetch_lists: list[tuple[Pointer, Index]]  # each with its length
    upcoming: Callable[[Index], tuple[Pointer, Pointer]]  # the planes of A and B that are read after a given one


class DenseMacroKernel:
    """For each plane, two loops: over the NR-wide panels of B, and the MR-high panels of A."""

    def __init__(self, gemm: BlockedGemm) -> None:
        self.gemm, problem, blocks = gemm, gemm.problem, gemm.blocks
        self.mr = mr_by_width(problem.target, problem.unit)[blocks.nr_vectors]
        self.nr = blocks.nr_vectors * problem.lanes
        self.calls = ceil_div(blocks.mc, self.mr) * ceil_div(blocks.nc, self.nr)  # of the micro-kernel, per plane
        step = UNROLL * problem.unit.interleave
        self.iterations = max(example_of(blocks.kc) // step, 1)  # of its loop, per call
        self.max_iterations = self.iterations if is_static(blocks.kc) else max_kc(problem) // step
        self.prefetch_rate = gemm.prefetch_rate(self.calls * self.iterations, MAX_PREFETCHES)

    @property
    def _prefetches_tiles(self) -> bool:
        """With more rows it costs what it saves. Rows that share a set of the cache would evict each other."""
        problem = self.gemm.problem
        shares_sets = self.gemm.a_strides[0] * problem.operand_itemsize % L1_WAY_BYTES == 0
        return self.mr <= UNROLL and not problem.trans_a and not shares_sets

    def multiply(self, k: Kernel, product: BlockProduct) -> None:
        gemm, planes = self.gemm, self.gemm.problem.planes
        terms_of, gaps = self._terms(k, product)
        calls = k.variable(k.index(0))
        for plane in k.loop(planes):
            next_a, next_b = product.upcoming(plane)
            for column in k.loop(0, product.columns, self.nr):
                for row in k.loop(0, product.rows, self.mr):
                    # Each call starts at its own share of what is to be prefetched, and may run into the next's.
                    call = calls.get()
                    calls.set(call + 1)
                    in_plane = call % self.calls
                    k.call(
                        self._micro_kernel(k, product.rows - row, product.columns - column),
                        product.a(plane, 0, row) if gemm.problem.trans_a else product.a(plane, row, 0),
                        product.b(plane, 0, column),
                        product.acc(plane, row, column),
                        gemm.acc.row_stride,
                        terms_of(row),
                        product.accumulate,
                        *(entries + call * count // (planes * self.calls) for entries, count in product.prefetch_lists),
                        next_a + in_plane * (gemm.a.layout.plane_stride // self.calls),
                        next_b + in_plane * (gemm.b.layout.plane_stride // self.calls),
                        *gaps,
                    )

    def _terms(self, k: Kernel, product: BlockProduct) -> tuple[Callable[[Index], Index], list[Pointer]]:
        """The micro-kernel's `kc` for the tile at a row, and its argument for the gaps along K, if it takes one."""
        gemm, problem, b = self.gemm, self.gemm.problem, self.gemm.b.layout
        if not gemm.blocks.skips_zero_rows:
            return lambda _: product.kc, []
        if problem.trans_a:
            rows, columns, most, group = product.kc, product.rows, gemm.blocks.kc, UNROLL * problem.unit.interleave
        else:
            rows, columns, most, group = product.rows, product.kc, gemm.blocks.mc, self.mr
        marks, runs = (k.scratch(ceil_div(most, group) + 2, dtypes.int64) for _ in range(2))
        search = ZeroRowSearch(gemm.a.dtype, problem.lanes, group, product.a.interleave)
        panel_size = (product.kc + b.interleave - 1) // b.interleave * b.interleave * self.nr
        k.call(
            k.argument(gemm.compiler.add(search.text(), "the search for rows of zeros")),
            product.a(0, 0, 0),
            *map(k.index, (gemm.a.strides[0], rows, columns)),
            product.b(0, 0, 0),
            *map(k.index, (b.rows * b.row_stride, panel_size, (product.columns + self.nr - 1) // self.nr)),
            marks,
            runs,
        )
        if problem.trans_a:
            return lambda _: product.kc, [runs]
        return lambda row: (marks + row // group).load() * product.kc, []

    def _micro_kernel(self, k: Kernel, m_left: Index, n_left: Index) -> Register:
        """The address of the largest micro-kernel that fits. Each remainder that can come up has its own."""
        gemm, unit, lanes = self.gemm, self.gemm.problem.unit, self.gemm.problem.lanes
        has_gaps = gemm.blocks.skips_zero_rows and gemm.problem.trans_a
        access = gemm.a_strides, gemm.b.strides[0], self.prefetch_rate, has_gaps, self._prefetches_tiles
        address, heights = None, gemm.m_range.pieces(self.mr)
        widths = sorted({ceil_div(columns, lanes) for columns in gemm.n_range.pieces(self.nr)})
        for vectors in widths:
            for rows in heights:
                this = gemm.address(k, MicroKernel(unit, lanes, rows, vectors, *access))
                # The narrowest also takes all that is narrower, which comes up under a dynamic N.
                fits = k.index(n_left) > (0 if vectors == widths[0] else (vectors - 1) * lanes)
                fits = fits if rows == heights[0] else fits & (k.index(m_left) >= rows)
                address = this if address is None else k.select(fits, this, address)
        assert address is not None
        return address


class SparseMacroKernel:
    """For one plane, a static N and a packed B: a loop over the tiles of the sparse micro-kernel."""

    def __init__(self, gemm: BlockedGemm) -> None:
        self.gemm, problem, blocks = gemm, gemm.problem, gemm.blocks
        self.dtype, nr = problem.unit.operand, blocks.nr_vectors * problem.lanes
        self.calls = ceil_div(ceil_div(blocks.nc, nr), max_tile_vectors(problem.target) // blocks.nr_vectors)
        self.width = ceil_div(blocks.nc, self.calls * nr) * nr
        iterations = self.calls * blocks.mc * ceil_div(example_of(blocks.kc), SLICE)
        self.prefetch_rate = gemm.prefetch_rate(iterations, MAX_SPARSE_PREFETCHES)

    def pays(self, k: Kernel, product: BlockProduct) -> Register:
        """Whether a few rows of the block of A, as it is stored, have enough zeros."""
        lanes, is_transposed = self.gemm.problem.lanes, self.gemm.problem.trans_a
        rows, columns = (product.kc, product.rows) if is_transposed else (product.rows, product.kc)
        vectors = columns // lanes
        nonzeros = k.variable(k.constant(0, IRType.of(dtypes.int32, lanes)))
        for sample in k.loop(SAMPLED_ROWS):
            for vector in k.loop(vectors):
                values = product.a(0, rows * (2 * sample + 1) // (2 * SAMPLED_ROWS), vector * lanes).load(lanes)
                nonzeros.set(nonzeros.get() + values.differs(0).converted("zext", dtypes.int32))
        return nonzeros.get().sum().converted("zext", dtypes.int64) < vectors * int(lanes * SAMPLED_ROWS * MAX_DENSITY)

    def multiply(self, k: Kernel, product: BlockProduct) -> None:
        gemm, blocks, a = self.gemm, self.gemm.blocks, product.a(0, 0, 0)
        masks = k.scratch(blocks.mc * ceil_div(blocks.kc, SLICE), dtypes.int64)
        carried = k.scratch(blocks.mc * self.width, self.dtype)
        find_masks = gemm.compiler.add(NonzeroMasks(self.dtype, gemm.a_strides).text(), "the masks of nonzeros")
        k.call(k.argument(find_masks), a, masks, product.rows, product.kc)

        iterations = self.calls * product.rows * ((product.kc + SLICE - 1) // SLICE)
        steps = [(k.index(count) << FRACTION_BITS) // iterations for _, count in product.prefetch_lists]
        next_a, next_b = product.upcoming(0)
        for column in k.loop(0, product.columns, self.width):
            call = column // self.width
            k.call(
                self._micro_kernel(k, product.columns - column),
                *(a, product.b(0, 0, column), product.acc(0, 0, column), gemm.acc.row_stride),
                *(product.kc, product.accumulate, product.rows, masks, carried),
                *(entries + call * count // self.calls for entries, count in product.prefetch_lists),
                *steps,
                next_a + call * (gemm.a.layout.plane_stride // self.calls),
                next_b + call * (gemm.b.layout.plane_stride // self.calls),
            )

    def _micro_kernel(self, k: Kernel, n_left: Index) -> Register:
        gemm, lanes, b = self.gemm, self.gemm.problem.lanes, self.gemm.b.layout
        address = None
        for vectors in sorted({ceil_div(columns, lanes) for columns in gemm.n_range.pieces(self.width)}):
            panels = gemm.blocks.nr_vectors, b.rows * b.row_stride
            variant = SparseMicroKernel(self.dtype, lanes, vectors, gemm.a_strides, *panels, self.prefetch_rate)
            this = gemm.address(k, variant)
            address = this if address is None else k.select(k.index(n_left) > (vectors - 1) * lanes, this, address)
        assert address is not None
        return address
