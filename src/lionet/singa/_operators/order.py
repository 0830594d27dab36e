"""The operators behind some results, in an order in which they can run."""

from collections.abc import Sequence

from lionet.singa._operators.base import Operator
from lionet.singa._tensor import Tensor


def post_order(roots: Sequence[Operator]) -> tuple[list[Operator], list[Tensor]]:
    """Each operator after those that it reads, and the leaves and parameters, depth first."""
    operators: dict[int, Operator] = {}
    leaves: dict[int, Tensor] = {}
    waiting: list[tuple[object, bool]] = [(root, False) for root in reversed(roots)]
    while waiting:
        item, is_ready = waiting.pop()
        if isinstance(item, Tensor):
            leaves[id(item)] = item
        elif isinstance(item, Operator) and is_ready:
            operators[id(item)] = item
        elif isinstance(item, Operator) and id(item) not in operators:
            waiting += [(item, True), *((link.tensor or link.creator, False) for link in reversed(item.src))]
    return list(operators.values()), list(leaves.values())
