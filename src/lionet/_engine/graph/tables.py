"""Products with rows that were looked up in a short table, such as the embedding of a text's characters.

Where rows repeat, each is multiplied once: the product moves from the looked-up rows to the table. So do its gradients.
"""

from lionet._engine.core import dtypes
from lionet._engine.core.ir import Node, Symbol
from lionet._engine.core.layout import row_major
from lionet._engine.core.op import Op
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.elementwise import Copy, only_where
from lionet._engine.ops.lookup import AddRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.views import Reshape, Transpose, filled

FEWEST_REPEATS = 3  # of a row, on average
NARROWEST = 64  # columns of the table; with fewer, moving the products' rows costs as much as multiplying


def product(a: Symbol, b: Symbol) -> Tensor | None:
    """a @ b, if either is made of such rows."""
    if b.ndim != 2:
        return None
    if lookup := _lookup(a):
        table, rows = map(Tensor._of, lookup.inputs)
        products = Copy(row_major(2))(table @ Tensor._of(b))
        return Take()(products, rows).reshape(*a.shape[:-1], b.shape[1])
    if a.ndim == 2 and (lookup := _lookup(b)):
        table, rows = map(Tensor._of, lookup.inputs)
        return _summed(Tensor._of(a).T, rows, table).T @ _only_used(table, rows)
    if a.ndim == 2 and (turned := _source(a, Transpose)) and (lookup := _lookup(turned.inputs[0])):
        table, rows = map(Tensor._of, lookup.inputs)
        return _only_used(table, rows).T @ _summed(Tensor._of(b), rows, table)
    return None


def gradient(zeros: Symbol, rows: Symbol, values: Symbol) -> Tensor | None:
    """AddRows(zeros, rows, values), if the values are a product."""
    node = _source(values, MatMul)
    if node is None or node.inputs[1].ndim != 2 or not _is_short(zeros, rows):
        return None
    a, b = map(Tensor._of, node.inputs)
    table, numbers = Tensor._of(zeros), Tensor._of(rows)
    return _only_used(_summed(a.reshape(rows.size, b.shape[0]), numbers, table) @ b, numbers)


def _source(x: Symbol, kind: type[Op]) -> Node | None:
    """The node of that kind which gives the rows of `x`, however their axes have been split or joined since."""
    node = x.node
    if node and isinstance(node.op, Reshape) and node.inputs[0].shape[-1:] == x.shape[-1:]:
        node = node.inputs[0].node
    return node if node and isinstance(node.op, kind) else None


def _lookup(x: Symbol) -> Node | None:
    node = _source(x, Take)
    return node if node and _is_short(*node.inputs) else None


def _is_short(table: Symbol, rows: Symbol) -> bool:
    if table.ndim != 2 or table.dtype not in (dtypes.float32, dtypes.float64):  # halves would round the sums
        return False
    return 0 < FEWEST_REPEATS * table.shape[0] <= rows.size and table.shape[1] >= NARROWEST


def _summed(values: Tensor, rows: Tensor, table: Tensor) -> Tensor:
    """For each row of the table, the sum of the values that belong to it."""
    return AddRows()(filled(0, values, (table.shape[0], *values.shape[1:])), rows, values)


def _only_used(table: Tensor, rows: Tensor) -> Tensor:
    """A row that is never looked up must not count, even if it is not finite."""
    uses = _summed(filled(1, table, (rows.size, 1)), rows, table)
    return only_where(uses > 0, table)
