"""Activation sparsity: which tensors are likely to hold many zeros. A wrong guess costs only time."""

from lionet._engine.core import Symbol
from lionet._engine.ops.arithmetic import Minimum, Multiply, Relu, ReluGrad
from lionet._engine.ops.elementwise import Cast, Copy, Where
from lionet._engine.ops.views import View

MAX_DEPTH = 6


def is_sparse(symbol: Symbol, depth: int = MAX_DEPTH) -> bool:
    """Whether it comes from a ReLU or its gradient, through ops that keep zeros, such as dropout and casts."""
    node = symbol.node
    if node is None or depth == 0:
        return False
    if isinstance(node.op, Relu | ReluGrad):
        return True
    if not isinstance(node.op, View | Copy | Cast | Multiply | Minimum | Where):
        return False
    return any(is_sparse(x, depth - 1) for x in node.inputs if x.dtype.kind != "b")
