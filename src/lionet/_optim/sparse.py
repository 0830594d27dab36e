"""Sparse gradients of embedding tables, and updates that cost by the rows that were looked up."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lionet._array.creation import positions
from lionet._array.elementwise import maximum, where
from lionet._array.operands import cast
from lionet._array.shapes import concat
from lionet._array.statistics import argsort, cumsum
from lionet._engine.core import Tensor, apply
from lionet._engine.core.op import Op
from lionet._engine.core.tape import SparseGradient
from lionet._engine.core.writes import Write
from lionet._engine.ops.lookup import AddRows, RowGradient, SetRows, Take
from lionet._engine.ops.views import filled

MIN_TABLE_SIZE = 1 << 16  # elements; a smaller table is updated faster than its rows are sorted
MIN_ROWS_PER_LOOKUP = 4
_NO_ROW = -1


class SparseRows(NamedTuple):
    """A gradient that is zero but for `values` at `rows`, of which those that are used are all different.

    Shapes cannot depend on how many that are, so unused entries fill the rest. They hold zeros, and come before any
    used entry for the same row.
    """

    rows: Tensor
    values: Tensor
    is_used: Tensor
    is_lazy: bool  # whether the update differs from the dense one

    @staticmethod
    def of_dense(gradient: Tensor, lookups: Tensor) -> "SparseRows":
        """A lazy table's dense gradient, at the rows that have `lookups` or are not zero."""
        is_used = (lookups > 0) | (gradient != 0).any(1)
        return SparseRows(positions(lookups.shape, lookups.device), gradient, is_used, is_lazy=True)

    def counted_in(self, lookups: Tensor) -> Tensor:
        """A count for each row of the table, raised by one where this gradient has that row."""
        return AddRows()(lookups, self.rows, cast(self.is_used, lookups.dtype))

    def updates(
        self, rule: Op, handles: Sequence[Tensor], scalars: Sequence[Tensor], only_if: Tensor | None
    ) -> list[Write]:
        """The writes that apply an optimiser's rule to these rows of a parameter and of its slots."""
        is_used = self.is_used if only_if is None else self.is_used & only_if
        is_used = is_used.reshape(is_used.shape + (1,) * (self.values.ndim - 1))
        weight, *slots = olds = [Take()(handle, self.rows) for handle in handles]
        news = apply(rule, weight, self.values, *slots, *scalars)
        changes = zip(handles, news, olds, strict=True)
        return [Write(SetRows(), handle, (self.rows, where(is_used, new, old))) for handle, new, old in changes]


def is_worth_keeping_sparse(gradient: RowGradient) -> bool:
    height, width = gradient.shape[0], gradient.values.size // max(gradient.rows.size, 1)
    is_large = height * width >= MIN_TABLE_SIZE and height >= MIN_ROWS_PER_LOOKUP * gradient.rows.size
    return is_large and gradient.rows.device.scatters_quickly


class RowCollector:
    """Takes the gradients of the lookups that it `accepts` out of a backward pass, before they are made dense."""

    def __init__(self, accepts: Callable[[Tensor, RowGradient], bool]) -> None:
        self._accepts = accepts
        self.terms: dict[Tensor, list[RowGradient]] = {}

    def claim(self, parameter: Tensor, term: SparseGradient) -> bool:
        if not (isinstance(term, RowGradient) and self._accepts(parameter, term)):
            return False
        self.terms.setdefault(parameter, []).append(term)
        return True

    def added_to(self, gradient: Tensor, parameter: Tensor) -> Tensor:
        """The whole gradient of a parameter that also has a dense one, as a tied weight does."""
        for term in self.terms.pop(parameter, ()):
            gradient = AddRows()(gradient, term.rows, term.values)
        return gradient

    def coalesced(self, parameter: Tensor) -> SparseRows:
        """The whole gradient of a parameter that has no dense one, with the values of equal rows summed."""
        terms = self.terms.pop(parameter)
        rows = concat([x.rows if x.padding is None else where(x.rows == x.padding, _NO_ROW, x.rows) for x in terms])
        values, order = concat([term.values for term in terms]), argsort(rows)
        rows = Take()(rows, order)
        ranks = cumsum(rows != concat([rows[:1], rows[:-1]]))
        entries = ranks - ranks[-1:] + (len(rows) - 1)  # which end at the last
        distinct = SetRows()(filled(_NO_ROW, rows), entries, rows)
        sums = AddRows()(filled(0, values), SetRows()(filled(0, order), order, entries), values)
        return SparseRows(maximum(distinct, 0), sums, distinct != _NO_ROW, any(term.is_lazy for term in terms))
