"""What the passes need to know about a device's kernels."""

from collections.abc import Container, Sequence
from typing import Protocol

from lionet._engine.core import Node, Order, Strides, Symbol, Value
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Fusion


class Backend(Protocol):
    """Most answers are for fusion roots: the nodes that are neither views, element-wise ops nor reductions."""

    def strides_of(self, value: Value) -> Strides:
        """The memory layout of a value on the device."""

    def orders(
        self, node: Node, strides: Sequence[Strides], invariant: Container[Symbol]
    ) -> tuple[Sequence[Order | None], Order]:
        """Given the inputs' strides: the order to which each must be copied, if any, and that of the outputs."""

    def is_native(self, node: Node) -> bool:
        """Whether there is a kernel for a node of any kind. Such a kernel can compute its inputs as it reads them."""

    def takes_epilogue(self, node: Node) -> bool:
        """Whether the kernel can apply element-wise ops to its result before storing it."""

    def takes_reduction(self, node: Node, axes: tuple[int, ...], order: Order) -> bool:
        """Whether that epilogue can also reduce over `axes`, given the order of the result."""

    def lower(self, fusion: Fusion) -> tuple[Sequence[Work], Sequence[int]]:
        """The kernels of a group, and the sizes of their own buffers, whose slots follow the fusion's."""
