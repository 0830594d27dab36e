"""Ops that read and write rows by index, and the check that indices pass first."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor, apply, dtypes
from lionet._engine.core.op import Op, RandomInput, Sample, primitive
from lionet._engine.core.tape import SparseGradient
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.elementwise import Iota, only_where
from lionet._engine.ops.views import Overwrite, Region, Slice, filled
from lionet._host.errors import BoundsError, DTypeError, LionetError

_ROWS = RandomInput((9,), 0, 4, dtypes.int64)


@primitive
class CheckRange(Op):
    """The integers as they are, once all are known to lie in `allowed`. It runs even if nothing uses them."""

    allowed: range
    what: str = "index"
    message: str = ""  # in the place of one that gives the number
    raises: Callable[[int], LionetError] | None = None  # makes an error of another kind from the number
    accepts = (dtypes.int64,)
    samples = (Sample(RandomInput((3, 7), -4, 4), allowed=range(-5, 5)),)

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.common_dtype(x))

    def reference(self, x: Array) -> Array:
        is_outside = (x < self.allowed.start) | (x >= self.allowed.stop)
        if np.count_nonzero(is_outside):
            first = int(is_outside.argmax())
            raise self.error(int(x.flat[first]), first, x.shape)
        return x.copy()

    def error(self, value: int, position: int, shape: Shape) -> LionetError:
        if self.raises:
            return self.raises(value)
        if self.message:
            return BoundsError(self.message)
        place = [int(index) for index in np.unravel_index(position, shape)]
        where = f" at position {place[0] if len(place) == 1 else tuple(place)}" if place else ""
        allowed = f"from {self.allowed[0]} to {self.allowed[-1]}" if self.allowed else "in an empty range"
        return BoundsError(f"{self.what} {value}{where} is out of range: it must be {allowed}")


class RowOp(Op):
    """`rows` is a vector of row numbers that have been checked."""

    def check_rows(self, table: Spec, rows: Spec) -> None:
        self.require(table.ndim >= 1 and rows.ndim == 1, "a table and a vector of row numbers", table, rows)
        if rows.dtype != dtypes.int64:
            raise DTypeError(f"{self.name} needs int64 row numbers, but got {rows.dtype}")


@primitive
class Take(RowOp):
    samples = (Sample((5, 37), _ROWS), Sample((5,), _ROWS), Sample((5, 2, 3), _ROWS))

    def infer(self, table: Spec, rows: Spec) -> Spec:
        self.check_rows(table, rows)
        return Spec(rows.shape + table.shape[1:], table.dtype)

    def reference(self, table: Array, rows: Array) -> Array:
        return table[rows]

    def grad(self, dy: Tensor, y: Tensor, table: Tensor, rows: Tensor) -> Grads:
        return RowGradient(table.shape, rows, dy), None


@dataclass(frozen=True, eq=False)
class RowGradient(SparseGradient):
    """The gradient of a table of `shape` from one lookup: each of `values` belongs to one of `rows`."""

    shape: Shape
    rows: Tensor
    values: Tensor
    is_lazy: bool = False  # whether optimisers are to skip the other rows, even where that changes the result
    padding: int | None = None  # a row that counts as not looked up

    def __call__(self) -> Tensor:
        return AddRows()(filled(0, self.values, self.shape), self.rows, self.values)


class Scatter(RowOp):
    samples = (Sample((5, 37), _ROWS, (9, 37)), Sample((5,), _ROWS, (9,)))

    def infer(self, table: Spec, rows: Spec, values: Spec) -> Spec:
        self.check_rows(table, rows)
        self.require(values.shape == rows.shape + table.shape[1:], "a row for each number", table, rows, values)
        return Spec(table.shape, self.common_dtype(table, values))


@primitive
class AddRows(Scatter):
    """A copy of the table with each of `values` added to its row. A row may get any number of them accurately."""

    accepts = dtypes.NUMBERS

    def reference(self, table: Array, rows: Array, values: Array) -> Array:
        dtype = dtypes.float64 if dtypes.is_float(table.dtype) else table.dtype
        result = table.astype(dtype)
        np.add.at(result, rows, values.astype(dtype))
        return result

    def grad(self, dy: Tensor, y: Tensor, table: Tensor, rows: Tensor, values: Tensor) -> Grads:
        return dy, None, lambda: Take()(dy, rows)


@primitive
class SetRows(Scatter):
    """A copy of the table with rows replaced. Where a row is named twice, the later value stays."""

    def reference(self, table: Array, rows: Array, values: Array) -> Array:
        result = table.copy()
        result[rows] = values
        return result

    def grad(self, dy: Tensor, y: Tensor, table: Tensor, rows: Tensor, values: Tensor) -> Grads:
        return lambda: self(dy, rows, filled(0, values)), None, lambda: _gradient_of_written(dy, rows)


def _gradient_of_written(dy: Tensor, rows: Tensor) -> Tensor:
    """The rows of `dy`, but zeros for a value that a later one replaced."""
    turns = apply(Iota(rows.shape), device=rows.device)[0]
    last_turns = SetRows()(filled(0, rows, dy.shape[:1]), rows, turns)
    stayed = Take()(last_turns, rows) == turns
    return only_where(stayed.reshape(rows.shape + (1,) * (dy.ndim - 1)), Take()(dy, rows))


@primitive
class IndexPut(Composite):
    """`SetRows` within a region of `x`, whose `axes` together number the rows. As one op, it can run in place."""

    region: Region
    axes: tuple[int, ...]
    accepts = dtypes.ALL
    samples = (
        Sample((3, 5, 19), _ROWS, (9, 2, 19), region=(range(1, 3), range(5), range(19)), axes=(1,)),
        Sample((2, 4, 3), _ROWS, (9, 2), region=(range(2), range(3, 0, -2), range(3)), axes=(0, 2)),
    )

    @property
    def order(self) -> list[int]:
        """The axes that number the rows, and then those of a row."""
        return [*self.axes, *(axis for axis in range(len(self.region)) if axis not in self.axes)]

    @property
    def table_shape(self) -> Shape:
        lengths = [len(self.region[axis]) for axis in self.order]
        return math.prod(lengths[: len(self.axes)]), *lengths[len(self.axes) :]

    def infer(self, x: Spec, rows: Spec, values: Spec) -> Spec:
        Slice(self.region).infer(x)
        return Spec(x.shape, SetRows().infer(Spec(self.table_shape, x.dtype), rows, values).dtype)

    def reference(self, x: Array, rows: Array, values: Array) -> Array:
        result = x.copy()
        part = Slice(self.region).reference(result).transpose(self.order)[None]  # a mask may have no axes
        if rows.size:
            part[np.unravel_index(rows, part.shape[: len(self.axes) + 1])] = values
        return result

    def table(self, x: Tensor) -> Tensor:
        return Slice(self.region)(x).transpose(self.order).reshape(self.table_shape)

    def decompose(self, x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        part = SetRows()(self.table(x), rows, values).reshape([len(self.region[axis]) for axis in self.order])
        return Overwrite(self.region)(x, part.transpose([self.order.index(axis) for axis in range(x.ndim)]))

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, rows: Tensor, values: Tensor) -> Grads:
        return lambda: self(dy, rows, filled(0, values)), None, lambda: _gradient_of_written(self.table(dy), rows)
