"""The sparse micro-kernel, which skips the zeros of A.

Its tile is one row of C, several panels wide. A bit mask lists the row's nonzero terms in a *slice* of 64 along K.
For each of them it multiplies a row of B straight from the first-level cache, which holds the slice.

It adds the terms in the dense micro-kernel's order, and skips none if the slice of B holds a NaN or infinity. So the
two give the same bits, but for the sign of a sum that has underflowed to zero.
"""

import functools
import operator
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE, Target
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Mask, Pointer, Register, Variable
from lionet._engine.devices.cpu.kernels.gemm.microkernel import PrefetchRate, lines_to_prefetch

SLICE = 64  # terms, one for each bit of a mask
MIN_VECTORS = 8  # in a tile, to hide the latency of two FMA units
MAX_VECTORS = 12
PANEL_VECTORS = (2, 4)  # the values of NR whose slices spread evenly over the sets of the cache
FRACTION_BITS = 10  # of the steps through the prefetch lists


def max_tile_vectors(target: Target) -> int:
    """Processors with narrower vectors cannot load an operand for every FMA."""
    fitting = target.l1_bytes * 3 // 4 // (SLICE * target.vector_bytes)
    return min(fitting, MAX_VECTORS) if target.vector_bytes >= 32 else 0


@dataclass(frozen=True)
class NonzeroMasks:
    """Writes the masks of a block of A, as (slices, rows). One of A's strides is 1.

    void (a, masks, rows, kc)
    """

    dtype: DType
    a_strides: tuple[int, int]  # along M, and along K

    @functools.cache  # noqa: B019  (there are few of them, and they are meant to stay)
    def text(self) -> str:
        k = IRBuilder()
        a, masks = k.pointer_parameter(self.dtype), k.pointer_parameter(dtypes.int64)
        rows, kc = k.integer_parameter(), k.integer_parameter()
        (self._along_k if self.a_strides[1] == 1 else self._along_m)(k, a, masks, rows, kc)
        return k.text()

    def _along_k(self, k: IRBuilder, a: Pointer, masks: Pointer, rows: Register, kc: Register) -> None:
        for first, inside in k.vectors(kc, SLICE):
            for row in k.loop(rows):
                values = a.moved(first, row * self.a_strides[0]).load(SLICE, inside)
                masks.moved(first // SLICE * rows, row).store(values.differs(0).as_bits())

    def _along_m(self, k: IRBuilder, a: Pointer, masks: Pointer, rows: Register, kc: Register) -> None:
        """A cache line of rows at a time. Masks are built in halves, so that float32's comparisons need no widening."""
        lanes, half = CACHE_LINE // self.dtype.itemsize, SLICE // 2

        def half_masks(first: Index, row: Index, inside: Mask) -> Register:
            bits = k.variable(k.constant(0, IRType.of(dtypes.int32, lanes)))
            last = k.min(first + half, kc) - 1
            for step in k.loop(last + 1 - first):  # backwards, so that each term is shifted up to its place
                is_nonzero = a.moved(row, (last - step) * self.a_strides[1]).load(lanes, inside).differs(0)
                bits.set((bits.get() << 1) - is_nonzero.converted("sext", dtypes.int32))
            return bits.get().converted("zext", dtypes.int64)

        for first in k.loop(0, kc, SLICE):
            for row, inside in k.vectors(rows, lanes):
                low, high = half_masks(first, row, inside), half_masks(first + half, row, inside)
                masks.moved(first // SLICE * rows, row).store(low | high << half, inside)


@dataclass(frozen=True)
class SparseMicroKernel:
    """C = A x B, or C += A x B, for all the rows of a block and a tile's columns.

    void (a, b, c, ldc, kc, accumulate, rows, masks, carried, to_read, to_write, read_step, write_step, next_a, next_b)

    `carried` has room for a tile for each row, which waits there from one slice to the next. For prefetching, an
    iteration is one slice of one row, and moves through the prefetch lists by the steps, which are fixed-point numbers.
    """

    dtype: DType
    lanes: int
    vectors: int
    a_strides: tuple[int, int]  # along M, and along K
    panel_vectors: int
    panel_stride: int
    prefetch_rate: PrefetchRate

    @functools.cache  # noqa: B019
    def text(self) -> str:
        k = IRBuilder()
        a, b, c = (k.pointer_parameter(self.dtype) for _ in range(3))
        ldc, kc, accumulate, rows = (k.integer_parameter() for _ in range(4))
        masks, carried = k.pointer_parameter(dtypes.int64), k.pointer_parameter(self.dtype)
        lists = [k.pointer_parameter(dtypes.int64) for _ in range(2)]
        steps = [k.integer_parameter() for _ in range(2)]
        ahead = [k.pointer_parameter(dtypes.uint8) for _ in range(2)]
        row_stride, k_stride = self.a_strides

        for first in k.loop(0, kc, SLICE):
            terms, b_slice = k.min(kc - first, SLICE), b + first * (self.panel_vectors * self.lanes)
            # The first row skips no term, so its sums show whether the slice of B is finite.
            required = k.variable(k.index(-1).binary("lshr", SLICE - terms))
            for row in k.loop(rows):
                iteration = k.index(first // SLICE * rows + row)
                entries = [each + (iteration * step >> FRACTION_BITS) for each, step in zip(lists, steps, strict=True)]
                self._prefetch(k, iteration, entries, ahead, has_writes=steps[1] > 0)
                tile, waiting, c_row = self._zeros(k), carried + row * (self.vectors * self.lanes), c + row * ldc
                with k.when(k.index(first) > 0):
                    for total, pointer in zip(tile, self._vectors_at(waiting), strict=True):
                        total.set(pointer.load(self.lanes))
                a_row = a.moved(first * k_stride, row * row_stride)
                self._add_terms(k, tile, a_row, b_slice, (masks + iteration).load() | required.get(), rows >> 62)
                with k.when(k.index(row).equals(0), unlikely=True):
                    sums = functools.reduce(operator.add, (total.get() for total in tile))
                    required.set(required.get().or_zero((~sums.is_finite()).any()))
                is_last = kc <= first + SLICE
                with k.when(is_last & accumulate.differs(0)):
                    for total, pointer in zip(tile, self._vectors_at(c_row), strict=True):
                        total.set(total.get() + pointer.load(self.lanes))
                target = k.pointer(k.select(is_last, c_row.address(), waiting.address()), self.dtype)
                for total, pointer in zip(tile, self._vectors_at(target), strict=True):
                    pointer.store(total.get())
        return k.text()

    def _prefetch(
        self, k: IRBuilder, iteration: Index, entries: list[Pointer], ahead: list[Pointer], has_writes: Register
    ) -> None:
        """A prefetch takes the place of a load. Only the last block along K has lines that will be written."""
        rate = self.prefetch_rate
        for part, condition in ((rate._replace(to_write=0), None), (PrefetchRate(0, rate.to_write, 0, 0), has_writes)):
            with k.when(condition):
                for line, to_write in lines_to_prefetch(k, part, iteration, entries, ahead):
                    line.prefetch(to_write=to_write)

    def _zeros(self, k: IRBuilder) -> list[Variable]:
        return [k.variable(k.constant(0, IRType.of(self.dtype, self.lanes))) for _ in range(self.vectors)]

    def _vectors_at(self, start: Pointer) -> list[Pointer]:
        return [start + vector * self.lanes for vector in range(self.vectors)]

    def _row_of_b(self, b_slice: Pointer, term: Index) -> list[Register]:
        start = b_slice + term * (self.panel_vectors * self.lanes)
        places = (divmod(vector, self.panel_vectors) for vector in range(self.vectors))
        return [(start + (panel * self.panel_stride + each * self.lanes)).load(self.lanes) for panel, each in places]

    def _add_terms(
        self, k: IRBuilder, tile: list[Variable], a_row: Pointer, b_slice: Pointer, mask: Register, zero: Register
    ) -> None:
        """Adding a `zero` that LLVM cannot see takes A's element through an integer register.

        That leaves the vector loads, which bound this loop, to B.
        """
        bits_type = np.dtype(f"i{self.dtype.itemsize}")
        zero = zero if bits_type == dtypes.int64 else zero.converted("trunc", bits_type)
        remaining = k.variable(mask)
        with k.when(mask.differs(0)), k.while_true() as break_if:
            bits = remaining.get()
            term, others = bits.trailing_zeros(), bits & (bits - 1)
            element = ((a_row + term * self.a_strides[1]).to(bits_type).load() + zero).bits_as(self.dtype)
            for total, vector in zip(tile, self._row_of_b(b_slice, term), strict=True):
                total.set(k.fma(vector, element, total.get()))
            remaining.set(others)
            break_if(others.equals(0))
