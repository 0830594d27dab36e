"""From a loss back to the parameters."""

from collections.abc import Iterator

import lionet as ln
from lionet._engine.core import tape
from lionet._engine.core.value import Placed
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._operators.base import Link, Operator, fitted, no_gradient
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


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter behind `y` with its gradient, the last layers first. Nothing happens until this is iterated."""
    loss, creator = native(y), y.creator
    if loss.size != 1:
        raise ShapeAssertionError(f"a gradient starts from a tensor of one element, not from shape {y.shape}")
    if isinstance(creator, Operator) and y._source[0].is_leaf:
        raise no_gradient(creator)
    start = native(dy) if isinstance(dy, Tensor) else operand(1.0 if dy is None else dy)
    found = parameters_behind(y)
    parameters = list(found.values())
    targets = [Native._of(Placed((), loss.dtype, loss.device), source) for source in found]
    whole: dict[int, Native] = {}  # in the order in which they become so
    with part_of_step(BACKWARD):
        seed = fitted(start, loss._value)
        if isinstance(creator, Operator) and isinstance(start, float):
            creator._seed = seed, start
        output = Native._of(loss._value, y._source)
        tape.backpropagate([output], [seed], targets, create_graph=False, keep=True, ready=whole.__setitem__)
    for index in [*whole, *(index for index in range(len(parameters)) if index not in whole)]:
        parameter = parameters[index]
        gradient = whole.pop(index) if index in whole else ln.zeros_like(native(parameter))
        yield parameter, wrap(gradient, parameter.device)


def gradients(y: Tensor, dy: Tensor | float | None = None) -> dict[int, Tensor]:
    """The gradients by the `id` of their parameters."""
    return {id(parameter): gradient for parameter, gradient in backward(y, dy)}
