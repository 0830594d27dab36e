"""Lionet's own gradients, for ATen's backward operators."""

from collections.abc import Callable, Sequence

from lionet._array.operands import cast
from lionet._engine.core import Tensor, tape
from lionet._engine.core.context import changed, context
from lionet._engine.ops.views import filled


def pullback(function: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    """The gradients of `function(*inputs)`. In a graph, what they do not need of the forward pass is dead code."""
    create_graph = context.taping and any(x.requires_grad for x in (dy, *inputs))
    with changed(taping=True):
        xs = [tape.watched(x) for x in inputs]
        y = function(*xs)
    gradients = tape.backpropagate([y], [cast(dy, y.dtype)], xs, create_graph=create_graph)
    return [filled(0, x) if dx is None else dx for x, dx in zip(inputs, gradients, strict=True)]


def masked(gradients: Sequence[Tensor], output_mask: Sequence[bool]) -> tuple[Tensor | None, ...]:
    return tuple(dx if is_wanted else None for dx, is_wanted in zip(gradients, output_mask, strict=True))


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    """The elements of `value`, whose gradient goes to `other` unchanged."""
    result = value.detach()
    if context.taping and other.requires_grad:
        tape.record([other], [result], lambda _, dys: dys)
    return result
