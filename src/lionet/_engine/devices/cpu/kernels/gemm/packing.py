"""Bringing one factor's blocks to the micro-kernel."""

from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.values import Index, Pointer
from lionet._engine.devices.cpu.kernels.blocks import Block, Cut, Place, Span
from lionet._engine.devices.cpu.kernels.gemm.cost_model import Supply
from lionet._engine.devices.cpu.kernels.gemm.operands import Factor
from lionet._engine.devices.cpu.kernels.gemm.prefetch import Wishes
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.planned.rounding import ceil_div, round_up

PACKING_TASK_BYTES = 16 << 10
MOST_PACKING_TASKS = 128


class Which(NamedTuple):
    """One of a factor's blocks. Rows and columns are the factor's own."""

    batch: Index
    row_block: Index
    column_block: Index


@dataclass
class Feed:
    factor: Factor
    supply: Supply
    rows: Cut
    columns: Cut
    block: Block
    dtype: DType
    _slot: int = -1

    @property
    def strides(self) -> tuple[int, int]:
        """From row to row and from column to column, as the micro-kernel finds them."""
        return (self.supply is Supply.IN_PLACE and self.factor.in_memory()) or (self.block.row_stride, 1)

    @property
    def _blocks(self) -> int:
        return self.factor.batches * self.rows.count * self.columns.count

    @property
    def prepared_bytes(self) -> int:
        return self._blocks * self.block.size * self.dtype.itemsize

    def prepare(self, lowered: Lowered, name: str) -> None:
        """Add the kernel that fills all the blocks beforehand, if that is how they are supplied."""
        if self.supply is not Supply.PREPARED:
            return
        self._slot = lowered.temporary(self.prepared_bytes)
        wanted = min(self.prepared_bytes // PACKING_TASK_BYTES, MOST_PACKING_TASKS)
        share = round_up(ceil_div(self.rows.size, max(ceil_div(wanted, self._blocks), 1)), self.factor.row_step)
        pieces = ceil_div(self.rows.size, share)
        with lowered.kernel(f"{name}: pack", self._blocks * pieces) as k:
            batch, row_block, piece, column_block = k.task_parts(
                self.factor.batches, self.rows.count, pieces, self.columns.count
            )
            start = self._prepared(k, Which(batch, row_block, column_block), written=True)
            rows, first = self.rows.span(k, row_block), piece * share
            rows = Span(rows.start + first, k.least(rows.length - first, share))
            with k.when(k.index(rows.length) > 0):
                place = self.block.placed(start + first * self.block.row_stride)
                self.factor.fill(k, batch, rows, self.columns.span(k, column_block), place)

    def _prepared(self, k: Kernel, which: Which, *, written: bool = False) -> Pointer:
        number = (which.batch * self.columns.count + which.column_block) * self.rows.count + which.row_block
        return k.buffer(self._slot, self.dtype, self.prepared_bytes, written=written) + number * self.block.size

    def _spans(self, k: Kernel, which: Which) -> tuple[Span, Span]:
        return self.rows.span(k, which.row_block), self.columns.span(k, which.column_block)

    def fetch(self, k: Kernel, which: Which) -> Place:
        """Make a block ready, and give the places of its elements."""
        rows, columns = self._spans(k, which)
        if self.supply is Supply.IN_PLACE:
            corner = self.factor.corner(k, which.batch, rows.start, columns.start)
            return Place(lambda plane, row, column: corner.moved(row * self.strides[0], column * self.strides[1]))
        if self.supply is Supply.PREPARED:
            return self.block.placed(self._prepared(k, which))
        place = self.block.placed(k.scratch(self.block.size, self.dtype))
        self.factor.fill(k, which.batch, rows, columns, place)
        return place

    def wish(self, k: Kernel, which: Which, wishes: Wishes) -> None:
        """Wish for what a block is made from."""
        self.factor.wish(k, which.batch, *self._spans(k, which), wishes)

    def plane_after(self, k: Kernel, place: Place, plane: Index, next_block: Which) -> Pointer:
        """Where the plane begins that the micro-kernel will read after this one."""
        following = place(plane + 1, 0, 0)
        if self.supply is not Supply.PREPARED:
            return following
        onward = self._prepared(k, next_block)
        is_last = k.index(plane).equals(self.block.planes - 1)
        return k.pointer(k.select(is_last, onward.address(), following.address()), self.dtype)
