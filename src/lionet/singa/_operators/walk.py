"""From a loss back to the parameters."""

from collections import deque
from collections.abc import Callable, Iterator

import lionet as ln
from lionet._engine.core import tape
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._operators.base import Link, Operator, fitted, no_gradient, outline
from lionet.singa._raw import operand
from lionet.singa._tensor import Tensor, native, wrap
from lionet.singa._timing import BACKWARD, part_of_step
from lionet.singa._types import Native


def parameters_behind(y: Tensor) -> dict[tape.Source, Tensor]:
    """The tensors with `stores_grad` that a gradient of `y` reaches, by their place on the tape."""
    found: dict[tape.Source, Tensor] = {}
    waiting, seen = [Link.to(y)], set()
    while waiting:
        link = waiting.pop()
        if link.is_parameter and link.tensor is not None:
            found[link.source] = link.tensor
        if link.leads_on and id(link.creator) not in seen:
            seen.add(id(link.creator))
            waiting += link.creator.src[::-1]
    return found


def walk_back(y: Tensor, dy: Tensor | float | None, ready: Callable[[Tensor, Native], None]) -> None:
    """Call `ready` with each parameter behind `y` and its gradient, as soon as that is whole."""
    loss, creator = native(y), y.creator
    if loss.size != 1:
        raise ShapeAssertionError(f"a gradient starts from a tensor of one element, not from shape {y.shape}")
    if isinstance(creator, Operator) and y._source[0].is_leaf:
        raise no_gradient(creator)
    start = native(dy) if isinstance(dy, Tensor) else operand(1.0 if dy is None else dy)
    found = parameters_behind(y)
    waiting = dict(enumerate(found.values()))
    output, *targets = (Native._of(outline(loss)._value, source) for source in (y._source, *found))
    with part_of_step(BACKWARD):
        seed = fitted(start, loss._value)
        if isinstance(creator, Operator) and isinstance(start, float):
            creator._seed = seed, start
        tape.backpropagate(
            [output], [seed], targets, create_graph=False, keep=True, ready=lambda at, dx: ready(waiting.pop(at), dx)
        )
        for parameter in waiting.values():  # behind a function such as ceil
            ready(parameter, ln.zeros_like(native(parameter)))


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter behind `y` with its gradient, the last layers first. Nothing happens until this is iterated."""
    pairs: deque[tuple[Tensor, Tensor]] = deque()
    walk_back(y, dy, lambda parameter, gradient: pairs.append((parameter, wrap(gradient, parameter.device))))
    while pairs:
        yield pairs.popleft()


def gradients(y: Tensor, dy: Tensor | float | None = None) -> dict[int, Tensor]:
    """The gradients by the `id` of their parameters."""
    return {id(parameter): gradient for parameter, gradient in backward(y, dy)}
