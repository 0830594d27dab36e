"""Traversals of the operator graph: the backward pass, and topological order."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import lionet as ln
from lionet._engine.core import tape
from lionet._engine.core.handles import tensor_of, value_of
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._operators.base import Edge, Operator, conformed, no_gradient_error, spec_of
from lionet.singa._raw import operand
from lionet.singa._tensor import Tensor, native, wrap
from lionet.singa._timing import BACKWARD, step_phase
from lionet.singa._types import Native


def reachable_parameters(y: Tensor) -> dict[tape.Source, Tensor]:
    """The tensors with `stores_grad` that a gradient of `y` reaches, by their place on the tape."""
    found: dict[tape.Source, Tensor] = {}
    pending, seen = [Edge.to(y)], set()
    while pending:
        edge = pending.pop()
        if edge.is_parameter and edge.tensor is not None:
            found[edge.source] = edge.tensor
        if edge.propagates and id(edge.creator) not in seen:
            seen.add(id(edge.creator))
            pending += edge.creator.src[::-1]
    return found


def run_backward(y: Tensor, dy: Tensor | float | None, ready: Callable[[Tensor, Native], None]) -> None:
    """Call `ready` with each parameter behind `y` and its gradient, as soon as that is complete."""
    loss, creator = native(y), y.creator
    if loss.size != 1:
        raise ShapeAssertionError(f"a gradient starts from a tensor of one element, not from shape {y.shape}")
    if isinstance(creator, Operator) and y._tape_source[0].is_leaf:
        raise no_gradient_error(creator)
    start = native(dy) if isinstance(dy, Tensor) else operand(1.0 if dy is None else dy)
    found = reachable_parameters(y)
    pending = dict(enumerate(found.values()))
    output, *targets = (tensor_of(spec_of(loss), source) for source in (y._tape_source, *found))
    with step_phase(BACKWARD):
        seed = conformed(start, value_of(loss))
        if isinstance(creator, Operator) and isinstance(start, float):
            creator._seed = seed, start
        tape.backpropagate(
            [output], [seed], targets, create_graph=False, keep=True, ready=lambda at, dx: ready(pending.pop(at), dx)
        )
        for parameter in pending.values():  # behind a function such as ceil
            ready(parameter, ln.zeros_like(native(parameter)))


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter behind `y` with its gradient, the last layers first. Nothing happens until this is iterated."""
    pairs: deque[tuple[Tensor, Tensor]] = deque()
    run_backward(y, dy, lambda parameter, gradient: pairs.append((parameter, wrap(gradient, parameter.device))))
    while pairs:
        yield pairs.popleft()


class _Gradients(dict[int, Tensor]):
    def __getitem__(self, key: int | Tensor) -> Tensor:
        return super().__getitem__(id(key) if isinstance(key, Tensor) else key)


def gradients(y: Tensor, dy: Tensor | float | None = None) -> dict[int, Tensor]:
    """The gradients by the `id` of their parameters. As in SINGA 2.0, a parameter itself serves as an index too."""
    return _Gradients({id(parameter): gradient for parameter, gradient in backward(y, dy)})


def post_order(roots: Sequence[Operator]) -> tuple[list[Operator], list[Tensor]]:
    """Each operator after those that it reads, and the leaves and parameters, depth first."""
    operators: dict[int, Operator] = {}
    leaves: dict[int, Tensor] = {}
    pending: list[tuple[object, bool]] = [(root, False) for root in reversed(roots)]
    while pending:
        item, is_ready = pending.pop()
        if isinstance(item, Tensor):
            leaves[id(item)] = item
        elif isinstance(item, Operator) and is_ready:
            operators[id(item)] = item
        elif isinstance(item, Operator) and id(item) not in operators:
            inputs = (edge.creator if edge.tensor is None else edge.tensor for edge in reversed(item.src))
            pending += [(item, True), *((each, False) for each in inputs)]
    return list(operators.values()), list(leaves.values())
