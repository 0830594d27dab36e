"""Giving dense layers their leading axes back.

PyTorch flattens them around each matrix product, and no kernel fuses with another across a reshape.
"""

import torch
from torch import fx

from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.context import Precision, changed
from lionet._torch.backend.geometry import Bindings
from lionet.nn import functional

aten = torch.ops.aten

_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def unflatten_dense_layers(graph: fx.Graph, bindings: fx.Node) -> None:
    """`bindings` is the placeholder that gets the values of the symbolic sizes."""
    for node in graph.nodes:
        if node.target in _RESHAPES and _is_dense_layer(node.args[0]) and _keeps_columns(node):
            *bias, rows, weight = node.args[0].args
            node.target, node.args = _DenseLayer(node.meta["val"]), (bindings, rows, weight, *bias)
        elif node.target is aten.sum.dim_IntList and node.args[1:] == ([0], True) and not node.kwargs:
            rows = node.args[0]
            if rows.target in _RESHAPES and rows.meta["val"].ndim == 2 and _keeps_columns(rows):
                node.target, node.args = _column_sums, (rows.args[0],)


def _is_dense_layer(node: fx.Node) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs or len(node.users) > 1:
        return False
    result, first = node.meta["val"], node.args[0].meta["val"]
    has_plain_bias = node.target is aten.mm.default or _same(first.shape, result.shape[1:])
    return bool(has_plain_bias and result.is_floating_point())


def _keeps_columns(reshape: fx.Node) -> bool:
    before, after = reshape.args[0].meta["val"], reshape.meta["val"]
    return (
        min(before.ndim, after.ndim) >= 2 and after.is_floating_point() and _same(before.shape[-1:], after.shape[-1:])
    )


def _same(first: torch.Size, second: torch.Size) -> bool:
    """Comparing symbolic sizes themselves would add a guard."""
    return str(first) == str(second)


class _DenseLayer:
    __name__ = "linear"

    def __init__(self, result: torch.Tensor) -> None:
        self._result = result

    def __call__(self, bindings: Bindings, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        x = rows.reshape(*bindings.geometry(self._result).shape[:-1], rows.shape[1])
        precision = Precision(x.dtype, x.dtype) if x.dtype in dtypes.HALVES else None
        with changed(autocast=precision):  # so that the bias is added before the sums are rounded
            return functional.linear(x, weight.T, bias)


def _column_sums(x: Tensor) -> Tensor:
    return x.sum(tuple(range(x.ndim - 1))).reshape(1, x.shape[-1])
