"""What the CPU's and the GPU's back ends share: a table of the ops that have kernels of their own."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lionet._engine.core import Node, Order, Strides, Value
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.elementwise import Elementwise, Iota
from lionet._engine.ops.reductions import Reduce

CHANNELS_LAST: Order = (0, 2, 3, 1)


class OpKernel(NamedTuple):
    """How a device carries out a fusion root. A composite op that has one is not decomposed."""

    lower: Callable[[Any, Any, Fusion], None]  # adds launches to the device's lowered kernels, given the op
    takes_epilogue: bool = False
    applies: Callable[[Node], bool] = lambda _: True


class TableBackend:
    kernels: Mapping[object, OpKernel]  # by the `table_key` of the op

    def has_code(self, op: Elementwise) -> bool:
        raise NotImplementedError

    def strides_of(self, value: Value) -> Strides:
        strides: Strides = value.data.strides
        return strides

    def is_native(self, node: Node) -> bool:
        op = node.op
        for symbol in (*node.inputs, *node.outputs):
            if 0 in symbol.shape:
                return False
        if isinstance(op, Elementwise):
            return isinstance(op, Iota) or self.has_code(op)
        return isinstance(op, Reduce) or (op.table_key in self.kernels and self.kernels[op.table_key].applies(node))

    def takes_epilogue(self, node: Node) -> bool:
        return (
            node.op.table_key in self.kernels
            and self.kernels[node.op.table_key].takes_epilogue
            and self.is_native(node)
        )
