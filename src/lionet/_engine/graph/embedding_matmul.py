"""Matmuls on rows that were looked up in a short table, such as the embedding of a text's characters.

Where rows repeat, each is multiplied once: the matmul moves from the looked-up rows to the table. So do its gradients.
"""

from types import UnionType

from lionet._engine.core import Node, Symbol, Tensor, dtypes
from lionet._engine.core.layout import row_major
from lionet._engine.core.op import Op
from lionet._engine.ops.elementwise import Cast, Copy, only_where, widened
from lionet._engine.ops.lookup import AddRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.views import Reshape, Transpose, filled

MIN_REPEATS = 3  # of a row, on average
MIN_COLUMNS = 64  # of the table; with fewer, moving the products' rows costs as much as multiplying


def matmul(a: Symbol, b: Symbol) -> Tensor | None:
    """a @ b, if `a` is made of such rows, or if it is x.T and `x` or `b` is, as in the gradient of a weight."""
    if b.ndim != 2:
        return None
    if lookup := _lookup(a):
        table, rows = lookup
        products = Copy(row_major(2))(table @ _wide(b))
        return Take()(products, rows).reshape(*a.shape[:-1], b.shape[1])
    if a.node is None or a.node.op != Transpose((1, 0)):
        return None
    (x,) = a.node.inputs
    if lookup := _lookup(b):
        table, rows = lookup
        return _summed(_wide(x), rows, table).T @ _only_used(table, rows)
    if lookup := _lookup(x):
        table, rows = lookup
        return _only_used(table, rows).T @ _summed(_wide(b), rows, table)
    return None


def gradient(zeros: Symbol, rows: Symbol, values: Symbol) -> Tensor | None:
    """AddRows(zeros, rows, values), if the values are a product."""
    node, views = _source(values, MatMul)
    if node is None or node.inputs[1].ndim != 2 or not _is_short(zeros, rows):
        return None
    if _source(node.inputs[0], MatMul)[0]:  # this rule would apply to its own result, as deep as the chain is long
        return None
    indices = Tensor._of(rows)
    for view in views:  # undone, which puts the indices in the order of the product's rows
        indices = indices.reshape(view.outputs[0].shape[:-1])
        if isinstance(view.op, Transpose):
            indices = indices.transpose([view.op.axes.index(axis) for axis in range(indices.ndim)])
    indices, (a, b) = indices.ravel(), map(_wide, node.inputs)
    return _only_used(_summed(a.reshape(rows.size, b.shape[0]), indices, Tensor._of(zeros)) @ b, indices)


def _lookup(x: Symbol) -> tuple[Tensor, Tensor] | None:
    """The short table that `x` was taken from, and the index of each row of `x`."""
    node, views = _source(x, Take | Cast)
    if node and isinstance(node.op, Cast):  # autocast has rounded the rows
        node = node.inputs[0].node if x.dtype in dtypes.HALVES else None
    if node is None or not isinstance(node.op, Take) or not _is_short(*node.inputs):
        return None
    table, indices = map(Tensor._of, node.inputs)
    table = widened(table.astype(x.dtype))
    for view in reversed(views):
        if isinstance(view.op, Transpose):
            indices = indices.reshape(view.inputs[0].shape[:-1]).transpose(list(view.op.axes[:-1]))
    return table, indices.ravel()


def _wide(x: Symbol) -> Tensor:
    return widened(Tensor._of(x))


def _source(x: Symbol, kind: type[Op] | UnionType) -> tuple[Node | None, list[Node]]:
    """The node of that kind which gives the rows of `x`, and the views that rearranged them, last one first."""
    node, views = x.node, []
    while node and _keeps_rows_whole(node):
        views.append(node)
        node = node.inputs[0].node
    return node if node and isinstance(node.op, kind) else None, views


def _keeps_rows_whole(node: Node) -> bool:
    if isinstance(node.op, Transpose):
        return node.op.axes[-1] == len(node.op.axes) - 1
    return isinstance(node.op, Reshape) and node.inputs[0].shape[-1:] == node.outputs[0].shape[-1:]


def _is_short(table: Symbol, rows: Symbol) -> bool:
    if table.ndim != 2 or table.dtype not in (dtypes.float32, dtypes.float64):  # half precision would round the sums
        return False
    repeats_enough = 0 < MIN_REPEATS * table.shape[0] <= rows.size
    return repeats_enough and table.shape[1] >= MIN_COLUMNS and table.device.scatters_quickly


def _summed(values: Tensor, rows: Tensor, table: Tensor) -> Tensor:
    """For each row of the table, the sum of the values that belong to it."""
    return AddRows()(filled(0, values, (table.shape[0], values.shape[1])), rows, values)


def _only_used(table: Tensor, rows: Tensor) -> Tensor:
    """A row that is never looked up must not count, even if it is not finite."""
    uses = _summed(filled(1, table, (rows.size, 1)), rows, table)
    return only_where(uses > 0, table)
