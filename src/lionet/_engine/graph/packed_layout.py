"""Where a packing kernel that only moves elements puts each of them, so that packing can be undone."""

from typing import NamedTuple

import numpy as np

from lionet._engine.core import Array, Shape, Strides

CHUNK = 1 << 16  # elements that are gathered at a time


class BlockedAxis(NamedTuple):
    """An axis in nested blocks, from the outermost on: the size of each, and the stride from one to the next."""

    length: int
    sizes: Shape
    strides: Strides

    def offsets(self) -> Array:
        index, total = np.arange(self.length), np.zeros(self.length, np.int64)
        for size, stride in zip(self.sizes, self.strides, strict=True):
            block, index = np.divmod(index, size)
            total += block * stride
        return total


class PackedLayout(NamedTuple):
    """`shape` and `strides` go through all of the source, in the order of a batch of row-major matrices."""

    shape: Shape
    strides: Strides
    batches: BlockedAxis
    rows: BlockedAxis
    columns: BlockedAxis

    def unpack(self, packed: Array, source: Array) -> None:
        """Fill `source` from `packed`. Both are flat."""
        rows, columns = np.add.outer(self.batches.offsets(), self.rows.offsets()).ravel(), self.columns.offsets()
        matrix, step = np.empty((len(rows), len(columns)), packed.dtype), CHUNK // len(columns) + 1
        for top in range(0, len(rows), step):
            packed.take(np.add.outer(rows[top : top + step], columns), out=matrix[top : top + step])
        strides = [stride * source.itemsize for stride in self.strides]
        np.ndarray(self.shape, source.dtype, source, 0, strides)[...] = matrix.reshape(self.shape)
