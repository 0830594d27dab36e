"""Packing: copying blocks of A and B into the layout that the micro-kernel reads."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from lionet._engine.core import DType, dtypes
from lionet._engine.core.layout import dense_strides, order_of
from lionet._engine.core.sizes import is_static, maximum, minimum
from lionet._engine.devices.cpu.codegen.values import Index, Pointer
from lionet._engine.devices.cpu.kernels.blocks import BlockLayout, BlockView, Partition, Span
from lionet._engine.devices.cpu.kernels.gemm.operands import GemmOperand, Matrix
from lionet._engine.devices.cpu.kernels.gemm.prefetch import PrefetchLists
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.packed_layout import BlockedAxis, PackedLayout

PACKING_TASK_BYTES = 16 << 10
MAX_PACKING_TASKS = 128


class PackMode(IntEnum):
    """How an operand's blocks reach the micro-kernel."""

    PACKED = 0  # each task packs the blocks that it needs into its scratch
    PREPACKED = 1  # an earlier kernel packs them all, once
    IN_PLACE = 2  # the micro-kernel reads the matrix where it lies


class BlockIndex(NamedTuple):
    """One of an operand's blocks. Rows and columns are the operand's own."""

    batch: Index
    row_block: Index
    column_block: Index


@dataclass
class OperandPacker:
    operand: GemmOperand
    mode: PackMode
    rows: Partition
    columns: Partition
    layout: BlockLayout
    dtype: DType
    _slot: int = -1

    @property
    def strides(self) -> tuple[int, int]:
        """From row to row and from column to column, as the micro-kernel finds them."""
        packed = self.layout.row_stride, self.layout.interleave
        return (self.mode is PackMode.IN_PLACE and self.operand.in_place_strides()) or packed

    @property
    def _blocks(self) -> int:
        return self.operand.batches * self.rows.count * self.columns.count

    @property
    def prepacked_bytes(self) -> int:
        return self._blocks * self.layout.size * self.dtype.itemsize

    def prepack(self, lowered: Lowered, name: str) -> None:
        """Add the kernel that packs all the blocks beforehand, if the mode asks for one."""
        if self.mode is not PackMode.PREPACKED:
            return
        self._slot = lowered.temporary(self.prepacked_bytes)
        wanted = minimum(self.prepacked_bytes // PACKING_TASK_BYTES, MAX_PACKING_TASKS)
        piece_rows = round_up(
            ceil_div(self.rows.size, maximum(ceil_div(wanted, self._blocks), 1)), self.operand.row_step
        )
        pieces = ceil_div(self.rows.size, piece_rows)
        with lowered.kernel(f"{name}: pack", self._blocks * pieces) as k:
            k.packed_layout = self._lossless_layout()
            counts = self.operand.batches, self.rows.count, pieces, self.columns.count
            batch, row_block, piece, column_block = k.task_parts(*counts)
            start = self._prepacked(k, BlockIndex(batch, row_block, column_block), written=True)
            rows, first = self.rows.span(k, row_block), piece * piece_rows
            rows = Span(rows.start + first, k.min(rows.length - first, piece_rows))
            with k.when(k.index(rows.length) > 0):
                view = self.layout.view(start + first * self.layout.row_stride)
                self.operand.pack(k, batch, rows, self.columns.span(k, column_block), view)

    def _lossless_layout(self) -> PackedLayout | None:
        """Where the elements go, if prepacking only moves those of a dense tensor."""
        operand, layout, rows, columns = self.operand, self.layout, self.rows, self.columns
        shape, access = operand.body.shape, operand.body.plain
        if not isinstance(operand, Matrix) or access is None:
            return None
        # Unless it is moved in pairs, bfloat16 may pass through a conversion that flushes denormal numbers.
        in_pairs = layout.interleave > 1 and len(operand.row_axes) == 1
        is_exact = access.dtype == (dtypes.bfloat16 if in_pairs else self.dtype)
        is_fixed = is_static(*shape, *access.strides, access.offset, rows.size, columns.size, layout.size)
        if (
            not (is_exact and is_fixed)
            or access.offset
            or access.strides != dense_strides(shape, order_of(access.strides))
        ):
            return None
        step, block_column = layout.interleave, rows.count * layout.size
        return PackedLayout(
            shape,
            access.strides,
            BlockedAxis(operand.batches, (1,), (columns.count * block_column,)),
            BlockedAxis(rows.length, (rows.size, step, 1), (layout.size, step * layout.row_stride, 1)),
            BlockedAxis(
                columns.length,
                (columns.size, layout.panel_columns, 1),
                (block_column, layout.rows * layout.row_stride, step),
            ),
        )

    def _prepacked(self, k: Kernel, index: BlockIndex, *, written: bool = False) -> Pointer:
        number = (index.batch * self.columns.count + index.column_block) * self.rows.count + index.row_block
        return k.buffer(self._slot, self.dtype, self.prepacked_bytes, written=written) + number * self.layout.size

    def _spans(self, k: Kernel, index: BlockIndex) -> tuple[Span, Span]:
        return self.rows.span(k, index.row_block), self.columns.span(k, index.column_block)

    def fetch(self, k: Kernel, index: BlockIndex) -> BlockView:
        """A view of a block, which is packed first if the mode asks for that."""
        rows, columns = self._spans(k, index)
        if self.mode is PackMode.IN_PLACE:
            origin = self.operand.origin(k, index.batch, rows.start, columns.start)
            return BlockView(lambda plane, row, column: origin.moved(row * self.strides[0], column * self.strides[1]))
        if self.mode is PackMode.PREPACKED:
            return self.layout.view(self._prepacked(k, index))
        view = self.layout.view(k.scratch(self.layout.size, self.dtype))
        self.operand.pack(k, index.batch, rows, columns, view)
        return view

    def prefetch(self, k: Kernel, index: BlockIndex, prefetches: PrefetchLists) -> None:
        """Prefetch what a block is packed from."""
        self.operand.prefetch(k, index.batch, *self._spans(k, index), prefetches)

    def next_plane(self, k: Kernel, view: BlockView, plane: Index, next_block: BlockIndex) -> Pointer:
        """Where the plane begins that the micro-kernel will read after this one."""
        following = view(plane + 1, 0, 0)
        if self.mode is not PackMode.PREPACKED:
            return following
        onward = self._prepacked(k, next_block)
        is_last = k.index(plane).equals(self.layout.planes - 1)
        return k.pointer(k.select(is_last, onward.address(), following.address()), self.dtype)
